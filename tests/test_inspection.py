import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_votes, planted_utilities

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV
from sklearn_compfact.inspection import leaderboard, taste_deviation

ESTIMATOR = PairwiseMatrixFactorization(random_state=0)


def width(*args, **options):
    board = leaderboard(*args, n_resamples=60, random_state=0, **options)
    return np.mean(board["upper"] - board["lower"])


@pytest.fixture(scope="module")
def votes():
    rng = np.random.default_rng(0)
    return draw_votes(planted_utilities(40, 8, 1, rng), 3000, rng)


def test_intervals_cover_the_population_scores():
    covered = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        truth = rng.normal(size=10)
        X = draw_votes(truth + planted_utilities(50, 10, 2, rng, shared=0, scale=0.7), 2500, rng)
        board = leaderboard(ESTIMATOR, X, n_resamples=30, random_state=seed)
        truth = (truth - truth.mean())[board["item"]]
        covered.append((board["lower"] < truth) & (truth < board["upper"]))
    assert 0.85 <= np.mean(covered) <= 0.95


@pytest.mark.parametrize("rank", [0, 10])
def test_copying_each_judges_rows_barely_narrows_intervals(votes, rank):
    estimator = PairwiseMatrixFactorization(rank, random_state=0)
    assert width(estimator, votes.repeat(10, axis=0)) > 0.85 * width(estimator, votes)


def test_resampling_single_votes_misses_how_judges_differ(votes):
    estimator = PairwiseMatrixFactorization(0)
    assert width(estimator, votes, groups=np.arange(len(votes))) < 0.7 * width(estimator, votes)
    assert width(estimator, votes, groups=votes[:, 0] + 7) == width(estimator, votes)


def test_the_board_is_sorted_and_independent_of_jobs(votes, capsys):
    board = leaderboard(ESTIMATOR, votes, n_resamples=20, random_state=0, verbose=1)
    assert "20/20" in capsys.readouterr().err
    assert not hasattr(ESTIMATOR, "items_")
    assert_allclose(
        board["score"],
        np.sort(PairwiseMatrixFactorization(random_state=0).fit(votes).item_bias_)[::-1],
    )
    assert_array_equal(
        board["lower"],
        leaderboard(ESTIMATOR, votes, n_resamples=20, random_state=0, n_jobs=2)["lower"],
    )


@pytest.mark.parametrize(
    "estimator",
    [PairwiseMatrixFactorization(1, solver="lbfgs"), PairwiseMatrixFactorizationCV(2, cv=2)],
)
def test_other_estimators_give_like_intervals(votes, estimator):
    assert width(estimator, votes) == pytest.approx(width(ESTIMATOR, votes), rel=0.25)


def test_an_item_that_one_judge_met_gets_the_widest_interval(votes):
    board = leaderboard(ESTIMATOR, np.vstack([votes, [(0, 99, 1)]]), n_resamples=20, random_state=0)
    assert board["item"][np.argmax(board["upper"] - board["lower"])] == 99


def test_what_a_leaderboard_refuses(votes):
    with pytest.raises(ValueError, match="only one user"):
        leaderboard(ESTIMATOR, votes * [0, 1, 1])
    with pytest.raises(ValueError, match="confidence"):
        leaderboard(ESTIMATOR, votes, confidence=90)
    with pytest.raises(ValueError, match="groups must have one id"):
        leaderboard(ESTIMATOR, votes, groups=[1, 2])


def test_contrarians_deviate_most():
    rng = np.random.default_rng(0)
    utilities = np.where(np.arange(30)[:, None] < 3, -1, 1) * np.linspace(-2, 2, 8)
    result = taste_deviation(
        PairwiseMatrixFactorization(random_state=0).fit(draw_votes(utilities, 3000, rng))
    )
    assert set(result["user"][:3]) == {0, 1, 2}
    assert result["deviation"][0] == pytest.approx(1.8 * utilities[0].std(), rel=0.3)
    assert result["n_comparisons"].sum() == 3000
