"""The default solver recovers from trouble or says so, and can be stopped at any sweep."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_study, log_loss
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import load, save
from sklearn_compfact._solvers.variational.shared.parameters import Parameters

KINDS = ["joint", "independent", "choices, covariates", "features"]


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    """Settings, rows, and their undisturbed fit."""
    rng, params = np.random.default_rng(0), {"random_state": 0}
    sizes = (150, 120, 100) if request.param == "independent" else (80, 12, 30)
    X, y = draw_study(request.param, rng, *sizes)
    if request.param == "features":
        params["user_features"] = np.arange(80), rng.normal(size=(80, 2))
        params["item_features"] = np.arange(12), rng.normal(size=(12, 2))
    return params, X, y, Model(**params).fit(X, y)


def disturb(monkeypatch, change):
    """After each shared update, replace the members' means with `change(sweep, means)`."""
    learn, sweeps = Parameters.learn, count(1)

    def disturbed(self, *args):
        gain = learn(self, *args)
        self.mean = change(next(sweeps), self.mean).astype(self.dtype)
        return gain

    monkeypatch.setattr(Parameters, "learn", disturbed)


def gap(model, other, X):
    return np.abs(model.predict_proba(X) - other.predict_proba(X)).mean()


@pytest.mark.parametrize(("when", "factor"), [(1, np.nan), (3, np.nan), (9, np.nan), (9, 1e15)])
def test_a_fit_recovers_from_a_divergence(case, monkeypatch, when, factor):
    params, X, y, clean = case
    disturb(monkeypatch, lambda sweep, mean: mean * (factor if sweep == when else 1))
    model = Model(**params).fit(X, y)
    assert model.loss_curve_ != clean.loss_curve_
    assert np.isfinite(model.loss_curve_).all()
    assert gap(model, clean, X) < 0.02


def test_a_fit_that_keeps_diverging_returns_its_best_state(case, monkeypatch):
    params, X, y, clean = case
    disturb(monkeypatch, lambda sweep, mean: mean * (np.nan if sweep >= clean.n_iter_ - 2 else 1))
    with pytest.warns(ConvergenceWarning, match="best state"):
        model = Model(**params).fit(X, y)
    assert gap(model, clean, X) < 0.02


@pytest.mark.parametrize("until", [60, np.inf])
def test_a_stall_is_not_convergence(case, monkeypatch, until):
    params, X, y, clean = case
    rng = np.random.default_rng(0)
    disturb(
        monkeypatch,
        lambda sweep, mean: (
            mean + rng.normal(0, 0.2, mean.shape) * (clean.n_iter_ - 2 <= sweep < until)
        ),
    )
    if until < np.inf:
        model = Model(**params).fit(X, y)
        assert model.n_iter_ > until
    else:
        with pytest.warns(ConvergenceWarning, match="best state"):
            model = Model(**params).fit(X, y)
    assert gap(model, clean, X) < 0.02


@pytest.mark.parametrize("rank", ["auto", 0])
def test_a_tolerance_of_zero_runs_every_sweep(case, rank):
    params, X, y, _ = case
    with pytest.warns(ConvergenceWarning, match="max_iter=150"):
        model = Model(rank, tol=0, max_iter=150, **params).fit(X, y)
    assert model.n_iter_ == 150
    assert log_loss(model, X, y) == pytest.approx(
        log_loss(Model(rank, **params).fit(X, y), X, y), abs=0.005
    )


class Recorder(FitCallback):
    def __init__(self):
        self.seen = []

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration":
            self.seen.append(fitted_estimator)
        return False


@pytest.mark.parametrize("sweeps", [1, 2, 8])
def test_a_callback_and_an_early_stop_see_the_same_whole_model(case, sweeps, tmp_path):
    params, X, y, clean = case
    watched = Model(**params).set_callbacks(recorder := Recorder()).fit(X, y)
    assert_array_equal(watched.predict_proba(X), clean.predict_proba(X))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        stopped = Model(max_iter=sweeps, **params).fit(X, y)
    save(stopped, tmp_path / "model.npz")
    answers = []
    for model in (recorder.seen[sweeps - 1], stopped, load(tmp_path / "model.npz")):
        assert model.n_iter_ == sweeps
        assert model.user_factors_.shape[1] == model.item_factors_.shape[1] == model.rank_
        model.fold_in(X[:10].assign(user=-1), y[:10])
        answers.append([*model.predict_proba(X)[:, 1], *model.recommend(-1, 2)["score"]])
    assert np.isfinite(answers).all()
    assert_allclose(answers[:2], answers[1:], atol=1e-6)
