"""What a fitted estimator holds and answers. Both estimators inherit it."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from ._data.ids import Column, Place
from ._data.table import column_place, read_table, require_rows, split_columns
from ._engine.threads import ThreadLimit
from ._likelihoods.links import probability
from ._limits import MAX_QUESTIONS, MAX_ROWS, check_limit
from ._model.fold_in import fold_in
from ._model.model import Model
from ._model.questions import best_questions
from ._parameters import check_choice, check_count, check_flag, check_threads, losers_are_sampled
from ._solvers.contract import Record
from .metrics import pairwise_accuracy

Columns = dict[str, np.ndarray]


def _flatten(ids: Any) -> tuple[Any, tuple[int, ...]]:
    """One id or an array of them, as a column and a shape."""
    if isinstance(ids, str | int | np.generic):
        return [ids.item() if isinstance(ids, np.integer) else ids], ()
    if hasattr(ids, "to_numpy") and len(ids.shape) == 1:
        return ids, ids.shape
    if isinstance(ids, set | frozenset | range | Mapping) or hasattr(ids, "isdisjoint"):
        ids = list(ids)
    if isinstance(ids, list | tuple) and not (
        ids and isinstance(ids[0], list | tuple | np.ndarray)
    ):
        return list(ids), (len(ids),)
    array = np.asanyarray(ids, dtype=None if hasattr(ids, "__array__") else object)
    return array.reshape(-1), array.shape


def _broadcast(*given: tuple[np.ndarray, tuple[int, ...]]) -> tuple[list[np.ndarray], Any]:
    codes, shapes = zip(*given, strict=True)
    if len(set(shapes)) == 1:
        return list(codes), shapes[0]
    shape = np.broadcast_shapes(*shapes)
    check_limit(int(np.prod(shape, dtype=object)), MAX_ROWS, "predictions")
    return [np.broadcast_to(flat.reshape(own), shape).flatten() for flat, own in given], shape


def _shaped(values: np.ndarray, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if shape else float(values[0])


def _ranked(
    key: str, queries: Column, model: Model, items: np.ndarray, scores: np.ndarray
) -> Columns:
    columns = {
        key: queries.spread(queries.ids).repeat(items.shape[1]),
        "item": model.items.ids.take(items.ravel()),
        "score": scores.ravel(),
    }
    if -1 in items[:, -1:].ravel().tolist():
        return {name: column[items.ravel() >= 0] for name, column in columns.items()}
    return columns


class FittedFactorization(ClassifierMixin, BaseEstimator):
    """The methods and attributes of a fitted model."""

    handle_unknown: str
    sampled_losers: bool | str
    n_threads: int | None
    _model: Model
    _record: Record

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.classifier_tags.multi_class = False
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    @staticmethod
    def _attributes(model: Model, record: Record) -> dict[str, Any]:
        """All that a fit sets. The attributes that `fold_in` can change are properties."""
        return {
            "_model": model,
            "_record": record,
            "classes_": np.array([0, 1]),
            "n_features_in_": 3,
            "rank_": model.population.rank,
            "position_bias_": model.population.position_bias,
            "quirk_variance_": model.population.quirk_variance,
            "alpha_": record.alpha,
            "n_iter_": len(record.losses),
            "loss_curve_": list(record.losses),
        }

    @property
    def _typical(self) -> np.ndarray:
        """The part of every user's factors that is shown in `item_bias_`."""
        population = self._fitted.population
        return population.typical_user[:-1] * population.item_bias

    @property
    def users_(self) -> np.ndarray:
        """The users' ids, sorted."""
        return self._fitted.users.vocabulary.ids.copy()

    @property
    def items_(self) -> np.ndarray:
        """The items' ids, sorted."""
        return self._fitted.items.ids.copy()

    @property
    def user_factors_(self) -> np.ndarray:
        """How each user departs from the average one. Shape (n_users, rank_)."""
        return self._fitted.users.tastes.mean[:, :-1] - self._typical

    @property
    def item_factors_(self) -> np.ndarray:
        """Shape (n_items, rank_)."""
        return self._fitted.population.item_mean[:, :-1].copy()

    @property
    def item_bias_(self) -> np.ndarray:
        """The average user's utility for each item, centred."""
        return self._fitted.population.shared_scores()

    def _refuse_unknown(self, column: Column, codes: np.ndarray, always: bool = False) -> None:
        if (always or self.handle_unknown == "error") and (codes < 0).any():
            row = (codes < 0).argmax()
            value = column.spread(column.ids).item(row)
            why = "" if always else ', and handle_unknown is "error"'
            raise ValueError(f"{column.place.at(row)}: {value!r} was not seen in training{why}.")

    def _users(self, values: Any, place: Place) -> tuple[Column, np.ndarray]:
        column = self._fitted.first_users.read(values, place)
        codes = self._model.user_codes(column)
        self._refuse_unknown(column, codes)
        return column, codes

    def _items(self, values: Any, place: Place, known: bool = False) -> tuple[Column, np.ndarray]:
        column = self._fitted.items.read(values, place)
        codes = self._model.items.encode(column)
        self._refuse_unknown(column, codes, known)
        return column, codes

    def _encode(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._fitted  # noqa: B018 (not being fitted is the first error to report)
        user, first, second = split_columns(X)
        require_rows(len(user[0]))
        return self._users(*user)[1], self._items(*first)[1], self._items(*second)[1]

    def _encode_together(self, **named: Any) -> tuple[list[np.ndarray], Any]:
        """Encode users and then items, and broadcast them against each other."""
        given: list[Any] = []
        for name, ids in named.items():
            values, shape = _flatten(ids)
            given.append(((self._items if given else self._users)(values, Place(name))[1], shape))
        return _broadcast(*given)

    def _allowed(self, candidates: Any, exclude: Any = None) -> np.ndarray:
        items = self._fitted.items
        if candidates is None and exclude is None:
            return self._model.catalogue.everything
        allowed = np.full(len(items) + 1, candidates is None)  # The last entry takes the code -1.
        if candidates is not None:
            allowed[self._items(_flatten(candidates)[0], Place("candidates"))[1]] = True
        if exclude is not None:
            allowed[items.encode(items.read(_flatten(exclude)[0], Place("exclude")))] = False
        return allowed[:-1]

    def _threads(self) -> Any:
        return ThreadLimit(check_threads(self.n_threads))

    def decision_function(self, X: Any) -> np.ndarray:
        """The margin of the first item over the second, on the scale of the link.

        Parameters
        ----------
        X : list of tuples, array or frame of shape (n_rows, 3)
            User, first item, second item.

        Returns
        -------
        margin : ndarray of shape (n_rows,)
            The position bias is included, and uncertain margins are shrunk towards 0.
        """
        with self._threads():
            return self._fitted.margins(*self._encode(X), positioned=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities that the second and the first item win. Shape (n_rows, 2)."""
        margin = self.decision_function(X)
        return probability(self._model.population.link, np.column_stack([-margin, margin]))

    def predict(self, X: Any) -> np.ndarray:
        """1 where the first item is the likelier winner, and otherwise 0."""
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on decided rows. A prediction of exactly 0.5 earns half."""
        with self._threads():
            codes = self._encode(X)
            margin = self._model.margins(*codes, positioned=True)
        self._warn_of_unseen_users(codes[0])
        return pairwise_accuracy(y, (1 + np.sign(margin)) / 2, sample_weight=sample_weight)

    def _warn_of_unseen_users(self, codes: np.ndarray) -> None:
        if (unseen := np.mean(codes < 0)) > 0.5 and self._model.population.personal:
            warnings.warn(
                f"{unseen:.0%} of the scored rows have a user that was not seen in training, so "
                "the score says little about personal taste. To cross-validate, use "
                "sklearn_compfact.model_selection.UserStratifiedKFold.",
                stacklevel=3,
            )

    def predict_preference(self, u: Any, i: Any, j: Any) -> Any:
        """The probability that user `u` prefers item `i` to item `j`, free of position bias.

        Parameters
        ----------
        u, i, j : ids, or arrays of ids that broadcast together

        Returns
        -------
        probability : float or ndarray
        """
        with self._threads():
            (user, first, second), shape = self._encode_together(u=u, i=i, j=j)
            margin = self._model.margins(user, first, second, positioned=False)
        return _shaped(probability(self._model.population.link, margin), shape)

    def predict_utility(self, users: Any, items: Any, return_std: bool = False) -> Any:
        """How much users like items. Only differences within one user have a meaning.

        Parameters
        ----------
        users, items : ids, or arrays of ids that broadcast together
        return_std : bool, default=False
            Also return posterior standard deviations, which only the default solver has.

        Returns
        -------
        utility : float or ndarray
        std : float or ndarray, if `return_std`
        """
        if return_std and not self._fitted.population.bayesian:
            raise ValueError('return_std=True needs a model fitted with solver="variational".')
        with self._threads():
            codes, shape = self._encode_together(users=users, items=items)
            mean, std = self._model.utilities(*codes)
        if return_std:
            return _shaped(mean, shape), _shaped(std, shape)
        return _shaped(mean, shape)

    def recommend(
        self,
        users: Any,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        exclude: Any = None,
        candidates: Any = None,
    ) -> Columns:
        """Each user's best items.

        Parameters
        ----------
        users : an id, or a sequence of ids
        n : int, default=10
            The most items for each user.
        exclude_seen : bool, default=True
            Leave out the items in the user's training rows, whether they won or lost. Sampled
            losers do not count as seen.
        exclude : ids, or a dict from user to ids, default=None
            Items to leave out, for everyone or for each user.
        candidates : ids, default=None
            Choose among these items only. Items not seen in training are never recommended.

        Returns
        -------
        columns : dict of ndarray
            ``user``, ``item`` and ``score`` (the utility), best first within each user.
        """
        model, n = self._fitted, check_count("n", n, 1)
        if check_flag("exclude_seen", exclude_seen) and not len(model.cohorts[0].users.cell_item):
            raise ValueError(
                "This model was fitted with keep_seen=False. Pass exclude_seen=False, and give "
                "the items to leave out in exclude."
            )
        personal = exclude if isinstance(exclude, Mapping) else None
        with self._threads():
            column, codes = self._users(_flatten(users)[0], Place("users"))
            allowed = self._allowed(candidates, exclude if personal is None else None)
            n = min(n, len(allowed) if candidates is None else int(allowed.sum()))
            check_limit(n * len(codes), MAX_ROWS, "recommendations")
            banned = None if personal is None else self._banned(column, personal)
            return _ranked(
                "user", column, model, *model.best(codes, n, allowed, exclude_seen, banned)
            )

    def _banned(self, users: Column, exclude: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The (position of the user, item code) pairs of a dict of exclusions."""
        self._model.first_users.read(list(exclude), Place("the keys of exclude"))
        lists = [
            list(_flatten(exclude.get(user, ()))[0]) for user in users.spread(users.ids).tolist()
        ]
        items = self._model.items
        codes = items.encode(
            items.read([item for part in lists for item in part], Place("exclude"))
        )
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return rows[codes >= 0], codes[codes >= 0]

    def similar_items(self, items: Any, n: int = 10) -> Columns:
        """The items that the same users like: those whose factors have the highest cosine.

        A model of rank 0 knows no tastes, and gives the items with the closest shared scores.

        Parameters
        ----------
        items : an id, or a sequence of ids, seen in training
        n : int, default=10

        Returns
        -------
        columns : dict of ndarray
            ``query``, ``item`` and ``score`` (the cosine), best first within each query.
        """
        model = self._fitted
        n = min(check_count("n", n, 1), len(model.items) - 1)
        with self._threads():
            column, codes = self._items(_flatten(items)[0], Place("items"), known=True)
            check_limit(n * len(codes), MAX_ROWS, "similar items")
            return _ranked("query", column, model, *model.similar(codes, n))

    def fold_in(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, history: str = "auto"
    ) -> Self:
        """Learn the users in `X`, new or known, with the items and all other users frozen.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        history : {"auto", "keep", "replace"}, default="auto"
            What becomes of a known user's earlier comparisons. "auto" keeps them, unless the rows
            contain each of that user's earlier wins and losses, which then count once. So you may
            pass only the new rows, or all of them.

        Returns
        -------
        self
        """
        model = self._fitted
        check_choice("history", history, ("auto", "keep", "replace"))
        with self._threads():
            table = read_table(X, y, sample_weight)
            known = table.recoded(model.first_users, model.items)
            for k, side in ((1, "first"), (2, "second")):
                column = Column(table.items.ids, getattr(table, side), column_place(k))
                self._refuse_unknown(column, getattr(known, side))
            if len(table := table.evidence()):
                self._model = fold_in(
                    model, table, losers_are_sampled(self.sampled_losers, X), history
                )
        return self

    def suggest_pairs(self, user: Any, n: int = 1, *, candidates: Any = None) -> Columns:
        """The comparisons whose answers would teach the model most about one user.

        Parameters
        ----------
        user : id
            A known user, or a newcomer.
        n : int, default=1
            The number of pairs. They are chosen to complement each other.
        candidates : ids, default=None
            Choose among these items only.

        Returns
        -------
        columns : dict of ndarray
            ``user``, ``first``, ``second``, and the expected ``information`` in nats.
        """
        model, n = self._fitted, check_count("n", n, 1, MAX_QUESTIONS)
        column, code = self._users(_flatten(user)[0], Place("user"))
        if len(code) != 1:
            raise ValueError(f"suggest_pairs takes one user. Got {len(code)}.")
        pairs, information = best_questions(
            model, code, n, np.flatnonzero(self._allowed(candidates))
        )
        first, second = model.items.ids[pairs.T]
        users = column.ids.repeat(len(pairs))
        return {"user": users, "first": first, "second": second, "information": information}


def model_of(estimator: Any) -> Model:
    """The model inside an estimator that a user passed."""
    if not isinstance(estimator, FittedFactorization):
        raise TypeError(
            f"Expected a fitted PairwiseMatrixFactorization. Got {type(estimator).__name__}. Of a "
            "search, pass best_estimator_; of a pipeline, its last step."
        )
    return estimator._fitted
