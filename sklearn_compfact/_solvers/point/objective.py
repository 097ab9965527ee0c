"""The objective of the two solvers that find a point estimate.

``(sum of weighted cross-entropies + alpha/2 (|U|^2 + |V|^2 + |b|^2)) / total weight``, as a
function of one flat vector: the users' factors, the items' factors and biases, the position bias.
"""

from typing import NamedTuple

import numpy as np

from ..._data.comparisons import Comparisons
from ..._data.observations import Covariates
from ..._engine.dense import drain
from ..._engine.rows import aligned_zeros, lanes_of, padded_width
from ..contract import Factors, Settings
from ..posterior import Population, Tastes
from . import gradient
from .gradient import LOSS, POSITION_CURVATURE, POSITION_SLOPE


class Parts(NamedTuple):
    """Views of a flat vector."""

    users: np.ndarray  # (n_users, rank)
    items: np.ndarray  # (n_items, rank)
    bias: np.ndarray  # (n_items,), or empty
    position: np.ndarray  # (1,), or empty


def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Unlike BLAS, this rounds the same way with any number of threads."""
    return float(np.einsum("i,i", left.ravel(), right.ravel()))


# What a solver reports when no step lowers the objective, though its gradient promises more.
STALLED = (
    "stalled before it converged, and returns its best state. Try dtype=numpy.float64, a larger "
    "alpha or another init."
)
# A promised gain below this many rounding errors of the objective cannot be told from none.
ROUNDINGS = 1000


class Objective:
    def __init__(self, data: Comparisons, settings: Settings, rank: int) -> None:
        self.data, self.settings, self.rank, self.weight = data, settings, rank, data.weight
        sizes = data.n_users * rank, data.n_items * rank, data.n_items * settings.item_bias
        self._cuts = np.cumsum(sizes).tolist()
        self.size = self._cuts[-1] + settings.position_bias
        width = padded_width(rank + settings.item_bias)
        self._users, self._user_slope = aligned_zeros((2, data.n_users, width), data.dtype)
        self._items = aligned_zeros((data.n_items, width), data.dtype)
        self._item_slopes = aligned_zeros((data.n_blocks, data.n_items, width), data.dtype)
        self._users[:, rank : rank + settings.item_bias] = 1

    def parts(self, point: np.ndarray) -> Parts:
        one, two, three = self._cuts
        users = point[:one].reshape(self.data.n_users, self.rank)
        items = point[one:two].reshape(self.data.n_items, self.rank)
        return Parts(users, items, point[two:three], point[three:])

    def _flat(self, users: np.ndarray, items: np.ndarray, position: float) -> np.ndarray:
        point = np.empty(self.size, self.data.dtype)
        parts = self.parts(point)
        parts.users[:], parts.items[:] = users[:, : self.rank], items[:, : self.rank]
        parts.bias[:] = items[:, self.rank : self.rank + self.settings.item_bias].ravel()
        parts.position[:] = position
        return point

    def _pass(self, point: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Run the kernel, which puts curvatures in `users` and `items` unless they are empty."""
        parts, data = self.parts(point), self.data
        self._users[:, : self.rank], self._items[:, : self.rank] = parts.users, parts.items
        if self.settings.item_bias:
            self._items[:, self.rank] = parts.bias
        sums = aligned_zeros((data.n_blocks, 8), np.float64)
        data.run(
            gradient.gradient,
            *(self.settings.link, float(parts.position.sum()), self._users, self._items),
            *(self._user_slope, self._item_slopes, users, items, sums, lanes_of(self._items)),
        )
        return sums.sum(axis=0)

    def __call__(self, point: np.ndarray, alpha: float) -> tuple[float, np.ndarray]:
        """The objective and its gradient."""
        sums = self._pass(point, self._users[:0], self._item_slopes[:, :0].copy())
        item_slope = drain(self._item_slopes, self.data.n_rows)
        slope = self._flat(self._user_slope, item_slope, sums[POSITION_SLOPE])
        value = float(sums[LOSS])
        if alpha:
            penalised = point[: self._cuts[-1]]
            value += alpha / 2 * float(np.square(penalised).sum(dtype=np.float64))
            slope[: self._cuts[-1]] += alpha * penalised
        slope /= self.weight
        return value / self.weight, slope

    def curvature(self, point: np.ndarray, alpha: float) -> np.ndarray:
        """A positive estimate of the second derivative along each coordinate."""
        users, items = np.zeros_like(self._users), np.zeros_like(self._item_slopes)
        sums = self._pass(point, users, items)
        self._item_slopes[:] = 0
        curvature = self._flat(users, drain(items, self.data.n_rows), sums[POSITION_CURVATURE])
        return (curvature + (alpha + 1e-3 * float(np.median(curvature)) + 1e-12)) / self.weight

    def point_of(self, factors: Factors) -> np.ndarray:
        """The flat form of factors of this rank."""
        population = factors.population
        items = np.roll(population.item_mean, -1, axis=1)
        return self._flat(factors.tastes.mean[:, 1:], items, population.position_bias)

    def factors(self, point: np.ndarray, alpha: float) -> Factors:
        """The model at `point`."""
        parts, dtype = self.parts(point), self.data.dtype
        bias = parts.bias if len(parts.bias) else np.zeros(self.data.n_items, dtype)
        items = np.column_stack([bias, parts.items])
        return point_estimate(parts.users, items, self.settings, float(parts.position.sum()), alpha)


def point_estimate(
    users: np.ndarray,
    items: np.ndarray,
    settings: Settings,
    position_bias: float = 0.0,
    ridge: float = 0.0,
) -> Factors:
    """Factors without uncertainty. `items` begins with the bias column, and `users` does not."""
    # Without a ridge, a newcomer is taken to be as spread out as the known users.
    spread = 1 / ridge if ridge else np.square(users, dtype=np.float64).sum() / max(users.size, 1)
    tastes = np.column_stack([np.ones(len(users)), users]).astype(items.dtype)
    position = position_bias * np.eye(int(settings.position_bias), items.shape[1])
    members = np.vstack([items, position], dtype=items.dtype)
    population = Population(
        mean=members,
        variance=np.zeros_like(members),
        item_prior=np.zeros_like(items[0]),
        typical_user=tastes.mean(axis=0, dtype=np.float64).astype(items.dtype),
        taste_prior=np.append(0, np.full(users.shape[1], min(spread, 1e6))).astype(items.dtype),
        quirk_variance=np.zeros(1 + len(position)),
        coefficient_factor=np.zeros((len(members), len(position))),
        link=settings.link,
        covariates=Covariates(position=settings.position_bias),
        bayesian=False,
        item_bias=settings.item_bias,
        personal=settings.personal,
    )
    return Factors(population, Tastes.exactly(tastes))
