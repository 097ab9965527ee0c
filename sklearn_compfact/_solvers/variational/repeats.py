"""The correlation ``r`` of one user's votes on one pair. See "Weights" in docs/model.md."""

import numpy as np

from ..._data.comparisons import Comparisons

# The number of disagreements that are assumed, so that a few unanimous repeats count in full.
_HYPERPRIOR = 4.0
# Underrating r costs more than overrating it, so it is kept two standard errors above 0, within
# these bounds. The lower one is the most votes that single precision can carry in one row.
_FLOORS = 1e-4, 1e-2


def sums(data: Comparisons, softness: float) -> np.ndarray:
    """Four sums over the rows that hold several votes.

    They are the variance within rows, its part of the total variance, the rest of that total
    under an even chance, and the number of ordered pairs of votes that share a row.
    """
    wins, losses = data.layout.mass.reshape(-1, 2).T
    several, copied = wins + losses > 1, 0.0
    if data.choices is not None:
        # Unequal weights may count how often each item was picked; equal ones can only be copies.
        weights = wins[data.choices.size > 0]
        if weights.min() == weights.max() > 1:
            copied = len(weights) * (1 - 1 / weights[0]) / 4
    weight = wins[several].astype(np.float64) + losses[several]
    n_couples, share = (weight * (weight - 1)).sum(), wins[several] / weight
    if data.choices is not None:
        weight, share = (part[data.choices.share[several] == 0] for part in (weight, share))
    within, others = share * (1 - share) - softness, 1 - 1 / weight
    even = (others * (share - 0.5) ** 2).sum()
    return np.array([within.sum(), (others * within).sum() + copied, even, n_couples])


def correlation(sums: np.ndarray, residuals: float | None = None) -> float:
    """One less the share of the residuals' variance that lies within rows."""
    within, total, even, n_couples = sums
    total += even if residuals is None else residuals
    floor = np.clip(2 * np.sqrt(2 / max(n_couples, 1)), *_FLOORS)
    return float(max(1 - (max(within, 0) + _HYPERPRIOR) / max(total, _HYPERPRIOR), floor))
