"""The paper's loss by preconditioned L-BFGS, along a path of decreasing ridges.

A strong ridge makes the problem nearly convex, and each solution starts the next, which avoids
the poor minima that trap a direct descent on few rows.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from .._data.comparisons import Comparisons
from .._data.folds import hold_out
from .contract import Factors, Record, Report, Settings
from .objective import Objective, dot
from .start import first_point

_MEMORY = 10
_PATH_TOL, _PATH_ITERATIONS = 1e-4, 50
_REFRESH = 20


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


def minimise(
    objective: Objective, point: np.ndarray, alpha: float, tol: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each iterate and its value, until less than `tol` nats a parameter are left to gain."""
    history: deque = deque(maxlen=_MEMORY)
    value, slope = objective(point, alpha)
    # Sums of many terms are good to about one rounding error of the whole.
    noise = float(np.finfo(point.dtype).eps) * abs(value)
    n_steps = n_stalls = 0
    while n_stalls < 10:
        if n_steps % _REFRESH == 0:
            inverse = 1 / objective.curvature(point, alpha)
        direction = _direction(slope, inverse, history)
        descent = dot(direction, slope)
        if -descent * objective.weight <= tol * objective.size:
            return
        for length in (0.5 ** (k * (k + 1) / 2) for k in range(9)):
            trial = point + length * direction
            new_value, new_slope = objective(trial, alpha)
            if new_value <= value + 1e-4 * length * descent + noise:
                break
        else:
            return
        move, change = trial - point, new_slope - slope
        if (curvature := dot(move, change)) > 1e-30 and dot(change, inverse * change) > 0:
            history.append((move, change, curvature))
        n_stalls = n_stalls + 1 if new_value > value - noise else 0
        point, value, slope, n_steps = trial, new_value, new_slope, n_steps + 1
        yield value, point


def _strongest_ridge(objective: Objective, point: np.ndarray) -> float:
    """A quarter of a typical coordinate's curvature: it tames the start without erasing it."""
    return float(np.median(objective.curvature(point, 0.0))) * objective.weight / 4


def choose_alpha(data: Comparisons, settings: Settings, start: Factors) -> float:
    """Walk the ridge along a warm-started path while the loss on held-out rows improves."""
    parts = hold_out(data, np.random.default_rng(settings.seed))
    if not all(part.weight for part in parts):
        return 1.0
    train, test = (Objective(part, settings, start.population.rank) for part in parts)
    first = train.point_of(start)
    losses, points = {}, {}

    def visit(step: int, point: np.ndarray) -> None:
        ridge = 2.0 ** (step / 2)
        # A strong ridge can erase a component, and zero is a saddle that no descent leaves.
        steps = minimise(train, point + 0.05 * (first - point), ridge, _PATH_TOL)
        for _, point in islice(steps, 2 * _PATH_ITERATIONS):  # noqa: B020
            pass
        losses[step], points[step] = test(point, 0.0)[0], point

    middle = round(2 * np.log2(max(4 * _strongest_ridge(train, first), 1e-3)))
    visit(middle, first)
    for direction in (-1, 1):
        step = middle
        # Two steps past the best are allowed, and a plateau is crossed downwards.
        while abs(step - middle) < 50:
            best = min(losses, key=lambda k: losses[k] + 1e-5 * k)
            if (step - best) * direction >= 2 + 2 * (direction < 0):
                break
            visit(step + direction, points[step] if step == middle else points.pop(step))
            step += direction
    return 2.0 ** (min(losses, key=losses.__getitem__) / 2)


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
        (left, upper), (right, lower) = (np.linalg.qr(a.astype(np.float64)) for a in (users, items))
        turn, values, other = np.linalg.svd(upper @ lower.T, full_matrices=False)
        users[:] = items[:] = 0
        users[:, : len(values)] = left @ (turn * np.sqrt(values))
        items[:, : len(values)] = right @ (other.T * np.sqrt(values))


def solve(
    data: Comparisons, settings: Settings, start: Factors | None, report: Report
) -> tuple[Factors, Record]:
    """Minimise the ridge-penalised loss."""
    warm = start is not None
    start = first_point(data, settings, start)
    objective = Objective(data, settings, start.population.rank)
    alpha = settings.alpha
    if alpha is None:
        alpha = choose_alpha(data, settings, first_point(data, settings, None) if warm else start)
    tol = settings.tol
    if tol is None:
        tol = 1e-6 if alpha else float(np.finfo(data.dtype).eps) ** 1.25
    point = objective.point_of(start)
    ridges = _strongest_ridge(objective, point) / 3.0 ** np.arange(9)
    path = [] if warm or not objective.rank else ridges[ridges > 2 * alpha].tolist()

    def iterates() -> Iterator[tuple[float, np.ndarray]]:
        for ridge in path:
            steps = minimise(objective, point, ridge, _PATH_TOL * ridge / path[0])
            yield from islice(steps, _PATH_ITERATIONS)
        yield from minimise(objective, point, alpha, tol)

    losses, converged = [], True
    for value, point in iterates():  # noqa: B020, B007 (each stage starts from the latest point)
        losses.append(value)
        if report(value, lambda: objective.factors(point, alpha)):  # noqa: B023
            break
        if len(losses) == settings.max_iter:
            converged = False
            break
    losses = losses or [objective(point, alpha)[0]]
    _centre_and_balance(objective, point)
    return objective.factors(point, alpha, with_cells=True), Record(losses, converged, alpha)
