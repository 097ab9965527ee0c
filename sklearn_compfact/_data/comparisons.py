"""Comparisons grouped by user, in the form that the kernels read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._engine.compiler import Kernel
from .._engine.lazy import cached_property
from .._engine.threads import PARALLEL_ROWS, run
from . import grouping
from .grouping import ChoiceRows, Layout
from .table import Table

# A user's fixed cost, in rows.
_USER_COST = 8


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where stretches of these sizes begin when laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def _blocks(row_start: np.ndarray, n_items: int) -> np.ndarray:
    """Cut the users into ranges of equal cost.

    Each block has item-sized accumulators of its own, and these are added up in order. The cuts
    depend on the data alone, which is why results do not depend on the number of threads.
    """
    cost = row_start + _USER_COST * np.arange(len(row_start))
    n_blocks = 1
    if row_start[-1] >= PARALLEL_ROWS:
        wanted = int(cost[-1]) // max(32 * n_items, 25_000)
        n_blocks = 1 << min(max(wanted.bit_length() - 1, 2), 8)
    if n_blocks == 1:
        return np.array([[0, len(row_start) - 1]])
    cuts = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], n_blocks + 1)))
    ranges = np.column_stack([cuts[:-1], cuts[1:]])
    return ranges[np.argsort(-np.diff(cost[cuts]), kind="stable")]


@dataclass(frozen=True)
class Comparisons:
    """The rows of a table in a canonical order, with repeated pairs merged."""

    layout: Layout
    n_items: int
    choices: ChoiceRows | None = None

    @property
    def n_covariates(self) -> int:
        return self.layout.delta.shape[1]

    @property
    def n_members(self) -> int:
        """The number of items and covariates."""
        return self.n_items + self.n_covariates

    @property
    def n_users(self) -> int:
        return len(self.layout.row_start) - 1

    @property
    def n_rows(self) -> int:
        return len(self.layout.pairs) // 2

    @property
    def n_cells(self) -> int:
        return len(self.layout.cell_item)

    @property
    def n_blocks(self) -> int:
        return len(self.layout.blocks)

    @property
    def dtype(self) -> np.dtype:
        return self.layout.mass.dtype

    @cached_property
    def user_weight(self) -> np.ndarray:
        """The total weight of each user's rows."""
        return np.add.reduceat(self.layout.mass, 2 * self.layout.row_start[:-1]).astype(np.float64)

    @property
    def weight(self) -> float:
        return float(self.user_weight.sum())

    def row_cells(self) -> np.ndarray:
        """Each row's two cells, numbered across all users. Shape (n_rows, 2)."""
        offsets = np.repeat(self.layout.cell_start[:-1], np.diff(self.layout.row_start))
        return self.layout.pairs.reshape(-1, 2) + offsets[:, None]

    def with_mass(self, mass: np.ndarray) -> "Comparisons":
        """The same pairs with other weights, given with shape (n_rows, 2)."""
        return replace(self, layout=self.layout._replace(mass=mass.astype(self.dtype).ravel()))

    def with_covariates(self, delta: np.ndarray) -> "Comparisons":
        """The same rows with these covariates, for each of which every user gets a cell."""
        layout, n_covariates = self.layout, delta.shape[1]
        if not n_covariates:
            return self
        codes = np.tile(self.n_items + np.arange(n_covariates), self.n_users)
        layout = layout._replace(
            cell_item=np.insert(
                layout.cell_item, layout.cell_start[1:].repeat(n_covariates), codes
            ),
            cell_start=layout.cell_start + n_covariates * np.arange(self.n_users + 1),
            widest=layout.widest + n_covariates,
            delta=np.ascontiguousarray(delta, self.dtype),
        )
        return replace(self, layout=layout)

    def run(self, kernel: Kernel, *args: Any) -> None:
        """Run a kernel whose tasks are the blocks of users."""
        run(kernel, self.n_blocks, self.n_rows, self.layout, *args)


def _sorted_by_user(table: Table, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_rows, n_users = len(table), len(table.users)
    n_parts = min(max(n_rows // (16 * n_users), 2), 16)
    counts = np.zeros((n_parts, n_users), dtype=np.uint32)
    run(grouping.count_users, n_parts, n_rows, table.user, counts)
    row_start = starts_of(counts.sum(axis=0, dtype=np.int64))
    cursors = np.cumsum(counts, axis=0, dtype=np.uint32) - counts + row_start[:-1].astype(np.uint32)
    pairs, mass = np.empty(2 * n_rows, dtype=np.uint32), np.empty(2 * n_rows, dtype=dtype)
    numbers = (
        np.empty(0) if column is None else np.require(column, requirements=["C", "W", "A"])
        for column in (table.outcome, table.weight)
    )
    args = table.user, table.first, table.second, *numbers, cursors, pairs, mass
    run(grouping.scatter, n_parts, n_rows, *args)
    return row_start, pairs, mass


def _packed(values: np.ndarray, old_start: np.ndarray, new_start: np.ndarray) -> np.ndarray:
    words = values.itemsize // 4  # One compilation serves every type.
    if new_start[-1] < old_start[-1]:
        grouping.close_gaps(values.view(np.uint32), old_start * words, new_start * words)
    kept = values[: new_start[-1]]
    return kept if 2 * len(kept) > len(values) else kept.copy()


def arranged(
    row_start: np.ndarray,
    pairs: np.ndarray,
    mass: np.ndarray,
    n_items: int,
    rules: tuple[bool, bool, bool],
) -> Comparisons:
    """Find the cells of flat rows that are sorted by user. See `grouping.arrange` for `rules`."""
    n_rows = np.diff(row_start)
    room = starts_of(np.minimum(2 * n_rows, n_items))
    cell_item, no_delta = np.empty(room[-1], dtype=np.uint32), np.empty((0, 0), mass.dtype)
    blocks = _blocks(row_start, n_items)
    loose = Layout(
        row_start, room, pairs, mass, cell_item, blocks, int(n_rows.max()), no_delta, row_start[1:]
    )
    sizes = np.empty((2, len(n_rows)), dtype=np.int64)
    Comparisons(loose, n_items).run(grouping.arrange, n_items, rules, sizes)
    merged_start, cell_start = starts_of(sizes[0]), starts_of(sizes[1])
    layout = Layout(
        merged_start,
        cell_start,
        _packed(pairs, 2 * row_start, 2 * merged_start),
        _packed(mass, 2 * row_start, 2 * merged_start),
        _packed(cell_item, room, cell_start),
        _blocks(merged_start, n_items),
        int(sizes[1].max()),
        np.empty((merged_start[-1], 0), mass.dtype),
        merged_start[1:],
    )
    return Comparisons(layout, n_items)


def group_by_user(table: Table, dtype: Any, ordered: bool = False) -> Comparisons:
    """Arrange rows as plain pairs. `ordered` keeps (a, b) apart from (b, a)."""
    has_mass = table.outcome is not None or table.weight is not None
    return arranged(*_sorted_by_user(table, dtype), len(table.items), (has_mass, ordered, True))


def item_groups(n_items: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Label each item with the lowest code that a chain of comparisons links it to."""
    labels = np.arange(n_items, dtype=np.int32)
    grouping.join_items(labels, first, second)
    return labels


def group_sizes(labels: np.ndarray) -> list[int]:
    """The sizes of the linked groups of items, largest first."""
    sizes = np.bincount(labels)
    return sorted(sizes[sizes > 0].tolist(), reverse=True)
