"""The point solvers' loss and gradient, against NumPy."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from sklearn_compfact._likelihoods.links import LINKS
from sklearn_compfact._observations.grouping import lay_out_pairs
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact._solvers.contract import Settings
from sklearn_compfact._solvers.point.objective import Objective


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
