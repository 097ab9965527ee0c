"""Reading named columns of a user's table."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

import narwhals.stable.v2 as nw
import numpy as np

from .._data.ids import Column, Place, holds_strings, is_blank, plainly_ids, read_ids
from .._data.table import read_numbers, split_columns
from .._data.vocabulary import Vocabulary
from .._limits import MAX_COVARIATES, MAX_ROWS, MAX_WEIGHT, check_limit
from .._parameters import check_choice

_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Full-width ASCII, as in "１２".
# A hyphen joins words, as in "model-a". Elsewhere it carries meaning: "-1", "1-0", "A-".
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=\w)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def plain(label: Any) -> str:
    """A label without its letter case, spaces and separators."""
    text = normalize("NFKC", str(label)).casefold().replace("\N{MINUS SIGN}", "-")
    return _HYPHEN.sub("", "".join(text.replace("_", " ").split()))


def as_text(value: Any) -> str:
    """A cell as it reads in a file, where 7, 7.0 and " 7" are one thing."""
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value).strip()


def listed(values: Any) -> list[Any]:
    for method in ("to_list", "to_pylist", "tolist"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def _floats(values: Any) -> np.ndarray | None:
    """A column that is held as numbers, with NaN for its nulls. None for any other column."""
    if isinstance(getattr(values, "dtype", None), np.dtype):
        array = np.asanyarray(values)
    elif not isinstance(values, list) and nw.dependencies.is_into_series(values):
        column = nw.from_native(values, series_only=True)
        if not column.dtype.is_numeric():
            return None
        # NumPy has no 128-bit integers, so polars must cast them itself.
        wide = column.dtype in (nw.Int128, nw.UInt128)
        array = (column.cast(nw.Float64) if wide else column).to_numpy()
    elif set(map(type, values)) <= {int, float, bool}:
        array = np.array(values)
    else:
        return None
    if array.dtype.kind not in "biuf" or array.ndim != 1:
        return None
    return np.ma.filled(array.astype(np.float64, copy=False), np.nan)


def blank_cells(values: Any) -> np.ndarray:
    """Where a column holds nothing: a null, a NaN, or text of spaces only."""
    if not isinstance(values, list) and (numbers := _floats(values)) is not None:
        return np.isnan(numbers)
    if plainly_ids(values := listed(values)):
        return np.zeros(len(values), bool)
    return np.fromiter(map(is_blank, values), bool, len(values))


def rows_as_columns(data: Any, *roles: str) -> dict[str, Any]:
    """A list of tuples as a dict of columns."""
    columns = split_columns(data, name="data", roles=roles)
    return {role: values for role, (values, _) in zip(roles, columns, strict=True)}


def covariate_names(covariates: Iterable[Any] | None) -> list[Any]:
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


def warn_of_unused(count: int | np.integer, what: str) -> None:
    if count:
        warnings.warn(f"Left out {count:,} {what}.", stacklevel=4)


def _as_read(text: str) -> str:
    """The one form of texts that a reader cannot tell apart."""
    return " ".join(normalize("NFC", text).translate(_NARROW).split())


def _refuse_lookalikes(texts: list[str], columns: tuple[Column, ...]) -> None:
    joined = "\0".join(texts)
    if joined == _as_read(joined) and " \0" not in joined and "\0 " not in joined:
        return
    spelled: dict[str, str] = {}
    for text in texts:
        if (other := spelled.setdefault(_as_read(text), text)) != text:
            odd = text if text != _as_read(text) else other
            column = next(c for c in columns if odd in c.ids)
            row = (column.ids == odd)[column.codes].argmax()
            raise ValueError(
                f"{column.place.at(row)}: the ids {other!a} and {text!a} differ only in their "
                "spaces or width, or in how an accent is encoded. Spell them alike, or rename one."
            )


def encode(*columns: Column) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted ids of columns that name the same kind of thing, and each column's codes."""
    vocabulary = Vocabulary.of(*columns)
    if holds_strings(vocabulary.ids):
        _refuse_lookalikes(vocabulary.ids.tolist(), columns)
    return vocabulary.ids, [vocabulary.encode(column) for column in columns]


class Source:
    """A frame or a dict of columns. Row numbers in errors stay those of the table as given."""

    def __init__(self, data: Any) -> None:
        self._columns: dict[Any, Any]
        if isinstance(data, Mapping):
            self._columns = dict(data)
        elif nw.dependencies.is_into_dataframe(data):
            frame = nw.from_native(data, eager_only=True)
            self._columns = {column.name: column.to_native() for column in frame.iter_columns()}
        else:
            raise TypeError(
                f"data must be a pandas, polars or pyarrow table, or a dict of columns. "
                f"Got {type(data).__name__}."
            )
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns differ in length: {lengths}.")
        self.n_rows = max(lengths.values(), default=0)
        if not self.n_rows:
            raise ValueError("The table is empty.")
        check_limit(self.n_rows, MAX_ROWS, "rows")
        self.rows: np.ndarray | None = None

    @property
    def names(self) -> list[Any]:
        return list(self._columns)

    def name(self, wanted: Any) -> Any:
        """The column's own name, which may differ from `wanted` in letter case and spaces."""
        if wanted in self._columns:
            return wanted
        matches = [name for name in self._columns if plain(name) == plain(wanted)]
        if len(matches) != 1:
            raise ValueError(f"The table has no column {wanted!r}. It has {self.names!r:.400}.")
        return matches[0]

    def place(self, name: Any) -> Place:
        return Place(f"column {self.name(name)!r}", rows=self.rows)

    def values(self, name: Any) -> Any:
        column = self._columns[self.name(name)]
        if self.rows is None:
            return column
        if nw.dependencies.is_into_series(column):
            series = nw.from_native(column, series_only=True)
            # Arrow cannot pick from its string views, so text goes through a list.
            if series.dtype.is_numeric():
                return series[self.rows].to_native()
        return list(map(listed(column).__getitem__, self.rows.tolist()))

    def skip_blanks(self, blanks: str, *names: Any) -> None:
        """With ``blanks="skip"``, leave out the rows that have a blank in these columns."""
        if check_choice("blanks", blanks, ("error", "skip")) == "skip":
            cells = {name: blank_cells(self.values(name)) for name in names if name is not None}
            if (blank := np.any(list(cells.values()), axis=0)).all():
                worst = max(cells, key=lambda name: cells[name].sum())
                raise ValueError(f"Every row has a blank cell, most often in column {worst!r}.")
            if blank.any():
                warn_of_unused(
                    blank.sum(), f"rows with a blank cell, the first being row {blank.argmax()}"
                )
                self.rows, self.n_rows = np.flatnonzero(~blank), int((~blank).sum())

    def ids(self, name: Any) -> Column:
        """A column of ids. Without a name, every row has the id 0."""
        if name is None:
            return Column(np.zeros(1, np.int64), np.zeros(self.n_rows, np.int32), Place("users"))
        return read_ids(self.values(name), self.place(name))

    def numbers(self, name: Any, allow_blank: bool = False) -> np.ndarray:
        """A column of finite numbers, which may be written as text. A blank is NaN if allowed."""
        values, place = self.values(name), self.place(name)
        if (array := _floats(values)) is None:
            cells = listed(values)
            array = np.array([_number(value, place, k) for k, value in enumerate(cells)])
            _refuse_thousands_points(cells, array, place)
        if (bad := np.isinf(array) if allow_blank else ~np.isfinite(array)).any():
            value = array[bad.argmax()]
            why = (
                'the cell is blank. Fill it, or pass blanks="skip"'
                if np.isnan(value)
                else f"{value} is not finite"
            )
            raise ValueError(f"{place.at(bad.argmax())}: {why}.")
        return array

    def weights(self, name: Any) -> np.ndarray:
        """A column that says how many times each row counts."""
        what = f"a weight from 0 to {MAX_WEIGHT:g}"
        return read_numbers(self.numbers(name), self.n_rows, self.place(name), MAX_WEIGHT, what)

    def marks(self, name: Any, allowed: tuple[int, ...] = (0, 1)) -> np.ndarray:
        """A column that holds only the numbers `allowed`."""
        marks = self.numbers(name)
        if (bad := ~np.isin(marks, allowed)).any():
            wanted = " or ".join(map(str, allowed))
            raise ValueError(
                f"{self.place(name).at(bad.argmax())}: {marks[bad][0]:g} is not {wanted}."
            )
        return marks


_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def _refuse_thousands_points(cells: list[Any], numbers: np.ndarray, place: Place) -> None:
    """Beside 79 and 640, the text "1.585" may well be 1,585."""
    rows = [k for k, cell in enumerate(cells) if isinstance(cell, str) and "." in cell]
    if rows and all(_GROUPED.fullmatch(cells[k].strip()) for k in rows):
        others = np.nan_to_num(np.abs(np.delete(numbers, rows)))
        if np.abs(numbers[rows]).max() < others.max(initial=0) < 1000:
            raise ValueError(
                f"{place.at(rows[0])}: the point in {cells[rows[0]]!r} may mark thousands or "
                "decimals. Pass this column as numbers."
            )


def _number(value: Any, place: Place, row: int) -> float:
    if is_blank(value):
        return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        text = str(value).translate(_NARROW).replace("\N{MINUS SIGN}", "-")
    try:
        return float(_WORDS.get(plain(text), text))
    except ValueError:
        raise ValueError(f"{place.at(row)}: {value!r} is not a number.") from None
