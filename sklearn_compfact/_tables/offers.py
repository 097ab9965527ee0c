"""Long tables of offers: a row for each item shown on each occasion."""

from typing import Any

import numpy as np

from .._limits import MAX_COVARIATES, check_limit
from .._typing import Ids, Name, Names
from .entries import Entries, long_entries
from .ids import IdColumn, read_ids
from .table import Table
from .values import Place, plain
from .vocabulary import encode

# A design whose attributes are 0 or 1 could show its base profile on fewer occasions in a row.
_BEYOND_CHANCE = 5


def _with_id(item: IdColumn, none: Ids) -> tuple[IdColumn, int]:
    """`item` with the id `none` among its distinct ids, and the code of that id."""
    ids, (codes, (code,)) = encode(item, read_ids([none], Place("none")))
    # A misspelled option would come in as one more item, which nobody ever picks.
    if len(ids) > len(item.ids):
        for other in item.ids.tolist():
            if plain(other) == plain(none):
                raise ValueError(f"none is {none!r}, but {item.place.name} spells it {other!r}.")
    return IdColumn(ids, codes, item.place), code


def read_offers(
    table: Table, user: Name, shown: Name, occasion: Name, covariates: Names, none: Ids = None
) -> Entries:
    """An entry for each row of `table`, in its order, with the value 0. A list is an occasion.

    With ``shown=None`` every row has the item 0, but for a row of blank covariates, which is
    `none`. Blank covariates of the item `none` count as 0.
    """
    if shown is None and none is not None and (isinstance(none, str) or none == 0):
        raise ValueError(
            "With shown=None every offer is the item 0, so none must be another integer, such as "
            f"-1. Got {none!r}."
        )
    entries = long_entries(table, user, occasion, shown, np.zeros(table.n_rows))
    if shown is None:
        place = Place("the table", rows=table.rows)
        entries = entries._replace(item=entries.item._replace(place=place))
    optional: Any = False
    given = {name: table.numbers(name, allow_blank=True) for name in covariate_names(covariates)}
    if none is not None:
        item, code = _with_id(entries.item, none)
        if shown is None and given:  # The option can only be listed as a row of blanks.
            item.codes[np.isnan(list(given.values())).all(axis=0)] = code
            entries = entries._replace(item=item)
        optional = item.codes == code
    columns = {}
    for name, values in given.items():
        if (blank := np.isnan(values)).any():
            if (bad := blank & np.logical_not(optional)).any():
                raise ValueError(
                    f"{table.place(name).at(bad.argmax())}: the covariate is blank. Fill it, or, "
                    'if the row is a "none of these" option, name its item with none=.'
                )
            values = np.where(blank, 0, values)
        columns[str(name)] = values
    return entries._replace(covariates=columns)


def _refuse_unnamed_none(entries: Entries, none: Ids) -> None:
    """Exports list "none of these" as an offer without attributes, which would count as free."""
    empty = np.flatnonzero(~np.any(list(entries.covariates.values()), axis=0))
    once = np.array_equal(np.sort(entries.group[empty]), np.arange(len(entries.owner)))
    if once and len(empty) >= _BEYOND_CHANCE and not np.ptp(entries.item.codes[empty]):
        raise ValueError(
            f"{entries.item.place.at(empty[0])}: every occasion has one such offer, whose "
            f"covariates are all 0, and none={none!r} would be added beside it. If it is that "
            f"option, drop those rows or give them the item {none!r} (with shown=None, blank "
            f"covariates). If it is a real offer, list {none!r} too."
        )


def with_none(entries: Entries, none: Ids) -> Entries:
    """Offer the item `none` on every occasion."""
    item, code = _with_id(entries.item, none)
    n_lists = len(entries.owner)
    added = np.flatnonzero(np.bincount(entries.group[item.codes == code], minlength=n_lists) == 0)
    group = np.append(entries.group, added.astype(np.int32))
    codes = np.pad(item.codes, (0, len(added)), constant_values=code)
    columns = {name: np.pad(part, (0, len(added))) for name, part in entries.covariates.items()}
    value = np.pad(entries.value, (0, len(added)))
    return entries._replace(
        group=group, item=item._replace(codes=codes), value=value, covariates=columns
    )


def with_none_chosen(entries: Entries, none: Ids, picked: np.ndarray) -> Entries:
    """Also choose it, on the occasions `picked` and where the table has no other way to say so.

    A table that lists or picks the option can mark it, so there no choice is no answer.
    """
    whole, n_listed = with_none(entries, none), len(entries.group)
    is_none = whole.item.codes == _with_id(entries.item, none)[1]
    is_added = np.arange(len(is_none)) >= n_listed
    if entries.covariates and np.array_equal(is_none, is_added):
        _refuse_unnamed_none(entries, none)
    if picked.any() or whole.value[is_none].any():
        chosen = is_none & np.broadcast_to(picked, len(whole.owner))[whole.group]
    else:
        chosen = is_added & (np.bincount(whole.group, whole.value) == 0)[whole.group]
    return whole._replace(value=np.where(chosen, 1, whole.value))


def covariate_names(covariates: Names) -> list[Name]:
    """Check the names of covariates, each of which is to name a column of ``X``."""
    if covariates is None:
        return []
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    check_limit(len(names), MAX_COVARIATES, "covariates")
    texts = list(map(str, names))
    for text in texts:
        if not text.strip() or texts.count(text) > 1:
            raise ValueError(f"Each covariate needs a name of its own. Got {text!r} in {texts}.")
    return names
