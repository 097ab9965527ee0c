"""A point solver that reports convergence is at a minimum, and one that is not says why."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact._solvers.point.objective import Objective
from sklearn_compfact.datasets import make_comparisons
from sklearn_compfact.metrics import pairwise_log_loss

X, Y = make_comparisons(20, 10, 2, 1000, random_state=0)


def fit(**params):
    return PairwiseMatrixFactorization(2, alpha=1.0, random_state=0, **params).fit(X, Y)


@pytest.mark.filterwarnings("ignore:The items fall")
@pytest.mark.parametrize("solver", ["lbfgs", "pgd"])
@pytest.mark.parametrize("seed", range(8))
def test_one_ranking_reaches_the_minimum_that_scipy_finds(solver, seed):
    rng = np.random.default_rng(seed)
    n_items, alpha = rng.integers(3, 30), 10 ** rng.uniform(-1, 1)
    first = rng.integers(n_items, size=400)
    second = (first + rng.integers(1, rng.choice([2, n_items]), size=400)) % n_items
    y, weight = rng.random(400) < 0.7, rng.lognormal(0, rng.uniform(0, 2), 400)

    def objective(scores):
        margin = (scores[first] - scores[second]) * (2 * y - 1)
        return (weight @ np.logaddexp(0, -margin) + alpha / 2 * scores @ scores) / weight.sum()

    model = PairwiseMatrixFactorization(0, solver=solver, alpha=alpha)
    model.fit(np.column_stack([0 * first, first, second]), y, weight)
    best = minimize(objective, np.zeros(n_items)).fun
    assert objective(model.item_bias_) == pytest.approx(best, abs=2e-4)


@pytest.mark.parametrize("project", [True, False])
@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_a_diverging_descent_returns_its_best_state(rate, project):
    with pytest.warns(ConvergenceWarning, match="diverged.*too large"):
        model = fit(solver="pgd", learning_rate=rate, project=project, max_iter=50)
    assert pairwise_log_loss(Y, model.predict_proba(X)) < np.log(2)


@pytest.mark.parametrize(("rate", "message"), [(1e-3, "max_iter"), (1e-20, "stalled.*too small")])
def test_a_tiny_step_is_not_convergence(rate, message):
    with pytest.warns(ConvergenceWarning, match=message):
        fit(solver="pgd", learning_rate=rate, max_iter=50, fit_item_bias=False, project=False)


@pytest.mark.parametrize("solver", ["lbfgs", "pgd"])
def test_a_stall_is_reported(solver, monkeypatch):
    evaluate = Objective.__call__

    def uphill(self, point, alpha):
        value, slope = evaluate(self, point, alpha)
        return value, -slope

    monkeypatch.setattr(Objective, "__call__", uphill)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = fit(solver=solver)
    assert pairwise_log_loss(Y, model.predict_proba(X)) < np.log(2)
