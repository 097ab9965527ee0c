"""The library's time and memory, beside its peers and the bars that it is held to.

Usage: python benchmarks/speed.py [fit] [peak] [calls] [start] [others]

The variable N_ROWS sets the size of the large fit, 5 million by default. The fit on Dask is in
benchmarks/cluster.py.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import choix
import evalica
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from implicit.cpu.bpr import BayesianPersonalizedRanking
from measuring import (
    duration,
    forget_peak_memory,
    header,
    memory,
    named,
    print_sections,
    race,
    seconds,
    winner_first,
)
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, convert
from sklearn_compfact.metrics import neg_log_loss_scorer
from sklearn_compfact.model_selection import UserStratifiedKFold

CORES = len(os.sched_getaffinity(0))
N_ROWS = int(os.environ.get("N_ROWS", 5_000_000))
N_USERS, N_ITEMS, MANY_ITEMS = N_ROWS // 100, N_ROWS // 500, N_ROWS // 5
RATIOS = header("Work", "Time", "Compared with", "Ratio", "Bar")
Row = tuple[str, ...]
Rows = Iterator[Row]
Model = partial(PairwiseMatrixFactorization, random_state=0)


def faster(work: str, ours: float, peer: str, theirs: float, bar: str = "") -> Row:
    return work, duration(ours), f"{peer}: {duration(theirs)}", f"{theirs / ours:.1f}× as fast", bar


def slower(work: str, ours: float, other: str, base: float, bar: str = "") -> Row:
    return work, duration(ours), f"{other}: {duration(base)}", f"{ours / base:.2f}× the time", bar


@cache
def large() -> tuple[np.ndarray, np.ndarray, Any]:
    """Training rows, test rows, and the matrix of wins that implicit learns from."""
    train, test = np.split(winner_first(N_USERS, N_ITEMS, 8, N_ROWS + 200_000), [N_ROWS])
    wins = scipy.sparse.csr_matrix((np.ones(N_ROWS, np.float32), (train[:, 0], train[:, 1])))
    return train, test, wins


@cache
def fitted() -> PairwiseMatrixFactorization:
    return Model().fit(large()[0])


def bpr(epochs: int) -> BayesianPersonalizedRanking:
    peer = BayesianPersonalizedRanking(factors=10, iterations=epochs, num_threads=CORES)
    peer.fit(large()[2], show_progress=False)
    return peer


def fitting(X: Any, **params: Any) -> Callable[[], object]:
    return lambda: Model(**params).fit(X)


def fit() -> Rows:
    yield from RATIOS
    train, test, wins = large()
    work = f"Default fit, {N_ROWS:,} rows, accuracy {fitted().score(test):.3f}"
    inputs = train, named(train), pl.from_pandas(named(train))
    wide = winner_first(N_USERS, MANY_ITEMS, 8, N_ROWS)
    jobs = *map(fitting, (*inputs, wide)), fitting(train, n_threads=1), partial(bpr, 3)
    base, pandas, polars, many_items, one_thread, three_epochs = race(*jobs, rounds=3)
    # implicit makes one update for each distinct win, and an epoch here is one for each row.
    epoch = three_epochs / 3 / wins.nnz * N_ROWS
    yield slower(work, base, "an epoch of implicit's BPR", epoch, "2×, at accuracy 0.750")
    yield slower(f"Over {MANY_ITEMS:,} items", many_items, f"{N_ITEMS:,} items", base, "3×")
    yield slower("From a pandas frame of strings", pandas, "an integer array", base)
    yield slower("From a polars frame of strings", polars, "an integer array", base)
    yield faster(f"On {CORES} threads", base, "1 thread", one_thread, "8× on 16 cores")
    X = winner_first(N_USERS // 5, N_ITEMS // 5, 3, N_ROWS // 5)
    high, low = race(fitting(X, n_components=100), fitting(X, n_components=10), rounds=3)
    work = f"`n_components=100`, {len(X):,} rows of rank 3"
    yield slower(work, high, "`n_components=10`", low, "2×")


def formula(n_rows: int, model: Any) -> int:
    """The bytes that docs/speed.md predicts for a fit of plain triplets."""
    users, k = model._model.users, model.rank_ + 1
    cells, width = np.diff(users.cell_start), 16 * -(-k // 16)
    n = cells[np.diff(users.covariance_start) > 0]
    joint = (4 * n * (n + 1) + 2 * (k + n) * (k + n + 1)).sum()
    each_user, each_item = 120 + 12 * width + 8 * k, 70 * width + 60 * k
    tables = each_user * len(users) + each_item * len(model.items_)
    return int(40 * n_rows + 21 * cells.sum() + tables + joint)


def peak_of(n_users: int, n_items: int, n_rows: int) -> Row:
    warnings.filterwarnings("ignore", "The items fall")
    Model().fit(winner_first(5000, 500, 3, 200_000))  # Enough rows to load the threads' code too.
    X, model = winner_first(n_users, n_items, 8, n_rows), Model()
    forget_peak_memory()
    before = memory("VmRSS")
    took = seconds(partial(model.fit, X))
    used = memory() - before
    sizes = n_rows, model._model.users.cell_start[-1], len(model.users_), len(model.items_)
    megabytes = (f"{size / 1e6:,.0f} MB" for size in (formula(n_rows, model), used))
    return *(f"{size:,}" for size in sizes), duration(took), *megabytes, f"{used / n_rows:.0f}"


def peak() -> Rows:
    sizes = "Rows", "Cells", "Users", "Items"
    yield from header(*sizes, "Time", "Formula", "Measured", "Bytes a row", "Bar")
    for *shape, bar in (
        (N_USERS, N_ITEMS, N_ROWS, ""),
        (N_ROWS // 10, N_ITEMS // 10, N_ROWS // 5, ""),
        (N_USERS, MANY_ITEMS, N_ROWS, ""),
        (10 * N_USERS, N_ITEMS, 10 * N_ROWS, "80"),
    ):
        # A new process has no freed memory to use again.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            yield *process.submit(peak_of, *shape).result(), bar


def each_call(call: Callable[[Any], object], inputs: Any) -> str:
    (took,) = race(lambda: [call(one) for one in inputs])
    return duration(took / len(inputs))


def top_ten() -> Rows:
    model, wins, peer = fitted(), large()[2], bpr(1)
    users = model.users_
    ours, theirs = race(
        lambda: model.recommend(users), lambda: peer.recommend(users, wins[users]), rounds=3
    )
    yield faster(f"Top 10 for {len(users):,} users", ours, "implicit", theirs, "10×")
    some = [(user, wins[user]) for user in users[::50].tolist()]
    ours, theirs = race(
        lambda: [model.recommend(user) for user, _ in some],
        lambda: [peer.recommend(user, row) for user, row in some],
    )
    yield faster("Top 10 for one user", ours / len(some), "implicit", theirs / len(some), "2×")


def calls() -> Rows:
    yield from RATIOS
    yield from top_ten()
    model, test = Model().fit(large()[0]), large()[1]
    for work, rows, bar in (
        (f"{len(test):,} rows", [test.T.copy()], ""),
        ("one row", test[:1000].tolist(), "40 µs"),
    ):
        took = each_call(lambda row: model.predict_preference(*row), rows)
        yield f"`predict_preference`, {work}", took, "", "", bar
    occasions = [
        {"user": [user] * 4, "shown": [(item + k) % N_ITEMS for k in range(4)]}
        for user, item, _ in test[:300].tolist()
    ]
    took = each_call(partial(model.predict_choice, occasion=None), occasions)
    yield "`predict_choice`, one occasion of 4 offers", took, "", "", "200 µs"
    rows = winner_first(1, N_ITEMS, 3, 30) + np.array([N_USERS, 0, 0])

    def newcomer(_: Any) -> None:
        rows[:, 0] += 1
        model.fold_in(rows)

    yield "`fold_in`, a new user with 30 rows", each_call(newcomer, range(100)), "", "", "1 ms"


def start() -> Rows:
    triplets = (
        "import sklearn_compfact as cf;"
        "cf.PairwiseMatrixFactorization().fit(*cf.datasets.make_comparisons(n_comparisons=5000))"
    )
    examples = Path(__file__).resolve().parents[1] / "examples"
    jobs = {"Import, and fit 5,000 plain triplets": (["-c", triplets], "15 s")} | {
        f"`examples/{name}.py`": ([examples / f"{name}.py"], "25 s")
        for name in ("quickstart", "pricing", "recommender")
    }
    yield from header("A new process", "Cold cache", "Warm cache", "Bar, cold")
    for work, (arguments, bar) in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            options = {"env": os.environ | {"NUMBA_CACHE_DIR": folder}, "cwd": folder}
            command = [sys.executable, *arguments]
            process = partial(subprocess.run, command, check=True, capture_output=True, **options)
            yield work, duration(seconds(process)), duration(seconds(process)), bar


def global_ranking() -> Rows:
    votes = named(winner_first(20_000, 200, 2, N_ROWS // 5, bias_scale=1.0))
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
        yield faster(f"`n_components=0`, {len(votes):,} votes", ours, peer, time)


def search() -> Rows:
    folds = UserStratifiedKFold(random_state=0)
    own = PairwiseMatrixFactorizationCV((*range(7), 8, 12, 16), cv=folds, random_state=0)
    ranks = {"n_components": own.n_components}
    grid = GridSearchCV(Model(), ranks, scoring=neg_log_loss_scorer, cv=folds)
    X = winner_first(500, 100, 2, 30_000)
    ours, theirs = race(partial(own.fit, X), partial(grid.fit, X), rounds=3)
    yield faster(f"Choosing among 10 ranks, {len(X):,} rows", ours, "`GridSearchCV`", theirs)


def self_merge(table: pd.DataFrame, value: str) -> pd.DataFrame:
    pairs = table.merge(table, on="user")
    return pairs.loc[pairs[f"{value}_x"] > pairs[f"{value}_y"], ["user", "item_x", "item_y"]]


def converters() -> Rows:
    rng = np.random.default_rng(0)
    for name, n_users, length in (("rating", N_ROWS // 1000, 60), ("rank", N_ROWS // 50, 10)):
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
            ours, theirs = race(partial(function, data), partial(self_merge, data, name), rounds=3)
            work = f"`{function.__name__}`, {n_pairs / 1e6:.1f} million pairs, {ids} ids"
            yield faster(work, ours, "pandas self-merge", theirs)


def others() -> Rows:
    yield from header("Work", "Time", "Compared with", "Ratio")
    for section in (global_ranking, search, converters):
        yield from (row[:4] for row in section())


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):  # implicit asks for this.
        print_sections(fit, peak, calls, start, others)
    print("\nFor Dask, whose bar is 2× the local fit of 50 million rows: benchmarks/cluster.py")
