"""Spreading a kernel over threads.

A job is cut into numbered tasks whose results do not depend on who runs them. Each kernel is
written once, serially, as a loop that claims tasks from a shared queue until none is left. A
``prange`` calls it once for each thread, through its address: a copy compiled into the ``prange``
would be optimised again, and could round differently.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Self

import joblib
import numba
import numpy as np
from numba import prange, types
from numba.extending import intrinsic
from threadpoolctl import ThreadpoolController

from .._typing import IR, NumbaType
from .compiler import kernel, step
from .numba_internals import Kernel, address_of, call_at, on_stack

# Below this many rows, waking threads and compiling the prange cost more than they save.
PARALLEL_ROWS = 100_000
ROWS_PER_TASK = 8192

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
# Numba's workqueue layer aborts the process when two Python threads enter it at once.
_pool = threading.Lock()
# Holds the one call that has limited BLAS, with what it is to restore.
_blas_owner: dict[None, ExitStack] = {}
_cores = cache(joblib.cpu_count)


@cache
def _openmp() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


def default_threads() -> int:
    """The usable cores, within what ``threadpool_limits`` or ``OMP_NUM_THREADS`` allows OpenMP."""
    return min([_cores(), *(library.num_threads for library in _openmp())])


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread.

    It would round differently on more, and its idle threads spin on the cores that kernels need.
    The setting is the process's, and threadpoolctl lets only the thread that made it undo it. So of
    uses that overlap, the first one sets and restores it, and the others leave it alone.
    """
    with ExitStack() as undo:
        if _blas_owner.setdefault(None, undo) is undo:
            undo.callback(_blas_owner.clear)
            undo.enter_context(_blas().limit(limits=1))
        yield


def _in_child() -> None:
    _blas_owner.get(None, ExitStack()).close()
    # OpenMP kills a forked child that uses its parent's pool, so such a child stays serial.
    with suppress(ValueError):  # The parent never started a pool.
        numba.threading_layer()
        _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


class ThreadLimit:
    """Let kernels called from this Python thread use at most `n_threads` threads."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def __enter__(self) -> Self:
        self._token = _limit.set(self._n_threads)
        return self

    def __exit__(self, *error: object) -> None:
        _limit.reset(self._token)


@partial(kernel, parallel=True)
def _on_threads(n_threads: int, address: int, args: tuple[Any, ...]) -> None:
    pointer = on_stack(args)
    for _ in prange(n_threads):
        call_at(address, pointer)


def run(task_loop: Kernel, n_tasks: int, n_rows: int, *args: Any) -> None:
    """Run `n_tasks` tasks, which together cost about as much as `n_rows` comparisons."""
    queue = np.array([0, n_tasks], dtype=np.int64)
    args, n_threads = (queue, *args), 1
    if n_rows >= PARALLEL_ROWS and not numba.config.DISABLE_JIT:
        n_threads = min(n_tasks, _limit.get() or default_threads(), numba.config.NUMBA_NUM_THREADS)
    if n_threads > 1 and _pool.acquire(blocking=False):
        try:
            _on_threads(n_threads, address_of(task_loop, args), args)
        finally:
            _pool.release()
    if queue[0] < n_tasks:  # Also if no thread could allocate its scratch, which then raises.
        task_loop(*args)


def tasks_for(n_rows: int) -> int:
    return -(-n_rows // ROWS_PER_TASK)


@step
def rows_of(task: int, n_rows: int) -> tuple[int, int]:
    """Where a task's rows start and stop."""
    return task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, n_rows)


def run_rows(task_loop: Kernel, n_rows: int, *args: Any) -> None:
    """Run a kernel that finds each task's rows with `rows_of`."""
    run(task_loop, tasks_for(n_rows), n_rows, *args)


@intrinsic
def _fetch_and_increment(typing: IR, counter: NumbaType) -> IR:
    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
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
