"""Reading and checking ``X``, ``y`` and ``sample_weight``."""

from dataclasses import dataclass, replace
from decimal import Decimal
from hashlib import blake2b
from numbers import Real
from operator import itemgetter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from .._limits import MAX_ROWS, MAX_WEIGHT, check_limit
from .ids import Column, Place, read_ids
from .schema import DELTA, Schema, check_further, is_frame, names_of
from .vocabulary import Vocabulary

_ROLES = ("user", "first item", "second item")


def column_place(
    k: int, first_row: int = 0, name: str = "X", roles: tuple[str, ...] = _ROLES
) -> Place:
    return Place(f"{name}, column {k} ({roles[k]})", first_row)


def _has_cells(row: Any, n: int) -> bool:
    if isinstance(row, np.ndarray):
        return row.shape == (n,)
    return isinstance(row, tuple | list) and len(row) == n


def _listed_columns(X: Any, n: int, shape: str) -> list[Any]:
    check_limit(len(X), MAX_ROWS, "rows")
    if not (set(map(type, X)) <= {tuple, list} and set(map(len, X)) <= {n}):
        for number, row in enumerate(X):
            if not _has_cells(row, n):
                raise ValueError(f"{shape}, but row {number} is {row!r:.80}.")
    return [list(map(itemgetter(k), X)) for k in range(n)]


def _stored_columns(X: Any, n: int, shape: str, further: bool) -> list[Any]:
    if not is_frame(X):
        if not hasattr(X, "__array__") or hasattr(X, "compute"):
            raise TypeError(
                f"{shape}, as a list, an array or a frame in memory. Got {type(X).__name__}."
            )
        X = X.A if isinstance(X, np.matrix) else np.asanyarray(X)
    names = names_of(X)
    size = (*X.shape, len(names)) if names and not is_frame(X) else X.shape
    if further and len(size) == 2 and len(names) > n:
        check_further(names)
    elif len(size) != 2 or size[1] != n:
        raise ValueError(f"{shape}, but its shape is {size}.")
    check_limit(size[0], MAX_ROWS, "rows")
    if hasattr(X, "iloc"):
        return [X.iloc[:, k] for k in range(size[1])]
    if is_frame(X):
        return [column.to_native() for column in nw.from_native(X, eager_only=True).iter_columns()]
    return [X[name] for name in names] if names else list(X.T)


def split_columns(
    X: Any,
    first_row: int = 0,
    name: str = "X",
    roles: tuple[str, ...] = _ROLES,
    further: bool = False,
) -> list[tuple[Any, Place]]:
    """Take the columns of `X` apart, so that none is cast to another's type.

    With `further`, the named columns that may follow the three are allowed, and returned too.
    """
    n = len(roles)
    shape = f"{name} must have {n} columns ({', '.join(roles)})"
    if scipy.sparse.issparse(X):
        raise TypeError(f"{shape}, not a sparse matrix. See convert.from_interactions.")
    if further:
        shape += ", and names for any others"
    if isinstance(X, list | tuple) and names_of(X):  # The rows of a structured array.
        X = np.array(X)
    if isinstance(X, list | tuple):
        columns = _listed_columns(X, n, shape)
    else:
        columns = _stored_columns(X, n, shape, further)
    places = [column_place(k, first_row, name, roles) for k in range(n)]
    if len(columns) > n:
        places += [Place(f"{name}, column {label!r}", first_row) for label in names_of(X)[n:]]
    return list(zip(columns, places, strict=True))


def read_numbers(
    values: Any, n_rows: int, place: Place, most: float, what: str, least: float = 0
) -> np.ndarray:
    """Check a column of `n_rows` numbers between `least` and `most`."""
    array = np.asanyarray(values)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{place.name} must have one value for each of the {n_rows} rows, "
            f"but its shape is {array.shape}."
        )
    if array.dtype.kind not in "biuf":
        for row, value in enumerate(np.asarray(values, dtype=object).ravel()):
            if not isinstance(value, Real | Decimal | np.bool_):
                raise ValueError(f"{place.at(row)}: {value!r} is not {what}.")
    array = np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan)).ravel()
    _refuse_first(~((array >= least) & (array <= most)), array, place, what)
    return array


def _refuse_first(bad: np.ndarray, values: np.ndarray, place: Place, what: str) -> None:
    if bad.any():
        raise ValueError(f"{place.at(bad.argmax())}: {values[bad.argmax()]} is not {what}.")


def _answer_code(value: int | str) -> int:
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    return int.from_bytes(blake2b(repr(value).encode(), digest_size=8).digest(), signed=True)


def _read_answers(values: Any, place: Place) -> np.ndarray:
    """A code that depends on the id alone, so that the parts of a table agree without meeting.

    Ids that are no int64 get a 64-bit digest. Two of a user's million answers share one with a
    chance of 3e-8.
    """
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "i" and not np.ma.is_masked(values):
        return np.array(values, dtype=np.int64)
    column = read_ids(values, place)
    if column.ids.dtype != object:
        return column.spread(column.ids)
    return column.spread(np.fromiter(map(_answer_code, column.ids), np.int64, len(column.ids)))


def read_flags(values: Any, place: Place) -> np.ndarray:
    numbers = read_numbers(values, len(values), place, 1, "True or False")
    _refuse_first((numbers > 0) & (numbers < 1), numbers, place, "True or False")
    return numbers > 0


def read_delta(schema: Schema, further: list[tuple[Any, Place]]) -> np.ndarray | None:
    """Check the covariates among the columns after the third."""
    most = float(np.finfo(np.float64).max)
    columns = [
        read_numbers(values, len(values), place, most, "a finite number", -most)
        for name, (values, place) in zip(schema.names[3:], further, strict=True)
        if str(name).startswith(DELTA)
    ]
    return np.column_stack(columns) if columns else None


def read_outcomes(y: Any, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """Check `y`. None means that the first item won every row."""
    if y is None:
        return None
    what = "an outcome in [0, 1]; convert.from_outcomes reads labels"
    return read_numbers(y, n_rows, Place("y", first_row), 1, what)


def read_weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """Check `sample_weight`. None means that every row counts once."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    what = f"a finite, non-negative weight of at most {MAX_WEIGHT:g}"
    return read_numbers(sample_weight, n_rows, Place("sample_weight", first_row), MAX_WEIGHT, what)


def _read_counts(values: Any, place: Place) -> np.ndarray:
    what = f"a number of people above 0, and at most {MAX_WEIGHT:g}"
    return read_numbers(values, len(values), place, MAX_WEIGHT, what, np.finfo(float).tiny)


def counted_weights(X: Any, sample_weight: Any) -> Any:
    """The weights for a score of `X`, in which a row counts once for each of its people."""
    if "user_count" not in (names := list(names_of(X))):
        return sample_weight
    counts = _read_counts(*split_columns(X, further=True)[names.index("user_count")])
    return counts if sample_weight is None else counts * read_weights(sample_weight, len(counts))


def require_rows(n_rows: int) -> None:
    if not n_rows:
        raise ValueError("X is empty: it has 0 rows.")


@dataclass(frozen=True)
class Table:
    """Checked rows in their original order, with codes for ids."""

    users: Vocabulary
    items: Vocabulary
    user: np.ndarray
    first: np.ndarray
    second: np.ndarray
    outcome: np.ndarray | None
    weight: np.ndarray | None
    answer: np.ndarray | None = None  # int64; a user's rows with one value are one answer
    sampled: np.ndarray | None = None  # bool: the loser was drawn at random, and so not seen
    delta: np.ndarray | None = None  # (n_rows, n_covariates): the first item's less the second's
    covariates: tuple[str, ...] = ()  # the names of the columns of `delta`
    group: np.ndarray | None = None  # from 0; rows with one value are held out together
    number: np.ndarray | None = None  # each row's place in X, if answers may have to be blamed
    user_count: np.ndarray | None = None  # how many identical respondents the row's user is

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray) -> "Table":
        """The rows picked by indices or a mask, under the same codes."""
        picked: dict[str, Any] = {name: column[rows] for name, column in self.columns().items()}
        return replace(self, **picked)

    def columns(self) -> dict[str, np.ndarray]:
        """The fields that have an entry for each row."""
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}

    def recoded(self, users: Vocabulary, items: Vocabulary) -> "Table":
        """The same rows under other codes, with -1 for ids that these vocabularies lack."""
        users.require_kind(Column(self.users.ids, self.user[:1], column_place(0)))
        items.require_kind(Column(self.items.ids, self.first[:1], column_place(1)))
        user_codes, item_codes = users.find(self.users.ids), items.find(self.items.ids)
        return replace(
            self,
            users=users,
            items=items,
            user=user_codes.take(self.user),
            first=item_codes.take(self.first),
            second=item_codes.take(self.second),
        )

    def compacted(self) -> "Table":
        """The same rows, without the ids that none of them uses."""
        has_user, has_item = np.zeros(len(self.users), bool), np.zeros(len(self.items), bool)
        has_user[self.user] = has_item[self.first] = has_item[self.second] = True
        return self.recoded(
            Vocabulary(self.users.ids[has_user]), Vocabulary(self.items.ids[has_item])
        )

    def with_sampled(self, sampled: bool | None) -> "Table":
        """The same rows with all losers sampled, or none. None leaves it to the column."""
        if sampled is None:
            return self
        return replace(self, sampled=np.ones(len(self), bool) if sampled else None)

    def counted(self) -> "Table":
        """The same rows, each with the weight of all the people that its user stands for."""
        if self.user_count is None:
            return self
        weight = self.user_count * (1 if self.weight is None else self.weight)
        return replace(self, weight=weight, user_count=None)

    def has_evidence(self) -> np.ndarray:
        """Which rows have weight, and compare two offers that differ or share in an answer."""
        useful = self.first != self.second
        if self.delta is not None:
            useful |= self.answer is not None or self.delta.any(axis=1)
        return useful if self.weight is None else useful & (self.weight > 0)

    def numbered(self) -> "Table":
        """The same rows, which keep their numbers when they move, if they have answers to check."""
        if self.answer is None or self.number is not None:
            return self
        return replace(self, number=np.arange(len(self)))

    def evidence(self) -> "Table":
        """Leave out the other rows, ids and all."""
        useful = self.has_evidence()
        if useful.all():
            return self
        return self.numbered().take(useful).compacted()


def encode_rows(X: Any, y: Any, sample_weight: Any, first_row: int = 0) -> Table:
    """Check and encode rows, which may be none, and may be a part of a longer table."""
    columns, schema = split_columns(X, first_row, further=True), Schema.of(X)
    user, first, second = (read_ids(*column) for column in columns[:3])
    named = dict(zip(schema.names[3:], columns[3:], strict=True))
    answer = _read_answers(*named["answer"]) if "answer" in named else None
    sampled = read_flags(*named["sampled"]) if "sampled" in named else None
    delta = read_delta(schema, columns[3:])
    outcome = read_outcomes(y, len(user.codes), first_row)
    weight = read_weights(sample_weight, len(user.codes), first_row)
    count = _read_counts(*named["user_count"]) if "user_count" in named else None
    users, items = Vocabulary.of(user), Vocabulary.of(first, second)
    codes = users.encode(user), items.encode(first), items.encode(second)
    table = Table(users, items, *codes, outcome, weight, answer, sampled, delta, schema.covariates)
    return replace(table, user_count=count)


def read_table(X: Any, y: Any = None, sample_weight: Any = None) -> Table:
    """Check and encode a whole table."""
    table = encode_rows(X, y, sample_weight)
    require_rows(len(table))
    return table
