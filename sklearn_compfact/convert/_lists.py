"""Ratings and rankings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.ids import Column, Place
from .._parameters import check_choice
from ._entries import Entries, flatten, long_entries, row_entries, row_lists
from ._expanding import to_pairs
from ._result import Pairs
from ._source import Source, plain, rows_as_columns


def from_ratings(
    data: Any,
    user: Any = "user",
    item: Any = "item",
    rating: Any = "rating",
    *,
    max_pairs: int | None = 2000,
    ties: bool = False,
    blanks: str = "error",
    binary: bool = False,
    random_state: Any = None,
) -> Pairs:
    """Pair each user's items; the higher rating wins. A user's pairs are one group.

    Parameters
    ----------
    data : frame or dict of columns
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
    source = Source(data)
    source.skip_blanks(blanks, user, item, rating)
    entries = long_entries(source, user, None, item, source.numbers(rating))
    return to_pairs(entries, ties, max_pairs, binary, random_state, answers=False)


def _wide_ranks(source: Source, items: Any, unranked: str) -> tuple[np.ndarray, ...]:
    """The row, the item and the rank of each entry."""
    ranks = np.column_stack([source.numbers(name, allow_blank=True) for name in items])
    listed = ~np.isnan(ranks)
    if unranked == "last":
        ranks[~listed], listed = np.inf, np.broadcast_to(listed.any(axis=1)[:, None], ranks.shape)
    rows, columns = listed.nonzero()
    return rows, np.array(list(items), dtype=object)[columns], ranks[listed]


def _refuse_repeated_zeros(entries: Entries, place: Place) -> None:
    """Surveys often write 0 for "not ranked", which would read as a tie for first place."""
    ranks = -entries.value
    zeros = np.flatnonzero(ranks == 0)
    repeated = np.bincount(entries.group[zeros])[entries.group[zeros]] > 1
    if repeated.any() and len(zeros) < len(ranks) and ranks[ranks != 0].min() >= 1:
        raise ValueError(
            f"{place.at(zeros[repeated.argmax()])}: the rank 0 repeats within one ranking, beside "
            'ranks from 1. If 0 means "not ranked", make it blank. If it is a tie for first place, '
            "add 1 to every rank."
        )


def _list_counts(entries: Entries, counts: np.ndarray, place: Place) -> np.ndarray:
    """From a count for each entry to one for each list."""
    weights = np.empty(len(entries.owner))
    weights[entries.group[::-1]] = counts[::-1]
    if (bad := weights[entries.group] != counts).any():
        row = bad.argmax()
        raise ValueError(
            f"{place.at(row)}: {counts[row]:g} differs from the count of "
            f"{weights[entries.group[row]]:g} on another row of the same ranking."
        )
    return weights


def _voters(source: Source, user: Any) -> Column:
    """The users of a wide table. Without a column of them, each row is its own."""
    if user is not None:
        return source.ids(user)
    rows = np.arange(source.n_rows)
    return Column(
        rows if source.rows is None else source.rows, rows, Place("users", 0, source.rows)
    )


def from_rankings(
    data: Any,
    user: Any = "user",
    item: Any = "item",
    rank: Any = "rank",
    *,
    ranking: Any = None,
    items: Any = None,
    order: Any = None,
    count: Any = None,
    unranked: str = "ignore",
    ties: bool = True,
    max_pairs: int | None = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Any = None,
) -> Pairs:
    """Pair the items of each ranking, which may be partial or tied. A ranking is one answer.

    Parameters
    ----------
    data : frame, dict of columns, or lists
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
        How many people gave each ranking; it becomes `sample_weight`. The table then needs no
        column of users.
    unranked : {"ignore", "last"}, default="ignore"
        With `items`: "last" lets each ranked item beat the unranked, as in "pick your top three".
    ties : bool, default=True
        Whether tied items give a tie, or no pair.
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
    >>> pairs = from_rankings({"u": ["a", ["b", "c"]]})
    >>> pairs.X[["first", "second"]].tolist(), pairs.y.tolist()
    ([('a', 'b'), ('a', 'c'), ('b', 'c')], [1.0, 1.0, 0.5])
    """
    if check_choice("unranked", unranked, ("ignore", "last")) == "last" and items is None:
        raise ValueError('unranked="last" needs items, the columns of a wide table.')
    if sum(name is not None for name in (ranking, items, order)) > 1:
        raise ValueError("Pass at most one of ranking, items and order.")
    wide = items is not None or order is not None
    if (
        isinstance(data, Mapping)
        and not wide
        and not {*map(plain, (user, item, rank))} & {*map(plain, data)}
    ):
        data = list(data.items())
    if isinstance(data, list | tuple):
        user, order = data = rows_as_columns(data, "user", "ranking")
        wide = True
    source = Source(data)
    if count is not None and user == "user" and "user" not in map(plain, source.names):
        user = None
    source.skip_blanks(blanks, user, count, *(() if wide else (item, rank, ranking)))
    rows: Any = slice(None)
    if items is not None:
        rows, names, ranks = _wide_ranks(source, items, unranked)
        entries = row_entries(_voters(source, user), rows, names, -ranks, "the item columns")
        _refuse_repeated_zeros(entries, entries.item.place)
    elif wide:
        lists, name = row_lists(source, order)
        rows, listed, places = flatten(lists)
        entries = row_entries(_voters(source, user), rows, listed, -places, name)
    else:
        user = ranking if user is None else user
        entries = long_entries(source, user, ranking, item, -source.numbers(rank))
        _refuse_repeated_zeros(entries, source.place(rank))
    if count is not None:
        weights = _list_counts(entries, source.weights(count)[rows], source.place(count))
        entries = entries._replace(weight=weights)
    return to_pairs(entries, ties, max_pairs, binary, random_state)
