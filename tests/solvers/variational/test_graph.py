"""The slow modes of the graph of comparisons, against dense eigenproblems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from sklearn_compfact._engine.threads import serial_blas
from sklearn_compfact._solvers.variational.shared import graph


def laplacian_of(first, second, n_items):
    weights = sparse.coo_array((np.ones(len(first)), (first, second)), (n_items, n_items)).toarray()
    return np.diag((weights + weights.T).sum(axis=1)) - weights - weights.T


@serial_blas()
def directions_of(laplacian):
    return graph.directions(sparse.csr_array(laplacian), len(laplacian), True, np.eye(0))


@pytest.mark.parametrize("n_items", [5, 32])
def test_a_small_graphs_trend_is_its_squared_pseudoinverse(n_items):
    first = np.repeat(np.arange(n_items - 1), np.random.default_rng(0).integers(1, 5, n_items - 1))
    laplacian = laplacian_of(first, first + 1, n_items)
    basis, trend, _ = directions_of(laplacian)
    assert_allclose(basis @ basis.T, np.eye(n_items) - 1 / n_items, atol=1e-10)
    values, vectors = np.linalg.eigh(laplacian / np.median(np.diag(laplacian)))
    shares = (values[1:] ** -2 - 0.4**-2).clip(0)
    expected = vectors[:, 1:] * shares @ vectors[:, 1:].T * n_items / shares.sum()
    assert_allclose(basis * trend @ basis.T, expected, atol=1e-8)


@pytest.mark.parametrize("schedule", ["ladder", "leagues", "random"])
def test_a_large_graphs_basis_holds_its_slow_modes(schedule):
    rng, n = np.random.default_rng(0), 300
    first, other = rng.integers(n, size=(2, 6000))
    second = {
        "ladder": (first + 1 + other % 3).clip(max=n - 1),
        "leagues": np.where(rng.random(6000) < 0.02, other, first // 50 * 50 + other % 50),
        "random": other,
    }[schedule]
    laplacian = laplacian_of(first, second, n)
    basis = directions_of(laplacian).basis
    values, vectors = linalg.eigh(laplacian, np.diag(np.diag(laplacian)))
    n_slow = np.sum(values[1:] < 0.4)
    assert (n_slow == 0) == (schedule == "random")
    assert basis.shape[1] == min(n_slow, 32)
    assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-10)
    slowest = vectors[:, 1 : 1 + min(n_slow, 16)]
    slowest = slowest - slowest.mean(axis=0)
    held = np.linalg.norm(basis.T @ slowest, axis=0) / np.linalg.norm(slowest, axis=0)
    assert (held > 0.999).all()
