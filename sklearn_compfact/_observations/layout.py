"""Rows grouped by user, in the form that the solvers' kernels read.

A cell is a (user, item) pair that occurs in some row. Kernels do the work that depends on the rank
once for each cell, and only constant work for each row.
"""

from typing import NamedTuple

import numpy as np

from .._engine.numba_internals import Kernel
from .._engine.stretches import owners
from .._engine.threads import run


class Choices(NamedTuple):
    """How rows make up choices. In such a row the first item won, with the choice's weight."""

    size: np.ndarray  # (n_rows,): these two are as in `Rows`
    share: np.ndarray
    widest: int  # the most rows that a choice has


class Layout(NamedTuple):
    """Each user's distinct pairs, in the order of their items, and then the rows of choices.

    Each user's last cells are the covariates, which have the codes after the items'.
    """

    row_start: np.ndarray  # (n_users + 1,): where each user's rows begin
    pair_stop: np.ndarray  # (n_users,): where each user's pairs end, and choices begin
    cell_start: np.ndarray  # (n_users + 1,): where each user's cells begin
    pairs: np.ndarray  # (2 n_rows,): each row's two cells, counted from the user's first
    mass: np.ndarray  # (2 n_rows,): the weight with which each of the two won
    delta: np.ndarray  # (n_rows, n_covariates): the first item's values less the second's
    cell_item: np.ndarray  # (n_cells,): ascending within a user
    blocks: np.ndarray  # (n_blocks, 2): ranges of users, each one task, the costliest first
    widest: int  # the most cells that a user has
    n_items: int
    choices: Choices | None = None

    @property
    def n_covariates(self) -> int:
        return self.delta.shape[1]

    @property
    def n_members(self) -> int:
        return self.n_items + self.n_covariates

    @property
    def n_users(self) -> int:
        return len(self.row_start) - 1

    @property
    def n_rows(self) -> int:
        return len(self.pairs) // 2

    @property
    def dtype(self) -> np.dtype:
        return self.mass.dtype

    def user_weight(self) -> np.ndarray:
        """The total weight of each user's rows."""
        return np.add.reduceat(self.mass, 2 * self.row_start[:-1]).astype(np.float64)

    def row_cells(self) -> np.ndarray:
        """Each row's two cells, numbered across all users. Shape (n_rows, 2)."""
        offsets = np.repeat(self.cell_start[:-1], np.diff(self.row_start))
        return self.pairs.reshape(-1, 2) + offsets[:, None]

    def has_cells(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """For each cell, whether it is a covariate's, or among these (user, item) pairs."""
        keys = user.astype(np.int64) * self.n_members + item
        keys = keys[np.diff(keys, prepend=-1) != 0]  # A click's rows come in a run.
        cells = owners(self.cell_start).astype(np.int64) * self.n_members + self.cell_item
        found, places = self.cell_item >= self.n_items, np.searchsorted(cells, keys)
        found[places[cells.take(places, mode="clip") == keys]] = True
        return found

    def with_mass(self, mass: np.ndarray) -> Layout:
        """The same pairs with other weights, given with shape (n_rows, 2)."""
        return self._replace(mass=mass.astype(self.dtype).ravel())

    def with_covariates(self, delta: np.ndarray) -> Layout:
        """The same rows with these covariates, for each of which every user gets a cell."""
        if not (n := delta.shape[1]):
            return self
        codes = np.tile(self.n_items + np.arange(n), self.n_users)
        return self._replace(
            cell_item=np.insert(self.cell_item, self.cell_start[1:].repeat(n), codes),
            cell_start=self.cell_start + n * np.arange(self.n_users + 1),
            widest=self.widest + n,
            delta=np.ascontiguousarray(delta, self.dtype),
        )

    def with_position(self, position: bool) -> Layout:
        """Plain pairs with the position as their one covariate, if its bias is fitted."""
        return self.with_covariates(np.ones((self.n_rows, int(position)), self.dtype))

    def run(self, kernel: Kernel, *args: object) -> None:
        """Run a kernel whose tasks are the blocks of users.

        One that reads `choices` takes them as an argument, which lets Numba compile them away.
        """
        run(kernel, len(self.blocks), self.n_rows, self._replace(choices=None), *args)
