"""The correlation ``r`` of one user's repeated votes on one pair. See "Weights" in docs/model.md."""

import numpy as np

from ..._data.comparisons import Comparisons

# The number of disagreements that are assumed, so that a few unanimous repeats count in full.
_HYPERPRIOR = 4.0
# One user's repeats are never worth more than 10,000 votes, which single precision can carry.
LEAST_CORRELATION = 1e-4


def sums(data: Comparisons, softness: float) -> np.ndarray:
    """Over rows of several votes: the variance within them, two terms of the total variance, and
    the residuals under an even chance, with which a fit starts."""
    wins, losses = data.layout.mass.reshape(-1, 2).T
    several, copied = wins + losses > 1, 0.0
    if data.choices is not None:
        # Unequal weights may count how often each item was picked; equal ones can only be copies.
        weights = wins[data.choices.size > 0]
        if weights.min() == weights.max() > 1:
            copied = len(weights) * (1 - 1 / weights[0]) / 4
        several &= data.choices.share == 0
    weight = wins[several].astype(np.float64) + losses[several]
    share, others = wins[several] / weight, 1 - 1 / weight
    within = share * (1 - share) - softness
    return np.array(
        [within.sum(), (others * within).sum() + copied, (others * (share - 0.5) ** 2).sum()]
    )


def correlation(sums: np.ndarray, residuals: float | None = None) -> float:
    """One less the share of the residuals' variance that lies within rows."""
    within, total, even = sums
    total += even if residuals is None else residuals
    return max(1 - (max(within, 0) + _HYPERPRIOR) / max(total, _HYPERPRIOR), LEAST_CORRELATION)
