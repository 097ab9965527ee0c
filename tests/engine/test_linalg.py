import numpy as np
import pytest
import reference
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_compfact._engine import linalg, simd
from sklearn_compfact._likelihoods.links import LINKS
from sklearn_compfact._observations.connection import item_groups
from sklearn_compfact._observations.grouping import lay_out_pairs
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact._solvers.contract import Settings
from sklearn_compfact._solvers.point.objective import Objective
from sklearn_compfact._tables import hashing


def problem(link, dtype, rank, scale, size=600):
    rng = np.random.default_rng(rank)
    X = reference.draw_votes(np.zeros((7, 9)), size, rng)
    y, weight = rng.choice([0, 0.3, 0.5, 1], size), rng.uniform(0.1, 3, size)
    data = lay_out_pairs(read_rows(X, y, weight), dtype, ordered=True)
    objective = Objective(data, Settings(rank, LINKS[link], True, True, 1, None, 0), rank)
    return objective, (scale * rng.normal(size=objective.size)).astype(dtype), (X, y, weight)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 3e-5), (np.float64, 1e-9)])
@pytest.mark.parametrize("rank", [0, 3, 20, 40])
@pytest.mark.parametrize("scale", [0.01, 1, 12])
def test_loss_and_gradient_match_numpy(link, dtype, tol, rank, scale):
    objective, point, given = problem(link, dtype, rank, scale)
    value, slope = objective(point, 0.7)
    expected = reference.objective(*objective.parts(point.astype(float)), *given, link, 0.7)
    assert_allclose(value, expected[0], rtol=tol)
    assert_allclose(slope, expected[1], atol=tol * np.abs(expected[1]).max())


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("scale", [0.1, 1, 10, 100])
def test_gradient_matches_finite_differences(link, scale):
    objective, point, _ = problem(link, np.float64, 2, scale)
    slope = objective(point, 0.3)[1]
    steps = 1e-5 * np.eye(len(point))
    numeric = [(objective(point + h, 0.3)[0] - objective(point - h, 0.3)[0]) / 2e-5 for h in steps]
    assert_allclose(slope, numeric, atol=1e-5 * np.abs(slope).max())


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


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("ordered", [False, True])
def test_grouping_keeps_every_win_in_canonical_order(seed, ordered):
    rng = np.random.default_rng(seed)
    X = reference.draw_votes(np.zeros((6, [3, 70, 5000][seed % 3])), 4000, rng)
    table = read_rows(X, rng.random(len(X)), rng.uniform(0.5, 2, len(X)))
    data = lay_out_pairs(table, np.float64, ordered)
    user = np.repeat(np.arange(data.n_users), np.diff(data.row_start))
    first, second = data.cell_item[data.row_cells()].T
    keys = list(zip(user, first, second, strict=True))
    assert keys == sorted(set(keys))
    assert ordered or (first < second).all()

    def wins(user, first, second, mass):
        winner = np.tile(user, 2) * data.n_items + np.append(first, second)
        return coo_array((mass.T.ravel(), (winner, np.append(second, first)))).tocsr()

    mass = table.weight[:, None] * np.column_stack([table.outcome, 1 - table.outcome])
    given = wins(table.user, table.first, table.second, mass)
    assert abs(given - wins(user, first, second, data.mass.reshape(-1, 2))).max() < 1e-10


def test_cells_are_sorted_in_a_catalogue_of_many_bitmap_levels():
    items = np.random.default_rng(0).permutation(600_000).reshape(-1, 2)
    data = lay_out_pairs(read_rows(np.column_stack([items[:, 0] % 2, items])), np.float32)
    expected = [np.sort(items[items[:, 0] % 2 == user], axis=None) for user in (0, 1)]
    assert_array_equal(data.cell_item, np.concatenate(expected))


@pytest.mark.parametrize("spread", [10, 10**5, 2**63])
@pytest.mark.parametrize("size", [1, 1000, 300_000])
def test_factorize_and_find(spread, size):
    keys = np.random.default_rng(0).integers(-spread, spread, size=(size, 2))[::-1, 1]
    distinct, codes = hashing.factorize(keys)
    assert_array_equal(distinct[codes], keys)
    assert_array_equal(np.sort(distinct), np.unique(keys))
    others = np.array([-(2**63), 2**63 - 1, 3, keys[0]])
    found = hashing.find(hashing.build_table(distinct), others)
    assert_array_equal(found >= 0, np.isin(others, keys))


@pytest.mark.parametrize("seed", range(5))
def test_item_groups_match_scipy(seed):
    first, second = np.random.default_rng(seed).integers(
        60, size=(2, 20 + 40 * seed), dtype=np.int32
    )
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(60, 60))
    labels, expected = item_groups(60, first, second), connected_components(graph)[1]
    assert_array_equal(labels[:, None] == labels, expected[:, None] == expected)
