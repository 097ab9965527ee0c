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

from .._data.grouping import Layout
from .._engine.compiler import kernel, step
from .._engine.dense import combine, invert, multiply, scratch_rows
from .._engine.elementary import logarithm
from .._engine.rows import Lanes, add_to, load, prefetch, store, total, zeros
from .._engine.threads import claimed
from .._likelihoods.links import BATCH, BLURRED, N_SUMS, compare

# What a sweep adds up, after the sums of `compare`: the users' and quirks' divergence from their
# priors, then twice the score and twice the information of the quirk variance.
DIVERGENCE, QUIRK_SCORE, QUIRK_INFORMATION = range(N_SUMS, N_SUMS + 3)
N_SWEEP_SUMS = N_SUMS + 3
# Keeps a decided cell's precision clear of zero, which the kernel divides by.
_LEAST_CURVATURE = 1e-12
# Cells are worked in tiles that stay in the first-level cache.
_TILE = 32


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


class Scratch(NamedTuple):
    """A thread's working space."""

    # For each cell: its utility's mean and variance, the loss's slope and curvature (which turn
    # into the force and precision on the fit), the fit, and the force before this sweep.
    work: np.ndarray
    batch: np.ndarray
    centred: np.ndarray
    other: np.ndarray
    matrix: np.ndarray
    covariance: np.ndarray


@step
def _predict_cells(shared: Shared, cells: tuple[Any, ...], work: np.ndarray) -> Any:
    """From each cell's fit and last observation, find the mean and variance of its utility.

    Return twice the quirks' divergence from their prior.
    """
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
    return divergence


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
def _newton_system(
    items: np.ndarray, shared: Shared, inverse_total: Any, scratch: Scratch, lanes: Lanes
) -> tuple[Any, Any, Any]:
    """Fill `scratch.matrix` with the precision that a user's cells give to the factors.

    Return the mean of the user's items, the gradient, and the ridge that their variance adds.
    """
    force, precision = scratch.work[2], scratch.work[3]
    centre = gradient = blur = zeros(scratch.matrix, lanes)
    for c in range(len(items)):
        share = precision[c] * inverse_total
        centre += load(shared.item_mean, items[c], lanes) * share
        blur += load(shared.item_variance, items[c], lanes) * (precision[c] - precision[c] * share)
    for start in range(0, len(items), _TILE):
        tile, forces, precisions = items[start : start + _TILE], force[start:], precision[start:]
        for c in range(len(tile)):
            row = load(shared.item_mean, tile[c], lanes) - centre
            store(scratch.centred, c, row)
            store(scratch.other, c, row * precisions[c])
            gradient += row * forces[c]
        shape = shared.rank, len(tile)
        multiply(scratch.centred, True, scratch.other, shape, scratch.matrix, start > 0, lanes)
    return centre, gradient, blur


@step
def _tell_items(
    items: np.ndarray,
    shared: Shared,
    user: tuple[Any, ...],
    evidence: np.ndarray,
    scratch: Scratch,
    lanes: Lanes,
) -> Any:
    """Add a user's evidence on the items. Leave each fit's change and variance in the work rows.

    Return the part of the cells' expected squared residuals that uncertain factors explain.
    """
    taste, square, move, centre, inverse_total = user
    work, boost = scratch.work, scratch.work.dtype.type(len(items) / max(len(items) - 1, 1))
    explained = zeros(evidence, lanes)
    for start in range(0, len(items), _TILE):
        tile = items[start : start + _TILE]
        changes, spreads = work[0][start:], work[1][start:]
        forces, precisions = work[2][start:], work[3][start:]
        for c in range(len(tile)):
            prefetch(evidence, 2 * tile[c], lanes)
            prefetch(evidence, 2 * tile[c] + 1, lanes)
            store(scratch.centred, c, load(shared.item_mean, tile[c], lanes) - centre)
        shape = len(tile), shared.rank
        multiply(scratch.centred, False, scratch.covariance, shape, scratch.other, False, lanes)
        for c in range(len(tile)):
            item, q = tile[c], precisions[c]
            row, bent = load(scratch.centred, c, lanes), load(scratch.other, c, lanes)
            change, net = total(row * move), q - q * q * inverse_total
            add_to(evidence, 2 * item, taste * (forces[c] - q * change) - bent * q)
            add_to(evidence, 2 * item + 1, square * net)
            from_user, from_item = row * bent, load(shared.item_variance, item, lanes) * square
            changes[c], spreads[c] = change, total(from_user * boost + from_item)
            explained += (from_user * q + from_item * net) * q
    return total(explained)


@step
def _retarget(
    shared: Shared, cells: tuple[Any, ...], level: Any, inverse_total: Any, work: np.ndarray
) -> tuple[Any, Any]:
    """Move each cell's target. Return the score and information of the quirk variance.

    The user's move shifted every fit by `level`, which the intercept absorbs. Keeping the targets
    level with the fits lets a prediction read a quirk from one cell alone.
    """
    real = work.dtype.type
    target, _, spread = cells
    change, variance, force, precision = work[0], work[1], work[2], work[3]
    fit, pull, pace, doubt = work[4], work[5], real(shared.pace), real(shared.doubt)
    score = information = real(0)
    for c in range(len(target)):
        q = precision[c]
        residual = pull[c] + pace * (force[c] - pull[c])
        target[c] = fit[c] + level + residual / q
        net = q - q * q * inverse_total
        score += (residual - q * change[c]) ** 2 - net
        information += q * net
    for c in range(len(target)):
        spread[c] = doubt * variance[c] if variance[c] > 0 else real(0)
    return score, information


@step
def _sweep_user(
    user: int,
    layout: Layout,
    state: UserState,
    past: np.ndarray,
    shared: Shared,
    out: tuple[Any, ...],
    scratch: Scratch,
    lanes: Lanes,
) -> None:
    real, rank = state.mean.dtype.type, shared.rank
    evidence, moments, sums = out
    work, covariance, spare = scratch.work, scratch.covariance, scratch.other
    start, stop = layout.cell_start[user], layout.cell_start[user + 1]
    items, fit = layout.cell_item[start:stop], work[4]
    cells = state.cells[0][start:stop], state.cells[1][start:stop], state.cells[2][start:stop]

    taste = combine(state.mean[user], shared.rebase, len(shared.rebase), lanes)
    for c in range(len(items)):
        fit[c] = total(load(shared.item_mean, items[c], lanes) * taste)
    divergence = _predict_cells(shared, cells, work)
    if past.shape[1]:
        _recall(past[0][start:stop], past[1][start:stop], work)
    link = shared.link + BLURRED if shared.doubt else shared.link
    beliefs = work[0], work[1], work[2], work[3]
    compare(link, layout, user, real(shared.position_bias), beliefs, scratch.batch, sums)
    inverse_total = real(1) / _observe(shared, cells[1], work)

    # A Newton step on the user's factors, with their full covariance.
    centre, gradient, blur = _newton_system(items, shared, inverse_total, scratch, lanes)
    ridge = blur + shared.user_precision
    store(spare, 0, ridge)
    store(spare, 1, gradient - ridge * taste)
    divergence += invert(scratch.matrix, spare[0], covariance, rank, lanes)
    move = combine(spare[1], covariance, rank, lanes) * shared.stride
    taste += move
    store(state.mean, user, taste)
    store(state.variance, user, zeros(state.mean, lanes))
    for k in range(rank):
        mine, uncertainty = state.mean[user, k], covariance[k, k]
        state.variance[user, k] = uncertainty
        divergence += mine * mine + uncertainty - real(1)
        add_to(moments, k, taste * mine + load(covariance, k, lanes))
    add_to(moments, rank, taste * taste)

    square = taste * taste + load(state.variance, user, lanes)
    moved = taste, square, move, centre, inverse_total
    explained = _tell_items(items, shared, moved, evidence, scratch, lanes)
    score, information = _retarget(shared, cells, total(centre * move), inverse_total, work)
    sums[DIVERGENCE] += divergence / 2
    sums[QUIRK_SCORE] += score + explained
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
    like, width = state.mean, state.mean.shape[1]
    scratch = Scratch(
        np.empty((6, layout.widest), like.dtype),
        np.empty(2 * BATCH, like.dtype),
        scratch_rows(np.int64(_TILE), like),
        scratch_rows(np.int64(_TILE), like),
        scratch_rows(width, like),
        scratch_rows(width, like),
    )
    for block in claimed(queue):
        out = evidence[block], moments[block], sums[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            _sweep_user(user, layout, state, past, shared, out, scratch, lanes)
