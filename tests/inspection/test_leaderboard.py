from concurrent.futures import ThreadPoolExecutor

import choix
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_votes, planted_utilities
from scipy.special import expit
from threadpoolctl import threadpool_info

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, convert
from sklearn_compfact.inspection import leaderboard, win_probabilities

PERSONAL, GLOBAL = PairwiseMatrixFactorization(), PairwiseMatrixFactorization(0)
Z = 1.6449


def board(*args, **options):
    table = pd.DataFrame(leaderboard(*args, **options)).set_index("item").sort_index()
    return table.assign(width=table["upper"] - table["lower"])


def random_rows(rng, n_users, n_items, size):
    first = rng.integers(n_items, size=size)
    second = (first + rng.integers(1, n_items, size)) % n_items
    return np.column_stack([rng.integers(n_users, size=size), first, second])


def outcomes(rng, X, scores, extra=0):
    return 1.0 * (rng.logistic(size=len(X)) < scores[X[:, 1]] - scores[X[:, 2]] + extra)


@pytest.fixture(scope="module")
def votes():
    rng = np.random.default_rng(0)
    return draw_votes(planted_utilities(40, 8, 1, rng), 3000, rng)


@pytest.mark.parametrize("link", ["logistic", "probit"])
@pytest.mark.parametrize("n_ways", [0, 1, 2])
def test_scores_and_intervals_agree_with_statsmodels(link, n_ways):
    rng = np.random.default_rng(n_ways)
    X, prompt = random_rows(rng, 300, 6, 20_000), rng.integers(200, size=20_000)
    length = rng.normal(size=len(X)) + 0.3 * (X[:, 1] - X[:, 2])
    extra = 0.3 + 0.5 * length
    for group in (X[:, 0], prompt):
        taste = rng.normal(0, 0.7, (300, 6))
        extra = extra + taste[group, X[:, 1]] - taste[group, X[:, 2]]
    y = outcomes(rng, X, rng.normal(0, 0.5, 6), extra)
    frame = pd.DataFrame(X).set_axis(["u", "a", "b"], axis=1).assign(delta_length=1e4 * length)
    groups = [np.arange(len(X)), X[:, 0], np.column_stack([X[:, 0], prompt])][n_ways]
    estimator = PairwiseMatrixFactorization(0, link=link, fit_position_bias=True)
    ours = board(estimator, frame, y, groups=groups, anchor=0)

    design = np.column_stack([(np.eye(6)[X[:, 1]] - np.eye(6)[X[:, 2]])[:, 1:], length, y * 0 + 1])
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if n_ways else {}
    theirs = (sm.Probit if link == "probit" else sm.Logit)(y, design).fit(disp=0, **errors)
    assert_allclose(ours["score"][1:], theirs.params[:5], atol=2e-3)
    assert_allclose(ours["width"][1:], 2 * Z * theirs.bse[:5], rtol=0.03)
    assert ours.loc[0, ["score", "width"]].tolist() == [0, 0]


def test_tied_rankings_give_one_board_with_weights_and_without():
    rng = np.random.default_rng(0)
    items = rng.permuted(np.tile(np.arange(6), (300, 1)), axis=1)[:, :4].ravel()
    ranks = 1 + np.digitize(items + rng.normal(0, 2, len(items)), [1, 4])
    table = {"user": np.arange(300).repeat(4), "item": items, "rank": ranks}
    X, y, weight, _ = convert.from_rankings(table)
    assert_allclose(board(PERSONAL, X, y), board(PERSONAL, X, y, weight + 1e-9), atol=1e-5)


def test_rankings_agree_with_choix_and_cover_the_truth():
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        truth, size = rng.normal(size=10), 3 + seed % 4
        shown = np.argsort(rng.random((500, 10)))[:, :size]
        ranked = np.take_along_axis(
            shown, (-truth[shown] - rng.gumbel(size=shown.shape)).argsort(), 1
        )
        task = np.arange(500).repeat(size)
        rank = np.tile(np.arange(size) + 1, 500)
        table = {"user": task // 4 * (seed % 2), "item": ranked.ravel(), "rank": rank, "task": task}
        X, y, _, _ = convert.from_rankings(table, ranking="task")
        ours, truth = board(PERSONAL, X, y), truth - truth.mean()
        assert_allclose(ours["score"], choix.ilsr_rankings(10, ranked.tolist()), atol=0.05)
        assert_array_equal(ours["n_votes"], np.bincount(ranked.ravel()))
        covered.append((ours["lower"] < truth) & (truth < ours["upper"]))
    assert 0.83 < np.mean(covered) < 0.96
    with pytest.raises(ValueError, match='need link="logistic"'):
        leaderboard(PairwiseMatrixFactorization(link="probit"), X, y)


def ladder(rng):
    X = random_rows(rng, 300, 40, 4000)
    X[:, 2] = np.abs(X[:, 1] - rng.integers(1, 4, 4000))
    return X, np.linspace(-3, 3, 40)


def sparse(rng):
    return random_rows(rng, 300, 60, 400), rng.normal(size=60)


def uneven(rng):
    X = random_rows(rng, 300, 15, 3000)
    X[:, 0] = rng.zipf(1.5, 3000)
    return X, rng.normal(size=15)


@pytest.mark.parametrize("design", [ladder, sparse, uneven])
def test_intervals_and_ranks_cover_the_truth_without_shrinking_it(design):
    rng, covered, ranked, slopes = np.random.default_rng(0), [], [], []
    for _ in range(40):
        X, truth = design(rng)
        ours, truth = board(PERSONAL, X, outcomes(rng, X, truth)), truth - truth.mean()
        covered.append((ours["lower"] < truth) & (truth < ours["upper"]))
        rank = (-truth).argsort().argsort() + 1
        ranked.append((ours["best_rank"] <= rank) & (rank <= ours["worst_rank"]))
        slopes.append(ours["score"] @ truth / (truth @ truth))
    assert 0.86 < np.mean(covered) < 0.97
    assert np.mean(ranked) > 0.9
    assert np.mean(slopes) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("n_users", [3, 8, 50])
def test_intervals_cover_the_share_of_people_when_tastes_differ(n_users):
    rng, covered = np.random.default_rng(0), []
    # With normal tastes and noise, the population's probit scores are known exactly.
    estimator = PairwiseMatrixFactorization(link="probit")
    for _ in range(50):
        truth, X = rng.normal(0, 0.6, 10), random_rows(rng, n_users, 10, 2500)
        utility = truth + rng.normal(0, 0.5, (n_users, 10))
        y = rng.normal(size=len(X)) < utility[X[:, 0], X[:, 1]] - utility[X[:, 0], X[:, 2]]
        ours, truth = board(estimator, X, y), (truth - truth.mean()) / np.sqrt(1.5)
        covered.append((ours["lower"] < truth) & (truth < ours["upper"]))
    assert 0.85 < np.mean(covered) < 0.95


@pytest.mark.parametrize("groups", [False, True])
def test_counted_votes_are_the_votes_one_by_one(groups):
    rng = np.random.default_rng(0)
    X = random_rows(rng, 1, 5, 120_000)
    y = np.where(rng.random(len(X)) < 0.3, 0.5, outcomes(rng, X, rng.normal(size=5)))
    rows, counts = np.unique(np.column_stack([X, 2 * y]).astype(int), axis=0, return_counts=True)
    options = {"groups": np.arange(len(rows))} if groups else {}
    counted = board(PERSONAL, rows[:, :3], rows[:, 3] / 2, counts, **options)
    pd.testing.assert_frame_equal(counted, board(PERSONAL, X, y), rtol=1e-3)
    assert_array_equal(counted["n_votes"], np.bincount(X[:, 1:].ravel()))
    assert_array_equal(counted["best_rank"], counted["worst_rank"])

    table = pd.DataFrame(rows, columns=["user", "first", "second", "winner"]).assign(n=counts)
    table["winner"] = np.array(["second", "tie", "first"])[table["winner"]]
    *split, halves = convert.from_outcomes(table, weight="n", binary=True, random_state=0)
    ratio = board(GLOBAL, *split, groups=halves)["width"] / counted["width"]
    assert ratio.between(1, 1.3).all()


def test_a_long_table_agrees_with_choix():
    rng = np.random.default_rng(0)
    X = random_rows(rng, 50_000, 30, 120_000)
    y = outcomes(rng, X, rng.normal(size=30))
    wins = np.zeros((30, 30))
    np.add.at(wins, tuple(np.where(y == 1, X[:, 1:].T, X[:, :0:-1].T)), 1)
    assert_allclose(board(PERSONAL, X, y)["score"], choix.ilsr_pairwise_dense(wins), atol=2e-3)


def test_too_many_items_are_refused():
    with pytest.raises(ValueError, match="5,001 items on one board is past the limit"):
        leaderboard(PERSONAL, [(0, k, k + 1) for k in range(5000)])


def test_boards_in_threads_leave_blas_as_it_was(votes):
    def blas():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = blas()
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda _: leaderboard(PERSONAL, votes)["score"], range(20)))
    assert blas() == before
    assert_allclose(scores, [scores[0]] * 20)


def test_a_user_count_is_that_many_identical_voters(votes):
    people = np.random.default_rng(0).integers(1, 4, 40)
    copies = [votes[people[votes[:, 0]] > k] + np.array([40 * k, 0, 0]) for k in range(3)]
    frame = pd.DataFrame(votes, columns=["u", "a", "b"]).assign(user_count=people[votes[:, 0]])
    pd.testing.assert_frame_equal(
        board(PERSONAL, frame), board(PERSONAL, np.vstack(copies)), rtol=1e-4
    )


@pytest.mark.parametrize("n_users", [1, 3000])
def test_survey_weights_agree_with_the_design_based_interval(n_users):
    rng = np.random.default_rng(0)
    weight = rng.lognormal(size=3000)
    y = 1.0 * (rng.random(3000) < expit(np.log(weight)))
    X = [(user % n_users, "a", "b") for user in range(3000)]
    p = np.average(y, weights=weight)
    error = np.linalg.norm(weight * (y - p)) / weight.sum() / (p * (1 - p))
    for unit in (1e-6, 1, 1e4):
        ours = board(PERSONAL, X, y, unit * weight, anchor="b").loc["a"]
        assert expit(ours["score"]) == pytest.approx(p, abs=1e-3)
        assert error * 0.99 < ours["width"] / (2 * Z) < error * 1.2


@pytest.mark.parametrize("estimator", [GLOBAL, PERSONAL])
def test_copying_each_judges_rows_does_not_narrow_intervals(votes, estimator):
    ratio = board(estimator, votes.repeat(10, axis=0))["width"] / board(estimator, votes)["width"]
    assert ratio.between(0.85, 1.1).all()


def test_groups_replace_users_in_any_form(votes):
    by_user = board(GLOBAL, votes)
    by_row = board(GLOBAL, votes, groups=np.arange(len(votes)))
    assert by_row["width"].mean() < 0.7 * by_user["width"].mean()
    names = [f"judge {user}" for user in votes[:, 0]]
    nested = pd.DataFrame({"vote": range(len(votes)), "judge": names})
    for groups in (names, nested[["judge"]], nested, list(nested.itertuples(index=False))):
        pd.testing.assert_frame_equal(board(GLOBAL, votes, groups=groups), by_user)


@pytest.mark.parametrize("n_honest", [300, 6000])
@pytest.mark.parametrize("times", [5, 40, 4000])
@pytest.mark.parametrize("n_rivals", [1, 8])
def test_one_voter_gains_little_however_often_they_vote(n_honest, times, n_rivals):
    rng = np.random.default_rng(0)
    X = random_rows(rng, 1000, 20, n_honest)
    y = outcomes(rng, X, np.linspace(-1, 1, 20))
    attack = np.array([(-1, 10, 11 + k % n_rivals) for k in range(8)])

    def score(estimator, times):
        rows = np.vstack([X, attack.repeat(times, axis=0)])
        return board(estimator, rows, np.append(y, np.ones(8 * times)))["score"][10]

    assert score(PERSONAL, times) < score(GLOBAL, 5) + 0.01
    assert score(PERSONAL, 8 * times) < score(GLOBAL, 1) + 0.05 < score(GLOBAL, 40) - 0.4


@pytest.mark.parametrize("n_judges", [1, 3])
@pytest.mark.parametrize("n_others", [1, 10, 100])
@pytest.mark.parametrize("baseline", [True, False])
def test_a_few_votes_do_not_overturn_heavy_judges(n_judges, n_others, baseline):
    rng, truth = np.random.default_rng(n_others), np.append(0, np.linspace(-3, 1, 20))
    X = random_rows(rng, n_judges, 21, 15_000 + n_others)
    X[:, 2] *= not baseline
    X[:n_others, 0], X[0, 1:] = -1 - np.arange(n_others), (1, 0)
    y = np.append(1, outcomes(rng, X, truth)[1:])  # The worst item wins the first vote.
    before, after = board(PERSONAL, X[n_others:], y[n_others:]), board(PERSONAL, X, y)
    assert np.abs(after["score"] - before["score"]).max() < 0.15
    assert (after["width"] / before["width"]).median() < (1.2 if n_others == 1 else 1.6)


@pytest.mark.parametrize(("outcome", "size"), [(1, 1), (0.5, 1), (1, 30), (0, 300), (0.5, 3)])
def test_a_rare_or_unbeaten_item_has_a_wide_interval_of_its_own(votes, outcome, size):
    X = np.vstack([votes, [(100 + k, 99, 1) for k in range(size)]])
    y = np.append(np.ones(len(votes)), np.full(size, outcome))
    before, after = board(PERSONAL, votes, anchor=1), board(PERSONAL, X, y, anchor=1)
    assert 2 < after["width"][99] < 12
    odds = (outcome * size + 0.25) / ((1 - outcome) * size + 0.25)
    assert after["score"][99] == pytest.approx(np.log(odds), rel=0.1, abs=1e-3)
    assert_allclose(after["width"][:8], before["width"], rtol=0.1)


def test_an_item_that_one_judge_met_often_keeps_the_doubt_about_tastes(votes):
    X = np.vstack([votes, [(0, 99, 1), (0, 1, 99)] * 200])
    assert board(GLOBAL, X)["width"].idxmax() == 99
    independent = board(GLOBAL, X, groups=np.arange(len(X)))
    assert board(GLOBAL, X)["width"][99] > 4 * independent["width"][99]


def test_items_apart_from_the_rest_could_hold_any_rank(votes):
    with pytest.warns(UserWarning, match="2 groups"):
        ours = board(PERSONAL, np.vstack([votes, [(0, 98, 99), (1, 99, 98)] * 50]))
    assert_allclose(ours[["score", "width"]][:8], board(PERSONAL, votes)[["score", "width"]], 0.1)
    assert ours.loc[99, ["best_rank", "worst_rank"]].tolist() == [1, 10]


def test_a_covariate_that_the_items_explain_is_named(votes):
    frame = pd.DataFrame(votes, columns=["u", "a", "b"])
    with pytest.warns(UserWarning, match="effect of 'zero':"):
        ours = board(PERSONAL, frame.assign(delta_zero=0))
    assert_allclose(ours["width"], board(PERSONAL, votes)["width"], rtol=1e-3)
    with pytest.warns(UserWarning, match="effect of 'size':"):
        ours = board(PERSONAL, frame.assign(delta_size=frame["a"] - frame["b"]))
    assert np.isfinite(ours["width"]).all()
    assert ours["width"][0] > 20


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_elo_and_win_probabilities_mean_the_share_of_wins(link):
    estimator = PairwiseMatrixFactorization(link=link)
    data = [(0, "a", "b"), (0, "b", "a"), (0, "c", "b"), (0, "b", "c")], None, [6e4, 4e4, 10, 90]
    elo = board(estimator, *data, scale="elo")
    assert elo["score"].mean() == pytest.approx(1000)
    assert elo["score"]["a"] - elo["score"]["b"] == pytest.approx(400 * np.log10(1.5), abs=0.3)
    for anchor in (("b", 1114), {"b": 1114}):
        anchored = board(estimator, *data, scale="elo", anchor=anchor)
        assert_allclose(anchored["score"], elo["score"] - elo["score"]["b"] + 1114)
        assert_array_equal(anchored["best_rank"], elo["best_rank"])
    matrix = win_probabilities(estimator, *data, top=2)
    assert [*matrix["first"], *matrix["second"]] == list("aabbabab")
    assert_allclose(matrix["probability"], [0.5, 0.6, 0.4, 0.5], atol=1e-3)
    assert_array_equal(matrix["n_votes"], [0, 1e5, 1e5, 0])


@pytest.mark.parametrize("n_ways", [0, 1, 2])
def test_the_bootstrap_agrees_with_the_sandwich(votes, n_ways):
    rows = np.arange(len(votes))
    groups = [rows, None, np.column_stack([votes[:, 0], rows % 30])][n_ways]
    data = PERSONAL, votes, None, 1 + rows % 3
    drawn = board(*data, groups=groups, n_resamples=150, random_state=0)
    assert_allclose(drawn["width"], board(*data, groups=groups)["width"], rtol=0.25)


@pytest.mark.slow
def test_the_board_is_sorted_and_independent_of_jobs_and_solver(votes, capsys):
    ours = leaderboard(PERSONAL, votes, n_resamples=20, random_state=0, verbose=1)
    assert "20/20" in capsys.readouterr().err
    assert not hasattr(PERSONAL, "items_")
    assert (np.diff(ours["score"]) < 0).all()
    other = PairwiseMatrixFactorizationCV(2, solver="lbfgs")
    theirs = leaderboard(other, votes, n_resamples=20, random_state=0, n_jobs=2)
    assert_array_equal(ours["lower"], theirs["lower"])


def test_rows_without_evidence_change_nothing(votes):
    X = np.vstack([[(77, 5, 5), (78, 98, 99)], votes])
    weight = np.append([1, 0], np.ones(len(votes)))
    ours = board(PERSONAL, X, None, weight, groups=X[:, 0])
    pd.testing.assert_frame_equal(ours, board(PERSONAL, votes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 90}, "confidence"),
        ({"groups": [1, 2]}, "groups must have one id"),
        ({"groups": np.zeros((3000, 3), int)}, "one or two columns"),
        ({"groups": np.zeros(3000, int)}, "only one group"),
        ({"scale": "glicko"}, "scale must be"),
        ({"anchor": 99}, "99 is not an item"),
        ({"anchor": (0, np.nan)}, "finite number"),
        ({"estimator": PairwiseMatrixFactorization(fit_item_bias=False)}, "fit_item_bias=True"),
        ({"estimator": PairwiseMatrixFactorization(fit_position_bias=True)}, "first item won"),
        ({"sample_weight": 0}, "no evidence"),
    ],
)
def test_what_a_leaderboard_refuses(votes, options, message):
    with pytest.raises(ValueError, match=message):
        leaderboard(**{"estimator": PERSONAL, "X": votes, **options})


def test_a_leaderboard_refuses_what_is_no_estimator_of_this_package(votes):
    with pytest.raises(TypeError, match=r"Expected a PairwiseMatrixFactorization\. Got str"):
        leaderboard("a model", votes)
