"""Weights have one meaning, and a small change in them makes a small change in the answer."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import draw_study, draw_votes, log_loss, planted_utilities
from scipy.special import expit

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import convert, inspection, load, metrics, save
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact._observations.weights import Weighed, WeightSums, tally_weights, weight_sums

pytestmark = pytest.mark.filterwarnings("ignore:The items fall", "ignore:.*not seen in training")


def fit(*data, **params):
    return Model(random_state=0, **params).fit(*data)


def world(n_users, n_items, each, seed=0):
    """Winner-first votes to fit, and fresh ones."""
    rng = np.random.default_rng(seed)
    utilities, users = planted_utilities(n_users, n_items, 2, rng), np.arange(n_users).repeat(each)
    return draw_votes(utilities, len(users), rng, users), draw_votes(utilities, 10_000, rng)


SHAPES = [(200, 40, 20), (150, 10, 45), (40, 6, 100), (4, 8, 1000), (1, 15, 2000)]
each_shape = pytest.mark.parametrize("shape", SHAPES)


def outcomes(kind, X, rng):
    """The same rows with decided votes, ties, grades, or ties that are split in two."""
    y = rng.choice({"votes": [1], "grades": [0.1, 0.5, 0.75, 1]}.get(kind, [0.5, 1, 1]), len(X))
    columns = dict(zip(("user", "first", "second", "winner"), (*X.T, y), strict=True))
    labels = {value: value for value in y.tolist()}
    return convert.from_outcomes(columns, labels=labels, binary=kind == "split", random_state=0)[:3]


@pytest.mark.parametrize("shape", SHAPES[:4])
@pytest.mark.parametrize("kind", ["votes", "ties", "grades", "split"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1000])
def test_survey_weights_weigh_people_and_add_no_evidence(shape, kind, unit):
    rng = np.random.default_rng(0)
    (X, y, half), given = outcomes(kind, world(*shape)[0], rng), rng.integers(1, 6, shape[0])
    weight = unit * given[X[:, 0]] * half
    weight[0] /= 2
    weighed, slack = Weighed.of(read_rows(X, y, weight)), 0.25 if kind == "split" else 0.03
    assert_allclose(weighed.level, unit * given, rtol=2 * slack)
    people = weighed.people(weighed.totals())
    assert people.sum() == pytest.approx(given.sum() ** 2 / (given @ given), rel=slack)


@each_shape
def test_the_unit_of_the_weights_changes_nothing(shape):
    X, fresh = world(*shape)
    weight = np.random.default_rng(0).choice([1, 20], len(X))
    first, *others = (fit(X, None, unit * weight).predict_proba(fresh) for unit in (1, 0.49, 0.05))
    assert_allclose(others, [first] * 2, atol=2e-3)
    assert_allclose(fit(X, None, 0.5).predict_proba(fresh), fit(X).predict_proba(fresh), atol=1e-5)


@each_shape
@pytest.mark.parametrize("form", ["wins", "shares"])
def test_a_table_of_counts_is_as_good_as_its_votes(shape, form):
    X, fresh = world(*shape)
    rows, counts = np.unique(X, axis=0, return_counts=True)
    table = rows, None, counts
    if form == "shares":
        sides = pd.DataFrame(np.column_stack([X[:, 0], np.sort(X[:, 1:]), X[:, 1] < X[:, 2]]))
        pairs = sides.groupby([0, 1, 2])[3].agg(["mean", "size"]).reset_index()
        table = pairs[[0, 1, 2]].to_numpy(), pairs["mean"], pairs["size"]
    counted, listed = fit(*table), fit(X)
    assert log_loss(counted, fresh) == pytest.approx(log_loss(listed, fresh), abs=0.002)
    if counts.mean() > 3 and form == "wins":
        assert_allclose(counted.predict_proba(fresh), listed.predict_proba(fresh), atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[:3])
@pytest.mark.parametrize("copies", [2, 10])
def test_copies_of_a_table_add_nothing_though_a_few_rows_are_missing(shape, copies):
    X, fresh = world(*shape)
    copied = fit(np.tile(X, (copies, 1))[5:])
    assert log_loss(copied, fresh) == pytest.approx(log_loss(fit(X), fresh), abs=0.004)


@pytest.mark.parametrize("seed", range(20))
def test_levels_are_continuous_in_the_weights(seed):
    """Along a path from counts of votes to survey weights, in steps of a thousandth."""
    rng = np.random.default_rng(seed)
    X, counts = np.unique(world(*SHAPES[seed % 5], seed)[0], axis=0, return_counts=True)
    survey = rng.choice([0.5, 1, 2, 50], X[:, 0].max() + 1)[X[:, 0]]
    for share in (0, 1, *rng.random(3)):
        weight = counts ** (1 - share) * survey**share
        nudged = weight * np.exp(rng.normal(0, 1e-3, len(X)))
        levels = (Weighed.of(read_rows(X, None, w)).level for w in (weight, nudged))
        assert_allclose(*levels, rtol=0.02)


@each_shape
def test_shards_are_weighed_as_the_whole_table_is(shape):
    X, weight = np.unique(world(*shape)[0], axis=0, return_counts=True)
    table = read_rows(X, None, weight * (1 + X[:, 0] % 3))
    shards = [table.take(rows).compacted() for rows in (X[:, 0] < 2, X[:, 0] >= 2) if rows.any()]
    sums = WeightSums(*np.sum([weight_sums(s, tally_weights(s)) for s in shards], axis=0))
    levels = [Weighed.of(shard, sums).level for shard in shards]
    assert_allclose(np.concatenate(levels), Weighed.of(table).level, rtol=1e-5)


@pytest.mark.parametrize("as_rows", [False, True])
def test_one_vote_a_thousand_times_makes_no_heavy_person(as_rows):
    X, fresh = world(200, 40, 20)
    weight = np.append(1000, np.ones(len(X) - 1, int))
    table = (X.repeat(weight, axis=0),) if as_rows else (X, None, weight)
    assert_allclose(Weighed.of(read_rows(*table)).level, 1)
    assert log_loss(fit(*table), fresh) < log_loss(fit(X), fresh) + 0.004


@pytest.mark.parametrize("unit", [0.01, 1, 20])
def test_recent_rows_count_in_any_unit(unit):
    (old, _), (new, fresh) = world(150, 20, 30, seed=1), world(150, 20, 30, seed=2)
    X, weight = np.vstack([old, new]), unit * np.repeat([0.05, 1], len(old))
    assert log_loss(fit(X, None, weight), fresh) < log_loss(fit(new), fresh) + 0.01
    assert log_loss(fit(X), fresh) > log_loss(fit(new), fresh) + 0.05


@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize("decay", [1, 0.8])
def test_survey_weights_reach_coefficients_shares_and_strangers(features, decay):
    rng = np.random.default_rng(0)
    offers = pd.DataFrame(np.indices((600, 10, 3)).reshape(3, -1).T, columns=["user", "t", "shown"])
    old, offers["price"] = np.arange(600) % 2, rng.uniform(0, 3, len(offers))
    slope, people = np.where(old, -1.5, -0.3), np.where(old, 170, 30)
    seen = (slope[offers["user"]] * offers["price"]).to_numpy() + rng.gumbel(size=len(offers))
    offers["chosen"] = seen == seen.reshape(-1, 3).max(axis=1).repeat(3)
    X, y, _, task = convert.from_choices(offers, occasion="t", covariates=["price"])
    weight = people[X["user"]] * (decay ** rng.random(6000))[task]
    model = fit(X, y, weight, user_features={"id": range(600), "old": old} if features else None)
    assert model.coef_[0] == pytest.approx(np.average(slope, weights=people), abs=0.12)
    truth, scenario = np.average(expit(slope), weights=people), {"shown": [0, 1], "price": [1, 0]}
    assert inspection.choice_shares(model, scenario)["share"][0] == pytest.approx(truth, abs=0.03)
    assert model.predict_choice(scenario, None, occasion=None)[0] == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("kind", ["pairs", "choices", "covariates"])
def test_ten_copies_of_a_newcomers_votes_are_worth_little_more_than_one(kind):
    X, y = draw_study(kind, np.random.default_rng(0), n_users=200, n_items=30)
    late, seen = X["user"] >= 150, np.asarray(X.get("answer", X.index)) % 20 < 12
    model, found = fit(X[~late], y[~late]), []
    for copies in (1, 10):
        rows = np.tile(np.flatnonzero(late & seen), copies)
        folded = deepcopy(model).fold_in(X.iloc[rows], y[rows])
        found.append(log_loss(folded, X[late & ~seen], y[late & ~seen]))
    assert found[1] < found[0] + 0.025


def test_fold_in_reads_counts_and_rows_without_weights_after_any_fit(tmp_path):
    X = world(100, 10, 30)[0]
    counted = fit(X).fold_in([(500, 1, 2), (500, 2, 1)], None, [900, 100])
    assert counted.predict_preference(500, 1, 2) == pytest.approx(0.9, abs=0.03)
    save(fit(X, None, 1000), tmp_path / "model")
    rows = [(3, 1, 2), (3, 1, 4), (500, 1, 2)]
    plain = fit(X).fold_in(rows).predict_proba(rows)
    for weight in (None, 1000):
        found = load(tmp_path / "model").fold_in(rows, None, weight).predict_proba(rows)
        assert_allclose(found, plain, atol=1e-3)


@pytest.mark.parametrize(
    "params", [{}, {"n_components": 0}, {"n_components": 0, "solver": "lbfgs", "alpha": 1}]
)
def test_a_user_count_is_that_many_identical_respondents(params):
    rng, places = np.random.default_rng(0), ["p", "q"]
    orders = (-planted_utilities(1500, 5, 1, rng) - rng.gumbel(size=(1500, 5))).argsort()
    ballots = pd.DataFrame(orders[:, :2], columns=places)
    options = {"order": places, "unranked": "last"}
    listed = convert.from_rankings(ballots, None, **options).X
    counted = convert.from_rankings(
        ballots.value_counts().reset_index(), count="count", **options
    ).X
    models, grid = [fit(X, **params) for X in (listed, counted)], (-1, *np.ogrid[:5, :5])
    assert_allclose(*(model.predict_preference(*grid) for model in models), atol=0.015)
    listed, counted = (pd.DataFrame(X).assign(user=-X["answer"]) for X in (listed, counted))
    for score in (metrics.neg_log_loss_scorer, metrics.neg_choice_log_loss_scorer, Model.score):
        assert score(models[0], counted) == pytest.approx(score(models[0], listed), abs=1e-3)


@pytest.mark.parametrize(
    ("counts", "message"),
    [([2, 3], "user 'u' has both 2 and 3"), ([2, 0], "Row 1 of X, column 'user_count'")],
)
def test_a_bad_user_count_is_named(counts, message):
    X = pd.DataFrame({"user": "u", "first": [1, 2], "second": 3, "user_count": counts})
    with pytest.raises(ValueError, match=message):
        fit(X)


def test_one_vote_by_a_newcomer_does_not_upset_a_few_weighted_users():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        utilities = planted_utilities(4, 800, 0, rng)
        X, fresh = draw_votes(utilities, 3500, rng), draw_votes(utilities, 5000, rng)
        nudged = np.vstack([X, [5, 1, 2]])
        before, after = (log_loss(fit(T, None, 1 + T[:, 0] % 2), fresh) for T in (X, nudged))
        assert after == pytest.approx(before, abs=0.01)


def test_weights_that_underflow_are_refused():
    with pytest.raises(ValueError, match="sample_weight is below"):
        fit(world(5, 5, 5)[0], None, 1e-200)
