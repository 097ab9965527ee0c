"""What every solver promises, under every link."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_votes, log_loss, planted_utilities
from sklearn.exceptions import ConvergenceWarning

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.datasets import make_comparisons

CHAIN = [("u", "a", "b"), ("u", "b", "c"), ("u", "c", "d")]


@pytest.fixture(
    params=[f"{s}-{g}" for s in ("variational", "lbfgs", "pgd") for g in ("logistic", "probit")]
)
def make(request):
    solver, link = request.param.split("-")
    return partial(
        PairwiseMatrixFactorization, n_components=2, solver=solver, link=link, random_state=0
    )


@pytest.fixture(scope="module")
def small():
    return make_comparisons(30, 10, 2, 1200, bias_scale=1.0, random_state=1)


def test_learns_planted_tastes(make, planted):
    personal, shared = (make(n_components=r).fit(planted.X, planted.y) for r in (2, 0))
    losses = [log_loss(m, planted.X_test, planted.y_test) for m in (personal, shared)]
    assert losses[0] < losses[1] - 0.1
    assert personal.user_factors_.shape == (150, 2)
    assert personal.item_factors_.shape == (30, 2)
    assert personal.n_iter_ == len(personal.loss_curve_)
    curve = personal.loss_curve_
    if personal.solver == "variational":  # It seeks a stationary point, and not a minimum.
        assert abs(curve[-1] - curve[-2]) < 1e-3 < abs(curve[1] - curve[0])
    else:
        assert curve[-1] < curve[0]
    truth = planted.truth.item_bias + planted.truth.item_factors @ planted.truth.user_factors.mean(
        0
    )
    assert np.corrcoef(personal.item_bias_, truth)[0, 1] > 0.98
    assert abs(personal.item_bias_.mean()) < 1e-5


def test_preferences_are_antisymmetric(make, small):
    model = make().fit(*small)
    u, i, j = np.ogrid[-1:31, -1:11, -1:11]
    assert_allclose(
        model.predict_preference(u, i, j) + model.predict_preference(u, j, i), 1, atol=1e-7
    )
    assert (model.predict_preference(u, i, i) == 0.5).all()


def test_a_chain_gives_finite_ordered_scores(make):
    scores = make().fit(CHAIN).predict_utility("u", list("abcd"))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


def test_separate_groups_warn_with_their_sizes(make):
    with pytest.warns(UserWarning, match="2 groups .* sizes 4, 2"):
        model = make().fit([*CHAIN, ("v", "x", "y")])
    assert np.isfinite(model.predict_utility("u", list("abcdxy"))).all()


def test_weights_order_and_empty_rows(make, small):
    X, y = small
    weight = np.random.default_rng(0).integers(4, size=len(X))
    rows = np.arange(len(X)).repeat(weight)[::-1]
    if make().solver == "variational":  # It tells a weight from a repeat: see test_weights.py.
        rows = np.unique(rows)[::-1]
        expected = make().fit(X[rows], y[rows], weight[rows])
    else:
        expected = make().fit(X[rows], y[rows])
    idle = [(99, 3, 3), (0, 98, 98), (97, 0, 96)]
    model = make().fit(np.vstack([X, idle]), [*y, 1, 1, 1], [*weight, 1, 1, 0])
    assert_array_equal(model.users_, expected.users_)
    assert_array_equal(model.items_, expected.items_)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


def test_winner_first_rows_equal_rows_with_outcomes(make, small):
    X, y = small
    ordered = np.where(y[:, None], X, X[:, [0, 2, 1]])
    assert_array_equal(make().fit(ordered).item_factors_, make().fit(X, y).item_factors_)


def test_ties_pull_towards_even(make):
    extra = {} if make().solver == "variational" else {"alpha": 1.0}
    alone = make(**extra).fit([("u", "a", "b")])
    tied = make(**extra).fit([("u", "a", "b")] * 9, [1] + [0.5] * 8)
    assert 0.5 < tied.predict_preference("u", "a", "b") < alone.predict_preference("u", "a", "b")


def test_position_bias_is_recovered_and_kept_out_of_preferences(make):
    rng = np.random.default_rng(0)
    X, p = make_comparisons(40, 10, 1, 8000, noiseless=True, random_state=0)
    y = rng.logistic(size=len(p)) < np.log(p / (1 - p)) + 0.8
    model = make(fit_position_bias=True).fit(X, y)
    assert model.position_bias_ == pytest.approx(
        0.8 if model.link == "logistic" else 0.47, abs=0.08
    )
    assert model.predict_preference(0, 1, 1) == 0.5
    assert model.predict_proba([(0, 1, 1)])[0, 1] > 0.6
    for outcomes in (None, np.ones(len(X))):
        with pytest.raises(ValueError, match="first item won every"):
            model.fit(X, outcomes)


def test_unknown_ids_get_the_population(make, planted):
    model = make().fit(planted.X, planted.y)
    stranger = model.predict_utility(-5, model.items_)
    assert_allclose(stranger - stranger.mean(), model.item_bias_, atol=1e-5)
    assert model.predict_utility(3, 777) == pytest.approx(
        model.predict_utility(3, model.items_).mean(), abs=0.05
    )
    model.set_params(handle_unknown="error")
    with pytest.raises(ValueError, match=r"Row 1 of X, column 2 .*777 was not seen"):
        model.predict([(0, 1, 2), (0, 1, 777)])


@pytest.mark.slow
def test_warm_start_is_quicker_and_takes_new_ids(make, planted):
    X, y = planted.X, planted.y
    cold = make().fit(X, y)
    early = (X[:, 0] >= 10) & (X[:, 1:] >= 2).all(axis=1)
    warm = make(warm_start=True).fit(X[early], y[early]).fit(X, y)
    assert_array_equal(warm.users_, cold.users_)
    losses = [log_loss(m, planted.X_test, planted.y_test) for m in (warm, cold)]
    assert losses[0] == pytest.approx(losses[1], abs=0.004)
    assert warm.fit(X, y).n_iter_ < cold.n_iter_
    for rank in (1, 0, 2):
        assert warm.set_params(n_components=rank).fit(X, y).rank_ == rank
    assert log_loss(warm, planted.X_test, planted.y_test) == pytest.approx(losses[1], abs=0.004)


def test_folding_in_a_newcomer_moves_nobody_else(make, small):
    model = make().fit(*small)
    before, others = model.predict_preference(500, 4, 2), model.predict_proba(small[0])
    assert model.fold_in([(500, 4, 2)] * 5) is model
    assert model.predict_preference(500, 4, 2) > before
    assert_array_equal(model.predict_proba(small[0]), others)


def test_too_few_iterations_warn(make, small):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert make(max_iter=2).fit(*small).n_iter_ == 2


def test_pickle_and_double_precision(make, small):
    model = make(dtype=np.float64, init="random").fit(*small)
    assert model.item_factors_.dtype == np.float64
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(small[0]), model.predict_proba(small[0]))
    assert_allclose(
        model.predict_proba(small[0]), make().fit(*small).predict_proba(small[0]), atol=0.08
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The items")
@pytest.mark.parametrize("seed", range(12))
def test_any_finite_input_gives_finite_answers(make, seed):
    rng = np.random.default_rng(seed)
    n_users, n_items, size = rng.choice([1, 2, 9]), rng.choice([2, 3, 12]), rng.choice([1, 4, 150])
    X = draw_votes(planted_utilities(n_users, n_items, 2, rng, scale=30), size, rng)
    y = [None, np.full(size, 0.5), rng.random(size)][seed % 3]
    weight = [None, np.full(size, 1e12), np.full(size, 1e-30), 10 ** rng.uniform(-12, 12, size)][
        seed % 4
    ]
    model = make(n_components=10, max_iter=150, fit_item_bias=seed % 5 > 0).fit(X, y, weight)
    assert np.isfinite(model.fold_in(X, y, weight).predict_proba(X)).all()
    assert np.isfinite(model.suggest_pairs(0)["information"]).all()
    assert np.isfinite(model.user_factors_).all()
