"""One user's taste given the cells' sites, and what that says about the shared parameters.

The equations are under "A user's update" and "Evidence" in docs/model.md.
"""

from typing import Any

from ..._engine.compiler import step
from ..._engine.dense import combine, invert_one_plus, multiply
from ..._engine.rows import (
    LANES,
    Lanes,
    add_to,
    load,
    number,
    prefetch,
    set_number,
    store,
    total,
    width_of,
    zeros,
)
from .state import Beliefs, Cells, Evidence, Shared


@step
def row_for(table: Any, user: int) -> int:
    """A table with one row gives it to every user."""
    return min(user, len(table) - 1)


@step
def update_taste(
    user: int, n: int, shared: Shared, beliefs: Beliefs, cells: Cells, lanes: Lanes
) -> Any:
    """Move the taste to its posterior mean, and the forces with it. Return its part of the objective.

    The taste is whitened by its prior, so that a prior variance of zero needs no special case.
    """
    real, width, k = beliefs.mean.dtype.type, width_of(lanes), shared.n_columns
    covariance, spare = cells.taste_covariance, cells.spare
    taste, sd = load(beliefs.mean, user, lanes), load(shared.taste_sd, 0, lanes)
    prior_mean = load(beliefs.prior_mean, row_for(beliefs.prior_mean, user), lanes)
    gradient = ridge = zeros(covariance, lanes)
    for c in range(n):
        gradient += load(cells.loadings, c, lanes) * cells.force[c]
        ridge += load(shared.members, 2 * cells.member[c] + 1, lanes) * cells.precision[c]
    multiply(cells.loadings, (1, width), cells.weighted, (k, n, width // LANES), covariance)

    store(spare, 0, ridge)
    for a in range(k):
        set_number(covariance, a * width + a, number(covariance, a * width + a) + spare[a])
        store(covariance, a, load(covariance, a, lanes) * sd * shared.taste_sd[a])
    log_determinant = invert_one_plus(covariance, k, width // LANES)
    whitened = (taste - prior_mean) / (sd + real(1e-30))
    store(spare, 0, (gradient - ridge * taste) * sd - whitened)
    move = combine(spare, covariance, k, lanes)
    whitened += move
    move *= sd
    taste += move

    store(beliefs.mean, user, taste)
    store(beliefs.variance, user, zeros(covariance, lanes))
    divergence = log_determinant + total(whitened * whitened)
    for a in range(k):
        divergence += number(covariance, a * width + a) - real(1)
        store(covariance, a, load(covariance, a, lanes) * sd * shared.taste_sd[a])
        beliefs.variance[user, a] = number(covariance, a * width + a)
    multiply(cells.weighted, (width, 1), covariance, (n, k, width // LANES), cells.solved)
    for c in range(n):
        cells.force[c] -= total(load(cells.weighted, c, lanes) * move)
    square = taste * taste + load(beliefs.variance, user, lanes)
    return (divergence + total(ridge * square)) * real(0.5)


@step
def add_evidence(
    user: int, n: int, shared: Shared, beliefs: Beliefs, cells: Cells, out: Evidence, lanes: Lanes
) -> Any:
    """Add what one user says about the loadings and the variances.

    Return the quirks' part of the objective, but for the log-determinant.
    """
    real, n_covariates = beliefs.mean.dtype.type, len(shared.quirk_variance) - 1
    people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
    taste = load(beliefs.mean, user, lanes)
    square = taste * taste + load(beliefs.variance, user, lanes)
    for c in range(min(n, 8)):
        prefetch(out.members, 2 * cells.member[c], lanes)
    score = information = divergence = real(0)
    for c in range(n):
        member, alpha, q = cells.member[c], cells.force[c], cells.precision[c]
        ahead = 2 * cells.member[min(c + 8, n - 1)]
        prefetch(out.members, ahead, lanes)
        prefetch(out.members, ahead + 1, lanes)
        solved = load(cells.solved, c, lanes)
        add_to(out.members, 2 * member, (taste * alpha - solved) * people)
        add_to(out.members, 2 * member + 1, square * (q * people))
        from_taste = solved * load(cells.weighted, c, lanes)
        from_member = load(shared.members, 2 * member + 1, lanes) * square * (q * q)
        excess = alpha * alpha + total(from_taste + from_member) - q
        if c < n - n_covariates:
            score += excess
            information += q * q
        else:
            out.quirks[c - n + n_covariates + 1, 0] += people * excess
            out.quirks[c - n + n_covariates + 1, 1] += people * q * q
        divergence += cells.quirk_variance[c] * excess
    out.quirks[0, 0] += people * score
    out.quirks[0, 1] += people * information

    offset = taste - load(beliefs.prior_mean, row_for(beliefs.prior_mean, user), lanes)
    store(cells.spare, 0, offset)
    for a in range(shared.n_columns):
        moment = offset * cells.spare[a] + load(cells.taste_covariance, a, lanes)
        add_to(out.moments, a, moment * people)
    add_to(out.moments, width_of(lanes), offset * people)
    add_to(out.moments, width_of(lanes) + 1, offset * offset * people)
    return divergence * real(0.5)
