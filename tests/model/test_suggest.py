"""`suggest_pairs`, for one user and for the leaderboard."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from reference import draw_votes, planted_utilities

from sklearn_compfact import PairwiseMatrixFactorization, load, save
from sklearn_compfact.inspection import leaderboard

KINDS = [
    {},
    {"n_components": 0},
    {"fit_item_bias": False},
    {"solver": "lbfgs", "n_components": 2, "alpha": 1},
    {"solver": "lbfgs", "n_components": 0, "alpha": 1},
    {"solver": "pgd", "n_components": 2, "alpha": 1},
]


def fit(X, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(X)


def shown(pairs):
    return np.column_stack([pairs["first"], pairs["second"]])


@pytest.mark.slow
def test_twenty_suggested_questions_beat_thirty_random_ones():
    rng = np.random.default_rng(0)
    utilities = planted_utilities(560, 100, 4, rng, shared=0.5, scale=1.2)
    model, accuracy = fit(draw_votes(utilities[:500], 40_000, rng)), []
    grid = np.triu_indices(100, 1)
    for user in range(500, 540):
        asked = []
        for _ in range(20):
            question = model.suggest_pairs(user)
            i, j = question["first"][0], question["second"][0]
            asked.append(
                (user, i, j)
                if rng.logistic() < utilities[user, i] - utilities[user, j]
                else (user, j, i)
            )
            model.fold_in(asked[-1:])
        model.fold_in(draw_votes(utilities, 30, rng, np.full(30, user)) * [-1, 1, 1])
        truth = utilities[user, grid[0]] > utilities[user, grid[1]]
        accuracy.append(
            [np.mean((model.predict_preference(u, *grid) > 0.5) == truth) for u in (user, -user)]
        )
    suggested, random = np.mean(accuracy, axis=0)
    assert suggested > random


def test_suggested_pairs_are_distinct_candidates(model):
    pairs = model.suggest_pairs(3, 50, candidates=[1, 2, 3, 4])
    assert {frozenset(p) for p in zip(pairs["first"], pairs["second"], strict=True)} == {
        frozenset((i, j)) for i in range(1, 5) for j in range(1, i)
    }
    assert len(pairs["user"]) == 6
    assert len(model.suggest_pairs(3, candidates=[1])["first"]) == 0
    assert len(model.suggest_pairs(3, candidates=[])["first"]) == 0
    assert model.suggest_pairs(-1)["information"] > model.suggest_pairs(3)["information"] > 0


@pytest.mark.parametrize("params", KINDS)
def test_any_model_asks_distinct_pairs_of_anyone(planted, params):
    model = PairwiseMatrixFactorization(random_state=0, **params).fit(planted.X, planted.y)
    model.fold_in([(900, 1, 2), (900, 2, 777)])
    for user in (3, 900, -1, None):
        pairs = model.suggest_pairs(user, 40)
        assert len({frozenset(pair) for pair in shown(pairs) if pair[0] != pair[1]}) == 40
        assert (pairs["information"] >= 0).all()
        assert ("user" in pairs) == (user is not None)


def test_an_answered_question_is_not_worth_asking_again(model):
    i, j = shown(pairs := model.suggest_pairs(900))[0]
    model.fold_in([(900, i, j), (900, j, i)] * 3)
    again = model.suggest_pairs(900, candidates=[i, j])
    assert again["information"] < pairs["information"] / 2
    assert set(shown(model.suggest_pairs(900))[0]) != {i, j}


def test_questions_turn_to_the_taste_that_is_still_unknown():
    """Items 0 to 99 differ in one trait and the rest in another. User 0 has met only the first."""
    rng = np.random.default_rng(0)
    loadings = np.kron(np.eye(2), 1.5 * rng.choice([-1, 1], 100))
    X = draw_votes(rng.normal(size=(150, 2)) @ loadings, 30_000, rng)
    for n_rows in (8, 1000):  # joint cells, and independent ones
        mine = draw_votes(loadings[:1, :100] / 3, n_rows, rng)
        i, j = shown(fit(np.vstack([mine, X[X[:, 0] > 0]])).suggest_pairs(0))[0]
        assert max(i, j) >= 100
        assert loadings[1, i] != loadings[1, j]


@pytest.mark.parametrize("user", [3, None])
def test_unseen_candidates_are_new_items(model, user):
    pairs = shown(model.suggest_pairs(user, 9, candidates=[777, 1, 778, 777]))
    assert sorted(map(sorted, pairs.tolist())) == [[1, 777], [1, 778], [777, 778]]
    with pytest.raises(TypeError, match="candidates"):
        model.suggest_pairs(user, candidates=["a", "b"])
    with pytest.raises(ValueError, match="777 was not seen"):
        model.set_params(handle_unknown="error").suggest_pairs(user, candidates=[1, 777])


@pytest.mark.parametrize(
    ("n_users", "params"), [*((50, kind) for kind in KINDS), (1, KINDS[1]), (1, KINDS[4])]
)
def test_the_board_asks_about_rarely_seen_items(n_users, params, tmp_path):
    rng = np.random.default_rng(0)
    utilities = planted_utilities(n_users, 20, 1, rng, shared=0.5, scale=0.5)
    X = np.vstack([draw_votes(utilities, 3000, rng), [(0, 20, 1), (0, 2, 20), (0, 21, 3)]])
    save(model := fit(X, **params), tmp_path / "model.npz")
    pairs = shown(model.suggest_pairs(None, 12))
    assert (pairs.max(axis=1) >= 20).all()
    assert (pairs.min(axis=1) < 20).all()
    assert 4 <= (pairs == 21).sum() <= 8
    assert 4 <= (pairs[:, 0] >= 20).sum() <= 8
    assert_equal(shown(load(tmp_path / "model.npz").suggest_pairs(None, 12)), pairs)


def test_the_board_ties_many_new_items_to_known_ones():
    rng = np.random.default_rng(0)
    model = fit(draw_votes(rng.normal(size=(1, 2000)), 40_000, rng), n_components=0)
    pairs = np.sort(shown(model.suggest_pairs(None, 300, candidates=range(2300))))
    assert set(pairs[:, 1]) == set(range(2000, 2300))
    assert pairs[:, 0].max() < 2000


def test_suggested_votes_narrow_the_board_more_than_twice_as_many_random_ones():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.6, (1, 23))
    old = asked = draw_votes(scores[:, :20], 4000, rng)
    for _ in range(10):
        pairs = shown(fit(asked, n_components=0).suggest_pairs(None, 30, candidates=range(23)))
        lost = rng.logistic(size=30) > scores[0, pairs] @ [1, -1]
        pairs[lost] = pairs[lost, ::-1]
        asked = np.vstack([asked, np.insert(pairs, 0, 0, axis=1)])
    boards = (
        leaderboard(PairwiseMatrixFactorization(0), X)
        for X in (asked, np.vstack([old, draw_votes(scores, 600, rng)]))
    )
    suggested, uniform = (max(board["upper"] - board["lower"]) for board in boards)
    assert suggested < uniform
