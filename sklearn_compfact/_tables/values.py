"""What the cells of a column hold: blanks, numbers and labels."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple
from unicodedata import normalize

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_series

from .._typing import ColumnLike

WIDE_INTEGERS = nw.Int128, nw.UInt128  # NumPy has no such types.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Full-width ASCII, as in "１２".
# A hyphen joins words, as in "model-a". Elsewhere it carries meaning: "-1", "1-0", "A-".
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=\w)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
NUMBERS = Real, Decimal, np.bool_
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Place(NamedTuple):
    """Where a column comes from, for error messages."""

    name: str
    first_row: int = 0
    rows: np.ndarray | None = None  # each value's row, if the values are not simply the rows

    def at(self, row: int | np.integer) -> str:
        number = self.first_row + int(row if self.rows is None else self.rows[row])
        return f"Row {number} of {self.name}"


def refuse_first(bad: np.ndarray, place: Place, problem: Callable[[int], str]) -> None:
    """Raise an error for the first row that is `bad`, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{place.at(row)}: {problem(row)}")


def is_blank(value: object) -> bool:
    """Whether a cell holds nothing: a null, a NaN, or text of spaces only."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def plain(label: object) -> str:
    """A label without its letter case, spaces and separators."""
    text = normalize("NFKC", str(label)).casefold().replace("\N{MINUS SIGN}", "-")
    return _HYPHEN.sub("", "".join(text.replace("_", " ").split()))


def as_text(value: object) -> str:
    """A cell as it reads in a file, where 7, 7.0 and " 7" are one thing, and a blank is empty."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if is_blank(value) else str(value).strip()


def as_read(text: str) -> str:
    """The one form of texts that a reader cannot tell apart."""
    return " ".join(normalize("NFC", text).translate(_NARROW).split())


def listed(values: ColumnLike) -> list[Any]:
    for method in ("to_list", "to_pylist", "tolist"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def is_categorical(values: ColumnLike) -> bool:
    series = nw.from_native(values, series_only=True, pass_through=True)
    return isinstance(series, nw.Series) and series.dtype in (nw.Categorical, nw.Enum)


def as_array(values: ColumnLike) -> np.ndarray:
    """A column in NumPy: as numbers or times if it holds only those, and otherwise as objects."""
    if isinstance(values, list | tuple):
        if all(issubclass(kind, int | float | np.number) for kind in set(map(type, values))):
            return np.array(values)
        return np.fromiter(values, object, len(values))
    if isinstance(getattr(values, "dtype", None), np.dtype) or not is_into_series(values):
        return np.array(values.tolist(), object) if np.ma.is_masked(values) else np.asarray(values)
    series = nw.from_native(values, series_only=True)
    kind = series.dtype
    # On the way to NumPy, a blank would become another category, or integer tags floats.
    has_tags = isinstance(kind, nw.List) and kind.inner not in (nw.Float32, nw.Float64)
    if has_tags or kind in (nw.String, nw.Categorical, nw.Enum, *WIDE_INTEGERS):
        return as_array(series.to_list())
    return series.to_numpy()


def blank_cells(values: ColumnLike) -> np.ndarray:
    """Where a column holds nothing."""
    if not isinstance(values, list) and (values := as_array(values)).dtype.kind in "biuf":
        return np.isnan(values)
    if plainly_ids(values := listed(values)):
        return np.zeros(len(values), bool)
    return np.fromiter(map(is_blank, values), bool, len(values))


def plainly_ids(values: list[Any]) -> bool:
    """A quick test that all values are Python integers, or all are strings that are not blank."""
    types = set(map(type, values))
    return types <= {int} or (types == {str} and all(map(str.strip, values)))


def as_numbers(
    values: ColumnLike, place: Place, what: str, parse: Callable[[Any], float | None] | None = None
) -> np.ndarray:
    """Numbers in their own shape, with NaN for a blank. `parse` may read a cell of another type."""
    if (cells := as_array(values)).dtype.kind in "biuf":
        return cells
    numbers = np.empty(cells.size)
    for k, cell in enumerate(cells.flat):
        number = np.nan if is_blank(cell) else parse(cell) if parse else None
        if number is None and (cells.dtype.kind == "m" or not isinstance(cell, NUMBERS)):
            row = k // (cells.size // len(cells))
            raise ValueError(f"{place.at(row)}: {cells.item(k)!r:.80} is not {what}.")
        numbers[k] = cell if number is None else number
    return numbers.reshape(cells.shape)


def read_numbers(
    values: ColumnLike, n_rows: int, place: Place, what: str, least: float = 0, most: float = 1
) -> np.ndarray:
    """Check a column of `n_rows` numbers between `least` and `most`."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], list | tuple):
        values = np.array(values, object)
    if (cells := as_array(values)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{place.name} must have one value for each of the {n_rows} rows, "
            f"but its shape is {cells.shape}."
        )
    numbers = as_numbers(cells.ravel(), place, what).astype(np.float64, copy=False)
    allowed = (numbers >= least) & (numbers <= most)
    refuse_first(~allowed, place, lambda row: f"{numbers[row]} is not {what}.")
    return numbers


def _from_text(value: object) -> float | None:
    """A number as people type it: "１２", "−3" or "yes"."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)  # type: ignore[arg-type]
    text = str(value).translate(_NARROW).replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        return float(_WORDS.get(plain(text), text))
    return None


def typed_numbers(values: ColumnLike, place: Place) -> np.ndarray:
    """Numbers that may be written as text. Beside 79 and 640, "1.585" may well be 1,585."""
    cells = as_array(values)
    if cells.ndim != 1:
        raise ValueError(f"{place.name} must be one column, but its shape is {cells.shape}.")
    numbers = as_numbers(cells, place, "a number", _from_text).astype(np.float64, copy=False)
    texts = cells.tolist() if cells.dtype.kind not in "biuf" else []
    rows = [k for k, cell in enumerate(texts) if isinstance(cell, str) and "." in cell]
    if rows and all(_GROUPED.fullmatch(texts[k].strip()) for k in rows):
        others = np.nan_to_num(np.abs(np.delete(numbers, rows)))
        if np.abs(numbers[rows]).max() < others.max(initial=0) < 1000:
            raise ValueError(
                f"{place.at(rows[0])}: the point in {texts[rows[0]]!r} may mark thousands or "
                "decimals. Pass this column as numbers."
            )
    return numbers
