"""Where a point solver begins."""

import numpy as np
from scipy.special import logit, ndtri

from ..._engine.simd import aligned_zeros, padded, padded_width
from ..._likelihoods.links import PROBIT
from ..._observations.layout import Layout
from ..contract import Settings
from ..spectral import Tallies, sketch_items
from .objective import Factors, Objective


def _margin_scale(layout: Layout, link: int) -> float:
    """The root mean square margin that the outcomes suggest. A plain win counts as 1."""
    wins, losses = layout.mass.reshape(-1, 2).T.astype(np.float64)
    mixed = (wins > 0) & (losses > 0)
    margins = np.ones(len(wins))
    margins[mixed] = (ndtri if link == PROBIT else logit)(wins[mixed] / (wins + losses)[mixed])
    return max(float(np.sqrt(np.mean(np.clip(margins, -10, 10) ** 2))), 0.1)


def _trimmed(rows: np.ndarray) -> np.ndarray:
    """Shorten the longest rows, and give each column a mean square of 1.

    A long row can bend its neighbours to fit it, and trap the descent in a poor minimum.
    """
    lengths = np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12
    rows = rows * np.minimum(1.5 * np.sqrt(np.mean(lengths**2)) / lengths, 1)
    return rows / np.sqrt(np.mean(rows**2, axis=0) + 1e-12)


def first_point(
    layout: Layout, settings: Settings, start: Factors | None = None
) -> tuple[Objective, np.ndarray]:
    """The objective and where to begin: at `start`, with any missing components from the data.

    Those are balanced, and scaled to the size of the margins: the projection radius of
    Algorithm 1 follows the start's norm, so a small start would put the truth out of reach.
    """
    known = 0 if start is None else start.items.shape[1]
    # Centred utilities can have no higher rank than this.
    rank = min(settings.rank, layout.n_items - 1, layout.n_users - settings.item_bias)
    objective = Objective(layout, settings, max(rank, known))
    if start is not None and known >= rank:
        items = np.column_stack([start.items, start.bias])
        return objective, objective.flat(start.users, items, start.position[0])
    shard = Tallies(layout)
    directions, win_rate, _ = sketch_items(shard, settings, rank)
    basis = padded(directions, layout.dtype, padded_width(rank + 1))
    users = aligned_zeros((layout.n_users, basis.shape[1]), layout.dtype)
    if settings.spectral:
        shard.power_step(win_rate, basis, users)
    else:
        users[:] = np.random.default_rng([settings.seed, 1]).standard_normal(users.shape)
    users, directions = _trimmed(users[:, :rank]), _trimmed(directions)
    directions -= directions.mean(axis=0)  # Without P_H, no step would remove a shift of all items.
    size = np.sqrt(_margin_scale(layout, settings.link) / np.sqrt(2 * max(rank, 1)))
    balance = (layout.n_items / layout.n_users) ** 0.25
    users = users * size * balance
    items = np.column_stack([directions * size / balance, 2 * win_rate])
    if start is not None:
        users[:, :known], items[:, :known], items[:, -1] = start[:3]
    return objective, objective.flat(users, items, start.position[0] if start else 0.0)
