"""The two links: the loss of a comparison at a known margin, and its derivatives."""

from math import log, pi, sqrt
from typing import Any

import numpy as np
from scipy import special

from .._engine.compiler import step
from .._engine.elementary import erfcx, exp_minus, log_one_plus, logarithm
from .._typing import Float

LOGISTIC, PROBIT = 0, 1
LINKS = {"logistic": LOGISTIC, "probit": PROBIT}
# The `c` that turns a margin's mean and variance into a probability: exact for the probit.
FLATTENING = (pi / 8, 1.0)
# As its variance grows, a margin's chance of winning turns from a sigmoid into a normal curve. This
# is the cubic term that tells the two apart, fitted to quadrature; the probit needs none.
SHARPENING = (0.0375, 0.0)
# Choices are multinomial logit under either link. At this slope a sigmoid is within 0.01 of Phi.
LOGIT_SLOPE = (1.0, 1.702)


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
def _logistic(margin: Float, ahead: Float, behind: Float) -> tuple[Float, ...]:
    odds = exp_minus(margin)
    upset = odds / (type(margin)(1) + odds)
    weight = ahead + behind
    loss = weight * log_one_plus(odds) + behind * margin
    return loss, behind - weight * upset, weight * (upset - upset * upset)


@step
def _probit(margin: Float, ahead: Float, behind: Float) -> tuple[Float, ...]:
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
def expected_margin(
    mean: Float, variance: Float, flattening: Float, sharpening: Float
) -> tuple[Float, ...]:
    """G: the margin whose link is the mean link of a Gaussian one, and its two derivatives."""
    one = type(mean)(1)
    shrink = one / (one + flattening * variance)
    kappa = np.sqrt(shrink)
    x = kappa * mean
    level = one / (one + sharpening * shrink * x * x)
    rate = sharpening * (one - shrink) * level
    stretch = np.sqrt(one + rate * x * x)
    growth = rate * level / stretch
    bend = growth * x * (type(mean)(4) * level - one - growth * x * x / stretch)
    return x * stretch, kappa * (stretch + growth * x * x), shrink * bend


@step
def cross_entropy(link: int, margin: Float, wins: Float, losses: Float) -> tuple[Float, ...]:
    """``-wins log g(margin) - losses log g(-margin)``, its slope and its curvature.

    Pass a constant `link`, so that the loop around this has no branch, and vectorises.
    """
    leads = margin >= 0
    ahead, behind = wins if leads else losses, losses if leads else wins
    if link == PROBIT:
        loss, slope, curvature = _probit(abs(margin), ahead, behind)
    else:
        loss, slope, curvature = _logistic(abs(margin), ahead, behind)
    return loss, slope if leads else -slope, curvature
