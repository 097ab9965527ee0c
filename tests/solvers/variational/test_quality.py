"""The default solver against planted truths and against choix."""

import warnings

import choix
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import draw_votes, log_loss, planted_utilities, ranked_pairs
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.datasets import make_comparisons


def fit(X, y=None, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(X, y)


@pytest.mark.parametrize("rank", [0, 1, 3, 6])
def test_finds_the_planted_rank(rank):
    X, y = make_comparisons(400, 80, rank, 40_000, bias_scale=0.7, random_state=rank)
    assert fit(X, y).rank_ == rank


@pytest.mark.slow
def test_a_rank_above_one_vector_of_factors():
    X, y = make_comparisons(300, 60, 17, 90_000, scale=3, random_state=0)
    assert fit(X, y, n_components=24).rank_ == 17


def test_probabilities_are_calibrated():
    X, y = make_comparisons(1000, 200, 3, 130_000, bias_scale=0.5, random_state=0)
    p = fit(X[:30_000], y[:30_000]).predict_proba(X[30_000:])[:, 1]
    bins = (p * 10).astype(int)
    assert_allclose(np.bincount(bins, y[30_000:] - p) / np.bincount(bins), 0, atol=0.03)


def test_standard_deviations_match_the_errors(model, planted):
    truth = planted.truth.user_factors @ planted.truth.item_factors.T + planted.truth.item_bias
    mean, std = model.predict_utility(*np.ogrid[:150, :30], return_std=True)
    error = mean - truth - (mean - truth).mean(axis=1, keepdims=True)
    assert np.sqrt(np.mean((error / std) ** 2)) == pytest.approx(1, abs=0.2)
    assert model.predict_utility(-1, 0, return_std=True)[1] > std[:, 0].max()


@pytest.mark.parametrize(
    ("n_users", "n_items", "rank", "size", "shared"),
    [
        (300, 10, 2, 9000, 1),
        (3000, 50, 2, 9000, 1),
        (1, 40, 2, 1500, 1),
        (200, 100, 0, 10_000, 0),
        (20, 15, 0, 200, 0),
        (8000, 50, 2, 8000, 1),
        (5, 300, 3, 20_000, 1),
        (100, 2, 1, 2000, 1),
    ],
)
def test_never_worse_than_one_global_ranking(n_users, n_items, rank, size, shared):
    rng = np.random.default_rng(0)
    utilities = planted_utilities(n_users, n_items, rank, rng, shared)
    train, test = draw_votes(utilities, size, rng), draw_votes(utilities, 20_000, rng)
    assert log_loss(fit(train), test) < log_loss(fit(train, n_components=0), test) + 0.005


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The items fall")
def test_tiny_and_one_sided_tables_converge_to_where_a_tight_tolerance_ends():
    rng = np.random.default_rng(0)
    for seed in range(150):
        sizes = rng.choice([1, 3, 10, 40]), rng.choice([2, 5, 30]), 2, rng.choice([3, 30, 1000])
        X, y = make_comparisons(*sizes, scale=rng.choice([0, 1, 50]), random_state=seed)
        model, weight = PairwiseMatrixFactorization(random_state=0), rng.choice([1, 3, 100])
        chances, objective = model.fit(X, y, weight).predict_proba(X), model.loss_curve_[-1]
        # Where no vote goes against one order, the scale creeps on and the objective rises.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(tol=1e-5, max_iter=model.n_iter_ + 60).fit(X, y, weight)
        assert objective < 1.01 * model.loss_curve_[-1] + 0.001, seed
        assert np.abs(model.predict_proba(X) - chances).mean() < 0.03, seed


def test_pairs_from_rankings_are_not_counted_as_independent():
    rng = np.random.default_rng(0)
    clean = planted_utilities(400, 60, 2, rng, shared=0.5)
    utilities = clean + rng.normal(size=clean.shape)
    items = rng.permuted(np.tile(np.arange(60), (400, 1)), axis=1)
    train, test = ranked_pairs(utilities, items[:, :20]), ranked_pairs(utilities, items[:, 20:26])
    model = fit(train)
    margin = model.decision_function(test)
    best = min(-np.log(expit(margin * factor)).mean() for factor in np.geomspace(0.2, 5, 30))
    assert model.rank_ == 2
    assert log_loss(model, test) < best + 0.005
    assert log_loss(model, test) < log_loss(fit(train, n_components=0), test) - 0.03
    assert model.score(train) > 0.99


@pytest.mark.parametrize(
    ("params", "tol"),
    [
        ({}, 0.03),
        ({"solver": "lbfgs", "alpha": 0, "dtype": np.float64}, 1e-6),
        ({"solver": "pgd", "alpha": 0, "dtype": np.float64}, 1e-5),
    ],
)
def test_one_global_ranking_agrees_with_choix(params, tol):
    rng = np.random.default_rng(0)
    X = draw_votes(planted_utilities(50, 20, 1, rng), 20_000, rng)
    expected = choix.ilsr_pairwise(20, X[:, 1:].tolist(), tol=1e-12)
    model = fit(X, n_components=0, **params)
    assert_allclose(model.item_bias_, expected - expected.mean(), atol=tol)
    assert np.ptp(model.predict_preference(np.arange(-1, 50), 3, 4)) == 0


def test_the_ridge_agrees_with_choix():
    rng = np.random.default_rng(0)
    X = draw_votes(planted_utilities(5, 12, 0, rng), 80, rng)
    model = fit(X, n_components=0, solver="lbfgs", alpha=3.0, dtype=np.float64, tol=1e-14)
    expected = choix.opt_pairwise(12, X[:, 1:].tolist(), alpha=1.5, tol=1e-10)
    assert_allclose(model.item_bias_, expected, atol=1e-5)


def test_automatic_ridge_is_near_the_best(planted):
    def loss(alpha):
        model = fit(planted.X, planted.y, n_components=4, solver="lbfgs", alpha=alpha)
        return log_loss(model, planted.X_test, planted.y_test)

    assert loss("auto") < min(map(loss, np.geomspace(0.5, 30, 8))) + 0.005
