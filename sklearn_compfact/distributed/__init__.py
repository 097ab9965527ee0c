"""The default solver on a Dask cluster. It needs the ``dask`` extra."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from .._estimator import PairwiseMatrixFactorization
from .._features.align import Features
from .._limits import MAX_COVARIATES, check_limit
from .._model.model import Model
from .._observations.connection import warn_of_separate_groups
from .._observations.reading import Schema, check_names
from .._observations.rows import require_both_sides, require_evidence
from .._settings import check_settings
from .._solvers.contract import Observer, Record, Settings
from .._solvers.problem import carried_population, run_solver
from .._solvers.variational import loop
from .._tables.vocabulary import Vocabulary
from .._typing import ColumnLike, Estimator, Names, TableLike
from .._validation import check_flag, check_sampled, check_threads

try:
    import dask.dataframe as dd
    from dask.dataframe.dask_expr._expr import ArrowStringConversion
    from dask.dataframe.dask_expr.io import FromPandas
    from dask.distributed import get_client
except ImportError as error:
    raise ImportError("sklearn_compfact.distributed needs Dask: install the dask extra.") from error

from ._shards import ClusterShards, RepeatedStepError
from ._shuffle import Partitions

__all__ = ["fit"]

# A cluster that loses workers more often than this in one fit is unlikely to finish it.
_RESTARTS = 5


def _as_given(X: TableLike) -> Any:
    """Dask turns every column of objects into text as it reads them, integer ids included."""
    expression = X.expr
    for source in list(expression.find_operations(FromPandas)):
        kept = source.substitute_parameters({"pyarrow_strings_enabled": False})
        expression = expression.substitute(source, kept)
    for conversion in list(expression.find_operations(ArrowStringConversion)):
        expression = expression.substitute(conversion, conversion.frame)
    return dd.dask_expr.new_collection(expression)


def _with_columns(X: TableLike, **columns: Any) -> tuple[Any, list[str | None], Schema]:
    """One frame that holds `y` and the weights too, so that Dask keeps their rows together."""
    names = []
    for name, column in columns.items():
        if isinstance(column, dd.Series):
            X, column = X.assign(**{f"__{name}": column}), f"__{name}"
        elif column is not None and not (isinstance(column, str) and column in X.columns):
            raise ValueError(
                f"{name} must be a Dask Series, or name one of the columns {list(X.columns)}. "
                f"Got {column!r:.80}."
            )
        names.append(column)
    check_names(rest := [name for name in X.columns if name not in names])
    schema = Schema.of(X._meta[rest])
    check_limit(len(schema.covariates), MAX_COVARIATES, "covariates")
    return _as_given(X), names, schema


class _Job:
    """A table that is checked and spread over the workers, and the fit to it."""

    def __init__(
        self, estimator: Estimator, settings: Settings, X: TableLike, names: Names, keep_seen: bool
    ) -> None:
        client, self._n_reported = get_client(), 0
        self._read = partial(Partitions, client, X, names, check_sampled(estimator.sampled_losers))
        n_threads = check_threads(estimator.n_threads)
        self._arrange = partial(ClusterShards, client, settings, n_threads, keep_seen)
        partitions = self._read()
        if not partitions.n_rows:
            raise ValueError("X is empty: it has 0 rows.")
        require_evidence(partitions.n_useful)
        if settings.position_bias:
            require_both_sides(partitions.won)
        self._items, labels = partitions.items()
        self._n_workers = max(len(client.nthreads()), 1)
        tables = partitions.by_user(self._items, self._n_workers)
        del partitions  # Lets the workers drop their first copy of the rows as they shuffle.
        self._shards = self._arrange(tables)

        # Only users' features bring their ids here this early.
        of_items, of_users = estimator.item_features, estimator.user_features
        users = Vocabulary(np.zeros(0, np.int64)) if of_users is None else self._shards.user_ids()
        self.features = Features.read(of_items, of_users, self._items, users)
        if of_items is None:
            warn_of_separate_groups(labels)
        covariates, earlier = self._shards.covariates, estimator._warm_model(settings)
        start = earlier and carried_population(earlier, self._items, covariates, settings)
        self._given = settings, covariates, self.features.rows(self._items, users), start

    def _attempt(self, observer: Observer) -> tuple[Model, Record]:
        iterations = count()

        def once(loss: float, model: Callable[[], Model]) -> bool:
            if next(iterations) < self._n_reported:  # The observer saw this one before a restart.
                return False
            self._n_reported += 1
            return observer(loss, model)

        solve = partial(loop.solve, self._shards, *self._given)
        return run_solver(solve, self._items, self._shards.summary, once)

    def solve(self, observer: Observer) -> tuple[Model, Record]:
        try:
            for _ in range(_RESTARTS):
                try:
                    return self._attempt(observer)
                except CancelledError, RepeatedStepError:
                    self._shards.release()
                    self._shards = self._arrange(self._read().by_user(self._items, self._n_workers))
            return self._attempt(observer)
        finally:
            self._shards.release()


def fit(
    estimator: PairwiseMatrixFactorization,
    X: TableLike,
    y: ColumnLike = None,
    sample_weight: ColumnLike = None,
    *,
    keep_seen: bool = True,
) -> PairwiseMatrixFactorization:
    """Fit `estimator` on the current ``dask.distributed`` client, and return it.

    The comparisons are shuffled by user once, and stay on the workers. If a worker is lost, the
    fit starts again from `X`, up to five times.

    Parameters
    ----------
    estimator : PairwiseMatrixFactorization
        With the default solver. It becomes an ordinary fitted estimator. A warm start keeps the
        items, and learns the users anew.
    X : Dask DataFrame
        User, first item and second item by position, then any of the named columns that
        ``estimator.fit`` takes. The columns named below may stand anywhere.
    y, sample_weight : column name or Dask Series, default=None
        As in ``estimator.fit``.
    keep_seen : bool, default=True
        Whether to collect each user's seen items, quirks and merged rows, which take more memory
        than `X` does. Without them, ``recommend`` cannot leave out seen items, predictions use
        the factors alone, and ``fold_in`` starts a known user afresh.

    Returns
    -------
    estimator
    """
    if not isinstance(estimator, PairwiseMatrixFactorization):
        raise TypeError(
            f"estimator must be a PairwiseMatrixFactorization. Got {type(estimator).__name__}."
        )
    if not isinstance(X, dd.DataFrame):
        raise TypeError(f"X must be a Dask DataFrame. Got {type(X).__name__}.")
    settings = check_settings(estimator.get_params(deep=False))
    if settings.solver != "variational" or not isinstance(estimator.init, str):
        raise ValueError(
            'A distributed fit needs solver="variational" and an init given by name. '
            f"Got solver={settings.solver!r}."
        )
    check_flag("keep_seen", keep_seen)
    X, names, schema = _with_columns(X, y=y, sample_weight=sample_weight)
    job = _Job(estimator, settings, X, names, keep_seen)
    estimator._fit_with(job.solve, settings, schema, job.features)
    return estimator
