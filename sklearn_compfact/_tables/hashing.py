"""Tables from 64-bit integers to codes.

Keys that lie close together index a plain array. Others go into an open-addressing hash table
with a power-of-two number of ``(key, code)`` rows. In both, a code of -1 marks a free place.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._engine.compiler import kernel, step
from .._engine.threads import claimed, rows_of, run_rows

_NO_HASHES = np.empty((0, 2), dtype=np.int64)


class Lookup(NamedTuple):
    """Either `direct`, indexed by ``key - lowest``, or `hashed` is in use; the other is empty."""

    lowest: int
    direct: np.ndarray
    hashed: np.ndarray


@step
def _slot(table: np.ndarray, key: int) -> np.uint64:
    mask = np.uint64(len(table) - 1)
    mixed = np.uint64(key)
    slot = ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    slot &= mask
    while table[slot, 0] != key and table[slot, 1] >= 0:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _insert(table: np.ndarray, keys: np.ndarray) -> None:
    for code in range(len(keys)):
        slot = _slot(table, keys[code])
        table[slot, 0], table[slot, 1] = keys[code], code


@kernel
def _find(
    queue: np.ndarray,
    lowest: int,
    direct: np.ndarray,
    hashed: np.ndarray,
    keys: np.ndarray,
    stride: int,
    codes: np.ndarray,
) -> None:
    for task in claimed(queue):
        for row in range(*rows_of(task, len(codes))):
            key = keys[np.uint64(row * stride)]
            if len(hashed):
                codes[np.uint64(row)] = hashed[_slot(hashed, key), 1]
            else:
                place = np.uint64(key) - np.uint64(lowest)
                codes[np.uint64(row)] = direct[place] if place < np.uint64(len(direct)) else -1


def build_table(distinct: np.ndarray) -> Lookup:
    """Map each key to its position."""
    lowest, highest = (int(distinct.min()), int(distinct.max())) if len(distinct) else (0, -1)
    if highest - lowest < 16 * len(distinct) + 1024:
        direct = np.full(highest - lowest + 1, -1, dtype=np.int32)
        direct[distinct - lowest] = np.arange(len(distinct))
        return Lookup(lowest, direct, _NO_HASHES)
    hashed = np.full((1 << (2 * len(distinct)).bit_length(), 2), -1, dtype=np.int64)
    _insert(hashed, np.array(distinct, dtype=np.int64))
    return Lookup(0, np.empty(0, dtype=np.int32), hashed)


def find(table: Lookup, keys: np.ndarray) -> np.ndarray:
    """The code of each key, or -1."""
    keys = np.require(keys, np.int32 if keys.dtype == np.int32 else np.int64, "A")
    if keys.strides[0] <= 0:
        keys = keys.copy()
    # Strided and writable arrays would each need a compilation of their own.
    stride = max(keys.strides[0] // keys.itemsize, 1)
    flat = as_strided(
        keys, (max((len(keys) - 1) * stride + 1, 0),), (keys.itemsize,), writeable=False
    )
    codes = np.empty(len(keys), dtype=np.int32)
    run_rows(_find, len(keys), *table, flat, stride, codes)
    return codes


def translate(mapping: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """``mapping[codes]``, in parallel."""
    return find(Lookup(0, mapping, _NO_HASHES), codes)


def sorted_distinct(keys: np.ndarray) -> np.ndarray:
    """``np.unique`` of integers, several times faster."""
    keys = keys.astype(np.int64, copy=False)
    if len(keys) > 1000 and (span := int(keys.max()) - (lowest := int(keys.min()))) < 8 * len(keys):
        present = np.zeros(span + 1, dtype=bool)
        present[keys - lowest] = True
        return np.flatnonzero(present) + lowest
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys


def factorize(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and the position of each key among them."""
    # A sample meets nearly every row's key, so most rows need only a look-up, which is parallel.
    # Its stride is not whole, or it would keep missing the same keys of a periodic column.
    stride = 1 + min(len(keys) >> 17, 16) * sqrt(0.9)
    sample = keys[np.arange(0, len(keys) - 1, stride).astype(np.intp)] if stride > 1 else keys
    distinct = sorted_distinct(sample)
    codes = find(build_table(distinct), keys)
    missed = np.flatnonzero(codes < 0)
    others = keys[missed]
    rest = sorted_distinct(others)
    codes[missed] = len(distinct) + find(build_table(rest), others)
    return np.concatenate([distinct, rest]), codes


def number_pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Number the distinct pairs from 0, in order, given two arrays of codes below 2**31."""
    keys = (major.astype(np.int64) << 31) + minor
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
