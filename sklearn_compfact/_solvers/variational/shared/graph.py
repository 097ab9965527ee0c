"""The directions in which the schedule of comparisons ties the shared scores together.

See "The shared scores" in docs/model.md.
"""

from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from ...._typing import Matrix

# Up to this many items, the basis holds every direction. Beyond, this many of the slowest.
_MOST_MODES = 32
# A mode is slow below this eigenvalue of the normalised Laplacian, whose mean eigenvalue is 1.
_SLOW = 0.4
# A long tail of rare items holds thousands of mildly slow modes, which the prior pins anyway. So
# modes are sought only if the slowest is below this number over the number of items.
_WORTH_SEEKING = 400
# Rows enough to show the graph's shape: in all, and for each item.
_SAMPLE_ROWS, _SAMPLE_DEGREE = 200_000, 20
# The search for slow modes stops after this many multiplications, which take a few seconds.
_MOST_WORK = 1e10
# Past this many items, even the first look for slow modes would cost as much as several sweeps.
MOST_GRAPH_ITEMS = 200_000


class Directions(NamedTuple):
    """Orthonormal directions among the members: some among the items, then each covariate."""

    basis: np.ndarray  # (n_members, n_directions)
    trend: np.ndarray  # (n_directions,): each one's share of the trend's prior variance
    explained: np.ndarray  # (n_covariates,): whether items and earlier covariates fully explain it


def no_directions(n_items: int) -> Directions:
    return Directions(np.zeros((n_items, 0)), np.zeros(0), np.zeros(0, bool))


def sample_stride(n_rows: int, n_items: int) -> int:
    return max(n_rows // max(_SAMPLE_ROWS, _SAMPLE_DEGREE * n_items), 1)


def _filtered(matrix: Matrix, block: np.ndarray, cut: float) -> tuple[np.ndarray, int]:
    """Apply a Chebyshev polynomial that is small from `cut` to 2, and about 1,000 at 0."""
    degree = min(ceil(5.5 / sqrt(cut)), max(int(_MOST_WORK / 4 / matrix.nnz / block.shape[1]), 1))
    shifted = (matrix - (1 + cut / 2) * sparse.eye_array(len(block))) / (1 - cut / 2)
    last, block = block, shifted @ block
    for _ in range(degree):
        last, block = block, 2 * (shifted @ block) - last
    return block, degree


def _slow_modes(laplacian: sparse.csr_array) -> np.ndarray:
    """The slow eigenvectors of the random walk on the graph, by subspace iteration."""
    n_items, degree = laplacian.shape[0], np.maximum(laplacian.diagonal(), 1e-30)
    root = sparse.diags_array(degree**-0.5 * (degree > 1e-30))
    matrix = (root @ laplacian @ root).tocsr()
    # The level of each connected group has no evidence, and is left out.
    group = connected_components(laplacian, directed=False)[1]
    levels = sparse.csr_array(
        (np.sqrt(degree / np.bincount(group, degree)[group]), group, np.arange(n_items + 1))
    )
    rng, work, probing = np.random.default_rng(0), 0.0, True
    block, values = rng.normal(size=(n_items, 1)), np.array([_SLOW])
    while work < _MOST_WORK:
        last = values
        block, n_steps = _filtered(matrix, block, min(max(values[-1], 1e-8), _SLOW))
        work += n_steps * matrix.nnz * block.shape[1]
        block, sizes, _ = np.linalg.svd(block - levels @ (levels.T @ block), full_matrices=False)
        block = block[:, sizes > 1e-9 * sizes[0]]
        values, turn = np.linalg.eigh(block.T @ (matrix @ block))
        block = block @ turn
        if not len(values) or values[0] > _SLOW:
            break
        if probing and values[0] < _WORTH_SEEKING / n_items:
            block, values = rng.normal(size=(n_items, _MOST_MODES)), np.array([_SLOW])
            probing = False
        elif len(last) == len(values) and (values > 0.9 * last)[: len(values) // 2 + 1].all():
            break
    return root @ block[:, : 0 if probing else np.sum(values < _SLOW)]


def _item_part(laplacian: sparse.csr_array, cross: np.ndarray) -> np.ndarray:
    """The scores that best mimic each covariate. Moving both at once changes few margins."""
    jacobi = sparse.diags_array(1 / np.maximum(laplacian.diagonal(), 1e-30))
    parts = np.zeros_like(cross)
    for k in range(cross.shape[1]):
        parts[:, k] = cg(laplacian, cross[:, k], rtol=1e-7, maxiter=200, M=jacobi)[0]
    return parts


def _explained(gram: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Eliminate the covariates in turn from `left`, what the items leave of their `gram`."""
    explained = np.zeros(len(gram), bool)
    for k in range(len(gram)):
        explained[k] = left[k, k] <= 1e-8 * gram[k, k]
        if not explained[k]:
            left = left - np.outer(left[k], left[k]) / left[k, k]
    return explained


def directions(
    design: sparse.csr_array, n_items: int, item_bias: bool, transform: np.ndarray
) -> Directions:
    """The directions in which the shared scores take a joint step, and have a wider prior."""
    n_covariates, laplacian = design.shape[0] - n_items, design[:n_items, :n_items]
    cross, gram = design[:n_items, n_items:].toarray(), design[n_items:, n_items:].toarray()
    mimics = _item_part(laplacian, cross) * item_bias
    modes, trend = np.zeros((n_items, 0)), np.zeros(0)
    if item_bias:
        if n_items <= _MOST_MODES:
            modes = np.eye(n_items)
        else:
            slow = _slow_modes(laplacian) if n_items <= MOST_GRAPH_ITEMS else modes
            modes = np.hstack([slow, mimics])
            modes /= np.linalg.norm(modes, axis=0) + 1e-30
        modes, sizes, _ = np.linalg.svd(modes - modes.mean(axis=0), full_matrices=False)
        modes = modes[:, sizes > 1e-6]
        values, turn = np.linalg.eigh(modes.T @ (laplacian @ modes))
        modes, values = modes @ turn, values / (np.median(laplacian.diagonal()) + 1e-30)
        trend = np.where(values > 1e-12, np.maximum(values, 1e-12) ** -2 - _SLOW**-2, 0).clip(0)
    basis = linalg.block_diag(modes, np.eye(n_covariates))
    trend = np.append(trend * n_items / (trend.sum() + 1e-30), np.zeros(n_covariates))
    # Undo the covariates' mixing, so that it is the user's own columns that are named.
    back = np.linalg.inv(transform / np.diag(transform)[:, None])
    own_gram, left = (back.T @ part @ back for part in (gram, gram - cross.T @ mimics))
    return Directions(basis, trend, _explained(own_gram, left))
