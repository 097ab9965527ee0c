import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_utilities, ranked_pairs
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV
from sklearn_compfact.metrics import accuracy_scorer, neg_log_loss_scorer, pairwise_log_loss
from sklearn_compfact.model_selection import UserItemKFold, UserStratifiedKFold

CV = UserStratifiedKFold(3, random_state=0)
ESTIMATOR = PairwiseMatrixFactorization(random_state=0)


def test_the_classifier_methods_agree(model, planted):
    X = planted.X_test
    proba, margin = model.predict_proba(X), model.decision_function(X)
    assert_array_equal(model.classes_, [0, 1])
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(np.log(proba[:, 1] / proba[:, 0]), margin, atol=1e-9)
    assert_array_equal(model.predict(X), proba.argmax(axis=1))
    assert_allclose(model.predict_preference(*X.T), proba[:, 1])
    assert model.score(X, planted.y_test) == np.mean(model.predict(X) == planted.y_test)


def test_a_model_that_knows_nothing_scores_half(model):
    assert model.score([(0, 100, 101), (1, 102, 103)]) == 0.5


def test_scoring_unseen_users_warns(planted):
    order = np.argsort(planted.X[:, 0])
    for scoring in (None, neg_log_loss_scorer):
        with pytest.warns(UserWarning, match="UserStratifiedKFold"):
            cross_val_score(
                ESTIMATOR, planted.X[order], planted.y[order], cv=KFold(2), scoring=scoring
            )


def test_a_clone_is_unfitted_and_fits_the_same(model, planted):
    copy = clone(model)
    assert not hasattr(copy, "users_")
    for call in (
        copy.predict,
        copy.recommend,
        copy.fold_in,
        copy.similar_items,
        copy.suggest_pairs,
    ):
        with pytest.raises(NotFittedError):
            call(planted.X)
    assert_array_equal(copy.fit(planted.X, planted.y).user_factors_, model.user_factors_)


@pytest.mark.slow
@pytest.mark.parametrize("with_y", [True, False])
def test_a_parallel_search_finds_the_planted_rank(planted, with_y):
    X, y = planted.X, planted.y
    if not with_y:
        X, y = np.where(y[:, None], X, X[:, [0, 2, 1]]), None
    estimator = PairwiseMatrixFactorization(solver="lbfgs", alpha=1.5, random_state=0)
    grid = {"n_components": [0, 1, 2, 4]}
    search = GridSearchCV(estimator, grid, scoring=neg_log_loss_scorer, cv=CV, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"n_components": 2}


def test_a_pipeline(model, planted):
    wide = np.column_stack([planted.y, planted.X])
    pipeline = make_pipeline(FunctionTransformer(lambda X: X[:, 1:]), clone(model)).fit(
        wide, planted.y
    )
    assert pipeline.score(wide, planted.y) == model.score(planted.X, planted.y)
    assert accuracy_scorer(pipeline, wide) == model.score(planted.X)


def test_weights_and_groups_are_routed(planted):
    X, y, rng = planted.X, planted.y, np.random.default_rng(0)
    weight, groups = rng.exponential(size=len(X)), X[:, 0] * 100 + rng.integers(9, size=len(X))
    losses, accuracies = [], []
    for train, test in CV.split(X, y, groups):
        model = clone(ESTIMATOR).fit(X[train], y[train], weight[train])
        losses.append(
            pairwise_log_loss(y[test], model.predict_proba(X[test]), sample_weight=weight[test])
        )
        accuracies.append(model.score(X[test], y[test], weight[test]))
    params = {"sample_weight": weight, "groups": groups}
    scoring = {"loss": neg_log_loss_scorer, "accuracy": accuracy_scorer}
    with sklearn.config_context(enable_metadata_routing=True):
        asking = (
            clone(ESTIMATOR)
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        results = cross_validate(make_pipeline(asking), X, y, cv=CV, scoring=scoring, params=params)
        assert_allclose(cross_val_score(asking, X, y, cv=CV, params=params), accuracies)
    assert_allclose(-results["test_loss"], losses)
    assert_allclose(results["test_accuracy"], accuracies)
    search = GridSearchCV(ESTIMATOR, {}, scoring=scoring, refit=False, cv=CV).fit(X, y, **params)
    assert_allclose(-search.cv_results_["mean_test_loss"], np.mean(losses))


class Stopper(FitCallback):
    def __init__(self, after):
        self.after, self.seen, self.closed = after, [], False

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration":
            self.seen.append(fitted_estimator)
        return len(self.seen) == self.after

    def teardown(self, estimator, context):
        self.closed = True


@pytest.mark.parametrize("solver", ["variational", "lbfgs", "pgd"])
def test_a_callback_sees_each_iterate_and_can_stop(planted, solver):
    callback = Stopper(4)
    model = PairwiseMatrixFactorization(2, solver=solver, random_state=0).set_callbacks(callback)
    model.fit(planted.X, planted.y)
    assert [seen.n_iter_ for seen in callback.seen] == [1, 2, 3, 4]
    assert callback.closed
    first, last, final = (
        m.predict_proba(planted.X) for m in (callback.seen[0], callback.seen[-1], model)
    )
    assert_allclose(last, final, atol=1e-5)
    assert np.abs(first - last).max() > 0.01


def test_the_progress_bar(planted, capsys):
    clone(ESTIMATOR).fit(planted.X, planted.y)
    assert capsys.readouterr() == ("", "")
    model = clone(ESTIMATOR).set_params(verbose=1).fit(planted.X, planted.y)
    assert f"{model.n_iter_}/500" in capsys.readouterr().err


@pytest.mark.parametrize("solver", ["variational", "lbfgs"])
def test_the_cv_estimator_picks_the_planted_rank(planted, solver):
    model = PairwiseMatrixFactorizationCV(4, cv=3, solver=solver, random_state=0).fit(
        planted.X, planted.y
    )
    assert model.n_components_ == model.rank_ == 2
    assert_array_equal(model.cv_results_["param_n_components"], range(5))
    plain = PairwiseMatrixFactorization(2, solver=solver, random_state=0).fit(planted.X, planted.y)
    assert_array_equal(model.predict_proba(planted.X), plain.predict_proba(planted.X))


@pytest.mark.slow
def test_the_cv_estimator_scores_like_a_grid_search(planted):
    ranks, X, y = [0, 1, 2, 5], planted.X, planted.y
    path = PairwiseMatrixFactorizationCV(ranks, cv=CV, n_jobs=2, random_state=0).fit(X, y)
    grid = GridSearchCV(ESTIMATOR, {"n_components": ranks}, scoring=neg_log_loss_scorer, cv=CV).fit(
        X, y
    )
    assert_allclose(
        path.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"], atol=0.003
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "quirk", "length", "n_users"),
    [
        (0, 1.0, 12, 500),
        (2, 0.0, 12, 500),
        (3, 0.7, 12, 500),
        (5, 0.3, 12, 500),
        (10, 0.3, 25, 200),
    ],
)
def test_the_cv_estimator_with_one_ranking_a_user(rank, quirk, length, n_users):
    rng = np.random.default_rng(rank)
    utilities = planted_utilities(n_users, 30, rank, rng, shared=0.5) + quirk * rng.normal(
        size=(n_users, 30)
    )
    X = ranked_pairs(
        utilities, rng.permuted(np.tile(np.arange(30), (n_users, 1)), axis=1)[:, :length]
    )
    assert abs(PairwiseMatrixFactorizationCV(random_state=0).fit(X).n_components_ - rank) <= 1


@pytest.mark.parametrize("grouped", [False, True])
def test_user_stratified_folds(grouped):
    rng = np.random.default_rng(0)
    owner = np.repeat(np.arange(40), rng.integers(1, 12, size=40))
    groups = np.repeat(
        np.arange(len(owner)), rng.integers(1, 1 + 3 * grouped, len(owner), endpoint=True)
    )
    X = np.column_stack([owner[groups], groups, groups + 1])
    splits = list(
        UserStratifiedKFold(4, random_state=0).split(X, groups=groups if grouped else None)
    )
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(len(X)))
    counts = [np.bincount(owner[np.unique(groups[test])], minlength=40) for _, test in splits]
    assert np.ptp(counts, axis=0).max() == 1
    for train, test in splits:
        assert len(train) + len(test) == len(X)
        assert not set(groups[train]) & set(groups[test])


def test_user_item_folds_hold_out_every_row_of_an_item():
    X = ranked_pairs(np.random.default_rng(0).random((20, 10)), np.tile(np.arange(10), (20, 1)))
    held = []
    for train, test in UserItemKFold(5, random_state=0).split(X):
        cells = {(u, item) for u, i, j in X[train] for item in (i, j)}
        assert len(cells) == 20 * 8
        assert all((u, i) not in cells or (u, j) not in cells for u, i, j in X[test])
        assert len(train) + len(test) == len(X)
        held += [(u, item) for u in range(20) for item in range(10) if (u, item) not in cells]
    assert len(set(held)) == 200


@pytest.mark.parametrize("splitter", [UserItemKFold(), UserStratifiedKFold()])
def test_too_few_rows_for_the_folds(splitter):
    with pytest.raises(ValueError, match="too few"):
        list(splitter.split([(0, 1, 2), (0, 2, 1)]))
