"""Sampled losers: the way in which they were drawn must not show in the answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import convert, load, metrics, save

APPEAL = np.linspace(-2, 2, 200)


@pytest.fixture(scope="module")
def clicks():
    """10,000 users click three times, on items with a chance in proportion to exp(appeal)."""
    chance = np.exp(APPEAL) / np.exp(APPEAL).sum()
    item = np.random.default_rng(0).choice(200, 30_000, p=chance)
    return pd.DataFrame({"user": np.arange(30_000) // 3, "item": item})


def rows(clicks, **options):
    return convert.from_interactions(clicks, n_negatives=4, random_state=0, **options).X


@pytest.mark.parametrize("popularity", [0, 0.5, 1])
@pytest.mark.parametrize("params", [{}, {"link": "probit"}, {"solver": "lbfgs", "alpha": 1}])
def test_scores_do_not_depend_on_how_losers_were_drawn(clicks, popularity, params):
    model = Model(0, **params).fit(rows(clicks, popularity=popularity))
    chance = model.predict_preference(0, np.arange(150, 200), np.arange(100, 150))
    assert chance.mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.025)
    assert np.corrcoef(model.item_bias_, APPEAL)[0, 1] > 0.97


def test_sampled_rows_are_predicted_as_they_were_drawn(clicks, tmp_path):
    X = rows(clicks, popularity=1)
    save(Model(0).fit(X), tmp_path / "model")
    model, plain = load(tmp_path / "model"), np.column_stack([X["user"], X["first"], X["second"]])
    assert metrics.pairwise_log_loss(None, model.predict_proba(X)) < np.log(2) + 1e-3
    assert_allclose(model.predict_proba(plain)[:, 1], model.predict_preference(*plain.T))
    X["sampled"][::2] = False
    assert_allclose(model.predict_proba(X)[::2], model.predict_proba(plain)[::2])
    best = model.recommend(-1, 20)
    assert best["item"].min() > 150
    assert_allclose(best["score"], model.predict_utility(-1, best["item"]), atol=1e-5)


def test_new_items_get_the_offset_that_their_features_predict(clicks):
    features = {"item": np.arange(202), "appeal": [*APPEAL, -1, 1]}
    model = Model(0, item_features=features).fit(rows(clicks, popularity=1))
    assert np.diff(model.predict_utility(0, [200, 201])) == pytest.approx(2, abs=0.25)
