"""What a fitted estimator holds and answers. Both estimators inherit it."""

import threading
import warnings
from collections.abc import Mapping
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from ._data.ids import Column, Place
from ._data.schema import Schema
from ._data.table import Table, column_place, read_table, split_columns
from ._data.vocabulary import Vocabulary
from ._engine.threads import ThreadLimit
from ._likelihoods.links import probability
from ._limits import MAX_QUESTIONS, MAX_ROWS, check_limit
from ._model import newcomers
from ._model.board_questions import board_questions
from ._model.fold_in import fold_in
from ._model.model import Model
from ._model.questions import user_questions
from ._parameters import check_choice, check_count, check_flag, check_sampled, check_threads
from ._snapshot import Rows, Snapshot, flatten
from ._solvers.contract import Record
from .metrics import pairwise_accuracy

Columns = dict[str, np.ndarray]

# A lock cannot be pickled or copied, so each estimator's is kept beside it.
_WRITERS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()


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


def _warn_if_unseen(model: Model, users: np.ndarray) -> None:
    if (unseen := np.mean(users < 0)) > 0.5 and model.population.personal:
        warnings.warn(
            f"{unseen:.0%} of the scored rows have a user that was not seen in training, so the "
            "score says little about personal taste. To cross-validate, use UserStratifiedKFold "
            "from sklearn_compfact.model_selection, or UserItemKFold with one answer a user.",
            stacklevel=3,
        )


class FittedFactorization(ClassifierMixin, BaseEstimator):
    """The methods and attributes of a fitted model."""

    handle_unknown: str
    sampled_losers: bool | str
    n_threads: int | None
    _model: Model
    _record: Record
    _schema: Schema = Schema()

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

    def _snapshot(self) -> Snapshot:
        """What one call answers from. A model never changes: writers replace it whole."""
        state = vars(self).copy()  # In one step, so that model and schema are of one fit.
        model = state.get("_model") or self._fitted
        return Snapshot(model, state.get("_schema", Schema()), self.handle_unknown == "error")

    def _writing(self) -> threading.Lock:
        """The lock to hold from reading the model to replacing it."""
        return _WRITERS.setdefault(self, threading.Lock())

    @staticmethod
    def _attributes(model: Model, record: Record, schema: Schema) -> dict[str, Any]:
        """All that a fit sets. The attributes that `fold_in` can change are properties."""
        covariates = model.population.covariates
        names = {"feature_names_in_": np.array(schema.names, dtype=object)} if schema.framed else {}
        return {
            **names,
            "_schema": schema,
            "_model": model,
            "_record": record,
            "classes_": np.array([0, 1]),
            "n_features_in_": len(schema.names) or 3,
            "rank_": model.population.rank,
            "position_bias_": model.population.position_bias,
            "quirk_variance_": float(model.population.quirk_variance[0]),
            "covariate_names_": np.array(covariates.names, dtype=object),
            "coef_": model.population.coefficients()[: len(covariates.names)] / covariates.units,
            "alpha_": record.alpha,
            "n_iter_": len(record.losses),
            "loss_curve_": list(record.losses),
        }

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
        model = self._fitted
        # This part of every user's factors is shown in `item_bias_`.
        typical = model.population.typical_user[1:] * model.population.item_bias
        return model.users.people.mean[:, 1:] - typical

    @property
    def user_slope_(self) -> np.ndarray:
        """How closely each user follows the shared score: about 1 on average, and 0 for not at all."""
        return self._fitted.users.people.mean[:, 0].copy()

    @property
    def user_coef_(self) -> np.ndarray:
        """Each user's coefficients, in the covariates' own units. Shape (n_users, n_covariates)."""
        model = self._fitted
        population, cells = model.population, model.users.cells
        n_covariates, units = len(population.covariates), population.covariates.units
        values = model.users.people.mean.astype(float) @ population.mean[population.n_items :].T
        has_cells = np.diff(cells.start) > 0
        places = cells.start[1:][has_cells, None] + np.arange(-n_covariates, 0)
        values[has_cells] += cells.columns.quirk[places]
        return values[:, : len(units)] / units

    @property
    def item_factors_(self) -> np.ndarray:
        """Shape (n_items, rank_)."""
        return self._fitted.population.item_mean[:, 1:].copy()

    @property
    def item_bias_(self) -> np.ndarray:
        """The average user's utility for each item, centred."""
        return self._fitted.population.shared_scores()

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Table:
        return read_table(X, y, sample_weight).with_sampled(check_sampled(self.sampled_losers))

    def _margins(self, X: Any) -> tuple[Model, Rows, np.ndarray]:
        now = self._snapshot()
        with self._threads():
            rows = now.rows(X)
            margin = now.model.margins(rows.user, rows.first, rows.second, rows.delta)
        return now.model, rows, margin

    def _threads(self) -> Any:
        return ThreadLimit(check_threads(self.n_threads))

    def decision_function(self, X: Any) -> np.ndarray:
        """The margin of the first item over the second, on the scale of the link.

        Parameters
        ----------
        X : list of tuples, array or frame
            User, first item, second item, and the fit's `delta_` columns.

        Returns
        -------
        margin : ndarray of shape (n_rows,)
            The position bias is included, and uncertain margins are shrunk towards 0.
        """
        return self._margins(X)[2]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities that the second and the first item win. Shape (n_rows, 2)."""
        model, _, margin = self._margins(X)
        return probability(model.population.link, np.column_stack([-margin, margin]))

    def predict(self, X: Any) -> np.ndarray:
        """1 where the first item is the likelier winner, and otherwise 0."""
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on decided rows. A prediction of exactly 0.5 earns half."""
        model, rows, margin = self._margins(X)
        _warn_if_unseen(model, rows.user)
        return pairwise_accuracy(y, (1 + np.sign(margin)) / 2, sample_weight=sample_weight)

    def _warn_of_unseen_users(self, X: Any) -> None:
        now = self._snapshot()
        _warn_if_unseen(now.model, now.users(*split_columns(X, further=True)[0])[1])

    def predict_preference(self, u: Any, i: Any, j: Any) -> Any:
        """The probability that user `u` prefers item `i` to item `j`, free of position bias.

        Parameters
        ----------
        u, i, j : ids, or arrays of ids that broadcast together

        Returns
        -------
        probability : float or ndarray
        """
        now = self._snapshot()
        with self._threads():
            (user, first, second), shape = now.together(u=u, i=i, j=j)
            margin = now.model.preferences(user, first, second)
        return _shaped(probability(now.model.population.link, margin), shape)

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
        now = self._snapshot()
        if return_std and not now.model.population.bayesian:
            raise ValueError('return_std=True needs a model fitted with solver="variational".')
        with self._threads():
            codes, shape = now.together(users=users, items=items)
            mean, std = now.model.utilities(*codes)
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
        now = self._snapshot()
        model, n = now.model, check_count("n", n, 1)
        if check_flag("exclude_seen", exclude_seen) and not model.cohorts[0].users.cells.start[-1]:
            raise ValueError(
                "This model was fitted with keep_seen=False. Pass exclude_seen=False, and give "
                "the items to leave out in exclude."
            )
        personal = exclude if isinstance(exclude, Mapping) else None
        with self._threads():
            column, codes = now.users(flatten(users)[0], Place("users"))
            allowed = now.allowed(candidates, exclude if personal is None else None)
            n = min(n, len(allowed) if candidates is None else int(allowed.sum()))
            check_limit(n * len(codes), MAX_ROWS, "recommendations")
            banned = None if personal is None else now.banned(column, personal)
            return _ranked(
                "user", column, model, *model.best(codes, n, allowed, exclude_seen, banned)
            )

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
        now = self._snapshot()
        model = now.model
        n = min(check_count("n", n, 1), len(model.items) - 1)
        with self._threads():
            column, codes = now.items(flatten(items)[0], Place("items"), known=True)
            check_limit(n * len(codes), MAX_ROWS, "similar items")
            return _ranked("query", column, model, *model.similar(codes, n))

    def fold_in(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, history: str = "keep"
    ) -> Self:
        """Learn the users in `X`, new or known, with the items and all other users frozen.

        Threads may call this at once, and may predict meanwhile.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        history : {"keep", "replace"}, default="keep"
            What becomes of a known user's earlier comparisons. With "keep" the rows are new
            evidence, so pass each row once. With "replace" they are all that the user has said.

        Returns
        -------
        self
        """
        check_choice("history", history, ("keep", "replace"))
        with self._writing(), self._threads():
            now = self._snapshot()
            table = self._read(X, y, sample_weight)
            now.schema.require(Schema.of(X))
            known = table.recoded(now.model.first_users, now.model.items)
            for k, side in ((1, "first"), (2, "second")):
                column = Column(table.items.ids, getattr(table, side), column_place(k))
                now.refuse_unknown(column, getattr(known, side))
            if len(table := table.evidence()):
                self._model = fold_in(now.model, table, history)
        return self

    def _add(self, side: int, features: Any) -> Self:
        kind, extend = (("item", newcomers.with_items), ("user", newcomers.with_users))[side]
        with self._writing(), self._threads():
            model = self._fitted
            if (encoder := model.catalogue.encoders[side]) is None:
                raise ValueError(f"add_{kind}s needs a model that was fitted with {kind}_features.")
            ids, matrix = encoder.transform(features, "features")
            known = (model.items, model.first_users)[side]
            known.require_kind(Column(ids.ids, None, Place("the ids of features")))
            self._model = extend(model, ids, matrix)
        return self

    def add_items(self, features: Any) -> Self:
        """Take in new items from their features alone. Items that the model has stay as they are.

        Parameters
        ----------
        features : table, or (ids, matrix)
            In the form of `item_features`.

        Returns
        -------
        self
        """
        return self._add(0, features)

    def add_users(self, features: Any) -> Self:
        """Take in new users from their features alone, which `fold_in` then starts from.

        Users that the model has stay as they are.

        Parameters
        ----------
        features : table, or (ids, matrix)
            In the form of `user_features`.

        Returns
        -------
        self
        """
        return self._add(1, features)

    def suggest_pairs(self, user: Any, n: int = 1, *, candidates: Any = None) -> Columns:
        """The comparisons whose answers would teach most about one user, or about the leaderboard.

        Parameters
        ----------
        user : id or None
            A known user, or a newcomer. None asks for the pairs that would most narrow the widest
            intervals of the leaderboard, to be shown to anyone.
        n : int, default=1
            The number of pairs. They are distinct, and chosen to complement each other.
        candidates : ids, default=None
            Choose among these items only. One that was not seen in training is a new item.

        Returns
        -------
        columns : dict of ndarray
            ``user`` (if one was given), ``first``, ``second``, and the expected ``information``
            in nats.
        """
        now = self._snapshot()
        model, n = now.model, check_count("n", n, 1, MAX_QUESTIONS)
        if user is not None:
            column, code = now.users(flatten(user)[0], Place("user"))
            if len(code) != 1:
                raise ValueError(f"suggest_pairs takes one user, or None. Got {len(code)}.")
        ids, codes = model.items.ids, np.arange(len(model.items))
        if candidates is not None:
            ids = Vocabulary.of(now.items(flatten(candidates)[0], Place("candidates"))[0]).ids
            codes = model.items.find(ids)
        with self._threads():
            if len(ids) < 2:
                pairs, information = np.zeros((0, 2), np.intp), np.zeros(0)
            elif user is None:
                pairs, information = board_questions(model, n, codes)
            else:
                pairs, information = user_questions(model, code, n, codes)
        first, second = ids[pairs.T]
        users = {} if user is None else {"user": column.ids.repeat(len(pairs))}
        return {**users, "first": first, "second": second, "information": information}


def model_of(estimator: Any) -> Model:
    """The model inside an estimator that a user passed."""
    if not isinstance(estimator, FittedFactorization):
        raise TypeError(
            f"Expected a fitted PairwiseMatrixFactorization. Got {type(estimator).__name__}. Of a "
            "search, pass best_estimator_; of a pipeline, its last step."
        )
    return estimator._fitted
