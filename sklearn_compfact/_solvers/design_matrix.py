"""FeatureRows as the regression multiplies by them: centred, and nearly uncorrelated."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._typing import Matrix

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


BothFeatures = tuple[FeatureRows | None, FeatureRows | None]  # the items', then the users'


class DesignMatrix:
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
