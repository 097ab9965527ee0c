"""Algorithm 1 of arXiv:2502.20033: projected gradient descent with a balance term.

``Z <- P_H(P_C(Z - eta grad f(Z)))``, where ``Z = [U; V]`` and
``f = L + (lambda / 4) |U'U - V'V|^2``.
"""

from functools import partial
from operator import itemgetter

import numpy as np

from ..._engine.linalg import cross, times
from ..._engine.simd import lanes_of, padded
from ..._engine.threads import run_rows
from ..._likelihoods.links import fisher_information
from ..contract import Record
from . import gradient
from .objective import ROUNDINGS, STALLED, Objective, OnStep, dot

# A step that is short only because its size is below this share of the automatic one is no sign
# of convergence. It is judged as if it had been taken at this share.
_SHORT = 1 / 16


def sampling_constant(n_users: int, n_items: int) -> float:
    """``gamma``: under uniform sampling, a margin's mean square is ``gamma |X|^2``.

    Parameters
    ----------
    n_users, n_items : int
    """
    return 2 / (n_users * (n_items - 1))


def project(objective: Objective, point: np.ndarray, radius: float) -> None:
    """Apply P_C, then P_H, in place."""
    users, items, bias, _ = objective.parts(point)
    for factors in (users, items):
        run_rows(gradient.clip_rows, len(factors), factors, objective.rank, radius)
    rows = padded(items, items.dtype)
    gradient.centre_rows(rows, lanes_of(rows))
    items[:] = rows[:, : objective.rank]
    bias -= bias.sum() / objective.layout.n_items


def balanced_objective(
    objective: Objective, alpha: float, balance: float, point: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """``f``, its gradient, and the largest eigenvalue of ``Z'Z / 2``.

    At a balanced point, that eigenvalue is ``sigma_1``.
    """
    value, slope = objective(point, alpha)
    rank, slopes = objective.rank, objective.parts(slope)
    users, items = (padded(part, point.dtype) for part in objective.parts(point)[:2])
    user_gram, item_gram = cross(users, users, rank), cross(items, items, rank)
    gap = user_gram - item_gram
    slopes.users[:] += times(users, balance * gap)[:, :rank]
    slopes.items[:] -= times(items, balance * gap)[:, :rank]
    sigma = np.linalg.eigvalsh(np.nan_to_num(user_gram + item_gram) / 2).max(initial=0)
    return value + balance / 4 * float(np.square(gap).sum()), slope, float(sigma)


def _radius(objective: Objective, point: np.ndarray, incoherence: float | None) -> float:
    """``beta``. By default ``mu`` is nine times the start's own, in case the start is too small."""
    squares = np.concatenate([np.square(part).sum(axis=1) for part in objective.parts(point)[:2]])
    if incoherence is None:
        return 4 * float(np.sqrt(squares.max()))
    return 4 / 3 * float(np.sqrt(incoherence * squares.mean(dtype=np.float64)))


def solve(objective: Objective, point: np.ndarray, on_step: OnStep) -> tuple[np.ndarray, Record]:
    """Descend. The automatic step is ``1 / (gamma sigma_1)``, halved if the objective rises."""
    layout, settings = objective.layout, objective.settings
    alpha, rate = settings.alpha or 0.0, settings.learning_rate
    eps, gamma = (
        float(np.finfo(layout.dtype).eps),
        sampling_constant(layout.n_users, layout.n_items),
    )
    tol = (1e-4 if alpha else max(1e-12, 4 * eps)) if settings.tol is None else settings.tol
    balance = settings.balance
    if balance is None:
        # The paper's xi is a bound over all margins, and too small to balance anything.
        balance = float(fisher_information(settings.link, 1.0)) * gamma / 4
    radius = _radius(objective, point, settings.incoherence)
    evaluate = partial(balanced_objective, objective, alpha, balance)
    curvature = 4 * float(fisher_information(settings.link, 0.0)) * gamma
    # The paper has no biases. Every row bears on them, so they take steps of their own.
    steps = 0.5 / objective.curvature(np.zeros_like(point), alpha)
    n_factors = (layout.n_users + layout.n_items) * objective.rank

    first_value, slope, sigma = evaluate(point)
    # The first projection can raise the objective, which says nothing about the step.
    projected = point.copy()
    if settings.project:
        project(objective, projected, radius)
    ceiling = first_value = max(first_value, evaluate(projected)[0])

    def promised(step: float) -> float:
        """The gain that the gradient promises for one step of this size."""
        steps[:n_factors] = step
        ahead = point - steps * slope
        if settings.project:
            project(objective, ahead, radius)
        return dot(slope, point - ahead)

    losses: list[float] = []
    converged, trouble, shrink, best = False, "", 1.0, (first_value, projected)
    while len(losses) < settings.max_iter and not (converged or trouble):
        automatic = 1 / (curvature * sigma + alpha / objective.weight + 1e-12)
        with np.errstate(over="ignore", invalid="ignore"):
            steps[:n_factors] = rate or automatic
            trial = point - shrink * steps * slope
            finite = np.isfinite(dot(trial, trial))
            if settings.project and finite:
                project(objective, trial, radius)
            outcome = evaluate(trial) if finite else (np.inf, slope, sigma)
        if rate and not outcome[0] < 1e6 * (first_value + 1):
            trouble = _diverged(rate)
            break
        rose = not rate and not outcome[0] <= best[0] * (1 + 8 * eps)
        if rose and shrink > 1e-9:
            shrink /= 2
            continue
        move, share = trial - point, rate / automatic if rate and objective.rank else shrink
        if rose or (share < _SHORT and not move.any()):
            converged = promised(automatic) <= ROUNDINGS * eps * abs(ceiling)
            trouble = "" if converged else _too_small(rate) if rate else STALLED
            break
        limit = tol * min(share / _SHORT, 1)
        converged = dot(move, move) < limit**2 * dot(trial, trial) or not move.any()
        point, (ceiling, slope, sigma) = trial, outcome
        if share < _SHORT and not converged:
            converged = promised(automatic) <= eps * abs(ceiling)
            shrink = min(2 * shrink, 1)  # What called for so short a step may have passed.
        best = min(best, (ceiling, point), key=itemgetter(0))
        losses.append(ceiling)
        converged |= on_step(ceiling, point)
    # Projections keep a diverging descent finite, so it shows as a loss above the first.
    if rate and len(losses) > 10 and min(losses[-10:]) > 1.01 * first_value:
        trouble = _diverged(rate)
    record = Record(losses or [first_value], converged and not trouble, alpha, trouble)
    return best[1] if trouble else point, record


def _diverged(rate: float) -> str:
    return (
        f"diverged, and returns its best state: the step size learning_rate={rate:g} is too "
        'large. Lower it, or use learning_rate="auto".'
    )


def _too_small(rate: float) -> str:
    return (
        f"stalled: the step size learning_rate={rate:g} is too small to change the factors. Raise "
        'it, or use learning_rate="auto".'
    )
