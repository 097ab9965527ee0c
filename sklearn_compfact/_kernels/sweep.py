"""One variational sweep over the users.

A utility is ``x = f + e``: the factors' fit ``f`` plus a quirk ``e`` of variance ``s2``. Each
cell sums up its comparisons as one Gaussian observation of ``x``, with a `target` and a
`curvature` ``h``. Seen from ``f``, that observation has precision ``q = h / (1 + s2 h)``.

Comparisons say nothing about a shift of all of one user's utilities, so each user has a free
intercept. Without it, the dense pairs that come from ratings would pin that shift, and the fit
would chase it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from .compiler import driver, kernel, step
from .dense import combine
from .elementary import logarithm
from .grouping import Layout
from .links import BATCH, BLURRED, N_SUMS, compare
from .rows import LANES, Lanes, add_to, load, prefetch, store, total, width_of, zeros
from .threads import claimed

# What a sweep adds up, after the sums of `compare`: the users' and quirks' divergence from their
# priors, then twice the score and twice the information of the quirk variance.
DIVERGENCE, QUIRK_SCORE, QUIRK_INFORMATION = range(N_SUMS, N_SUMS + 3)
N_SWEEP_SUMS = N_SUMS + 3
# Keeps a decided cell's precision clear of zero, which the kernel divides by.
_LEAST_CURVATURE = 1e-12
_AHEAD = 8


class UserState(NamedTuple):
    """What is believed about some users. A sweep updates it in place."""

    mean: np.ndarray  # (n_users, width): the factors, then a 1 for the item bias
    variance: np.ndarray  # (n_users, width)
    cells: np.ndarray  # (3, n_cells): target, curvature, and the variance of the fit


class Shared(NamedTuple):
    """What a sweep holds fixed."""

    item_mean: np.ndarray  # (n_items, width): the factors, then the bias
    item_variance: np.ndarray  # (n_items, width)
    rank: int
    link: int
    quirk_variance: float
    position_bias: float
    rebase: np.ndarray  # (n_columns, width): takes the users to the items' present basis
    rescale: float  # by how much all utilities grew since the last sweep
    pace: float  # the share of a Newton step that the quirks take
    stride: float = 1.0  # the share that the factors take
    user_precision: float = 1.0
    doubt: float = 1.0  # 1 to average over the uncertainty in the factors, 0 to ignore it


@step
def _predict_cells(shared: Shared, cells: tuple[Any, ...], work: np.ndarray) -> Any:
    """From each cell's fit and last observation, find the mean and variance of its utility."""
    real = work.dtype.type
    target, curvature, spread = cells
    mean, variance, slope, bend, fit, pull = work[0], work[1], work[2], work[3], work[4], work[5]
    s2, scale = real(shared.quirk_variance), real(shared.rescale)
    shift = weight = divergence = real(0)
    for c in range(len(target)):
        h = curvature[c] / (scale * scale)
        pull[c] = h / (real(1) + s2 * h)
        shift += pull[c] * (target[c] * scale - fit[c])
        weight += pull[c]
        divergence += logarithm(real(1) + s2 * h) - s2 * pull[c]
    shift /= weight + real(_LEAST_CURVATURE)
    divergence *= real(1 - 1 / len(target))
    for c in range(len(target)):
        share, uncertainty = s2 * pull[c], spread[c] * scale * scale
        variance[c] = (real(1) - share) * ((real(1) - share) * uncertainty + s2)
        divergence += share * pull[c] * uncertainty
        pull[c] *= target[c] * scale - fit[c] - shift
    for c in range(len(target)):
        mean[c] = fit[c] + s2 * pull[c]
        slope[c] = bend[c] = 0
        divergence += s2 * pull[c] * pull[c]
    return divergence * real(0.5)


@step
def _recall(target: np.ndarray, curvature: np.ndarray, work: np.ndarray) -> None:
    """Add the observations that remain of comparisons no longer at hand."""
    mean, slope, bend = work[0], work[2], work[3]
    shift = weight = 0.0
    for c in range(len(target)):
        shift += curvature[c] * (mean[c] - target[c])
        weight += curvature[c]
    for c in range(len(target)):
        slope[c] += curvature[c] * (mean[c] - target[c] - shift / (weight + _LEAST_CURVATURE))
        bend[c] += curvature[c] * (1 - 1 / len(target))


@step
def _observe(shared: Shared, curvature: np.ndarray, work: np.ndarray) -> Any:
    """Turn slopes and curvatures into the force and the precision that act on each fit."""
    real = work.dtype.type
    force, precision, pull = work[2], work[3], work[5]
    s2, n = real(shared.quirk_variance), len(curvature)
    # The intercept takes one of n degrees of freedom. Giving it back makes the precision exact
    # for a single pair and for all pairs.
    boost = real(n / max(n - 1, 1))
    shrink = real(shared.rescale**-2)
    forces = precisions = real(0)
    for c in range(n):
        h = precision[c] * boost + real(_LEAST_CURVATURE)
        # A curvature that fell at once would free the cell, which would raise it again.
        blend = h + (curvature[c] * shrink - h) * real(0.7)
        h = h if h > blend else blend
        free = real(1) / (real(1) + s2 * h)
        curvature[c], precision[c] = h, h * free
        force[c] = (h * s2 * pull[c] - force[c]) * free
        forces += force[c]
        precisions += precision[c]
    for c in range(n):
        force[c] -= precision[c] * (forces / precisions)
    return precisions


@step
def _outer_sums(rows: np.ndarray, weights: np.ndarray, out: np.ndarray, n: int, lanes: Lanes) -> None:
    """The first `n` rows of ``rows.T @ diag(weights) @ rows``, four at a time in registers."""
    for k in range(0, n, 4):
        first = second = third = fourth = zeros(rows, lanes)
        at = np.uint64(k)
        for c in range(len(weights)):
            row = load(rows, c, lanes) * weights[c]
            first += row * rows[at]
            second += row * rows[at + np.uint64(1)]
            third += row * rows[at + np.uint64(2)]
            fourth += row * rows[at + np.uint64(3)]
            at += width_of(lanes)
        store(out, k, first)
        store(out, k + 1, second)
        store(out, k + 2, third)
        store(out, k + 3, fourth)


@step
def _invert(
    matrix: np.ndarray, ridge: np.ndarray, inverse: np.ndarray, n: int, lanes: Lanes
) -> Any:
    """Invert ``matrix + diag(ridge)`` by Gauss-Jordan elimination; return its log-determinant."""
    real = matrix.dtype.type
    for k in range(n):
        store(inverse, k, zeros(matrix, lanes))
        inverse[k, k] = 1
        # Under huge weights, rounding alone could make the matrix indefinite.
        matrix[k, k] += ridge[k] + matrix[k, k] * real(64 * np.finfo(matrix.dtype).eps)
    log_determinant = real(0)
    for k in range(n):
        pivot = matrix[k, k] if matrix[k, k] > ridge[k] else ridge[k]
        log_determinant += logarithm(pivot)
        left = load(matrix, k, lanes) * (real(1) / pivot)
        right = load(inverse, k, lanes) * (real(1) / pivot)
        for other in range(n):
            factor = -matrix[other, k]
            add_to(matrix, other, left * factor)
            add_to(inverse, other, right * factor)
        store(matrix, k, left)
        store(inverse, k, right)
    return log_determinant


@step
def _spread(flat: np.ndarray, c: int, covariance: np.ndarray, n: int, lanes: Lanes) -> Any:
    """Row `c` of `flat` times a covariance whose rows from `n` on are zero."""
    even = odd = zeros(flat, lanes)
    at = np.uint64(c) * width_of(lanes)
    for k in range(0, n, 2):
        even += load(covariance, k, lanes) * flat[at + np.uint64(k)]
        odd += load(covariance, k + 1, lanes) * flat[at + np.uint64(k + 1)]
    return even + odd


@step
def _sweep_user(
    user: int,
    layout: Layout,
    state: UserState,
    past: np.ndarray,
    shared: Shared,
    out: tuple[Any, ...],
    scratch: tuple[Any, ...],
    lanes: Lanes,
) -> None:
    real = state.mean.dtype.type
    evidence, moments, sums = out
    work, batch, centred, matrix, covariance, spare = scratch
    start, stop = layout.cell_start[user], layout.cell_start[user + 1]
    items, rank = layout.cell_item[start:stop], shared.rank
    cells = state.cells[0][start:stop], state.cells[1][start:stop], state.cells[2][start:stop]
    target, curvature, spread = cells
    force, precision, fit, pull = work[2], work[3], work[4], work[5]

    taste = combine(state.mean[user], shared.rebase, len(shared.rebase), lanes)
    for c in range(len(items)):
        fit[c] = total(load(shared.item_mean, items[c], lanes) * taste)
    divergence = _predict_cells(shared, cells, work)
    if past.shape[1]:
        _recall(past[0][start:stop], past[1][start:stop], work)
    beliefs = work[0], work[1], work[2], work[3]
    link = shared.link + BLURRED if shared.doubt else shared.link
    compare(link, layout, user, real(shared.position_bias), beliefs, batch, sums)
    inverse_total = real(1) / _observe(shared, curvature, work)

    # A Newton step on the user's factors, with their full covariance.
    centre = gradient = blur = zeros(state.mean, lanes)
    for c in range(len(items)):
        centre += load(shared.item_mean, items[c], lanes) * (precision[c] * inverse_total)
        net = precision[c] - precision[c] * precision[c] * inverse_total
        blur += load(shared.item_variance, items[c], lanes) * net
    for c in range(len(items)):
        row = load(shared.item_mean, items[c], lanes) - centre
        store(centred, c, row)
        gradient += row * force[c]
    _outer_sums(centred, precision[: len(items)], matrix, rank, lanes)
    ridge = blur + shared.user_precision
    store(spare, 0, ridge)
    store(spare, 1, gradient - ridge * taste)
    log_determinant = _invert(matrix, spare[0], covariance, rank, lanes)
    move = combine(spare[1], covariance, rank, lanes) * shared.stride
    taste += move
    store(state.mean, user, taste)
    store(state.variance, user, zeros(state.mean, lanes))
    for k in range(rank):
        mine, uncertainty = state.mean[user, k], covariance[k, k]
        state.variance[user, k] = uncertainty
        divergence += real(0.5) * (mine * mine + uncertainty - real(1))
        add_to(moments, k, taste * mine + load(covariance, k, lanes))
    add_to(moments, rank, taste * taste)
    square = taste * taste + load(state.variance, user, lanes)

    # Tell the items, and move each cell's target.
    boost, pace = real(len(items) / max(len(items) - 1, 1)), real(shared.pace)
    explained = zeros(state.mean, lanes)
    for c in range(len(items)):
        item, q = items[c], precision[c]
        if c + _AHEAD < len(items):
            prefetch(evidence, 2 * items[c + _AHEAD], lanes)
            prefetch(evidence, 2 * items[c + _AHEAD] + 1, lanes)
        row, bent = load(centred, c, lanes), _spread(centred, c, covariance, rank, lanes)
        change, net = total(row * move), q - q * q * inverse_total
        add_to(evidence, 2 * item, taste * (force[c] - q * change) - bent * q)
        add_to(evidence, 2 * item + 1, square * net)
        from_user, from_item = row * bent, load(shared.item_variance, item, lanes) * square
        spread[c] = total(from_user * boost + from_item)
        explained += (from_user * q + from_item * net) * q
        work[0, c] = change
    score, information, doubt, changes = total(explained), real(0), real(shared.doubt), work[0]
    for c in range(len(items)):
        q = precision[c]
        residual = pull[c] + pace * (force[c] - pull[c])
        target[c] = fit[c] + residual / q
        spread[c] = doubt * spread[c] if spread[c] > 0 else real(0)
        residual -= q * changes[c]
        net = q - q * q * inverse_total
        score += residual * residual - net
        information += q * net
    # The move also shifted every fit, which the intercept absorbs. Keeping the targets level with
    # the fits lets a prediction read a quirk from one cell alone.
    level = total(centre * move)
    for c in range(len(items)):
        target[c] += level
    sums[DIVERGENCE] += divergence + real(0.5) * log_determinant
    sums[QUIRK_SCORE] += score
    sums[QUIRK_INFORMATION] += information


@kernel
def sweep(
    queue: np.ndarray,
    layout: Layout,
    state: UserState,
    shared: Shared,
    past: np.ndarray,
    evidence: np.ndarray,
    moments: np.ndarray,
    sums: np.ndarray,
    lanes: Lanes,
) -> None:
    """Update every user, and add up for each block what the users say about the rest.

    `evidence` gets two rows for each item, a gradient and a precision, and `moments` the users'
    second moment, then a row of their squared means. `past` is empty, or holds earlier targets
    and curvatures that still count.
    """
    real, width = state.mean.dtype, state.mean.shape[1]
    centred = np.empty((layout.widest + 1) * width, real)
    scratch = (
        np.empty((6, layout.widest + LANES), real),
        np.empty(2 * BATCH, real),
        centred[(-np.int64(centred.ctypes.data) & 63) // centred.itemsize :],
        np.zeros((width, width), real),
        np.zeros((width, width), real),
        np.zeros((2, width), real),
    )
    for block in claimed(queue):
        out = evidence[block], moments[block], sums[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            _sweep_user(user, layout, state, past, shared, out, scratch, lanes)


@driver
def sweep_in_parallel(
    n_threads: int, queue: np.ndarray, layout: Layout, state: UserState, shared: Shared, *args: Any
) -> None:
    for _ in prange(n_threads):
        sweep(queue, layout, state, shared, *args)
