"""Arrays that hold a stretch of entries for each owner, laid end to end."""

import numpy as np

from .compiler import step


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where stretches of these sizes begin when laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def stretches(starts: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the picked stretches end to end. Return their new starts, and their old positions."""
    sizes = starts[picks + 1] - starts[picks]
    new_starts = starts_of(sizes)
    return new_starts, np.repeat(starts[picks] - new_starts[:-1], sizes) + np.arange(new_starts[-1])


def owners(starts: np.ndarray) -> np.ndarray:
    """The owner of each entry."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))


@step
def count_at_most(ordered: np.ndarray, value: int) -> int:
    """``np.searchsorted(ordered, value, "right")``, without branches to mispredict."""
    low, size = 0, len(ordered)
    while size > 1:
        low += (size >> 1) * (ordered[low + (size >> 1)] <= value)
        size -= size >> 1
    return low + (size > 0 and ordered[low] <= value)
