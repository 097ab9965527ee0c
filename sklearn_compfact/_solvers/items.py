"""The item side of the variational solver: beliefs, learned priors, and the choice of basis."""

import numpy as np

from .._engine.compiler import Kernel
from .._engine.dense import cross, eigen, times
from .._engine.rows import aligned_zeros, lanes_of, padded
from .._engine.threads import run_rows, tasks_for
from . import item_update
from .item_update import ItemState
from .point.gradient import centre_rows

# Each prior variance has one pseudo-observation, of this size.
_FACTOR_HINT, _BIAS_HINT = 0.01, 0.3
_MOST_MOMENTUM = 0.9


def _column_sums(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ik->k", matrix)  # Several times faster than sum() on short rows.


def _column_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->k", matrix, matrix)


class Items:
    """A mean and a variance for each coordinate of each item, in padded rows.

    Columns are the components, then the bias, then padding. A column that is not in use has a
    prior of zero, which holds it at zero.
    """

    def __init__(self, mean: np.ndarray, variance: np.ndarray, prior: np.ndarray) -> None:
        self.rank = mean.shape[1] - 1
        self.mean, self.variance = padded(mean, mean.dtype), padded(variance, mean.dtype)
        self.prior = padded(prior[None], mean.dtype)[0]
        self._velocity, self._newton = aligned_zeros((2, *self.mean.shape), mean.dtype)
        self._stride = np.ones(len(mean), mean.dtype)
        self._decrement = np.zeros_like(self.prior)

    @property
    def _hints(self) -> np.ndarray:
        hints = np.full_like(self.prior, _FACTOR_HINT)
        hints[self.rank] = _BIAS_HINT
        return hints * (self.prior > 0)

    def divergence(self) -> float:
        """The items' and their priors' part of the objective."""
        used = self.prior > 0
        prior, hints = self.prior[used], self._hints[used]
        second_moment = (_column_squares(self.mean) + _column_sums(self.variance))[used] + hints
        logs = _column_sums(np.log(self.variance + ~used))[used] + np.log(hints)
        counted = (len(self.mean) + 1) * (np.log(prior, dtype=np.float64) - 1)
        return float((second_moment / prior - logs + counted).sum() / 2)

    def explained(self) -> np.ndarray:
        """For each component, the share of its prior variance that the data pin down."""
        squares = _column_squares(self.mean)
        return squares[: self.rank] / (len(self.mean) * self.prior[: self.rank])

    @property
    def _state(self) -> ItemState:
        return ItemState(self.mean, self.variance, self._newton, self._velocity, self._stride)

    def _sums(self, kernel: Kernel, evidence: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Run a pass over the items, and return its two sums for each column."""
        sums = np.empty((tasks_for(len(self.mean)), 2, len(prior)), prior.dtype)
        priors = np.array([prior, 1 / np.where(prior > 0, prior, 1)])
        run_rows(kernel, len(self.mean), self._state, evidence, priors, sums, lanes_of(sums))
        return sums.sum(axis=0)

    def learn(self, evidence: np.ndarray, patient: bool) -> float:
        """Take in the users' evidence. Return an estimate of the nats still to be gained.

        While `patient`, no component's prior may shrink, so that weak ones have time to form.

        All coordinates take their own Newton step at once, so they overshoot where they are
        coupled, and crawl along chains of items. A secant rule shortens each item's step against
        the first. Momentum by the Fletcher-Reeves ratio, dropped when it points uphill, cures the
        second.
        """
        prior, hints = self.prior, self._hints
        for _ in range(2):  # MacKay's update, which prunes much faster than EM.
            squares, n_determined = self._sums(item_update.weigh, evidence, prior)
            prior = (squares + hints) / (n_determined + 1)
        if patient:
            prior[: self.rank] = np.maximum(prior, self.prior)[: self.rank]
        # A component that collapses would be carried through zero and out again.
        brake = np.minimum(prior / (self.prior + 1e-30), 1) ** 4
        decrement, downhill = self._sums(item_update.aim, evidence, prior)
        ratio = np.minimum(decrement, self._decrement) / (
            np.maximum(decrement, self._decrement) + 1e-30
        )
        momentum = np.minimum(ratio, _MOST_MOMENTUM) * (downhill > 0)
        item_update.move(self._state, momentum * brake, lanes_of(self.mean))
        centre_rows(self.mean, lanes_of(self.mean))
        self.prior, self._decrement = prior, decrement
        return float(((decrement + momentum * brake * downhill) / (1 - momentum)).sum())

    def principal_basis(self, user_moment: np.ndarray) -> np.ndarray:
        """The change of basis that whitens the users and makes the items' columns orthogonal.

        It leaves utilities alone and gathers the signal in few components, which sweeps by
        themselves do only slowly.
        """
        values, vectors = eigen((user_moment + user_moment.T) / 2)
        root = vectors * np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
        axes = eigen(root @ cross(self.mean, self.mean, self.rank) @ root)[1][:, ::-1]
        # Eigenvectors come with either sign, and rounding must not choose it.
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(self.rank)])
        change = np.eye(self.rank + 1)
        change[: self.rank, : self.rank] = root @ (axes * signs)
        return change

    def transform(self, change: np.ndarray) -> None:
        """Multiply every item by `change`, which may have fewer columns than rows."""
        self.rank = change.shape[1] - 1
        self.mean, self.variance = times(self.mean, change), times(self.variance, change**2)
        self._velocity, self._newton = times(self._velocity, change), times(self._newton, change)
        self.prior, self._decrement = (
            times(self.prior[None], change**2)[0],
            times(self._decrement[None], change**2 / (change**2).sum(axis=0))[0],
        )
