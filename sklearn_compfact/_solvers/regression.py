"""Prior means as a regression on features, for items or users. See docs/model.md."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._engine.linalg import column_dots
from .._model.population import Regression
from .._typing import Matrix

# Each source's variance is drawn towards that of all features by this many assumed coefficients,
# and that one towards zero by this many. With fewer, one of dozens of noise columns gets picked.
_POOLING, _ZEROS = 5.0, 2.0
# Features begin by explaining this share of the prior, and can always come back from the least.
_FIRST_SHARE, _LEAST_SHARE = 0.3, 1e-4
# Rounds of MacKay's rule in each sweep. They cost nothing that grows with the rows.
_VARIANCE_ROUNDS = 4
# Conjugate gradients resume in the next sweep, so large tables take only this much work in each.
_WORK, _MOST_STEPS = 1e6, 12
# The diagonal can overstate a row's leverage, which must stay below 1.
_MOST_LEVERAGE = 0.9
# Embeddings up to this width are turned to their principal axes, which these many rows estimate.
_WIDEST_TURNED, _SAMPLE = 2048, 8192
# A dense matrix with more entries is not squared: each row's squares are taken to be a multiple
# of the average row's. That holds where a row has many features, and saves half of the products.
_MOST_SQUARED = 4_000_000


class FeatureRows(NamedTuple):
    """A row for each item or user, dense or sparse, and the user's column that each came from."""

    matrix: Matrix
    sources: np.ndarray  # (n_features,): equal values are adjacent
    known: np.ndarray  # (n,): False where a row of zeros stands in for average features
    weight: np.ndarray | float = 1.0  # (n,): how much each row counts in that average


type BothFeatures = tuple[FeatureRows | None, FeatureRows | None]  # the items', then the users'


class _DesignMatrix:
    """``(matrix - centre) @ turn``, which is never formed, with zeros in the unknown rows.

    `turn` is a rotation within each source, so it leaves a source's prior as it is.
    """

    def __init__(self, features: FeatureRows) -> None:
        matrix, self._known = features.matrix, features.known[:, None]
        self._matrix, self.size, n_known = matrix, matrix.size, int(features.known.sum())
        self.starts = np.flatnonzero(np.diff(features.sources, prepend=-1))
        self.widths = np.diff(self.starts, append=matrix.shape[1])
        share = features.known * features.weight + 1e-30 * features.known
        share = (share / share.sum()).astype(matrix.dtype)
        self.centre = share @ matrix
        self._turns: list[tuple[slice, np.ndarray]] = []
        self._squares: tuple[Matrix, ...]  # factors of the squared entries
        if sparse.issparse(matrix):
            squares = matrix.power(2)
            mean_square = share @ squares
            self.spread = (mean_square - self.centre**2).clip(0)
            squares.data *= (self.spread / (mean_square + 1e-30))[squares.indices]
            self._squares = (squares,)
            return
        squared = matrix.size <= _MOST_SQUARED
        rows = np.flatnonzero(features.known)[:: 1 if squared else max(n_known // _SAMPLE, 1)]
        sample = matrix[rows] - self.centre
        self.spread = np.einsum("i,if,if->f", share[rows], sample, sample) / share[rows].sum()
        for start, width in zip(self.starts, self.widths, strict=True):
            block = slice(start, start + width)
            # Labels are all but uncorrelated as they are, and a rare one must stay apart.
            if 1 < width <= _WIDEST_TURNED and not np.isin(matrix[rows[:64], block], (0, 1)).all():
                turn = np.linalg.eigh(sample[:, block].T @ sample[:, block])[1]
                sample[:, block] = sample[:, block] @ turn
                self._turns.append((block, turn))
        if squared:
            self._squares = (np.zeros_like(matrix),)
            self._squares[0][rows] = sample**2
            return
        spread = np.einsum("if,if->f", sample, sample) / len(rows)
        lengths = np.einsum("if,if->i", matrix, matrix) - 2 * matrix @ self.centre
        lengths = (lengths + self.centre @ self.centre).clip(0) / (spread.sum() + 1e-30)
        self._squares = lengths[:, None] * self._known, spread[None]

    def unturned(self, coefficients: np.ndarray) -> np.ndarray:
        """The same coefficients, for the matrix as it was given."""
        coefficients = coefficients.copy()
        for block, turn in self._turns:
            coefficients[block] = turn @ coefficients[block]
        return coefficients

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        coefficients = self.unturned(coefficients)
        rows = self._matrix @ coefficients
        rows -= self.centre @ coefficients
        return rows if self._known.all() else rows * self._known

    def transposed_times(self, rows: np.ndarray) -> np.ndarray:
        total = self._known[:, 0].astype(rows.dtype) @ rows
        product = (rows.T @ self._matrix).T - np.outer(self.centre, total)
        for block, turn in self._turns:
            product[block] = turn.T @ product[block]
        return product

    def squares_times(self, columns: np.ndarray) -> np.ndarray:
        for factor in reversed(self._squares):
            columns = factor @ columns
        return columns

    def squares_transposed_times(self, rows: np.ndarray) -> np.ndarray:
        for factor in self._squares:
            rows = factor.T @ rows
        return rows


class Regressor:
    """Ridge regression for each column, with a learned prior variance for each source.

    A row's prior mean is what all the other rows predict of it. Its own evidence would otherwise
    count twice, and the prior's variance would shrink to nothing where features are many.
    Arrays are replaced, never changed, so a shallow copy is a snapshot.
    """

    def __init__(self, features: FeatureRows, prior: np.ndarray) -> None:
        self._design = _DesignMatrix(features)
        (n_rows, n_features), self._dtype = features.matrix.shape, features.matrix.dtype
        self._n_steps = int(np.clip(_WORK / max(self._design.size, 1), 1, _MOST_STEPS))
        self._coefficients = self._variance = np.zeros((n_features, 0), self._dtype)
        self._fitted = self._means = np.zeros((n_rows, 0), self._dtype)
        self.mean_variance = np.zeros_like(prior)  # of the last update's predictions
        self.extend(prior)

    def _explaining(self, variance: np.ndarray) -> np.ndarray:
        """The coefficients' variance at which all features together explain this much."""
        return (variance / (self._design.spread.sum() + 1e-12)).astype(self._dtype)

    def extend(self, prior: np.ndarray) -> None:
        """Add columns, whose rows have this prior variance."""
        variance = np.tile(self._explaining(_FIRST_SHARE * prior), (len(self._variance), 1))
        self._variance = np.hstack([self._variance, variance])
        self._coefficients, self._fitted, self._means = (
            np.pad(part, ((0, 0), (0, len(prior))))
            for part in (self._coefficients, self._fitted, self._means)
        )

    def transform(self, change: np.ndarray) -> None:
        """Follow the rows to a new basis."""
        change = change.astype(self._dtype)
        self._coefficients, self._variance = self._coefficients @ change, self._variance @ change**2
        self._fitted, self._means = self._fitted @ change, self._means @ change

    def result(self) -> Regression:
        coefficients = self._design.unturned(self._coefficients)
        return Regression(self._design.centre, coefficients, self._variance, self._design.spread)

    def means(self) -> np.ndarray:
        """Each row's prior mean."""
        return self._means

    def _learn_variances(self, pull: np.ndarray, precision: np.ndarray, prior: np.ndarray) -> None:
        """MacKay's rule, on each coefficient's evidence given all the others."""
        design, least = self._design, self._explaining(_LEAST_SHARE * prior)
        for _ in range(_VARIANCE_ROUNDS):
            posterior = self._variance / (1 + self._variance * precision)
            squares = np.add.reduceat(np.square(posterior * pull), design.starts)
            counts = np.add.reduceat(posterior * precision, design.starts)
            pooled = squares.sum(axis=0) / (counts.sum(axis=0) + _ZEROS)
            variance = (squares + _POOLING * pooled) / (counts + _POOLING)
            self._variance = np.maximum(variance, least).repeat(design.widths, axis=0)

    def _solve(self, gradient: np.ndarray, weight: np.ndarray, posterior: np.ndarray) -> None:
        """Conjugate gradients, with the coefficients' `posterior` variances as preconditioner."""
        design, ridge = self._design, 1 / (self._variance + 1e-20)
        residual, total = gradient - ridge * self._coefficients, np.einsum("ik->k", weight) + 1e-20
        direction, last = np.zeros_like(residual), np.ones_like(total)
        for count in range(self._n_steps):
            scaled = residual * posterior
            decrement = column_dots(residual, scaled)
            direction, last = scaled + direction * (decrement / last), decrement + 1e-20
            moved = design.times(direction)
            resisted = weight * (moved - column_dots(weight, moved) / total)
            curvature = column_dots(resisted, moved).clip(0) + column_dots(
                ridge * direction, direction
            )
            length = decrement / (curvature + 1e-20)
            self._coefficients = self._coefficients + length * direction
            self._fitted = self._fitted + length * moved
            if count + 1 < self._n_steps:
                residual -= length * (design.transposed_times(resisted) + ridge * direction)

    def learn(self, force: np.ndarray, weight: np.ndarray, prior: np.ndarray, step: float) -> float:
        """Take in the evidence's gradient and precision in the prior means.

        Those move by the share `step` of the way. Return the nats that were left to gain.
        """
        design, weight = self._design, weight.astype(self._dtype, copy=False)
        pull = force.astype(self._dtype, copy=False) + weight * self._means
        total = np.einsum("ik->k", weight) + 1e-20

        def unexplained() -> np.ndarray:
            # Comparisons do not fix the level of all rows, so it is fitted and then left out.
            left = pull - weight * self._fitted
            left -= weight * (np.einsum("ik->k", left) / total)
            return left

        gradient = design.transposed_times(unexplained())
        precision = design.squares_transposed_times(weight)
        self._learn_variances(gradient + precision * self._coefficients, precision, prior)
        posterior = self._variance / (1 + self._variance * precision)
        self._solve(gradient, weight, posterior)

        variance = design.squares_times(posterior)
        variance /= 1 - np.minimum(variance * weight, _MOST_LEVERAGE)
        variance = np.minimum(variance, design.squares_times(self._variance), out=variance)
        self.mean_variance = np.einsum("ik->k", variance) / len(variance)
        change = self._fitted - variance * unexplained() - self._means
        self._means = self._means + float(step) * change
        return float(np.einsum("ik,ik,ik->", weight, change, change)) / 2
