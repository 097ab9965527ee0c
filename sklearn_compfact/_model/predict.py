"""Utilities and margins of a fitted model.

A table has shape (n + 1, 2, width): each row's means, then its variances. The last row stands
for an unseen user or item, which has the code -1.
"""

from typing import Any

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.rows import Lanes, load, prefetch, total
from .._engine.threads import claimed, rows_of

# A quirk counts once its cell's comparisons remove this share of its prior variance.
LEAST_QUIRK_SHARE = 0.01
_BATCH = 64


@step
def _find_cells(
    cell_start: np.ndarray,
    cell_item: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    cells: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Put the cell of each (user, item) in `cells`, or -1 if there is none.

    The binary searches advance in step, so that their cache misses overlap.
    """
    rows, lows, sizes = scratch[0], scratch[1], scratch[2]
    n_searches = longest = 0
    for t in range(len(users)):
        user = np.uint32(max(users[t], 0))
        size = (cell_start[user + 1] - cell_start[user]) * (users[t] >= 0)
        rows[n_searches], lows[n_searches], sizes[n_searches] = t, cell_start[user], size
        n_searches += size > 0
        cells[t], longest = -1, max(longest, size)
    while longest > 1:
        longest -= longest // 2
        for k in range(n_searches):
            half = sizes[k] >> 1
            lows[k] += half * (cell_item[np.uint64(lows[k] + half)] <= items[np.uint64(rows[k])])
            sizes[k] -= half
    for k in range(n_searches):
        row = np.uint64(rows[k])
        cells[row] = lows[k] if cell_item[np.uint64(lows[k])] == items[row] else -1


@kernel
def match_cells(
    cell_start: np.ndarray, cell_item: np.ndarray, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """The cell of each (user, item), or -1."""
    cells, scratch = np.empty(len(users), np.int64), np.empty((3, _BATCH), np.int64)
    for t in range(0, len(users), _BATCH):
        stop = t + _BATCH
        _find_cells(cell_start, cell_item, users[t:stop], items[t:stop], cells[t:stop], scratch)
    return cells


@step
def with_quirk(fit: Any, quirks: np.ndarray, cell: int) -> tuple[Any, Any]:
    """A utility, and the share of its prior variance that its cell's comparisons leave.

    A row of `quirks` holds the cell's target, that share, and the variance of its fit.
    """
    if cell < 0:
        return np.float64(fit), 1.0
    free = np.float64(quirks[cell, 1])
    return fit + (1 - free) * (quirks[cell, 0] - fit), free


@step
def _place(table: np.ndarray, code: int) -> int:
    return 2 * (code if code >= 0 else len(table) - 1)


@step
def _predict_batch(
    tables: tuple[Any, Any],
    seen: tuple[Any, Any, Any],
    constants: tuple[float, float, float],
    codes: tuple[Any, Any, Any],
    start: int,
    found: np.ndarray,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    (users, items), (cell_start, cell_item, quirks) = tables, seen
    (s2, position_bias, flattening), stop = constants, start + _BATCH
    user, first, second = codes[0][start:stop], codes[1][start:stop], codes[2][start:stop]
    for t in range(len(user)):
        prefetch(users, _place(users, user[t]), lanes)
        prefetch(users, _place(users, user[t]) + 1, lanes)
    _find_cells(cell_start, cell_item, user, first, found[0], found[2:])
    if len(second):
        _find_cells(cell_start, cell_item, user, second, found[1], found[2:])
    for t in range(len(user)):
        u, i, cell = _place(users, user[t]), _place(items, first[t]), found[0, t]
        taste, doubt, item = load(users, u, lanes), load(users, u + 1, lanes), load(items, i, lanes)
        square = taste * taste + doubt
        utility, free = with_quirk(total(taste * item), quirks, cell)
        from_items = load(items, i + 1, lanes) * (free * free)
        if not len(second):
            variance = total(doubt * item * item + square * from_items)
            if cell >= 0:
                variance += (1 - free) * (free * free * quirks[cell, 2] - variance)
            out[0, start + t], out[1, start + t] = utility, np.sqrt(variance + free * s2)
            continue
        j, other_cell = _place(items, second[t]), found[1, t]
        other = load(items, j, lanes)
        other_utility, other_free = with_quirk(total(taste * other), quirks, other_cell)
        from_items += load(items, j + 1, lanes) * (other_free * other_free)
        variance = total(doubt * (item - other) * (item - other) + square * from_items)
        if cell >= 0 and other_cell >= 0:
            # The cells' own variances come from the user's full covariance, of which the table
            # has only the diagonal. That matters as far as the cells have been observed.
            own = free**2 * quirks[cell, 2] + other_free**2 * quirks[other_cell, 2]
            variance += (1 - max(free, other_free)) * (own - variance)
        margin = position_bias + (utility - other_utility if i != j else 0.0)
        out[0, start + t] = margin / np.sqrt(1 + flattening * (variance + (free + other_free) * s2))


@kernel
def predict(
    queue: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    cell_start: np.ndarray,
    cell_item: np.ndarray,
    quirks: np.ndarray,
    quirk_variance: float,
    position_bias: float,
    flattening: float,
    user: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    """Each margin, flattened by its variance, in ``out[0]``.

    If `second` is empty: each utility there, and its standard deviation in ``out[1]``.
    """
    tables, seen, codes = (users, items), (cell_start, cell_item, quirks), (user, first, second)
    constants, found = (quirk_variance, position_bias, flattening), np.empty((5, _BATCH), np.int64)
    for task in claimed(queue):
        start, stop = rows_of(task, len(user))
        for row in range(start, stop, _BATCH):
            _predict_batch(tables, seen, constants, codes, row, found, out, lanes)
