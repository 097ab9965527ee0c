"""One user's taste given the cells' sites, and what that says about the shared parameters.

The equations are under "The taste" and "Evidence" in docs/model.md.
"""

import numpy as np

from ...._engine.compiler import step
from ...._engine.linalg import combine, invert_one_plus, multiply, vectors_for
from ...._engine.simd import (
    LANES,
    Lanes,
    add_number,
    add_to,
    dots,
    load,
    number,
    prefetch,
    set_number,
    store,
    total,
    width_of,
)
from ...._typing import Float
from .state import AHEAD, Beliefs, Cells, Evidence, Shared


@step
def row_for(table: np.ndarray, user: int) -> int:
    """A table with one row gives it to every user."""
    return min(user, len(table) - 1)


@step
def update_taste(
    user: int, n: int, shared: Shared, beliefs: Beliefs, cells: Cells, lanes: Lanes
) -> Float:
    """Move the taste to its posterior mean, and the forces with it. Return its KL divergence.

    The taste is whitened by its prior, so that a prior variance of zero needs no special case.
    """
    real, width, k = beliefs.mean.dtype.type, width_of(lanes), shared.n_columns
    covariance, spare = cells.taste_covariance, cells.spare
    taste, sd = load(beliefs.mean, user, lanes), load(shared.taste_sd, 0, lanes)
    prior_mean = load(beliefs.prior_mean, row_for(beliefs.prior_mean, user), lanes)
    ridge = load(cells.ridge, 0, lanes)
    multiply(cells.loadings, (1, width), cells.weighted, (k, n, width // LANES), covariance)
    for a in range(k):
        add_number(covariance, a * width + a, number(cells.ridge, a))
    for a in range(k):
        store(covariance, a, load(covariance, a, lanes) * sd * number(shared.taste_sd, a))
    divergence = invert_one_plus(covariance, k, width // LANES) - real(k)

    whitened = (taste - prior_mean) / (sd + real(1e-30))
    store(spare, 0, (load(cells.taste_gradient, 0, lanes) - ridge * taste) * sd - whitened)
    move = combine(spare, covariance, k, lanes)
    whitened += move
    move *= sd
    store(beliefs.mean, user, taste + move)
    for a in range(k):
        divergence += number(covariance, a * width + a)
        store(covariance, a, load(covariance, a, lanes) * sd * number(shared.taste_sd, a))
        set_number(beliefs.variance, user * width + a, number(covariance, a * width + a))
    multiply(cells.weighted, (width, 1), covariance, (n, k, width // LANES), cells.solved)
    reach = load(cells.reach, 0, lanes)
    for part in range(vectors_for(n)):
        at = LANES * part
        add_to(cells.force, part, dots(cells.weighted, at, move * reach * real(-1), 0, lanes))
        store(cells.explained, part, dots(cells.weighted, at, cells.solved, at, lanes))
    for c in range(n + 1 - len(shared.quirk_variance), n):  # The covariates have their whole reach.
        add_number(cells.force, c, total(load(cells.weighted, c, lanes) * move * (reach - 1)))
    return (divergence + total(whitened * whitened)) * real(0.5)


@step
def _add_quirk_evidence(
    cells: Cells, start: int, stop: int, people: Float, out: Evidence, row: int
) -> Float:
    """Add the score and information of the variance of some cells' quirks; return their KL."""
    score = information = divergence = cells.mean.dtype.type(0)
    for c in range(start, stop):
        alpha, q = number(cells.force, c), number(cells.precision, c)
        of_member = q * number(cells.member_variance, c)
        excess = alpha * alpha + number(cells.explained, c) + q * of_member - q
        score += excess
        information += q * q
        divergence += number(cells.quirk_variance, c) * excess + of_member
    out.quirks[row, 0] += people * score
    out.quirks[row, 1] += people * information
    return divergence


@step
def add_evidence(
    user: int, n: int, shared: Shared, beliefs: Beliefs, cells: Cells, out: Evidence, lanes: Lanes
) -> Float:
    """Add what one user says about the loadings and the variances.

    Return the cells' part of the objective, but for the log-determinant.
    """
    n_items = n + 1 - len(shared.quirk_variance)
    people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
    taste = load(beliefs.mean, user, lanes)
    square = taste * taste + load(beliefs.variance, user, lanes)
    for c in range(n):
        member, ahead = number(cells.member, c), number(cells.member, min(c + AHEAD, n - 1))
        prefetch(out.members, 2 * ahead, lanes)
        prefetch(out.members, 2 * ahead + 1, lanes)
        solved = load(cells.solved, c, lanes) * load(cells.reach, c >= n_items, lanes)
        add_to(out.members, 2 * member, (taste * number(cells.force, c) - solved) * people)
        add_to(out.members, 2 * member + 1, square * (number(cells.precision, c) * people))
    divergence = 0.0
    for row in range(len(shared.quirk_variance)):
        start = n_items + row - 1 if row else 0
        divergence += _add_quirk_evidence(cells, start, n_items + row, people, out, row)

    offset = taste - load(beliefs.prior_mean, row_for(beliefs.prior_mean, user), lanes)
    store(cells.spare, 0, offset)
    for a in range(shared.n_columns):
        moment = offset * number(cells.spare, a) + load(cells.taste_covariance, a, lanes)
        add_to(out.moments, a, moment * people)
    add_to(out.moments, width_of(lanes), offset * people)
    add_to(out.moments, width_of(lanes) + 1, offset * offset * people)
    return divergence / 2
