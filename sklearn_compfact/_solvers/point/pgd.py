"""Algorithm 1 of arXiv:2502.20033: projected gradient descent with a balance term.

``Z <- P_H(P_C(Z - eta grad f(Z)))``, where ``Z = [U; V]`` and
``f = L + (lambda / 4) |U'U - V'V|^2``.
"""

from functools import partial

import numpy as np

from ..._data.comparisons import Comparisons
from ..._engine.dense import cross, times
from ..._engine.rows import lanes_of, padded
from ..._engine.threads import run_rows
from ..._likelihoods.links import fisher_information
from ..contract import Factors, Record, Report, Settings
from ..start import first_point
from . import gradient
from .lbfgs import choose_alpha
from .objective import Objective, dot


def sampling_constant(n_users: int, n_items: int) -> float:
    """``gamma``: under uniform sampling, a margin's mean square is ``gamma |X|^2``."""
    return 2 / (n_users * (n_items - 1))


def project(objective: Objective, point: np.ndarray, radius: float) -> None:
    """Apply P_C, then P_H, in place."""
    users, items, bias, _ = objective.parts(point)
    for factors in (users, items):
        args = factors, objective.rank, radius
        run_rows(gradient.clip_rows, len(factors), *args)
    rows = padded(items, items.dtype)
    gradient.centre_rows(rows, lanes_of(rows))
    items[:] = rows[:, : objective.rank]
    bias -= bias.sum() / objective.data.n_items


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


def solve(
    data: Comparisons, settings: Settings, start: Factors | None, report: Report
) -> tuple[Factors, Record]:
    """Descend. The automatic step is ``1 / (gamma sigma_1)``, halved if the objective rises."""
    start = first_point(data, settings, start)
    objective = Objective(data, settings, start.population.rank)
    alpha = choose_alpha(data, settings, start) if settings.alpha is None else settings.alpha
    point, rate = objective.point_of(start), settings.learning_rate
    eps, gamma = float(np.finfo(data.dtype).eps), sampling_constant(data.n_users, data.n_items)
    tol = (1e-4 if alpha else max(1e-12, 4 * eps)) if settings.tol is None else settings.tol
    balance = settings.balance
    if balance is None:
        # The paper's xi is a bound over all margins, and too small to balance anything.
        balance = float(fisher_information(settings.link, 1.0)) * gamma / 4
    radius = _radius(objective, point, settings.incoherence)
    evaluate = partial(balanced_objective, objective, alpha, balance)
    stiffness = 4 * float(fisher_information(settings.link, 0.0)) * gamma
    # The paper has no biases. Every row bears on them, so they take steps of their own.
    steps = 0.5 / objective.curvature(np.zeros_like(point), alpha)
    n_factors = (data.n_users + data.n_items) * objective.rank

    first_value, slope, sigma = evaluate(point)
    # The first projection can raise the objective, which says nothing about the step.
    projected = point.copy()
    if settings.project:
        project(objective, projected, radius)
    ceiling = first_value = max(first_value, evaluate(projected)[0])
    losses: list[float] = []
    converged, shrink = False, 1.0
    while len(losses) < settings.max_iter and not converged:
        with np.errstate(over="ignore", invalid="ignore"):
            steps[:n_factors] = rate or 1 / (stiffness * sigma + alpha / data.weight + 1e-12)
            trial = point - shrink * steps * slope
            if rate and not np.isfinite(dot(trial, trial)):
                raise _divergence(rate, len(losses) + 1)
            if settings.project:
                project(objective, trial, radius)
            outcome = evaluate(trial)
        if rate and not outcome[0] < 1e6 * (first_value + 1):
            raise _divergence(rate, len(losses) + 1)
        if not rate and not outcome[0] <= ceiling * (1 + 8 * eps):
            shrink /= 2
            converged = shrink < 1e-9
            continue
        move = trial - point
        converged = dot(move, move) < tol**2 * dot(trial, trial) or not move.any()
        point, (ceiling, slope, sigma) = trial, outcome
        losses.append(ceiling)
        converged |= report(ceiling, partial(objective.factors, point, alpha))
    # Projections keep a diverging descent finite, so it shows as a loss above the first.
    if rate and len(losses) > 10 and min(losses[-10:]) > 1.01 * first_value:
        raise _divergence(rate, len(losses))
    record = Record(losses or [first_value], converged, alpha)
    return objective.factors(point, alpha, with_cells=True), record


def _divergence(rate: float, n_steps: int) -> ValueError:
    return ValueError(
        f"The descent diverged within {n_steps} steps: the step size learning_rate={rate:g} is "
        'too large. Lower it, or use learning_rate="auto".'
    )
