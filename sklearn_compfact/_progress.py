"""A one-line progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 24


@contextmanager
def progress_bar(label: str, total: int, shown: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that counts one step of at most `total`, with a note to show."""
    start = drawn = time.monotonic()
    done, note = 0, ""

    def draw(share: float, end: str) -> None:
        bar = "#" * round(_WIDTH * share)
        line = f"{label} [{bar:{_WIDTH}}] {done}/{total} {time.monotonic() - start:.1f}s {note}"
        print(f"\r{line}", end=end, file=sys.stderr, flush=True)

    def advance(text: str) -> None:
        nonlocal done, note, drawn
        done, note = done + 1, text
        if shown and (done == 1 or time.monotonic() - drawn > 0.1):
            drawn = time.monotonic()
            draw(done / total, "")

    finished = False
    try:
        yield advance
        finished = True
    finally:
        if shown:
            draw(1 if finished else done / total, "\n")
