"""An open-addressing hash table from 64-bit integers to codes.

The table has a power-of-two number of ``(key, code)`` rows. A code of -1 marks a free row.
"""

import numpy as np
from numba import prange

from .compiler import driver, formula, kernel
from .threads import ROWS_PER_TASK, claimed, run_rows


@formula
def _slot(table: np.ndarray, key: int) -> np.uint64:
    mask = np.uint64(len(table) - 1)
    mixed = np.uint64(key)
    slot = ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    slot &= mask
    while table[slot, 0] != key and table[slot, 1] >= 0:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _insert(table: np.ndarray, size: int, keys: np.ndarray) -> int:
    for key in keys:
        slot = _slot(table, key)
        if table[slot, 1] < 0:
            table[slot, 0] = key
            table[slot, 1] = size
            size += 1
    return size


@kernel
def _find(queue: np.ndarray, table: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> None:
    for task in claimed(queue):
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(keys))):
            codes[row] = table[_slot(table, keys[row]), 1]


@driver
def _find_in_parallel(
    n_threads: int, queue: np.ndarray, table: np.ndarray, keys: np.ndarray, codes: np.ndarray
) -> None:
    for _ in prange(n_threads):
        _find(queue, table, keys, codes)


def _plain(keys: np.ndarray) -> np.ndarray:
    """Strided and read-only arrays would each need a compilation of their own."""
    return np.require(keys, np.int64, ["C", "W", "A"])


def build_table(distinct: np.ndarray, room: int = 0) -> np.ndarray:
    """Map each key to its position, and leave room for `room` more keys."""
    table = np.full((1 << (2 * (len(distinct) + room)).bit_length(), 2), -1, dtype=np.int64)
    _insert(table, 0, _plain(distinct))
    return table


def find(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The code of each key, or -1."""
    codes = np.empty(len(keys), dtype=np.int32)
    run_rows(_find, _find_in_parallel, len(keys), table, _plain(keys), codes)
    return codes


def factorize(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and the position of each key among them."""
    codes = np.empty(len(keys), dtype=np.int32)
    table, size, start = build_table(keys[:0]), 0, 0

    def distinct() -> np.ndarray:
        taken = table[table[:, 1] >= 0]
        ordered = np.empty(size, dtype=np.int64)
        ordered[taken[:, 1]] = taken[:, 0]
        return ordered

    # Look-ups run in parallel and insertions cannot. Growing chunks meet most keys early, so
    # that little is left to insert later.
    while start < len(keys):
        stop = start + min(max(start, ROWS_PER_TASK), 1 << 20)
        chunk = _plain(keys[start:stop])
        found = find(table, chunk)
        missed = np.flatnonzero(found < 0)
        for part in np.array_split(missed, 1 + len(missed) // max(size, ROWS_PER_TASK)):
            if 2 * (size + len(part)) >= len(table):
                table = build_table(distinct(), room=len(part))
            size = _insert(table, size, chunk[part])
        found[missed] = find(table, chunk[missed])
        codes[start:stop] = found
        start = stop
    return distinct(), codes
