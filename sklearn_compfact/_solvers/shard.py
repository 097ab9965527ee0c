"""The seam between the variational solver and the users.

The solver sees only sums over users, none larger than the table of items. A shard holds some
users' comparisons and state and computes their part of each sum. A local fit is one shard.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._data.comparisons import Comparisons
from .._engine.dense import drain
from .._engine.rows import aligned_zeros, lanes_of, padded, padded_width
from . import spectral, sweep
from .contract import NO_TASTES, Tastes
from .sweep import Shared, UserState

Sums = tuple[np.ndarray, ...]


class Size(NamedTuple):
    n_users: int
    n_items: int
    weight: float
    dtype: np.dtype


class Shards(Protocol):
    """All the users, wherever they are."""

    @property
    def size(self) -> Size: ...

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        """Call a method of `Shard` on every shard, and add up the results."""

    def tastes(self, columns: np.ndarray) -> Tastes:
        """Collect these columns of the users' state."""


class Shard:
    """Some users' comparisons, and what is believed about those users."""

    state: UserState

    def __init__(self, data: Comparisons, past: np.ndarray | None = None) -> None:
        self.data = data
        self.past = np.zeros((2, 0), data.dtype) if past is None else past
        self.counts = self.parts = np.zeros((0, 0), data.dtype)

    @property
    def size(self) -> Size:
        return Size(self.data.n_users, self.data.n_items, self.data.weight, self.data.dtype)

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        return method(self, *args)

    def tastes(self, columns: np.ndarray) -> Tastes:
        return Tastes(*self.state).columns(columns)

    def fork(self) -> "Shard":
        """A shard with the same comparisons and a state of its own."""
        other = copy(self)
        other.parts = np.zeros((0, 0), self.data.dtype)
        if hasattr(self, "state"):
            mean, variance, cells = self.state
            other.state = UserState(padded(mean, mean.dtype), variance.copy(), cells.copy())
        return other

    def _accumulators(self, n_rows: int, width: int) -> np.ndarray:
        """Zeros for each block. They are reused, because fresh pages cost as much as a pass."""
        shape = self.data.n_blocks, n_rows, width
        if self.parts.shape != shape:
            self.parts = aligned_zeros(shape, self.data.dtype)
        return self.parts

    def tally(self) -> Sums:
        """Each item's net wins, weight and number of informative cells."""
        self.counts = np.zeros((3, self.data.n_cells), self.data.dtype)
        parts = self._accumulators(self.data.n_items, 3)
        self.data.run(spectral.tally, self.counts, parts)
        return (drain(parts, self.data.n_rows),)

    def power_step(
        self, win_rate: np.ndarray, basis: np.ndarray, users: np.ndarray | None = None
    ) -> Sums:
        """One step of the spectral start. `users`, if given, receives the other side."""
        parts = self._accumulators(*basis.shape)
        args = win_rate, basis, basis[:0] if users is None else users, parts, lanes_of(basis)
        self.data.run(spectral.power_step, self.counts, *args)
        return (drain(parts, self.data.n_rows),)

    def begin(self, rank: int, start: Tastes = NO_TASTES) -> Sums:
        """Set the users to `start`, which may lack the last components."""
        data = self.data
        mean = aligned_zeros((data.n_users, padded_width(rank + 1)), data.dtype)
        mean[:, rank] = 1
        self.state = UserState(
            mean, aligned_zeros(mean.shape, data.dtype), np.zeros((3, data.n_cells), data.dtype)
        )
        self.counts = np.zeros((0, 0), data.dtype)
        mean[:, : start.mean.shape[1] - 1] = start.mean[:, :-1]
        self.state.cells[:, : start.cells.shape[1]] = start.cells
        return ()

    def sweep(self, shared: Shared) -> Sums:
        """Update the users; return the evidence on items, the users' moments, and the sums."""
        data, width = self.data, self.state.mean.shape[1]
        parts = self._accumulators(2 * data.n_items, width)
        moments = aligned_zeros((data.n_blocks, shared.rank + 1, width), data.dtype)
        sums = aligned_zeros((data.n_blocks, sweep.N_SWEEP_SUMS), np.float64)
        args = self.past, parts, moments, sums, lanes_of(parts)
        data.run(sweep.sweep, self.state, shared, *args)
        return drain(parts, data.n_rows), moments.sum(axis=0, dtype=np.float64), sums.sum(axis=0)
