"""Ratings, rankings, and choices from a shown set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.table import split_columns
from .._parameters import check_choice
from ._entries import Entries, flatten, long_entries, row_entries, row_lists, to_pairs
from ._result import Pairs
from ._source import Source, plain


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
    return to_pairs(entries, ties, max_pairs, binary, random_state)


def _wide_entries(source: Source, user: Any, items: Any, unranked: str) -> Entries:
    ranks = np.column_stack([source.numbers(name, allow_blank=True) for name in items])
    listed = ~np.isnan(ranks)
    if unranked == "last":
        ranks[~listed], listed = np.inf, np.broadcast_to(listed.any(axis=1)[:, None], ranks.shape)
    rows, columns = listed.nonzero()
    names = np.array(list(items), dtype=object)[columns]
    return row_entries(source.ids(user), rows, names, -ranks[listed], "the item columns")


def from_rankings(
    data: Any,
    user: Any = "user",
    item: Any = "item",
    rank: Any = "rank",
    *,
    ranking: Any = None,
    items: Any = None,
    order: Any = None,
    unranked: str = "ignore",
    ties: bool = True,
    max_pairs: int | None = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Any = None,
) -> Pairs:
    """Pair the items of each ranking, which may be partial or tied. A ranking is one group.

    Parameters
    ----------
    data : frame, dict of columns, or lists
        Lists are ``{user: ranking}`` or ``[(user, ranking), ...]``, best first, with a nested
        list for tied items. A table is long by default; `items` or `order` makes it wide.
    user : column name
    item, rank : column names
        Of a long table, with one item a row. The lowest rank is best, and equal ranks tie.
    ranking : column name, default=None
        Tells a user's several rankings apart in a long table.
    items : list of column names, default=None
        A wide table with a column of ranks for each item. A blank is an item not ranked.
    order : column name or list of them, default=None
        A wide table with a column of lists, or a column of items for each place, best first.
        A blank is a place not filled.
    unranked : {"ignore", "last"}, default="ignore"
        With `items`: "last" lets each ranked item beat the unranked, as in "pick your top three".
    ties : bool, default=True
        Whether tied items give a tie, or no pair.
    max_pairs : int, default=None
        The most pairs for each ranking.
    blanks, binary, random_state
        As in `from_outcomes`. In a wide table, `blanks` concerns the user's column alone.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> pairs = from_rankings({"u": ["a", ["b", "c"]]})
    >>> pairs.X.tolist(), pairs.y.tolist()
    ([['u', 'a', 'b'], ['u', 'a', 'c'], ['u', 'b', 'c']], [1.0, 1.0, 0.5])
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
        (users, _), (lists, _) = split_columns(data, name="data", roles=("user", "ranking"))
        data, user, order, wide = {"user": users, "ranking": lists}, "user", "ranking", True
    source = Source(data)
    source.skip_blanks(blanks, user, *(() if wide else (item, rank, ranking)))
    if items is not None:
        entries = _wide_entries(source, user, items, unranked)
    elif wide:
        lists, name = row_lists(source, order)
        rows, listed, places = flatten(lists)
        entries = row_entries(source.ids(user), rows, listed, -places, name)
    else:
        entries = long_entries(source, user, ranking, item, -source.numbers(rank))
    return to_pairs(entries, ties, max_pairs, binary, random_state)


def _chosen_entries(source: Source, user: Any, shown: Any, chosen: Any) -> Entries:
    lists, name = row_lists(source, shown)
    rows, items, _ = flatten(lists)
    entries, picks = row_entries(source.ids(user), rows, items, [], name), source.ids(chosen)
    picked = picks.spread(picks.ids)
    won = entries.item.spread(entries.item.ids).astype(object) == picked[entries.group]
    if (lost := np.bincount(entries.group, won, minlength=len(picked)) == 0).any():
        row = lost.argmax()
        raise ValueError(
            f"{picks.place.at(row)}: {picked.item(row)!r} is not among the items shown."
        )
    return entries._replace(value=won.astype(np.float64))


def from_choices(
    data: Any,
    user: Any = "user",
    shown: Any = "shown",
    chosen: Any = "chosen",
    *,
    occasion: Any = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Any = None,
) -> Pairs:
    """Let the chosen item beat each other item shown with it. A choice is one group.

    Parameters
    ----------
    data : frame, dict of columns, or list of (user, shown, chosen)
    user : column name
    shown : column name or list of them
        A column of lists, or a column for each position, where a blank is an empty position.
    chosen : column name
        The id of the item chosen, which must be among those shown.
    occasion : column name, default=None
        Makes the table long, with a row for each item shown on each occasion. `shown` then holds
        the item, and `chosen` 1 or 0. Several items may be chosen.
    blanks, binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> from_choices([("u", ["a", "b", "c"], "b")]).X.tolist()
    [['u', 'b', 'a'], ['u', 'b', 'c']]
    """
    if isinstance(data, list | tuple):
        user, shown, chosen = roles = "user", "shown", "chosen"
        columns = (values for values, _ in split_columns(data, name="data", roles=roles))
        data = dict(zip(roles, columns, strict=True))
    source = Source(data)
    source.skip_blanks(
        blanks, user, chosen, occasion, None if isinstance(shown, list | tuple) else shown
    )
    if occasion is None:
        entries = _chosen_entries(source, user, shown, chosen)
    else:
        flags = source.numbers(chosen)
        if (bad := (flags != 0) & (flags != 1)).any():
            raise ValueError(
                f"{source.place(chosen).at(bad.argmax())}: {flags[bad][0]} is not 0 or 1."
            )
        entries = long_entries(source, user, occasion, shown, flags)
    return to_pairs(entries, False, None, binary, random_state)
