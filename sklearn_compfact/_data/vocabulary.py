"""Ids to codes and back."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import numpy as np

from .._engine.lazy import cached_property
from .._limits import MAX_IDS, check_limit
from . import hashing
from .ids import FEW, Column, Place, checked_column, holds_strings, id_array, kind_name, read_ids

_ONLY_ROW = np.zeros(1, dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Sorted, distinct ids. An id's code is its position."""

    ids: np.ndarray

    @classmethod
    def of(cls, *columns: Column) -> "Vocabulary":
        """Gather the ids of columns that name the same kind of thing."""
        filled = [column for column in columns if len(column.ids)] or list(columns)
        for column in filled[1:]:
            _require_kind(column, holds_strings(filled[0].ids), f"in {filled[0].place.name}")
        return cls.union(*(column.ids for column in filled))

    @classmethod
    def union(cls, *parts: np.ndarray) -> "Vocabulary":
        """Gather checked ids of one kind."""
        joined = np.concatenate(parts)
        ids = (
            id_array(sorted(dict.fromkeys(joined.tolist())))
            if joined.dtype == object
            else hashing.sorted_distinct(joined)
        )
        check_limit(len(ids), MAX_IDS, "distinct ids")
        return cls(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.ids,)  # The look-up tables are rebuilt on demand.

    @cached_property
    def _table(self) -> hashing.Lookup:
        return hashing.build_table(self.ids)

    @cached_property
    def _positions(self) -> dict[int | str, int]:
        return dict(zip(self.ids.tolist(), count()))

    def _search(self, value: int | str) -> int:
        ids = self.ids
        if ids.dtype.kind == "i" and abs(value) < 2**63:  # type: ignore[arg-type]
            code = int(ids.searchsorted(value))
        else:
            code = bisect_left(range(len(ids)), value, key=ids.item)
        return code if code < len(ids) and ids.item(code) == value else -1

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The codes of checked ids of this vocabulary's type, and -1 for those not held."""
        if len(ids) <= FEW:
            return np.array(list(map(self._search, ids.tolist())), dtype=np.int32)
        if ids.dtype.kind == self.ids.dtype.kind == "i":
            return hashing.find(self._table, ids)
        return np.fromiter(map(self._positions.get, ids.tolist(), repeat(-1)), np.int32, len(ids))

    def encode(self, column: Column) -> np.ndarray:
        """The code in each row, and -1 for an unknown id."""
        return column.spread(self.find(column.ids))

    def read(self, values: Any, place: Place) -> Column:
        """Check ids that are to be looked up here. Ids of the other type are an error."""
        if type(values) is np.ndarray and values.dtype.kind == "i":
            column = Column(values, None, place)  # Nothing to check, and no use in factorising.
        elif isinstance(values, list) and len(values) == 1:
            column = Column(checked_column(values, _ONLY_ROW, place).ids, None, place)
        else:
            column = read_ids(values, place)
        self.require_kind(column)
        return column

    def require_kind(self, column: Column) -> None:
        if len(self.ids):
            _require_kind(column, holds_strings(self.ids), "at fit")


def _require_kind(column: Column, strings: bool, where: str) -> None:
    if len(column.ids) and holds_strings(column.ids) != strings:
        value = column.spread(column.ids).item(0)
        raise TypeError(
            f"{column.place.at(0)}: {value!r} is {kind_name(not strings)}, but each id "
            f"{where} was {kind_name(strings)}."
        )
