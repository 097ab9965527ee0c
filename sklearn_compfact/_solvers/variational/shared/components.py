"""Choosing the rank: components are added while all are used, and dropped when they are not.

See "The rank" in docs/model.md.
"""

import numpy as np

from ...._engine.simd import LANES
from .parameters import Parameters

# With the slope, this many columns fill three of the blocks in which the kernels multiply.
FIRST_RANK = 11
# Sweeps in which a new component's prior may not shrink, so that a weak one has time to form. Fewer
# do where the sketch sets the components clearly apart from noise.
PATIENCE, _SHORT_PATIENCE = 5, 2
# Beside the eigenvalue of noise, one that may be a component's, and one that clearly is.
_POSSIBLE, _CLEAR = 1.15, 2.0
# A fit begins with this many components more than the sketch shows. Each one more blurs the rest.
_SPARE = 3
# Sweeps in which the factors are turned to their principal axes. That gathers the signal in few
# components, but is not exact for diagonal variances, and would keep the last sweeps from settling.
_TURNING_SWEEPS = 8
# Users agree on a component if their mean makes up this share of its mean square.
_AGREEMENT = 0.5
# A component is dropped below this share of the users' variance, or while it falls fast towards it.
_LEAST_SHARE, _SMALL_SHARE, _COLLAPSE = 0.01, 0.1, 0.6


def first_rank(strengths: np.ndarray) -> tuple[int, int]:
    """The rank and the patience to begin with, from the eigenvalues of a sketch."""
    if len(strengths) <= FIRST_RANK or not strengths[FIRST_RANK] > 0:
        return FIRST_RANK, PATIENCE  # Too few items to show the level of noise.
    ratios = strengths[:FIRST_RANK] / strengths[FIRST_RANK]
    n_possible, n_clear = int(np.sum(ratios > _POSSIBLE)), int(np.sum(ratios > _CLEAR))
    patience = _SHORT_PATIENCE if 0 < n_clear == n_possible < FIRST_RANK - 1 else PATIENCE
    return min(n_possible + _SPARE, FIRST_RANK), patience


def _principal_axes(mean: np.ndarray, user_moment: np.ndarray) -> np.ndarray:
    """The change of basis that whitens the users, and makes the members' columns orthogonal."""
    values, vectors = np.linalg.eigh((user_moment + user_moment.T) / 2)
    root = vectors * np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
    axes = np.linalg.eigh(root @ (mean.T @ mean)[1:, 1:] @ root)[1][:, ::-1]
    # Eigenvectors come with either sign, and rounding must not choose it.
    return root @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))]))


class Components:
    """How much each component is used. `age` counts the sweeps since the last ones were added."""

    def __init__(self, rank: int, most: int, patience: int, seed: int) -> None:
        """With a `patience` of 0, the components have already formed."""
        self._most, self._rng = most, np.random.default_rng([seed, 2])
        self.age, self._may_grow = 0 if patience else _TURNING_SWEEPS, rank < most
        self._patience = patience
        self._share, self._used = np.zeros(rank), np.ones(rank, bool)
        self._wants_more, self.fading = False, np.inf

    @property
    def patient(self) -> bool:
        return self.age < self._patience

    @property
    def released(self) -> bool:
        """Whether the priors have had an update in which they were free to move."""
        return self.age > self._patience

    @property
    def settled(self) -> bool:
        """Whether the rank is to stay as it is."""
        undecided = self._may_grow and (self._wants_more or self.age < _TURNING_SWEEPS - 1)
        return bool(self._used.all()) and not undecided

    def observe(self, parameters: Parameters, moments: np.ndarray) -> None:
        """Judge each component by the share of its prior variance that the data determine."""
        share = moments[-1, 1 : parameters.rank + 1]
        if parameters.user_regressor:
            share = share + np.square(parameters.user_means()[:, 1:]).mean(axis=0)
        last = self._share
        collapsing = (share < _COLLAPSE * last) & (share < _SMALL_SHARE)
        used = (share > _LEAST_SHARE) & ~collapsing
        self._used, self._share = used | (self.age <= self._patience), share
        self._may_grow &= bool(self._used.all())
        # Growth beside a fading component is undone again. On a survey it took half as long again.
        holding = share > np.maximum(_SMALL_SHARE / 2, (1 - _SMALL_SHARE) * last)
        self._wants_more = (
            self._may_grow and self.age >= _TURNING_SWEEPS - 1 and bool(holding.all())
        )
        # A weak component can fade for dozens of sweeps while the objective barely moves.
        fading = np.abs(share - last) * (1 - share.clip(max=1)) ** 2 / (share + 2 * _LEAST_SHARE)
        self.fading = float(fading.max(initial=0))

    def revise(
        self, parameters: Parameters, moments: np.ndarray, n_people: float
    ) -> np.ndarray | None:
        """Turn, sort, drop or add components. Return the matrix that the tastes must follow."""
        n_columns, strength = parameters.rank + 1, self._share * parameters.loading_prior
        change, order = np.eye(n_columns), np.arange(parameters.rank)
        if (
            self.age < _TURNING_SWEEPS
            and self._used.all()
            and parameters.slope_variance + len(order)
        ):
            # The slopes' mean is 1 by definition, and sweeps would restore that only slowly.
            change[0, 0] = np.clip(1 + moments[-2, 0], 0.7, 1.4)
            if parameters.rank and parameters.scores.variance:
                mean = moments[-2, 1:n_columns]
                # A few users who agree would keep their order in a component, from newcomers.
                # Only the known share counts, or one more user with one vote would hide that.
                known = moments[-1, 1:n_columns] / np.diag(moments)[1:n_columns]
                agree = (mean**2 > _AGREEMENT * known * moments[-1, 1:n_columns]).any()
                change[1:, 0] = (
                    parameters.adopt(mean) if agree else parameters.centring(mean, n_people)
                )
            if parameters.rank:
                change[1:, 1:] = _principal_axes(parameters.mean, moments[1:n_columns, 1:n_columns])
        else:
            order = np.argsort(-strength, kind="stable")
        order = order[self._used[order]]
        kept, self._share, self.age = np.append(0, order + 1), self._share[order], self.age + 1
        if np.array_equal(change[:, kept], np.eye(n_columns)) and not self._wants_more:
            return None
        rebase = np.linalg.inv(change).T[:, kept]
        parameters.rebase(change[:, kept], rebase)
        if self._wants_more:
            # The first vector of columns is filled, and then their number doubles.
            rank = min(LANES - 1 if n_columns < LANES else 2 * parameters.rank + 1, self._most)
            shape = len(parameters.mean), rank - parameters.rank
            prior = min(parameters.loading_prior.tolist(), default=1 / rank)
            parameters.extend(self._rng.standard_normal(shape), prior)
            rebase = np.pad(rebase, ((0, 0), (0, shape[1])))
            self._patience = PATIENCE
            self.age, self._share, self._may_grow = 0, np.zeros(rank), rank < self._most
        return rebase
