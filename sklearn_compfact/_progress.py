"""Showing the progress of iterations, and of jobs that run through joblib."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel

_WIDTH = 24


@contextmanager
def progress_bar(label: str, total: int, shown: bool) -> Iterator[Callable[..., None]]:
    """Yield a function that counts one step of at most `total`, with a note to show."""
    start = drawn = time.monotonic()
    done, note = 0, ""

    def draw(share: float, end: str) -> None:
        bar = "#" * round(_WIDTH * share)
        line = f"{label} [{bar:{_WIDTH}}] {done}/{total} {time.monotonic() - start:.1f}s {note}"
        print(f"\r{line}", end=end, file=sys.stderr, flush=True)

    def advance(text: str, n_steps: int = 1) -> None:
        nonlocal done, note, drawn
        done, note = done + n_steps, text
        if shown and (done == n_steps or time.monotonic() - drawn > 0.1):
            drawn = time.monotonic()
            draw(done / total, "")

    finished = False
    try:
        yield advance
        finished = True
    finally:
        if shown:
            draw(1 if finished else done / total, "\n")


def run_jobs(
    jobs: Sequence[Any], n_jobs: int | None, label: str, shown: bool, steps: Sequence[int] = ()
) -> list[Any]:
    """The results of `delayed` calls, which count one step each, or their `steps`, as they come."""
    streams, results = get_active_backend()[0].supports_return_generator, []
    parallel = Parallel(n_jobs, return_as="generator" if streams else "list")
    steps = steps or [1] * len(jobs)
    with progress_bar(label, sum(steps), shown) as advance:
        for result, n_steps in zip(parallel(jobs), steps, strict=True):
            results.append(result)
            advance("", n_steps)
    return results
