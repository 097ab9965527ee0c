"""Where a fit begins: a truncated SVD of the wins less the losses, or random factors."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtri

from .._data.comparisons import Comparisons
from .._engine.dense import cross, eigen, times
from .._engine.rows import aligned_zeros, padded, padded_width
from .._likelihoods.links import PROBIT
from .contract import Factors, Settings, point_estimate
from .shard import Shard, Shards

POWER_STEPS = 6


class Sketch(NamedTuple):
    """A rough view of the items."""

    directions: np.ndarray  # (n_items, rank), strongest first, each of mean square 1
    win_rate: np.ndarray  # (n_items,): net wins over weight, shrunk; zeros without an item bias


def usable_rank(settings: Settings, n_users: int, n_items: int) -> int:
    """The highest rank that centred utilities can have, if that is less than was asked."""
    return min(settings.rank, n_items - 1, n_users - settings.item_bias)


def _orthonormal(basis: np.ndarray, size: int) -> np.ndarray:
    """Whiten the columns. Null directions become zero, where scaling them up would blow up."""
    values, vectors = eigen(cross(basis, basis, size))
    real = values > values[-1] * 1e-6
    return times(basis, vectors * real / np.sqrt(np.where(real, values, 1)))


def sketch_items(shards: Shards, settings: Settings, rank: int) -> Sketch:
    """Find the items' shared scores and the directions in which users differ most."""
    n_items, dtype = shards.size.n_items, shards.size.dtype
    net, weight, degree = shards.total(Shard.tally)[0].T
    win_rate = net / (weight + 4) * settings.item_bias
    if rank == 0:
        return Sketch(np.zeros((n_items, 0), dtype), win_rate)

    # The columns that only pad a row cost nothing, and speed up convergence.
    size = min(padded_width(rank + 1), n_items)
    noise = np.random.default_rng(settings.seed).standard_normal((n_items, size), np.float32)
    basis = padded(noise, dtype, padded_width(rank + 1))
    directions = basis[:, :rank]
    if settings.spectral:
        # Rarely seen items would otherwise own the top of the spectrum.
        scale = (1 / np.sqrt(degree / degree.mean() + 0.2))[:, None]
        image = basis
        for _ in range(POWER_STEPS):
            # A little of the last basis keeps directions that the data map to zero.
            keep = 1e-2 * image.std() / basis.std() + 1e-6
            basis = _orthonormal(image + basis * keep, size)
            (image,) = shards.total(Shard.power_step, win_rate, padded(basis * scale, dtype))
            image *= scale
        product = cross(basis, image, size)
        vectors = eigen(product + product.T)[1][:, ::-1][:, :rank]
        directions = (times(basis, vectors) * scale)[:, :rank]
        # Eigenvectors come with either sign, and rounding must not choose it.
        directions *= np.where((directions * noise[:, :1]).sum(axis=0) < 0, -1, 1)
    directions = directions - directions.mean(axis=0)
    square = (directions**2 * (degree / degree.sum())[:, None]).sum(axis=0)
    return Sketch(directions / np.sqrt(square + 1e-12), win_rate)


def _margin_scale(data: Comparisons, link: int) -> float:
    """The root mean square margin that the outcomes suggest. A plain win counts as 1."""
    wins, losses = data.layout.mass.reshape(-1, 2).T.astype(np.float64)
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


def first_point(data: Comparisons, settings: Settings, start: Factors | None) -> Factors:
    """The start of a point estimate: `start`, with any missing components drawn from the data.

    Those are balanced, and scaled to the size of the margins: the projection radius of
    Algorithm 1 follows the start's norm, so a small start would put the truth out of reach.
    """
    known = 0 if start is None else start.population.rank
    rank = usable_rank(settings, data.n_users, data.n_items)
    if start is not None and known >= rank:
        return start
    shard = Shard(data)
    directions, win_rate = sketch_items(shard, settings, rank)
    basis = padded(directions, data.dtype, padded_width(rank + 1))
    users = aligned_zeros((data.n_users, basis.shape[1]), data.dtype)
    if settings.spectral:
        shard.power_step(win_rate, basis, users)
    else:
        users[:] = np.random.default_rng([settings.seed, 1]).standard_normal(users.shape)
    users, directions = _trimmed(users[:, :rank]), _trimmed(directions)
    directions -= directions.mean(axis=0)  # Without P_H, no step would remove a shift of all items.
    size = np.sqrt(_margin_scale(data, settings.link) / np.sqrt(2 * max(rank, 1)))
    balance = (data.n_items / data.n_users) ** 0.25
    users = users * size * balance
    items = np.column_stack([directions * size / balance, 2 * win_rate])
    position_bias = 0.0
    if start is not None:
        users[:, :known] = start.tastes.mean[:, :known]
        items[:, [*range(known), rank]] = start.population.item_mean
        position_bias = start.population.position_bias
    return point_estimate(users, items.astype(data.dtype), settings, position_bias)
