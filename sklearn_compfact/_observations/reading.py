"""Reading and checking ``X``, ``y``, ``sample_weight`` and ``groups``."""

from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2b
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._limits import MAX_WEIGHT
from .._tables.ids import read_ids
from .._tables.table import Table, is_frame, names_of
from .._tables.values import Place, read_numbers, refuse_first
from .._tables.vocabulary import Vocabulary
from .._typing import ColumnLike, Name, TableLike
from .rows import Rows

DELTA = "delta_"
_ROLES = "user", "first item", "second item"
# These say how the rows came about, which a prediction does not need to know.
_OPTIONAL = "answer", "sampled", "user_count"


def column_place(k: int, first_row: int = 0) -> Place:
    return Place(f"X, column {k} ({_ROLES[k]})", first_row)


def check_names(names: Sequence[Name]) -> None:
    """Refuse a column after the third that has no meaning, such as an outcome or a date."""
    if len(names) < 3:
        raise ValueError(f"X must have 3 columns ({', '.join(_ROLES)}), but has {list(names)}.")
    further = list(names[3:])
    for name in further:
        is_covariate = isinstance(name, str) and name.startswith(DELTA) and name != DELTA
        if not (is_covariate or name in _OPTIONAL):
            raise ValueError(
                f"X has the column {name!r}. After its 3 columns (user, first item, second item), "
                f"it may have only 'answer', 'sampled', 'user_count' and '{DELTA}<name>'. "
                "Outcomes go in y."
            )
        if further.count(name) > 1:
            raise ValueError(f"X has more than one column named {name!r}.")


class Schema(NamedTuple):
    """A table's column names, with None for a name that is not text."""

    names: tuple[str | None, ...] = ()
    # Whether these are a frame's or a dict's names, which the user chose, and not a converter's.
    framed: bool = False

    @classmethod
    def of(cls, X: TableLike) -> Schema:
        names = tuple(str(name) if isinstance(name, str) else None for name in names_of(X))
        framed = bool(names) and None not in names and (isinstance(X, Mapping) or is_frame(X))
        return cls(names, framed)

    @property
    def covariates(self) -> tuple[str, ...]:
        further = filter(None, self.names[3:])
        return tuple(name.removeprefix(DELTA) for name in further if name.startswith(DELTA))

    def require(self, later: Schema) -> None:
        """Refuse a table whose columns are not those of this one."""
        if later == self:
            return
        old, new = self.names[:3], later.names[:3]
        moved = any(
            name is not None and name != was and name in old
            for was, name in zip(old, new, strict=False)
        )
        if moved or (self.framed and later.framed and old != new):
            raise ValueError(
                "The feature names should match those that were passed during fit, in the same "
                f"order. X began with the columns {list(old)} then, and with {list(new)} now."
            )
        if later.covariates != self.covariates:
            was, now = ([DELTA + name for name in side.covariates] for side in (self, later))
            raise ValueError(
                f"X must have the covariates that it had at fit, in the same order: {was}. "
                f"It has {now}."
            )


def _answer_code(value: int | str) -> int:
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    return int.from_bytes(blake2b(repr(value).encode(), digest_size=8).digest(), signed=True)


def _read_answers(values: ColumnLike, place: Place) -> np.ndarray:
    """A code that depends on the id alone, so that the parts of a table agree without meeting.

    Ids that are no int64 get a 64-bit digest. Two of a user's million answers share one with a
    chance of 3e-8.
    """
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "i" and not np.ma.is_masked(values):
        return np.array(values, dtype=np.int64)
    column = read_ids(values, place)
    if column.ids.dtype != object:
        return column.values
    return column.spread(np.fromiter(map(_answer_code, column.ids), np.int64, len(column.ids)))


def _read_flags(values: ColumnLike, place: Place) -> np.ndarray:
    numbers = read_numbers(values, len(values), place, "True or False")
    refuse_first(numbers % 1 > 0, place, lambda row: f"{numbers[row]} is not True or False.")
    return numbers > 0


def _read_counts(values: ColumnLike, place: Place) -> np.ndarray:
    what = f"a number of people above 0, and at most {MAX_WEIGHT:g}"
    return read_numbers(values, len(values), place, what, float(np.finfo(float).tiny), MAX_WEIGHT)


def _read_covariate(values: ColumnLike, place: Place) -> np.ndarray:
    most = float(np.finfo(np.float64).max)
    return read_numbers(values, len(values), place, "a finite number", -most, most)


_READERS = {"answer": _read_answers, "sampled": _read_flags, "user_count": _read_counts}


def split_X(
    X: TableLike, wanted: Collection[str] = _OPTIONAL, first_row: int = 0
) -> tuple[list[tuple[ColumnLike, Place]], dict[str, Any]]:
    """The three columns of ids, and the further columns, checked, as fields of `Rows`."""
    if sparse.issparse(X):
        raise TypeError("X must be a table, not a sparse matrix. See convert.from_interactions.")
    table = Table(X, "X", _ROLES).require_rows()
    check_names(table.names)
    further: dict[str, Any] = {}
    deltas = {}
    for name, values in zip(map(str, table.names[3:]), table.columns[3:], strict=True):
        place = Place(f"X, column {name!r}", first_row)
        if name in wanted:
            further[name] = _READERS[name](values, place)
        elif name.startswith(DELTA):
            deltas[name.removeprefix(DELTA)] = _read_covariate(values, place)
    if deltas:
        further.update(delta=np.column_stack(list(deltas.values())), covariates=tuple(deltas))
    return [(table.columns[k], column_place(k, first_row)) for k in range(3)], further


def read_outcomes(y: ColumnLike, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """Check `y`. None means that the first item won every row."""
    if y is None:
        return None
    what = "an outcome in [0, 1]; convert.from_outcomes reads labels"
    return read_numbers(y, n_rows, Place("y", first_row), what)


def read_weights(sample_weight: ColumnLike, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """Check `sample_weight`. None means that every row counts once."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    what = f"a finite, non-negative weight of at most {MAX_WEIGHT:g}"
    place = Place("sample_weight", first_row)
    return read_numbers(sample_weight, n_rows, place, what, 0, MAX_WEIGHT)


def read_groups(groups: ColumnLike, n_rows: int) -> np.ndarray | None:
    """Check a group id for each row, and number the groups from 0."""
    if groups is None:
        return None
    if np.ndim(groups) != 1 or len(groups) != n_rows:
        raise ValueError(
            f"groups must have one id for each of the {n_rows} rows, but its shape is "
            f"{np.shape(groups)}."
        )
    column = read_ids(groups, Place("groups"))
    return Vocabulary.of(column).encode(column)


def counted_weights(X: TableLike, sample_weight: ColumnLike) -> ColumnLike:
    """The weights for a score of `X`, in which a row counts once for each of its people."""
    if "user_count" not in names_of(X):
        return sample_weight
    counts = _read_counts(Table(X, "X").values("user_count"), Place("X, column 'user_count'"))
    return counts if sample_weight is None else counts * read_weights(sample_weight, len(counts))


def read_rows(
    X: TableLike, y: ColumnLike = None, sample_weight: ColumnLike = None, first_row: int = 0
) -> Rows:
    """Check and encode a table, or the part of a longer one that begins at `first_row`."""
    columns, further = split_X(X, first_row=first_row)
    user, first, second = (read_ids(*column) for column in columns)
    outcome = read_outcomes(y, len(user.codes), first_row)
    weight = read_weights(sample_weight, len(user.codes), first_row)
    users, items = Vocabulary.of(user), Vocabulary.of(first, second)
    codes = users.encode(user), items.encode(first), items.encode(second)
    return Rows(users, items, *codes, outcome, weight, **further)
