"""Where a fit begins: a truncated SVD of the wins less the losses, or random factors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._engine.compiler import kernel
from .._engine.linalg import cross, drain, eigen, times
from .._engine.simd import (
    Lanes,
    add_to,
    aligned_zeros,
    lanes_of,
    load,
    padded,
    padded_width,
    prefetch,
    store,
    zeros,
)
from .._engine.threads import claimed
from .._observations.layout import Layout
from .contract import Settings

# A cell's value is its net win rate, shrunk as if it also had this many ties.
_SHRINKAGE = 3.0
_POWER_STEPS = 6


@kernel
def _tally(queue: np.ndarray, layout: Layout, cells: np.ndarray, items: np.ndarray) -> None:
    """Sum net wins and weights for each cell; for each item, those and its cells' reliability."""
    net, weight = cells[0], cells[1]
    pairs, mass, cell_item = layout.pairs, layout.mass, layout.cell_item
    for block in claimed(queue):
        mine = items[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            start = np.uint64(layout.cell_start[user])
            for t in range(2 * layout.row_start[user], 2 * layout.row_start[user + 1]):
                own, other = mass[np.uint64(t)], mass[np.uint64(t ^ 1)]
                net[start + pairs[np.uint64(t)]] += own - other
                weight[start + pairs[np.uint64(t)]] += own + other
            for c in range(start, np.uint64(layout.cell_start[user + 1])):
                mine[cell_item[c], 0] += net[c]
                mine[cell_item[c], 1] += weight[c]
                mine[cell_item[c], 2] += weight[c] / (weight[c] + np.float32(_SHRINKAGE))


@kernel
def _power_step(
    queue: np.ndarray,
    layout: Layout,
    cells: np.ndarray,
    win_rate: np.ndarray,
    basis: np.ndarray,
    keep_users: bool,
    users: np.ndarray,
    items: np.ndarray,
    lanes: Lanes,
) -> None:
    """``users = A basis``, to `keep_users`, and ``items += (A' W A - its diagonal) basis``.

    ``A`` holds the cells' net win rates less the items' own, and ``W`` gives each user the same
    weight. The diagonal is nearly all noise, and leaving it out widens the spectral gap.
    """
    real = basis.dtype.type
    net, weight, cell_item = cells[0], cells[1], layout.cell_item
    values = np.empty(layout.widest, basis.dtype)
    for block in claimed(queue):
        mine = items[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            start = np.uint64(layout.cell_start[user])
            size = np.uint64(layout.cell_start[user + 1] - layout.delta.shape[1]) - start
            taste, norm = zeros(basis, lanes), real(0.1)
            for c in range(size):
                item, times = cell_item[start + c], weight[start + c]
                prefetch(mine, item, lanes)
                value = (net[start + c] - times * win_rate[item]) / (times + real(_SHRINKAGE))
                values[c] = value
                taste += load(basis, item, lanes) * value
                norm += value * value
            if keep_users:
                store(users, user, taste / norm)
            for c in range(size):
                item = cell_item[start + c]
                others = taste - load(basis, item, lanes) * values[c]
                add_to(mine, item, others * (values[c] / norm))


class Sketch(NamedTuple):
    """A rough view of the items."""

    directions: np.ndarray  # (n_items, rank), strongest first, each of mean square 1
    win_rate: np.ndarray  # (n_items,): net wins over weight, shrunk; zeros without an item bias
    strengths: np.ndarray  # the eigenvalues of those directions and of a few more, if spectral


class Tallies:
    """Some users' comparisons, and their part of the sums that a sketch is made from."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.counts = self.parts = np.zeros((0, 0), layout.dtype)

    def total(self, method: Callable[..., Any], *args: Any) -> Any:
        return method(self, *args)

    def _accumulators(self, *shape: int) -> np.ndarray:
        """Zeros for each block. They are reused, because fresh pages cost as much as a pass."""
        if self.parts.shape != (len(self.layout.blocks), *shape):
            self.parts = aligned_zeros((len(self.layout.blocks), *shape), self.layout.dtype)
        return self.parts

    def tally(self) -> tuple[np.ndarray]:
        """Each item's net wins, weight and number of informative cells."""
        self.counts = np.zeros((2, len(self.layout.cell_item)), self.layout.dtype)
        parts = self._accumulators(self.layout.n_members, 3)
        self.layout.run(_tally, self.counts, parts)
        return (drain(parts, self.layout.n_rows)[: self.layout.n_items],)

    def power_step(
        self, win_rate: np.ndarray, basis: np.ndarray, users: np.ndarray | None = None
    ) -> tuple[np.ndarray]:
        """One step of the spectral start. `users`, if given, receives the other side."""
        parts = self._accumulators(*basis.shape)
        kept = (False, basis[:0]) if users is None else (True, users)
        self.layout.run(_power_step, self.counts, win_rate, basis, *kept, parts, lanes_of(basis))
        return (drain(parts, self.layout.n_rows),)


def _orthonormal(basis: np.ndarray, size: int) -> np.ndarray:
    """Whiten the columns. Null directions become zero, where scaling them up would blow up."""
    values, vectors = eigen(cross(basis, basis, size))
    real = values > values[-1] * 1e-6
    return times(basis, vectors * real / np.sqrt(np.where(real, values, 1)))


def sketch_items(shards: Any, settings: Settings, rank: int) -> Sketch:
    """Find the items' shared scores and the directions in which users differ most.

    `shards` is `Tallies`, or anything whose `total` adds up their methods.
    """
    net, weight, degree = shards.total(Tallies.tally)[0].T
    n_items, dtype = len(net), net.dtype
    win_rate = net / (weight + 4) * settings.item_bias
    if rank == 0:
        return Sketch(np.zeros((n_items, 0), dtype), win_rate, np.zeros(0))

    # The columns that only pad a row cost nothing, and speed up convergence.
    size = min(padded_width(rank + 1), n_items)
    noise = np.random.default_rng(settings.seed).standard_normal((n_items, size), np.float32)
    basis = padded(noise, dtype, padded_width(rank + 1))
    directions, strengths = basis[:, :rank], np.zeros(0)
    if settings.spectral:
        # Rarely seen items would otherwise own the top of the spectrum.
        scale = (1 / np.sqrt(degree / degree.mean() + 0.2))[:, None]
        image = basis
        for _ in range(_POWER_STEPS):
            # A little of the last basis keeps directions that the data map to zero.
            keep = 1e-2 * image.std() / basis.std() + 1e-6
            basis = _orthonormal(image + basis * keep, size)
            (image,) = shards.total(Tallies.power_step, win_rate, padded(basis * scale, dtype))
            image *= scale
        product = cross(basis, image, size)
        strengths, vectors = eigen(product + product.T)
        vectors = vectors[:, ::-1][:, :rank]
        directions = (times(basis, vectors) * scale)[:, :rank]
        # Eigenvectors come with either sign, and rounding must not choose it.
        directions *= np.where((directions * noise[:, :1]).sum(axis=0) < 0, -1, 1)
    directions = directions - directions.mean(axis=0)
    square = (directions**2 * (degree / degree.sum())[:, None]).sum(axis=0)
    return Sketch(directions / np.sqrt(square + 1e-12), win_rate, strengths[::-1])
