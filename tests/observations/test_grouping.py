"""Rows sorted by user, and items grouped by the comparisons that connect them."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_compfact._observations.connection import item_groups
from sklearn_compfact._observations.grouping import lay_out_pairs
from sklearn_compfact._observations.reading import read_rows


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


@pytest.mark.parametrize("seed", range(5))
def test_item_groups_match_scipy(seed):
    first, second = np.random.default_rng(seed).integers(
        60, size=(2, 20 + 40 * seed), dtype=np.int32
    )
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(60, 60))
    labels, expected = item_groups(60, first, second), connected_components(graph)[1]
    assert_array_equal(labels[:, None] == labels, expected[:, None] == expected)
