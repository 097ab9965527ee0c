"""Ratings and rankings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._tables.entries import (
    Entries,
    flat_lists,
    long_entries,
    row_entries,
    row_lists,
    with_unranked,
)
from .._tables.ids import IdColumn, read_ids
from .._tables.table import Table, width_of_rows
from .._tables.values import Place, listed, plain
from .._typing import ColumnLike, Name, Names, Seed, TableLike
from .._validation import check_choice
from ._expanding import to_pairs
from ._result import Pairs

# What surveys write for "refused", "does not know" and "not asked".
_CODES = np.outer((1, -1), (97, 98, 99, 997, 998, 999, 9997, 9998, 9999)).ravel()
_CODES = np.append(_CODES, (-7, -8, -9))
# Fewer values than this do not show where their scale ends.
_TO_SHOW_SCALE = 20


def _refuse_codes(values: np.ndarray, place: Place, what: str) -> None:
    """A usual code for no answer is one if it lies further from the other values than they span."""
    if not np.isin((values.min(), values.max()), _CODES).any():
        return
    coded = np.isin(values, _CODES)
    if len(others := values[~coded]) >= _TO_SHOW_SCALE:
        low, high = others.min(), others.max()
        if (bad := coded & ((values > 2 * high - low) | (values < 2 * low - high))).any():
            raise ValueError(
                f"{place.at(bad.argmax())}: the {what} {values[bad][0]:g} looks like a code for no "
                f"answer, as the others run from {low:g} to {high:g}. If it is one, make it blank. "
                f"If it is not, add 100 to every {what}."
            )


def from_ratings(
    data: TableLike,
    user: Name = "user",
    item: Name = "item",
    rating: Name = "rating",
    *,
    max_pairs: int | None = 2000,
    ties: bool = False,
    blanks: str = "error",
    binary: bool = False,
    random_state: Seed = None,
) -> Pairs:
    """Pair each user's items; the higher rating wins. A user's pairs are one group.

    Parameters
    ----------
    data : table
        One rating a row. A user who rates an item twice is an error.
    user, item, rating : column names
    max_pairs : int or None, default=2000
        The most pairs for each user. Beyond it they are sampled, without building the rest.
    ties : bool, default=False
        Whether equal ratings give a tie. By default they give no pair.
    blanks, binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> from_ratings({"user": ["u"] * 3, "item": ["a", "b", "c"], "rating": [5, 3, 3]}).X.tolist()
    [['u', 'a', 'b'], ['u', 'a', 'c']]
    """
    table = Table.with_columns(data, user, item, rating)
    table.skip_blanks(blanks, user, item, rating)
    entries = long_entries(table, user, None, item, table.numbers(rating))
    _refuse_codes(entries.value, table.place(rating), "rating")
    return to_pairs(entries, ties, max_pairs, binary, random_state, answers=False)


def _wide_ranks(table: Table, items: Names) -> tuple[np.ndarray, ...]:
    """The row, the item and the rank of each entry."""
    ranks = np.column_stack([table.numbers(name, allow_blank=True) for name in items])
    rows, columns = (~np.isnan(ranks)).nonzero()
    return rows, np.array(list(items), dtype=object)[columns], ranks[rows, columns]


def _check_ranks(entries: Entries, place: Place) -> None:
    """Surveys write 0 or a negative number for "not ranked", which would read as first place."""
    ranks = -entries.value
    _refuse_codes(ranks, place, "rank")
    if ranks.min() > 0 or ranks.max() < 1 or (ranks % 1).any():
        return
    # Places that are counted from 0 have one 0 in each ranking.
    n_zeros = np.bincount(entries.group, ranks == 0)
    if ranks.min() < 0 or (n_zeros != 1).any():
        row = (-ranks if ranks.min() < 0 else n_zeros[entries.group] * (ranks == 0)).argmax()
        raise ValueError(
            f"{place.at(row)}: the rank {ranks[row] + 0:g} stands beside ranks from 1. If it means "
            f'"not ranked", make it blank. If it is first place, add {1 - ranks.min():g} to every '
            "rank."
        )


def _with_counts(entries: Entries, counts: np.ndarray, place: Place) -> Entries:
    """A user stands for the people who gave their ranking, or the rarest of several."""
    weights = np.empty(len(entries.owner))
    weights[entries.group[::-1]] = counts[::-1]
    if (bad := weights[entries.group] != counts).any():
        row = bad.argmax()
        raise ValueError(
            f"{place.at(row)}: {counts[row]:g} differs from the count of "
            f"{weights[entries.group[row]]:g} on another row of the same ranking."
        )
    least = np.full(len(entries.users), np.inf)
    np.minimum.at(least, entries.owner, np.where(weights > 0, weights, np.inf))
    least[np.isinf(least)] = 1
    return entries._replace(weight=weights / least[entries.owner], n_people=least)


def _voters(table: Table, user: Name) -> IdColumn:
    """The users of a wide table. Without a column of them, each row is its own."""
    if user is not None:
        return table.ids(user)
    rows = np.arange(table.n_rows)
    return IdColumn(rows if table.rows is None else table.rows, rows, Place("users", 0, table.rows))


def from_rankings(
    data: TableLike,
    user: Name = "user",
    item: Name = "item",
    rank: Name = "rank",
    *,
    ranking: Name = None,
    items: Names = None,
    order: Names = None,
    count: Name = None,
    unranked: str = "ignore",
    catalogue: ColumnLike = None,
    ties: bool = True,
    max_pairs: int | None = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Seed = None,
) -> Pairs:
    """Pair the items of each ranking, which may be partial or tied. A ranking is one answer.

    Parameters
    ----------
    data : table, or lists
        Lists are ``{user: ranking}`` or ``[(user, ranking), ...]``, best first, with a nested
        list for tied items. A table is long by default; `items` or `order` makes it wide.
    user : column name
        None makes each ranking a user of its own, as for secret ballots.
    item, rank : column names
        Of a long table, with one item a row. The lowest rank is best, and equal ranks tie.
    ranking : column name, default=None
        Tells a user's several rankings apart in a long table.
    items : list of column names, default=None
        A wide table with a column of ranks for each item. A blank is an item not ranked.
    order : column name or list of them, default=None
        A wide table with a column of lists, or a column of items for each place, best first.
        A blank is a place not filled.
    count : column name, default=None
        How many people gave each ranking; it becomes the column ``user_count`` of `X`. The table
        then needs no column of users.
    unranked : {"ignore", "last"}, default="ignore"
        "last" lets each ranked item beat the table's other items, as in "pick your top three".
    catalogue : sequence of ids, default=None
        With ``unranked="last"``: all that was on offer, in place of the table's items.
    ties : bool, default=True
        Whether tied items give a tie, or no pair. Items tied last, behind others, give no pair.
    max_pairs : int, default=None
        The most pairs for each ranking. A sample of a ranking's pairs is not a whole answer, so
        each pair in it gets an answer id of its own, and only `groups` holds them together.
    blanks, binary, random_state
        As in `from_outcomes`. In a wide table, `blanks` concerns the user's column alone.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> pairs = from_rankings({"u": [["a", "b"], "c"]})
    >>> pairs.X[["first", "second"]].tolist(), pairs.y.tolist()
    ([('a', 'b'), ('a', 'c'), ('b', 'c')], [0.5, 1.0, 1.0])
    """
    if check_choice("unranked", unranked, ("ignore", "last")) != "last" and catalogue is not None:
        raise ValueError('catalogue needs unranked="last".')
    if sum(name is not None for name in (ranking, items, order)) > 1:
        raise ValueError("Pass at most one of ranking, items and order.")
    wide = items is not None or order is not None
    wanted = {*map(plain, (user, item, rank))}
    if isinstance(data, Mapping) and not wide and not wanted & {*map(plain, data)}:
        data = list(data.items())
    if not wide and count is None and width_of_rows(data) == 2:
        user, order, wide = "user", "ranking", True
    columns = (items, order) if wide else (item, rank, ranking)
    table = Table.with_columns(data, user, *columns, count)
    if count is not None and user == "user" and "user" not in map(plain, table.names):
        user = None
    table.skip_blanks(blanks, user, count, *(() if wide else (item, rank, ranking)))
    rows: Any = slice(None)
    if items is not None:
        rows, names, ranks = _wide_ranks(table, items)
        entries = row_entries(_voters(table, user), rows, names, -ranks, "the item columns")
        _check_ranks(entries, entries.item.place)
    elif wide:
        lists, name = row_lists(table, order)
        rows, ranked, places = flat_lists(lists)
        entries = row_entries(_voters(table, user), rows, ranked, -places, name)
    else:
        user = ranking if user is None else user
        entries = long_entries(table, user, ranking, item, -table.numbers(rank))
        _check_ranks(entries, table.place(rank))
    if count is not None:
        entries = _with_counts(entries, table.weights(count)[rows], table.place(count))
    if unranked == "last":
        offered = items if catalogue is None else catalogue
        stock = entries.item if offered is None else read_ids(listed(offered), Place("catalogue"))
        entries = with_unranked(entries, stock)
    return to_pairs(entries, ties, max_pairs, binary, random_state)
