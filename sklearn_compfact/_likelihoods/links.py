"""The loss of a comparison and its derivatives, under either link.

A margin is Gaussian, with a mean ``d`` and a variance ``w`` that is zero for a point estimate.
Each formula takes ``d >= 0`` and the weights with which the side ahead and the side behind won,
and returns the mean loss, slope and curvature.
"""

from math import log, pi, sqrt
from typing import Any

import numpy as np
from scipy import special

from .._engine.compiler import step
from .._engine.elementary import erfcx, exp_minus, log_one_plus, logarithm

LOGISTIC, PROBIT = 0, 1
# Added to a link, to average over the margin's variance where it would otherwise be ignored.
BLURRED = 2
# The `c` that turns a margin's mean and variance into a probability: exact for the probit.
FLATTENING = (pi / 8, 1.0)
# Rows are worked in batches that stay in the first-level cache.
BATCH = 256
# What `compare` adds up. STRAIN and STIFFNESS are the loss's first two derivatives in the
# logarithm of a factor that scales every utility.
LOSS, POSITION_SLOPE, POSITION_CURVATURE, STRAIN, STIFFNESS = range(5)
N_SUMS = 5


def probability(link: int, margin: Any) -> Any:
    """The link ``g``."""
    if link == PROBIT:
        return special.ndtr(margin)
    if np.size(margin) < 1000:
        return special.expit(margin)
    with np.errstate(over="ignore"):  # The same formula, three times as fast in bulk.
        return 1 / (1 + np.exp(-margin))


def fisher_information(link: int, margin: Any) -> Any:
    """``g'^2 / (g (1 - g))``: what one comparison at this margin tells about it."""
    if link == PROBIT:
        tails = special.log_ndtr(margin) + special.log_ndtr(-margin)
        return np.exp(-np.square(margin) - tails) / (2 * pi)
    odds = np.exp(-np.abs(margin))
    return odds / (1 + odds) ** 2


@step
def _logistic(margin: Any, ahead: Any, behind: Any) -> tuple[Any, Any, Any]:
    odds = exp_minus(margin)
    upset = odds / (type(margin)(1) + odds)
    weight = ahead + behind
    loss = weight * log_one_plus(odds) + behind * margin
    return loss, behind - weight * upset, weight * (upset - upset * upset)


@step
def _gaussian_noise(margin: Any, variance: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Weighted ``t phi(z)``, ``Phi(-z)`` and ``phi(z) / t``, for ``t^2 = variance, z = d / t``."""
    real = type(margin)
    cooling = real(1) / np.sqrt(variance)
    z = margin * cooling * real(sqrt(0.5))
    bell = weight * exp_minus(z * z)
    density = bell * cooling * real(1 / sqrt(2 * pi))
    return density * variance, real(0.5) * bell * erfcx(z), density


@step
def _blurred_logistic(margin: Any, variance: Any, ahead: Any, behind: Any) -> tuple[Any, Any, Any]:
    """The sigmoid is within 0.0015 of a mix of two normal curves, whose means have closed forms.

    Cruder forms misprice the variance by a tenth, enough to erase weak tastes and invent others.
    """
    real = type(margin)
    weight = ahead + behind
    narrow = _gaussian_noise(margin, variance + real(1.8777), weight * real(0.6512))
    wide = _gaussian_noise(margin, variance + real(5.8877), weight * real(0.3488))
    slope = behind - narrow[1] - wide[1]
    return narrow[0] + wide[0] + slope * margin, slope, narrow[2] + wide[2]


@step
def _probit(margin: Any, ahead: Any, behind: Any) -> tuple[Any, Any, Any]:
    real = type(margin)
    half_square = real(0.5) * margin * margin
    bell, scaled_tail = exp_minus(half_square), erfcx(margin * real(sqrt(0.5)))
    upset = real(0.5) * bell * scaled_tail
    push = real(1 / sqrt(2 * pi)) * bell / (real(1) - upset)
    pull = real(sqrt(2 / pi)) / scaled_tail
    # pull (pull - margin) tends to 1, but cancels at large margins.
    bend = pull * (pull - margin) if margin < real(30) else real(1)
    loss = behind * (half_square - logarithm(scaled_tail) + real(log(2)))
    loss -= ahead * log_one_plus(-upset)
    return loss, behind * pull - ahead * push, ahead * push * (push + margin) + behind * bend


@step
def _blurred_probit(margin: Any, variance: Any, ahead: Any, behind: Any) -> tuple[Any, Any, Any]:
    """The quasi-likelihood whose slope is ``Phi(d) - y``: unlike the log, it has a closed mean.

    Its factor gives it the probit's Fisher information at an even margin.
    """
    real = type(margin)
    factor = real(4 / sqrt(2 * pi))
    spread, upset, curvature = _gaussian_noise(
        margin, variance + real(1), (ahead + behind) * factor
    )
    slope = behind * factor - upset
    return spread + slope * margin, slope, curvature


@step
def _evaluate(link: int, batch: np.ndarray, mass: np.ndarray, size: int) -> tuple[Any, ...]:
    """Overwrite margins with slopes and variances with curvatures, and sum the rest."""
    real = batch.dtype.type
    loss = slopes = curvatures = strain = stiffness = real(0)
    for t in range(np.uint64(size)):
        margin, variance = batch[t], batch[t + np.uint64(BATCH)]
        wins, losses = mass[np.uint64(2) * t], mass[np.uint64(2) * t + np.uint64(1)]
        leads = margin >= 0
        ahead, behind = wins if leads else losses, losses if leads else wins
        if link == PROBIT:
            value, slope, curvature = _probit(abs(margin), ahead, behind)
        elif link == LOGISTIC:
            value, slope, curvature = _logistic(abs(margin), ahead, behind)
        elif link == BLURRED + PROBIT:
            value, slope, curvature = _blurred_probit(abs(margin), variance, ahead, behind)
        else:
            value, slope, curvature = _blurred_logistic(abs(margin), variance, ahead, behind)
        # Far on the wrong side the curvature vanishes, and a Newton step would fly off.
        calm = real(1) / (real(1) + real(0.4) * variance)
        least = abs(slope) * real(1 / 16) * np.sqrt(calm)
        curvature = curvature if curvature > least else least
        slope = slope if leads else -slope
        batch[t], batch[t + np.uint64(BATCH)] = slope, curvature
        loss += value
        slopes += slope
        curvatures += curvature
        strain += slope * margin + curvature * variance
        stiffness += curvature * (margin * margin * calm + variance) * calm
    return loss, slopes, curvatures, strain, stiffness


@step
def compare(
    link: int,
    layout: Any,
    user: int,
    position_bias: Any,
    cells: tuple[np.ndarray, ...],
    batch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Pass over one user's comparisons.

    Of the four arrays in `cells`, it reads each cell's mean and variance from the first two, and
    adds the loss's slope and curvature to the last two.
    """
    mean, variance, slope, curvature = cells
    stop = layout.row_start[user + 1]
    for start in range(layout.row_start[user], stop, BATCH):
        size = min(BATCH, stop - start)
        pairs, mass = layout.pairs[2 * start :], layout.mass[2 * start :]
        for t in range(size):
            first, second = pairs[2 * t], pairs[2 * t + 1]
            batch[t] = mean[first] - mean[second] + position_bias
            batch[BATCH + t] = variance[first] + variance[second]
        # Each call has a constant link, and so becomes a loop without branches.
        if link == LOGISTIC:
            totals = _evaluate(np.int64(LOGISTIC), batch, mass, size)
        elif link == PROBIT:
            totals = _evaluate(np.int64(PROBIT), batch, mass, size)
        elif link == BLURRED + LOGISTIC:
            totals = _evaluate(BLURRED + LOGISTIC, batch, mass, size)
        else:
            totals = _evaluate(BLURRED + PROBIT, batch, mass, size)
        for t in range(size):
            first, second = pairs[2 * t], pairs[2 * t + 1]
            pull, bend = batch[t], batch[BATCH + t]
            slope[first] += pull
            curvature[first] += bend
            slope[second] -= pull
            curvature[second] += bend
        for k in range(N_SUMS):
            sums[k] += totals[k]
