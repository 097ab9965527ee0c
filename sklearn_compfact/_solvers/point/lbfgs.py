"""The paper's loss by preconditioned L-BFGS, along a path of decreasing ridges.

A strong ridge makes the problem nearly convex, and each solution starts the next, which avoids
the poor minima that trap a direct descent on few rows.
"""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np

from ..._engine.linalg import centred_svd
from ..._observations.folds import hold_out
from ..._observations.layout import Layout
from ..._observations.rows import Rows
from ..contract import Record, Settings
from .objective import ROUNDINGS, STALLED, Objective, OnStep, dot
from .start import first_point

_MEMORY = 10
_STAGE_ITERATIONS = 100
_STIR = 0.05
_PATIENCE = 10  # Steps that together must gain more than a rounding error.
_SLACK = 10  # A diagonal Hessian overstates the gain where parameters move together.
_REFRESH = 20  # Steps between updates of the preconditioner.


def _direction(slope: np.ndarray, inverse: np.ndarray, history: deque) -> np.ndarray:
    """The two-loop recursion, from a diagonal inverse Hessian."""
    direction, weights = -slope, []
    for move, change, curvature in reversed(history):
        weights.append(dot(move, direction) / curvature)
        direction -= weights[-1] * change
    direction *= inverse
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / dot(change, inverse * change)
    for move, change, curvature in history:
        direction += (weights.pop() - dot(change, direction) / curvature) * move
    return direction


def _search(
    objective: Objective,
    alpha: float,
    point: np.ndarray,
    direction: np.ndarray,
    ceiling: float,
    descent: float,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Backtrack ever faster until Armijo's condition holds. Return the point, value and slope."""
    for length in (0.5 ** (k * (k + 1) / 2) for k in range(9)):
        with np.errstate(over="ignore", invalid="ignore"):
            trial = point + length * direction
            value, slope = objective(trial, alpha)
        if value <= ceiling + 1e-4 * length * descent:
            return trial, value, slope
    return None


def minimise(
    objective: Objective, point: np.ndarray, alpha: float, tol: float
) -> Generator[tuple[float, np.ndarray], None, bool]:
    """Yield each iterate and its value, until less than `tol` nats a parameter are left to gain.

    Returns False if it stalled first. A stale history can both stall the descent and hide what is
    left to gain, so either end counts only once a start without one has confirmed it.
    """
    history: deque = deque(maxlen=_MEMORY)
    value, slope = objective(point, alpha)
    # Sums of many terms are good to about one rounding error of the whole.
    eps, enough = float(np.finfo(point.dtype).eps), tol * objective.size / objective.weight
    while True:
        restart_value = mark = value
        n_steps = n_idle = 0
        history.clear()
        while n_idle < _PATIENCE:
            if n_steps % _REFRESH == 0:
                inverse = 1 / objective.curvature(point, alpha)
            direction, noise = _direction(slope, inverse, history), eps * abs(value)
            descent = dot(direction, slope)
            if not n_steps:
                promised = -descent
            if not -descent > enough:
                break
            if not (found := _search(objective, alpha, point, direction, value + noise, descent)):
                break
            move, change = found[0] - point, found[2] - slope
            if (curvature := dot(move, change)) > 1e-30 and dot(change, inverse * change) > 0:
                history.append((move, change, curvature))
            (point, value, slope), n_steps = found, n_steps + 1
            mark, n_idle = (value, 0) if value < mark - noise else (mark, n_idle + 1)
            yield value, point
        if not restart_value - value > max(noise, enough):
            return promised <= max(ROUNDINGS * noise, _SLACK * enough)


def _erasing_ridge(objective: Objective, point: np.ndarray) -> float:
    """The ridge above which zero factors are best: the spectral norm of the loss's slope there."""
    if not objective.rank:
        return objective.weight / objective.layout.n_items
    probe, norm = point.copy(), 0.0
    users, items, _, _ = objective.parts(probe)
    users[:] = 0
    for source, target, side in 4 * [(items, users, 0), (users, items, 1)]:
        source /= np.sqrt(dot(source, source)) + 1e-30
        target[:] = objective.parts(objective(probe, 0.0)[1])[side] * objective.weight
        source[:], norm = 0, np.sqrt(dot(target, target))
    return max(float(norm), 1e-6 * objective.weight / objective.size)


def _stage(
    objective: Objective,
    point: np.ndarray,
    first: np.ndarray,
    ridge: float,
    tol: float,
    stir: float,
) -> Iterator[tuple[float, np.ndarray]]:
    """The iterates at one ridge of a path, after a `stir` back towards the path's first point.

    A strong ridge can erase a component, and zero is a saddle that no descent leaves.
    """
    stirred = point + stir * (first - point)
    return islice(minimise(objective, stirred, ridge, tol), _STAGE_ITERATIONS)


def choose_alpha(rows: Rows, layout: Layout, settings: Settings) -> float:
    """Lower the ridge along a warm-started path until the loss on held-out rows has risen."""
    parts = hold_out(rows, layout, settings.position_bias, np.random.default_rng(settings.seed))
    if not all(part.mass.any() for part in parts):
        return 1.0
    whole, first = first_point(layout, settings)
    (train, test), point = (Objective(part, settings, whole.rank) for part in parts), first
    ridges = 4 * _erasing_ridge(train, first) / 2.0 ** (np.arange(50) / 2)
    losses: list[float] = []
    for ridge in ridges.tolist():
        for _, point in _stage(train, point, first, ridge, 1e-4, _STIR):  # noqa: B007, B020
            pass
        losses.append(test(point, 0.0)[0])
        # Biases can overfit before the factors appear, so an early rise proves nothing.
        if len(losses) > 10 and losses[-1] > losses[-2] > min(losses) + 0.002:
            break
    # Among ridges that tie, the strongest is the safest.
    return float(ridges[np.argmax(np.array(losses) < min(losses) + 2e-5)])


def _centre_and_balance(objective: Objective, point: np.ndarray) -> None:
    """Choose the one form of these utilities with centred items and ``U'U = V'V`` diagonal."""
    users, items, bias, _ = objective.parts(point)
    items -= items.mean(axis=0)
    if len(bias):
        typical = users.mean(axis=0)
        bias += (items * typical).sum(axis=1)
        bias -= bias.mean()
        users -= typical
    if objective.rank:
        left, values, right = centred_svd(users, items)
        users[:] = items[:] = 0
        users[:, : len(values)], items[:, : len(values)] = left * values**0.5, right * values**0.5


def solve(
    objective: Objective, point: np.ndarray, on_step: OnStep, warm: bool
) -> tuple[np.ndarray, Record]:
    """Minimise the ridge-penalised loss. A `warm` start needs no path of ridges."""
    settings = objective.settings
    alpha, tol = settings.alpha or 0.0, settings.tol
    if tol is None:
        tol = 1e-6 if alpha else float(np.finfo(point.dtype).eps) ** 1.25
    first, path = point, []
    if objective.rank and not warm:
        ridges = 0.4 * _erasing_ridge(objective, point) / 1.5 ** np.arange(18)
        path = ridges[ridges > 1.5 * alpha].tolist()

    trouble = ""

    def iterates() -> Iterator[tuple[float, np.ndarray]]:
        nonlocal trouble
        for ridge in path:
            left = ridge / path[0]
            yield from _stage(objective, point, first, ridge, 3e-6 * left, _STIR * left)
        if not (yield from minimise(objective, point, alpha, tol)):
            trouble = STALLED

    losses, converged = [], True
    for value, point in iterates():  # Each stage starts from the latest point.
        losses.append(value)
        if on_step(value, point):
            break
        if len(losses) == settings.max_iter:
            converged = False
            break
    losses = losses or [objective(point, alpha)[0]]
    _centre_and_balance(objective, point)
    return point, Record(losses, converged and not trouble, alpha, trouble)
