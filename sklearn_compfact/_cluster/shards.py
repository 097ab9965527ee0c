"""The solver's shards, each on a worker.

Every step is a task from one state of a shard to the next. It works in place, since a copy would
double a worker's memory. To replay the steps of a lost shard, the scheduler would have to keep the
table of items that each one took. It keeps none, so the loss of a shard cancels the next step, and
the caller starts again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from dask.distributed import Client, Future, LocalCluster, get_worker

from .._data.table import Table
from .._data.vocabulary import Vocabulary
from .._data.weights import Weighed, WeightSums, tally_weights, weight_sums
from .._engine.threads import ThreadLimit
from .._model.fitting import Problem, Summary
from .._model.users import Users
from .._solvers.contract import Settings
from .._solvers.posterior import CellBeliefs, Tastes
from .._solvers.variational.shard import Shard, Size, Sums
from .._solvers.variational.state import Shared
from . import collect
from .tasks import lend, reduce, share


class RepeatedStepError(RuntimeError):
    """Dask ran a step again, on a state that the first run had changed."""


def _arrays(value: Any) -> Iterator[np.ndarray]:
    """The arrays that own the memory of everything within `value`."""
    if isinstance(value, np.ndarray):
        yield value.base if isinstance(value.base, np.ndarray) else value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _arrays(part)
    elif type(value).__module__.startswith("sklearn_compfact."):
        yield from _arrays(list(vars(value).values()))


@dataclass
class _Held:
    """A shard as a worker holds it, with the result of its last step."""

    problem: Problem
    shard: Shard
    result: Any
    spent: bool = False  # whether a later step has changed `shard`

    def __sizeof__(self) -> int:
        """Tells Dask that a shard is far too large to move."""
        return sum({id(array): array.nbytes for array in _arrays(self)}.values())


def _threads(n_threads: int | None) -> ThreadLimit:
    return ThreadLimit(n_threads or get_worker().state.nthreads)


def _weight_sums(table: Table) -> WeightSums:
    with ThreadLimit(1):
        return weight_sums(table, tally_weights(table))


def _summarise(table: Table, sums: WeightSums) -> tuple[Summary, int] | ValueError:
    try:
        return Summary.of(table, Weighed.of(table, sums)), len(table.users)
    except ValueError as error:
        return error


def _checked(results: list[Any]) -> list[Any]:
    """Tasks return their errors, since raising one would fill the workers' logs with tracebacks."""
    for error in (result for result in results if isinstance(result, ValueError)):
        raise error
    return results


def _arrange(
    table: Table, first_user: int, given: tuple[Settings, Any], n_threads: int | None
) -> _Held | ValueError:
    settings, whole = given
    with _threads(n_threads):
        try:
            problem = Problem(table, settings, whole=whole)
            shard = problem.shard(settings)
        except ValueError as error:
            return error
    shard.first_user = first_user
    return _Held(problem, shard, (shard.size, problem.covariates))


def _advance(held: _Held, call: tuple[Callable[..., Sums], Any], n_threads: int | None) -> _Held:
    if held.spent:
        raise RepeatedStepError
    held.spent, (method, args) = True, call
    with _threads(n_threads):
        return replace(held, result=method(held.shard, *args), spent=False)


def _result(held: _Held | ValueError) -> Any:
    return held.result if isinstance(held, _Held) else held


def _add(*parts: Sums) -> Sums:
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))


def _users(held: _Held, given: tuple[Shared, Settings, bool], n_threads: int | None) -> Users:
    shared, settings, keep_seen = given
    with _threads(n_threads):
        users = held.problem.users(held.shard.tastes(shared), settings)
    return users if keep_seen else users.without_cells()


class ClusterShards:
    """The `Shards` of a cluster."""

    _collected: Users

    def __init__(
        self,
        client: Client,
        tables: list[tuple[Future, str]],
        settings: Settings,
        n_threads: int | None,
        keep_seen: bool,
    ) -> None:
        self._client, self._settings = client, settings
        self._n_threads, self.keep_seen = n_threads, keep_seen
        self._held, self._workers = zip(*tables, strict=True)
        sums = WeightSums(*_add(*client.gather(self._each(_weight_sums))))
        results = _checked(client.gather(self._each(_summarise, share(client, sums))))
        summaries, n_users = zip(*results, strict=True)
        self.whole = sums, Summary(*_add(*summaries))
        given, firsts = share(client, (settings, self.whole)), np.cumsum([0, *n_users]).tolist()
        self._held = [
            self._submit(k, _arrange, table, firsts[k], given, n_threads)
            for k, table in enumerate(self._held)
        ]
        results = _checked(client.gather(self._each(_result)))
        sizes, self.covariates = [size for size, _ in results], results[0][1]
        added = ("n_users", "n_rows", "weight", "n_people")
        self.size: Size = sizes[0]._replace(
            **{name: sum(getattr(size, name) for size in sizes) for name in added}
        )

    def release(self) -> None:
        """Free the workers' memory."""
        self._held = ()

    def _submit(self, shard: int, function: Callable[..., Any], *args: Any) -> Future:
        worker = self._workers[shard]
        return self._client.submit(
            function, *args, workers=worker, allow_other_workers=True, pure=False
        )

    def _each(self, function: Callable[..., Any], *args: Any, of: Sequence[Future] = ()) -> Any:
        """A task for each shard, on its state or on its part `of` an earlier result."""
        return [self._submit(k, function, part, *args) for k, part in enumerate(of or self._held)]

    def user_ids(self) -> Vocabulary:
        """All users, in the order of the shards' lists."""
        parts = self._client.gather(self._each(attrgetter("problem.table.users.ids")))
        return Vocabulary.union(*parts)

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        self._held = self._each(_advance, lend(self._client, (method, args)), self._n_threads)
        sums = reduce(self._client, _add, self._each(_result))
        # Arrays that crossed the network may be read-only.
        return tuple(part.copy() if isinstance(part, np.ndarray) else part for part in sums)

    def tastes(self, shared: Shared) -> Tastes:
        client = self._client
        given = lend(client, (shared, self._settings, self.keep_seen))
        users = self._each(_users, given, self._n_threads)
        outlines, parts = (self._each(f, of=users) for f in (collect.outline, collect.contents))
        # A remote worker may be out of reach, unless the client says otherwise. Its part then
        # passes through the scheduler, which is slower, and must not hold all parts at once.
        direct = isinstance(client.cluster, LocalCluster) or None
        self._collected = collect.assembled(
            client.gather(outlines), (list(client.gather(part, direct=direct)) for part in parts)
        )
        people, cells = self._collected.people, self._collected.cells.columns
        beliefs = CellBeliefs(cells.quirk, cells.precision, cells.fit_variance)
        return Tastes(people.mean, people.variance, people.prior_offset, beliefs)

    def users(self, tastes: Tastes) -> Users:
        """The last `tastes` under their ids, with what the solver has since done to their cells."""
        users = self._collected
        if not (self.keep_seen and tastes.cells):
            return users
        columns = users.cells.columns._replace(**tastes.cells._asdict())
        return replace(users, cells=replace(users.cells, columns=columns))
