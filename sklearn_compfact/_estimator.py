"""The estimator: parameters, fitting and warnings."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning

from ._choosing import ChoosingMixin
from ._data.comparisons import group_sizes, item_groups
from ._data.schema import Schema
from ._data.table import Table
from ._described import Described
from ._model.fitting import Observer, Problem, require_evidence
from ._model.model import Model
from ._parameters import check_settings
from ._progress import progress_bar
from ._solvers.contract import Factors, Record, Settings


def warn_of_separate_groups(labels: np.ndarray) -> None:
    if len(sizes := group_sizes(labels)) > 1:
        shown = ", ".join(map(str, sizes[:10])) + (", ..." if len(sizes) > 10 else "")
        warnings.warn(
            f"The items fall into {len(sizes)} groups that were never compared with each other, "
            f"of sizes {shown}. The data say nothing about items from different groups.",
            stacklevel=5,
        )


class BaseFactorization(CallbackSupportMixin, ChoosingMixin):
    """What the two estimators share of fitting."""

    init: Any
    item_features: Any
    user_features: Any
    verbose: int

    def _fit_with(
        self,
        solve: Callable[[Observer], tuple[Model, Record]],
        settings: Settings,
        schema: Schema,
        described: Described,
        **data: Any,
    ) -> None:
        """Run `solve` under the progress bar and the callbacks, and keep its result.

        `data` is the `X`, `y` and `metadata` that the callbacks get.
        """
        context = self._init_callback_context(max_subtasks=settings.max_iter)
        context.call_on_fit_task_begin(estimator=self, **data)
        losses: list[float] = []

        def observe(loss: float, model: Callable[[], Model]) -> bool:
            losses.append(loss)
            advance(f"loss {loss:.6f}")
            step = context.subcontext(task_name="iteration")
            step.call_on_fit_task_begin(estimator=self, **data)
            return step.call_on_fit_task_end(
                estimator=self,
                **data,
                reconstruction_attributes=lambda: self._attributes(
                    described.completed(model()), Record(losses, False), schema
                ),
            )

        with progress_bar(settings.solver, settings.max_iter, bool(self.verbose)) as advance:
            model, record = solve(observe)
        if not record.converged:
            trouble = record.trouble or (
                f"did not converge in max_iter={settings.max_iter} iterations. "
                "Raise max_iter or tol."
            )
            warnings.warn(
                f"The {settings.solver} solver {trouble}", ConvergenceWarning, stacklevel=4
            )
        attributes = self._attributes(described.completed(model), record, schema)
        context.call_on_fit_task_end(estimator=self, **data, reconstruction_attributes=attributes)
        with self._writing():
            if not schema.framed:
                self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update(attributes)

    @staticmethod
    def _callback_data(X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        return {"X": X, "y": y, "metadata": metadata}

    def _problem(self, table: Table, settings: Settings) -> tuple[Problem, Described]:
        """The rows that carry evidence, with the features of their items and users."""
        table = table.evidence()
        require_evidence(len(table))
        described = Described.read(self.item_features, self.user_features, table.items, table.users)
        problem = Problem(table, settings, described.rows(table.items, table.users)).check()
        if self.item_features is None:
            warn_of_separate_groups(item_groups(len(table.items), table.first, table.second))
        return problem, described


class PairwiseMatrixFactorization(BaseFactorization):
    """Personal rankings learned from "this user preferred this item to that one".

    User ``u`` prefers item ``i`` to ``j`` with probability ``g(x[u, i] - x[u, j])``. The utilities
    ``x`` are a score that all users share, plus a low-rank matrix of tastes.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The rank. For the default solver it is an upper limit, and "auto" adds components for as
        long as the data use them. For the others "auto" is 10. 0 gives one global Bradley-Terry
        ranking.
    solver : {"variational", "pgd", "lbfgs"}, default="variational"
        "variational" learns its own regularisation and rank, and gives calibrated probabilities.
        "pgd" is Algorithm 1 of arXiv:2502.20033. "lbfgs" minimises the same loss fast, and
        returns centred, balanced factors.
    link : {"logistic", "probit"}, default="logistic"
        The function ``g``.
    alpha : float or "auto", default="auto"
        The ridge of "pgd" and "lbfgs": ``alpha / 2`` times the squared factors and item biases is
        added to the summed loss. "auto" picks it on held-out data. 0 is the paper's objective.
    fit_item_bias : bool, default=True
        Whether to fit the shared score. The paper has none.
    fit_position_bias : bool, default=False
        Whether to fit an advantage for the first position.
    item_features, user_features : table or (ids, matrix), default=None
        What is known of items or users besides their comparisons, for the default solver. A table
        has the id in its first column, and then numbers, categories or lists of tags. Ids with
        features but no comparisons can be predicted and recommended.
    learning_rate : float or "auto", default="auto"
        The step of "pgd". "auto" starts from the data's scale and halves it if the loss rises.
    balance : float or "auto", default="auto"
        The weight ``lambda`` of the balance term of "pgd".
    incoherence : float or "auto", default="auto"
        The ``mu`` that sets the longest row that "pgd" allows.
    project : bool, default=True
        Whether "pgd" applies its two projections.
    init : {"spectral", "random"} or (U0, V0), default="spectral"
        The start. The arrays have a row for each sorted id, and `n_components` columns.
    handle_unknown : {"prior", "error"}, default="prior"
        With "prior", an unseen user has the population's taste and an unseen item is average.
    sampled_losers : bool or "auto", default="auto"
        Whether each row's loser was drawn at random, so that its user has not seen it and
        `recommend` may offer it. "auto" reads the `sampled` column of `X`.
    max_iter : int, default=None
        None means 500 for the default solver, and 5000 for the others.
    tol : float, default=None
        When to stop; None picks a value for the solver and `dtype`. For "pgd" it bounds the
        relative step, and for the others the loss left to gain, in nats for each parameter.
    warm_start : bool, default=False
        Whether `fit` starts from the last fit. The new data may have other ids.
    dtype : {numpy.float32, numpy.float64}, default=numpy.float32
        The precision of the factors.
    n_threads : int, default=None
        None uses the cores that the process may use. Results do not depend on it.
    random_state : int, RandomState or Generator, default=None
        Seeds the start, and the split that picks `alpha`.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    users_, items_ : ndarray
        The sorted ids.
    user_factors_ : ndarray of shape (n_users, rank_)
    item_factors_ : ndarray of shape (n_items, rank_)
    item_bias_ : ndarray of shape (n_items,)
        The average user's utility, centred. Zeros if `fit_item_bias` is False.
    user_slope_ : ndarray of shape (n_users,)
        How closely each user follows `item_bias_`.
    position_bias_ : float
    covariate_names_ : ndarray of shape (n_covariates,)
        The `delta_` columns of `X`, without that prefix.
    coef_ : ndarray of shape (n_covariates,)
        The average user's coefficients, in the columns' own units.
    user_coef_ : ndarray of shape (n_users, n_covariates)
    rank_ : int
        The number of components that the model has.
    quirk_variance_ : float
        The variance of what a user thinks of an item beyond the factors.
    alpha_ : float or None
        The ridge that "pgd" or "lbfgs" used.
    feature_names_in_ : ndarray of str
        The column names, if `X` was a frame whose names are all strings.
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each iteration, for each unit of weight.

    Examples
    --------
    >>> from sklearn_compfact import PairwiseMatrixFactorization
    >>> votes = 20 * [("u1", "tea", "coffee"), ("u2", "coffee", "tea"), ("u2", "tea", "cocoa")]
    >>> model = PairwiseMatrixFactorization(random_state=0).fit(votes)
    >>> model.predict([("u1", "tea", "coffee"), ("u2", "tea", "coffee")])
    array([1, 0])
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        solver: str = "variational",
        link: str = "logistic",
        alpha: float | str = "auto",
        fit_item_bias: bool = True,
        fit_position_bias: bool = False,
        item_features: Any = None,
        user_features: Any = None,
        learning_rate: float | str = "auto",
        balance: float | str = "auto",
        incoherence: float | str = "auto",
        project: bool = True,
        init: Any = "spectral",
        handle_unknown: str = "prior",
        sampled_losers: bool | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        dtype: Any = np.float32,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.link = link
        self.alpha = alpha
        self.fit_item_bias = fit_item_bias
        self.fit_position_bias = fit_position_bias
        self.item_features = item_features
        self.user_features = user_features
        self.learning_rate = learning_rate
        self.balance = balance
        self.incoherence = incoherence
        self.project = project
        self.init = init
        self.handle_unknown = handle_unknown
        self.sampled_losers = sampled_losers
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.dtype = dtype
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def _warm_model(self, settings: Settings) -> Model | None:
        """The earlier fit, if this one is to start from it and can."""
        if (
            self.warm_start
            and self.__sklearn_is_fitted__()
            and settings.can_start_from(self._model.population)
        ):
            return self._model
        return None

    def _start(self, problem: Problem, settings: Settings) -> Factors | None:
        if earlier := self._warm_model(settings):
            return problem.warm_start(earlier, settings)
        return None if isinstance(self.init, str) else problem.given_start(self.init, settings)

    @with_callbacks
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from comparisons.

        Parameters
        ----------
        X : list of tuples, array or frame
            User, first item, second item, by position. Ids are integers or strings. A frame or a
            structured array may go on with the columns `answer`, `sampled`, `user_count` and
            `delta_<name>`.
        y : array-like of shape (n_rows,), default=None
            1 if the first item won, 0 if the second did, 0.5 for a tie, or any probability.
            Without it, the first item won every row.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts beside the others: survey weights, a decay, or counts of
            votes. The typical weight of a user's rows weighs that person, and the ratios between
            them weigh the rows.

        Returns
        -------
        self
        """
        settings = check_settings(self.get_params(deep=False))
        with self._threads():
            problem, described = self._problem(self._read(X, y, sample_weight), settings)
            start = self._start(problem, settings)
            self._fit_with(
                lambda observer: problem.solve(settings, start, observer),
                settings,
                Schema.of(X),
                described,
                **self._callback_data(X, y, sample_weight),
            )
        return self
