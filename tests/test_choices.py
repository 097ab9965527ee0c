"""Fits of choices, rankings and covariates, against other libraries and planted truths."""

import re
import runpy
from types import SimpleNamespace

import choix
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit, logsumexp, softmax
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from statsmodels.api import Logit
from statsmodels.discrete.conditional_models import ConditionalLogit
from support import ROOT

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import PairwiseMatrixFactorizationCV, convert, inspection, metrics
from sklearn_compfact.model_selection import UserStratifiedKFold

SCORES, SLOPES = np.array([1, 0.3, 0, -0.8]), np.array([-2, 0.6])
COVARIATES = ["price", "ad"]


def tastes(rng, n_users, spread):
    scores = SCORES + 1.2 * spread * rng.normal(size=(n_users, 4))
    return scores, SLOPES + spread * rng.normal(size=(n_users, 2)) * [0.8, 0.3]


def purchases(seed, n_users=100, each=10, spread=1.0):
    """Logit choices among four brands, of which the better ones cost more."""
    rng = np.random.default_rng(seed)
    (scores, slopes), shape = tastes(rng, n_users, spread), (n_users, each, 4)
    price, ad = 1 + SCORES / 2 + 0.3 * rng.normal(size=shape), rng.random(shape) < 0.3
    utility = scores[:, None] + slopes[:, :1, None] * price + slopes[:, 1:, None] * ad
    noisy = utility + rng.gumbel(size=shape)
    columns = dict(zip(["user", "occasion", "shown"], np.indices(shape), strict=True))
    columns |= {"price": price, "ad": 1.0 * ad, "utility": utility}
    columns["chosen"] = 1 * (noisy == noisy.max(axis=2, keepdims=True))
    columns["rank"] = 1 + (-noisy).argsort().argsort()
    return pd.DataFrame({name: part.ravel() for name, part in columns.items()})


def rows(table, **options):
    options = {"occasion": "occasion", "covariates": COVARIATES} | options
    return convert.from_choices(table, **options)[:2]


def fit(table, *rank, **params):
    return Model(*rank, random_state=0, **params).fit(*rows(table))


def rankings(seed, scores, n_users, each, size):
    """Plackett-Luce rankings by users who all share `scores`: the lists, and their rows."""
    rng, n = np.random.default_rng(seed), n_users * each
    shown = np.argsort(rng.random((n, len(scores))))[:, :size]
    lists = np.take_along_axis(shown, (-scores[shown] - rng.gumbel(size=(n, size))).argsort(), 1)
    task, place = np.indices(lists.shape).reshape(2, -1)
    table = {"user": task // each, "item": lists.ravel(), "rank": place + 1, "task": task}
    return lists, convert.from_rankings(table, ranking="task")[:2]


@pytest.fixture(scope="module")
def study():
    table = purchases(0, each=15)
    train, test = table[table["occasion"] < 10], table[table["occasion"] >= 10]
    return SimpleNamespace(train=train, test=test, model=fit(train), pooled=fit(train, 0))


def test_one_global_ranking_is_a_conditional_logit():
    table = purchases(1, 60, 10, 0)
    model, design = fit(table, 0), pd.get_dummies(table["shown"], dtype=float)
    design = np.column_stack([table[COVARIATES], design.iloc[:, 1:]])
    groups = np.arange(len(table)) // 4
    truth = ConditionalLogit(table["chosen"], design, groups=groups).fit(method="newton", disp=0)
    found = inspection.coefficients(model)
    assert found["covariate"].tolist() == COVARIATES
    assert_allclose(found["std_error"], truth.bse[:2], rtol=0.04)
    estimates = np.append(found["mean"], model.item_bias_[1:] - model.item_bias_[0])
    assert (np.abs(estimates - truth.params) < 0.4 * truth.bse).all()  # The priors pull a little.
    assert not found["spread"].any()
    # A share's interval needs the covariance of the brands' scores with the price's coefficient.
    for price in (1 + SCORES / 2, 1 - SCORES):
        offers = {"shown": [0, 1, 2, 3], "price": price, "ad": np.zeros(4)}
        shares = inspection.choice_shares(model, offers)
        x, share = np.column_stack([price, np.zeros(4), np.eye(4)[:, 1:]]), shares["share"]
        slopes = (x - share @ x) / (1 - share[:, None])
        error = np.sqrt(np.diag(slopes @ np.asarray(truth.cov_params()) @ slopes.T))
        assert_allclose(logit(shares["upper"]) - logit(share), 1.645 * error, rtol=0.2)


def test_pairs_with_covariates_and_a_position_are_a_logit():
    rng, n = np.random.default_rng(0), 4000
    first = rng.integers(4, size=n)
    second, length = (first + rng.integers(1, 4, n)) % 4, 300 * rng.normal(size=n)
    y = rng.logistic(size=n) < SCORES[first] - SCORES[second] + 0.002 * length + 0.4
    X = pd.DataFrame({"user": 0, "first": first, "second": second, "delta_length": length})
    design = np.column_stack([length, np.ones(n), (np.eye(4)[first] - np.eye(4)[second])[:, 1:]])
    truth = Logit(y, design).fit(disp=0)
    model = Model(0, fit_position_bias=True).fit(X, y)
    found = inspection.coefficients(model, confidence=0.95)
    assert found["covariate"].tolist() == ["length", "position"]
    assert_allclose(found["mean"], truth.params[:2], rtol=0.01)
    assert_allclose(found["std_error"], truth.bse[:2], rtol=0.01)
    assert_allclose(np.c_[found["lower"], found["upper"]], truth.conf_int()[:2], rtol=0.01)


@pytest.mark.parametrize(
    ("params", "unit", "tolerance"),
    [
        ({}, 1, 0.02),
        ({"link": "probit"}, 1.702, 0.02),
        # A point solver reads the pairs of a ranking one by one, which loses a little.
        ({"solver": "lbfgs", "alpha": 0.0}, 1, 0.08),
        ({"solver": "pgd", "alpha": 0.0}, 1, 0.08),
    ],
)
def test_scores_from_rankings_agree_with_choix(params, unit, tolerance):
    lists, (X, y) = rankings(0, np.linspace(-1.5, 1.5, 8), 100, 10, 5)
    scores = unit * Model(0, random_state=0, **params).fit(X, y).item_bias_
    assert_allclose(scores, choix.ilsr_rankings(8, lists.tolist()), atol=tolerance)


def test_point_solvers_find_the_scores_behind_choices():
    rng = np.random.default_rng(0)
    picks = (SCORES + rng.gumbel(size=(4000, 4))).argmax(axis=1).tolist()
    X, y, _, _ = convert.from_choices([(0, [0, 1, 2, 3], pick) for pick in picks])
    model = Model(0, solver="lbfgs", alpha=0.0).fit(X, y)
    offers = {"shown": [0, 1, 2, 3]}
    assert_allclose(model.predict_choice(offers, None, occasion=None), softmax(SCORES), atol=0.02)
    with pytest.raises(ValueError, match="variational"):
        inspection.coefficients(model)
    with pytest.raises(ValueError, match="variational"):
        inspection.choice_shares(model, offers)


def test_units_do_not_matter(study):
    def rescaled(table):
        return table.assign(price=1e6 * table["price"] + 1e9, ad=1e-7 * table["ad"])

    model = fit(rescaled(study.train))
    ours, theirs = inspection.coefficients(model), inspection.coefficients(study.model)
    for name in ("mean", "std_error", "spread"):
        assert_allclose(ours[name] * [1e6, 1e-7], theirs[name], rtol=0.01)
    expected = study.model.predict_choice(study.test)
    assert_allclose(model.predict_choice(rescaled(study.test)), expected, atol=0.005)


def test_random_choices_give_no_tastes():
    rng = np.random.default_rng(0)
    items = list(range(10))
    data = [(user, items, int(rng.integers(10))) for user in range(200) for _ in range(10)]
    model = Model(random_state=0).fit(*convert.from_choices(data)[:2])
    chances = model.predict_preference(np.arange(200)[:, None], 0, np.arange(1, 10))
    assert np.abs(chances - 0.5).max() < 0.15


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_personal_choices_come_close_to_the_truth(study, link):
    model, test = fit(study.train, link=link), study.test
    truth = softmax(test["utility"].to_numpy().reshape(-1, 4), axis=1).ravel()
    ours, pooled = (m.predict_choice(test) for m in (model, study.pooled))
    assert truth @ np.log(truth / ours) < 0.5 * truth @ np.log(truth / pooled)
    sure = ours > 0.6
    assert ours[sure].mean() == pytest.approx(truth[sure].mean(), abs=0.04)


def test_two_offers_are_a_pair_and_the_order_of_rows_is_nothing(study):
    model, test = study.model, study.test
    two = test[test["shown"] < 2].replace({"user": {0: 999}})
    first, second = two.iloc[::2], two.iloc[1::2]
    X = pd.DataFrame({"user": first["user"], "first": 0, "second": 1})
    for name in COVARIATES:
        X[f"delta_{name}"] = first[name] - second[name].to_numpy()
    assert_allclose(model.predict_choice(two), model.predict_proba(X)[:, ::-1].ravel(), atol=0.01)
    assert_allclose(model.predict_choice(two, worst=True), 1 - model.predict_choice(two), atol=1e-5)
    order = np.random.default_rng(0).permutation(len(test))
    shuffled = model.predict_choice(test.iloc[order].to_dict("list"))
    assert_allclose(shuffled, model.predict_choice(test)[order])


def test_a_newcomer_chooses_as_the_population_does(study):
    scores, slopes = tastes(np.random.default_rng(0), 50_000, 1)
    offers = {"shown": [0, 1, 2, 3], "price": [1.5, 0.7, 1, 0.6], "ad": [0, 0, 1, 0]}
    truth = softmax(scores + slopes @ [offers["price"], offers["ad"]], axis=1).mean(axis=0)
    assert_allclose(study.model.predict_choice(offers, None, occasion=None), truth, atol=0.05)


def test_odd_occasions_still_add_up_to_one(study):
    occasions = {
        "alone": [(0, 1)],
        "twice": [(0, 1), (0, 1), (1, 1)],
        "unseen": [(7, 1), (7, 1), (8, 1), (9, 1)],
        "hopeless": [(0, 1e300), (1, 1), (2, -1e30)],
        "longest": [(k % 6, k / 500) for k in range(1000)],
    }
    listed = [(3, name, *offer, 0) for name, part in occasions.items() for offer in part]
    offers = pd.DataFrame(listed, columns=["user", "occasion", "shown", *COVARIATES])
    chances = pd.Series(study.model.predict_choice(offers), offers["occasion"])
    assert (chances > 0).all()
    assert_allclose(chances.groupby(level=0).sum(), 1)
    for name in ("twice", "unseen"):
        assert chances[name].iloc[0] == pytest.approx(chances[name].iloc[1], abs=1e-4)
    # Two offers of one unseen item rise and fall together, and so take from each other.
    assert chances["unseen"].iloc[0] < chances["unseen"].iloc[2] - 0.02
    with pytest.raises(ValueError, match=r"Row 0 of offers.*1,011 offers.*limit of 1,000"):
        study.model.predict_choice(offers, occasion=None)


def test_profiles_without_brands_and_none_of_these():
    rng, n = np.random.default_rng(0), 3000
    price = 2 * rng.random((n, 2))
    pick = (np.c_[1.5 - 2 * price, np.zeros(n)] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    occasion, place = np.indices((n, 2)).reshape(2, -1)
    table = {"occasion": occasion, "price": price.ravel(), "chosen": place == pick[occasion]}
    X, y = rows(table, user=None, shown=None, covariates=["price"], none=-1)
    model, truth = Model(random_state=0).fit(X, y), softmax([0.5, -1.5, 0])
    offers = {"price": [0.5, 1.5]}
    assert_allclose(model.predict_choice(offers, None, None, None, none=-1), truth[:2], atol=0.03)
    assert_allclose(model.predict_choice(offers, None, None, None), softmax([2, 0]), atol=0.03)
    listed = {"shown": [0, 0, -1], "price": [0.5, 1.5, None]}
    assert_allclose(model.predict_choice(listed, None, occasion=None, none=-1), truth, atol=0.03)
    shares = inspection.choice_shares(model, offers, None, none=-1)
    assert shares["item"].tolist() == [0, 0, -1]
    assert_allclose(shares["share"], truth, atol=0.03)
    assert PairwiseMatrixFactorizationCV(cv=2).fit(X, y).n_components_ == 0


def test_the_log_loss_of_choices_is_that_of_their_probabilities(study):
    model, test = study.model, study.test
    losses = -np.log(model.predict_choice(test)[test["chosen"] == 1])
    X, y = rows(test)
    assert metrics.choice_log_loss(model, X, y) == pytest.approx(losses.mean(), abs=0.002)
    early = X["user"] < 30
    weighted = metrics.choice_log_loss(model, X, y, 1 + 2 * early)
    assert weighted == pytest.approx(
        np.average(losses, weights=np.repeat([3, 1], [150, 350])), 0.003
    )
    thrice = np.concatenate([X, X[early], X[early]])
    assert metrics.choice_log_loss(model, thrice) == pytest.approx(
        metrics.choice_log_loss(model, X)
    )
    pairs = pd.DataFrame(X).drop(columns="answer")
    expected = metrics.pairwise_log_loss(y, model.predict_proba(pairs))
    assert metrics.choice_log_loss(model, pairs, y) == pytest.approx(expected)
    with pytest.raises(TypeError, match=r"Expected a PairwiseMatrixFactorization\. Got ndarray"):
        metrics.choice_log_loss(y, losses)
    with pytest.raises(ValueError, match="no answers"):
        metrics.choice_log_loss(model, X, y, 0)


def test_the_log_loss_of_rankings_and_best_worst_tasks():
    lists, (X, y) = rankings(0, np.linspace(-1, 1, 6), 20, 5, 4)
    model = Model(0, solver="lbfgs", alpha=1.0).fit(X, y)  # It has no posterior to average over.
    u = model.item_bias_[lists]
    ranked = sum(logsumexp(u[:, k:], axis=1) - u[:, k] for k in range(3))
    assert metrics.choice_log_loss(model, X, y) == pytest.approx(ranked.mean(), 1e-5)
    X, y, _, _ = convert.from_best_worst([(0, row, row[0], row[-1]) for row in lists.tolist()])
    both = logsumexp(u, axis=1) - u[:, 0] + logsumexp(-u[:, 1:], axis=1) + u[:, -1]
    assert metrics.choice_log_loss(model, X, y) == pytest.approx(both.mean(), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("rank", "spread"), [(0, 0), ("auto", 1)])
def test_intervals_cover(rank, spread):
    scores, slopes = tastes(np.random.default_rng(0), 100_000, spread)
    offers = {"shown": [0, 1, 2, 3], "price": 1 + SCORES / 2 - [0.3, 0, 0, 0], "ad": np.zeros(4)}
    truth = softmax(scores + slopes[:, :1] * offers["price"], axis=1).mean(axis=0)
    errors, share_errors = [], []
    for seed in range(20):
        model = fit(purchases(seed, 80, 8, spread), rank)
        found, shares = inspection.coefficients(model), inspection.choice_shares(model, offers)
        errors.append((found["mean"] - SLOPES) / found["std_error"])
        share_errors.append((shares["share"] - truth) / (shares["upper"] - shares["lower"]) * 3.29)
    # In standard errors, whose root mean square is 1 if the intervals are right.
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.35
    assert 0.6 < np.sqrt(np.mean(np.square(share_errors))) < 1.3


def test_the_spread_is_that_of_the_users():
    found = inspection.coefficients(fit(purchases(0, 200, 40)))
    assert_allclose(found["spread"], [0.8, 0.3], atol=0.2)


def test_shares_are_the_mean_of_the_users_choices(study):
    model = study.model
    offers = pd.DataFrame({"shown": [2, 0, 1, 0], "price": [1, 1, 1, 2], "ad": 0})
    offers["case"] = ["b", "a", "a", "b"]
    everyone = pd.DataFrame({"user": range(100)}).merge(offers, how="cross")
    chances = model.predict_choice(everyone, occasion="case").reshape(100, 4)
    shares = inspection.choice_shares(model, offers, scenario="case")
    assert shares["scenario"].tolist() == offers["case"].tolist()
    assert shares["item"].tolist() == offers["shown"].tolist()
    assert_allclose(shares["share"], chances.mean(axis=0))
    few = inspection.choice_shares(model, offers, scenario="case", weights={5: 3, 9: 1})
    assert_allclose(few["share"], (3 * chances[5] + chances[9]) / 4)
    with pytest.raises(ValueError, match="Row 1 of the users of weights: 500 was not seen"):
        inspection.choice_shares(model, offers, weights={5: 1, 500: 1})


def test_weights_of_people_move_the_shares(study):
    X, y = rows(study.train)
    fans = study.train.query("shown == 3").groupby("user")["chosen"].mean().to_numpy() > 0.3
    offers = {"shown": [0, 1, 2, 3], "price": 1 + SCORES / 2, "ad": np.zeros(4)}
    weight = np.where(fans[study.train["user"]], 5, 1) * study.train["chosen"]
    truth = np.bincount(study.train["shown"], weight) / weight.sum()
    model = Model(random_state=0).fit(X, y, np.where(fans[X["user"]], 5, 1))
    assert_allclose(inspection.choice_shares(model, offers)["share"], truth, atol=0.05)
    assert truth[3] > inspection.choice_shares(study.model, offers)["share"][3] + 0.1


def test_fold_in_and_warm_start_match_a_full_fit(study):
    train, test = study.train, study.test
    expected = study.model.predict_choice(test)
    model = fit(train[(train["user"] < 90) & ((train["user"] > 9) | (train["occasion"] < 5))])
    model.fold_in(*rows(train[train["user"] >= 90]))
    model.fold_in(*rows(train[(train["user"] <= 9) & (train["occasion"] >= 5)]))
    late = (test["user"] >= 90) | (test["user"] <= 9)
    assert np.abs(model.predict_choice(test) - expected)[late].mean() < 0.025
    model.set_params(warm_start=True).fit(*rows(train))
    assert np.abs(model.predict_choice(test) - expected).mean() < 0.01


def test_searches_pipelines_and_the_cv_estimator_score_answers(study):
    (X, y), folds = rows(study.train), UserStratifiedKFold(3, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(), Model(random_state=0))
    grid = {"pairwisematrixfactorization__n_components": [0, 16]}
    scorer = metrics.neg_choice_log_loss_scorer
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=folds).fit(X, y)
    path = PairwiseMatrixFactorizationCV([0, 16], cv=folds, random_state=0).fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert_allclose(path.cv_results_["mean_test_choice"], scores, atol=0.005)
    assert scores[1] > scores[0] + 0.1
    held = rows(study.test)
    assert scorer(search, *held) == pytest.approx(scorer(study.model, *held), abs=0.005)


@pytest.mark.parametrize("solver", ["variational", "lbfgs", "pgd"])
def test_cv_takes_ranks_that_the_data_cannot_hold(study, solver):
    search = PairwiseMatrixFactorizationCV([0, 2, 30], cv=2, solver=solver, random_state=0)
    scores = search.fit(*rows(study.train, covariates=None)).cv_results_["mean_test_choice"]
    assert scores[2] == pytest.approx(scores[1], abs=0.1)


@pytest.mark.parametrize("side", ["item", "user"])
def test_cv_predicts_held_out_ids_from_their_features(side):
    rng, n = np.random.default_rng(0), 3000
    user, first = rng.integers(300, size=n), rng.integers(60, size=n)
    second = (first + rng.integers(1, 60, n)) % 60
    quality, camp = rng.normal(size=60), rng.choice([-1.0, 1.0], 300)
    slope = camp[user] if side == "user" else 1
    y = rng.logistic(size=n) < 2 * slope * (quality[first] - quality[second])
    X = pd.DataFrame({"user": [f"u{u}" for u in user], "first": first, "second": second})
    if side == "user":
        features, held = {"id": [f"u{u}" for u in range(300)], "camp": camp}, user < 60
    else:
        features, held = {"id": np.arange(60), "quality": quality}, (first < 15) | (second < 15)
    split = [(np.flatnonzero(~held), np.flatnonzero(held))]

    def losses(cv, **params):
        search = PairwiseMatrixFactorizationCV([0, 2], cv=cv, random_state=0, **params)
        return -search.fit(X, y, groups=user).cv_results_["mean_test_choice"]

    params = {f"{side}_features": pd.DataFrame(features)}
    alone = Model(2, random_state=0, **params).fit(X[~held], y[~held])
    expected = metrics.choice_log_loss(alone, X[held], y[held])
    assert losses(split, **params)[1] == pytest.approx(expected, abs=0.01)
    assert expected < losses(split)[1] - 0.08
    if side == "user":  # Those who are folded in start from their features too.
        assert losses(2, **params)[1] < losses(2)[1] - 0.02


def test_in_the_example_a_price_cut_raises_the_share(capsys):
    runpy.run_path(str(ROOT / "examples/pricing.py"))
    before, after = map(float, re.findall(r"sunshine +(\S+)", capsys.readouterr().out))
    assert after > 1.5 * before
