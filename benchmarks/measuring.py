"""Clocks, a memory gauge and the data that the benchmarks share."""

import os
import platform
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sklearn_compfact.datasets import make_comparisons

type Job = Callable[[], object]


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(*jobs: Job, rounds: int = 5) -> list[float]:
    """Each job's median time. The jobs take turns, so that a busy moment slows them all."""
    return np.median([[seconds(job) for job in jobs] for _ in range(rounds)], axis=0).tolist()


def memory(field: str = "VmHWM") -> int:
    """This process's peak memory in bytes, or with "VmRSS" its present memory. Needs Linux."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024


def forget_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{models[0] if models else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def winner_first(n_users: int, n_items: int, rank: int, size: int, **options: Any) -> np.ndarray:
    """Planted (user, winner, loser) rows. A few users and items are far more active than most."""
    X, y = make_comparisons(n_users, n_items, rank, size, skew=0.8, random_state=0, **options)
    X[y == 0, 1:] = X[y == 0, :0:-1]
    return X


def named(X: np.ndarray) -> pd.DataFrame:
    """The same rows as a frame of strings."""
    users, items = (pd.Series(range(ids.max() + 1)).astype(str) for ids in (X[:, 0], X[:, 1:]))
    names = {"user": "user-" + users, "first": "item-" + items, "second": "item-" + items}
    return pd.DataFrame({name: names[name].array.take(X[:, k]) for k, name in enumerate(names)})


def duration(time: float) -> str:
    unit, scale = ("s", 1) if time >= 1 else ("ms", 1e3) if time >= 1e-3 else ("µs", 1e6)
    return f"{time * scale:.3g} {unit}"


def header(*names: str) -> list[tuple[str, ...]]:
    """The first two rows of a Markdown table."""
    return [names, ("---",) * len(names)]


def print_sections(*sections: Callable[[], Iterable[Iterable[str]]]) -> None:
    """Run the sections named on the command line, or all, and print their rows as Markdown."""
    warnings.filterwarnings("ignore", "The items fall|Left out")
    print(hardware())
    by_name = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or by_name:
        print()
        for row in by_name[name]():
            print("|", " | ".join(row), "|", flush=True)
