"""Ratings, rankings and choices in one form: lists whose entries have values."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from .._engine.stretches import starts_of
from .._limits import MAX_ANSWER_ITEMS, MAX_ROWS, check_limit
from .._typing import ColumnLike, Name, Names
from .hashing import sorted_distinct
from .ids import IdColumn, read_ids
from .table import Table, warn_of_unused
from .values import Place, blank_cells, listed
from .vocabulary import Vocabulary, encode

_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


class Entries(NamedTuple):
    """A row for each item on each list. Within a list, the higher value wins.

    The value minus infinity marks unranked items, which lose to the rest and never tie.
    """

    users: np.ndarray  # the distinct ids, sorted
    owner: np.ndarray  # each list's position in `users`
    group: np.ndarray  # each entry's list
    item: IdColumn  # with its distinct ids sorted
    value: np.ndarray
    covariates: Mapping[str, np.ndarray] = frozendict()  # a value for each entry
    weight: np.ndarray | None = None  # of each list
    n_people: np.ndarray | None = None  # that each of `users` stands for


def _entries(
    user: IdColumn, numbers: np.ndarray | None, item: IdColumn, value: np.ndarray
) -> Entries:
    """`numbers` tell a user's lists apart. Without them each user has one."""
    users, (group,) = encode(user)
    items, (codes,) = encode(item)
    owner = np.arange(len(users))
    if numbers is not None:
        # Lists are numbered by user, so that the order of a long table's rows changes nothing.
        keys = (group.astype(np.int64) << 32) + numbers
        lists = Vocabulary.union(keys)
        owner, group = lists.ids >> 32, lists.find(keys)
    return Entries(users, owner, group, IdColumn(items, codes, item.place), value)


def long_entries(table: Table, user: Name, group: Name, item: Name, value: np.ndarray) -> Entries:
    """Read a table with one entry a row. Each user has one list, or one for each `group` id."""
    numbers = None if group is None else encode(table.ids(group))[1][0]
    return _entries(table.ids(user), numbers, table.ids(item), value)


def row_entries(
    users: IdColumn, rows: np.ndarray, items: ColumnLike, values: ColumnLike, name: str
) -> Entries:
    """Gather entries from a table with one list a row; `rows` tells each entry's row."""
    if not len(rows):
        raise ValueError("The table gives no comparisons: it lists no item.")
    warn_of_unused(len(users.codes) - len(sorted_distinct(rows)), "rows that list no item")
    place = Place(name, rows=rows if users.place.rows is None else users.place.rows[rows])
    user = IdColumn(users.ids, users.codes[rows], place._replace(name=users.place.name))
    return _entries(user, rows, read_ids(items, place), np.array(values, dtype=np.float64))


def with_unranked(entries: Entries, offered: IdColumn) -> Entries:
    """Put last on each list the `offered` items that it lacks."""
    ids, (codes, stock) = encode(entries.item, offered)
    wanted = sorted_distinct(stock)
    check_limit(len(wanted), MAX_ANSWER_ITEMS, 'items to rank with unranked="last"')
    check_limit(len(wanted) * len(entries.owner), MAX_ROWS, "pairs")
    lacks = np.zeros((len(entries.owner), len(ids)), bool)
    lacks[:, wanted], lacks[entries.group, codes] = True, False
    group, code = (part.astype(np.int32) for part in lacks.nonzero())
    return entries._replace(
        group=np.append(entries.group, group),
        item=IdColumn(ids, np.append(codes, code), entries.item.place),
        value=np.append(entries.value, np.full(len(group), -np.inf)),
    )


def repeats(entries: Entries, *others: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """The entries, of those `among`, whose list has an earlier one equal in item and `others`."""
    rows = np.arange(len(entries.group)) if among is None else np.flatnonzero(among)
    offers = (entries.group[rows].astype(np.int64) << 32) + entries.item.codes[rows]
    keys = [*(column[rows] for column in others), offers]
    order = np.lexsort(keys)
    return np.sort(rows[order[1:]][np.all([np.diff(key[order]) == 0 for key in keys], axis=0)])


def repeated_item(entries: Entries, row: int, how: str = "occurs twice") -> ValueError:
    user = entries.users.item(entries.owner[entries.group[row]])
    return ValueError(
        f"{entries.item.place.at(row)}: {entries.item.ids.item(entries.item.codes[row])!r} {how} "
        f"in one answer of user {user!r}. Keep one, or tell the answers apart."
    )


def row_lists(table: Table, names: Names) -> tuple[Iterable[Any], str]:
    """Each row's list of items, from a column of lists or from several columns, and its name."""
    if isinstance(names, list | tuple):
        columns = (listed(table.values(name)) for name in names)
        return zip(*columns, strict=True), f"columns {names}"
    cells, place = listed(table.values(names)), table.place(names)
    for row, entries in enumerate(cells):
        if not isinstance(entries, list | tuple | np.ndarray):
            raise TypeError(f"{place.at(row)}: {entries!r:.80} is not a list of items.")
    return cells, place.name


def _chained(parts: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray]:
    """The entries of all parts, and the part that each comes from."""
    lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    return list(chain.from_iterable(parts)), np.arange(len(parts)).repeat(lengths)


def flat_lists(answers: Iterable[Sequence[Any]]) -> tuple[np.ndarray, list[Any], np.ndarray]:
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
