import numpy as np
import pytest
import reference
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_compfact._data import hashing
from sklearn_compfact._data.comparisons import group_by_user, item_groups
from sklearn_compfact._data.table import read_table
from sklearn_compfact._likelihoods import links
from sklearn_compfact._parameters import LINKS
from sklearn_compfact._solvers.contract import Settings
from sklearn_compfact._solvers.point.objective import Objective


def problem(link, dtype, rank, scale, size=600):
    rng = np.random.default_rng(rank)
    X = reference.draw_votes(np.zeros((7, 9)), size, rng)
    y, weight = rng.choice([0, 0.3, 0.5, 1], size), rng.uniform(0.1, 3, size)
    data = group_by_user(read_table(X, y, weight), dtype, ordered=True)
    objective = Objective(data, Settings(rank, LINKS[link], True, True, 1, None, 0), rank)
    return objective, (scale * rng.normal(size=objective.size)).astype(dtype), (X, y, weight)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 3e-5), (np.float64, 1e-9)])
@pytest.mark.parametrize("rank", [0, 3, 20, 40])
@pytest.mark.parametrize("scale", [0.01, 1, 12])
def test_loss_and_gradient_match_numpy(link, dtype, tol, rank, scale):
    objective, point, rows = problem(link, dtype, rank, scale)
    value, slope = objective(point, 0.7)
    expected = reference.objective(*objective.parts(point.astype(float)), *rows, link, 0.7)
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


@njit
def blurred_logistic(margin, variance):
    return links._blurred_logistic(margin, variance, 0.8, 0.2)


@pytest.mark.parametrize("variance", [0.0, 0.5, 4.0, 100.0])
@pytest.mark.parametrize("margin", [0.0, 0.7, 3.0, 15.0])
def test_blurred_logistic_matches_quadrature(margin, variance):
    noise = special.ndtri((np.arange(200_000) + 0.5) / 200_000)
    z = margin + np.sqrt(variance) * noise
    loss, slope = reference.loss_and_slope(z, 0.8, "logistic")
    expected = loss.mean(), slope.mean(), np.mean(special.expit(z) * special.expit(-z))
    assert_allclose(blurred_logistic(margin, variance), expected, atol=4e-3)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("ordered", [False, True])
def test_grouping_keeps_every_win_in_canonical_order(seed, ordered):
    rng = np.random.default_rng(seed)
    X = reference.draw_votes(np.zeros((6, [3, 70, 5000][seed % 3])), 4000, rng)
    table = read_table(X, rng.random(len(X)), rng.uniform(0.5, 2, len(X)))
    data = group_by_user(table, np.float64, ordered)
    user = np.repeat(np.arange(data.n_users), np.diff(data.layout.row_start))
    first, second = data.layout.cell_item[data.row_cells()].T
    rows = list(zip(user, first, second, strict=True))
    assert rows == sorted(set(rows))
    assert ordered or (first < second).all()

    def wins(user, first, second, mass):
        rows = np.tile(user, 2) * data.n_items + np.append(first, second)
        return coo_array((mass.T.ravel(), (rows, np.append(second, first)))).tocsr()

    mass = table.weight[:, None] * np.column_stack([table.outcome, 1 - table.outcome])
    given = wins(table.user, table.first, table.second, mass)
    assert abs(given - wins(user, first, second, data.layout.mass.reshape(-1, 2))).max() < 1e-10


def test_cells_are_sorted_in_a_catalogue_of_many_bitmap_levels():
    items = np.random.default_rng(0).permutation(600_000).reshape(-1, 2)
    data = group_by_user(read_table(np.column_stack([items[:, 0] % 2, items])), np.float32)
    expected = [np.sort(items[items[:, 0] % 2 == user], axis=None) for user in (0, 1)]
    assert_array_equal(data.layout.cell_item, np.concatenate(expected))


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
