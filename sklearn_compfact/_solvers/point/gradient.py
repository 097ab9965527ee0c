"""The paper's loss and its gradient, and the two projections of its Algorithm 1."""

from typing import Any

import numpy as np

from ..._data.grouping import Layout
from ..._engine.compiler import kernel, step
from ..._engine.rows import Lanes, add_to, load, prefetch, store, total, zeros
from ..._engine.threads import claimed, rows_of
from ..._likelihoods.links import BATCH, compare

_AHEAD = 6


@step
def _user_gradient(
    user: int,
    layout: Layout,
    link: int,
    position_bias: Any,
    factors: tuple[Any, Any],
    out: tuple[Any, ...],
    scratch: tuple[Any, Any],
    lanes: Lanes,
) -> None:
    (users, items), (work, batch) = factors, scratch
    user_slope, item_slope, user_curvature, item_curvature, sums = out
    seen = layout.cell_item[layout.cell_start[user] : layout.cell_start[user + 1]]
    fit, slope, curvature = work[0], work[2], work[3]
    taste = load(users, user, lanes)
    for c in range(len(seen)):
        if c + _AHEAD < len(seen):
            prefetch(items, seen[c + _AHEAD], lanes)
        fit[c] = total(load(items, seen[c], lanes) * taste)
        slope[c] = curvature[c] = 0
    compare(link, layout, user, position_bias, (fit, work[1], slope, curvature), batch, sums)
    mine = zeros(users, lanes)
    for c in range(len(seen)):
        if c + _AHEAD < len(seen):
            prefetch(item_slope, seen[c + _AHEAD], lanes)
        mine += load(items, seen[c], lanes) * slope[c]
        add_to(item_slope, seen[c], taste * slope[c])
    store(user_slope, user, mine)
    if len(user_curvature):
        mine = zeros(users, lanes)
        for c in range(len(seen)):
            row = load(items, seen[c], lanes)
            mine += row * row * curvature[c]
            add_to(item_curvature, seen[c], taste * taste * curvature[c])
        store(user_curvature, user, mine)


@kernel
def gradient(
    queue: np.ndarray,
    layout: Layout,
    link: int,
    position_bias: float,
    users: np.ndarray,
    items: np.ndarray,
    user_slope: np.ndarray,
    item_slope: np.ndarray,
    user_curvature: np.ndarray,
    item_curvature: np.ndarray,
    sums: np.ndarray,
    lanes: Lanes,
) -> None:
    """The summed loss and its gradient; the item parts and `sums` come by block.

    Unless `user_curvature` is empty, it also estimates the curvature along each coordinate.
    """
    scratch = np.zeros((4, layout.widest), users.dtype), np.empty(2 * BATCH, users.dtype)
    bias = users.dtype.type(position_bias)
    for block in claimed(queue):
        out = user_slope, item_slope[block], user_curvature, item_curvature[block], sums[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            _user_gradient(user, layout, link, bias, (users, items), out, scratch, lanes)


@kernel
def clip_rows(queue: np.ndarray, factors: np.ndarray, rank: int, radius: float) -> None:
    """P_C: shorten each row whose first `rank` entries are longer than `radius`."""
    for task in claimed(queue):
        for row in range(*rows_of(task, len(factors))):
            square = 0.0
            for k in range(rank):
                square += np.float64(factors[row, k]) ** 2
            if square > radius * radius:
                for k in range(rank):
                    factors[row, k] *= radius / np.sqrt(square)


@kernel
def centre_rows(factors: np.ndarray, lanes: Lanes) -> None:
    """P_H: subtract the mean row."""
    mean = zeros(factors, lanes)
    for row in range(len(factors)):
        mean += load(factors, row, lanes)
    for row in range(len(factors)):
        add_to(factors, row, mean * (-1 / len(factors)))
