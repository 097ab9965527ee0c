"""Reading and checking ``item_features`` and ``user_features``."""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._limits import MAX_FEATURES, check_limit
from .._tables.ids import IdColumn, read_ids
from .._tables.table import Table
from .._tables.values import NUMBERS, Place, as_array, as_numbers, as_text, is_blank, is_categorical
from .._tables.vocabulary import Vocabulary
from .._typing import ColumnLike, Matrix, TableLike

# The name of the one column that the matrix of ``(ids, matrix)`` counts as.
MATRIX = "x"
_MEASURES = *NUMBERS, date, timedelta, np.datetime64, np.timedelta64
_LISTS = list, tuple, set, frozenset, np.ndarray


class FeatureTable(NamedTuple):
    """Checked features, in the order of their rows.

    A column is numbers with NaN for a blank (an array of one or two dimensions, or a CSR array),
    or a list with each row's labels. A category is one label.
    """

    ids: IdColumn
    columns: dict[str, Any]
    is_matrix: bool


def _seconds(value: object) -> float | None:
    """A time or a duration as a number. None for anything else."""
    if isinstance(value, np.datetime64):
        value = value - np.datetime64(0, "s")
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else None


def _numbers(cells: np.ndarray, place: Place) -> np.ndarray:
    what = "a number. Leave an unknown number blank, or give all of a category's values as text"
    return as_numbers(cells, place, what, _seconds)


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


def _labels(cells: list[Any], place: Place) -> list[list[str]]:
    rows = [cell if isinstance(cell, _LISTS) else (cell,) for cell in cells]
    kinds = set(map(type, chain.from_iterable(rows)))
    if nested := {kind for kind in kinds if issubclass(kind, (*_LISTS, Mapping))}:
        row = next(row for row, tags in enumerate(rows) if nested.intersection(map(type, tags)))
        raise ValueError(
            f"{place.at(row)}: {cells[row]!r:.80} is not a number, a category or a list of tags."
        )
    label = str.strip if kinds == {str} else as_text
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


def _read_column(values: ColumnLike, place: Place, labelled: bool | None) -> Any:
    """`labelled` says whether the column held labels at fit. At fit, its contents say."""
    if (array := as_array(values)).ndim not in (1, 2):
        raise ValueError(f"{place.name} must be a column, but its shape is {array.shape}.")
    if labelled or (labelled is None and is_categorical(values)):
        return _labels(array.tolist(), place)
    if array.dtype.kind in "biufmM":
        return _numbers(array, place)
    cells = array.tolist()
    if lists := [cell for cell in cells if isinstance(cell, _LISTS)]:
        if labelled is False or _are_vectors(lists, cells, place):
            return _vectors(cells, place)
    elif labelled is False or any(isinstance(v, _MEASURES) for v in cells if not is_blank(v)):
        return _numbers(array, place)
    return _labels(cells, place)


def _read_matrix(matrix: Matrix, n_rows: int, place: Place) -> Matrix:
    sparse = scipy.sparse.issparse(matrix)
    if isinstance(matrix, list | tuple):
        matrix = _vectors(list(matrix), place) if matrix and np.ndim(matrix[0]) else matrix
    matrix = matrix if sparse else as_array(matrix)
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


def _read_distinct_ids(values: ColumnLike, place: Place) -> IdColumn:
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


def read_features(
    features: TableLike, name: str, labelled: Mapping[str, bool] | None = None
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
    if scipy.sparse.issparse(features):
        raise TypeError(f"{name} must be a table with ids, or a tuple (ids, matrix).")
    table = Table(features, name)
    titles = table.names if table.is_named else [f"x{k - 1}" for k in range(len(table.names))]
    named = list(zip(titles, table.columns, strict=True))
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
        columns[title] = _read_column(values, place, kind)
        _require_finite(columns[title], place)
    return FeatureTable(ids, columns, False)


def features_without(features: TableLike, name: str, ids: Vocabulary) -> TableLike:
    """The parameter without the rows of these ids, in the form in which a file gives it back."""
    table = read_features(features, name)
    kept = np.flatnonzero(ids.encode(table.ids) < 0)
    if len(kept) == len(table.ids.codes):
        return features
    columns = {
        title: [column[row] for row in kept] if isinstance(column, list) else column[kept]
        for title, column in table.columns.items()
    }
    left = table.ids.values[kept]
    return as_parameter(left, columns, table.is_matrix) if len(kept) else None


def as_parameter(ids: ColumnLike, columns: dict[str, Any], is_matrix: bool) -> TableLike:
    if is_matrix:
        return ids, columns[MATRIX]
    title = "id"
    while title in columns:
        title += "_"
    return {title: ids, **columns}
