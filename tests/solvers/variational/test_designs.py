"""The default fit on many kinds of data: who meets whom, sides, weights, sizes and noise."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import spearmanr

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact.datasets import make_comparisons
from sklearn_compfact.metrics import pairwise_log_loss

pytestmark = pytest.mark.filterwarnings("ignore:The items fall", "ignore:The data cannot tell")

SCHEDULES = "random", "skewed", "ladder", "leagues", "baseline"


def opponents(schedule, n_items, size, rng):
    """Items are numbered from worst to best."""
    first = rng.integers(n_items, size=size)
    second = (first + rng.integers(1, n_items, size)) % n_items
    if schedule == "skewed":
        popularity = rng.permutation(1 / np.arange(2, n_items + 2))
        first, second = rng.choice(n_items, (2, size), p=popularity / popularity.sum())
    elif schedule == "ladder":
        first = rng.integers(n_items - 1, size=size)
        second = np.minimum(first + rng.integers(1, 4, size), n_items - 1)
    elif schedule == "leagues":
        inside = np.minimum(first // 5 * 5 + (first + rng.integers(1, 5, size)) % 5, n_items - 1)
        second = np.where(rng.random(size) < 0.9, inside, second)
    elif schedule == "baseline":
        first, second = np.full(size, n_items // 2), first
    swap = rng.random(size) < (0.1 if schedule == "baseline" else 0.5)
    return np.where(swap, second, first), np.where(swap, first, second)


def draw_design(seed):
    rng = np.random.default_rng(seed)
    d = SimpleNamespace(
        schedule=SCHEDULES[seed % 5],
        n_items=rng.choice([3, 10, 30, 150]),
        n_users=rng.choice([1, 4, 40, 400, 4000]),
        size=rng.choice([1000, 4000, 15_000]),
        rank=rng.choice([0, 0, 1, 3]),
        quirk=rng.choice([0, 0, 0.7]),
        scale=rng.choice([0, 0.5, 1, 1, 3, 30]),
        side=rng.choice([0, 0, 0.5]),
        ties=rng.choice([0, 0, 0.3]),
        weights=rng.choice(["none", "none", "copies", "counts", "decay", "people"]),
    )
    utility = np.sort(rng.normal(size=d.n_items)) + d.quirk * rng.normal(
        size=(d.n_users, d.n_items)
    )
    utility += 0.6 * rng.normal(size=(d.n_users, d.rank)) @ rng.normal(size=(d.rank, d.n_items))
    n = d.size + 10_000
    activity = rng.lognormal(0, rng.choice([0, 1.5]), d.n_users)
    user = rng.choice(d.n_users, n, p=activity / activity.sum())
    first, second = opponents(d.schedule, d.n_items, n, rng)
    chance = expit(d.scale * (utility[user, first] - utility[user, second]) + d.side)
    weight = {
        "none": np.ones(n),
        "copies": np.full(n, rng.choice([2.0, 1000.0])),
        "counts": rng.integers(1, 8, n) * 1.0,
        "decay": 0.5 ** rng.uniform(0, 3, n),
        "people": rng.lognormal(0, 0.4, d.n_users)[user],
    }[d.weights]
    votes = weight.astype(int) if d.weights == "counts" else 1
    y = np.where(rng.random(n) < d.ties, 0.5, rng.binomial(votes, chance) / votes)
    X, train = np.column_stack([user, first, second]), np.arange(n) < d.size
    return d, (X[train], y[train], weight[train]), (X[~train], y[~train])


def losses(seed):
    design, train, (X, y) = draw_design(seed)
    settings = {"fit_position_bias": bool(design.side), "random_state": 0}
    models = [
        Model(**settings),
        Model(0, **settings),
        Model(0, solver="lbfgs", alpha=1e-3, dtype=np.float64, **settings),
    ]
    found = [pairwise_log_loss(y, model.fit(*train).predict_proba(X)) for model in models]
    return design, models, found


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_the_default_converges_and_is_no_worse_than_one_ranking(seed):
    """A ConvergenceWarning is an error in this suite."""
    design, _, (default, learned, plain) = losses(seed)
    assert default < min(learned, plain) + 0.01, design


def votes(rng, scores, first, second, n_users):
    X = np.column_stack([rng.integers(n_users, size=len(first)), first, second])
    return X, rng.random(len(X)) < expit(scores[first] - scores[second])


@pytest.mark.slow
@pytest.mark.parametrize(("n_items", "n_users"), [(25, 50), (120, 200), (120, 1), (600, 5000)])
@pytest.mark.parametrize("rank", [0, "auto"])
def test_matchmaking_keeps_the_order_and_the_scale(n_items, n_users, rank):
    rng, scores = np.random.default_rng(0), np.linspace(-3, 3, n_items) * max(n_items / 120, 1)
    X, y = votes(rng, scores, *opponents("ladder", n_items, 200 * n_items, rng), n_users)
    found = Model(rank, random_state=0).fit(X, y).item_bias_
    assert spearmanr(found, scores)[0] > 0.98
    assert 0.7 < np.polyfit(scores, found, 1)[0] < 1.3


def test_a_baseline_on_one_side_is_not_a_position_bias():
    rng = np.random.default_rng(0)
    X, y = votes(rng, np.eye(41)[20], *opponents("baseline", 41, 8000, rng), 100)
    model = Model(fit_position_bias=True, random_state=0).fit(X, y)
    assert abs(model.position_bias_) < 0.15
    assert model.item_bias_[20] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("unit", [2, 1000, 1e-6])
def test_the_unit_of_the_weights_is_no_evidence(planted, model, unit):
    scaled = Model(random_state=0).fit(planted.X, planted.y, unit)
    plain, other = (
        pairwise_log_loss(planted.y_test, m.predict_proba(planted.X_test)) for m in (model, scaled)
    )
    assert other == pytest.approx(plain, abs=0.004)


@pytest.mark.parametrize("n_users", [1, 3])
def test_counted_votes_are_evidence(n_users):
    rows = [(u, *pair) for u in range(n_users) for pair in ("ab", "ba", "bc", "cb")]
    model = Model(random_state=0).fit(rows, sample_weight=[6000, 4000, 9500, 500] * n_users)
    assert model.predict_preference(0, ["a", "b"], ["b", "c"]) == pytest.approx(
        [0.6, 0.95], abs=0.003
    )


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, "auto"])
@pytest.mark.parametrize("each", [1, 30])
def test_survey_weights_move_the_average_user(rank, each):
    rng, user = np.random.default_rng(0), np.arange(6000 // each).repeat(each)
    camp = np.where(user % 4 == 0, -1, 1)
    X = np.column_stack([user, *opponents("random", 6, len(user), rng)])
    y = rng.random(len(X)) < expit(0.3 * camp * (X[:, 1] - X[:, 2]))
    slopes = [
        np.polyfit(range(6), Model(rank, random_state=0).fit(X, y, weight).item_bias_, 1)[0]
        for weight in (None, np.where(camp > 0, 0.3, 2.7))
    ]
    assert slopes == pytest.approx([0.15, -0.15], abs=0.04)


@pytest.mark.slow
def test_components_are_added_while_they_are_used():
    X, y = make_comparisons(400, 60, 14, 150_000, scale=2.5, random_state=0)
    assert Model(random_state=0).fit(X, y).rank_ == 14
    assert Model(6, random_state=0).fit(X, y).rank_ == 6
