"""Sorting comparisons by user, and finding each user's cells.

A cell is a (user, item) pair that occurs in some comparison. Kernels do the work that depends on
the rank once for each cell, and only constant work for each comparison.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._engine.compiler import kernel, step
from .._engine.threads import claimed


class Layout(NamedTuple):
    """Comparisons by user: distinct pairs in order of their items, then the rows of choices.

    Each user's last cells are the covariates, which have the codes after the items'.
    """

    row_start: np.ndarray  # (n_users + 1,): where each user's rows begin
    cell_start: np.ndarray  # (n_users + 1,): where each user's cells begin
    pairs: np.ndarray  # (2 n_rows,): each row's two cells, counted from the user's first
    mass: np.ndarray  # (2 n_rows,): the weight with which each of the two won
    cell_item: np.ndarray  # (n_cells,): ascending within a user
    blocks: np.ndarray  # (n_blocks, 2): ranges of users, each one task, the costliest first
    widest: int  # the most cells that a user has
    delta: np.ndarray  # (n_rows, n_covariates): the first item's values less the second's
    pair_stop: np.ndarray  # (n_users,): where each user's pairs end, and choices begin


class ChoiceRows(NamedTuple):
    """How rows make up choices. In such a row the first item won, with the choice's weight."""

    size: np.ndarray  # (n_rows,): the number of rows in the choice that begins here
    share: np.ndarray  # (n_rows,): how much the loser counts: 1, or a half if it tied
    widest: int  # the most rows that a choice has


@kernel
def count_users(queue: np.ndarray, user: np.ndarray, counts: np.ndarray) -> None:
    """Count each user's rows in each of ``len(counts)`` equal parts of the table."""
    for part in claimed(queue):
        mine = counts[part]
        for row in range(part * len(user) // len(counts), (part + 1) * len(user) // len(counts)):
            mine[user[row]] += 1


@kernel
def scatter(
    queue: np.ndarray,
    user: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    cursors: np.ndarray,
    pairs: np.ndarray,
    mass: np.ndarray,
) -> None:
    """Move each row to its user's next place. An empty `outcome` or `weight` means all ones."""
    for part in claimed(queue):
        mine = cursors[part]
        for row in range(part * len(user) // len(cursors), (part + 1) * len(user) // len(cursors)):
            place = 2 * np.int64(mine[user[row]])
            mine[user[row]] += 1
            pairs[place], pairs[place + 1] = first[row], second[row]
            if len(outcome) or len(weight):
                won = outcome[row] if len(outcome) else 1.0
                times = weight[row] if len(weight) else 1.0
                mass[place], mass[place + 1] = times * won, times * (1 - won)


@step
def _number_cells(
    pairs: np.ndarray, marks: np.ndarray, cell_of: np.ndarray, out: np.ndarray
) -> int:
    """List one user's items in order, and put their positions in place of them in `pairs`.

    `marks` is a bitmap of items under two levels of summaries, which sorts without comparing
    and skips the empty stretches of a large catalogue. It is left all zero, as it came.
    """
    one = np.uint64(1)
    for item in pairs:
        marks[0, item >> 6] |= one << np.uint64(item & 63)
        marks[1, item >> 12] |= one << np.uint64((item >> 6) & 63)
        marks[2, item >> 18] |= one << np.uint64((item >> 12) & 63)
    n_cells = 0
    for top in range((len(cell_of) >> 18) + 1):
        while marks[2, top]:
            middle = top * 64 + np.int64(trailing_zeros(marks[2, top]))
            marks[2, top] &= marks[2, top] - one
            while marks[1, middle]:
                low = middle * 64 + np.int64(trailing_zeros(marks[1, middle]))
                marks[1, middle] &= marks[1, middle] - one
                word, marks[0, low] = marks[0, low], 0
                while word:
                    out[n_cells] = low * 64 + np.int64(trailing_zeros(word))
                    cell_of[out[n_cells]] = n_cells
                    n_cells += 1
                    word &= word - one
    for t in range(len(pairs)):
        pairs[t] = cell_of[pairs[t]]
    return n_cells


@step
def _sort_rows(
    side: int, starts: np.ndarray, source: tuple[Any, Any], target: tuple[Any, Any]
) -> None:
    """A stable counting sort of (pairs, mass) by the cell on one side."""
    (pairs, mass), (sorted_pairs, sorted_mass) = source, target
    for cell in range(len(starts)):
        starts[cell] = 0
    for t in range(len(pairs) // 2):
        starts[pairs[2 * t + side]] += 2
    place = 0
    for cell in range(len(starts)):
        starts[cell], place = place, place + starts[cell]
    for t in range(len(pairs) // 2):
        to = starts[pairs[2 * t + side]]
        starts[pairs[2 * t + side]] += 2
        sorted_pairs[to], sorted_pairs[to + 1] = pairs[2 * t], pairs[2 * t + 1]
        sorted_mass[to], sorted_mass[to + 1] = mass[2 * t], mass[2 * t + 1]


@step
def _orient(pairs: np.ndarray, mass: np.ndarray, has_mass: bool, ordered: bool) -> None:
    """Put the lower cell first, unless the position matters."""
    real = mass.dtype.type
    for t in range(len(pairs) // 2):
        first, second = pairs[2 * t], pairs[2 * t + 1]
        wins, losses = (mass[2 * t], mass[2 * t + 1]) if has_mass else (real(1), real(0))
        swap = np.int64((first > second) & (not ordered))
        pairs[2 * t + swap], pairs[2 * t + 1 - swap] = first, second
        mass[2 * t + swap], mass[2 * t + 1 - swap] = wins, losses


@step
def _merge_repeats(pairs: np.ndarray, mass: np.ndarray) -> int:
    kept, wins, losses = -1, 0.0, 0.0
    for t in range(len(pairs) // 2):
        if kept < 0 or pairs[2 * t] != pairs[2 * kept] or pairs[2 * t + 1] != pairs[2 * kept + 1]:
            kept, wins, losses = kept + 1, 0.0, 0.0
        wins, losses = wins + mass[2 * t], losses + mass[2 * t + 1]
        pairs[2 * kept], pairs[2 * kept + 1] = pairs[2 * t], pairs[2 * t + 1]
        mass[2 * kept], mass[2 * kept + 1] = wins, losses
    return kept + 1


@step
def _arrange_user(
    user: int, layout: Layout, rules: tuple[bool, bool, bool], scratch: tuple[Any, ...]
) -> tuple[int, int]:
    has_mass, ordered, merge = rules
    marks, cell_of, starts, spare_pairs, spare_mass = scratch
    start, stop = 2 * layout.row_start[user], 2 * layout.row_start[user + 1]
    pairs, mass = layout.pairs[start:stop], layout.mass[start:stop]
    spare = spare_pairs[: stop - start], spare_mass[: stop - start]
    n_cells = _number_cells(pairs, marks, cell_of, layout.cell_item[layout.cell_start[user] :])
    if not merge:
        return len(pairs) // 2, n_cells
    _orient(pairs, mass, has_mass, ordered)
    _sort_rows(np.int64(1), starts[:n_cells], (pairs, mass), spare)
    _sort_rows(np.int64(0), starts[:n_cells], spare, (pairs, mass))
    return _merge_repeats(pairs, mass), n_cells


@kernel
def arrange(
    queue: np.ndarray,
    layout: Layout,
    n_items: int,
    rules: tuple[bool, bool, bool],
    sizes: np.ndarray,
) -> None:
    """Give each user's rows their canonical form in place, and report the rows and cells left.

    On entry `pairs` holds items, and `widest` is the most rows that a user has. `rules` says
    whether `mass` is filled, whether sides matter, and whether to sort and merge the rows.
    """
    scratch = (
        np.zeros((3, (n_items >> 6) + 1), np.uint64),
        np.empty(n_items, np.uint32),
        np.empty(n_items, np.uint32),
        np.empty(2 * layout.widest, np.uint32),
        np.empty(2 * layout.widest, layout.mass.dtype),
    )
    for block in claimed(queue):
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            sizes[0, user], sizes[1, user] = _arrange_user(user, layout, rules, scratch)


@kernel
def close_gaps(values: np.ndarray, old_start: np.ndarray, new_start: np.ndarray) -> None:
    """Move each user's stretch of `values` down to its new start."""
    for user in range(len(new_start) - 1):
        source, target = values[old_start[user] :], values[new_start[user] : new_start[user + 1]]
        for t in range(len(target)):
            target[t] = source[t]


@step
def _root(parent: np.ndarray, item: int) -> int:
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@kernel
def join_items(parent: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Union-find: starting from ``parent = arange(n)``, label each item with its group's least."""
    n_groups = len(parent)
    for row in range(len(first)):
        one, other = _root(parent, first[row]), _root(parent, second[row])
        if one != other:
            parent[max(one, other)] = min(one, other)
            n_groups -= 1
            if n_groups == 1:
                break
    for item in range(len(parent)):
        parent[item] = parent[parent[item]]
