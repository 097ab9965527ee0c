"""Ratings, rankings and choices in one form: lists whose entries have values."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from .._data.comparisons import starts_of
from .._data.hashing import factorize, sorted_distinct, translate
from .._data.ids import Column, Place, read_ids
from .._data.vocabulary import Vocabulary
from .._engine.threads import run
from .._limits import MAX_ROWS, check_limit
from .._parameters import check_count, check_flag, generator
from . import _pairing as lists
from ._pairing import N_TASKS
from ._result import Pairs, finish
from ._source import Source, blank_cells, encode, listed, warn_of_unused

_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


class Entries(NamedTuple):
    """A row for each item on each list. Within a list, the higher value wins.

    The value minus infinity marks unranked items, which lose to the rest and never tie.
    """

    user: Column
    group: Any  # numbers that tell a user's lists apart, or None if each user has one
    item: Column
    value: np.ndarray


def long_entries(source: Source, user: Any, group: Any, item: Any, value: np.ndarray) -> Entries:
    """Read a table with one entry a row. Each user has one list, or one for each `group` id."""
    numbers = None if group is None else encode(source.ids(group))[1][0]
    return Entries(source.ids(user), numbers, source.ids(item), value)


def row_entries(users: Column, rows: np.ndarray, items: Any, values: Any, name: str) -> Entries:
    """Gather entries from a table with one list a row; `rows` tells each entry's row."""
    warn_of_unused(len(users.codes) - len(sorted_distinct(rows)), "rows that list no item")
    place = Place(name, rows=rows if users.place.rows is None else users.place.rows[rows])
    user = Column(users.ids, users.codes[rows], place._replace(name=users.place.name))
    return Entries(user, rows, read_ids(items, place), np.array(values, dtype=np.float64))


def row_lists(source: Source, names: Any) -> tuple[Iterable[Any], str]:
    """Each row's list of items, from a column of lists or from several columns, and its name."""
    if isinstance(names, list | tuple):
        return zip(
            *(listed(source.values(name)) for name in names), strict=True
        ), f"columns {names}"
    cells = listed(source.values(names))
    for row, entries in enumerate(cells):
        if not isinstance(entries, list | tuple | np.ndarray):
            raise TypeError(
                f"{source.place(names).at(row)}: {entries!r:.80} is not a list of items."
            )
    return cells, source.place(names).name


def _chained(parts: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray]:
    """The entries of all parts, and the part that each comes from."""
    lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    return list(chain.from_iterable(parts)), np.arange(len(parts)).repeat(lengths)


def flatten(answers: Iterable[Sequence[Any]]) -> tuple[np.ndarray, list[Any], np.ndarray]:
    """The row, the item and the place of each entry. A nested list is a tie; a blank is nothing."""
    items, rows = _chained(list(answers))
    places = np.arange(len(rows)) - starts_of(np.bincount(rows))[rows]
    if any(issubclass(kind, _COLLECTIONS) for kind in set(map(type, items))):
        items, ties = _chained(
            [sorted(e, key=str) if isinstance(e, _COLLECTIONS) else (e,) for e in items]
        )
        rows, places = rows[ties], places[ties]
    filled = ~blank_cells(items)
    return rows[filled], list(compress(items, filled.tolist())), places[filled]


def _levels(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Each value's place among the distinct ones, highest first, and the number of finite ones."""
    bits, codes = factorize(values.view(np.int64))
    distinct, places = np.unique(-bits.view(np.float64), return_inverse=True)
    return translate(places.astype(np.int32), codes), int(np.isfinite(distinct).sum())


def _repeated_item(entries: Entries, group: np.ndarray, item: np.ndarray) -> ValueError:
    first_rows = np.unique((group.astype(np.int64) << 32) + item, return_index=True)[1]
    row = np.setdiff1d(np.arange(len(item)), first_rows)[0]
    user, value = (column.ids.item(column.codes[row]) for column in (entries.user, entries.item))
    return ValueError(
        f"{entries.item.place.at(row)}: {value!r} occurs twice in one answer of user {user!r}. "
        "Keep one, or tell the answers apart."
    )


def to_pairs(
    entries: Entries, ties: bool, max_pairs: int | None, binary: bool, random_state: Any
) -> Pairs:
    """All pairs within each list, or an even sample of `max_pairs` of them."""
    if not (n_entries := len(entries.value)):
        raise ValueError("The table gives no comparisons: it lists no item.")
    rng = generator(random_state)
    users, (group,) = encode(entries.user)
    items, (item,) = encode(entries.item)
    owner = np.arange(len(users))
    if entries.group is not None:
        # Lists are numbered by user, so that the order of a long table's rows changes nothing.
        keys = (group.astype(np.int64) << 32) + entries.group
        numbers = Vocabulary.union(keys)
        owner, group = numbers.ids >> 32, numbers.find(keys)
    (level, n_ranked), starts = _levels(entries.value), starts_of(np.bincount(group))
    ordered, partners = np.empty(n_entries, np.int64), np.empty(n_entries, np.int32)
    lists.gather(group, level, item, starts.copy(), ordered)
    n_pairs, n_tying = np.empty(len(owner), np.int64), n_ranked * check_flag("ties", ties)
    run(lists.sort, N_TASKS, n_entries, starts, ordered, len(items), n_tying, partners, n_pairs)
    if n_pairs.min() < 0:
        raise _repeated_item(entries, group, item)

    room = n_pairs
    if max_pairs is not None:
        room = np.minimum(n_pairs, min(check_count("max_pairs", max_pairs, 1), MAX_ROWS + 1))
    check_limit(n_rows := int(room.sum()), MAX_ROWS, "pairs (set max_pairs)")
    if n_rows:
        unused = np.diff(starts)[room == 0].sum()
        warn_of_unused(unused, "entries of answers that prefer no item to another")
    luck_starts = starts_of(room * (room < n_pairs))
    # Ids that are objects pass through the kernel as their positions.
    ids = np.concatenate([users, items])
    labels = np.arange(len(ids)) if ids.dtype == object else ids
    X = np.empty((3, n_rows), np.int64)
    rest = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows, np.int64)
    plan = n_pairs, starts_of(room), luck_starts, rng.random(luck_starts[-1])
    names = labels[owner], labels[len(users) :]
    run(lists.pair, N_TASKS, n_rows, starts, ordered, partners, *plan, *names, X, *rest)
    X = ids.take(X, mode="clip") if ids.dtype == object else X
    return finish(Pairs(X.T, *rest), binary, rng)
