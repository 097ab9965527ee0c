"""Results must not depend on threads, and nothing that users do with processes may break them."""

import os
import signal
import subprocess
import sys

import joblib
import numba
import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal
from reference import draw_study
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact._engine import threads
from sklearn_compfact.datasets import make_comparisons

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PRELUDE = """
import warnings, zlib
from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.datasets import make_comparisons
warnings.simplefilter("ignore")
X, y = make_comparisons(900, 300, 3, 150_000, skew=0.8, random_state=0)
def digest(n_threads=None):
    model = PairwiseMatrixFactorization(max_iter=4, n_threads=n_threads, random_state=0).fit(X, y)
    return zlib.crc32(model.predict_proba(X).tobytes())
"""


@pytest.fixture(scope="module")
def large():
    return make_comparisons(900, 300, 3, 150_000, skew=0.8, random_state=0)


@pytest.fixture
def teams(monkeypatch):
    """How many threads took part in each kernel that was spread over threads."""
    if numba.config.NUMBA_NUM_THREADS < 2:
        pytest.skip("needs two cores")

    def counted(n_threads, address, args):
        on_threads(n_threads, address, args)
        claims, n_tasks = args[0]
        sizes.append(claims - n_tasks)  # Each thread ends by claiming one task past the last.

    on_threads, sizes = threads._on_threads, []
    monkeypatch.setattr(threads, "_on_threads", counted)
    return sizes


def factors(rows, **params):
    model = PairwiseMatrixFactorization(4, max_iter=6, random_state=0, **params).fit(*rows)
    return np.vstack([model.user_factors_, model.item_factors_])


@pytest.mark.parametrize(
    "params", [{}, {"solver": "lbfgs", "alpha": 1}, {"solver": "pgd", "alpha": 0}]
)
def test_one_or_two_threads_give_identical_factors(large, params, teams):
    with threadpool_limits(2, "blas"):
        alone = factors(large, n_threads=1, **params)
        assert not teams
        assert_array_equal(factors(large, n_threads=2, **params), alone)
        assert set(teams) == {2}
        # The fits leave no limit behind, on the kernels or on BLAS.
        assert threads._limit.get() is None
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["joint", "choices, covariates", "covariates, features"])
def test_one_or_two_threads_give_identical_predictions(kind):
    rng, params = np.random.default_rng(0), {"max_iter": 4, "random_state": 0}
    n_users, n_items, each = (6000, 14, 25) if kind == "joint" else (1500, 100, 80)
    X, y = draw_study(kind, rng, n_users, n_items, each)
    if "features" in kind:
        params["user_features"] = np.arange(n_users), rng.normal(size=(n_users, 3))
        params["item_features"] = np.arange(n_items), rng.normal(size=(n_items, 3))
    weight, results = (1 + X["user"] % 3).to_numpy(), []
    for n_threads in (1, 2):
        model = PairwiseMatrixFactorization(n_threads=n_threads, fit_position_bias=True, **params)
        model.fit(X, y, weight)
        assert model._model.users.row_start[-1] >= threads.PARALLEL_ROWS
        results.append(np.append(model.predict_proba(X), model.loss_curve_))
    assert_array_equal(*results)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The items")
def test_threads_share_a_large_catalogue_without_changing_it():
    rows = make_comparisons(900, 120_000, 3, 200_000, random_state=0)
    assert_array_equal(factors(rows, n_threads=1), factors(rows, n_threads=2))


@pytest.mark.slow
def test_joblib_workers_that_ask_for_more_threads_than_they_have(large):
    model = PairwiseMatrixFactorization(max_iter=6, n_threads=64, random_state=0)
    for result in Parallel(2)(delayed(model.fit)(*large) for _ in range(2)):
        assert_array_equal(result.user_factors_, model.fit(*large).user_factors_)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_more_threads_python_threads_and_fork(python, layer):
    script = """
import multiprocessing, numba
from concurrent.futures import ThreadPoolExecutor
digests = [digest(n) for n in (1, 3, 5)]
numba.threading_layer()  # Raises unless a prange really ran.
digests += ThreadPoolExecutor(3).map(digest, [None] * 3)
with multiprocessing.get_context("fork").Pool(2) as pool:
    digests += pool.map(digest, [2, 2])
print(len(digests), len(set(digests)))
"""
    env = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5"}
    assert python(PRELUDE + script, env=env) == "8 1\n"


def test_a_fresh_compilation_and_the_cache_give_identical_results(python, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    fresh = python(PRELUDE + "print(digest(2))", env=env)
    binaries = len(list(tmp_path.rglob("*.nbc")))
    assert python(PRELUDE + "print(digest(1))", env=env) == fresh
    assert len(list(tmp_path.rglob("*.nbc"))) == binaries > 0


def test_small_work_starts_no_threads_and_imports_no_extras(python):
    script = """
        import sys, numba, sklearn_compfact as cf
        model = cf.PairwiseMatrixFactorization().fit(*cf.datasets.make_comparisons())
        model.predict_preference(1, 2, 3), model.recommend(1)
        try:
            print(numba.threading_layer())
        except ValueError:
            print("no threads", {"dask", "distributed", "matplotlib", "polars"} & set(sys.modules))
    """
    assert python(script) == "no threads set()\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_one():
    script = """
model = PairwiseMatrixFactorization(random_state=0).fit(X, y)
before = model.item_bias_
try:
    model.set_params(tol=0, max_iter=10**6, verbose=1).fit(X, 1 - y)
except KeyboardInterrupt:
    print("stopped", (model.item_bias_ == before).all())
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script], **pipes) as process:
        try:
            process.stderr.read(1)  # The progress bar shows that the sweeps have begun.
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == b"stopped True\n"
        finally:
            process.kill()


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_threadpool_limits_count_unless_n_threads_is_given(model, monkeypatch):
    used, X = [], np.tile([0, 1, 2], (threads.PARALLEL_ROWS, 1))
    monkeypatch.setattr(threads, "_on_threads", lambda n_threads, *args: used.append(n_threads))
    for limit, n_threads, expected in ((1, None, set()), (2, None, {2}), (1, 2, {2})):
        used.clear()
        with threadpool_limits(limit):
            model.set_params(n_threads=n_threads).predict(X)
        assert set(used) == expected
