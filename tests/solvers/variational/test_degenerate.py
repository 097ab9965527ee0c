"""The default solver on the smallest, the most lopsided and the widest tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import log_loss
from scipy.stats import spearmanr

from sklearn_compfact import PairwiseMatrixFactorization, convert


def fit(*rows, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(*rows)


@pytest.mark.parametrize("rank", ["auto", 0])
def test_one_row_counts_by_its_weight(rank):
    chances = [
        fit([(0, 1, 2)], None, [weight], n_components=rank).predict_preference(0, 1, 2)
        for weight in (1e-30, 1, 10, 1e12)
    ]
    assert chances[0] == pytest.approx(chances[1])
    assert 0.5 < chances[1] < chances[2] < 0.99 < chances[3] <= 1


def test_ties_alone_leave_everything_even(planted):
    model = fit(planted.X, np.full(len(planted.X), 0.5))
    assert model.rank_ == 0
    assert_allclose(model.predict_proba(planted.X_test), 0.5, atol=1e-3)


@pytest.mark.parametrize("weight", [1e-30, 1e12])
def test_one_extreme_weight_does_not_spoil_the_other_rows(planted, model, weight):
    weighed = fit(planted.X, planted.y, np.append(weight, np.ones(len(planted.X) - 1)))
    test = planted.X_test, planted.y_test
    assert log_loss(weighed, *test) < log_loss(model, *test) + 0.005


def test_each_of_two_separate_groups_is_learned(planted, model):
    with pytest.warns(UserWarning, match="2 groups"):
        both = fit(
            np.vstack([planted.X, planted.X + np.array([150, 30, 30])]), np.tile(planted.y, 2)
        )
    for X in (planted.X_test, planted.X_test + np.array([150, 30, 30])):
        assert (
            log_loss(both, X, planted.y_test)
            < log_loss(model, planted.X_test, planted.y_test) + 0.005
        )


@pytest.mark.parametrize("n_users", [1, 2, 4, 10, 20])
def test_few_users_on_a_ladder_of_a_thousand_items(n_users):
    rng, scores = np.random.default_rng(0), np.linspace(0, 50, 1000)
    first = rng.integers(995, size=20_000)
    second = first + rng.integers(1, 6, size=20_000)
    y = rng.logistic(size=20_000) < scores[first] - scores[second]
    model = fit(np.column_stack([rng.integers(n_users, size=20_000), first, second]), y)
    assert spearmanr(model.item_bias_, scores[model.items_]).statistic > 0.99
    assert np.ptp(model.item_bias_) == pytest.approx(50, rel=0.35)


@pytest.mark.slow
def test_one_ranking_of_a_thousand_items_keeps_its_order():
    order = np.random.default_rng(0).permutation(1000)
    X, y = convert.from_rankings({"user": 0 * order, "item": order, "rank": np.arange(1000) + 1})[
        :2
    ]
    assert spearmanr(-fit(X, y).item_bias_[order], np.arange(1000)).statistic > 0.999


@pytest.mark.parametrize(("n_users", "n_items"), [(2, 20), (5, 100)])
def test_an_order_that_a_few_users_share_is_a_newcomers_too(n_users, n_items):
    model = fit([(u, i, j) for u in range(n_users) for j in range(n_items) for i in range(j)])
    assert model.rank_ == 0
    assert model.predict_preference(-1, 0, n_items - 1) > 0.95


@pytest.mark.slow
def test_a_hundred_covariates(planted):
    rng = np.random.default_rng(0)
    delta, coefficients = rng.normal(size=(3000, 100)), rng.normal(0, 0.2, 100)
    X = pd.DataFrame(planted.X[:3000] % [20, 30, 30], columns=["user", "first", "second"])
    X = X.join(pd.DataFrame(delta).add_prefix("delta_"))
    model = fit(X, rng.logistic(size=3000) < delta @ coefficients)
    assert np.corrcoef(model.coef_, coefficients)[0, 1] > 0.93


def test_double_precision_gives_the_same_answers(planted, model):
    double = fit(planted.X, planted.y, dtype=np.float64)
    assert_allclose(double.predict_proba(planted.X), model.predict_proba(planted.X), atol=1e-3)
