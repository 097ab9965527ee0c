"""Prior means as a regression on features, for items or users. See "Features" in docs/model.md."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..posterior import Regression

# Each source's variance is drawn towards that of all features, by this many assumed coefficients.
_POOLING = 2.0
# Conjugate gradients resume in the next sweep, so large tables take only this much work in each.
_WORK, _LEAST_STEPS, _MOST_STEPS = 3e6, 2, 12


class Features(NamedTuple):
    """A row for each item or user, dense or sparse, and the user's column that each came from."""

    matrix: Any
    sources: np.ndarray
    known: np.ndarray  # (n,): False where a row is only a stand-in for average features


def predict(regression: Regression, matrix: Any) -> np.ndarray:
    """The prior means of these rows of features."""
    return matrix @ regression.coefficients - regression.centre @ regression.coefficients


class Regressor:
    """Ridge regression for each column, with a learned prior variance for each source."""

    def __init__(self, features: Features, prior: np.ndarray) -> None:
        self.matrix, self.sources, self.known = features
        matrix, n_known = self.matrix, self.known.sum()
        self._squares = matrix.power(2) if sparse.issparse(matrix) else None
        self.centre = self.known.astype(matrix.dtype) @ matrix / matrix.dtype.type(n_known)
        squares = (
            np.einsum("if,if->f", matrix, matrix)
            if self._squares is None
            else self._squares.sum(axis=0)
        )
        self.spread = (squares / n_known - self.centre**2).clip(0)
        self._n_steps = int(np.clip(_WORK / matrix.size, _LEAST_STEPS, _MOST_STEPS))
        self.coefficients = np.zeros((matrix.shape[1], 0), matrix.dtype)
        self.variance = self.coefficients.copy()
        self.extend(prior)

    def extend(self, prior: np.ndarray) -> None:
        """Add columns. At first, features are taken to explain a third of their `prior`."""
        variance = np.tile(prior / 3 / (self.spread.sum() + 1e-12), (len(self.spread), 1))
        self.variance = np.hstack([self.variance, variance]).astype(self.matrix.dtype)
        self.coefficients = np.hstack(
            [self.coefficients, np.zeros_like(variance, self.matrix.dtype)]
        )

    def transform(self, change: np.ndarray) -> None:
        self.coefficients = (self.coefficients @ change).astype(self.matrix.dtype)
        self.variance = (self.variance @ change**2).astype(self.matrix.dtype)

    def result(self, columns: np.ndarray) -> Regression:
        return Regression(
            self.centre, self.coefficients[:, columns], self.variance[:, columns], self.spread
        )

    def _times(self, coefficients: np.ndarray) -> np.ndarray:
        return (self.matrix @ coefficients - self.centre @ coefficients) * self.known[:, None]

    def _transposed_times(self, rows: np.ndarray) -> np.ndarray:
        rows = rows * self.known[:, None]
        return (rows.T @ self.matrix).T - np.outer(self.centre, rows.sum(axis=0))

    def means(self) -> np.ndarray:
        return self._times(self.coefficients)

    def _precision(self, weight: np.ndarray) -> np.ndarray:
        """The diagonal of the data's precision. Dense features are taken to be evenly weighted."""
        if self._squares is None:
            return np.outer(self.spread, weight.sum(axis=0))
        return (self._squares.T @ weight) * (self.spread / (self.spread + self.centre**2 + 1e-30))[
            :, None
        ]

    def learn(self, force: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Take in the evidence's gradient and precision in the prior means.

        Return the change in those, each column's degrees of freedom, and the nats gained.
        """
        force, weight = force.astype(self.matrix.dtype), weight.astype(self.matrix.dtype)
        precision, ridge = self._precision(weight), 1 / (self.variance + 1e-20)
        residual = self._transposed_times(force) - ridge * self.coefficients
        change, direction, last, gain = np.zeros_like(force), 0 * residual, 1.0, 0.0
        for count in range(self._n_steps):
            scaled = residual / (precision + ridge)
            decrement = (residual * scaled).sum(axis=0)
            direction, last = scaled + direction * (decrement / last), decrement + 1e-30
            moved = self._times(direction)
            # Comparisons do not fix the level of all items, so it cannot resist a change.
            level = np.einsum("ik,ik->k", weight, moved) / (weight.sum(axis=0) + 1e-30)
            resisted = weight * (moved - level)
            curvature = np.einsum("ik,ik->k", resisted, moved) + (ridge * direction**2).sum(axis=0)
            length = decrement / (curvature + 1e-30)
            self.coefficients = self.coefficients + length * direction
            change += length * moved
            gain += float(length @ decrement) / 2
            if count + 1 < self._n_steps:
                residual -= length * (self._transposed_times(resisted) + ridge * direction)
        determined = precision / (precision + ridge)
        squares, counts = (np.zeros((self.sources.max() + 1, force.shape[1])) for _ in range(2))
        np.add.at(squares, self.sources, self.coefficients**2)
        np.add.at(counts, self.sources, determined)
        pooled = squares.sum(axis=0) / (counts.sum(axis=0) + 1)
        variance = (squares + _POOLING * pooled) / (counts + _POOLING)
        self.variance = variance[self.sources].astype(self.matrix.dtype)
        return change, determined.sum(axis=0), gain
