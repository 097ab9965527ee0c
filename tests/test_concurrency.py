"""One model under several Python threads and forks, as it is in a server."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_compfact import save
from sklearn_compfact._solvers.variational import loop
from sklearn_compfact.inspection import _leaderboard

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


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
