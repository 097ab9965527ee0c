"""The default solver on a Dask cluster. It needs the ``dask`` extra."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from itertools import count
from typing import Any

from sklearn.callback import with_callbacks

from ._data.schema import Schema, check_further
from ._data.table import require_rows
from ._estimator import PairwiseMatrixFactorization, warn_of_separate_groups
from ._model.fitting import Observer, carried_population, require_both_sides, require_evidence
from ._model.model import Model
from ._parameters import check_flag, check_sampled, check_settings, check_threads
from ._solvers.contract import NO_TASTES, Factors, Record
from ._solvers.variational import solve_shards

try:
    import dask.dataframe as dd
    from dask.distributed import get_client
except ImportError as error:
    raise ImportError("sklearn_compfact.distributed needs Dask: install the dask extra.") from error

from ._cluster.shards import ClusterShards
from ._cluster.shuffle import Partitions

__all__ = ["fit"]

# A cluster that loses workers more often than this in one fit is unlikely to finish it.
_RESTARTS = 5


def _with_columns(X: Any, **columns: Any) -> tuple[Any, list[str | None], Schema]:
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
    if len(rest := [name for name in X.columns if name not in names]) < 3:
        raise ValueError(f"X must have 3 columns (user, first item, second item), but has {rest}.")
    check_further(rest)
    return X, names, Schema.of(X._meta[rest])


def fit(
    estimator: PairwiseMatrixFactorization,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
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
        Whether to collect each user's seen items and quirks, 18 bytes each in float32. Without
        them, ``recommend`` cannot leave out seen items, predictions use the factors alone, and
        ``fold_in`` starts a known user afresh.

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

    client = get_client()
    read = partial(Partitions, client, X, names, check_sampled(estimator.sampled_losers))
    partitions = read()
    require_rows(partitions.n_rows)
    require_evidence(partitions.n_useful)
    if settings.position_bias:
        require_both_sides(partitions.won)
    items, labels = partitions.items()
    warn_of_separate_groups(labels)
    start = None
    if earlier := estimator._warm_model(settings):
        start = Factors(carried_population(earlier, items, settings), NO_TASTES)
    n_threads = check_threads(estimator.n_threads)
    n_workers = max(len(client.nthreads()), 1)

    def arranged(rows: Partitions) -> ClusterShards:
        return ClusterShards(client, rows.by_user(items, n_workers), settings, n_threads, keep_seen)

    shards = arranged(partitions)
    del partitions  # Frees the workers' first copy of the rows.
    n_reported = 0

    def attempt(observer: Observer) -> tuple[Model, Record]:
        iterations = count()

        def model_of(factors: Factors) -> Model:
            return Model.of(items, factors.population, shards.users)

        def report(loss: float, factors: Callable[[], Factors]) -> bool:
            nonlocal n_reported
            if next(iterations) < n_reported:  # The observer saw this one before a restart.
                return False
            n_reported += 1
            return observer(loss, lambda: model_of(factors()))

        factors, record = solve_shards(shards, settings, start, report)
        return model_of(factors), record

    def solve(observer: Observer) -> tuple[Model, Record]:
        nonlocal shards
        for _ in range(_RESTARTS):
            try:
                return attempt(observer)
            except CancelledError:
                shards.release()
                shards = arranged(read())
        return attempt(observer)

    with_callbacks(type(estimator)._fit_with)(estimator, solve, settings, schema)
    return estimator
