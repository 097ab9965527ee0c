"""The likelihood of a pair, taken in by expectation propagation.

Each row has a Gaussian site on its margin, which stands for one of its votes.
The equations are under "Pairs" in docs/model.md.
"""

from typing import NamedTuple

import numpy as np

from .._engine.compiler import step
from .._engine.elementary import logarithm
from .._engine.linalg import whole
from .._engine.simd import number, set_number
from .._typing import Float
from .links import FLATTENING, LOGISTIC, PROBIT, SHARPENING, cross_entropy, expected_margin

# Rows are worked in batches that stay in the first-level cache.
BATCH = 128
# Where each field of a batch begins. They share one array, so that the compiler can tell that they
# do not overlap, and vectorises. The cavity goes in; the rest comes out, for one vote.
CAVITY_MEAN, CAVITY_VARIANCE, MEMBER_VARIANCE, WINS, LOSSES = range(0, 5 * BATCH, BATCH)
PRECISION, FORCE, VOTES, BATCH_SIZE = range(5 * BATCH, 9 * BATCH, BATCH)

type Repeats = tuple[Float, Float]  # the dispersion and correlation of one user's repeated votes


class Totals(NamedTuple):
    """What a pass over some rows adds up."""

    loss: float  # their part of the objective
    scale_gradient: float  # of the loss, in the logarithm of a factor on all utilities
    scale_hessian: float
    repeat_residual: float  # the squared residuals of rows that hold several votes


@step
def plus(one: Totals, other: Totals) -> Totals:
    return Totals(one[0] + other[0], one[1] + other[1], one[2] + other[2], one[3] + other[3])


@step
def effective_votes(weight: Float, repeats: Repeats) -> Float:
    """What one user's `weight` repeats are worth, given their dispersion and correlation."""
    one, (dispersion, correlation) = type(weight)(1), repeats
    votes = max(weight / dispersion, min(weight, one))
    return votes / (one + max(votes - one, one - one) * correlation)


@step
def _match_moments(link: int, batch: np.ndarray, size: int, repeats: Repeats) -> Totals:
    real = batch.dtype.type
    one, flattening = real(1), real(FLATTENING[PROBIT] if link == PROBIT else FLATTENING[LOGISTIC])
    sharpening = real(SHARPENING[PROBIT] if link == PROBIT else SHARPENING[LOGISTIC])
    # Near an even margin, the probit loss's slope is about 1.6 times the residual.
    to_residual = real(1.6**-2 if link == PROBIT else 1)
    loss = scale_gradient = scale_hessian = repeat_residual = real(0)
    for t in range(whole(size)):
        mean, variance = number(batch, CAVITY_MEAN + t), number(batch, CAVITY_VARIANCE + t)
        wins, losses = number(batch, WINS + t), number(batch, LOSSES + t)
        # A row lighter than one vote is one weak vote; a heavier one is several whole votes.
        unit = one / max(wins + losses, one)
        votes = max(effective_votes(wins + losses, repeats), one)
        of_members = number(batch, MEMBER_VARIANCE + t)
        margin, rise, bend = expected_margin(mean, variance + of_members, flattening, sharpening)
        value, slope, curvature = cross_entropy(link, margin, wins * unit, losses * unit)
        # Far on the wrong side the curvature vanishes, and many votes would fling the margin away.
        curvature = rise * rise * max(curvature, abs(slope) * (one - unit) * real(1 / 16))
        # The members' variance is averaged over, which flattens the chance but not the force.
        shrink = one / (one + flattening * variance)
        gain = np.sqrt(one + flattening * shrink * of_members)
        omega = -gain * rise * slope
        beta = gain * max(curvature + bend * slope, real(0.25) * curvature)
        left = max(one - beta * variance, real(0.01))
        set_number(batch, PRECISION + t, beta / left)
        set_number(batch, FORCE + t, omega)
        set_number(batch, VOTES + t, votes)

        divergence = (omega * omega - beta) * variance - logarithm(left) + beta * of_members
        loss += votes * (gain * value - real(0.5) * divergence)
        scale_gradient -= votes * shrink * (omega * mean - beta * of_members)
        scale_hessian += votes * beta * (shrink * mean) ** 2
        repeat_residual += (one - unit) * slope * slope * to_residual
    wide = np.float64
    return Totals(wide(loss), wide(scale_gradient), wide(scale_hessian), wide(repeat_residual))


@step
def match_moments(
    link: int, batch: np.ndarray, mass: np.ndarray, size: int, repeats: Repeats
) -> Totals:
    """Find the sites of a batch of rows from their cavities."""
    for t in range(size):
        set_number(batch, WINS + t, number(mass, 2 * t))
        set_number(batch, LOSSES + t, number(mass, 2 * t + 1))
    for t in range(size, whole(size)):
        for field in range(CAVITY_MEAN, PRECISION, BATCH):
            set_number(batch, field + t, 0)
    if link == PROBIT:
        return _match_moments(np.int64(PROBIT), batch, size, repeats)
    return _match_moments(np.int64(LOGISTIC), batch, size, repeats)
