"""Ids to codes and back.

Ids are integers of any size, or strings. They are held in an int64 array where they fit, and
otherwise in an object array of Python integers or strings.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._kernels import hashing
from .._limits import MAX_IDS, check_limit

_INT64_MAX = np.iinfo(np.int64).max


class Place(NamedTuple):
    """Where a column comes from, for error messages."""

    name: str
    first_row: int = 0

    def at(self, row: Any) -> str:
        return f"Row {self.first_row + int(row)} of {self.name}"


class Column(NamedTuple):
    """A checked column of ids. Row ``t`` holds ``ids[codes[t]]``."""

    ids: np.ndarray
    codes: np.ndarray
    place: Place


def holds_strings(ids: np.ndarray) -> bool:
    return ids.dtype == object and len(ids) > 0 and isinstance(ids[0], str)


def _kind(strings: bool) -> str:
    return "a string" if strings else "an integer"


def id_array(ids: Sequence[int] | Sequence[str]) -> np.ndarray:
    """Hold checked ids in an array, without turning one into another."""
    small = not ids or (not isinstance(ids[0], str) and max(map(abs, ids)) <= _INT64_MAX)  # type: ignore[arg-type]
    return np.array(ids, dtype=np.int64 if small else object)


def _checked_id(value: Any) -> int | str:
    """The plain Python form of one id. Raises an error that lacks only the place."""
    if isinstance(value, str):
        if value.strip():
            return str.__str__(value)
    elif isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    elif isinstance(value, float | np.floating):
        if value == value:
            if abs(value) < 2 ** (np.finfo(type(value)).nmant + 1) and value == int(value):
                return int(value)
            raise ValueError(
                f"{value} is not an id. A float serves as one only if it is whole and small "
                "enough to be exact (below 2**53); use integers or strings."
            )
    elif value is not None and type(value).__name__ not in ("NAType", "NaTType"):
        raise TypeError(
            f"{value!r} ({type(value).__name__}) is not an id. Ids are integers or strings."
        )
    raise ValueError("the id is missing.")


def _checked_column(distinct: list[Any], codes: np.ndarray, place: Place) -> Column:
    """Check each distinct value once, and blame the first row that holds a bad one."""
    types = set(map(type, distinct))
    if types <= {int} or (types == {str} and all(map(str.strip, distinct))):
        return Column(id_array(distinct), codes, place)
    first_rows = np.unique(codes, return_index=True)[1]
    ids: list[Any] = [None] * len(distinct)
    for code in np.argsort(first_rows):
        try:
            ids[code] = _checked_id(distinct[code])
            if type(ids[code]) is not type(ids[codes[0]]):
                raise TypeError(
                    f"{ids[code]!r} is {_kind(isinstance(ids[code], str))}, unlike the ids above "
                    "it. Use only integers or only strings."
                )
        except (TypeError, ValueError) as error:
            raise type(error)(f"{place.at(first_rows[code])}: {error}") from None
    return Column(id_array(ids), codes, place)


def _read_objects(values: Sequence[Any], place: Place) -> Column:
    known: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(known.__getitem__, values), np.int32, len(values))
        # A dict takes True for 1 and a rounded float for an integer, which would hide them.
        if all(isinstance(key, str) for key in known) or len(set(map(type, values))) == 1:
            return _checked_column(list(known), codes, place)
    except TypeError:  # A value that cannot be hashed; the check below names it.
        pass
    ids = _checked_column(list(values), np.arange(len(values)), place).ids
    return _read_objects(ids.tolist(), place)


def _read_array(values: np.ndarray, place: Place) -> Column:
    if np.ma.is_masked(values):
        return _read_objects(values.tolist(), place)
    values = np.asarray(values)
    if values.dtype.kind == "f":
        exact = np.abs(values) < 2.0 ** min(np.finfo(values.dtype).nmant + 1, 53)
        if (exact & (np.floor(values) == values)).all():
            values = values.astype(np.int64)
    if values.dtype.kind == "i" or (
        values.dtype.kind == "u" and values.max(initial=0) <= _INT64_MAX
    ):
        return Column(*hashing.factorize(values), place)
    return _read_objects(list(values) if values.dtype.kind in "fmM" else values.tolist(), place)


def _read_series(series: Any, place: Place) -> Column:
    """Let the frame's own library find the distinct strings: it need not build Python objects."""
    column = nw.from_native(series, series_only=True)
    if column.dtype in (nw.String, nw.Categorical, nw.Enum):
        if hasattr(series, "factorize"):
            try:
                codes, distinct = series.factorize(use_na_sentinel=False)
            except TypeError:  # An object column with a value that cannot be hashed.
                return _read_objects(series.tolist(), place)
            return _checked_column(distinct.tolist(), codes.astype(np.int32), place)
        if hasattr(series, "to_physical") and not column.null_count():
            column = column.cast(nw.String)
            distinct = column.unique().to_list()
            codes = column.cast(nw.Enum(distinct)).to_native().to_physical().to_numpy()
            return _checked_column(distinct, codes.astype(np.int32), place)
    elif column.dtype.is_numeric() and column.dtype != nw.Int128 and not column.null_count():
        return _read_array(column.to_numpy(), place)
    return _read_objects(column.to_list(), place)


def read_ids(values: Any, place: Place) -> Column:
    """Check and factorise a list, a one-dimensional array, or a pandas or polars series."""
    if isinstance(values, list | tuple):
        return _read_objects(values, place)
    if nw.dependencies.is_into_series(values):
        return _read_series(values, place)
    return _read_array(np.asanyarray(values), place)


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
        ids = id_array(sorted(set(joined.tolist()))) if joined.dtype == object else np.unique(joined)
        check_limit(len(ids), MAX_IDS, "distinct ids")
        return cls(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.ids,)  # The look-up tables are rebuilt on demand.

    @cached_property
    def _table(self) -> np.ndarray:
        return hashing.build_table(self.ids)

    @cached_property
    def positions(self) -> dict[int | str, int]:
        return dict(zip(self.ids.tolist(), count()))

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The codes of checked ids, and -1 for those not held."""
        if ids.dtype == self.ids.dtype == np.int64:
            return hashing.find(self._table, ids)
        return np.fromiter(map(self.positions.get, ids.tolist(), repeat(-1)), np.int32, len(ids))

    def encode(self, column: Column) -> np.ndarray:
        """The code in each row, and -1 for an unknown id. Ids of the other type are an error."""
        if len(self.ids):
            _require_kind(column, holds_strings(self.ids), "at fit")
        return self.find(column.ids).take(column.codes)

    def read(self, values: Any, place: Place) -> np.ndarray:
        """Encode a column that has not been checked yet."""
        if type(values) is np.ndarray and values.dtype.kind == self.ids.dtype.kind == "i":
            return hashing.find(self._table, values)
        return self.encode(read_ids(values, place))


def _require_kind(column: Column, strings: bool, where: str) -> None:
    if len(column.codes) and holds_strings(column.ids) != strings:
        value = column.ids.item(column.codes[0])
        raise TypeError(
            f"{column.place.at(0)}: {value!r} is {_kind(not strings)}, but each id "
            f"{where} was {_kind(strings)}."
        )
