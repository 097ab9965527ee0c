"""The named arrays of a model file, which are checked as they are read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._limits import MAX_RANK
from .._tables.ids import read_ids
from .._tables.values import Place
from .._tables.vocabulary import Vocabulary
from .._typing import Precision

_REALS = np.dtype(np.float32), np.dtype(np.float64)


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_ascending(name: str, values: np.ndarray, start: np.ndarray, repeatable: int) -> None:
    """Each stretch must rise, except that it may end in a run of `repeatable`."""
    falls = np.flatnonzero((values[1:] <= values[:-1]) & (values[1:] != repeatable)) + 1
    require(np.isin(falls, start).all(), f"{name} is out of order")


@dataclass(frozen=True)
class Archive:
    """A file's header and arrays."""

    header: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.header.get("zeros", ())

    def put(self, name: str, value: np.ndarray, always: bool = False) -> None:
        """Of an array that is all zeros, only the type is noted, unless it is wanted `always`."""
        if always or value.any():
            self.arrays[name] = value
        else:
            self.header.setdefault("zeros", {})[name] = value.dtype.name

    def put_ids(self, name: str, ids: np.ndarray) -> None:
        if ids.dtype == object:
            self.header[name] = ids.tolist()
        else:
            self.arrays[name] = ids

    def stored(self, name: str) -> np.ndarray:
        require(name in self.arrays, f"{name} is missing")
        return self.arrays[name]

    def array(
        self, name: str, *shape: int, dtype: Precision = None, signed: bool = False
    ) -> np.ndarray:
        """An array of finite numbers. Without `dtype`, either precision will do."""
        zeros = self.header.get("zeros", {})
        value = np.zeros(shape, zeros[name]) if name in zeros else self.stored(name)
        is_typed = value.dtype in (_REALS if dtype is None else (dtype,))
        require(value.shape == shape and is_typed, f"{name} has the wrong shape or type")
        if value.size:
            ends = np.array([value.min(), value.max()], dtype=np.float64)
            require(np.isfinite(ends).all() and (signed or ends[0] >= 0), f"{name} is out of range")
        return np.ascontiguousarray(value)

    def columns(self, name: str) -> tuple[int, np.dtype]:
        """The width and the precision of a table of factors."""
        table = self.stored(name)
        is_table = table.ndim == 2 and 0 < table.shape[1] <= MAX_RANK + 1
        require(is_table and table.dtype in _REALS, f"{name} has the wrong shape or type")
        return table.shape[1], table.dtype

    def starts(self, name: str, n_users: int, n_entries: int) -> np.ndarray:
        """Where each user's stretch of `n_entries` begins."""
        start = self.array(name, n_users + 1, dtype=np.int64)
        require((np.diff(start) >= 0).all(), f"{name} is out of order")
        require(start[0] == 0 and start[-1] == n_entries, f"{name} is out of order")
        return start

    def vocabulary(self, name: str) -> Vocabulary:
        values = self.header[name] if name in self.header else self.stored(name)
        column = read_ids(values, Place(name))
        vocabulary = Vocabulary.of(column)
        in_order = np.array_equal(vocabulary.encode(column), np.arange(len(values)))
        may_be_empty = name == "users"
        require(in_order and (len(values) or may_be_empty), f"{name} are not sorted and distinct")
        return vocabulary
