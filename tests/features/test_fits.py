"""Features of items and users, against planted truth."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_votes, log_loss, planted_utilities
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_compfact import (
    PairwiseMatrixFactorization,
    PairwiseMatrixFactorizationCV,
    load,
    save,
)
from sklearn_compfact.inspection import feature_importance
from sklearn_compfact.model_selection import UserStratifiedKFold

# Of 200 users and 150 items, these many are compared.
N_USERS, N_ITEMS = 160, 110
GRID = np.ogrid[:200, :150]
NEW_USERS, NEW_ITEMS = np.arange(N_USERS, 200), np.arange(N_ITEMS, 150)


def fit(X, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(X)


def agreement(model, utilities, users=GRID[0][:N_USERS, 0], items=NEW_ITEMS):
    """The correlation with the truth, within users."""
    both = model.predict_utility(users[:, None], items), utilities[np.ix_(users, items)]
    return np.corrcoef([(part - part.mean(axis=1)[:, None]).ravel() for part in both])[0, 1]


@pytest.fixture(scope="module")
def world():
    """All like cheap items. The young like loud ones, and each region has a view on jazz."""
    rng = np.random.default_rng(0)
    price, loudness, age = rng.normal(size=150), rng.normal(size=150), rng.normal(size=200)
    jazz, live, north = rng.random(150) < 0.5, rng.random(150) < 0.3, rng.random(200) < 0.5
    tastes = np.column_stack([-age, 2.0 * north - 1]) + 0.5 * rng.normal(size=(200, 2))
    loadings = np.column_stack([loudness, 2.0 * jazz - 1]) + 0.3 * rng.normal(size=(150, 2))
    utilities = 0.8 * tastes @ loadings.T - price + 0.3 * rng.normal(size=150)
    tags = [["jazz"] * int(a) + ["live"] * int(b) for a, b in zip(jazz, live, strict=True)]
    items = pd.DataFrame({"item": range(150), "price": price, "loudness": loudness, "tags": tags})
    users = pd.DataFrame({"user": range(200), "age": age, "region": np.where(north, "N", "S")})
    users["height"] = rng.normal(size=200)
    X = draw_votes(utilities[:N_USERS, :N_ITEMS], 6000, rng)
    return SimpleNamespace(
        X=X,
        X_test=draw_votes(utilities[:N_USERS, :N_ITEMS], 10_000, rng),
        utilities=utilities,
        items=items,
        users=users,
        matrix=np.column_stack([price, loudness, jazz, live]),
        model=fit(X, item_features=items, user_features=users),
    )


def test_features_help_with_known_ids_and_predict_new_ones(world):
    plain, model = fit(world.X), world.model
    assert log_loss(model, world.X_test) < log_loss(plain, world.X_test) - 0.01
    assert agreement(model, world.utilities) > 0.88
    assert agreement(model, world.utilities, NEW_USERS) > 0.83
    assert_array_equal(model.items_, range(150))
    assert_array_equal(model.users_, range(200))


def test_probabilities_for_new_ids_are_calibrated(world):
    X = draw_votes(world.utilities[N_USERS:, N_ITEMS:], 30_000, np.random.default_rng(1))
    margin = world.model.decision_function(X + np.array([N_USERS, N_ITEMS, N_ITEMS]))
    losses = [np.logaddexp(0, -scale * margin).mean() for scale in (1, 0.7, 0.85, 1.15, 1.4)]
    assert losses[0] < min(losses) + 0.003


FORMS = {
    "dict": lambda w: w.items.to_dict("list"),
    "shuffled": lambda w: w.items.sample(frac=1, random_state=0),
    "blanks": lambda w: w.items.assign(price=w.items["price"].mask(w.items["item"] % 40 == 0)),
    "category": lambda w: w.items.assign(tags=w.items["tags"].str.join("+")),
    "vectors": lambda w: {"id": range(150), "embedding": list(w.matrix)},
    "rows": lambda w: [(k, *row) for k, row in enumerate(w.matrix.tolist())],
    "dense": lambda w: (np.arange(150), w.matrix),
    "wide": lambda w: (range(150), w.matrix @ np.random.default_rng(0).normal(size=(4, 384))),
    "sparse": lambda w: (
        np.arange(150),
        scipy.sparse.hstack([w.matrix, scipy.sparse.eye_array(150)]),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_predicts_new_items(world, form):
    model = fit(world.X, item_features=FORMS[form](world))
    assert agreement(model, world.utilities) > 0.83


@pytest.mark.parametrize("sparse", [False, True])
def test_many_items_with_few_votes_each(sparse):
    """Large enough for the regression's shortcuts: one step a sweep, and no squared matrix."""
    rng = np.random.default_rng(0)
    if sparse:
        matrix = scipy.sparse.random_array((24_000, 400), density=0.01, rng=rng).sign().tocsr()
        loadings = matrix @ rng.normal(size=(400, 2)) / 2
    else:
        loadings = rng.normal(size=(24_000, 2))
        hidden = np.hstack([loadings, rng.normal(size=(24_000, 10))])
        matrix = hidden @ rng.normal(size=(12, 240)) + rng.normal(size=(24_000, 240))
    utilities = np.column_stack([np.ones(100), rng.normal(size=100)]) @ loadings.T
    X = draw_votes(utilities[:, :23_000], 40_000, rng)
    with pytest.warns(match="no row in item_features"):
        model = fit(X, item_features=(np.arange(10, 24_000), matrix[10:]))
    assert agreement(model, utilities, np.arange(100), np.arange(23_000, 24_000)) > 0.85


@pytest.mark.parametrize(
    "params",
    [{"link": "probit"}, {"fit_item_bias": False}, {"n_components": 2}],
)
def test_features_under_other_settings(world, params):
    model = fit(world.X, item_features=world.items, user_features=world.users, **params)
    assert agreement(model, world.utilities) > 0.83


def test_one_global_ranking_takes_features(world):
    model = fit(world.X, n_components=0, item_features=world.items, user_features=world.users)
    assert np.corrcoef(model.item_bias_[N_ITEMS:], world.utilities.mean(0)[N_ITEMS:])[0, 1] > 0.9
    assert_array_equal(model.predict_utility(0, NEW_ITEMS), model.predict_utility(199, NEW_ITEMS))


def test_features_beside_covariates_and_string_ids(world):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(draw_votes(np.zeros((N_USERS, N_ITEMS)), 6000, rng), columns=["u", "i", "j"])
    X["delta_size"] = rng.normal(size=len(X))
    margin = world.utilities[X.u, X.i] - world.utilities[X.u, X.j] + X["delta_size"] + 0.5
    y, X = rng.logistic(size=len(X)) < margin, X.astype({"i": str, "j": str})
    items = world.items.astype({"item": str})
    model = PairwiseMatrixFactorization(fit_position_bias=True, item_features=items[::-1])
    model.fit(X, y).add_items(items[:1].assign(item="copy of 0", price=-5))
    assert_allclose([*model.coef_, model.position_bias_], [1, 0.5], atol=0.15)
    assert model.recommend(-1, 1)["item"] == ["copy of 0"]


def test_units_do_not_matter(world):
    items = world.items.assign(price=1e12 + 1e9 * world.items["price"])
    users = world.users.assign(age=-1e-9 * world.users["age"])
    model = fit(world.X, item_features=items, user_features=users)
    assert_allclose(model.predict_utility(*GRID), world.model.predict_utility(*GRID), atol=0.02)


def noise(kind, n, rng):
    ids = np.arange(n)
    if kind == "columns":
        return {"id": ids, **{f"c{k}": rng.normal(size=n) for k in range(20)}}
    if kind == "names":
        return {"id": ids, "name": ids.astype(str), "kind": rng.integers(5, size=n).astype(str)}
    if kind == "tags":
        return ids, scipy.sparse.random_array((n, 2000), density=0.003, rng=rng).sign()
    return ids, rng.normal(size=(n, kind))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_users", "n_items", "size"), [(150, 30, 8000), (1000, 100, 15_000), (80, 400, 12_000)]
)
def test_pure_noise_costs_next_to_nothing(n_users, n_items, size):
    rng = np.random.default_rng(size)
    utilities = planted_utilities(n_users, n_items, 2, rng)
    X, X_test = draw_votes(utilities, size, rng), draw_votes(utilities, 20_000, rng)
    plain = log_loss(fit(X), X_test)
    for kind in (2, 384, "columns", "names", "tags"):
        for name, n in (("item_features", n_items), ("user_features", n_users)):
            model = fit(X, **{name: noise(kind, n, rng)})
            assert log_loss(model, X_test) < plain + 0.002, (kind, name)


def test_new_items_are_recommended_similar_and_asked_about(world):
    model, truth = world.model, world.utilities
    top = model.recommend(range(200), 3, candidates=NEW_ITEMS)
    best = np.sort(truth[:, N_ITEMS:], axis=1)[:, -3:].mean()
    assert truth[top["user"], top["item"]].mean() > 0.85 * best
    assert np.isin(model.recommend(range(20))["item"], NEW_ITEMS).any()
    similar, personal = model.similar_items(NEW_ITEMS, 3), truth - truth.mean(axis=0)
    assert np.corrcoef(personal.T)[similar["query"], similar["item"]].mean() > 0.85
    pairs = model.suggest_pairs(None, 20)
    assert (np.maximum(pairs["first"], pairs["second"]) >= N_ITEMS).all()
    assert len(model.suggest_pairs(199, 5, candidates=NEW_ITEMS)["first"]) == 5


def test_adding_ids_equals_giving_their_features_at_fit(world):
    # Even ids were compared, so that the new ones fall between them.
    order = np.r_[0:220:2, 1:80:2]
    X, items = world.X.copy(), world.items.assign(item=order)
    X[:, 1:] = order[X[:, 1:]]
    model = fit(X, item_features=items[:N_ITEMS], user_features=world.users[:N_USERS])
    before = model.predict_proba(X)
    assert model.add_items(items.assign(price=items["price"].where(order % 2 == 1, 9))) is model
    model.add_users(world.users[:180]).add_users(world.users[170:].to_dict("list"))
    assert_array_equal(model.predict_proba(X), before)
    for added, given in zip(
        model.predict_utility(GRID[0], order, return_std=True),
        world.model.predict_utility(*GRID, return_std=True),
        strict=True,
    ):
        assert_allclose(added, given, atol=0.02)
    assert not np.isin(model.recommend(0, 150)["item"], X[X[:, 0] == 0, 1:]).any()
    assert_allclose(model.fold_in(X[:1]).predict_proba(X), before, atol=0.2)


def test_a_newcomer_starts_from_their_features(world):
    rng, model = np.random.default_rng(0), deepcopy(world.model)
    X = draw_votes(world.utilities, 80, rng, NEW_USERS.repeat(2))
    model.fold_in(X).fold_in(X * [-1, 1, 1])
    X_test = draw_votes(world.utilities, 8000, rng, NEW_USERS.repeat(200))
    assert log_loss(model, X_test) < log_loss(model, X_test * [-1, 1, 1]) - 0.04
    model.fold_in(draw_votes(world.utilities, 2000, rng, NEW_USERS.repeat(50)), history="replace")
    assert log_loss(model, X_test) < log_loss(world.model, X_test) - 0.01


def test_importance_finds_what_was_planted(world):
    table = pd.DataFrame(feature_importance(world.model)).set_index("feature")
    assert table["importance"].is_monotonic_decreasing
    assert table.loc["tags=jazz", ["side", "column"]].tolist() == ["item", "tags"]
    assert table.loc["price", "shared"] == pytest.approx(-world.items["price"].std(), abs=0.15)
    assert table.loc["price", "taste"] < 0.35
    assert_allclose(table.loc[["loudness", "tags=jazz", "age"], "taste"], 0.85, atol=0.2)
    assert (table.loc[["tags=live", "height"], "importance"] < 0.15).all()
    with pytest.raises(ValueError, match="fitted with item_features"):
        feature_importance(fit(world.X[:2000], n_components=0))


def test_warm_starts_gain_and_lose_features(world):
    model = fit(world.X, warm_start=True)
    plain, features = log_loss(model, world.X_test), log_loss(world.model, world.X_test)
    for _ in range(2):
        model.set_params(item_features=world.items, user_features=world.users).fit(world.X)
        assert log_loss(model, world.X_test) == pytest.approx(features, abs=0.003)
        assert agreement(model, world.utilities, NEW_USERS) > 0.83
    model.set_params(item_features=None, user_features=None).fit(world.X)
    assert log_loss(model, world.X_test) == pytest.approx(plain, abs=0.005)
    assert len(model.items_) == N_ITEMS


def test_clones_searches_and_files_carry_features(world, tmp_path):
    expected = world.model.predict_utility(*GRID)
    assert_array_equal(clone(world.model).fit(world.X).predict_utility(*GRID), expected)
    grid, folds = {"item_features": [None, world.items]}, UserStratifiedKFold(2, random_state=0)
    search = GridSearchCV(PairwiseMatrixFactorization(random_state=0), grid, cv=folds)
    assert search.fit(world.X).best_index_ == 1
    search = PairwiseMatrixFactorizationCV([0, 2], cv=2, item_features=world.items, random_state=0)
    assert agreement(search.fit(world.X), world.utilities) > 0.83
    save(world.model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz").add_items(world.items[-1:].assign(item=150))
    assert_array_equal(loaded.predict_utility(*GRID), expected)
    assert_allclose(loaded.predict_utility(GRID[0][:, 0], 150), expected[:, 149], atol=1e-5)


BAD = {
    "Row 150 of .*3 is also in row 3": lambda items: pd.concat([items, items[3:4]]),
    "is a string, but each id": lambda items: items.astype({"item": str}),
    "Row 7 of .*'price'.*infinite": lambda t: t.assign(price=t["price"].mask(t.index == 7, np.inf)),
    "at least one feature": lambda items: items[["item"]],
}


@pytest.mark.parametrize("message", BAD)
def test_bad_features_are_named_and_change_nothing(world, message):
    model, bad = deepcopy(world.model), BAD[message](world.items)
    with pytest.raises((ValueError, TypeError), match=message):
        model.add_items(bad)
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(item_features=bad).fit(world.X)
    assert_array_equal(model.predict_utility(*GRID), world.model.predict_utility(*GRID))


def test_other_refusals(world, model):
    with pytest.raises(ValueError, match="none of the ids in X"):
        fit(world.X, user_features=world.users[N_USERS:])
    with pytest.raises(ValueError, match="takes no features"):
        fit(world.X, solver="lbfgs", item_features=world.items)
    with pytest.raises(ValueError, match="limit of 100,000"):
        fit(world.X, item_features=(range(150), scipy.sparse.csr_array((150, 100_001))))
    with pytest.raises(ValueError, match="fitted with user_features"):
        model.add_users(world.users)
    with pytest.raises(ValueError, match=r"Missing: \['tags'\]"):
        deepcopy(world.model).add_items(world.items.drop(columns="tags"))


def test_ids_without_features_are_counted_and_still_learned(world):
    with pytest.warns(match="20 of the 110 items in X have no row .* such as 0") as caught:
        model = fit(world.X, item_features=world.items[20:])
    assert caught[0].filename == __file__
    assert agreement(model, world.utilities, items=np.arange(20)) > 0.8
    assert agreement(model, world.utilities) > 0.83


def test_features_that_never_vary_change_nothing(world):
    model = fit(world.X, item_features={"id": range(150), "one": [1] * 150, "kind": ["a"] * 150})
    expected = log_loss(fit(world.X), world.X_test)
    assert log_loss(model, world.X_test) == pytest.approx(expected, abs=0.001)
