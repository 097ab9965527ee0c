"""Time the library beside its peers, in one run.

Usage: python benchmarks/speed.py [SECTION ...]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import choix
import evalica
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
import torch
from implicit.cpu.bpr import BayesianPersonalizedRanking
from lightfm import LightFM
from measuring import forget_peak_memory, memory, named, print_sections, race, seconds, winner_first
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, convert
from sklearn_compfact._data.comparisons import group_by_user
from sklearn_compfact._data.table import read_table
from sklearn_compfact._solvers.contract import Settings
from sklearn_compfact._solvers.point.objective import Objective
from sklearn_compfact.metrics import neg_log_loss_scorer
from sklearn_compfact.model_selection import UserStratifiedKFold

CORES = len(os.sched_getaffinity(0))
N_ROWS = 5_000_000
Rows = Iterator[tuple[str, str, str, str]]
Model = partial(PairwiseMatrixFactorization, random_state=0)


def duration(time: float) -> str:
    unit, scale = ("s", 1) if time >= 1 else ("ms", 1e3) if time >= 1e-3 else ("µs", 1e6)
    return f"{time * scale:.3g} {unit}"


def faster(work: str, ours: float, peer: str, theirs: float) -> tuple[str, str, str, str]:
    return work, duration(ours), f"{peer}: {duration(theirs)}", f"{theirs / ours:.1f}× as fast"


def slower(work: str, ours: float, other: str, base: float) -> tuple[str, str, str, str]:
    return work, duration(ours), f"{other}: {duration(base)}", f"{ours / base:.2f}× the time"


@cache
def large() -> tuple[np.ndarray, np.ndarray, Any]:
    """Training rows, test rows, and the matrix of wins that the recommenders learn from."""
    train, test = np.split(winner_first(50_000, 10_000, 8, N_ROWS + 200_000), [N_ROWS])
    wins = scipy.sparse.csr_matrix((np.ones(N_ROWS, np.float32), (train[:, 0], train[:, 1])))
    return train, test, wins


@cache
def fitted() -> PairwiseMatrixFactorization:
    return Model().fit(large()[0])


def bpr(rank: int, epochs: int = 3) -> BayesianPersonalizedRanking:
    peer = BayesianPersonalizedRanking(factors=rank, iterations=epochs, num_threads=CORES)
    peer.fit(large()[2], show_progress=False)
    return peer


def per_epoch(time: float) -> float:
    """From three epochs over the distinct wins to one update for each row."""
    return time / 3 / large()[2].nnz * N_ROWS


def fit() -> Rows:
    train, test, _ = large()
    accuracy = fitted().score(test)
    ours, theirs = race(lambda: Model().fit(train), lambda: bpr(10), rounds=3)
    work = f"Default fit, 5 million rows (accuracy {accuracy:.3f})"
    yield slower(work, ours, "one epoch of implicit's BPR", per_epoch(theirs))


def torch_gradient(users: torch.Tensor, items: torch.Tensor, rows: torch.Tensor) -> None:
    users.grad = items.grad = None
    for u, i, j in rows.split(100_000, dim=1):
        gap = items.index_select(0, i) - items.index_select(0, j)
        torch.nn.functional.softplus(-(users.index_select(0, u) * gap).sum(1)).sum().backward()


def gradient() -> Rows:
    data = group_by_user(read_table(large()[0]).evidence(), np.float32)
    for rank in (8, 16, 32, 64):
        objective = Objective(data, Settings(rank, 0, False, False, 1, None, 0), rank)
        point = np.random.default_rng(0).normal(0, 0.3, objective.size).astype(np.float32)
        evaluate = partial(objective, point, 0.0)
        evaluate()
        *ours, theirs = race(evaluate, evaluate, evaluate, partial(bpr, rank), rounds=3)
        work = f"Loss and gradient, 5 million rows, rank {rank}"
        yield faster(work, float(np.median(ours)), "as many BPR updates", per_epoch(theirs))
        if rank == 16:
            factors = (
                torch.tensor(part, requires_grad=True) for part in objective.parts(point)[:2]
            )
            peer = partial(torch_gradient, *factors, torch.tensor(large()[0].T.copy()))
            ours_again, theirs = race(evaluate, peer, rounds=3)
            yield faster(work, ours_again, "PyTorch", theirs)


def recommend() -> Rows:
    model, wins, peer = fitted(), large()[2], bpr(10, 1)
    users = model.users_
    ours, theirs = race(
        lambda: model.recommend(users), lambda: peer.recommend(users, wins[users]), rounds=3
    )
    yield faster("Top 10 for 50,000 users", ours, "implicit", theirs)
    some = [(user, wins[user]) for user in users[::50].tolist()]
    ours, theirs = race(
        lambda: [model.recommend(user) for user, _ in some],
        lambda: [peer.recommend(user, row) for user, row in some],
    )
    yield faster("Top 10 for one user", ours / len(some), "implicit", theirs / len(some))


def predict() -> Rows:
    model, peer = fitted(), LightFM(10, loss="bpr").fit(large()[2], num_threads=CORES)
    u, i, j = winner_first(50_000, 10_000, 8, 1_000_000).T.astype(np.int32, order="C")
    ours, theirs = race(
        lambda: model.predict_preference(u, i, j),
        lambda: peer.predict(u, i, num_threads=CORES) - peer.predict(u, j, num_threads=CORES),
        rounds=9,
    )
    yield faster("`predict_preference`, a million rows", ours, "LightFM", theirs)
    rows = np.column_stack([u, i, j])[:1000]
    plain, arrays = rows.tolist(), [(int(row[0]), row[1:].copy()) for row in rows]
    ours, theirs = race(
        lambda: [model.predict_preference(*row) for row in plain],
        lambda: [peer.predict(user, items) for user, items in arrays],
    )
    yield faster("`predict_preference`, one row", ours / len(rows), "LightFM", theirs / len(rows))


def global_ranking() -> Rows:
    votes = named(winner_first(20_000, 200, 2, 1_000_000, bias_scale=1.0))
    winners = [evalica.Winner.X] * len(votes)

    def with_choix(counted: bool) -> None:
        codes, items = pd.factorize(pd.concat([votes["first"], votes["second"]]))
        winner, loser = codes.reshape(2, -1)
        if counted:
            wins = np.bincount(winner * len(items) + loser, minlength=len(items) ** 2)
            choix.ilsr_pairwise_dense(wins.reshape(len(items), -1).astype(float))
        else:
            choix.ilsr_pairwise(len(items), list(zip(winner.tolist(), loser.tolist(), strict=True)))

    peers = {
        "evalica": lambda: evalica.bradley_terry(votes["first"], votes["second"], winners),
        "choix": lambda: with_choix(counted=False),
        "choix, after counting wins with NumPy": lambda: with_choix(counted=True),
    }
    Model(0).fit(votes)
    ours, *theirs = race(lambda: Model(0).fit(votes), *peers.values(), rounds=3)
    for peer, time in zip(peers, theirs, strict=True):
        yield faster("`n_components=0`, a million votes, string ids", ours, peer, time)


def search() -> Rows:
    folds = UserStratifiedKFold(random_state=0)
    own = PairwiseMatrixFactorizationCV((*range(7), 8, 12, 16), cv=folds, random_state=0)
    ranks = {"n_components": own.n_components}
    grid = GridSearchCV(Model(), ranks, scoring=neg_log_loss_scorer, cv=folds)
    for sizes in ((500, 100, 2, 30_000), (3000, 1000, 4, 300_000), (2000, 300, 7, 200_000)):
        X = winner_first(*sizes)
        own.fit(X)
        ours, theirs = race(partial(own.fit, X), partial(grid.fit, X), rounds=3)
        work = f"Choosing among 10 ranks, {len(X):,} rows of rank {sizes[2]}"
        yield faster(work, ours, "`GridSearchCV`", theirs)


def self_merge(table: pd.DataFrame, value: str) -> pd.DataFrame:
    pairs = table.merge(table, on="user")
    return pairs.loc[pairs[f"{value}_x"] > pairs[f"{value}_y"], ["user", "item_x", "item_y"]]


def converters() -> Rows:
    rng = np.random.default_rng(0)
    for name, n_users, length in (("rating", 5000, 60), ("rank", 100_000, 10)):
        starts = rng.integers(5000, size=(n_users, 1))
        table = pd.DataFrame(
            {
                "user": np.repeat(np.arange(n_users), length),
                "item": (starts + rng.permutation(5000)[:length]).ravel() % 5000,
                "rating": rng.integers(1, 6, n_users * length),
                "rank": np.tile(np.arange(length), n_users),
            }
        )[["user", "item", name]]
        function = convert.from_ratings if name == "rating" else convert.from_rankings
        for ids, data in (("integer", table), ("string", table.astype({"user": str, "item": str}))):
            n_pairs = len(function(data).X)
            assert n_pairs == len(self_merge(data, name))
            ours, theirs = race(partial(function, data), partial(self_merge, data, name))
            work = f"`{function.__name__}`, {n_pairs / 1e6:.1f} million pairs, {ids} ids"
            yield faster(work, ours, "pandas self-merge", theirs)


def fold_in() -> Rows:
    def newcomers(model: PairwiseMatrixFactorization) -> None:
        for _ in range(100):
            rows[:, 0] += 1
            model.fold_in(rows)

    few, many = (Model().fit(winner_first(n, 200, 3, 30 * n)) for n in (2000, 200_000))
    rows = winner_first(1, 200, 3, 30) + np.array([10**6, 0, 0])
    small, big = race(partial(newcomers, few), partial(newcomers, many))
    yield slower("`fold_in` of one user into 200,000", big / 100, "into 2,000", small / 100)


def strings() -> Rows:
    train = large()[0]
    frames = {"pandas": named(train), "polars": pl.from_pandas(named(train))}
    base, *times = race(*(partial(Model().fit, X) for X in (train, *frames.values())))
    for library, time in zip(frames, times, strict=True):
        yield slower(f"Fit on a {library} frame of strings", time, "integer array", base)


def scale() -> Rows:
    train, huge = large()[0], winner_first(500_000, 10_000, 8, 10 * N_ROWS)
    before = memory("VmRSS")
    forget_peak_memory()
    Model().fit(huge)
    extra = (memory() - before) / len(huge)
    base, time = race(lambda: Model().fit(train), lambda: Model().fit(huge), rounds=3)
    yield slower(f"Fit on 50 million rows ({extra:.0f} bytes a row)", time, "5 million", base)
    wide = winner_first(50_000, 1_000_000, 8, N_ROWS)
    (time,) = race(lambda: Model().fit(wide), rounds=3)
    yield slower("Fit on 5 million rows of a million items", time, "10,000 items", base)


def threads() -> Rows:
    train, heavy = large()[0], large()[0].copy()
    heavy[::3, 0] = 0
    for name, X in (("5 million rows", train), ("one user holds a third of them", heavy)):
        many, one = race(*(partial(Model(n_threads=n).fit, X) for n in (CORES, 1)))
        yield faster(f"Fit on {CORES} threads, {name}", many, "1 thread", one)


def start() -> Rows:
    script = (
        "import sklearn_compfact as cf;"
        "cf.PairwiseMatrixFactorization().fit(*cf.datasets.make_comparisons(n_comparisons=5000))"
    )
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"NUMBA_CACHE_DIR": folder}
        process = partial(subprocess.run, [sys.executable, "-c", script], env=env, check=True)
        for state in ("cold", "warm"):
            work = f"Start, import and fit 5,000 rows, {state} compile cache"
            yield work, duration(seconds(process)), "", ""


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):  # implicit asks for this.
        print_sections(
            *(fit, gradient, recommend, predict, global_ranking, search),
            *(converters, fold_in, strings, scale, threads, start),
        )
