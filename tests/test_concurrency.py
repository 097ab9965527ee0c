"""Threads, caches and files as they are in a server or a container."""

import copy
import os
import pickle
import sys
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import sklearn_compfact
from sklearn_compfact import load, save
from sklearn_compfact._engine import threads
from sklearn_compfact._solvers.variational import loop
from sklearn_compfact.inspection import _leaderboard

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
ONE_KERNEL = """
import numpy as np
from sklearn_compfact._tables.hashing import _insert
def use():
    table = np.full((2, 2), -1)
    _insert(table, np.array([7]))
    print(table.max(), len(_insert.stats.cache_hits))
"""


def test_threads_that_fold_in_and_predict_lose_nothing(model):
    model.fold_in([(9999, 5, 6), (9999, 7, 8)])

    def answers():
        return [*model.predict_preference([9999] * 50, 1, 2), *model.recommend(9999)["score"]]

    def work(user):
        model.fold_in([(user, 1, 2)])
        return answers()

    right, interval = answers(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            assert all(found == right for found in pool.map(work, range(1000, 1120)))
    finally:
        sys.setswitchinterval(interval)
    assert len(model.users_) == 150 + 121
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert len(twin.fold_in([(-1, 1, 2)]).users_) == len(model.users_) + 1
    assert not hasattr(clone(model), "users_")


def test_repeated_answers_count_however_they_are_sent(model):
    together = copy.deepcopy(model).fold_in([(900, 1, 2)] * 30).predict_preference(900, 1, 2)
    for _ in range(30):
        model.fold_in([(900, 1, 2)])
    assert model.predict_preference(900, 1, 2) == pytest.approx(together, abs=0.06)
    with pytest.raises(ValueError, match="'keep' or 'replace'"):
        model.fold_in([(900, 1, 2)], history="auto")


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_threadpool_limits_count_unless_n_threads_is_given(model, monkeypatch):
    used, X = [], np.tile([0, 1, 2], (threads.PARALLEL_ROWS, 1))
    monkeypatch.setattr(threads, "_on_threads", lambda n_threads, *args: used.append(n_threads))
    for limit, n_threads, expected in ((1, None, set()), (2, None, {2}), (1, 2, {2})):
        used.clear()
        with threadpool_limits(limit):
            model.set_params(n_threads=n_threads).predict(X)
        assert set(used) == expected


@posix
def test_a_cache_that_fails_costs_only_time_and_a_terminal_is_told(python, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    script = """
import io, pathlib, resource, sys
from sklearn_compfact._tables.hashing import kernel
sys.stderr = io.StringIO()
sys.stderr.isatty = lambda: True
def anew():
    global _insert
    _insert.py_func.__qualname__ = "_insert"
    _insert = kernel(_insert.py_func)
    use()
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # As on a full disk.
use()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
anew(), anew()
for damage in (lambda old: old[:40], lambda old: old[:2000] + bytes(99) + old[2099:]):
    for path in pathlib.Path("cache").rglob("*.nb?"):
        path.write_bytes(damage(path.read_bytes()))
    anew(), anew()
print(sys.stderr.getvalue().count("compiling"))
"""
    printed = python(ONE_KERNEL + script, env=env).splitlines()
    assert printed == ["7 0", *3 * ["7 0", "7 1"], "1"]


def test_a_zip_imports_and_a_changed_constant_renews_the_kernels_that_use_it(python, tmp_path):
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from sklearn_compfact._observations import answers
        from sklearn_compfact._tables import hashing
        assert answers.__file__.startswith(sys.argv[1])
        print(answers._find_choices.py_func.__qualname__, hashing._insert.py_func.__qualname__)
    """
    root, names = Path(sklearn_compfact.__file__).parent, []
    for limit in ("1_000", "999"):
        with zipfile.ZipFile(archive := tmp_path / f"{limit}.zip", "w") as file:
            for path in root.rglob("*.py"):
                source = path.read_text("utf-8")
                source = source.replace("MAX_ANSWER_ITEMS = 1_000", f"MAX_ANSWER_ITEMS = {limit}")
                file.writestr(path.relative_to(root.parent).as_posix(), source)
        names.append(python(script, archive).split())
    assert names[0][0] != names[1][0]
    assert names[0][1] == names[1][1]


@posix
def test_a_child_forked_during_fold_in_can_fold_in_and_save(python, model, tmp_path):
    save(model, tmp_path / "model.npz")
    script = """
        import os, signal, threading
        from sklearn_compfact import load, save
        model, done = load("model.npz"), threading.Event()
        def work():
            while not done.is_set():
                model.fold_in([(900, 1, 2)], history="replace")
        threading.Thread(target=work, daemon=True).start()
        for _ in range(12):
            if not (child := os.fork()):
                signal.alarm(120)
                save(model.fold_in([(901, 1, 2)]), "child.npz")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        print(901 in load("child.npz").users_)
    """
    assert python(script) == "True\n"


def test_a_fit_that_overlaps_a_board_leaves_blas_as_it_was(planted, model, monkeypatch):
    def blas():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def start_a_fit(*args):
        """The board ends while the fit is in the solver."""
        fits.append(pool.submit(clone(model).fit, planted.X))
        entered.wait(60)
        return read(*args)

    def wait_for_the_board(*args):
        entered.set()
        ended.wait(60)
        return begin(*args)

    entered, ended, fits = threading.Event(), threading.Event(), []
    read, begin = _leaderboard._read, loop.first_parameters
    monkeypatch.setattr(_leaderboard, "_read", start_a_fit)
    monkeypatch.setattr(loop, "first_parameters", wait_for_the_board)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = blas()
        _leaderboard.leaderboard(model, planted.X)
        ended.set()
        fits[0].result()
        assert blas() == before


def test_disabling_the_jit_gives_a_clear_error(python):
    script = """
        import numpy as np, sklearn_compfact as cf
        for X in ([("u", "a", "b")], np.tile([0, 1, 2], (200_000, 1))):
            try:
                cf.PairwiseMatrixFactorization().fit(X)
            except RuntimeError as error:
                print("NUMBA_DISABLE_JIT" in str(error))
    """
    assert python(script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == "True\nTrue\n"


@posix
def test_save_leaves_a_read_only_file(model):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        save(model, path := Path(folder) / "model.npz")
        path.chmod(0o444)
        model.fold_in([(900, 1, 2)])
        os.seteuid(user or 65534)  # Root may write to any file.
        try:
            with pytest.raises(PermissionError, match=r"model\.npz"):
                save(model, path)
        finally:
            os.seteuid(user)
        assert_array_equal(load(path).users_, range(150))
        assert os.listdir(folder) == ["model.npz"]
