"""Predicting which of several offers is picked."""

from typing import Any

import numpy as np

from ._data.comparisons import starts_of
from ._data.ids import Column
from ._fitted import FittedFactorization
from ._limits import MAX_ANSWER_ITEMS
from ._model.choosing import Offers, choice_probabilities, told_apart
from ._parameters import check_flag
from ._snapshot import Snapshot
from .convert._entries import Entries
from .convert._offers import read_offers, with_none
from .convert._source import Source


def _user_codes(now: Snapshot, source: Source, user: Any, entries: Entries) -> np.ndarray:
    """The user of each occasion. Without a column: the model's only user, or else a newcomer."""
    model = now.model
    if user is None:
        is_alone = len(model.cohorts) == 1 and len(model.first_users) == 1
        return np.full(len(entries.owner), 0 if is_alone else -1, np.int32)
    column = Column(entries.users, entries.owner[entries.group], source.place(user))
    model.first_users.require_kind(column)
    codes = model.user_codes(column._replace(codes=None))
    if now.refuses_unknown:
        now.refuse_unknown(column, codes[column.codes])
    return codes[entries.owner]


def encode_offers(
    now: Snapshot, source: Source, columns: tuple[Any, Any, Any], none: Any, worst: bool = False
) -> tuple[Offers, np.ndarray, Entries]:
    """The occasions of a long table, the entry that each of their offers is, and the entries."""
    (user, shown, occasion), model = columns, now.model
    covariates = model.population.covariates
    entries = read_offers(source, user, shown, occasion, covariates.names, none)
    if none is not None:
        entries = with_none(entries, none)
    if shown is None and none is None:  # Which item it is does not matter, since it cancels.
        item = np.zeros(source.n_rows, np.int32)
    else:
        model.items.require_kind(entries.item)
        item = entries.item.spread(told_apart(model.items.find(entries.item.ids)))
        now.refuse_unknown(entries.item, item)
    sizes = np.bincount(entries.group)
    if sizes.max() > MAX_ANSWER_ITEMS:
        row = (entries.group == sizes.argmax()).argmax()
        raise ValueError(
            f"Row {row} of offers: its occasion has {sizes.max():,} offers, which is past the "
            f"limit of {MAX_ANSWER_ITEMS:,}."
        )
    # Each item gets the same draws wherever its row is.
    order = ((entries.group.astype(np.int64) << 32) + item).argsort(kind="stable")
    values = np.empty((len(order), len(covariates.names)))
    for k, name in enumerate(covariates.names):
        values[:, k] = entries.covariates[name][order]
    values = values @ covariates.own_transform
    sign = np.full(len(sizes), -1.0 if worst else 1.0)
    users = _user_codes(now, source, user, entries)
    offers = Offers(starts_of(sizes), users, sign, item[order], values, np.zeros(len(order)))
    return offers, order, entries


class ChoosingMixin(FittedFactorization):
    """The fitted estimator's answer for tables of offers."""

    def predict_choice(
        self,
        offers: Any,
        user: Any = "user",
        shown: Any = "shown",
        occasion: Any = "occasion",
        *,
        worst: bool = False,
        none: Any = None,
    ) -> np.ndarray:
        """The probability that each offer is the one picked on its occasion.

        It is averaged over the posterior, and free of position bias.

        Parameters
        ----------
        offers : frame or dict of columns
            A row for each offer, with the fit's covariates under their names without `delta_`.
            Other columns are ignored. An occasion may have up to 1,000 offers.
        user : column name or None
            None means someone new, or the model's user if it has only one.
        shown : column name or None
            The item. None means that offers differ by their covariates alone.
        occasion : column name or None
            Tells a user's occasions apart. With None each user has one.
        worst : bool, default=False
            Give the probability of being picked as the worst.
        none : id, default=None
            The "none of these" item, as in `convert.from_choices`. On an occasion that does not
            list it, it gets the probability that the listed offers leave.

        Returns
        -------
        probability : ndarray of shape (n_rows,)

        Examples
        --------
        >>> from sklearn_compfact import PairwiseMatrixFactorization, convert
        >>> pairs = convert.from_choices(9 * [("u", ["a", "b", "c"], "b")])
        >>> model = PairwiseMatrixFactorization(random_state=0).fit(pairs.X, pairs.y)
        >>> offers = {"user": ["u", "u", "u"], "shown": ["a", "b", "c"], "occasion": [1, 1, 1]}
        >>> int(model.predict_choice(offers).argmax())
        1
        """
        now, worst = self._snapshot(), check_flag("worst", worst)
        with self._threads():
            source = Source(offers)
            encoded, order, _ = encode_offers(now, source, (user, shown, occasion), none, worst)
            result = np.empty(len(order))
            result[order] = choice_probabilities(now.model, encoded)
        return result[: source.n_rows]
