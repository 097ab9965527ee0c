"""Picks from a shown set: the best, or the best and the worst."""

import numpy as np

from .._tables.entries import Entries, flat_lists, repeated_item, repeats, row_entries, row_lists
from .._tables.ids import IdColumn, read_ids
from .._tables.offers import covariate_names, read_offers, with_none_chosen
from .._tables.table import Table, width_of_rows
from .._tables.values import blank_cells, is_blank, listed, refuse_first
from .._typing import Ids, Name, Names, Seed, TableLike
from ._expanding import to_pairs
from ._result import Pairs


def _single(shown: Names) -> Name:
    """`shown` if it is one column. In several, a blank is an empty position."""
    return None if isinstance(shown, list | tuple) else shown


def _shown_lists(table: Table, user: Name, shown: Names) -> tuple[Entries, np.ndarray]:
    """The entries of a table with one occasion a row, and the row of each."""
    lists, name = row_lists(table, shown)
    rows, items, _ = flat_lists(lists)
    return row_entries(table.ids(user), rows, items, np.zeros(len(rows)), name), rows


def _picked(entries: Entries, rows: np.ndarray, picks: IdColumn, none: Ids = None) -> np.ndarray:
    """Which entries their row picks. A pick other than `none` must be among the items shown."""
    codes = {item: code for code, item in enumerate(entries.item.ids.tolist())}
    distinct = picks.ids.tolist()
    code = np.array([codes.get(pick, -1) for pick in distinct])[picks.codes]
    picked = entries.item.codes == code[rows]
    found = np.array([pick == none for pick in distinct])[picks.codes]
    found[rows[picked]] = True
    fault = "is not among the items shown."
    refuse_first(~found, picks.place, lambda row: f"{picks.values.item(row)!r} {fault}")
    return picked


def _marked_offers(
    table: Table,
    columns: tuple[Name, ...],
    names: list[Name],
    marks: tuple[int, ...],
    blanks: str,
    none: Ids = None,
) -> Entries:
    """The entries of a long table, with the column `chosen` as their values."""
    user, shown, chosen, occasion = columns
    if table.name(chosen) in map(table.name, names):
        raise ValueError(f"{chosen!r} is the outcome, so it cannot be a covariate.")
    table.skip_blanks(blanks, user, chosen, occasion, shown, *names)
    entries = read_offers(table, user, shown, occasion, names, none)
    return entries._replace(value=table.marks(chosen, marks))


def from_choices(
    data: TableLike,
    user: Name = "user",
    shown: Names = "shown",
    chosen: Name = "chosen",
    *,
    occasion: Name = None,
    covariates: Names = None,
    none: Ids = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Seed = None,
) -> Pairs:
    """Let the chosen item beat each other item shown with it. A choice is one answer.

    Parameters
    ----------
    data : table, such as a list of (user, shown, chosen)
    user : column name
    shown : column name or list of them
        A column of lists, or a column for each position, where a blank is an empty position.
    chosen : column name
        The id of the item chosen, which must be among those shown.
    occasion : column name, default=None
        Makes the table long, with a row for each item shown on each occasion. `shown` then holds
        the item, and `chosen` 1 or 0. Several items may be chosen.
    covariates : list of column names, default=None
        Numbers that describe each row of a long table, such as its price. `X` gets a column
        ``delta_<name>`` for each. An occasion may then show an item twice, and with
        ``shown=None`` all offers are the item 0 and differ by their covariates alone.
    none : id, default=None
        The item that stands for "none of these". It is on offer on every occasion, listed or not,
        and its blank covariates count as 0. If the table never names it, it is the choice where
        nothing is chosen. Otherwise such an occasion is unanswered, and is left out.
    blanks, binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> from_choices([("u", ["a", "b", "c"], "b")]).X[["first", "second"]].tolist()
    [('b', 'a'), ('b', 'c')]
    """
    names = covariate_names(covariates)
    if names and occasion is None:
        raise ValueError("covariates needs a long table, with a row for each offer: pass occasion.")
    if shown is None and not names:
        raise ValueError("With shown=None, offers differ only by their covariates: name some.")
    if none is not None and blanks == "skip":
        raise ValueError(
            'none cannot go with blanks="skip": where the chosen row is skipped, it would seem '
            "that nothing was chosen. Drop the occasions with blanks first."
        )
    table = Table.with_columns(data, user, shown, chosen, occasion, names)
    declined = np.zeros(1, bool)
    if occasion is not None:
        columns = user, shown, chosen, occasion
        entries = _marked_offers(table, columns, names, (0, 1), blanks, none)
        several = (np.bincount(entries.group, entries.value) > 1)[entries.group]
        # Equal offers do occur in random designs, but two that are both chosen are a doubled row.
        twins = repeats(entries, *entries.covariates.values(), among=several & (entries.value > 0))
        if names and len(twins):
            raise repeated_item(entries, twins[0], "is chosen twice at the same covariates")
    else:
        table.skip_blanks(blanks, user, chosen, _single(shown))
        entries, rows = _shown_lists(table, user, shown)
        picks, blank = table.values(chosen), np.zeros(table.n_rows, bool)
        if none is not None:
            blank = blank_cells(picks)
            picks = [none if is_blank(pick) else pick for pick in listed(picks)]
        picks = read_ids(picks, table.place(chosen))
        entries.value[_picked(entries, rows, picks, none) & ~blank[rows]] = 1
        declined = np.zeros(len(entries.owner), bool)
        declined[entries.group] = (picks.spread(picks.ids == none) & ~blank)[rows]
    if none is not None:
        entries = with_none_chosen(entries, none, declined)
    return to_pairs(entries, False, None, binary, random_state)


def from_best_worst(
    data: TableLike,
    user: Name = "user",
    shown: Names = "shown",
    chosen: Name = "chosen",
    *,
    occasion: Name = None,
    best: Name = None,
    worst: Name = None,
    covariates: Names = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Seed = None,
) -> Pairs:
    """Read best-worst (MaxDiff) tasks. A task is one answer.

    The best item beats every other, and each of the rest beats the worst.

    Parameters
    ----------
    data : table, such as a list of (user, shown, best, worst)
        A table is long by default, with a row for each item shown; `best` and `worst` make it wide.
    user : column name
    shown : column name or list of them
        The item of a long table. In a wide one, a column of lists or a column for each position.
    chosen : column name
        Of a long table: 1 for the best, -1 for the worst, and otherwise 0.
    occasion : column name, default=None
        Tells a user's tasks apart in a long table.
    best, worst : column names, default=None
        Of a wide table: the ids of the two items picked.
    covariates : list of column names, default=None
        Of a long table, as in `from_choices`. The items of a task must still differ.
    blanks, binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> from_best_worst([("u", ["a", "b", "c", "d"], "b", "a")]).X[["first", "second"]].tolist()
    [('b', 'c'), ('b', 'd'), ('b', 'a'), ('c', 'a'), ('d', 'a')]
    """
    names = covariate_names(covariates)
    if all(name is None for name in (best, worst, occasion)) and width_of_rows(data) == 4:
        best, worst = "best", "worst"
    marks = (chosen, occasion, names) if best is None and worst is None else (best, worst)
    table = Table.with_columns(data, user, shown, *marks)
    if shown is None:
        raise ValueError("shown must name the items: the offers of a task are told apart by them.")
    if best is None and worst is None:
        columns = user, shown, chosen, occasion
        entries = _marked_offers(table, columns, names, (1, 0, -1), blanks)
        if names and len(twins := repeats(entries)):
            raise repeated_item(entries, twins[0])
    elif best is None or worst is None or occasion is not None or names:
        raise ValueError("A wide table takes both best and worst, and no occasion or covariates.")
    else:
        table.skip_blanks(blanks, user, best, worst, _single(shown))
        entries, rows = _shown_lists(table, user, shown)
        liked, disliked = (_picked(entries, rows, table.ids(name)) for name in (best, worst))
        place, item = entries.item.place._replace(name=table.place(worst).name), entries.item
        both = liked & disliked
        refuse_first(both, place, lambda k: f"{item.values.item(k)!r} is the best item too.")
        entries.value[liked], entries.value[disliked] = 1, -1
    return to_pairs(entries, False, None, binary, random_state)
