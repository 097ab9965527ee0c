"""Refitting the pooled model with a random weight for each cluster."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.parallel import delayed

from .._engine.threads import serial_blas
from .._parallel import results_of
from .._progress import progress_bar
from ._clusters import Clusters
from ._pooled import Pooled

_RESAMPLES_PER_JOB = 10


@serial_blas()
def _refits(
    model: Pooled,
    weight: np.ndarray,
    start: np.ndarray,
    ways: Sequence[Clusters],
    seeds: np.ndarray,
) -> np.ndarray:
    scores = np.empty((len(seeds), len(ways), model.design.n_items))
    for draw, seed in zip(scores, seeds, strict=True):
        rng = np.random.default_rng(seed)
        for out, way in zip(draw, ways, strict=True):
            # Exponential weights, unlike draws with replacement, never leave an item out.
            luck = rng.gamma(way.copies) / way.copies
            luck = luck if way.label is None else luck[way.label]
            out[:] = model.solve(weight * luck, start)[0][: len(out)]
    return scores


def bootstrap(
    model: Pooled,
    weight: np.ndarray,
    start: np.ndarray,
    ways: Sequence[Clusters],
    seeds: np.ndarray,
    n_jobs: int | None,
    verbose: bool,
) -> list[np.ndarray]:
    """For each way of clustering, the items' scores in a refit for each seed."""
    parts = np.array_split(seeds, -(-len(seeds) // _RESAMPLES_PER_JOB))
    jobs = (delayed(_refits)(model, weight, start, ways, part) for part in parts)
    draws = []
    with progress_bar("bootstrap", len(seeds), verbose) as advance:
        for scores in results_of(jobs, n_jobs):
            for draw in scores:
                draws.append(draw)
                advance("")
    return list(np.stack(draws, axis=1))
