"""The correlation ``r`` of one user's votes on one pair. See "Weights" in docs/model.md."""

import numpy as np

from ..._data.comparisons import Comparisons

# The number of disagreements that are assumed, so that a few unanimous repeats count in full.
_HYPERPRIOR = 4.0
# Underrating r costs more than overrating it, so it is kept two standard errors above 0, within
# these bounds. The lower one is the most votes that single precision can carry in one row.
_FLOORS = 1e-4, 1e-2
# A few round counts can share a divisor by chance. This many cannot.
_ROWS_TO_SHOW_COPIES = 30


def divisors(data: Comparisons, softness: float) -> list[int]:
    """A number that divides the weight of every win and loss, or of every tie; else 1."""
    mass = data.layout.mass.reshape(-1, 2)
    for part in (mass[:1000], mass):  # Nearly all data show in their first rows that there is none.
        parts = np.column_stack([part.sum(axis=1), part * (2 if softness else 1)])
        whole = (parts == np.rint(parts)).all()
        if not whole or (divisor := int(np.gcd.reduce(parts.astype(np.int64), axis=None))) <= 1:
            return [1]
    return [divisor]


def copies(divisors: list[int], n_rows: int) -> int:
    """How many times the whole table was copied."""
    return int(np.gcd.reduce(divisors)) if n_rows >= _ROWS_TO_SHOW_COPIES else 1


def without_copies(data: Comparisons, copies: int) -> Comparisons:
    """Divide the weights by `copies`, but leave each row one vote if it had one."""
    if copies == 1:
        return data
    mass = data.layout.mass.reshape(-1, 2)
    return data.with_mass(mass / mass.sum(axis=1, keepdims=True).clip(1, copies))


def sums(data: Comparisons, softness: float) -> np.ndarray:
    """Four sums over the pairs that hold several votes.

    They are the variance within rows, its part of the total variance, the rest of that total
    under an even chance, and the number of ordered couples of votes that share a row.
    """
    wins, losses = data.layout.mass.reshape(-1, 2).T
    several = np.flatnonzero(wins + losses > 1)
    weight = wins[several].astype(np.float64) + losses[several]
    n_couples, share = (weight * (weight - 1)).sum(), wins[several] / weight
    if data.choices is not None:
        weight, share = (part[data.choices.share[several] == 0] for part in (weight, share))
    within, others = share * (1 - share) - softness, 1 - 1 / weight
    even = (others * (share - 0.5) ** 2).sum()
    return np.array([within.sum(), (others * within).sum(), even, n_couples])


def correlation(sums: np.ndarray, residuals: float | None = None) -> float:
    """One less the share of the residuals' variance that lies within rows."""
    within, total, even, n_couples = sums
    total += even if residuals is None else residuals
    floor = np.clip(2 * np.sqrt(2 / max(n_couples, 1)), *_FLOORS)
    return float(max(1 - (max(within, 0) + _HYPERPRIOR) / max(total, _HYPERPRIOR), floor))
