"""A `FrozenEstimator` stands wherever a fitted estimator does."""

import numpy as np
import pytest
from data import write_format_2
from matplotlib import pyplot
from numpy.testing import assert_equal
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from support import calls_that_take

from sklearn_compfact import PairwiseMatrixFactorizationCV, inspection, load, metrics, plot, save

X, Y, ITEMS, USERS = write_format_2.study()
OFFERS = {"shown": ["item 1", "item 2", "item 3"], "price": [1, 2, 4]}


@pytest.fixture(scope="module")
def fitted():
    """A model that every call has something to say about."""
    features = {"item_features": ITEMS, "user_features": USERS}
    return PairwiseMatrixFactorizationCV([1, 2], cv=2, random_state=0, **features).fit(X, Y)


def drawn(display):
    pyplot.close(display.figure_)
    lines = [np.asarray(line.get_xydata(), float) for line in display.ax_.lines]
    return lines + [np.asarray(points.get_offsets()) for points in display.ax_.collections]


def saved(estimator):
    save(estimator, "model.npz")
    return type(loaded := load("model.npz")), loaded.predict_proba(X), loaded.cv_results_


CALLS = {
    "save": saved,
    "inspection.audit_users": lambda m: inspection.audit_users(m, X, Y),
    "inspection.choice_shares": lambda m: inspection.choice_shares(m, OFFERS),
    "inspection.coefficients": inspection.coefficients,
    "inspection.feature_importance": inspection.feature_importance,
    "inspection.leaderboard": lambda m: inspection.leaderboard(m, X, Y),
    "inspection.taste_deviation": inspection.taste_deviation,
    "inspection.win_probabilities": lambda m: inspection.win_probabilities(m, X, Y),
    "metrics.choice_log_loss": lambda m: metrics.choice_log_loss(m, X, Y),
    "metrics.accuracy_scorer": lambda m: metrics.accuracy_scorer(m, X, Y),
    "metrics.neg_log_loss_scorer": lambda m: metrics.neg_log_loss_scorer(m, X, Y),
    "metrics.neg_choice_log_loss_scorer": lambda m: metrics.neg_choice_log_loss_scorer(m, X, Y),
    **{
        f"plot.{name}.from_estimator": lambda m, name=name: drawn(
            getattr(plot, name).from_estimator(m)
        )
        for name in ("ConvergenceDisplay", "RankSelectionDisplay", "TasteMapDisplay")
    },
}


def test_every_call_that_takes_a_fitted_estimator_is_listed():
    # `distributed.fit` fits the estimator that it is given, which is what freezing forbids.
    assert set(CALLS) == calls_that_take("estimator") - {"distributed.fit"}


@pytest.mark.parametrize("name", CALLS)
def test_a_frozen_estimator_gives_the_same_answer(name, fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_equal(CALLS[name](FrozenEstimator(fitted)), CALLS[name](fitted))


# The two scorers of probabilities take any classifier.
@pytest.mark.parametrize(
    "name", sorted(set(CALLS) - {"metrics.accuracy_scorer", "metrics.neg_log_loss_scorer"})
)
@pytest.mark.parametrize("frozen", [False, True])
def test_a_foreign_estimator_is_named(name, frozen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    foreign = DummyClassifier().fit(X, Y)
    with pytest.raises(TypeError, match="Got DummyClassifier"):
        CALLS[name](FrozenEstimator(foreign) if frozen else foreign)
