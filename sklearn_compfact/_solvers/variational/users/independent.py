"""Users with many cells and few rows for each: the cells are independent given the taste.

The equations are under "Independent cells" in docs/model.md.
"""

from typing import NamedTuple

import numpy as np

from ...._engine.compiler import step
from ...._engine.elementary import logarithm
from ...._engine.linalg import vectors_for, whole
from ...._engine.simd import (
    LANES,
    Lanes,
    add_number,
    add_to,
    dots,
    load,
    number,
    set_number,
    store,
    vector,
    zero_vector,
    zeros,
)
from ...._likelihoods import choice
from ...._likelihoods.links import LOGIT_SLOPE
from ...._likelihoods.pair import (
    BATCH,
    CAVITY_MEAN,
    CAVITY_VARIANCE,
    FORCE,
    MEMBER_VARIANCE,
    PRECISION,
    VOTES,
    Totals,
    effective_votes,
    match_moments,
    plus,
)
from ...._observations.layout import Choices, Layout
from ...._typing import Float, Vector
from .repeats import repeats_of
from .state import Beliefs, Cells, Shared, Sites

# Keeps a decided cell's precision clear of zero, which the kernel divides by.
_LEAST_PRECISION = 1e-12
# Odds at which a cell has no variance left. Between two offers of one item, its utility cancels.
_KNOWN = 1e15
# Where each field of `Independent.sides` begins: a batch of first items, then one of second items.
_ODDS, _OF_TASTE, _OF_MEMBER, _CAVITY, _MESSAGE, _MARGIN, SIDES_SIZE = range(
    0, 14 * BATCH, 2 * BATCH
)


class Independent(NamedTuple):
    """A thread's working space for such a user."""

    fit: np.ndarray  # (n,): f, the part of each utility that the taste explains
    pull: np.ndarray  # (n,): each quirk over its variance, before this update
    odds: np.ndarray  # (n,): the site's precision times the quirk variance
    gradient: np.ndarray  # (n,): g, of the log-likelihood in the utility
    curvature: np.ndarray  # (n,): h
    sides: np.ndarray  # what a batch of rows knows of its cells


@step
def _if_below(c: int, n: int, value: Float) -> Float:
    """Loops run on to whole vectors. This keeps what they find there out of the sums."""
    return value if np.int32(c) < np.int32(n) else type(value)(0)


@step
def _balance(force: np.ndarray, precision: np.ndarray, n_items: int) -> None:
    """Let the user's free intercept take up the net force on the items."""
    net = weight = force.dtype.type(0)
    for c in range(whole(n_items)):
        net += _if_below(c, n_items, number(force, c))
        weight += _if_below(c, n_items, number(precision, c))
    net /= weight + force.dtype.type(1e-30)
    for c in range(whole(n_items)):
        add_number(force, c, _if_below(c, n_items, -net * number(precision, c)))


@step
def _pinning(h: Float, s2: Float) -> Float:
    """How far a quirk's pull gives way when its fit moves between two sweeps.

    The site alone would say ``q``. But partners may have moved alike, as along a ladder, so only
    a cell that its rows pin down gives way that far.
    """
    free = type(h)(1) / (type(h)(1) + s2 * h)
    return h * free * (type(h)(1) - free)


@step
def predict_cells(
    user: int,
    layout: Layout,
    sites: Sites,
    beliefs: Beliefs,
    cells: Cells,
    own: Independent,
    lanes: Lanes,
) -> None:
    """The mean of each utility under the present loadings."""
    start, taste = layout.cell_start[user], load(beliefs.mean, user, lanes)
    n = layout.cell_start[user + 1] - start
    for part in range(vectors_for(n)):
        store(own.fit, part, dots(cells.loadings, LANES * part, taste, 0, lanes))
    for c in range(whole(n)):
        h, s2 = number(sites.cell_precision, start + c), number(cells.quirk_variance, c)
        pinning = _pinning(h, s2)
        set_number(own.odds, c, h * s2)
        set_number(cells.precision, c, pinning)
        set_number(own.pull, c, number(sites.cell_pull, start + c) - pinning * number(own.fit, c))
    _balance(own.pull, cells.precision, n - layout.delta.shape[1])
    for c in range(whole(n)):
        quirk = number(cells.quirk_variance, c) * number(own.pull, c)
        set_number(cells.mean, c, number(own.fit, c) + quirk)
        set_number(own.gradient, c, 0)
        set_number(own.curvature, c, 0)


@step
def _variance(odds: Float, quirk_variance: Float, fit_variance: Float) -> Float:
    """Of a utility whose site has this precision times the quirk variance."""
    free = type(odds)(1) / (type(odds)(1) + odds)
    return free * (quirk_variance + free * fit_variance)


@step
def _cavities(
    sides: np.ndarray, sites: Sites, row: int, size: int, s2: Float, batch: np.ndarray
) -> None:
    """Take one vote's message out of both of its cells. The batch has the covariates' variance."""
    zero, one = batch.dtype.type(0), batch.dtype.type(1)
    for t in range(whole(size)):
        mine, other = number(sides, _ODDS + t), number(sides, _ODDS + BATCH + t)
        vote = s2 * number(sites.row_precision, row + t)
        free = one / (one + max(mine - vote * (one + other) / (one + other + vote), zero))
        other_free = one / (one + max(other - vote * (one + mine) / (one + mine + vote), zero))
        first = free * (s2 + free * number(sides, _OF_TASTE + t))
        second = other_free * (s2 + other_free * number(sides, _OF_TASTE + BATCH + t))
        of_members = free * free * number(sides, _OF_MEMBER + t)
        of_members += other_free * other_free * number(sides, _OF_MEMBER + BATCH + t)
        variance = number(batch, CAVITY_VARIANCE + t) + first + second
        mean = number(sides, _MARGIN + t) - variance * number(sites.row_force, row + t)
        set_number(sides, _CAVITY + t, first)
        set_number(sides, _CAVITY + BATCH + t, second)
        set_number(batch, CAVITY_MEAN + t, mean)
        set_number(batch, CAVITY_VARIANCE + t, variance)
        set_number(batch, MEMBER_VARIANCE + t, of_members)


@step
def _messages(sides: np.ndarray, size: int, batch: np.ndarray) -> None:
    """Find the precision that each row gives to each of its cells."""
    one = batch.dtype.type(1)
    for t in range(whole(size)):
        tau, votes = number(batch, PRECISION + t), number(batch, VOTES + t)
        first, second = number(sides, _CAVITY + t), number(sides, _CAVITY + BATCH + t)
        set_number(sides, _MESSAGE + t, votes * tau / (one + tau * second))
        set_number(sides, _MESSAGE + BATCH + t, votes * tau / (one + tau * first))


@step
def _cells_of(layout: Layout, row: int) -> tuple[int, int]:
    return number(layout.pairs, 2 * row), number(layout.pairs, 2 * row + 1)


@step
def observe_pairs(
    user: int,
    layout: Layout,
    shared: Shared,
    sites: Sites,
    beliefs: Beliefs,
    cells: Cells,
    own: Independent,
) -> Totals:
    """Update the sites of a user's pairs, and add up each cell's gradient and curvature."""
    n_covariates, batch, sides = layout.delta.shape[1], cells.batch, own.sides
    start, totals = layout.cell_start[user], Totals(0.0, 0.0, 0.0, 0.0)
    n, of_taste = layout.cell_start[user + 1] - start, beliefs.fit_variance[start:]
    for row in range(layout.row_start[user], layout.pair_stop[user], BATCH):
        size = min(BATCH, layout.pair_stop[user] - row)
        for t in range(size):
            first, second = _cells_of(layout, row + t)
            set_number(sides, _MARGIN + t, number(cells.mean, first) - number(cells.mean, second))
            cancels = batch.dtype.type(_KNOWN) * batch.dtype.type(first == second)
            set_number(sides, _ODDS + t, number(own.odds, first) + cancels)
            set_number(sides, _ODDS + BATCH + t, number(own.odds, second) + cancels)
            set_number(sides, _OF_TASTE + t, number(of_taste, first))
            set_number(sides, _OF_TASTE + BATCH + t, number(of_taste, second))
            set_number(sides, _OF_MEMBER + t, number(cells.member_variance, first))
            set_number(sides, _OF_MEMBER + BATCH + t, number(cells.member_variance, second))
            set_number(batch, CAVITY_VARIANCE + t, 0)
        for c in range(n - n_covariates, n):
            variance = _variance(own.odds[c], cells.quirk_variance[c], of_taste[c])
            for t in range(size):
                delta = number(layout.delta, (row + t + 1) * n_covariates + c - n)
                add_number(sides, _MARGIN + t, delta * cells.mean[c])
                add_number(batch, CAVITY_VARIANCE + t, delta * delta * variance)
        _cavities(sides, sites, row, size, shared.quirk_variance[0], batch)
        mass = layout.mass[2 * row :]
        part = match_moments(shared.link, batch, mass, size, repeats_of(user, shared, beliefs))
        totals = plus(totals, part)
        _messages(sides, size, batch)
        for t in range(size):
            first, second = _cells_of(layout, row + t)
            set_number(sites.row_precision, row + t, number(batch, PRECISION + t))
            set_number(sites.row_force, row + t, number(batch, FORCE + t))
            if first != second:
                force = number(batch, VOTES + t) * number(batch, FORCE + t)
                add_number(own.gradient, first, force)
                add_number(own.gradient, second, -force)
                add_number(own.curvature, first, number(sides, _MESSAGE + t))
                add_number(own.curvature, second, number(sides, _MESSAGE + BATCH + t))
        for c in range(n - n_covariates, n):
            for t in range(size):
                delta = number(layout.delta, (row + t + 1) * n_covariates + c - n)
                own.gradient[c] += delta * number(batch, VOTES + t) * number(batch, FORCE + t)
                lesser = min(number(sides, _MESSAGE + t), number(sides, _MESSAGE + BATCH + t))
                own.curvature[c] += delta * delta * lesser
    return totals


@step
def _add_choice(
    layout: Layout,
    rows: tuple[int, int],
    scales: tuple[Float, Float],
    sites: Sites,
    cells: Cells,
    own: Independent,
    n: int,
) -> None:
    """Add one choice's expected gradient, and the diagonal of its Hessian, to the cells'."""
    (row, size), (force, curvature), zero = rows, scales, cells.mean.dtype.type(0)
    # One item is in every row: the winner of a choice, or the loser that is named the worst.
    side = np.int64(layout.pairs[2 * row] != layout.pairs[2 * (row + size - 1)])
    common, others = layout.pairs[2 * row + side], zero
    for j in range(size):
        (winner, loser), chance = _cells_of(layout, row + j), choice.mean_of(cells.chances, j)
        sites.row_precision[row + j] = chance
        own.gradient[winner] += force * chance
        own.gradient[loser] -= force * chance
        other = winner if side else loser
        if other != common:
            own.curvature[other] += curvature * (chance - choice.mean_product(cells.chances, j, j))
            others += chance
    own.curvature[common] += curvature * max(others - others * others, zero)
    for k in range(layout.delta.shape[1]):
        mean = square = zero
        for j in range(row, row + size):
            mean += sites.row_precision[j] * layout.delta[j, k]
            square += sites.row_precision[j] * layout.delta[j, k] ** 2
        own.gradient[n - layout.delta.shape[1] + k] += force * mean
        own.curvature[n - layout.delta.shape[1] + k] += curvature * max(square - mean * mean, zero)


@step
def observe_choices(
    user: int,
    layout: Layout,
    choices: Choices,
    shared: Shared,
    sites: Sites,
    beliefs: Beliefs,
    cells: Cells,
    own: Independent,
) -> float:
    """Add the choices' expected gradient and curvature to the cells', and return their loss."""
    real, start = cells.mean.dtype.type, layout.cell_start[user]
    n, noise_row = layout.cell_start[user + 1] - start, choice.first_noise_row(layout, user)
    for c in range(n):
        of_fit = beliefs.fit_variance[start + c] + cells.member_variance[c]
        sd = np.sqrt(_variance(own.odds[c], cells.quirk_variance[c], of_fit))
        choice.set_draws(cells.draws, c, cells.mean[c])
        choice.add_noise(cells.draws, c, shared.noise, noise_row + c, sd)
    row, loss, slope = layout.pair_stop[user], 0.0, real(LOGIT_SLOPE[shared.link])
    while row < layout.row_start[user + 1]:
        rows = row, np.int64(choices.size[row])
        votes = effective_votes(layout.mass[2 * row], repeats_of(user, shared, beliefs))
        loss += votes * choice.loser_chances(
            layout, choices.share, rows, cells.draws, n, slope, cells.chances
        )
        _add_choice(layout, rows, (votes * slope, votes * slope * slope), sites, cells, own, n)
        row += rows[1]
    return loss


@step
def _mean_square_gap(user: int, layout: Layout, sites: Sites, cells: Cells, lanes: Lanes) -> Vector:
    """For each column, the mean squared difference between the two items of a row."""
    squares, weight = zeros(cells.loadings, lanes), cells.mean.dtype.type(1e-30)
    for row in range(layout.row_start[user], layout.row_start[user + 1]):
        first, second = _cells_of(layout, row)
        gap = load(cells.loadings, first, lanes) - load(cells.loadings, second, lanes)
        squares += gap * gap * number(sites.row_precision, row)
        weight += number(sites.row_precision, row)
    return squares / weight


@step
def _weigh_columns(
    user: int, layout: Layout, sites: Sites, cells: Cells, own: Independent, lanes: Lanes
) -> None:
    """Find the taste's gradient, and the loadings that stand for the rows in its precision.

    Rows that join like items tell less about a column than its spread over the cells suggests.
    So each column is taken for an eigenvector of the rows' normalised Laplacian.
    """
    real, n = cells.mean.dtype.type, layout.cell_start[user + 1] - layout.cell_start[user]
    n_items, weight, curvature = n - layout.delta.shape[1], real(0), real(0)
    centre = squares = zeros(cells.loadings, lanes)
    for c in range(n_items):
        row, q = load(cells.loadings, c, lanes), number(cells.precision, c)
        centre += row * q
        squares += row * row * q
        weight += q
        curvature += number(own.curvature, c)
    centre /= weight
    # A little over 2, so that rounding leaves a constant column's spread positive.
    spread = squares * real(2.0001) / weight - centre * centre * real(2) + real(1e-30)
    eigenvalue = _mean_square_gap(user, layout, sites, cells, lanes) / spread
    free = min(weight / (curvature + real(1e-30)), real(1))  # Its mean over the cells.
    # How much freer a quirk is along each column than in a single cell.
    freedom = load(cells.reach, 1, lanes) / (eigenvalue * (real(1) - free) + free)
    store(cells.reach, 0, eigenvalue * freedom)
    for a in range(len(cells.spare)):
        set_number(cells.reach, a, np.sqrt(number(cells.reach, a)))

    gradient = of_cells = of_rows = ridge = zeros(cells.loadings, lanes)
    for c in range(n):
        row = load(cells.loadings, c, lanes) - centre * real(c < n_items)
        pull, reached = number(own.pull, c), row * load(cells.reach, c >= n_items, lanes)
        mean_step = free * (number(own.gradient, c) - pull) * real(c < n_items)
        gradient += row * pull
        of_cells += reached * (number(cells.force, c) - pull - mean_step)
        of_rows += row * mean_step
        ridge += load(cells.variances, c, lanes) * number(cells.precision, c)
        store(cells.loadings, c, reached)
        store(cells.weighted, c, reached * number(cells.precision, c))
    store(cells.ridge, 0, ridge)
    store(cells.taste_gradient, 0, gradient + of_cells + of_rows * freedom)


@step
def weigh_cells(
    user: int, layout: Layout, sites: Sites, cells: Cells, own: Independent, lanes: Lanes
) -> Float:
    """Integrate the quirks out, which leaves a force and a precision on each fit.

    Return the log-determinant that this costs.
    """
    real, start = cells.mean.dtype.type, layout.cell_start[user]
    n = layout.cell_start[user + 1] - start
    n_items, log_determinant = n - layout.delta.shape[1], real(0)
    for c in range(whole(n)):
        h, s2 = number(own.curvature, c) + real(_LEAST_PRECISION), number(cells.quirk_variance, c)
        # A precision that fell at once would free a quirk, which would raise it again.
        h = max(h, (h + number(sites.cell_precision, start + c)) * real(0.5) * (s2 > 0))
        free = real(1) / (real(1) + s2 * h)
        log_determinant -= _if_below(c, n, logarithm(free))
        set_number(own.curvature, c, h)
        set_number(cells.precision, c, h * free)
        set_number(cells.force, c, free * (number(own.gradient, c) + h * s2 * number(own.pull, c)))
    _balance(cells.force, cells.precision, n_items)

    _weigh_columns(user, layout, sites, cells, own, lanes)
    return log_determinant


@step
def move_sites(
    user: int, layout: Layout, shared: Shared, sites: Sites, cells: Cells, own: Independent
) -> Float:
    """Move each quirk by the damped step. Return twice the nats that were left to gain."""
    real, start = cells.mean.dtype.type, layout.cell_start[user]
    # Both cells of a pair move at once, and all of its covariates, so whole steps would overshoot.
    damping, gain = real(shared.damping * 2 / (1 + max(layout.delta.shape[1], 1))), real(0)
    for c in range(layout.cell_start[user + 1] - start):
        h, s2 = number(own.curvature, c), number(cells.quirk_variance, c)
        set_number(sites.cell_precision, start + c, h)
        gap = number(cells.force, c) - number(own.pull, c)
        pull = number(own.pull, c) + damping * gap
        set_number(sites.cell_pull, start + c, pull + _pinning(h, s2) * number(own.fit, c))
        gain += gap * gap * s2 * (real(1) + s2 * h)
    return gain


@step
def keep_cells(user: int, layout: Layout, beliefs: Beliefs, cells: Cells, lanes: Lanes) -> None:
    """Keep each cell's quirk, and the variance of its fit."""
    start, zero = layout.cell_start[user], cells.mean.dtype.type(0)
    n = layout.cell_start[user + 1] - start
    for c in range(n):
        q = number(cells.precision, c)
        set_number(beliefs.fit_variance, start + c, max(number(cells.explained, c) / q / q, zero))
        quirk = number(cells.quirk_variance, c) * number(cells.force, c)
        set_number(beliefs.quirk, start + c, quirk)


@step
def add_lag(
    n: int, weight: Float, basis: np.ndarray, cells: Cells, own: Independent, out: np.ndarray
) -> None:
    """Add how far the forces lag behind the rows' gradient, along the basis. At rest it is 0."""
    n_vectors = basis.shape[1] // LANES
    for part in range(n_vectors):
        along = zero_vector(out)
        for c in range(n):
            lag = number(own.gradient, c) - number(cells.force, c)
            along += vector(basis, np.int64(number(cells.member, c)) * n_vectors + part) * lag
        add_to(out, part, along * weight)
