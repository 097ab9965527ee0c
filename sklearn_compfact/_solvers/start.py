"""Where a fit begins: a truncated SVD of the wins less the losses, or random factors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data.comparisons import Comparisons
from .._engine.dense import cross, drain, eigen, times
from .._engine.rows import aligned_zeros, lanes_of, padded, padded_width
from . import spectral
from .contract import Settings

POWER_STEPS = 6


class Sketch(NamedTuple):
    """A rough view of the items."""

    directions: np.ndarray  # (n_items, rank), strongest first, each of mean square 1
    win_rate: np.ndarray  # (n_items,): net wins over weight, shrunk; zeros without an item bias
    strengths: np.ndarray  # the eigenvalues of those directions and of a few more, if spectral


class Tallies:
    """Some users' comparisons, and their part of the sums that a sketch is made from."""

    def __init__(self, data: Comparisons) -> None:
        self.data = data
        self.counts = self.parts = np.zeros((0, 0), data.dtype)

    def total(self, method: Callable[..., Any], *args: Any) -> Any:
        return method(self, *args)

    def _accumulators(self, *shape: int) -> np.ndarray:
        """Zeros for each block. They are reused, because fresh pages cost as much as a pass."""
        if self.parts.shape != (self.data.n_blocks, *shape):
            self.parts = aligned_zeros((self.data.n_blocks, *shape), self.data.dtype)
        return self.parts

    def tally(self) -> tuple[np.ndarray]:
        """Each item's net wins, weight and number of informative cells."""
        self.counts = np.zeros((2, self.data.n_cells), self.data.dtype)
        parts = self._accumulators(self.data.n_members, 3)
        self.data.run(spectral.tally, self.counts, parts)
        return (drain(parts, self.data.n_rows)[: self.data.n_items],)

    def power_step(
        self, win_rate: np.ndarray, basis: np.ndarray, users: np.ndarray | None = None
    ) -> tuple[np.ndarray]:
        """One step of the spectral start. `users`, if given, receives the other side."""
        parts = self._accumulators(*basis.shape)
        args = win_rate, basis, basis[:0] if users is None else users, parts, lanes_of(basis)
        self.data.run(spectral.power_step, self.counts, *args)
        return (drain(parts, self.data.n_rows),)


def usable_rank(settings: Settings, n_users: int, n_items: int) -> int:
    """The highest rank that centred utilities can have, if that is less than was asked."""
    return min(settings.rank, n_items - 1, n_users - settings.item_bias)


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
        for _ in range(POWER_STEPS):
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
