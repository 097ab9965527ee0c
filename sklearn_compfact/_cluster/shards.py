"""The solver's shards, each on a worker.

Every step is a pure task from one state of a shard to the next. To replay the steps of a lost
shard, the scheduler would have to keep the table of items that each one took. It keeps none, so
the loss of a shard cancels the next step, and the caller starts again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.distributed import Client, Future, LocalCluster, get_worker

from .._data.comparisons import Comparisons
from .._data.table import Table
from .._data.vocabulary import Vocabulary
from .._engine.threads import ThreadLimit
from .._model.fitting import Problem, named_users
from .._model.users import Users
from .._solvers.contract import Settings, Tastes
from .._solvers.shard import Shard, Size, Sums
from .tasks import lend, reduce, share


def _arrays(value: Any) -> Iterator[np.ndarray]:
    """The arrays that own the memory of everything within `value`."""
    if isinstance(value, np.ndarray):
        yield value.base if isinstance(value.base, np.ndarray) else value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _arrays(part)
    elif type(value).__module__.startswith("sklearn_compfact."):
        yield from _arrays(list(vars(value).values()))


@dataclass(frozen=True)
class _Held:
    """A shard as a worker holds it, with the result of its last step."""

    users: Vocabulary
    data: Comparisons
    cell_results: np.ndarray
    shard: Shard
    result: Any

    def __sizeof__(self) -> int:
        """Tells Dask that a shard is far too large to move."""
        return sum({id(array): array.nbytes for array in _arrays(self)}.values())


def _threads(n_threads: int | None) -> ThreadLimit:
    return ThreadLimit(n_threads or get_worker().state.nthreads)


def _arrange(table: Table, settings: Settings, n_threads: int | None) -> _Held:
    with _threads(n_threads):
        problem = Problem(table, settings.dtype, settings.position_bias)
        shard = Shard(problem.solved_data(settings))
        return _Held(table.users, problem.data, problem.results, shard, shard.size)


def _advance(held: _Held, call: tuple[Callable[..., Sums], Any], n_threads: int | None) -> _Held:
    (method, args), shard = call, held.shard.fork()
    with _threads(n_threads):
        return replace(held, shard=shard, result=method(shard, *args))


def _result(held: _Held) -> Any:
    return held.result


def _add(*parts: Sums) -> Sums:
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))


def _users(held: _Held, columns: np.ndarray, settings: Settings, keep_seen: bool) -> Users:
    users = named_users(
        held.users, held.shard.tastes(columns), held.data, held.cell_results, settings
    )
    return users if keep_seen else users.without_cells()


class ClusterShards:
    """The `Shards` of a cluster. After `tastes`, `users` holds the same users under their ids."""

    users: Users

    def __init__(
        self,
        client: Client,
        tables: list[tuple[Future, str]],
        settings: Settings,
        n_threads: int | None,
        keep_seen: bool,
    ) -> None:
        self._client, self._settings = client, settings
        self._n_threads, self._keep_seen = n_threads, keep_seen
        self._held, self._workers = zip(*tables, strict=True)
        self._held = self._each(_arrange, share(client, settings), n_threads)
        self._sizes = self._each(_result)

    @cached_property
    def size(self) -> Size:
        n_users, n_items, weight, dtype = zip(*self._client.gather(self._sizes), strict=True)
        return Size(sum(n_users), n_items[0], sum(weight), dtype[0])

    def release(self) -> None:
        """Free the workers' memory."""
        self._held = self._sizes = ()

    def _each(self, function: Callable[..., Any], *args: Any) -> Any:
        return [
            self._client.submit(
                function, held, *args, workers=worker, allow_other_workers=True, pure=False
            )
            for held, worker in zip(self._held, self._workers, strict=True)
        ]

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        self._held = self._each(_advance, lend(self._client, (method, args)), self._n_threads)
        # Arrays that crossed the network may be read-only.
        return tuple(np.array(part) for part in reduce(self._client, _add, self._each(_result)))

    def tastes(self, columns: np.ndarray) -> Tastes:
        parts = self._each(_users, columns, share(self._client, self._settings), self._keep_seen)
        # A remote worker may be out of reach, unless the client says otherwise. Its part then
        # passes through the scheduler, which is slower, and must not hold all parts at once.
        direct = isinstance(self._client.cluster, LocalCluster) or None
        self.users = Users.merged([self._client.gather(part, direct=direct) for part in parts])
        return self.users.tastes
