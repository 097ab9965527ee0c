"""Algorithm 1 of arXiv:2502.20033: projected gradient descent with a balance term.

``Z <- P_H(P_C(Z - eta grad f(Z)))``, where ``Z = [U; V]`` and
``f = L + (lambda / 4) |U'U - V'V|^2``.
"""

from functools import partial

import numpy as np

from .._data.comparisons import Comparisons
from .._kernels import gradient
from .._kernels.dense import cross, times
from .._kernels.links import fisher_information
from .._kernels.rows import lanes_of, padded
from .._kernels.threads import run_rows
from .contract import Factors, Record, Report, Settings
from .lbfgs import choose_alpha
from .objective import Objective, dot
from .start import first_point


def sampling_constant(n_users: int, n_items: int) -> float:
    """``gamma``: under uniform sampling, a margin's mean square is ``gamma |X|^2``."""
    return 2 / (n_users * (n_items - 1))


def project(objective: Objective, point: np.ndarray, radius: float) -> None:
    """Apply P_C, then P_H, in place."""
    users, items, bias, _ = objective.parts(point)
    for factors in (users, items):
        args = factors, objective.rank, radius
        run_rows(gradient.clip_rows, gradient.clip_rows_in_parallel, len(factors), *args)
    rows = padded(items, items.dtype)
    gradient.centre_rows(rows, lanes_of(rows))
    items[:] = rows[:, : objective.rank]
    bias -= bias.sum() / objective.data.n_items


def balanced_objective(
    objective: Objective, alpha: float, balance: float, point: np.ndarray
) -> tuple[float, np.ndarray]:
    """``f`` and its gradient."""
    value, slope = objective(point, alpha)
    rank, slopes = objective.rank, objective.parts(slope)
    users, items = (padded(part, point.dtype) for part in objective.parts(point)[:2])
    gap = cross(users, users, rank) - cross(items, items, rank)
    slopes.users[:] += times(users, balance * gap)[:, :rank]
    slopes.items[:] -= times(items, balance * gap)[:, :rank]
    return value + balance / 4 * float(np.square(gap).sum()), slope


def _automatic_radius(objective: Objective, point: np.ndarray) -> float:
    """The radius for nine times the start's own incoherence: room for a start that is too small."""
    longest = max(np.square(part).sum(axis=1).max() for part in objective.parts(point)[:2])
    return 4 * float(np.sqrt(longest))


def _automatic_step(objective: Objective, point: np.ndarray, gamma: float) -> float:
    """``1 / (gamma sigma_1)`` for the logistic link, with the start's ``sigma_1``."""
    users, items = (padded(part, point.dtype) for part in objective.parts(point)[:2])
    rank = objective.rank
    product = cross(users, users, rank) @ cross(items, items, rank)
    largest = np.sqrt(np.abs(np.linalg.eigvals(product)).max(initial=1e-6))
    return float(1 / (4 * fisher_information(objective.settings.link, 0.0) * gamma * largest))


def solve(
    data: Comparisons, settings: Settings, start: Factors | None, report: Report
) -> tuple[Factors, Record]:
    """Descend with a constant step. An automatic step is halved when the objective would rise."""
    start = first_point(data, settings, start)
    objective = Objective(data, settings, start.population.rank)
    alpha = choose_alpha(data, settings, start) if settings.alpha is None else settings.alpha
    point = objective.point_of(start)
    eps, gamma = float(np.finfo(data.dtype).eps), sampling_constant(data.n_users, data.n_items)
    tol = settings.tol
    if tol is None:
        tol = 1e-4 if alpha else max(1e-12, 4 * eps)
    balance = settings.balance
    if balance is None:
        # The paper's xi is a bound over all margins, and too small to balance anything.
        balance = float(fisher_information(settings.link, 1.0)) * gamma / 4
    radius = _automatic_radius(objective, point)
    if settings.incoherence is not None:
        square = sum(dot(part, part) for part in objective.parts(point)[:2])
        radius = 4 / 3 * (settings.incoherence * square / (data.n_users + data.n_items)) ** 0.5
    rate = settings.learning_rate or _automatic_step(objective, point, gamma)
    # The paper has no biases. Every row bears on them, so they take steps of their own.
    steps = 0.5 / objective.curvature(np.zeros_like(point), alpha)
    steps[: (data.n_users + data.n_items) * objective.rank] = rate
    evaluate = partial(balanced_objective, objective, alpha, balance)

    if settings.project and settings.learning_rate is None:
        # The first projection can raise the objective, which says nothing about the step.
        projected = point.copy()
        project(objective, projected, radius)
        ceiling = evaluate(projected)[0]
    else:
        ceiling = -np.inf
    value, slope = evaluate(point)
    ceiling, first_value, shrink = max(ceiling, value), value, 1.0
    losses: list[float] = []
    converged = False
    while len(losses) < settings.max_iter and not converged:
        with np.errstate(over="ignore", invalid="ignore"):
            trial = point - shrink * steps * slope
            if settings.project:
                project(objective, trial, radius)
            new_value, new_slope = evaluate(trial)
        if settings.learning_rate is None:
            if not new_value <= ceiling * (1 + 8 * eps) and shrink > 1e-12:
                shrink /= 2
                continue
        elif not new_value < 1e6 * (first_value + 1):
            raise _divergence(rate, len(losses) + 1)
        move = trial - point
        converged = dot(move, move) < tol**2 * dot(trial, trial) or not move.any()
        point, slope, ceiling = trial, new_slope, new_value
        losses.append(new_value)
        converged |= report(new_value, partial(objective.factors, point, alpha))
    if settings.learning_rate is not None and not converged and losses[-1] > 2 * first_value:
        raise _divergence(rate, len(losses))
    return objective.factors(point, alpha, with_cells=True), Record(losses, converged, alpha)


def _divergence(rate: float, n_steps: int) -> ValueError:
    return ValueError(
        f"The descent diverged within {n_steps} steps: the step size learning_rate={rate:g} is "
        'too large. Lower it, or use learning_rate="auto".'
    )
