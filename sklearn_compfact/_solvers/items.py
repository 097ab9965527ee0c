"""The item side of the variational solver: beliefs, learned priors, and the choice of basis."""

import numpy as np

from .._kernels.dense import cross, times
from .._kernels.rows import padded

# Each prior variance has one pseudo-observation, of this size.
_FACTOR_HINT, _BIAS_HINT = 0.01, 0.3
_MOST_MOMENTUM = 0.9


def _column_sums(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ik->k", matrix)  # Several times faster than sum() on short rows.


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->i", left, right)


def _column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->k", left, right)


class Items:
    """A mean and a variance for each coordinate of each item, in padded rows.

    Columns are the components, then the bias, then padding. A column that is not in use has a
    prior of zero, which holds it at zero.
    """

    def __init__(self, mean: np.ndarray, variance: np.ndarray, prior: np.ndarray) -> None:
        self.rank = mean.shape[1] - 1
        self.mean, self.variance = padded(mean, mean.dtype), padded(variance, mean.dtype)
        self.prior = padded(prior[None], mean.dtype)[0]
        self._velocity = self._newton = np.zeros_like(self.mean)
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
        second_moment = _column_sums(self.mean**2 + self.variance)[used] + hints
        logs = _column_sums(np.log(self.variance + ~used))[used] + np.log(hints)
        counted = (len(self.mean) + 1) * (np.log(prior, dtype=np.float64) - 1)
        return float((second_moment / prior - logs + counted).sum() / 2)

    def explained(self) -> np.ndarray:
        """For each component, the share of its prior variance that the data pin down."""
        squares = _column_dots(self.mean, self.mean)
        return squares[: self.rank] / (len(self.mean) * self.prior[: self.rank])

    def learn(self, evidence: np.ndarray, patient: bool) -> float:
        """Take in the users' evidence. Return an estimate of the nats still to be gained.

        While `patient`, no component's prior may shrink, so that weak ones have time to form.
        """
        curvature = np.ascontiguousarray(evidence[1::2])
        pull = evidence[0::2] + curvature * self.mean
        prior = self.prior
        for _ in range(2):  # MacKay's update, which prunes much faster than EM.
            variance = prior / (1 + prior * curvature)
            mean = variance * pull
            n_determined = _column_dots(variance, curvature)
            prior = (_column_dots(mean, mean) + self._hints) / (n_determined + 1)
        if patient:
            prior[: self.rank] = np.maximum(prior, self.prior)[: self.rank]
        # A component that collapses would be carried through zero and out again.
        self._velocity = self._velocity * np.minimum(prior / (self.prior + 1e-30), 1) ** 4
        self.prior = prior
        np.divide(prior, 1 + prior * curvature, out=self.variance)
        precision = curvature + 1 / np.where(prior > 0, prior, 1)
        return self._advance(self.variance * pull - self.mean, precision)

    def _advance(self, newton: np.ndarray, precision: np.ndarray) -> float:
        """Move along each coordinate's own Newton step.

        All coordinates move at once, so they overshoot where they are coupled, and crawl along
        chains of items. A secant rule shortens each item's step against the first. Momentum by
        the Fletcher-Reeves ratio, dropped when it points uphill, cures the second.
        """
        last = self._newton * precision
        repeated = _dots(newton, last) / (_dots(self._newton, last) + 1e-5)
        self._stride = np.clip(self._stride / np.clip(1 - repeated, 0.7, 3), 0.05, 1)
        gradient = newton * precision
        move = newton * self._stride[:, None]
        decrement, downhill = _column_dots(move, gradient), _column_dots(self._velocity, gradient)
        ratio = np.minimum(decrement, self._decrement) / (
            np.maximum(decrement, self._decrement) + 1e-30
        )
        momentum = np.minimum(ratio, _MOST_MOMENTUM) * (downhill > 0)
        self._velocity = move + self._velocity * momentum
        self._newton, self._decrement = newton, decrement
        self.mean += self._velocity
        self.mean -= _column_sums(self.mean) / len(self.mean)
        return float(((decrement + momentum * downhill) / (1 - momentum)).sum())

    def principal_basis(self, user_moment: np.ndarray) -> np.ndarray:
        """The change of basis that whitens the users and makes the items' columns orthogonal.

        It leaves utilities alone and gathers the signal in few components, which sweeps by
        themselves do only slowly.
        """
        values, vectors = np.linalg.eigh((user_moment + user_moment.T) / 2)
        root = vectors * np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
        axes = np.linalg.eigh(root @ cross(self.mean, self.mean, self.rank) @ root)[1][:, ::-1]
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
