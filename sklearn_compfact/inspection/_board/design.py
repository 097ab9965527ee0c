"""Products with the design matrix ``A`` of the pooled model, which is never formed.

Its row for a comparison has 1 at the first item, -1 at the second, and then the covariates.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._engine.compiler import kernel
from ..._typing import Matrix

# Rows at a time, so that NumPy's temporaries stay in the cache.
_BLOCK = 1 << 14


class Runs(NamedTuple):
    """Rows gathered by a label: run ``g`` is ``order[start[g]:start[g + 1]]``."""

    start: np.ndarray
    order: np.ndarray


def runs_of(label: np.ndarray, n_labels: int) -> Runs:
    rows = np.arange(len(label), dtype=np.int32)
    # Building a sparse matrix is a counting sort, several times faster than an argsort.
    matrix = csr_array((np.ones(len(rows), bool), (label, rows)), shape=(n_labels, len(rows)))
    return Runs(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32, copy=False))


class Design(NamedTuple):
    first: np.ndarray  # uint32
    second: np.ndarray
    delta: np.ndarray  # (n_rows, n_covariates), float64
    n_items: int

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray, delta: Matrix, n_items: int) -> Design:
        """With the types that the kernels are compiled for. `delta` may be None."""
        first, second = (np.require(side, np.int32, ["C", "W"]) for side in (first, second))
        delta = np.empty((len(first), 0)) if delta is None else np.require(delta, float, ["C", "W"])
        return cls(first.view(np.uint32), second.view(np.uint32), delta, n_items)

    @property
    def n_parameters(self) -> int:
        return self.n_items + self.delta.shape[1]

    def take(self, rows: np.ndarray | slice) -> Design:
        first, second, delta = (np.ascontiguousarray(part[rows]) for part in self[:3])
        return Design(first, second, delta, self.n_items)

    def margins(self, parameters: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(len(self.first)) if out is None else out
        _margins(self, parameters, out)
        return out

    def item_totals(self, values: np.ndarray) -> np.ndarray:
        """For each item, the sum of `values` over the rows that show it."""
        out = np.zeros(self.n_items)
        _add_totals(self, values, out)
        return out

    def products(self, slope: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``A' slope`` and ``A' diag(curvature) A``."""
        n, size = self.n_items, self.n_parameters
        vector, half = np.zeros(size), np.zeros((size, size))
        _add_rows(self, slope, curvature, vector, half)
        vector[n:] = slope @ self.delta
        for start in range(0, len(slope) if size > n else 0, _BLOCK):
            delta, part = self.delta[start : start + _BLOCK], curvature[start : start + _BLOCK]
            half[n:, n:] += np.multiply(delta.T, part / 2, order="C") @ delta
        matrix = half + half.T
        matrix[np.diag_indices(n)] -= matrix[:n, :n].sum(axis=1)
        return vector, matrix

    def run_products(
        self, runs: Runs, slope: np.ndarray, curvature: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """``Σ scale s s'`` over runs, for each one's ``s = A' slope``, and items' ``Σ scale n²``.

        ``n`` is the sum of `curvature` over the run's rows that show the item.
        """
        half, squares = np.zeros((self.n_parameters,) * 2), np.zeros(self.n_items)
        _add_runs(self, runs, slope, curvature, scale, half, squares)
        return half + half.T, squares


@kernel
def _margins(design: Design, parameters: np.ndarray, out: np.ndarray) -> None:
    first, second, delta, n_items = design
    coefficients = parameters[n_items:]
    for row in range(len(out)):
        margin = parameters[first[row]] - parameters[second[row]]
        for k in range(delta.shape[1]):
            margin += coefficients[k] * delta[row, k]
        out[row] = margin


@kernel
def _add_totals(design: Design, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(values)):
        i, j = design.first[row], design.second[row]
        out[i] += values[row]
        out[j] += values[row] * (i != j)


@kernel
def _add_rows(
    design: Design, slope: np.ndarray, curvature: np.ndarray, vector: np.ndarray, half: np.ndarray
) -> None:
    """All but the covariates' own block, and the items' diagonal, which follows from its row."""
    first, second, delta, n_items = design
    for row in range(len(slope)):
        i, j, bend = first[row], second[row], curvature[row]
        if i != j:
            vector[i] += slope[row]
            vector[j] -= slope[row]
            half[i, j] -= bend
            for k in range(delta.shape[1]):
                column = np.uint64(n_items + k)
                half[i, column] += bend * delta[row, k]
                half[j, column] -= bend * delta[row, k]


@kernel
def _add_runs(
    design: Design,
    runs: Runs,
    slope: np.ndarray,
    curvature: np.ndarray,
    scale: np.ndarray,
    half: np.ndarray,
    squares: np.ndarray,
) -> None:
    first, second, delta, n_items = design
    n_covariates, size = delta.shape[1], len(half)
    score, information = np.zeros(size), np.zeros(size)
    last_run, met = np.full(size, -1), np.empty(size + 1, np.uint32)
    for k in range(n_covariates):
        met[k] = n_items + k
    for run in range(len(scale)):
        n_met = n_covariates
        for row in runs.order[runs.start[run] : runs.start[run + 1]]:
            i, j = first[row], second[row]
            for item, sign in ((i, 1.0), (j, -1.0)):
                met[n_met] = item
                n_met += last_run[item] != run
                last_run[item] = run
                score[item] += sign * slope[row]
                information[item] += curvature[row] * (i != j)
            for k in range(n_covariates):
                score[n_items + k] += slope[row] * delta[row, k]
        for a in range(n_met):
            i = met[a]
            scaled = scale[run] * score[i]
            half[i, i] += scaled * score[i] / 2
            for b in range(a + 1, n_met):
                half[i, met[b]] += scaled * score[met[b]]
            if a >= n_covariates:
                squares[i] += scale[run] * information[i] ** 2
            score[i] = information[i] = 0
