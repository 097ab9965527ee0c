"""Ratings, rankings and choices in one form: lists whose entries have values."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.comparisons import starts_of
from .._data.ids import Column, Place, is_blank, read_ids
from .._kernels.hashing import factorize
from .._kernels.sampling import list_pairs
from .._limits import MAX_ROWS, check_limit
from .._parameters import check_count, check_flag, generator
from ._result import Pairs, finish, stack_ids
from ._source import Source, encode, listed, warn_of_unused

_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


class Entries(NamedTuple):
    """A row for each item on each list. Within a list, the higher value wins."""

    user: Column
    group: np.ndarray
    item: Column
    value: np.ndarray


def long_entries(source: Source, user: Any, group: Any, item: Any, value: np.ndarray) -> Entries:
    """Read a table with one entry a row. Each user has one list, or one for each `group` id."""
    users = source.ids(user)
    keys = users.codes.astype(np.int64)
    if group is not None:
        groups = source.ids(group)
        keys = factorize(keys * len(groups.ids) + groups.codes)[1]
    return Entries(users, keys, source.ids(item), value)


def row_entries(users: Column, rows: Any, items: Any, values: Any, name: str) -> Entries:
    """Gather entries from a table with one list a row; `rows` tells each entry's row."""
    rows = np.array(rows, dtype=np.int64)
    warn_of_unused(len(users.codes) - len(np.unique(rows)), "rows that list no item")
    place = Place(name, rows=rows if users.place.rows is None else users.place.rows[rows])
    user = Column(users.ids, users.codes[rows], place._replace(name=users.place.name))
    return Entries(user, rows, read_ids(items, place), np.array(values, dtype=np.float64))


def row_lists(source: Source, names: Any) -> tuple[Iterable[Any], str]:
    """Each row's list of items, from a column of lists or from several columns, and its name."""
    if isinstance(names, list | tuple):
        return zip(
            *(listed(source.values(name)) for name in names), strict=True
        ), f"columns {names}"
    lists = listed(source.values(names))
    for row, entries in enumerate(lists):
        if not isinstance(entries, list | tuple | np.ndarray):
            raise TypeError(
                f"{source.place(names).at(row)}: {entries!r:.80} is not a list of items."
            )
    return lists, source.place(names).name


def flatten(lists: Iterable[Sequence[Any]]) -> tuple[list[int], list[Any], list[int]]:
    """The row, the item and the place of each entry. A nested list is a tie; a blank is nothing."""
    rows, items, places = [], [], []
    for row, entries in enumerate(lists):
        for place, entry in enumerate(entries):
            for item in sorted(entry, key=str) if isinstance(entry, _COLLECTIONS) else (entry,):
                if not is_blank(item):
                    rows.append(row)
                    items.append(item)
                    places.append(place)
    return rows, items, places


def _sorted_entries(entries: Entries, group: np.ndarray, item: np.ndarray, n_items: int) -> Any:
    """Order the entries by list, then by falling value, then by item. Refuse a repeated item."""
    keys = group * n_items + item
    order = np.argsort(keys)
    if (repeats := np.flatnonzero(np.diff(keys[order]) == 0)).size:
        row = np.maximum(order[repeats], order[repeats + 1]).min()
        value = entries.item.ids.item(entries.item.codes[row])
        raise ValueError(
            f"{entries.item.place.at(row)}: {value!r} occurs twice in one answer of user "
            f"{entries.user.ids.item(entries.user.codes[row])!r}. "
            "Keep one, or tell the answers apart."
        )
    levels, level = np.unique(-entries.value, return_inverse=True)
    keys = (group * len(levels) + level)[order]
    again = np.argsort(keys, kind="stable")
    return order[again], keys[again]


def to_pairs(
    entries: Entries, ties: bool, max_pairs: int | None, binary: bool, random_state: Any
) -> Pairs:
    """All pairs within each list, or an even sample of `max_pairs` of them."""
    if not len(entries.value):
        raise ValueError("The table gives no comparisons: it lists no item.")
    rng = generator(random_state)
    users, (user,) = encode(entries.user)
    items, (item,) = encode(entries.item)
    # Lists are numbered by user, so that the order of a long table's rows changes nothing.
    group = np.unique(user.astype(np.int64) * len(user) + entries.group, return_inverse=True)[1]
    order, level = _sorted_entries(entries, group, item, len(items))
    group, starts = group[order], starts_of(np.bincount(group))
    after = np.arange(1, len(order) + 1)
    if not check_flag("ties", ties):
        after = np.searchsorted(level, level, side="right")
    partners = starts[group + 1] - after
    partners[np.isinf(entries.value[order])] = 0  # Unranked items do not tie with each other.
    room = n_pairs = np.add.reduceat(partners, starts[:-1])
    if max_pairs is not None:
        room = np.minimum(n_pairs, min(check_count("max_pairs", max_pairs, 1), MAX_ROWS + 1))
    check_limit(int(room.sum()), MAX_ROWS, "pairs (set max_pairs)")
    if room.any():
        unused = np.diff(starts)[room == 0].sum()
        warn_of_unused(unused, "entries of answers that prefer no item to another")

    first, second = np.empty((2, room.sum()), dtype=np.intp)
    luck = rng.random(room[room < n_pairs].sum())
    list_pairs(starts, partners, starts_of(room), luck, first, second)
    ordered = items[item[order]]
    X = stack_ids((users[user[order]], first), (ordered, first), (ordered, second))
    y = np.ones(len(X))
    if ties and (level[1:] == level[:-1]).any():
        y[level.take(first) == level.take(second)] = 0.5
    return finish(Pairs(X, y, np.ones(len(X)), np.repeat(np.arange(len(room)), room)), binary, rng)
