"""The seam between the shared parameters and the users.

The shared update sees only sums over users, none larger than the table of items. A shard holds
some users' comparisons and state, and computes their part of each sum. A local fit is one shard.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...._engine.linalg import drain, times
from ...._engine.simd import LANES, aligned_zeros, lanes_of, padded, padded_width
from ...._engine.stretches import starts_of
from ...._model.users import Users
from ...._observations.layout import Layout
from ...spectral import Tallies
from . import hessian, repeats, sweep
from .hessian import bordered_laplacian
from .state import Beliefs, Evidence, Shared, Sites, Sum

type Sums = tuple[Any, ...]

# Joint cells cost the cube of their number. They are used up to one vector of items, and beyond
# that while they cost about as much as the user's rows do: this many multiplications a row.
_JOINT_COST = 1000
# Several covariates, or the items of a choice, are too strongly coupled to be independent.
_COUPLED_ITEMS = 64
_MOST_JOINT_ITEMS = 400


class Size(NamedTuple):
    n_users: int
    n_items: int
    n_rows: int
    weight: float  # of all rows, counting each user as the people they stand for
    n_people: float
    dtype: np.dtype


class Shards(Protocol):
    """All the users, wherever they are."""

    @property
    def size(self) -> Size: ...

    def total(self, method: Callable[..., Sums], *args: Any) -> Sums:
        """Call a method of `Shard` on every shard, and add up the results. Lists are joined."""

    def users(self, shared: Shared | None) -> Users:
        """Collect the users."""


def has_joint_cells(layout: Layout, allowance: float) -> np.ndarray:
    """Which users get one Gaussian over all their cells. Each may spend `allowance` besides."""
    n_items = (np.diff(layout.cell_start) - layout.n_covariates).astype(np.float64)
    coupled = (layout.pair_stop < layout.row_start[1:]) | (layout.n_covariates > 1)
    affordable = n_items**3 <= _JOINT_COST * np.diff(layout.row_start) + allowance
    return (n_items <= np.where(coupled, _COUPLED_ITEMS, LANES)) | (
        affordable & (n_items <= _MOST_JOINT_ITEMS)
    )


class Shard(Tallies):
    """Some users' comparisons, and what is believed about those users.

    `users` gives their ids and evidence, `people` is how many people each stands for, and
    `softness` is the mean of ``y (1 - y)``. The attribute `first_user` is the number of users in
    the shards before this one.
    """

    sites: Sites
    beliefs: Beliefs
    _shapes: tuple[Any, ...]  # that the blocks' sums were last allocated for

    def __init__(
        self,
        layout: Layout,
        users: Callable[[], Users],
        people: np.ndarray | None = None,
        softness: float = 0.0,
    ) -> None:
        super().__init__(layout)
        self.people = np.ones(1, layout.dtype) if people is None else people.astype(layout.dtype)
        self._users, self.softness, self.first_user = users, softness, 0

    @cached_property
    def size(self) -> Size:
        layout, people = self.layout, np.broadcast_to(self.people, self.layout.n_users)
        weight, n_people = float((people * layout.user_weight()).sum()), people.sum(dtype=float)
        return Size(layout.n_users, layout.n_items, layout.n_rows, weight, n_people, layout.dtype)

    def design(self, stride: int) -> Sums:
        return (bordered_laplacian(self.layout, stride),)

    def repeats(self) -> Sums:
        return (repeats.sums(self.layout, self.softness),)

    def person_weights(self) -> Sums:
        return ([np.broadcast_to(self.people, self.layout.n_users)],)

    def begin(self, prior_mean: np.ndarray, allowance: float | None) -> Sums:
        """Forget all sites, and put each user at the prior. None allows no joint cells."""
        layout, dtype = self.layout, self.layout.dtype
        n_cells = np.diff(layout.cell_start)
        n_cells *= allowance is not None and has_joint_cells(layout, allowance)
        joint_start, self._widest_joint = starts_of(n_cells * (n_cells + 1)), int(n_cells.max())
        self._any_independent, self._shapes = not n_cells.all(), ()
        sizes = (
            layout.n_rows,
            layout.n_rows,
            len(layout.cell_item),
            len(layout.cell_item),
            joint_start[-1],
        )
        self.sites = Sites._make([*(np.zeros(size + LANES, dtype) for size in sizes), joint_start])
        prior_mean = padded(self._mine(prior_mean), dtype)
        mean, variance = aligned_zeros((2, layout.n_users, prior_mean.shape[1]), dtype)
        mean[:] = prior_mean
        cells = np.zeros(len(layout.cell_item), dtype), np.zeros(len(layout.cell_item), dtype)
        rest = repeats.own_sums(layout), np.zeros(0, dtype), joint_start
        self.beliefs = Beliefs(prior_mean, self.people, mean, variance, *cells, *rest)
        self.counts = np.zeros((0, 0), dtype)
        return ()

    def _mine(self, table: np.ndarray) -> np.ndarray:
        """This shard's rows of a table that has one for each user, or one for all."""
        return table if len(table) == 1 else table[self.first_user :][: self.layout.n_users]

    def follow(self, rebase: np.ndarray | None, scale: float, prior_mean: np.ndarray) -> None:
        """Follow the shared parameters to a new basis, scale of utilities, and prior."""
        beliefs, sites = self.beliefs, self.sites
        if rebase is not None:
            mean, width = beliefs.mean, padded_width(rebase.shape[1])
            mean = times(padded(mean, mean.dtype, width) if width > mean.shape[1] else mean, rebase)
            if width != beliefs.mean.shape[1]:
                mean = padded(mean[:, :width], mean.dtype)
                beliefs = beliefs._replace(variance=aligned_zeros(mean.shape, mean.dtype))
            beliefs = beliefs._replace(mean=mean)
        self.beliefs = beliefs._replace(
            prior_mean=padded(self._mine(prior_mean), self.layout.dtype)
        )
        if scale != 1:
            for precision in (sites.row_precision, sites.cell_precision, sites.joint):
                precision *= scale**-2
            for gradient in (sites.row_force, sites.cell_pull):
                gradient *= scale**-1
            beliefs.fit_variance[:] *= scale**2
            n_cells = np.diff(self.layout.cell_start)[np.diff(sites.joint_start) > 0]
            stops = np.unique(sites.joint_start)[1:]
            shifts = np.repeat(stops - np.cumsum(n_cells), n_cells) + np.arange(n_cells.sum())
            sites.joint[shifts] *= scale

    def _run(self, shared: Shared, beliefs: Beliefs, finish: bool) -> Evidence:
        """Run the kernels, and return each block's sums. The caller must leave `members` at 0."""
        layout, width = self.layout, beliefs.mean.shape[1]
        if self._shapes != (width, shared.basis.shape):
            self._shapes = width, shared.basis.shape
            self._parts = Evidence(
                self._accumulators(layout.n_members, 2, width),
                aligned_zeros((len(layout.blocks), *shared.basis.shape), layout.dtype),
                aligned_zeros((len(layout.blocks), shared.basis.shape[1]), layout.dtype),
                aligned_zeros((len(layout.blocks), width + 2, width), layout.dtype),
                np.zeros((len(layout.blocks), max(1 + layout.n_covariates, 4), 2)),
                np.zeros((len(layout.blocks), 8)),  # A cache line for each block.
            )
        for part in self._parts[1:]:
            part.fill(0)
        given = layout.choices, (shared, self.sites, beliefs), self._parts
        lanes = lanes_of(beliefs.mean)
        if self._any_independent and not finish:
            layout.run(sweep.sweep_independent, *given, lanes)
        if self._widest_joint:
            layout.run(sweep.sweep_joint, *given, self._widest_joint, finish, lanes)
        return self._parts

    def sweep(self, shared: Shared, *follow: Any) -> Sums:
        """Update the users, and return the fields of their `Evidence`."""
        if follow:
            self.follow(*follow)
        layout, parts = self.layout, self._run(shared, self.beliefs, finish=False)
        if shared.basis.shape[1] and self._any_independent:
            state = shared, self.sites, self.beliefs
            layout.run(hessian.add_independent, layout.choices, state, parts.hessian_basis)
        return Evidence(
            drain(parts.members, layout.n_rows),
            parts.hessian_basis.sum(axis=0, dtype=np.float64),
            parts.lag.sum(axis=0, dtype=np.float64),
            parts.moments.sum(axis=0, dtype=np.float64),
            parts.quirks.sum(axis=0)[: 1 + layout.n_covariates],
            parts.totals.sum(axis=0)[: len(Sum)],
        )

    def settle(self, shared: Shared) -> Sums:
        """Update the users, and return only the nats that they had left to gain."""
        parts = self._run(shared, self.beliefs, finish=False)
        parts.members[:] = 0
        return (parts.totals[:, Sum.GAIN].sum(),)

    def posteriors(self, n_columns: int) -> Sums:
        """Each user's mean, variance and weight as a person."""
        mean, variance = self.beliefs.mean[:, :n_columns], self.beliefs.variance[:, :n_columns]
        return [mean], [variance], *self.person_weights()

    def users(self, shared: Shared | None) -> Users:
        """With their posteriors after the last sweep, which `shared` was given to, or with none."""
        if shared is None:
            return self._users()
        beliefs, k, start = self.beliefs, shared.n_columns, self.sites.joint_start
        n_cells, real = np.diff(self.layout.cell_start), self.layout.dtype
        sizes = (k + n_cells) * (k + n_cells + 1) // 2 * (np.diff(start) > 0)
        covariance = np.empty(sizes.sum(), real)
        beliefs = beliefs._replace(covariance=covariance, covariance_start=starts_of(sizes))
        if len(covariance):
            # The pass rounds the tastes anew, and a fit must not depend on who has looked at it.
            mean, variance = aligned_zeros((2, *beliefs.mean.shape), real)
            mean[:], variance[:] = beliefs.mean, beliefs.variance
            beliefs = beliefs._replace(mean=mean, variance=variance)
            self._run(shared, beliefs, finish=True)
        offset = beliefs.prior_mean[:, :k] - np.eye(1, k, dtype=real)
        return replace(
            self._users(),
            mean=beliefs.mean[:, :k].copy(),
            variance=beliefs.variance[:, :k].copy(),
            prior_offset=offset if len(offset) == len(sizes) else np.zeros((len(sizes), k), real),
            quirk=beliefs.quirk,
            precision=self.sites.cell_precision[:-LANES],
            fit_variance=beliefs.fit_variance,
            covariance_start=beliefs.covariance_start,
            covariance=beliefs.covariance,
        )
