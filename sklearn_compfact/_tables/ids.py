"""Reading and checking a column of ids.

Ids are integers of any size, or strings. They are held in an int64 array where they fit, and
otherwise in an object array of Python integers or strings.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import ColumnLike, Ids
from . import hashing
from .values import WIDE_INTEGERS, Place, is_blank, plainly_ids

_INT64_MAX = np.iinfo(np.int64).max
# Up to this many ids, plain Python beats any table or kernel.
FEW = 32
# Rows enough to meet some object twice, if a column shares up to a million of them.
_SAMPLE = 2048
_ONLY_ROW = np.zeros(1, dtype=np.int32)


class IdColumn(NamedTuple):
    """A checked column of ids. Row ``t`` holds ``ids[codes[t]]``, or ``ids[t]`` without codes."""

    ids: np.ndarray
    codes: Any
    place: Place

    @property
    def values(self) -> np.ndarray:
        """The id in each row."""
        return self.spread(self.ids)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `ids` to a value for each row."""
        if self.codes is None:
            return values
        if values.dtype == np.int32 and len(self.codes) > FEW:
            return hashing.translate(values, self.codes)
        return values.take(self.codes)


def holds_strings(ids: np.ndarray) -> bool:
    return ids.dtype == object and len(ids) > 0 and isinstance(ids[0], str)


def kind_name(strings: bool) -> str:
    return "a string" if strings else "an integer"


def id_array(ids: Sequence[Any]) -> np.ndarray:
    """Hold checked ids in an array, without turning one into another."""
    small = not ids or (not isinstance(ids[0], str) and max(map(abs, ids)) <= _INT64_MAX)
    return np.array(ids, dtype=np.int64 if small else object)


def _checked_id(value: object) -> int | str:
    """The plain Python form of one id. Raises an error that lacks only the place."""
    if is_blank(value):
        raise ValueError("the id is missing.")
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if not isinstance(value, float | np.floating):
        raise TypeError(
            f"{value!r:.80} ({type(value).__name__}) is not an id. Ids are integers or strings."
        )
    if abs(float(value)) < _exact_below(type(value)) and value == int(value):
        return int(value)
    raise ValueError(
        f"{value} is not an id. A float serves as one only if it is whole and small enough to be "
        "exact (below 2**53, or 2**24 in single precision); use integers or strings."
    )


def _exact_below(dtype: Any) -> float:
    return 2.0 ** min(np.finfo(dtype).nmant + 1, 53)


def checked_column(distinct: list[Any], codes: np.ndarray, place: Place) -> IdColumn:
    """Check each distinct value once, and blame the first row that holds a bad one."""
    if plainly_ids(distinct):
        return IdColumn(id_array(distinct), codes, place)
    first_rows = np.unique(codes, return_index=True)[1] if len(codes) > 1 else codes
    ids: list[Any] = [None] * len(distinct)
    for code in np.argsort(first_rows):
        try:
            ids[code] = _checked_id(distinct[code])
            if type(ids[code]) is not type(ids[codes[0]]):
                raise TypeError(
                    f"{ids[code]!r} is {kind_name(isinstance(ids[code], str))}, unlike the ids "
                    "above it. Use only integers or only strings."
                )
        except (TypeError, ValueError) as error:
            raise type(error)(f"{place.at(first_rows[code])}: {error}") from None
    return IdColumn(id_array(ids), codes, place)


def _read_objects(values: Sequence[Any], place: Place) -> IdColumn:
    if len(values) > FEW and type(values[0]) is int and set(map(type, values)) == {int}:
        with suppress(OverflowError):
            return _read_array(np.array(values, dtype=np.int64), place)
    known: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(known.__getitem__, values), np.int32, len(values))
        # A dict takes True for 1 and a rounded float for an integer, which would hide them.
        if all(isinstance(key, str) for key in known) or len(set(map(type, values))) == 1:
            return checked_column(list(known), codes, place)
    except TypeError:  # A value that cannot be hashed; the check below names it.
        pass
    ids = checked_column(list(values), np.arange(len(values)), place).ids
    return _read_objects(ids.tolist(), place)


def _representatives(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row for each distinct key, and each row's position among those."""
    distinct, codes = hashing.factorize(keys)
    rows = np.empty(len(distinct), dtype=np.int32)
    rows[codes] = np.arange(len(codes), dtype=np.int32)
    return rows, codes


def _read_references(values: np.ndarray, place: Place) -> IdColumn:
    """Many object arrays point to few objects many times over: look at each object once."""
    # A rank-0 fit of a million such rows took 0.08 s, against 0.15 s through a dict alone.
    sample = values[:: 1 + len(values) // _SAMPLE]
    if len(set(map(id, sample))) < len(sample):
        rows, codes = _representatives(np.frombuffer(values.tobytes(), dtype=np.intp))
        with suppress(TypeError, ValueError):  # The plain reading below names the first bad row.
            column = _read_objects(values[rows].tolist(), place)
            return IdColumn(column.ids, column.codes.take(codes), place)
    return _read_objects(values.tolist(), place)


def _read_fixed_strings(values: np.ndarray, place: Place) -> IdColumn:
    """Group NumPy's fixed-width strings by a hash, which builds no Python objects."""
    values = np.ascontiguousarray(values)
    letters = values.view(np.uint32).reshape(len(values), -1)
    weights = np.random.default_rng(0).integers(1 << 63, size=letters.shape[1])
    rows, codes = _representatives(np.einsum("tk,k->t", letters, weights))
    if np.array_equal(letters[rows].take(codes, axis=0), letters):
        return checked_column(values[rows].tolist(), codes, place)
    return _read_objects(values.tolist(), place)


def _read_array(values: np.ndarray, place: Place) -> IdColumn:
    if np.ma.is_masked(values):
        return _read_objects(values.tolist(), place)
    values = np.asarray(values)
    if values.dtype.kind == "f":
        exact = np.abs(values) < _exact_below(values.dtype)
        if (exact & (np.floor(values) == values)).all():
            values = values.astype(np.int64)
    if values.dtype.kind == "i" or (
        values.dtype.kind == "u" and values.max(initial=0) <= _INT64_MAX
    ):
        return IdColumn(*hashing.factorize(values), place)
    if values.dtype.kind in "OU" and len(values) > FEW:
        return (_read_references if values.dtype == object else _read_fixed_strings)(values, place)
    return _read_objects(list(values) if values.dtype.kind in "fmM" else values.tolist(), place)


def _read_series(series: ColumnLike, place: Place) -> IdColumn:
    """Let the frame's own library find the distinct strings: it need not build Python objects."""
    if isinstance(getattr(series, "dtype", None), np.dtype) and series.dtype.kind in "Oiuf":
        return _read_array(series.to_numpy(), place)
    column = nw.from_native(series, series_only=True)
    if column.dtype in (nw.String, nw.Categorical, nw.Enum) and not column.null_count():
        if nw.dependencies.is_pandas_series(series):
            codes, distinct = series.factorize()
            return checked_column(distinct.tolist(), codes.astype(np.int32), place)
        if nw.dependencies.is_polars_series(series):
            rows, codes = _representatives(series.hash().to_numpy().view(np.int64))
            distinct = series.gather(rows)
            if distinct.gather(codes).equals(series):
                return checked_column(distinct.to_list(), codes, place)
        elif column.dtype == nw.String:  # pyarrow
            coded = series.dictionary_encode().combine_chunks()
            return checked_column(coded.dictionary.to_pylist(), np.array(coded.indices), place)
    elif column.dtype.is_numeric() and not (column.dtype in WIDE_INTEGERS or column.null_count()):
        return _read_array(column.to_numpy(), place)
    return _read_objects(column.to_list(), place)


def read_ids(values: ColumnLike, place: Place) -> IdColumn:
    """Check and factorise a list, a one-dimensional array, or a column of a frame."""
    if isinstance(values, list | tuple):
        return _read_objects(values, place)
    if nw.dependencies.is_into_series(values):
        return _read_series(values, place)
    return _read_array(np.asanyarray(values), place)


def flat_ids(ids: Ids) -> tuple[ColumnLike, tuple[int, ...]]:
    """One id or an array of them, as a column and a shape."""
    if isinstance(ids, str | int | np.generic):
        return [ids.item() if isinstance(ids, np.integer) else ids], ()
    if hasattr(ids, "to_numpy") and len(getattr(ids, "shape", ())) == 1:
        return ids, ids.shape
    if isinstance(ids, set | frozenset | range | Mapping) or hasattr(ids, "isdisjoint"):
        ids = list(ids)
    if isinstance(ids, list | tuple) and not (
        ids and isinstance(ids[0], list | tuple | np.ndarray)
    ):
        return list(ids), (len(ids),)
    array = np.asanyarray(ids, dtype=None if hasattr(ids, "__array__") else object)
    return array.reshape(-1), array.shape


def read_queries(values: ColumnLike, place: Place) -> IdColumn:
    """Check ids that are only to be looked up, and so need not be factorised."""
    if type(values) is np.ndarray and values.dtype.kind == "i":
        return IdColumn(values, None, place)
    if isinstance(values, list) and len(values) == 1:
        return IdColumn(checked_column(values, _ONLY_ROW, place).ids, None, place)
    return read_ids(values, place)


def query(ids: Ids, name: str) -> IdColumn:
    """The same for an argument that is one id, or any collection of them."""
    return read_queries(flat_ids(ids)[0], Place(name))
