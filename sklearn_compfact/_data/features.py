"""Reading and checking ``item_features`` and ``user_features``."""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from .._limits import MAX_FEATURES, check_limit
from .ids import Column, Place, is_blank, read_ids

# The name of the one column that the matrix of ``(ids, matrix)`` counts as.
MATRIX = "x"
_LISTS = list, tuple, set, frozenset, np.ndarray
_FORMS = "a table whose first column is the id, or a tuple (ids, matrix)"


class FeatureTable(NamedTuple):
    """Checked features, in the order of their rows.

    A column is numbers with NaN for a blank (an array of one or two dimensions, or a CSR array),
    or a list with each row's labels. A category is one label.
    """

    ids: Column
    columns: dict[str, Any]
    is_matrix: bool


def _named_columns(table: Any, name: str) -> list[tuple[Any, Any]]:
    if isinstance(table, Mapping):
        return list(table.items())
    if nw.dependencies.is_pandas_dataframe(table):
        return list(table.items())
    if nw.dependencies.is_into_dataframe(table):
        frame = nw.from_native(table, eager_only=True)
        return [(column.name, column.to_native()) for column in frame.iter_columns()]
    if isinstance(table, list):
        table = np.array(table, dtype=object)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return [(field, table[field]) for field in table.dtype.names]
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return [(f"x{k - 1}", column) for k, column in enumerate(np.asarray(table).T)]
    raise TypeError(f"{name} must be {_FORMS}. Got {type(table).__name__}.")


def _cells(values: Any) -> tuple[np.ndarray, bool]:
    """A column as an array, and whether its type says that it holds categories."""
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values)), False
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        categorical = series.dtype in (nw.Categorical, nw.Enum)
        # On the way to NumPy, a blank would become another category, or integer tags floats.
        if categorical or (
            isinstance(series.dtype, nw.List) and series.dtype.inner not in (nw.Float32, nw.Float64)
        ):
            return _cells(series.to_list())[0], categorical
        return series.to_numpy(), False
    if np.ma.is_masked(values):
        return np.array(values.tolist(), dtype=object), False
    return np.asarray(values), False


def _number(value: Any) -> float | None:
    """A number, a boolean, or a time in seconds. None for anything else."""
    if is_blank(value):
        return np.nan
    if isinstance(value, np.datetime64):
        value = value - np.datetime64(0, "s")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return float(value) if isinstance(value, Real | Decimal | np.bool_) else None


def _numbers(cells: np.ndarray, place: Place) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return cells
    numbers = list(map(_number, cells.flat))
    if None in numbers:
        bad = numbers.index(None)
        raise ValueError(
            f"{place.at(bad // (cells.size // len(cells)))}: {cells.item(bad)!r:.80} is not a "
            "number. Leave an unknown number blank, or give all of a category's values as text."
        )
    return np.array(numbers, dtype=np.float64).reshape(cells.shape)


def _vectors(cells: list[Any], place: Place) -> np.ndarray:
    """Lists of numbers, such as embeddings, as a matrix."""
    filled = [row for row, cell in enumerate(cells) if not is_blank(cell)]
    width = np.size(cells[filled[0]])
    for row in filled:
        if not isinstance(cells[row], list | tuple | np.ndarray) or len(cells[row]) != width:
            raise ValueError(
                f"{place.at(row)}: lists of floats must all have one length, here {width}. "
                "Tags are text or integers."
            )
    blank = np.full(width, np.nan, np.float32)
    vectors = [blank if is_blank(cell) else cell for cell in cells]
    matrix = np.array(vectors)
    return matrix if matrix.dtype.kind in "biuf" else _numbers(np.array(vectors, object), place)


def _label(value: Any) -> str:
    """A blank gives no text. 7 and 7.0 give the same, since a blank turns integers into floats."""
    if is_blank(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return str(value).strip()


def _labels(cells: list[Any], place: Place) -> list[list[str]]:
    rows = [cell if isinstance(cell, _LISTS) else (cell,) for cell in cells]
    kinds = set(map(type, chain.from_iterable(rows)))
    if nested := {kind for kind in kinds if issubclass(kind, (*_LISTS, Mapping))}:
        row = next(row for row, tags in enumerate(rows) if nested.intersection(map(type, tags)))
        raise ValueError(
            f"{place.at(row)}: {cells[row]!r:.80} is not a number, a category or a list of tags."
        )
    label = str.strip if kinds == {str} else _label
    return [[*filter(None, map(label, tags))] for tags in rows]


def _are_vectors(lists: list[Any], cells: list[Any], place: Place) -> bool:
    """Lists of floats are, unless they are integer tags of which a blank has made floats."""
    floats = (v for v in chain.from_iterable(lists) if isinstance(v, float | np.floating))
    has_whole = has_blank = False
    for value in floats:
        if value == value and not value.is_integer():
            return True
        has_whole, has_blank = has_whole or value == value, has_blank or value != value
    if has_whole and has_blank and len(set(map(len, lists))) == 1:
        row = next(
            k
            for k, cell in enumerate(cells)
            if isinstance(cell, _LISTS) and any(map(is_blank, cell))
        )
        raise ValueError(
            f"{place.at(row)}: {cells[row]!r:.80} could be integer tags with a blank, or a vector. "
            "Give tags as text or without blanks, and a vector as a column for each number."
        )
    return has_whole and not has_blank


def _read_column(values: Any, n_rows: int, place: Place, labelled: bool | None) -> Any:
    """`labelled` says whether the column held labels at fit. At fit, its contents say."""
    array, categorical = _cells(values)
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(
            f"{place.name} must have one value for each of the {n_rows} ids, "
            f"but its shape is {array.shape}."
        )
    if labelled or (categorical and labelled is None):
        return _labels(array.tolist(), place)
    if array.dtype.kind in "biufmM":
        return _numbers(array, place)
    cells = array.tolist()
    if lists := [cell for cell in cells if isinstance(cell, _LISTS)]:
        if labelled is False or _are_vectors(lists, cells, place):
            return _vectors(cells, place)
    elif labelled is False or any(_number(v) is not None for v in cells if not is_blank(v)):
        return _numbers(array, place)
    return _labels(cells, place)


def _read_matrix(matrix: Any, n_rows: int, place: Place) -> Any:
    sparse = scipy.sparse.issparse(matrix)
    if isinstance(matrix, list | tuple):
        matrix = (
            _vectors(list(matrix), place) if matrix and np.ndim(matrix[0]) else np.array(matrix)
        )
    matrix = matrix if sparse else _cells(matrix)[0]
    if matrix.ndim not in (1, 2) or matrix.shape[0] != n_rows:
        raise ValueError(
            f"{place.name} must have one row for each of the {n_rows} ids, "
            f"but its shape is {matrix.shape}."
        )
    matrix = matrix.reshape(n_rows, 1) if matrix.ndim == 1 else matrix
    check_limit(matrix.shape[1], MAX_FEATURES, f"columns in {place.name}")
    if not sparse:
        return _numbers(matrix, place)
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    return matrix


def _require_finite(column: Any, place: Place) -> None:
    if isinstance(column, list):
        return
    if np.isinf(column.data if scipy.sparse.issparse(column) else column).any():
        row, *part = (int(index[0]) for index in (abs(column) == np.inf).nonzero())
        where = f", position {part[0]}" if part else ""
        raise ValueError(f"{place.at(row)}{where}: the value is infinite.")


def _read_distinct_ids(values: Any, place: Place) -> Column:
    if not isinstance(values, list | tuple) and np.ndim(values) != 1:
        raise ValueError(f"{place.name} must be one column, but its shape is {np.shape(values)}.")
    ids = read_ids(values, place)
    if not len(ids.codes):
        raise ValueError(f"{place.name} is empty: it has 0 rows.")
    if len(ids.ids) < len(ids.codes):
        first_rows = np.unique(ids.codes, return_index=True)[1][ids.codes]
        row = (first_rows != np.arange(len(first_rows))).argmax()
        raise ValueError(
            f"{place.at(row)}: {ids.ids.item(ids.codes[row])!r} is also in row {first_rows[row]}. "
            "Each id has one row of features."
        )
    return ids


def _require_names(names: Collection[str], wanted: Collection[str], name: str) -> None:
    if set(names) != set(wanted):
        missing, new = [n for n in wanted if n not in names], [n for n in names if n not in wanted]
        raise ValueError(
            f"{name} must have the columns that it had at fit. "
            f"Missing: {missing!s:.200}. New: {new!s:.200}."
        )


def refuse_ids_in_index(features: Any, name: str, known: np.ndarray) -> None:
    """The first column is the id, so an index of ids would make the first feature one."""
    if not nw.dependencies.is_pandas_dataframe(features) or not features.shape[1]:
        return
    index, first = features.index.to_series(), features.iloc[:, 0]
    in_index, in_first = (
        part[part.isin(known)].nunique() for part in (index, first.astype(object))
    )
    # Row numbers match small ids by chance, so an unnamed index must hold every one.
    named = index.name is not None and in_index >= max(in_first, 1)
    if (named or in_index == len(known) > in_first > 0) and index.tolist() != first.tolist():
        raise ValueError(
            f"The ids of {name} go in its first column, {features.columns[0]!r}, but its index "
            "holds the ids of X. Call reset_index(), or reset_index(drop=True) if it is no id."
        )


def read_features(
    features: Any, name: str, labelled: Mapping[str, bool] | None = None
) -> FeatureTable:
    """Check features. After a fit, `labelled` says of each column whether it holds labels."""
    if isinstance(features, tuple) and len(features) == 2:
        ids = _read_distinct_ids(features[0], Place(f"the ids of {name}"))
        place = Place(f"the matrix of {name}")
        matrix = _read_matrix(features[1], len(ids.codes), place)
        _require_finite(matrix, place)
        if labelled is not None and labelled != {MATRIX: False}:
            raise ValueError(f"{name} must be a table with the columns that it had at fit.")
        return FeatureTable(ids, {MATRIX: matrix}, True)
    named = _named_columns(features, name)
    if len(named) < 2:
        raise ValueError(f"{name} must have a column of ids, and then at least one feature.")
    check_limit(len(named) - 1, MAX_FEATURES, f"columns in {name}")
    ids = _read_distinct_ids(named[0][1], Place(f"{name}, first column (the id)"))
    if labelled is not None:
        _require_names({str(title): None for title, _ in named[1:]}, labelled, name)
    columns = {}
    for title, values in ((str(title), values) for title, values in named[1:]):
        if title in columns:
            raise ValueError(f"{name} has two columns named {title!r}.")
        place = Place(f"{name}, column {title!r}")
        kind = None if labelled is None else labelled[title]
        columns[title] = _read_column(values, len(ids.codes), place, kind)
        _require_finite(columns[title], place)
    return FeatureTable(ids, columns, False)
