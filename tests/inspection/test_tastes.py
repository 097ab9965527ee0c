import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import draw_votes, planted_utilities

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.inspection import taste_deviation


def test_contrarians_deviate_most():
    rng = np.random.default_rng(0)
    utilities = np.where(np.arange(30)[:, None] < 3, -1, 1) * np.linspace(-2, 2, 8)
    result = taste_deviation(
        PairwiseMatrixFactorization(random_state=0).fit(draw_votes(utilities, 3000, rng))
    )
    assert set(result["user"][:3]) == {0, 1, 2}
    assert result["deviation"][0] == pytest.approx(1.8 * utilities[0].std(), rel=0.3)
    assert result["n_comparisons"].sum() == 3000


def test_taste_deviation_is_the_spread_of_the_difference_in_utility():
    rng = np.random.default_rng(0)
    utilities = planted_utilities(60, 12, 2, rng, scale=0.5) * rng.normal(1, 0.5, (60, 1))
    utilities += rng.uniform(0, 1.5, (60, 1)) * rng.normal(size=(60, 12))
    model = PairwiseMatrixFactorization(random_state=0).fit(draw_votes(utilities, 12_000, rng))
    result = taste_deviation(model)
    gaps = model.predict_utility(result["user"][:, None], range(12)) - model.item_bias_
    assert_allclose(result["deviation"], gaps.std(axis=1), atol=1e-3)
    truth = (utilities - utilities.mean(axis=0)).std(axis=1)[result["user"]]
    assert np.corrcoef(result["deviation"], truth)[0, 1] > 0.85
