"""The paper's loss and its gradient, and the two projections of its Algorithm 1."""

from typing import Any

import numpy as np

from ..._engine.compiler import kernel, step
from ..._engine.simd import Lanes, add_to, load, number, prefetch, set_number, store, total, zeros
from ..._engine.threads import claimed, rows_of
from ..._likelihoods.links import LOGISTIC, PROBIT, cross_entropy
from ..._observations.layout import Layout
from ..._typing import Float

_AHEAD = 6
# Rows are worked in batches that stay in the first-level cache.
_BATCH = 256
# What the kernel adds up: the loss, and its two derivatives in the position bias.
LOSS, POSITION_SLOPE, POSITION_CURVATURE = range(3)


@step
def _evaluate(link: int, batch: np.ndarray, mass: np.ndarray, size: int) -> tuple[Float, ...]:
    """Overwrite margins with slopes, put curvatures after them, and sum those and the losses."""
    real = batch.dtype.type
    loss = slopes = curvatures = real(0)
    for t in range(size):
        wins, losses = number(mass, 2 * t), number(mass, 2 * t + 1)
        value, slope, curvature = cross_entropy(link, number(batch, t), wins, losses)
        # Far on the wrong side the curvature vanishes, and a preconditioned step would fly off.
        curvature = max(curvature, abs(slope) * real(1 / 16))
        set_number(batch, t, slope)
        set_number(batch, _BATCH + t, curvature)
        loss += value
        slopes += slope
        curvatures += curvature
    return loss, slopes, curvatures


@step
def _compare(
    link: int,
    layout: Layout,
    user: int,
    position_bias: Float,
    work: np.ndarray,
    batch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """From the fits of a user's cells in ``work[0]``, add up their slopes and curvatures below."""
    fit, slope, curvature, stop = work[0], work[1], work[2], layout.row_start[user + 1]
    for start in range(layout.row_start[user], stop, _BATCH):
        size = min(_BATCH, stop - start)
        pairs, mass = layout.pairs[2 * start :], layout.mass[2 * start :]
        for t in range(size):
            batch[t] = fit[pairs[2 * t]] - fit[pairs[2 * t + 1]] + position_bias
        if link == PROBIT:
            totals = _evaluate(np.int64(PROBIT), batch, mass, size)
        else:
            totals = _evaluate(np.int64(LOGISTIC), batch, mass, size)
        for t in range(size):
            first, second = pairs[2 * t], pairs[2 * t + 1]
            pull, bend = batch[t], batch[_BATCH + t]
            slope[first] += pull
            curvature[first] += bend
            slope[second] -= pull
            curvature[second] += bend
        for k in range(len(totals)):
            sums[k] += totals[k]


@step
def _user_gradient(
    user: int,
    layout: Layout,
    model: tuple[Any, ...],
    with_curvature: bool,
    out: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
    lanes: Lanes,
) -> None:
    (link, position_bias, users, items), (work, batch) = model, scratch
    user_slope, item_slope, user_curvature, item_curvature, sums = out
    seen = layout.cell_item[layout.cell_start[user] : layout.cell_start[user + 1]]
    fit, slope, curvature = work[0], work[1], work[2]
    taste = load(users, user, lanes)
    for c in range(len(seen)):
        if c + _AHEAD < len(seen):
            prefetch(items, seen[c + _AHEAD], lanes)
        fit[c] = total(load(items, seen[c], lanes) * taste)
        slope[c] = curvature[c] = 0
    _compare(link, layout, user, users.dtype.type(position_bias), work, batch, sums)
    mine = zeros(users, lanes)
    for c in range(len(seen)):
        if c + _AHEAD < len(seen):
            prefetch(item_slope, seen[c + _AHEAD], lanes)
        mine += load(items, seen[c], lanes) * slope[c]
        add_to(item_slope, seen[c], taste * slope[c])
    store(user_slope, user, mine)
    if with_curvature:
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
    model: tuple[int, float, np.ndarray, np.ndarray],
    with_curvature: bool,
    out: tuple[np.ndarray, ...],
    lanes: Lanes,
) -> None:
    """The summed loss and its gradient, and perhaps an estimate of each coordinate's curvature.

    `model` is the link, the position bias, the users and the items. In `out`, the items' parts and
    the sums come by block.
    """
    user_slope, item_slope, user_curvature, item_curvature, sums = out
    scratch = np.zeros((3, layout.widest), model[2].dtype), np.empty(2 * _BATCH, model[2].dtype)
    for block in claimed(queue):
        mine = user_slope, item_slope[block], user_curvature, item_curvature[block], sums[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            _user_gradient(user, layout, model, with_curvature, mine, scratch, lanes)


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
