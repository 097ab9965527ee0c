"""Held-out scores are those of fresh data, whatever ties the rows together."""

from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import planted_utilities, ranked_pairs
from sklearn import config_context
from sklearn.callback import ScoringMonitor
from sklearn.model_selection import GridSearchCV, cross_val_score

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV
from sklearn_compfact._observations.folds import derived_share, stand_ins
from sklearn_compfact._observations.grouping import lay_out_pairs
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact.metrics import choice_log_loss, neg_log_loss_scorer, pairwise_log_loss
from sklearn_compfact.model_selection import UserItemKFold, UserStratifiedKFold

SCORES = np.random.default_rng(0).normal(size=30) / 2


def choices(n_users, each, seed, size=8):
    """Logit choices by users who all have the same utilities."""
    rng, n = np.random.default_rng(seed), n_users * each
    shown = np.argsort(rng.random((n, len(SCORES))))[:, :size]
    order = np.argsort(-SCORES[shown] - rng.gumbel(size=shown.shape))
    shown, answer = np.take_along_axis(shown, order, 1), np.arange(n).repeat(size - 1)
    columns = {"user": answer // each, "first": shown[answer, 0], "second": shown[:, 1:].ravel()}
    return pd.DataFrame(columns | {"answer": answer % each}), answer


def rankings(n_users, rank, length=10):
    rng = np.random.default_rng(rank)
    utilities = planted_utilities(n_users, 20, rank, rng, shared=0.5)
    shown = rng.permuted(np.tile(np.arange(20), (n_users, 1)), axis=1)[:, :length]
    return ranked_pairs(utilities + 0.3 * rng.normal(size=utilities.shape), shown)


@pytest.mark.parametrize("splitter", [UserStratifiedKFold, UserItemKFold])
@pytest.mark.parametrize("each", [1, 6])
def test_answers_and_groups_stay_in_one_fold(splitter, each):
    X, answer = choices(40, each, 0)
    # Each group ties one row of an answer to one row of another, often another user's.
    tied = np.random.default_rng(1).choice(len(X), (10, 2), replace=False)
    groups = np.arange(len(X))
    groups[tied[:, 0]] = tied[:, 1]
    splits = list(splitter(3, random_state=0).split(X, groups=groups))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(X)))
    for train, test in splits:
        assert not set(answer[train]) & set(answer[test])
        assert not set(groups[train]) & set(groups[test])


def test_user_item_folds_cut_a_users_only_ranking():
    X = rankings(20, 2)
    plain = [test.tolist() for _, test in UserItemKFold(random_state=0).split(X)]
    for args in ((pd.DataFrame(X).assign(answer="only"),), (X, None, X[:, 0])):
        assert [test.tolist() for _, test in UserItemKFold(random_state=0).split(*args)] == plain


def test_a_stand_in_knows_neither_item_of_the_rows_it_predicts():
    X = rankings(7, 2)
    predictor, learner, rows = stand_ins(read_rows(X), np.random.default_rng(0))
    for (user, first, second), stand_in in zip(X, predictor, strict=True):
        known = X[rows[learner == stand_in]]
        assert set(known[:, 0]) == {user}
        assert not {first, second} & set(known[:, 1:].ravel())


@pytest.mark.parametrize(("n_users", "each"), [(150, 8), (1200, 1)])
@pytest.mark.parametrize("by", ["answer", "groups"])
def test_the_cv_loss_of_choices_is_that_of_fresh_ones(n_users, each, by):
    (X, answer), fresh = choices(n_users, each, 0), choices(n_users, 6, 1)[0]
    given = {"X": X} if by == "answer" else {"X": X.iloc[:, :3], "groups": answer}
    search = PairwiseMatrixFactorizationCV([0, 2], cv=3, random_state=0).fit(**given)
    assert search.n_components_ == 0
    of_pair = -search.cv_results_["mean_test_score"].max()
    assert of_pair == pytest.approx(choice_log_loss(search, fresh.iloc[:, :3]), abs=0.025)
    told = -search.cv_results_["mean_test_choice"].max()
    scored, slack = (fresh, 0.06) if by == "answer" else (fresh.iloc[:, :3], 0.025)
    assert told == pytest.approx(choice_log_loss(search, scored), abs=slack)


@pytest.mark.parametrize("rank", [0, 2])
def test_the_rank_is_found_with_one_group_for_each_user(rank):
    X = rankings(200, rank)
    named = [(f"u{user}", first, second) for user, first, second in X.tolist()]
    search = PairwiseMatrixFactorizationCV(3, cv=3, random_state=0).fit(named, groups=X[:, 0])
    assert search.n_components_ == rank


def test_fewer_users_than_folds():
    X = rankings(3, 0, length=20)
    search = PairwiseMatrixFactorizationCV([0, 1], random_state=0).fit(X, groups=X[:, 0])
    assert (search.cv_results_["mean_test_score"] > -np.log(2)).all()


@pytest.mark.parametrize("rank", [0, 3])
def test_an_automatic_ridge_is_not_fooled_by_choices(rank):
    (X, answer), fresh = choices(60, 20, 0), choices(60, 40, 1)[0]
    truth = 1 / (1 + np.exp(SCORES[fresh["second"]] - SCORES[fresh["first"]]))
    params = {"solver": "lbfgs", "random_state": 0}
    model = PairwiseMatrixFactorization(rank, **params).fit(X)
    loss = pairwise_log_loss(None, model.predict_proba(fresh))
    assert loss < pairwise_log_loss(None, truth) + 0.03
    grouped = PairwiseMatrixFactorizationCV([rank], cv=2, **params)
    assert grouped.fit(X.iloc[:, :3], groups=answer).alpha_ == model.alpha_


@pytest.mark.slow
@pytest.mark.parametrize("slips", [0.005, 0.015])
@pytest.mark.parametrize("length", [6, 12])
def test_a_few_reversed_pairs_do_not_hide_that_pairs_come_from_ratings(slips, length):
    X, rng = rankings(150, 1, length), np.random.default_rng(0)
    y, search = (
        rng.random(len(X)) >= slips,
        PairwiseMatrixFactorizationCV([1], cv=3, random_state=0),
    )
    told = [-search.fit(X, outcome).cv_results_["mean_test_score"][0] for outcome in (None, y)]
    assert told[0] < told[1] < told[0] + 4 * slips  # A slip costs a few nats.
    model = PairwiseMatrixFactorization(4, solver="lbfgs", random_state=0)
    assert 0.45 < model.fit(X, y).alpha_ / model.fit(X).alpha_ < 2.1


def test_the_share_of_derived_pairs_falls_by_degrees_and_is_nothing_for_votes(planted):
    def share(*data):
        return derived_share(lay_out_pairs(read_rows(*data), np.float32))

    X = rankings(300, 2)
    luck = np.random.default_rng(0).random(len(X))
    shares = [share(X, luck >= slips) for slips in np.arange(0, 0.08, 0.002)]
    assert (shares[0], shares[-1]) == (1, 0)
    assert np.abs(np.diff(shares)).max() < 0.15
    assert share(planted.X, planted.y) == share(planted.X * [1, 1, 0], planted.y) == 0


def test_repeated_purchases_are_votes_though_their_winners_are_loyal():
    rng = np.random.default_rng(0)
    utility = rng.normal(0, 2.5, (100, 1, 4)) + rng.gumbel(size=(100, 25, 4))
    bought = enumerate(utility.argmax(axis=2))
    X = [(u, brand, other) for u, brands in bought for brand in brands for other in range(4)]
    assert PairwiseMatrixFactorizationCV([0, 2], cv=3, random_state=0).fit(X).n_components_ == 2
    assert derived_share(lay_out_pairs(read_rows(X).evidence(), np.float32)) == 0


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_callbacks(planted, routing):
    X, y = planted.X[:3000], planted.y[:3000]
    weight = np.where(y == 1, 3.0, 0.5)
    scoring, log = "scoring_train", "train_scores_as_pandas"
    if scoring not in signature(ScoringMonitor).parameters:  # scikit-learn 1.9
        scoring, log = "scoring", "data_as_pandas"
    monitor = ScoringMonitor(**{scoring: {"score": neg_log_loss_scorer}})
    model = PairwiseMatrixFactorization(0, fit_position_bias=True).set_callbacks(monitor)
    with config_context(enable_metadata_routing=routing):
        model.fit(X, y, weight)
    logged = getattr(monitor.get_logs(), log).iloc[0]["score"]
    assert logged == pytest.approx(neg_log_loss_scorer(model, X, y, weight), abs=1e-3)
    assert logged > neg_log_loss_scorer(model, X, y) + 0.1


def test_weights_reach_a_searchs_score_without_routing(planted):
    X, y = planted.X[:3000], planted.y[:3000]
    weight = np.where(y == 1, 3.0, 0.5)
    cv, model = UserStratifiedKFold(2, random_state=0), PairwiseMatrixFactorization(0)
    fits = [(model.fit(X[a], y[a], weight[a]).predict_proba(X[b]), b) for a, b in cv.split(X)]
    options = {"scoring": neg_log_loss_scorer, "cv": cv}
    search = GridSearchCV(model, {}, **options).fit(X, y, sample_weight=weight)
    weighted = [pairwise_log_loss(y[b], p, sample_weight=weight[b]) for p, b in fits]
    assert_allclose(-search.best_score_, np.mean(weighted), atol=1e-5)
    scores = cross_val_score(model, X, y, params={"sample_weight": weight}, **options)
    assert_allclose(-scores, [pairwise_log_loss(y[b], p) for p, b in fits], atol=1e-5)
