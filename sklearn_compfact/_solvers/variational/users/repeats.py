"""What one user's repeats of one pair are worth. See "Repeats" in docs/model.md."""

import numpy as np

from ...._engine.compiler import step
from ...._likelihoods.pair import Repeats
from ...._observations.layout import Layout
from .state import Beliefs, Shared

# The number of disagreements that are assumed, so that a few unanimous repeats count in full: in
# the whole table, and for one user, whose own dispersion takes over from about four such pairs.
_HYPERPRIOR, _OWN_HYPERPRIOR = 4.0, 0.5
# Underrating the correlation costs more than overrating it, so it is the largest that could have
# gone unnoticed, within these bounds. The lower one is the most votes that single precision can
# carry in one row.
_CORRELATIONS = 1e-4, 1e-2


def _terms(layout: Layout, softness: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold several votes, and six terms for each, in the order of `_dispersion`."""
    wins, losses = layout.mass.reshape(-1, 2).T
    rows = np.flatnonzero(wins + losses > 1)
    weight = wins[rows].astype(np.float64) + losses[rows]
    share, others = wins[rows] / weight, 1 - 1 / weight
    within, even = share * (1 - share) - softness, (share - 0.5) ** 2
    terms = np.array(
        [
            np.minimum(weight - 1, 1) * within,  # the variance within the row, from two votes on
            others * within,  # its part of the total variance
            others * even,  # the rest of that total, from the residual at an even chance
            others**2,
            others / weight,  # the ratio of these two is the rows' harmonic mean weight, less 1
            weight * (weight - 1),  # the number of ordered couples of votes
        ]
    )
    if layout.choices is not None:
        terms[:-1] *= layout.choices.share[rows] == 0
    return rows, terms


def sums(layout: Layout, softness: float) -> np.ndarray:
    """What `dispersion` and `correlation` read. Those of shards can be added."""
    return _terms(layout, softness)[1].sum(axis=1)


def own_sums(layout: Layout) -> np.ndarray:
    """The same for each user, or for none if no row holds several votes.

    The sweeps renew the residuals' term, and put the user's own dispersion in place of the last.
    """
    rows, terms = _terms(layout, 0.0)
    user = np.searchsorted(layout.row_start, rows, "right") - 1
    columns = [np.bincount(user, part, layout.n_users * bool(len(rows))) for part in terms]
    return np.column_stack(columns).astype(np.float64)


def _dispersion(sums: np.ndarray, residuals: float, assumed: float) -> float:
    """The design effect at the rows' harmonic mean size, from the correlation within rows."""
    total = max(sums[1] + residuals, assumed)
    agreement = max(1 - (max(sums[0], 0.0) + assumed) / total, 0.0)
    return 1 + agreement * sums[3] / max(sums[4], 1e-30)


_compiled_dispersion = step(_dispersion)


def dispersion(sums: np.ndarray, residuals: float | None = None) -> float:
    """How many of the table's repeats make one independent vote."""
    return float(_dispersion(sums, sums[2] if residuals is None else residuals, _HYPERPRIOR))


def correlation(sums: np.ndarray) -> float:
    """Two standard errors of the correlation between repeats."""
    return float(np.clip(2 * np.sqrt(2 / max(sums[-1], 1)), *_CORRELATIONS))


@step
def learn_own_dispersion(user: int, beliefs: Beliefs) -> None:
    if len(beliefs.repeats):
        mine = beliefs.repeats[user]
        mine[5] = _compiled_dispersion(mine, mine[2], _OWN_HYPERPRIOR)


@step
def repeats_of(user: int, shared: Shared, beliefs: Beliefs) -> Repeats:
    """The dispersion, which is the user's own if that is higher, and the correlation."""
    real, found = beliefs.mean.dtype.type, shared.repeat_dispersion
    # One global ranking has no correlation, and no users whose votes could go together.
    if len(beliefs.repeats) and shared.repeat_correlation:
        found = max(found, beliefs.repeats[user, 5])
    return real(found), real(shared.repeat_correlation)


@step
def keep_residual(user: int, shared: Shared, beliefs: Beliefs, residual: float) -> None:
    if len(beliefs.repeats):
        beliefs.repeats[user, 2] += shared.damping * (residual - beliefs.repeats[user, 2])
