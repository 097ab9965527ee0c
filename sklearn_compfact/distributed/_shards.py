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

from .._engine.stretches import starts_of
from .._engine.threads import ThreadLimit
from .._model.users import Users
from .._observations.rows import Rows
from .._observations.weights import Weighed, WeightSums, tally_weights, weight_sums
from .._solvers.contract import Settings
from .._solvers.problem import Summary, VariationalProblem
from .._solvers.variational.users.shard import Shard, Size, Sums
from .._solvers.variational.users.state import Shared
from .._tables.vocabulary import Vocabulary
from ._tasks import lend, reduce, share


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

    problem: VariationalProblem
    shard: Shard
    result: Any
    spent: bool = False  # whether a later step has changed `shard`

    def __sizeof__(self) -> int:
        """Tells Dask that a shard is far too large to move."""
        return sum({id(array): array.nbytes for array in _arrays(self)}.values())


def _threads(n_threads: int | None) -> ThreadLimit:
    return ThreadLimit(n_threads or get_worker().state.nthreads)


def _weight_sums(rows: Rows) -> WeightSums:
    with ThreadLimit(1):
        return weight_sums(rows, tally_weights(rows))


def _summarise(rows: Rows, sums: WeightSums) -> tuple[Summary, int] | ValueError:
    try:
        return Summary.of(rows, Weighed.of(rows, sums)), len(rows.users)
    except ValueError as error:
        return error


def _checked(results: list[Any]) -> list[Any]:
    """Tasks return their errors, since raising one would fill the workers' logs with tracebacks."""
    for error in (result for result in results if isinstance(result, ValueError)):
        raise error
    return results


def _arrange(
    rows: Rows, first_user: int, given: tuple[Settings, Summary], n_threads: int | None
) -> _Held | ValueError:
    settings, summary = given
    with _threads(n_threads):
        try:
            problem = VariationalProblem(rows, settings, summary=summary)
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


def _users(held: _Held, given: tuple[Shared | None, bool], n_threads: int | None) -> Users:
    with _threads(n_threads):
        users = held.shard.users(given[0])
    return users if given[1] else users.without_cells()


def _outline(users: Users) -> tuple[np.ndarray, dict[str, tuple[int, np.ndarray]]]:
    """The ids, and for each array its length and an empty one of its kind."""
    return users.vocabulary.ids, {name: (len(a), a[:0]) for name, a in users.arrays().items()}


def _contents(users: Users) -> dict[str, np.ndarray]:
    """Arrays of zeros are not sent. Left unwritten, they take no memory on the driver either."""
    return {name: array for name, array in users.arrays().items() if array.any()}


class ClusterShards:
    """The `Shards` of a cluster."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        n_threads: int | None,
        keep_seen: bool,
        tables: list[tuple[Future, str]],
    ) -> None:
        self._client, self._n_threads, self._keep_seen = client, n_threads, keep_seen
        self._held, self._workers = zip(*tables, strict=True)
        sums = WeightSums(*_add(*client.gather(self._each(_weight_sums))))
        results = _checked(client.gather(self._each(_summarise, share(client, sums))))
        summaries, n_users = zip(*results, strict=True)
        self.summary = Summary(sums, *_add(*(summary[1:] for summary in summaries)))
        given, firsts = share(client, (settings, self.summary)), np.cumsum([0, *n_users]).tolist()
        self._held = [
            self._submit(k, _arrange, rows, firsts[k], given, n_threads)
            for k, rows in enumerate(self._held)
        ]
        results = _checked(client.gather(self._each(_result)))
        sizes, self.covariates = [size for size, _ in results], results[0][1]
        added = ("n_users", "n_rows", "weight", "n_people")
        totals = {name: sum(getattr(size, name) for size in sizes) for name in added}
        self.size: Size = sizes[0]._replace(**totals)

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
        parts = self._client.gather(self._each(attrgetter("problem.rows.users.ids")))
        return Vocabulary.union(*parts)

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        self._held = self._each(_advance, lend(self._client, (method, args)), self._n_threads)
        sums = reduce(self._client, _add, self._each(_result))
        # Arrays that crossed the network may be read-only.
        return tuple(part.copy() if isinstance(part, np.ndarray) else part for part in sums)

    def users(self, shared: Shared | None) -> Users:
        """The driver makes room for all, and holds only one shard's beside them."""
        client, given = self._client, lend(self._client, (shared, self._keep_seen))
        users = self._each(_users, given, self._n_threads)
        parts = self._each(_contents, of=users)
        ids, outlines = zip(*client.gather(self._each(_outline, of=users)), strict=True)
        starts = {k: starts_of(np.array([each[k][0] for each in outlines])) for k in outlines[0]}
        kinds = {name: kind for name, (_, kind) in outlines[0].items()}
        arrays = {k: np.zeros((starts[k][-1], *a.shape[1:]), a.dtype) for k, a in kinds.items()}
        # A remote worker may be out of reach, unless the client says otherwise. Its part then
        # passes through the scheduler, which is slower, and must not hold all parts at once.
        direct = isinstance(client.cluster, LocalCluster) or None
        for shard, part in enumerate(parts):
            contents = dict(client.gather(part, direct=direct))
            for name in list(contents):  # Each is freed before the next shard's come.
                arrays[name][slice(*starts[name][shard : shard + 2])] = contents.pop(name)
        return Users.from_arrays(Vocabulary.union(*ids), arrays)
