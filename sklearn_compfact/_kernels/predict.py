"""Utilities and margins of a fitted model.

A table has shape (n + 1, 2, n_columns): each row's means, then its variances. The last row
stands for an unseen user or item, so that the code -1 finds it.
"""

from typing import Any

import numpy as np
from numba import prange

from .compiler import driver, formula, kernel, step
from .threads import ROWS_PER_TASK, claimed

_BATCH = 64


@step
def find_cells(
    cell_start: np.ndarray,
    cell_item: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    cells: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Put the cell of each (user, item) in `cells`, or -1 if there is none.

    The binary searches advance in step, so that their cache misses overlap.
    """
    longest = 0
    for t in range(len(users)):
        user = np.uint32(max(users[t], 0))
        cells[t], sizes[t] = cell_start[user], cell_start[user + 1] - cell_start[user]
        longest = max(longest, sizes[t])
    while longest > 1:
        longest -= longest // 2
        for t in range(len(users)):
            half = sizes[t] >> 1
            cells[t] += half * (cell_item[np.uint64(cells[t] + half)] <= items[t])
            sizes[t] -= half
    for t in range(len(users)):
        found = (users[t] >= 0) & (cell_item[np.uint64(cells[t])] == items[t])
        cells[t] = cells[t] if found else -1


@kernel
def match_cells(
    cell_start: np.ndarray, cell_item: np.ndarray, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """`find_cells` for any number of pairs."""
    cells, sizes = np.empty(len(users), np.int64), np.empty(_BATCH, np.int64)
    for t in range(0, len(users), _BATCH):
        stop = t + _BATCH
        find_cells(cell_start, cell_item, users[t:stop], items[t:stop], cells[t:stop], sizes)
    return cells


@formula
def with_quirk(fit: Any, cells: np.ndarray, cell: int, quirk_variance: float) -> tuple[Any, Any]:
    """A cell's utility, and the share of its prior variance that its comparisons leave."""
    if cell < 0:
        return np.float64(fit), 1.0
    free = 1 / (1 + quirk_variance * cells[1, cell])
    return fit + (1 - free) * (cells[0, cell] - fit), free


@step
def _predict_row(
    user: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    cells: np.ndarray,
    found: tuple[int, int],
    s2: float,
    paired: bool,
) -> tuple[float, float]:
    real = user.dtype.type
    fit = other_fit = from_item = from_other = from_user = real(0)
    for k in range(user.shape[1]):
        mean, variance = user[0, k], user[1, k]
        fit += mean * first[0, k]
        other_fit += mean * second[0, k]
        from_item += (mean * mean + variance) * first[1, k]
        from_other += (mean * mean + variance) * second[1, k]
        from_user += variance * (first[0, k] - second[0, k]) ** 2
    if not paired:  # `second` is then the unseen item, whose mean is zero.
        from_other = real(0)
    utility, free = with_quirk(fit, cells, found[0], s2)
    other, other_free = with_quirk(other_fit, cells, found[1], s2) if paired else (0.0, 0.0)
    if found[0] >= 0 and (found[1] >= 0 or not paired):
        # The fit kept the variance of seen cells, which it took from the user's full covariance.
        from_user, from_item, from_other = real(0), cells[2, found[0]], cells[2, found[int(paired)]]
    spread = (free * free * from_item + free * s2) + (other_free**2 * from_other + other_free * s2)
    return utility - other, from_user + spread


@kernel
def predict(
    queue: np.ndarray,
    user_table: np.ndarray,
    item_table: np.ndarray,
    cell_start: np.ndarray,
    cell_item: np.ndarray,
    cells: np.ndarray,
    quirk_variance: float,
    user: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
) -> None:
    """The mean and variance of each margin, or of each utility if `second` is empty."""
    found, paired = np.empty((3, _BATCH), np.int64), len(second) > 0
    for task in claimed(queue):
        for start in range(
            task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(user)), _BATCH
        ):
            _predict_batch(
                (user_table, item_table),
                (cell_start, cell_item, cells),
                quirk_variance,
                (user, first, second if paired else first),
                start,
                paired,
                found,
                out,
            )


@step
def _predict_batch(
    tables: tuple[Any, Any],
    seen: tuple[Any, Any, Any],
    s2: float,
    codes: tuple[Any, Any, Any],
    start: int,
    paired: bool,
    found: np.ndarray,
    out: np.ndarray,
) -> None:
    (user_table, item_table), (cell_start, cell_item, cells) = tables, seen
    stop = start + _BATCH
    user, first, second = codes[0][start:stop], codes[1][start:stop], codes[2][start:stop]
    for t in range(len(user)):
        found[0, t] = found[1, t] = -1
    if cells.shape[1]:
        for side in range(1 + paired):
            items = codes[1 + side][start:stop]
            find_cells(cell_start, cell_item, user, items, found[side], found[2])
    for t in range(len(user)):
        taste, one = user_table[user[t]], item_table[first[t]]
        other = item_table[second[t] if paired else -1]
        pair = found[0, t], found[1, t]
        mean, variance = _predict_row(taste, one, other, cells, pair, s2, paired)
        # Reordered sums need not cancel exactly, and an item must tie with itself.
        out[0, start + t] = 0 if paired and first[t] == second[t] else mean
        out[1, start + t] = variance


@driver
def predict_in_parallel(n_threads: int, *args: Any) -> None:
    for _ in prange(n_threads):
        predict(*args)
