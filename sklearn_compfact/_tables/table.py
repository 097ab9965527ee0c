"""Any kind of table as columns. Nothing else in the package tells one container from another."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_series

from .._limits import MAX_ROWS, MAX_WEIGHT, check_limit
from .._typing import ColumnLike, Name, Names, TableLike
from .._validation import check_choice
from .ids import IdColumn, read_ids
from .values import (
    Place,
    blank_cells,
    listed,
    plain,
    read_numbers,
    refuse_first,
    typed_numbers,
)

_KINDS = "a frame in memory, a dict of columns, an array or a list of rows"


def is_frame(data: TableLike) -> bool:
    return nw.dependencies.is_into_dataframe(data)


def names_of(data: TableLike) -> list[Name]:
    """The column names. A list of tuples and a plain array have none."""
    if isinstance(data, list | tuple):
        if data and isinstance(data[0], Mapping):
            rows = (row for row in data if isinstance(row, Mapping))
            return list(dict.fromkeys(chain.from_iterable(rows)))
        data = data[0] if data and isinstance(data[0], np.void) else None
    if data is None or isinstance(data, np.ndarray | np.void):
        return [] if data is None else list(data.dtype.names or ())
    if isinstance(data, Mapping) or nw.dependencies.is_pandas_dataframe(data):
        return list(data)
    return list(nw.from_native(data).columns) if is_frame(data) else []


def _cells_in(row: object) -> int | None:
    is_row = isinstance(row, tuple | list) or (isinstance(row, np.ndarray) and row.ndim == 1)
    return len(row) if is_row else None  # type: ignore[arg-type]


def _columns_of_rows(rows: Sequence[Any], names: list[Name], width: int, rule: str) -> list[Any]:
    if names and isinstance(rows[0], np.void):
        return list(map(np.array(rows).__getitem__, names))
    if names or not (set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) <= {width}):
        for number, row in enumerate(rows):
            if not (isinstance(row, Mapping) if names else _cells_in(row) == width):
                raise ValueError(f"{rule}, but row {number} is {row!r:.80}.")
    if names:
        return [[row.get(name) for row in rows] for name in names]
    return [list(map(itemgetter(k), rows)) for k in range(width)]


def _columns_of(data: TableLike, names: list[Name], roles: Sequence[Name], title: str) -> list[Any]:
    """Take a table apart, so that no column is cast to another's type."""
    if isinstance(data, Mapping):
        for name, column in data.items():
            if isinstance(column, str) or not hasattr(column, "__len__"):
                raise TypeError(f"Column {name!r} of {title} is a single value: {column!r:.80}.")
        return list(data.values())
    if not isinstance(data, list | tuple | np.ndarray):
        if nw.dependencies.is_pandas_dataframe(data):
            return [column for _, column in data.items()]
        if is_frame(data):
            return [part.to_native() for part in nw.from_native(data).iter_columns()]
        if not hasattr(data, "__array__") or hasattr(data, "compute"):
            raise TypeError(f"{title} must be a table: {_KINDS}. Got {type(data).__name__}.")
    rule = f"{title} must have rows that are alike"
    if roles and not names:
        rule = f"{title} must have {len(roles)} columns ({', '.join(map(str, roles))}), or names"
    if isinstance(data, list | tuple):
        width = len(roles) or (_cells_in(data[0]) if data else 0)
        return _columns_of_rows(data, names, width or 1, rule)
    array = data.A if isinstance(data, np.matrix) else np.asanyarray(data)
    if array.ndim != (1 if names else 2) or (roles and not names and array.shape[1] != len(roles)):
        raise ValueError(f"{rule}, but its shape is {array.shape}.")
    return [array[name] for name in names] if names else list(array.T)


def warn_of_unused(count: int | np.integer, what: str) -> None:
    if count:
        warnings.warn(f"Left out {count:,} {what}.", stacklevel=4)


class Table:
    """A user's table. Row numbers in errors stay those of the table as it was given.

    A table without names must hold the columns `roles`, if there are any, and takes their names.
    """

    def __init__(self, data: TableLike, title: str = "data", roles: Sequence[Name] = ()) -> None:
        names = names_of(data)
        self.columns = _columns_of(data, names, roles, title)
        self.title, self.is_named = title, bool(names)
        self.names: list[Name] = names or list(roles or range(len(self.columns)))
        self._by_name = dict(zip(self.names, self.columns, strict=False))
        if len(set(lengths := list(map(len, self.columns)))) > 1:
            sizes = dict(zip(self.names, lengths, strict=True))
            raise ValueError(f"The columns of {title} differ in length: {sizes!s:.400}.")
        self.n_rows = max(lengths, default=0)
        check_limit(self.n_rows, MAX_ROWS, "rows")
        self.rows: np.ndarray | None = None  # those that are left, once some are skipped

    @classmethod
    def with_columns(cls, data: TableLike, *names: Names, title: str = "data") -> Table:
        """A table with rows, for a call that names these columns. None names no column."""
        groups = (name if isinstance(name, list | tuple) else [name] for name in names)
        roles = dict.fromkeys(name for name in chain.from_iterable(groups) if name is not None)
        return cls(data, title, list(roles)).require_rows()

    def require_rows(self) -> Table:
        if not self.n_rows:
            raise ValueError(f"{self.title} is empty: it has 0 rows.")
        return self

    def name(self, wanted: Name) -> Name:
        """The column's own name, which may differ from `wanted` in letter case and spaces."""
        if wanted not in self._by_name:
            matches = [name for name in self._by_name if plain(name) == plain(wanted)]
            if len(matches) != 1:
                raise ValueError(f"The table has no column {wanted!r}. It has {self.names!r:.400}.")
            wanted = matches[0]
        if len(self._by_name) < len(self.names) and self.names.count(wanted) > 1:
            raise ValueError(f"{self.title} has two columns named {wanted!r}.")
        return wanted

    def place(self, name: Name) -> Place:
        return Place(f"column {self.name(name)!r}", rows=self.rows)

    def values(self, name: Name) -> ColumnLike:
        column = self._by_name[self.name(name)]
        if self.rows is None:
            return column
        if is_into_series(column):
            series = nw.from_native(column, series_only=True)
            # Arrow cannot pick from its string views, so text goes through a list.
            if series.dtype.is_numeric():
                return series[self.rows].to_native()
        return list(map(listed(column).__getitem__, self.rows.tolist()))

    def skip_blanks(self, blanks: str, *names: Name) -> None:
        """With ``blanks="skip"``, leave out the rows that have a blank in these columns."""
        if check_choice("blanks", blanks, ("error", "skip")) == "skip":
            cells = {name: blank_cells(self.values(name)) for name in names if name is not None}
            if (blank := np.any(list(cells.values()), axis=0)).all():
                worst = max(cells, key=lambda name: cells[name].sum())
                raise ValueError(f"Every row has a blank cell, most often in column {worst!r}.")
            if blank.any():
                what = f"rows with a blank cell, the first being row {blank.argmax()}"
                warn_of_unused(blank.sum(), what)
                self.rows, self.n_rows = np.flatnonzero(~blank), int((~blank).sum())

    def ids(self, name: Name) -> IdColumn:
        """A column of ids. Without a name, every row has the id 0."""
        if name is None:
            return IdColumn(np.zeros(1, np.int64), np.zeros(self.n_rows, np.int32), Place("users"))
        return read_ids(self.values(name), self.place(name))

    def numbers(self, name: Name, allow_blank: bool = False) -> np.ndarray:
        """A column of finite numbers, which may be written as text. A blank is NaN if allowed."""
        numbers = typed_numbers(self.values(name), place := self.place(name))
        if not np.isfinite(numbers).all():
            refuse_first(np.isinf(numbers), place, lambda row: f"{numbers[row]} is not finite.")
            advice = 'the cell is blank. Fill it, or pass blanks="skip".'
            refuse_first(np.isnan(numbers) & (not allow_blank), place, lambda _: advice)
        return numbers

    def weights(self, name: Name) -> np.ndarray:
        """A column that says how many times each row counts."""
        what = f"a weight from 0 to {MAX_WEIGHT:g}"
        return read_numbers(self.numbers(name), self.n_rows, self.place(name), what, 0, MAX_WEIGHT)

    def marks(self, name: Name, allowed: tuple[int, ...] = (0, 1)) -> np.ndarray:
        """A column that holds only the numbers `allowed`."""
        marks, wanted = self.numbers(name), " or ".join(map(str, allowed))
        bad = ~np.isin(marks, allowed)
        refuse_first(bad, self.place(name), lambda row: f"{marks[row]:g} is not {wanted}.")
        return marks


def columns_in(values: ColumnLike | TableLike, title: str) -> list[ColumnLike]:
    """The columns of an argument that may be a table, or one column by itself."""
    if isinstance(values, list | tuple):
        is_table = bool(values) and (_cells_in(values[0]) is not None or bool(names_of(values)))
    else:
        is_table = bool(names_of(values)) or np.ndim(values) == 2
    return Table(values, title).columns if is_table else [values]


def refuse_ids_in_index(features: TableLike, name: str, known: np.ndarray) -> None:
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


def indexable(data: TableLike) -> TableLike:
    """The table in a form whose rows scikit-learn can count: it takes a dict's keys for them."""
    if not isinstance(data, Mapping):
        return data
    columns = [np.fromiter(listed(column), object) for column in data.values()]
    return np.rec.fromarrays(columns, [(str(name), object) for name in data])


def width_of_rows(data: TableLike) -> int | None:
    """The number of columns, if the table is a list or an array without names."""
    is_plain = isinstance(data, list | tuple | np.ndarray) and len(data) and not names_of(data)
    return _cells_in(data[0]) if is_plain else None
