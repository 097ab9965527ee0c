import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

from sklearn_compfact._engine import linalg, simd

INVERT, CHOLESKY, MULTIPLY, TRANSPOSED, DOTS = range(5)


@njit
def algebra(operation, left, right, out, n, shape, lanes):
    """Call a step, which Python cannot. All share one compilation."""
    if operation == INVERT:
        return linalg.invert_one_plus(left, n, shape[2])
    if operation == CHOLESKY:
        linalg.cholesky(left, n, shape[2])
    elif operation == MULTIPLY:
        linalg.multiply(left, (n, 1), right, shape, out)
    elif operation == TRANSPOSED:
        linalg.multiply(left, (1, n), right, shape, out)
    else:
        simd.store(out, 0, simd.dots(left, n, right, shape[0], lanes))
        simd.store(out, 1, simd.dots(left, n, simd.load(right, shape[0], lanes), 0, lanes))
    return 0.0


def call(operation, left, right=None, n=0, shape=(0, 0)):
    """Pad as the kernels do, and return the value, `left` and the output."""
    left, right = (
        simd.padded(np.pad(part, ((0, 3), (0, 0))), np.float32)
        for part in (left, left if right is None else right)
    )
    out = simd.aligned_zeros((shape[0] + 3, right.shape[1]), np.float32)
    shape, lanes = (*shape, right.shape[1] // simd.LANES), simd.lanes_of(np.empty(32))
    return algebra(operation, left, right, out, n or left.shape[1], shape, lanes), left, out


SIZES = [1, 2, 3, 15, 16, 17, 33, 70]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("rank", "scale"), [(2, 1.0), (200, 1.0), (200, 1e6)])
def test_invert_one_plus_matches_numpy(n, rank, scale):
    """At the largest scale, the determinant is past the range of a float."""
    root = np.random.default_rng(n).normal(size=(n, rank))
    matrix = scale * root @ root.T
    log_determinant, inverse, _ = call(INVERT, matrix, n=n)
    expected = np.linalg.inv(np.eye(n) + matrix)
    assert_allclose(inverse[:n, :n], expected, atol=1e-4 * expected.max())
    assert_allclose(log_determinant, np.linalg.slogdet(np.eye(n) + matrix)[1], rtol=1e-4)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("singular", [False, True])
def test_cholesky_matches_numpy(n, singular):
    root = np.random.default_rng(n).normal(size=(n, 200)) / 14
    root[n // 2] = root[0] if singular else root[n // 2]
    upper = np.triu(call(CHOLESKY, root @ root.T, n=n)[1][:n, :n])
    assert_allclose(upper.T @ upper, root @ root.T, atol=1e-5)
    if not singular:
        assert_allclose(upper.T, np.linalg.cholesky(root @ root.T), atol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 4, 7, 17])
@pytest.mark.parametrize(("n_terms", "n_columns"), [(1, 1), (2, 16), (5, 17), (33, 40)])
def test_multiply_matches_numpy(n_rows, n_terms, n_columns):
    rng, shape = np.random.default_rng(0), (n_rows, n_terms)
    left, right = rng.normal(size=shape), rng.normal(size=(n_terms, n_columns))
    for operation, given in (MULTIPLY, left), (TRANSPOSED, left.T):
        product = call(operation, given, right, shape=shape)[2]
        assert_allclose(product[:n_rows, :n_columns], left @ right, atol=1e-5)


@pytest.mark.parametrize(("start", "other"), [(1, 0), (16, 5), (3, 21)])
def test_dots_match_numpy(start, other):
    left, right = np.random.default_rng(0).normal(size=(2, 40, 27))
    found = call(DOTS, left, right, start, (other, 0))[2].ravel()[: 2 * simd.LANES]
    block = left[start:][: simd.LANES]
    expected = (block * right[other:][: simd.LANES]).sum(axis=1), block @ right[other]
    assert_allclose(found, np.concatenate(expected), atol=1e-5)
