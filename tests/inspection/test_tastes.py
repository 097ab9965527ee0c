import numpy as np
import pytest
from reference import draw_votes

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
