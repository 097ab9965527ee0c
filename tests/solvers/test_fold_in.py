"""However a user's rows are sent, `fold_in` learns the same from them."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_study

from sklearn_compfact import PairwiseMatrixFactorization as Model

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
