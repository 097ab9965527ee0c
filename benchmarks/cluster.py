"""Fit from Parquet on two one-thread Dask workers, and then in one process on two threads.

Usage: python benchmarks/cluster.py [N_ROWS]   (default: 50 million)
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from measuring import forget_peak_memory, hardware, memory, seconds, winner_first
from sklearn.callback import FitCallback

from sklearn_compfact import PairwiseMatrixFactorization, distributed

N_ITEMS, N_TEST = 10_000, 200_000


def write(folder: str, n_rows: int) -> np.ndarray:
    """Write the training rows, with each user's spread over all files. Return test rows."""
    X = winner_first(n_rows // 100, N_ITEMS, 8, n_rows + N_TEST)
    for k, part in enumerate(np.array_split(X[N_TEST:], 20)):
        pd.DataFrame(part, columns=["user", "winner", "loser"]).to_parquet(f"{folder}/{k}.parquet")
    return X[:N_TEST]


class SweepClock(FitCallback):
    """A scikit-learn callback that notes when each sweep ends."""

    def setup(self, estimator: Any, context: Any) -> None:
        self.times: list[float] = []

    def on_fit_task_end(self, estimator: Any, context: Any) -> None:
        self.times.append(time.perf_counter())


def measure(name: str, fit: Any, test: np.ndarray, client: Client | None = None) -> float:
    clock = SweepClock()
    model = PairwiseMatrixFactorization(n_threads=1 if client else 2, random_state=0)
    model.set_callbacks(clock)
    forget_peak_memory()
    if client:
        client.run(forget_peak_memory)
    elapsed = seconds(lambda: fit(model))
    peaks = [memory(), *(client.run(memory).values() if client else ())]
    loss = -np.log(model.predict_preference(*test.T)).mean()
    print(
        f"| {name} | {elapsed:.1f} s | {model.n_iter_} of {np.median(np.diff(clock.times)):.2f} s "
        f"| {loss:.4f} | {', '.join(f'{peak / 1e9:.2f}' for peak in peaks)} |",
        flush=True,
    )
    return elapsed


def main(n_rows: int) -> None:
    print(f"{n_rows:,} rows on {hardware()}")
    print("| Fit | Time | Sweeps | Held-out log-loss | Peak GB: this process, each worker |")
    few = pd.DataFrame(winner_first(2000, 500, 8, 300_000)).rename(columns=str)
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # Keeps the rows out of the driver's memory.
            test = pool.submit(write, folder, n_rows).result()
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
        with cluster, Client(cluster) as client:
            distributed.fit(PairwiseMatrixFactorization(), dd.from_pandas(few, 4))  # Loads kernels.
            for keep in (False, True):
                fit = partial(distributed.fit, X=dd.read_parquet(folder), keep_seen=keep)
                spread = measure(f"Dask, `keep_seen={keep}`", fit, test, client)
        PairwiseMatrixFactorization().fit(few)
        local = measure("Local", lambda model: model.fit(pd.read_parquet(folder)), test)
    print(f"Dask takes {spread / local:.2f} times the local time.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000_000)
