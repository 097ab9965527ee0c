"""Checking a Dask DataFrame, and regrouping its rows by user."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.distributed import Client, Future
from dask.sizeof import sizeof

from .._engine.threads import ThreadLimit
from .._observations.connection import item_groups
from .._observations.reading import column_place, read_rows
from .._observations.rows import Rows
from .._tables.ids import checked_column, id_array
from .._tables.vocabulary import Vocabulary
from .._typing import Names, TableLike
from ._tasks import reduce, share

_SAMPLE = 256
_MOST_ROWS_PER_SHARD, _LEAST_ROWS_PER_ITEM = 250_000_000, 100


@sizeof.register(Rows)
def _table_bytes(rows: Rows) -> int:
    return sum(sizeof(column) for column in vars(rows).values())


class Overview(NamedTuple):
    """What the driver learns of a partition."""

    n_rows: int
    n_useful: int = 0
    won: Any = False
    first_ids: tuple[Any, ...] = ()  # the first row's user and first item
    sample: Any = ()  # the users of evenly spaced rows
    error: Exception | None = None


def _read(
    X: TableLike, names: Names, sampled: bool | None, first_row: int = 0
) -> tuple[Rows | None, Overview]:
    """An error is returned, since raising it would fill the workers' logs with tracebacks."""
    if not len(X):
        return None, Overview(0)
    y, weight = (None if name is None else X[name] for name in names)
    X = X.drop(columns=[name for name in names if name is not None])
    with ThreadLimit(1):
        try:
            rows = read_rows(X, y, weight, first_row)
        except (TypeError, ValueError) as error:
            return None, Overview(len(X), error=error)
        first_ids = rows.users.ids.item(rows.user[0]), rows.items.ids.item(rows.first[0])
        rows = rows.numbered().with_sampled(sampled).evidence()
    sample = rows.users.ids[rows.user[:: 1 + len(rows) // _SAMPLE]].tolist()
    return rows, Overview(len(X), len(rows), rows.sides_that_won(), first_ids, sample)


def _links(read: tuple[Rows, Overview]) -> tuple[Vocabulary, np.ndarray]:
    rows = read[0]
    return rows.items, item_groups(len(rows.items), rows.first, rows.second)


def _join_links(*parts: tuple[Vocabulary, np.ndarray]) -> tuple[Vocabulary, np.ndarray]:
    with ThreadLimit(1):
        items = Vocabulary.union(*(vocabulary.ids for vocabulary, _ in parts))
        codes = [items.find(vocabulary.ids) for vocabulary, _ in parts]
    roots = [own[labels] for own, (_, labels) in zip(codes, parts, strict=True)]
    return items, item_groups(len(items), np.concatenate(codes), np.concatenate(roots))


def _split(read: tuple[Rows, Overview], first_row: int, cuts: np.ndarray) -> list[Rows]:
    rows = read[0]
    if rows.number is not None:
        rows = replace(rows, number=rows.number + first_row)
    ids = rows.users.ids
    bounds = [0, *np.searchsorted(ids.astype(np.result_type(ids, cuts)), cuts).tolist(), len(ids)]
    shard = np.arange(len(cuts) + 1, dtype=np.uint16).repeat(np.diff(bounds)).take(rows.user)
    order = np.argsort(shard, kind="stable")
    ends = np.cumsum(np.bincount(shard, minlength=len(cuts) + 1))
    pieces = map(rows.take, np.split(order, ends[:-1]))
    return [
        replace(piece, users=Vocabulary(ids[low:high]), user=piece.user - low)
        for piece, (low, high) in zip(pieces, pairwise(bounds), strict=True)
    ]


def _join(items: Vocabulary, *pieces: Rows) -> Rows:
    with ThreadLimit(1):
        users = Vocabulary.union(*(piece.users.ids for piece in pieces))
        return Rows.joined([piece.recoded(users, items) for piece in pieces if len(piece)])


class Partitions:
    """The partitions of a table, checked and encoded where they lie."""

    def __init__(self, client: Client, X: TableLike, names: Names, sampled: bool | None) -> None:
        self._client = client
        inputs = X.to_delayed()
        reads = client.compute([dask.delayed(_read)(part, names, sampled) for part in inputs])
        overviews = client.gather([client.submit(getitem, read, 1) for read in reads])
        self.n_rows, first_ids = 0, ()
        for part, overview in zip(inputs, overviews, strict=True):
            if overview.error:  # Read it again, now that its rows' numbers are known.
                again = dask.delayed(_read)(part, names, sampled, self.n_rows)[1]
                raise client.compute(again).result().error
            first_ids = first_ids or overview.first_ids
            for k, ids in enumerate(zip(first_ids, overview.first_ids, strict=False)):
                checked_column(list(ids), np.arange(2), column_place(k, self.n_rows - 1))
            self.n_rows += overview.n_rows
        first_rows = [0, *accumulate(overview.n_rows for overview in overviews)]
        useful = [k for k, overview in enumerate(overviews) if overview.n_useful]
        self._reads, self._first_rows = [reads[k] for k in useful], [first_rows[k] for k in useful]
        self._overviews = [overviews[k] for k in useful]
        self.n_useful = sum(overview.n_useful for overview in self._overviews)
        self.won = np.any([overview.won for overview in self._overviews], axis=0)

    def items(self) -> tuple[Vocabulary, np.ndarray]:
        """All items, and the label of each one's connected group."""
        return reduce(self._client, _join_links, self._client.map(_links, self._reads, pure=False))

    def _cuts(self, n_shards: int) -> np.ndarray:
        """The ids at which shards of about equally many rows begin, but for the first shard."""
        sample = id_array([user for overview in self._overviews for user in overview.sample])
        sizes = [np.full(len(s.sample), s.n_useful / len(s.sample)) for s in self._overviews]
        order = np.argsort(sample, kind="stable")
        ends = np.cumsum(np.concatenate(sizes)[order])
        places = np.searchsorted(ends, np.arange(n_shards) / n_shards * self.n_useful)
        return Vocabulary.union(sample[order[places]]).ids[1:]

    def by_user(self, items: Vocabulary, n_workers: int) -> list[tuple[Future, str]]:
        """A table for each range of users, with the worker that should hold it.

        The ranges are cut for `n_workers`, whoever is left, so that a restart gives the same bits.
        """
        client, submit = self._client, partial(self._client.submit, pure=False)
        client.wait_for_workers(1)
        workers = sorted(client.nthreads())
        # Rows cost more where users are light, which often follows the ids. Dealing several ranges
        # to each worker, back and forth, evens that out, but each range sends a table of items.
        rows_each = -(-self.n_useful // n_workers)
        affordable = min(rows_each // (_LEAST_ROWS_PER_ITEM * len(items)), 4)
        n_shards = n_workers * max(affordable, -(-rows_each // _MOST_ROWS_PER_SHARD))
        cuts, shared = self._cuts(n_shards), share(client, items)
        workers += reversed(workers.copy())
        splits = [
            submit(_split, *part, cuts) for part in zip(self._reads, self._first_rows, strict=True)
        ]
        tables = []
        for shard in range(len(cuts) + 1):
            worker = workers[shard % len(workers)]
            pieces = (submit(getitem, split, shard) for split in splits)
            joined = submit(_join, shared, *pieces, workers=worker, allow_other_workers=True)
            tables.append((joined, worker))
        return tables
