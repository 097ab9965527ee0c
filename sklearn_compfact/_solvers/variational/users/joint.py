"""Users with few cells, or many rows for each: one Gaussian over all of their utilities.

Matrices over the cells have rows of whole vectors. The equations are under "Joint cells" in
docs/model.md.
"""

from typing import NamedTuple

import numpy as np

from ...._engine.compiler import step
from ...._engine.linalg import cholesky, invert_one_plus, multiply, vectors_for, whole
from ...._engine.simd import (
    LANES,
    Lanes,
    add_number,
    add_to,
    load,
    number,
    set_number,
    store,
    total,
    vector,
    width_of,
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
    Repeats,
    Totals,
    effective_votes,
    match_moments,
    plus,
)
from ...._observations.layout import Choices, Layout
from ...._typing import Float
from .state import Beliefs, Cells, Shared, Sites

# W is a difference of terms in 1 / variance, which would lose too many digits below this.
LEAST_QUIRK_VARIANCE = 1e-3


class Joint(NamedTuple):
    """A thread's working space for such a user."""

    sd: np.ndarray  # (n,): of the quirks' prior
    of_member: np.ndarray  # (n,): the utility's variance from the uncertainty in the loadings
    fit_precision: np.ndarray  # (n, n): W
    covariance: np.ndarray  # (n, n): of the utilities
    site: np.ndarray  # (n + 1, n): the new site's precision, then its shift
    response: np.ndarray  # (n, width): R, how each utility follows the taste
    cross: np.ndarray  # (n, width): the covariance of the utilities with the taste
    work: np.ndarray  # room for any one intermediate product
    product: np.ndarray  # and for another


@step
def weigh_cells(
    user: int, n: int, sites: Sites, beliefs: Beliefs, cells: Cells, own: Joint, lanes: Lanes
) -> Float:
    """Integrate the quirks out, which leaves a force and a precision matrix on the fits.

    Return the log-determinant that this costs.
    """
    real, width, n_vectors = cells.mean.dtype.type, width_of(lanes), vectors_for(n)
    stride, start, inverse = LANES * n_vectors, sites.joint_start[user], own.covariance
    for c in range(stride):
        variance = max(cells.quirk_variance[c], real(LEAST_QUIRK_VARIANCE)) if c < n else real(1)
        own.sd[c] = np.sqrt(variance)
    for c in range(n * n_vectors):
        store(inverse, c, zero_vector(inverse))
    for c in range(n):
        for d in range(n):
            precision = number(sites.joint, start + c * n + d)
            set_number(inverse, c * stride + d, precision * number(own.sd, d) * own.sd[c])
    log_determinant = invert_one_plus(inverse, n, n_vectors)
    for part in range(n_vectors):
        force, sd = zero_vector(inverse), vector(own.sd, part)
        for c in range(n):
            row = vector(inverse, c * n_vectors + part)
            force += row * (own.sd[c] * number(sites.joint, start + n * n + c))
            store(own.fit_precision, c * n_vectors + part, row / sd * (real(-1) / own.sd[c]))
            store(inverse, c * n_vectors + part, row * sd * own.sd[c])
        store(cells.force, part, force / sd)
    for c in range(n):
        add_number(own.fit_precision, c * stride + c, real(1) / (own.sd[c] * own.sd[c]))
        cells.precision[c] = max(number(own.fit_precision, c * stride + c), real(0))
    multiply(own.fit_precision, (stride, 1), cells.loadings, (n, n, width // LANES), cells.weighted)
    taste = load(beliefs.mean, user, lanes)
    gradient = ridge = zeros(cells.loadings, lanes)
    for c in range(n):
        cells.force[c] -= total(load(cells.weighted, c, lanes) * taste)
        gradient += load(cells.loadings, c, lanes) * cells.force[c]
        ridge += load(cells.variances, c, lanes) * cells.precision[c]
    store(cells.ridge, 0, ridge)
    store(cells.taste_gradient, 0, gradient)
    store(cells.reach, 0, load(cells.reach, 1, lanes))
    return log_determinant


@step
def predict_cells(
    user: int, n: int, shared: Shared, beliefs: Beliefs, cells: Cells, own: Joint, lanes: Lanes
) -> None:
    """The utilities' mean and covariance, once the taste is known."""
    width, n_vectors, k = width_of(lanes), vectors_for(n), shared.n_columns
    for c in range(k * n_vectors):
        store(own.work, c, zero_vector(own.work))
    for c in range(n):
        s2, loadings = own.sd[c] * own.sd[c], load(cells.loadings, c, lanes)
        cells.mean[c] = total(loadings * load(beliefs.mean, user, lanes)) + s2 * cells.force[c]
        own.of_member[c] = cells.member_variance[c] * (1 - s2 * cells.precision[c]) ** 2
        store(own.response, c, loadings - load(cells.weighted, c, lanes) * s2)
    for a in range(k):
        for c in range(n):
            set_number(own.work, a * LANES * n_vectors + c, number(own.response, c * width + a))
    multiply(own.response, (width, 1), cells.taste_covariance, (n, k, width // LANES), own.cross)
    multiply(own.cross, (width, 1), own.work, (n, k, n_vectors), own.product)
    for c in range(n * n_vectors):
        add_to(own.covariance, c, vector(own.product, c))
    for c in range((n + 1) * n_vectors):
        store(own.site, c, zero_vector(own.site))


@step
def _margin(layout: Layout, row: int, n: int, values: np.ndarray, at: int) -> Float:
    """``a' values[at:]``, where ``a`` holds the row's coefficients on the cells."""
    margin = number(values, at + number(layout.pairs, 2 * row))
    margin -= number(values, at + number(layout.pairs, 2 * row + 1))
    for k in range(layout.delta.shape[1]):
        margin += layout.delta[row, k] * number(values, at + n - layout.delta.shape[1] + k)
    return margin


@step
def _add_contrast(
    layout: Layout, row: int, n: int, weight: Float, out: np.ndarray, at: int
) -> None:
    """Add a multiple of ``a`` to ``out[at:]``."""
    add_number(out, at + number(layout.pairs, 2 * row), weight)
    add_number(out, at + number(layout.pairs, 2 * row + 1), -weight)
    for k in range(layout.delta.shape[1]):
        add_number(out, at + n - layout.delta.shape[1] + k, weight * layout.delta[row, k])


@step
def _margin_variance(layout: Layout, row: int, n: int, covariance: np.ndarray) -> Float:
    """``a' covariance a``."""
    stride, n_covariates = whole(n), layout.delta.shape[1]
    variance = _margin(layout, row, n, covariance, layout.pairs[2 * row] * stride)
    variance -= _margin(layout, row, n, covariance, layout.pairs[2 * row + 1] * stride)
    for k in range(n_covariates):
        across = _margin(layout, row, n, covariance, (n - n_covariates + k) * stride)
        variance += layout.delta[row, k] * across
    return max(variance, covariance.dtype.type(0))


@step
def observe_pairs(
    user: int,
    n: int,
    layout: Layout,
    shared: Shared,
    repeats: Repeats,
    sites: Sites,
    cells: Cells,
    own: Joint,
) -> Totals:
    """Update the sites of a user's pairs, and add them to the new joint site."""
    real, stride, batch = cells.mean.dtype.type, whole(n), cells.batch
    n_covariates, totals = layout.delta.shape[1], Totals(0.0, 0.0, 0.0, 0.0)
    for start in range(layout.row_start[user], layout.pair_stop[user], BATCH):
        size = min(BATCH, layout.pair_stop[user] - start)
        for t in range(size):
            row = start + t
            first, second = number(layout.pairs, 2 * row), number(layout.pairs, 2 * row + 1)
            of_members = number(own.of_member, first) + number(own.of_member, second)
            set_number(batch, CAVITY_MEAN + t, _margin(layout, row, n, cells.mean, np.int64(0)))
            set_number(batch, CAVITY_VARIANCE + t, _margin_variance(layout, row, n, own.covariance))
            set_number(batch, MEMBER_VARIANCE + t, of_members * (first != second))
        for t in range(whole(size)):  # Take one vote's site out of each margin.
            tau, nu = number(sites.row_precision, start + t), number(sites.row_force, start + t)
            mean, variance = number(batch, CAVITY_MEAN + t), number(batch, CAVITY_VARIANCE + t)
            widening = real(1) / max(real(1) - tau * variance, real(0.01))
            set_number(batch, CAVITY_MEAN + t, mean - widening * variance * (nu - tau * mean))
            set_number(batch, CAVITY_VARIANCE + t, widening * variance)
            set_number(batch, MEMBER_VARIANCE + t, widening * number(batch, MEMBER_VARIANCE + t))
        mass = layout.mass[2 * start :]
        totals = plus(totals, match_moments(shared.link, batch, mass, size, repeats))
        for t in range(size):
            row, damping, votes = start + t, real(shared.damping), number(batch, VOTES + t)
            tau, alpha = number(batch, PRECISION + t), number(batch, FORCE + t)
            mean, variance = number(batch, CAVITY_MEAN + t), number(batch, CAVITY_VARIANCE + t)
            nu = alpha + tau * (mean + variance * alpha)
            add_number(sites.row_precision, row, damping * (tau - number(sites.row_precision, row)))
            add_number(sites.row_force, row, damping * (nu - number(sites.row_force, row)))
            first, second = number(layout.pairs, 2 * row), number(layout.pairs, 2 * row + 1)
            _add_contrast(layout, row, n, votes * nu, own.site, n * stride)
            _add_contrast(layout, row, n, votes * tau, own.site, first * stride)
            _add_contrast(layout, row, n, -votes * tau, own.site, second * stride)
            for k in range(n_covariates):
                weight = votes * tau * layout.delta[row, k]
                _add_contrast(layout, row, n, weight, own.site, (n - n_covariates + k) * stride)
    return totals


@step
def _draw(user: int, n: int, layout: Layout, shared: Shared, cells: Cells, own: Joint) -> None:
    n_vectors, noise_row = vectors_for(n), choice.first_noise_row(layout, user)
    for c in range(n * n_vectors):
        store(own.work, c, vector(own.covariance, c))
    for c in range(n):
        add_number(own.work, c * LANES * n_vectors + c, own.of_member[c])
    cholesky(own.work, n, n_vectors)
    for c in range(n):
        choice.set_draws(cells.draws, c, cells.mean[c])
        for d in range(c + 1):
            loading = number(own.work, d * LANES * n_vectors + c)
            choice.add_noise(cells.draws, c, shared.noise, noise_row + d, loading)


@step
def observe_choices(
    user: int,
    n: int,
    layout: Layout,
    choices: Choices,
    shared: Shared,
    repeats: Repeats,
    cells: Cells,
    own: Joint,
) -> float:
    """Add the choices' expected Hessian and gradient to the new site, and return their loss."""
    real, n_vectors, n_covariates = cells.mean.dtype.type, vectors_for(n), layout.delta.shape[1]
    slope, stride, contrasts = real(LOGIT_SLOPE[shared.link]), LANES * n_vectors, own.work
    _draw(user, n, layout, shared, cells, own)
    row, loss = layout.pair_stop[user], 0.0
    while row < layout.row_start[user + 1]:
        size = np.int64(choices.size[row])
        votes = effective_votes(layout.mass[2 * row], repeats)
        loss += votes * choice.loser_chances(
            layout, choices.share, (row, size), cells.draws, n, slope, cells.chances
        )
        for c in range(size * n_vectors):
            store(contrasts, c, zero_vector(contrasts))
        for j in range(size):
            _add_contrast(layout, row + j, n, real(1), contrasts, j * stride)
        for j in range(size):
            chance = choice.mean_of(cells.chances, j)
            margin = _margin(layout, row + j, n, cells.mean, np.int64(0))
            for other in range(size):  # A row of E[diag(p) - p p'].
                both = choice.mean_product(cells.chances, j, other)
                own.product[other] = chance * real(other == j) - both
            winner, loser = layout.pairs[2 * (row + j)], layout.pairs[2 * (row + j) + 1]
            for part in range(n_vectors):
                bent = zero_vector(contrasts)
                for other in range(size):
                    bent += vector(contrasts, other * n_vectors + part) * own.product[other]
                bent *= votes * slope * slope
                add_to(own.site, winner * n_vectors + part, bent)
                add_to(own.site, loser * n_vectors + part, bent * real(-1))
                for k in range(n_covariates):
                    at = (n - n_covariates + k) * n_vectors + part
                    add_to(own.site, at, bent * layout.delta[row + j, k])
                gradient = vector(contrasts, j * n_vectors + part) * (votes * slope * chance)
                add_to(own.site, n * n_vectors + part, gradient + bent * margin)
        row += size
    return loss


@step
def move_sites(user: int, n: int, shared: Shared, sites: Sites, cells: Cells, own: Joint) -> Float:
    """Move the joint site towards the new one. Return twice the nats that were left to gain."""
    real, n_vectors = cells.mean.dtype.type, vectors_for(n)
    stride, start, damping = LANES * n_vectors, sites.joint_start[user], real(shared.damping)
    gradient = own.product  # Of the change in the site, at the mean.
    for c in range(stride):
        gradient[c] = 0
    for c in range(n + 1):
        weight = -cells.mean[c] if c < n else real(1)
        for d in range(n):
            gap = number(own.site, c * stride + d) - number(sites.joint, start + c * n + d)
            add_number(sites.joint, start + c * n + d, damping * gap)
            add_number(gradient, d, weight * gap)
    change = zero_vector(gradient)
    for c in range(n):
        for part in range(n_vectors):
            row = vector(own.covariance, c * n_vectors + part)
            change += row * vector(gradient, part) * gradient[c]
    return total(change)


@step
def add_hessian(
    n: int, weight: Float, shared: Shared, cells: Cells, own: Joint, out: np.ndarray, lanes: Lanes
) -> None:
    """Add the user's Hessian in the shared scores, ``weight (W - T Cov T')``, times the basis."""
    width, k, n_vectors = width_of(lanes), shared.n_columns, shared.basis.shape[1] // LANES
    basis, projected = own.work, own.site
    for c in range(n):
        for part in range(n_vectors):
            row = vector(shared.basis, cells.member[c] * n_vectors + part)
            store(basis, c * n_vectors + part, row)
    multiply(own.fit_precision, (whole(n), 1), basis, (n, n, n_vectors), own.product)
    multiply(cells.weighted, (1, width), basis, (k, n, n_vectors), projected)
    multiply(cells.solved, (width, 1), projected, (n, k, n_vectors), basis)
    for c in range(n):
        for part in range(n_vectors):
            row = vector(own.product, c * n_vectors + part) - vector(basis, c * n_vectors + part)
            add_to(out, cells.member[c] * n_vectors + part, row * weight)


@step
def write_posterior(
    user: int,
    n: int,
    layout: Layout,
    shared: Shared,
    sites: Sites,
    beliefs: Beliefs,
    cells: Cells,
    own: Joint,
    lanes: Lanes,
) -> None:
    """Keep the quirks, and the lower triangle of the covariance of the taste and the utilities."""
    width, k, stride = width_of(lanes), shared.n_columns, whole(n)
    at, start = beliefs.covariance_start[user], layout.cell_start[user]
    for a in range(k):
        for b in range(a + 1):
            beliefs.covariance[at + b] = number(cells.taste_covariance, a * width + b)
        at += a + 1
    for c in range(n):
        s2, q = own.sd[c] * own.sd[c], cells.precision[c]
        beliefs.quirk[start + c] = s2 * cells.force[c]
        sites.cell_precision[start + c] = q / max(1 - s2 * q, 1e-6)
        for b in range(k):
            beliefs.covariance[at + b] = number(own.cross, c * width + b)
        for d in range(c + 1):
            beliefs.covariance[at + k + d] = number(own.covariance, c * stride + d)
        at += k + c + 1
