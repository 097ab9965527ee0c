"""Algorithm 1 and the paper's claims, at small sizes."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.stats import ortho_group
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning

from sklearn_compfact import PairwiseMatrixFactorization, theory
from sklearn_compfact.datasets import make_comparisons

PAPER = {"alpha": 0, "fit_item_bias": False, "dtype": np.float64, "random_state": 0}
UNFINISHED = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def sphere_truth(n_users, n_items, size, link="logistic"):
    Z = np.random.default_rng(0).normal(size=(n_users + n_items, 3))
    truth = theory.balanced_factors(
        *np.split(Z / np.linalg.norm(Z, axis=1, keepdims=True), [n_users])
    )
    return truth, make_comparisons(
        n_comparisons=size, factors=truth, noiseless=True, link=link, random_state=0
    )


class Errors(FitCallback):
    def __init__(self, truth):
        self.truth, self.values = truth, []

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        factors = fitted_estimator.user_factors_, fitted_estimator.item_factors_
        self.values.append(theory.aligned_error(*factors, *self.truth))


@UNFINISHED
@pytest.mark.parametrize("link", ["logistic", "probit"])
@pytest.mark.parametrize("incoherence", [None, 0.5])
def test_steps_match_a_literal_transcription(link, incoherence):
    _, (X, y) = sphere_truth(6, 8, 200)
    Z = np.random.default_rng(1).normal(size=(14, 3))
    radius = incoherence and 4 / 3 * np.sqrt(incoherence / 14) * np.linalg.norm(Z)
    projection = {"incoherence": incoherence} if incoherence else {"project": False}
    model = PairwiseMatrixFactorization(
        3,
        solver="pgd",
        link=link,
        learning_rate=0.9,
        balance=0.01,
        init=(Z[:6], Z[6:]),
        **projection,
        **PAPER,
    )
    expected = Z
    for n_steps in (1, 2):
        expected = reference.algorithm_one_step(expected, 6, X, y, link, 0.9, 0.01, radius)
        model.set_params(max_iter=n_steps).fit(X, y)
        assert_allclose(np.vstack([model.user_factors_, model.item_factors_]), expected, atol=1e-12)


@UNFINISHED
def test_the_projections_clip_rows_and_then_centre_items():
    U, V = np.array([[3.0, 4.0], [0.3, 0.4]]), np.array([[0.0, 5.0], [0.0, -0.5], [0.5, 0.0]])
    mu = 5 * (3 / 4) ** 2 / (np.sum(U**2) + np.sum(V**2))  # The radius is then 1.
    model = PairwiseMatrixFactorization(
        2, solver="pgd", learning_rate=1e-14, incoherence=mu, init=(U, V), max_iter=1, **PAPER
    )
    model.fit([(0, 0, 1), (1, 1, 2)])
    assert_allclose(model.user_factors_, [[0.6, 0.8], [0.3, 0.4]])
    assert_allclose(model.item_factors_, np.array([[0, 1], [0, -0.5], [0.5, 0]]) - 1 / 6)


@UNFINISHED
def test_the_loss_ignores_rotation_scale_and_shift_but_the_balance_term_sees_scale():
    _, rows = sphere_truth(6, 8, 200)
    rng = np.random.default_rng(2)
    U, V, Q = rng.normal(size=(6, 3)), rng.normal(size=(8, 3)), ortho_group.rvs(3, random_state=0)

    def value(U, V, balance):
        still = {"learning_rate": 1e-15, "project": False, "max_iter": 1}
        model = PairwiseMatrixFactorization(
            3, solver="pgd", balance=balance, init=(U, V), **still, **PAPER
        )
        return model.fit(*rows).loss_curve_[0]

    for moved in ((U @ Q, V @ Q), (3 * U, V / 3), (U, V + rng.normal(size=3))):
        assert value(*moved, 0) == pytest.approx(value(U, V, 0))
    assert value(U @ Q, V @ Q, 1) == pytest.approx(
        value(U, V, 0) + np.sum((U.T @ U - V.T @ V) ** 2) / 4
    )
    assert value(3 * U, V / 3, 1) > 2 * value(U, V, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "project", "link"),
    [
        (0.5, True, "logistic"),
        (2, True, "logistic"),
        (1, False, "logistic"),
        ("random", True, "logistic"),
        ("random", False, "logistic"),
        ("spectral", False, "logistic"),
        ("spectral", True, "probit"),
    ],
)
def test_descent_converges_linearly(start, project, link):
    truth, rows = sphere_truth(60, 90, 2500, link)
    rng = np.random.default_rng(3)
    init = start
    if not isinstance(start, str):
        init = [part + start * rng.normal(size=part.shape) for part in truth]
        if not project:  # Only P_H removes a shift of all items, which no comparison can see.
            init[1] -= init[1].mean(axis=0)
    errors = Errors(truth)
    model = PairwiseMatrixFactorization(
        3, solver="pgd", link=link, init=init, project=project, **PAPER
    )
    model.set_callbacks(errors).fit(*rows)
    tail = np.log(errors.values[len(errors.values) // 4 :])
    assert errors.values[-1] < 1e-8
    assert np.corrcoef(np.arange(len(tail)), tail)[0, 1] < -0.999


@UNFINISHED
@pytest.mark.filterwarnings("ignore:The items")
def test_descent_stalls_on_too_few_rows():
    (U, V), rows = sphere_truth(60, 90, 400)
    model = PairwiseMatrixFactorization(3, solver="pgd", max_iter=1500, **PAPER).fit(*rows)
    assert (
        theory.utility_error(
            model.user_factors_, model.item_factors_, U[model.users_], V[model.items_]
        )
        > 0.05
    )


def test_lbfgs_recovers_balanced_factors_from_two_rows_a_parameter():
    truth, rows = sphere_truth(200, 300, 3300)
    model = PairwiseMatrixFactorization(3, solver="lbfgs", **PAPER).fit(*rows)
    U, V = model.user_factors_, model.item_factors_
    assert theory.utility_error(U, V, *truth) < 1e-6
    assert theory.aligned_error(U, V, *truth) < 1e-4
    assert_allclose(U.T @ U, V.T @ V, atol=1e-9)
    assert_allclose(V.sum(axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("project", [True, False])
@pytest.mark.parametrize("step", [1e5, 1e30, 1e300])
def test_a_diverging_step_is_named(project, step):
    model = PairwiseMatrixFactorization(
        3, solver="pgd", learning_rate=step, project=project, max_iter=50, **PAPER
    )
    with pytest.warns(ConvergenceWarning, match="diverged.*learning_rate=1"):
        model.fit(*sphere_truth(20, 30, 900)[1])
