"""Users with many cells and few rows for each: the cells are independent given the taste.

The equations are under "Independent cells" in docs/model.md.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._data.grouping import ChoiceRows, Layout
from ..._engine.compiler import step
from ..._engine.elementary import logarithm
from ..._engine.rows import Lanes, add_number, load, number, set_number, store, total, zeros
from ..._likelihoods import choice
from ..._likelihoods.links import LOGIT_SLOPE
from ..._likelihoods.pair import (
    BATCH,
    CAVITY_MEAN,
    CAVITY_VARIANCE,
    MEMBER_VARIANCE,
    PRECISION,
    SHIFT,
    VOTES,
    Totals,
    effective_votes,
    match_moments,
    plus,
)
from .state import Beliefs, Cells, Shared, Sites

# Keeps a decided cell's precision clear of zero, which the kernel divides by.
_LEAST_PRECISION = 1e-12
# Where each field of a batch of sides begins: first for the first items, then for the second.
_ODDS, _SPREAD, _BLUR, _VARIANCE, _MESSAGE, _MARGIN, SIDES_SIZE = range(0, 14 * BATCH, 2 * BATCH)


class Independent(NamedTuple):
    """A thread's working space for such a user."""

    fit: np.ndarray  # (n,): the part of each utility that the taste explains
    pull: np.ndarray  # (n,): each quirk over its variance, before this update
    odds: np.ndarray  # (n,): the site's precision times the quirk variance
    gradient: np.ndarray  # (n,): of the log-likelihood in the utility
    curvature: np.ndarray  # (n,)
    sides: np.ndarray


@step
def _balance(force: np.ndarray, precision: np.ndarray, n_items: int) -> None:
    """Let the user's free intercept take up the net force on the items."""
    net = weight = force.dtype.type(0)
    for c in range(n_items):
        net += number(force, c)
        weight += number(precision, c)
    net /= weight + force.dtype.type(_LEAST_PRECISION)
    for c in range(n_items):
        add_number(force, c, -net * number(precision, c))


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
    """The mean of each utility under the present loadings, from its last site."""
    start, one = layout.cell_start[user], cells.mean.dtype.type(1)
    n, taste = layout.cell_start[user + 1] - start, load(beliefs.mean, user, lanes)
    for c in range(n):
        set_number(own.fit, c, total(load(cells.loadings, c, lanes) * taste))
    for c in range(n):
        h = number(sites.cell_precision, start + c)
        odds = h * number(cells.quirk_variance, c)
        free = one / (one + odds)
        set_number(own.odds, c, odds)
        set_number(cells.precision, c, h * free)
        set_number(
            own.pull, c, free * (number(sites.cell_shift, start + c) - h * number(own.fit, c))
        )
    _balance(own.pull, cells.precision, n - layout.delta.shape[1])
    for c in range(n):
        set_number(
            cells.mean,
            c,
            number(own.fit, c) + number(cells.quirk_variance, c) * number(own.pull, c),
        )
        set_number(own.gradient, c, 0)
        set_number(own.curvature, c, 0)


@step
def _variance(odds: Any, quirk_variance: Any, fit_variance: Any) -> Any:
    """Of a utility whose site has this precision times the quirk variance."""
    free = type(odds)(1) / (type(odds)(1) + odds)
    return free * (quirk_variance + free * fit_variance)


@step
def _cavities(
    sides: np.ndarray, sites: Sites, row: int, size: int, s2: Any, batch: np.ndarray
) -> None:
    """Take one vote's message out of both of its cells. The batch holds the covariates' variance."""
    zero, one = batch.dtype.type(0), batch.dtype.type(1)
    for t in range(size):
        tau, nu = number(sites.row_precision, row + t), number(sites.row_force, row + t)
        mine, other = number(sides, _ODDS + t), number(sides, _ODDS + BATCH + t)
        mine, other = (
            max(mine - s2 * tau * (one + other) / (one + other + s2 * tau), zero),
            max(other - s2 * tau * (one + mine) / (one + mine + s2 * tau), zero),
        )
        first = _variance(mine, s2, number(sides, _SPREAD + t))
        second = _variance(other, s2, number(sides, _SPREAD + BATCH + t))
        margin, variance = (
            number(sides, _MARGIN + t),
            number(batch, CAVITY_VARIANCE + t) + first + second,
        )
        blur = (
            number(sides, _BLUR + t) / (one + mine) ** 2
            + number(sides, _BLUR + BATCH + t) / (one + other) ** 2
        )
        set_number(batch, MEMBER_VARIANCE + t, blur)
        set_number(sides, _VARIANCE + t, first)
        set_number(sides, _VARIANCE + BATCH + t, second)
        set_number(batch, CAVITY_VARIANCE + t, variance)
        set_number(batch, CAVITY_MEAN + t, margin - variance * nu)


@step
def _messages(sides: np.ndarray, sites: Sites, row: int, size: int, batch: np.ndarray) -> None:
    """Keep the new sites, and leave the rows' forces and their precisions for both cells."""
    one = batch.dtype.type(1)
    for t in range(size):
        tau, nu, votes = (
            number(batch, PRECISION + t),
            number(batch, SHIFT + t),
            number(batch, VOTES + t),
        )
        alpha = (nu - tau * number(batch, CAVITY_MEAN + t)) / (
            one + tau * number(batch, CAVITY_VARIANCE + t)
        )
        set_number(sites.row_precision, row + t, tau)
        set_number(sites.row_force, row + t, alpha)
        set_number(batch, SHIFT + t, votes * alpha)
        set_number(
            sides, _MESSAGE + t, votes * tau / (one + tau * number(sides, _VARIANCE + BATCH + t))
        )
        set_number(
            sides, _MESSAGE + BATCH + t, votes * tau / (one + tau * number(sides, _VARIANCE + t))
        )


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
    n = layout.cell_start[user + 1] - start
    for row in range(layout.row_start[user], layout.pair_stop[user], BATCH):
        size = min(BATCH, layout.pair_stop[user] - row)
        for t in range(size):
            first, second = (
                number(layout.pairs, 2 * (row + t)),
                number(layout.pairs, 2 * (row + t) + 1),
            )
            set_number(sides, _MARGIN + t, number(cells.mean, first) - number(cells.mean, second))
            set_number(sides, _ODDS + t, number(own.odds, first))
            set_number(sides, _ODDS + BATCH + t, number(own.odds, second))
            set_number(sides, _SPREAD + t, number(beliefs.fit_variance, start + first))
            set_number(sides, _SPREAD + BATCH + t, number(beliefs.fit_variance, start + second))
            set_number(sides, _BLUR + t, number(cells.member_variance, first))
            set_number(sides, _BLUR + BATCH + t, number(cells.member_variance, second))
            set_number(batch, CAVITY_VARIANCE + t, 0)
        for c in range(n - n_covariates, n):
            variance = _variance(
                own.odds[c], cells.quirk_variance[c], beliefs.fit_variance[start + c]
            )
            for t in range(size):
                delta = number(layout.delta, (row + t + 1) * n_covariates + c - n)
                add_number(sides, _MARGIN + t, delta * cells.mean[c])
                add_number(batch, CAVITY_VARIANCE + t, delta * delta * variance)
        _cavities(sides, sites, row, size, shared.quirk_variance[0], batch)
        part = match_moments(
            shared.link, batch, layout.mass[2 * row :], size, shared.repeat_correlation
        )
        totals = plus(totals, part)
        _messages(sides, sites, row, size, batch)
        for t in range(size):
            first, second = (
                number(layout.pairs, 2 * (row + t)),
                number(layout.pairs, 2 * (row + t) + 1),
            )
            add_number(own.gradient, first, number(batch, SHIFT + t))
            add_number(own.gradient, second, -number(batch, SHIFT + t))
            add_number(own.curvature, first, number(sides, _MESSAGE + t) * (first != second))
            add_number(
                own.curvature, second, number(sides, _MESSAGE + BATCH + t) * (first != second)
            )
        for c in range(n - n_covariates, n):
            for t in range(size):
                delta = number(layout.delta, (row + t + 1) * n_covariates + c - n)
                own.gradient[c] += delta * number(batch, SHIFT + t)
                own.curvature[c] += delta * delta * number(sides, _MESSAGE + t)
    return totals


@step
def observe_choices(
    user: int,
    layout: Layout,
    choices: ChoiceRows,
    shared: Shared,
    sites: Sites,
    beliefs: Beliefs,
    cells: Cells,
    own: Independent,
) -> float:
    """Add the choices' expected gradient and curvature to the cells', and return their loss."""
    real, start, n_covariates = (
        cells.mean.dtype.type,
        layout.cell_start[user],
        layout.delta.shape[1],
    )
    n, chances = layout.cell_start[user + 1] - start, cells.chances
    slope, noise_row = real(LOGIT_SLOPE[shared.link]), choice.first_noise_row(layout, user)
    for c in range(n):
        variance = _variance(
            own.odds[c],
            cells.quirk_variance[c],
            beliefs.fit_variance[start + c] + cells.member_variance[c],
        )
        choice.set_draws(cells.draws, c, cells.mean[c])
        choice.add_noise(cells.draws, c, shared.noise, noise_row + c, np.sqrt(variance))
    row, loss = layout.pair_stop[user], 0.0
    while row < layout.row_start[user + 1]:
        size = np.int64(choices.size[row])
        votes = effective_votes(layout.mass[2 * row], real(shared.repeat_correlation))
        loss += votes * choice.loser_probabilities(
            layout, choices.share, (row, size), cells.draws, n, slope, chances
        )
        # One item is in every row: the winner of a choice, or the loser that is named the worst.
        side = np.int64(layout.pairs[2 * row] != layout.pairs[2 * (row + size - 1)])
        common, total_chance = layout.pairs[2 * row + side], real(0)
        for j in range(size):
            chance = sites.row_precision[row + j] = choice.mean_of(chances, j)
            own.gradient[layout.pairs[2 * (row + j)]] += votes * slope * chance
            own.gradient[layout.pairs[2 * (row + j) + 1]] -= votes * slope * chance
            other = layout.pairs[2 * (row + j) + 1 - side]
            if other != common:
                own.curvature[other] += (
                    votes * slope * slope * (chance - choice.mean_product(chances, j, j))
                )
                total_chance += chance
        own.curvature[common] += (
            votes * slope * slope * total_chance * max(real(1) - total_chance, real(0))
        )
        for k in range(n_covariates):
            mean = square = real(0)
            for j in range(row, row + size):
                mean += sites.row_precision[j] * layout.delta[j, k]
                square += sites.row_precision[j] * layout.delta[j, k] ** 2
            own.gradient[n - n_covariates + k] += votes * slope * mean
            own.curvature[n - n_covariates + k] += (
                votes * slope * slope * max(square - mean * mean, real(0))
            )
        row += size
    return loss


@step
def weigh_cells(
    user: int, layout: Layout, sites: Sites, cells: Cells, own: Independent, lanes: Lanes
) -> Any:
    """Integrate the quirks out, which leaves a force and a precision on each fit.

    Return the log-determinant that this costs.
    """
    real, start = cells.mean.dtype.type, layout.cell_start[user]
    n = layout.cell_start[user + 1] - start
    n_items, log_determinant, weight = n - layout.delta.shape[1], real(0), real(0)
    for c in range(n):
        h, s2 = number(own.curvature, c) + real(_LEAST_PRECISION), number(cells.quirk_variance, c)
        # A precision that fell at once would free the cell, which would raise it again.
        h = max(h, (h + number(sites.cell_precision, start + c)) * real(0.5) * (s2 > 0))
        free = real(1) / (real(1) + s2 * h)
        log_determinant -= logarithm(free)
        set_number(sites.cell_precision, start + c, h)
        set_number(cells.precision, c, h * free)
        set_number(cells.force, c, free * (number(own.gradient, c) + h * s2 * number(own.pull, c)))
    _balance(cells.force, cells.precision, n_items)
    centre = zeros(cells.loadings, lanes)
    for c in range(n_items):
        centre += load(cells.loadings, c, lanes) * number(cells.precision, c)
        weight += number(cells.precision, c)
    centre /= weight
    for c in range(n):
        row = load(cells.loadings, c, lanes) - centre * real(c < n_items)
        store(cells.loadings, c, row)
        store(cells.weighted, c, row * number(cells.precision, c))
    return log_determinant


@step
def move_sites(
    user: int, layout: Layout, shared: Shared, sites: Sites, cells: Cells, own: Independent
) -> Any:
    """Set each cell's shift so that its quirk moves by the damped step. Return the nats at stake."""
    real, start = cells.mean.dtype.type, layout.cell_start[user]
    # Both cells of a pair move at once, and all of its covariates, so whole steps would overshoot.
    damping, change = real(shared.damping * 2 / (2 + max(layout.delta.shape[1] - 1, 0))), real(0)
    for c in range(layout.cell_start[user + 1] - start):
        h, s2 = number(sites.cell_precision, start + c), number(cells.quirk_variance, c)
        gap = number(cells.force, c) - number(own.pull, c)
        force = number(own.pull, c) + damping * gap
        set_number(sites.cell_shift, start + c, h * number(own.fit, c) + force * (real(1) + s2 * h))
        change += gap * gap * s2 * (real(1) + s2 * h)
    return change


@step
def keep_cells(user: int, layout: Layout, beliefs: Beliefs, cells: Cells, lanes: Lanes) -> None:
    """Keep each cell's quirk, and the variance of its fit."""
    start = layout.cell_start[user]
    for c in range(layout.cell_start[user + 1] - start):
        spread = total(load(cells.loadings, c, lanes) * load(cells.solved, c, lanes))
        spread = max(spread / number(cells.precision, c), cells.mean.dtype.type(0))
        set_number(beliefs.fit_variance, start + c, spread)
        set_number(
            beliefs.quirk, start + c, number(cells.quirk_variance, c) * number(cells.force, c)
        )
