"""The objective of the two solvers that find a point estimate.

``(sum of weighted cross-entropies + alpha/2 (|U|^2 + |V|^2 + |b|^2)) / total weight``, as a
function of one flat vector: the users' factors, the items' factors and biases, the position bias.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._engine.linalg import drain
from ..._engine.simd import aligned_zeros, lanes_of, padded_width
from ..._model.population import Population
from ..._observations.covariates import Covariates
from ..._observations.layout import Layout
from ..contract import Settings
from . import gradient
from .gradient import LOSS, POSITION_CURVATURE, POSITION_SLOPE


class Factors(NamedTuple):
    """The parts of a point."""

    users: np.ndarray  # (n_users, rank)
    items: np.ndarray  # (n_items, rank)
    bias: np.ndarray  # (n_items,), or empty
    position: np.ndarray  # (1,), or empty


def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Unlike BLAS, this rounds the same way with any number of threads."""
    return float(np.einsum("i,i", left.ravel(), right.ravel()))


# Called after each step with the objective and the point; True stops the descent.
type OnStep = Callable[[float, np.ndarray], bool]
# What a solver reports when no step lowers the objective, though its gradient promises more.
STALLED = (
    "stalled before it converged, and returns its best state. Try dtype=numpy.float64, a larger "
    "alpha or another init."
)
# A promised gain below this many rounding errors of the objective cannot be told from none.
ROUNDINGS = 1000


class Objective:
    def __init__(self, layout: Layout, settings: Settings, rank: int) -> None:
        self.layout, self.settings, self.rank = layout, settings, rank
        self.weight = float(layout.user_weight().sum())
        sizes = layout.n_users * rank, layout.n_items * rank, layout.n_items * settings.item_bias
        self._cuts = np.cumsum(sizes).tolist()
        self.size = self._cuts[-1] + settings.position_bias
        width = padded_width(rank + settings.item_bias)
        self._users, self._user_slope = aligned_zeros((2, layout.n_users, width), layout.dtype)
        self._items = aligned_zeros((layout.n_items, width), layout.dtype)
        self._item_slopes = aligned_zeros((len(layout.blocks), layout.n_items, width), layout.dtype)
        self._users[:, rank : rank + settings.item_bias] = 1

    def parts(self, point: np.ndarray) -> Factors:
        one, two, three = self._cuts
        users = point[:one].reshape(self.layout.n_users, self.rank)
        items = point[one:two].reshape(self.layout.n_items, self.rank)
        return Factors(users, items, point[two:three], point[three:])

    def flat(self, users: np.ndarray, items: np.ndarray, position: float) -> np.ndarray:
        """From rows of factors. An item's bias follows its own."""
        point = np.empty(self.size, self.layout.dtype)
        parts = self.parts(point)
        parts.users[:], parts.items[:] = users[:, : self.rank], items[:, : self.rank]
        parts.bias[:] = items[:, self.rank : self.rank + self.settings.item_bias].ravel()
        parts.position[:] = position
        return point

    def _pass(self, point: np.ndarray, curvatures: tuple[np.ndarray, ...] = ()) -> np.ndarray:
        """Run the kernel, which also fills the users' and the items' `curvatures` if given."""
        parts, layout = self.parts(point), self.layout
        self._users[:, : self.rank], self._items[:, : self.rank] = parts.users, parts.items
        if self.settings.item_bias:
            self._items[:, self.rank] = parts.bias
        sums = aligned_zeros((len(layout.blocks), 8), np.float64)
        slopes = self._user_slope, self._item_slopes
        model = self.settings.link, float(parts.position.sum()), self._users, self._items
        out = *slopes, *(curvatures or slopes), sums
        layout.run(gradient.gradient, model, bool(curvatures), out, lanes_of(self._items))
        return sums.sum(axis=0)

    def __call__(self, point: np.ndarray, alpha: float) -> tuple[float, np.ndarray]:
        """The objective and its gradient."""
        sums = self._pass(point)
        item_slope = drain(self._item_slopes, self.layout.n_rows)
        slope = self.flat(self._user_slope, item_slope, sums[POSITION_SLOPE])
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
        sums = self._pass(point, (users, items))
        self._item_slopes[:] = 0
        curvature = self.flat(users, drain(items, self.layout.n_rows), sums[POSITION_CURVATURE])
        return (curvature + (alpha + 1e-3 * float(np.median(curvature)) + 1e-12)) / self.weight


def point_estimate(factors: Factors, settings: Settings) -> tuple[Population, np.ndarray]:
    """A population without uncertainty, and its users' tastes. Empty biases are 0."""
    users, (n_items, rank), real = factors.users, factors.items.shape, factors.items.dtype
    # Without a ridge, a newcomer is taken to be as spread out as the known users.
    spread = np.square(users, dtype=np.float64).sum() / max(users.size, 1)
    spread = 1 / settings.alpha if settings.alpha else spread
    tastes = np.column_stack([np.ones(len(users)), users]).astype(real)
    members = np.zeros((n_items + settings.position_bias, rank + 1), real)
    members[:n_items, 1:], members[: len(factors.bias), 0] = factors.items, factors.bias
    members[n_items:, 0] = factors.position.sum()
    population = Population(
        mean=members,
        variance=np.zeros_like(members),
        item_prior=np.zeros(rank + 1, real),
        typical_user=tastes.mean(axis=0, dtype=np.float64).astype(real),
        taste_prior=np.append(0, np.full(rank, min(spread, 1e6))).astype(real),
        quirk_variance=np.zeros(1 + settings.position_bias),
        coefficient_factor=np.zeros((len(members), int(settings.position_bias))),
        link=settings.link,
        covariates=Covariates(position=settings.position_bias),
        bayesian=False,
        item_bias=settings.item_bias,
        personal=settings.personal,
    )
    return population, tastes
