"""Fitting users while everything that they share stays as it is."""

import numpy as np

from .._data.comparisons import Comparisons
from .._engine.rows import padded
from .contract import Population, Tastes
from .shard import Shard
from .sweep import Shared
from .variational import QUIRK_PACE

_MOST_SWEEPS = 200


def frozen(population: Population, items: np.ndarray | slice = slice(None)) -> Shared:
    """A sweep's view of some items of a finished model. The code -1 is an unseen item."""
    mean, variance = population.item_mean[items], population.item_variance[items]
    mean, variance = padded(mean, mean.dtype), padded(variance, mean.dtype)
    if not isinstance(items, slice):
        mean[items < 0] = 0
        variance[items < 0, : population.rank + 1] = population.item_prior
    return Shared(
        item_mean=mean,
        item_variance=variance,
        rank=population.rank,
        link=population.link,
        quirk_variance=population.quirk_variance,
        position_bias=population.position_bias,
        rebase=padded(np.eye(population.rank + 1), mean.dtype),
        rescale=1.0,
        pace=QUIRK_PACE,
        stride=0.8,
        user_precision=population.user_precision,
        doubt=float(population.bayesian),
    )


def solve_users(data: Comparisons, shared: Shared, past: np.ndarray) -> Tastes:
    """Sweep until the users settle. `past` holds what earlier comparisons said of each cell."""
    shard = Shard(data, past)
    shard.begin(shared.rank)
    shard.state.cells[:2] = past
    for _ in range(_MOST_SWEEPS):
        mean, (target, curvature, _) = shard.state.mean.copy(), shard.state.cells.copy()
        shard.sweep(shared)
        # A cell's utility follows its target by the share that its quirk takes.
        trust = shared.quirk_variance * np.maximum(curvature, shard.state.cells[1])
        moved = (shard.state.cells[0] - target) * trust / (1 + trust)
        if max(np.abs(shard.state.mean - mean).max(), np.abs(moved).max()) < 1e-3:
            break
    tastes = shard.tastes(np.arange(shared.rank + 1))
    tastes.variance[:] *= shared.doubt
    return tastes
