"""However a user's rows are sent, `fold_in` learns the same from them."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_study, log_loss

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact.inspection import taste_deviation

NEW = 1000
CASES = {
    "pairs": {},
    "choices": {},
    "covariates": {},
    "choices, covariates, position": {"fit_position_bias": True},
    "position": {"fit_position_bias": True},
    "unseen": {},
    "unseen, choices": {},
    "sampled": {},
    "sampled, rank 0": {"n_components": 0},
    "choices, covariates, rank 0": {"n_components": 0},
    "probit": {"link": "probit"},
    "lbfgs, sampled": {"solver": "lbfgs", "n_components": 2, "alpha": 2},
    "pgd, choices": {"solver": "pgd", "n_components": 2, "alpha": 2},
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """A model, a newcomer's rows, and others' rows as questions to the newcomer."""
    kind = request.param
    X, y = draw_study(kind, np.random.default_rng(0), n_items=30, n_users=80)
    late = X["user"] == 0
    model = Model(random_state=0, **CASES[kind]).fit(X[~late], y[~late])
    mine = X[late].assign(user=NEW)
    if "unseen" in kind:  # Each is met in one answer only, since the model keeps no ids of them.
        answers = np.asarray(mine.get("answer", mine.index))
        for side in ("first", "second"):
            mine[side] = np.where(mine[side] % 4, mine[side], mine[side] + 100 * (1 + answers))
    return model, mine, y[late], X[~late].assign(user=NEW)


def assert_same_user(one, other, questions, atol):
    assert_allclose(one.predict_proba(questions), other.predict_proba(questions), atol=atol)
    assert_array_equal(*(np.sort(model.recommend(NEW, 30)["item"]) for model in (one, other)))


def test_one_answer_at_a_time_equals_all_at_once(case):
    fitted, X, y, questions = case
    together, model = deepcopy(fitted).fold_in(X, y), deepcopy(fitted)
    for answer in np.unique(answers := np.asarray(X.get("answer", X.index))):
        model.fold_in(X[answers == answer], y[answers == answer])
    # A choice's fixed draws follow the order of the cells, in which unseen items come as they came.
    assert_same_user(
        model, together, questions, 0.01 if "answer" in X and X["first"].max() > 99 else 2e-3
    )
    moved = np.abs(model.predict_proba(questions) - fitted.predict_proba(questions)).max()
    assert moved == 0 if fitted.n_components == 0 else moved > 0.1
    loser = np.where(y, X["second"], X["first"])[~np.asarray(X.get("sampled", y < 0))]
    seen = {*np.where(y, X["first"], X["second"]), *loser}
    assert set(model.recommend(NEW, 30)["item"]) == set(model.items_) - seen


def test_weighted_rows_may_be_sent_in_parts_and_in_any_unit(case):
    fitted, X, y, questions = case
    answer = np.asarray(X.get("answer", X.index))
    weight, early = np.where(answer % 2, 1, 0.1), answer < np.median(answer)
    weight[early] /= 4
    together = deepcopy(fitted).fold_in(X, y, weight)
    parts = deepcopy(fitted).fold_in(X[early], y[early], weight[early])
    parts.fold_in(X[~early], y[~early], weight[~early])
    assert_same_user(parts, together, questions, 0.01)
    if fitted.solver == "variational":
        assert_same_user(deepcopy(fitted).fold_in(X, y, weight / 1000), together, questions, 2e-3)


def test_a_second_user_may_disagree_with_a_lone_one():
    order = [(i, j) for i in range(6) for j in range(i + 1, 6)]
    mine, yours = [(0, i, j) for i, j in order] * 3, [(1, j, i) for i, j in order] * 3
    model = Model(random_state=0).fit(mine)
    before = model.predict_proba(mine)
    together = deepcopy(model).fold_in(yours)
    for row in yours:
        model.fold_in([row])
    assert_allclose(model.predict_proba(yours), together.predict_proba(yours), atol=2e-3)
    assert_array_equal(model.predict_proba(mine), before)
    assert model.score(mine) == 1
    assert model.score(yours) > 0.9


@pytest.mark.parametrize("params", [{}, {"solver": "lbfgs", "n_components": 2}, {"link": "probit"}])
def test_a_folded_in_user_matches_a_full_refit(planted, params):
    late, test = planted.X[:, 0] < 15, planted.X_test[:, 0] < 15
    model = Model(random_state=0, **params)
    rows = planted.X_test[test], planted.y_test[test]
    refitted = log_loss(model.fit(planted.X, planted.y), *rows)
    assert log_loss(model.fit(planted.X[~late], planted.y[~late]), *rows) > refitted + 0.05
    items = model.item_factors_
    assert log_loss(model.fold_in(planted.X[late], planted.y[late]), *rows) < refitted + 0.01
    assert_array_equal(model.item_factors_, items)
    assert_array_equal(model.users_, range(150))


def test_folding_in_adds_to_a_history_or_replaces_it(model, planted):
    mine = planted.X[:, 0] == 7
    X, y = planted.X[mine], planted.y[mine]

    def beliefs(user):
        return model.predict_preference(user, *np.ogrid[:30, :30])

    fitted = beliefs(7)
    for _ in range(3):
        model.fold_in(X, y, history="replace")
    assert_allclose(beliefs(7), fitted, atol=0.01)
    X[:, 0] = 1000
    for part in np.array_split(np.arange(len(X)), 6):
        model.fold_in(X[part], y[part])
    assert np.abs(beliefs(1000) - fitted).mean() < 0.03
    assert set(model.recommend(1000, 30)["item"]) == set(range(30)) - set(X[:, 1:].ravel())


def test_folding_in_new_outcomes_on_the_same_items_adds_to_the_history(model):
    def weight():
        board = taste_deviation(model)
        return board["n_comparisons"][board["user"] == 900].item()

    model.fold_in([(900, 1, 2)] * 3).fold_in([(900, 2, 1)] * 4)
    assert weight() == 7
    model.fold_in([(900, 1, 2)] * 3 + [(900, 2, 1)] * 5)
    assert weight() == 15
    model.fold_in([(900, 1, 2)] * 3 + [(900, 2, 1)] * 5)
    assert weight() == 23
    model.fold_in([(900, 5, 6)], history="replace")
    assert weight() == 1
    assert len(model.recommend(900, 30)["item"]) == 28


def test_many_fold_ins_equal_one(model, planted):
    X = planted.X_test[:900] + np.array([2000, 0, 0])
    together = Model(random_state=0).fit(planted.X, planted.y).fold_in(X)
    for user in np.random.default_rng(0).permutation(np.unique(X[:, 0])):
        model.fold_in(X[X[:, 0] == user])
    everyone = np.vstack([X, planted.X, [(-1, 0, 1)]])
    assert_allclose(model.predict_proba(everyone), together.predict_proba(everyone), atol=5e-3)
    assert_allclose(model.user_factors_, together.user_factors_, atol=2e-2)
    assert_array_equal(model.recommend(X[:9, 0], 1)["user"], X[:9, 0])


def test_folding_in_unseen_items(model):
    model.fold_in([(500, 3, 777), (500, 3, 778), (501, 777, 778)])
    assert model.predict_preference(500, 3, 777) > model.predict_preference(-1, 3, 777)
    assert len(model.items_) == len(model.recommend(501, 99)["item"]) == 30
    with pytest.raises(ValueError, match="Row 1 of X, column 2"):
        model.set_params(handle_unknown="error").fold_in([(502, 3, 4), (502, 3, 777)])
    assert 502 not in model.users_


def test_repeated_answers_count_however_they_are_sent(model):
    together = deepcopy(model).fold_in([(900, 1, 2)] * 30).predict_preference(900, 1, 2)
    for _ in range(30):
        model.fold_in([(900, 1, 2)])
    assert model.predict_preference(900, 1, 2) == pytest.approx(together, abs=0.06)
    with pytest.raises(ValueError, match="'keep' or 'replace'"):
        model.fold_in([(900, 1, 2)], history="auto")
