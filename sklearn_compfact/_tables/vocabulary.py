"""Ids to codes and back."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np

from .._limits import MAX_IDS, check_limit
from . import hashing
from .ids import FEW, IdColumn, holds_strings, id_array, kind_name
from .values import as_read


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Sorted, distinct ids. An id's code is its position."""

    ids: np.ndarray

    @classmethod
    def of(cls, *columns: IdColumn) -> Vocabulary:
        """Gather the ids of columns that name the same kind of thing."""
        filled = [column for column in columns if len(column.ids)] or list(columns)
        for column in filled[1:]:
            _require_kind(column, holds_strings(filled[0].ids), f"in {filled[0].place.name}")
        return cls.union(*(column.ids for column in filled))

    @classmethod
    def union(cls, *parts: np.ndarray) -> Vocabulary:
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

    def encode(self, column: IdColumn) -> np.ndarray:
        """The code in each row, and -1 for an unknown id."""
        return column.spread(self.find(column.ids))

    def require_kind(self, column: IdColumn) -> None:
        if len(self.ids):
            _require_kind(column, holds_strings(self.ids), "at fit")


def _require_kind(column: IdColumn, strings: bool, where: str) -> None:
    if len(column.ids) and holds_strings(column.ids) != strings:
        value = column.values.item(0)
        raise TypeError(
            f"{column.place.at(0)}: {value!r} is {kind_name(not strings)}, but each id "
            f"{where} was {kind_name(strings)}."
        )


def _refuse_lookalikes(texts: list[str], columns: tuple[IdColumn, ...]) -> None:
    joined = "\0".join(texts)
    if joined == as_read(joined) and " \0" not in joined and "\0 " not in joined:
        return
    spelled: dict[str, str] = {}
    for text in texts:
        if (other := spelled.setdefault(as_read(text), text)) != text:
            odd = text if text != as_read(text) else other
            column = next(c for c in columns if odd in c.ids)
            row = (column.ids == odd)[column.codes].argmax()
            raise ValueError(
                f"{column.place.at(row)}: the ids {other!a} and {text!a} differ only in their "
                "spaces or width, or in how an accent is encoded. Spell them alike, or rename one."
            )


def encode(*columns: IdColumn) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted ids of columns that name the same kind of thing, and each column's codes."""
    vocabulary = Vocabulary.of(*columns)
    if holds_strings(vocabulary.ids):
        _refuse_lookalikes(vocabulary.ids.tolist(), columns)
    return vocabulary.ids, [vocabulary.encode(column) for column in columns]
