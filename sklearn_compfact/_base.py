"""All that the two estimators share: running a fit, and every question to the fitted model."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from ._callbacks import Callbacks, CallbackSupportMixin, with_callbacks
from ._features.align import Features
from ._features.read import features_without
from ._likelihoods.links import probability
from ._limits import MAX_QUESTIONS, MAX_ROWS, check_limit
from ._model import newcomers
from ._model.model import Model
from ._model.occasions import choice_probabilities
from ._model.suggest import board_questions, user_questions
from ._observations.connection import item_groups, warn_of_separate_groups
from ._observations.reading import Schema, counted_weights, read_rows
from ._observations.rows import Rows, require_both_sides, require_evidence
from ._progress import progress_bar
from ._snapshot import Snapshot
from ._solvers.contract import Observer, Record, Settings
from ._solvers.fold_in import fold_in
from ._solvers.problem import Problem, problem_of
from ._tables.ids import IdColumn, query
from ._tables.values import Place
from ._tables.vocabulary import Vocabulary
from ._typing import ColumnLike, Columns, Estimator, Ids, Name, Names, TableLike
from ._validation import check_choice, check_count, check_flag, check_sampled, check_threads
from .metrics import pairwise_accuracy, warn_of_unseen_users

# A lock cannot be pickled or copied, so each estimator's is kept beside it.
_WRITERS: WeakKeyDictionary[Estimator, threading.Lock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # The thread that holds a lock does not live on in a child.
    os.register_at_fork(after_in_child=_WRITERS.clear)


class _Hidden:
    def __repr__(self) -> str:
        return "<not shown>"


def _shaped(values: np.ndarray, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if shape else float(values[0])


def fitted_attributes(model: Model, record: Record) -> dict[str, Any]:
    """All that a fit sets. The attributes that `fold_in` can change are properties."""
    population, schema = model.population, model.catalogue.schema
    names = {"feature_names_in_": np.array(schema.names, dtype=object)} if schema.framed else {}
    return names | {
        "_model": model,
        "_record": record,
        "classes_": np.array([0, 1]),
        "n_features_in_": len(schema.names) or 3,
        "rank_": population.rank,
        "position_bias_": population.position_bias,
        "quirk_variance_": float(population.quirk_variance[0]),
        "covariate_names_": np.array(schema.covariates, dtype=object),
        "coef_": population.coefficients()[: len(schema.covariates)],
        "alpha_": record.alpha,
        "n_iter_": len(record.losses),
        "loss_curve_": list(record.losses),
    }


class BaseFactorization(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """A model never changes. Methods that update the estimator replace it whole."""

    item_features: TableLike
    user_features: TableLike
    handle_unknown: str
    sampled_losers: bool | str
    n_threads: int | None
    verbose: int
    _model: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.classifier_tags.multi_class = False
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _for_display(self) -> Self:
        """A twin without what is known of users, since logs and notebooks get passed around."""
        twin = copy(self)
        twin.user_features = None if self.user_features is None else _Hidden()
        return twin

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return BaseEstimator.__repr__(self._for_display(), N_CHAR_MAX)

    def _get_params_html(self, *args: Any, **options: Any) -> Any:
        return BaseEstimator._get_params_html(self._for_display(), *args, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._fitted, self.handle_unknown == "error", check_threads(self.n_threads))

    def _writing(self) -> threading.Lock:
        """The lock to hold from reading the model to replacing it."""
        return _WRITERS.setdefault(self, threading.Lock())

    def _read(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike) -> Rows:
        return read_rows(X, y, sample_weight).with_sampled(check_sampled(self.sampled_losers))

    def _problem(self, rows: Rows, settings: Settings) -> tuple[Problem, Features]:
        """The rows that carry evidence, with the features of their items and users."""
        require_evidence(len(rows := rows.evidence()))
        features = Features.read(self.item_features, self.user_features, rows.items, rows.users)
        problem = problem_of(rows, settings, features.rows(rows.items, rows.users))
        if settings.position_bias:
            require_both_sides(rows.sides_that_won())
        if self.item_features is None:
            warn_of_separate_groups(item_groups(len(rows.items), rows.first, rows.second))
        return problem, features

    @with_callbacks
    def _fit_with(
        self,
        solve: Callable[[Observer], tuple[Model, Record]],
        settings: Settings,
        schema: Schema,
        features: Features,
        *data: TableLike,
    ) -> None:
        """Run `solve` under the progress bar and the callbacks, and keep its result."""
        callbacks = Callbacks(self, settings.max_iter, *data)
        losses: list[float] = []

        def attributes_of(model: Model, record: Record) -> dict[str, Any]:
            return fitted_attributes(features.completed(model).changed(schema=schema), record)

        def observe(loss: float, model: Callable[[], Model]) -> bool:
            losses.append(loss)
            advance(f"loss {loss:.6f}")
            return callbacks.iteration(lambda: attributes_of(model(), Record(losses, False)))

        with progress_bar(settings.solver, settings.max_iter, bool(self.verbose)) as advance:
            model, record = solve(observe)
        if not record.converged:
            limit = f"did not converge in max_iter={settings.max_iter} iterations."
            trouble = record.trouble or f"{limit} Raise max_iter or tol."
            message = f"The {settings.solver} solver {trouble}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        callbacks.end(attributes := attributes_of(model, record))
        with self._writing():
            if not schema.framed:
                self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update(attributes)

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
        return model.users.mean[:, 1:] - typical

    @property
    def user_slope_(self) -> np.ndarray:
        """How closely each user follows the shared score: 1 on average, and 0 for not at all."""
        return self._fitted.users.mean[:, 0].copy()

    @property
    def user_coef_(self) -> np.ndarray:
        """Each user's coefficients, in the covariates' own units. Shape (n_users, n_covariates)."""
        return self._fitted.user_coefficients()

    @property
    def item_factors_(self) -> np.ndarray:
        """Each item's loadings on the components. Shape (n_items, rank_)."""
        return self._fitted.population.item_mean[:, 1:].copy()

    @property
    def item_bias_(self) -> np.ndarray:
        """The average user's utility for each item, centred."""
        return self._fitted.population.shared_scores()

    def _margins(self, X: TableLike) -> tuple[Model, Rows, np.ndarray]:
        with self._snapshot() as now:
            rows = now.rows(X).with_sampled(check_sampled(self.sampled_losers))
            return now.model, rows, now.model.margins(rows)

    def decision_function(self, X: TableLike) -> np.ndarray:
        """The margin of the first item over the second, on the scale of the link.

        Parameters
        ----------
        X : table
            User, first item, second item, and the fit's `delta_` columns.

        Returns
        -------
        margin : ndarray of shape (n_rows,)
            The position bias is included, and uncertain margins are shrunk towards 0.
        """
        return self._margins(X)[2]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probabilities that the second and the first item win.

        Parameters
        ----------
        X : table
            As in `decision_function`.

        Returns
        -------
        probability : ndarray of shape (n_rows, 2)
        """
        model, _, margin = self._margins(X)
        return probability(model.population.link, np.column_stack([-margin, margin]))

    def predict(self, X: TableLike) -> np.ndarray:
        """1 where the first item is the likelier winner, and otherwise 0.

        Parameters
        ----------
        X : table
            As in `decision_function`.
        """
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: TableLike, y: ColumnLike = None, sample_weight: ColumnLike = None) -> float:
        """Accuracy on decided rows. A prediction of exactly 0.5 earns half.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        model, rows, margin = self._margins(X)
        warn_of_unseen_users(model, rows.user)
        weight = counted_weights(X, sample_weight)
        return pairwise_accuracy(y, (1 + np.sign(margin)) / 2, sample_weight=weight)

    def predict_preference(self, u: Ids, i: Ids, j: Ids) -> Any:
        """The probability that user `u` prefers item `i` to item `j`, free of position bias.

        Parameters
        ----------
        u, i, j : ids, or arrays of ids that broadcast together

        Returns
        -------
        probability : float or ndarray
        """
        with self._snapshot() as now:
            codes, shape = now.together(u=u, i=i, j=j)
            margin = now.model.preferences(*codes)
        return _shaped(probability(now.model.population.link, margin), shape)

    def predict_utility(self, users: Ids, items: Ids, return_std: bool = False) -> Any:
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
        with self._snapshot() as now:
            if return_std and not now.model.population.bayesian:
                raise ValueError('return_std=True needs a model fitted with solver="variational".')
            codes, shape = now.together(users=users, items=items)
            mean, std = now.model.utilities(*codes)
        return (_shaped(mean, shape), _shaped(std, shape)) if return_std else _shaped(mean, shape)

    def predict_choice(
        self,
        offers: TableLike,
        user: Name = "user",
        shown: Names = "shown",
        occasion: Name = "occasion",
        *,
        worst: bool = False,
        none: Ids = None,
    ) -> np.ndarray:
        """The probability that each offer is the one picked on its occasion.

        It is averaged over the posterior, and free of position bias.

        Parameters
        ----------
        offers : table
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
        with self._snapshot() as now:
            occasions, order, _, table = now.occasions(offers, user, shown, occasion, none, False)
            occasions.sign[:] = -1 if check_flag("worst", worst) else 1
            chances = np.empty(len(order))
            chances[order] = choice_probabilities(now.model, occasions)
        return chances[: table.n_rows]

    def recommend(
        self,
        users: Ids,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        exclude: Ids = None,
        candidates: Ids = None,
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
        with self._snapshot() as now:
            model, n, is_personal = now.model, check_count("n", n, 1), isinstance(exclude, Mapping)
            if check_flag("exclude_seen", exclude_seen) and not model.catalogue.keep_seen:
                raise ValueError(
                    "This model was fitted with keep_seen=False. Pass exclude_seen=False, and give "
                    "the items to leave out in exclude."
                )
            codes = now.user_codes(column := query(users, "users"))
            allowed = now.allowed(candidates, None if is_personal else exclude)
            n = min(n, len(allowed) if candidates is None else int(allowed.sum()))
            check_limit(n * len(codes), MAX_ROWS, "recommendations")
            banned = now.banned(column, exclude) if is_personal else None
            return now.ranked("user", column, *model.best(codes, n, allowed, exclude_seen, banned))

    def similar_items(self, items: Ids, n: int = 10) -> Columns:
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
        with self._snapshot() as now:
            n = min(check_count("n", n, 1), len(now.model.items) - 1)
            codes = now.item_codes(column := query(items, "items"), known=True)
            check_limit(n * len(codes), MAX_ROWS, "similar items")
            return now.ranked("query", column, *now.model.similar(codes, n))

    def suggest_pairs(self, user: Ids, n: int = 1, *, candidates: Ids = None) -> Columns:
        """The comparisons whose answers would teach most about one user, or about the leaderboard.

        Parameters
        ----------
        user : id or None
            A known user, or a newcomer. None asks for the pairs that would most narrow the widest
            intervals of the leaderboard, to be shown to anyone.
        n : int, default=1
            The number of pairs. They are distinct, and chosen to complement each other. One may
            be a pair that the user has answered, since a single answer can be a slip.
        candidates : ids, default=None
            Choose among these items only. One that was not seen in training is a new item.

        Returns
        -------
        columns : dict of ndarray
            ``user`` (if one was given), ``first``, ``second``, and the expected ``information``
            in nats.
        """
        with self._snapshot() as now:
            model, n = now.model, check_count("n", n, 1, MAX_QUESTIONS)
            if user is not None and len(code := now.user_codes(who := query(user, "user"))) != 1:
                raise ValueError(f"suggest_pairs takes one user, or None. Got {len(code)}.")
            ids, codes = model.items.ids, np.arange(len(model.items))
            if candidates is not None:
                now.item_codes(column := query(candidates, "candidates"))
                codes = model.items.find(ids := Vocabulary.of(column).ids)
            if len(ids) < 2:
                pairs, information = np.zeros((0, 2), np.intp), np.zeros(0)
            elif user is None:
                pairs, information = board_questions(model, n, codes)
            else:
                pairs, information = user_questions(model, code, n, codes)
        first, second = ids[pairs.T]
        users = {} if user is None else {"user": who.ids.repeat(len(pairs))}
        return {**users, "first": first, "second": second, "information": information}

    def fold_in(
        self,
        X: TableLike,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        *,
        history: str = "keep",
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
        with self._writing(), self._snapshot() as now:
            now.require_alike(X, rows := self._read(X, y, sample_weight))
            model, useful = now.model, rows.evidence()
            if history == "replace" and len(useful.users) < len(rows.users):
                model = newcomers.without_history(model, rows.users.ids)
            self._model = fold_in(model, useful, history) if len(useful) else model
        return self

    def forget_users(self, users: Ids) -> Self:
        """Remove these users' ids, rows, beliefs and features, so that each is a stranger again.

        What they taught the model about items stays until the next `fit`. `user_features` is
        replaced by a copy without their rows.

        Parameters
        ----------
        users : an id, or a sequence of ids
            One that the model does not hold is passed over, or with ``handle_unknown="error"`` is
            an error.

        Returns
        -------
        self
        """
        with self._writing(), self._snapshot() as now:
            now.user_codes(column := query(users, "users"))
            gone, features = Vocabulary.of(column), self.user_features
            if features is not None:
                features = features_without(features, "user_features", gone)
            self._model, self.user_features = now.model.without_users(gone.ids), features
        return self

    def _add(self, side: int, features: TableLike) -> Self:
        kind, extend = (("item", newcomers.with_items), ("user", newcomers.with_users))[side]
        with self._writing(), self._snapshot() as now:
            model = now.model
            if (encoder := model.catalogue.encoders[side]) is None:
                raise ValueError(f"add_{kind}s needs a model that was fitted with {kind}_features.")
            ids, matrix = encoder.transform(features, "features")
            known = (model.items, model.first_users)[side]
            known.require_kind(IdColumn(ids.ids, None, Place("the ids of features")))
            self._model = extend(model, ids, matrix)
        return self

    def add_items(self, features: TableLike) -> Self:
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

    def add_users(self, features: TableLike) -> Self:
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
