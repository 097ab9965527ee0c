"""The main estimator: its parameters and its fit."""

from functools import partial
from typing import Any, Self

import numpy as np

from ._base import BaseFactorization
from ._engine.threads import ThreadLimit
from ._model.model import Model
from ._observations.reading import Schema
from ._settings import check_settings
from ._solvers.contract import Settings
from ._typing import ColumnLike, Precision, Seed, TableLike
from ._validation import check_threads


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
        item_features: TableLike = None,
        user_features: TableLike = None,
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
        dtype: Precision = np.float32,
        n_threads: int | None = None,
        random_state: Seed = None,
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
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        last = self._model.population
        is_alike = (last.link, last.item_bias) == (settings.link, settings.item_bias)
        return self._model if is_alike else None

    def fit(self, X: TableLike, y: ColumnLike = None, sample_weight: ColumnLike = None) -> Self:
        """Learn from comparisons.

        Parameters
        ----------
        X : table
            User, first item, second item, by position. Ids are integers or strings. A table with
            column names may go on with `answer`, `sampled`, `user_count` and `delta_<name>`.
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
        with ThreadLimit(check_threads(self.n_threads)):
            problem, features = self._problem(self._read(X, y, sample_weight), settings)
            start = self._warm_model(settings)
            if start is None and not isinstance(self.init, str):
                start = problem.given_start(self.init, settings)
            solve = partial(problem.solve, settings, start)
            self._fit_with(solve, settings, Schema.of(X), features, X, y, sample_weight)
        return self
