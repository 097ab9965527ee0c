"""Spreading a kernel over threads.

A job is cut into numbered tasks whose results do not depend on who runs them. Each kernel is
written once, serially, as a loop that claims tasks from a shared queue until none is left. Its
driver runs that same kernel in a ``prange``, once for each thread.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import joblib
import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from .compiler import Kernel, step

# Below this many rows, waking threads and compiling a driver cost more than they save.
PARALLEL_ROWS = 100_000
ROWS_PER_TASK = 8192

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
# Numba's workqueue layer aborts the process when two Python threads enter it at once.
_pool = threading.Lock()
_cores = cache(joblib.cpu_count)


def _close_inherited_pool() -> None:
    """OpenMP kills a forked child that uses its parent's pool, so such a child stays serial."""
    with suppress(ValueError):  # The parent never started a pool.
        numba.threading_layer()
        _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_pool)


class ThreadLimit:
    """Let kernels called from this Python thread use at most `n_threads` threads."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def __enter__(self) -> None:
        self._token = _limit.set(self._n_threads)

    def __exit__(self, *error: object) -> None:
        _limit.reset(self._token)


def run(serial: Kernel, parallel: Kernel, n_tasks: int, n_rows: int, *args: Any) -> None:
    """Run `n_tasks` tasks, which together cost about as much as `n_rows` comparisons."""
    queue = np.array([0, n_tasks], dtype=np.int64)
    n_threads = 1
    if n_rows >= PARALLEL_ROWS:
        n_threads = min(n_tasks, _limit.get() or _cores(), numba.config.NUMBA_NUM_THREADS)
    if n_threads > 1 and _pool.acquire(blocking=False):
        try:
            parallel(n_threads, queue, *args)
        finally:
            _pool.release()
    else:
        serial(queue, *args)


def run_rows(serial: Kernel, parallel: Kernel, n_rows: int, *args: Any) -> None:
    """Run a kernel whose task ``t`` is the rows from ``t * ROWS_PER_TASK`` on."""
    run(serial, parallel, -(-n_rows // ROWS_PER_TASK), n_rows, *args)


@intrinsic
def _fetch_and_increment(typing: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit


@step
def claimed(queue: np.ndarray) -> Iterator[int]:
    """Take tasks from the queue until there are none."""
    task = _fetch_and_increment(queue)
    while task < queue[1]:
        yield task
        task = _fetch_and_increment(queue)
