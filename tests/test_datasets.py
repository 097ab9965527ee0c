import numpy as np
import pytest

from sklearn_compfact.datasets import make_comparisons


def test_planted_data_follow_their_truth():
    X, p, truth = make_comparisons(
        bias_scale=1, skew=1, noiseless=True, return_truth=True, random_state=0
    )
    utilities = truth.user_factors @ truth.item_factors.T + truth.item_bias
    u, i, j = X.T
    assert (i != j).all()
    assert np.sum(u == 0) > 5 * np.sum(u == 199)
    np.testing.assert_allclose(np.log(p / (1 - p)), utilities[u, i] - utilities[u, j], atol=1e-6)
    y = make_comparisons(bias_scale=1, skew=1, random_state=0)[1]
    assert np.mean(y[p > 0.7] - p[p > 0.7]) == pytest.approx(0, abs=0.02)
