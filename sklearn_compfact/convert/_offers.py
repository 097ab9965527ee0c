"""Long tables of offers: a row for each item shown on each occasion."""

from typing import Any

import numpy as np

from .._data.ids import Column, Place, read_ids
from ._entries import Entries, long_entries
from ._source import Source, covariate_names, encode, plain


def _with_id(item: Column, none: Any) -> tuple[Column, int]:
    """`item` with the id `none` among its distinct ids, and the code of that id."""
    ids, (codes, (code,)) = encode(item, read_ids([none], Place("none")))
    # A misspelled option would come in as one more item, which nobody ever picks.
    if len(ids) > len(item.ids):
        for other in item.ids.tolist():
            if plain(other) == plain(none):
                raise ValueError(f"none is {none!r}, but {item.place.name} spells it {other!r}.")
    return Column(ids, codes, item.place), code


def read_offers(
    source: Source, user: Any, shown: Any, occasion: Any, covariates: Any, none: Any = None
) -> Entries:
    """An entry for each row of `source`, in its order, with the value 0. A list is an occasion.

    With ``shown=None`` every row has the item 0. Blank covariates of the item `none` count as 0.
    """
    if shown is None and none is not None and (isinstance(none, str) or none == 0):
        raise ValueError(
            "With shown=None every offer is the item 0, so none must be another integer, such as "
            f"-1. Got {none!r}."
        )
    entries = long_entries(source, user, occasion, shown, np.zeros(source.n_rows))
    if shown is None:
        place = Place("the table", rows=source.rows)
        entries = entries._replace(item=entries.item._replace(place=place))
    optional: Any = False
    if none is not None:
        item, code = _with_id(entries.item, none)
        optional = item.codes == code
    columns = {}
    for name in covariate_names(covariates):
        values = source.numbers(name, allow_blank=True)
        if (blank := np.isnan(values)).any():
            if (bad := blank & np.logical_not(optional)).any():
                raise ValueError(
                    f"{source.place(name).at(bad.argmax())}: the covariate is blank. Fill it, or, "
                    'if the row is a "none of these" option, name its item with none=.'
                )
            values = np.where(blank, 0, values)
        columns[str(name)] = values
    return entries._replace(covariates=columns)


def with_none(entries: Entries, none: Any) -> Entries:
    """Offer the item `none` on every occasion, and choose it where nothing else was chosen."""
    item, code = _with_id(entries.item, none)
    n_lists = len(entries.owner)
    added = np.flatnonzero(np.bincount(entries.group[item.codes == code], minlength=n_lists) == 0)
    group = np.append(entries.group, added.astype(np.int32))
    codes = np.pad(item.codes, (0, len(added)), constant_values=code)
    value = np.pad(entries.value, (0, len(added)))
    value[(codes == code) & (np.bincount(group, value) == 0)[group]] = 1
    columns = {name: np.pad(part, (0, len(added))) for name, part in entries.covariates.items()}
    return entries._replace(
        group=group, item=item._replace(codes=codes), value=value, covariates=columns
    )
