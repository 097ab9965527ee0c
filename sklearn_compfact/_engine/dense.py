"""Small dense algebra in a fixed order of operations.

BLAS would round differently with another number of threads, and its idle threads spin on the
cores that the next kernel needs.
"""

from typing import Any

import numpy as np
import scipy.linalg

from .compiler import kernel, step
from .elementary import logarithm
from .rows import (
    Lanes,
    add_to,
    aligned_zeros,
    lanes_of,
    load,
    number,
    padded,
    store,
    width_of,
    zeros,
)
from .threads import claimed, rows_of, run, tasks_for


@step
def combine(weights: np.ndarray, rows: np.ndarray, n_rows: int, lanes: Lanes) -> Any:
    """``weights[:n_rows] @ rows[:n_rows]``."""
    result = zeros(rows, lanes)
    for k in range(n_rows):
        result += load(rows, k, lanes) * weights[k]
    return result


@kernel
def scratch_rows(n_rows: int, like: np.ndarray) -> np.ndarray:
    """Rows of zeros, shaped like those of `like`, that start on a cache line."""
    size = n_rows * like.shape[1]
    raw = np.zeros(size + 16, like.dtype)
    start = (-np.int64(raw.ctypes.data) & 63) // raw.itemsize
    return raw[start : start + size].reshape(n_rows, like.shape[1])


@step
def multiply(
    left: np.ndarray,
    transposed: bool,
    right: np.ndarray,
    shape: tuple[int, int],
    out: np.ndarray,
    add: bool,
    lanes: Lanes,
) -> None:
    """Put or add ``left @ right`` in `out`, for the corner of `left` or ``left.T`` with this shape.

    Rows are summed four at a time in registers, so the arrays need room up to a multiple of 4.
    """
    (n_rows, n_terms), width = shape, width_of(lanes)
    down, across = (1, width) if transposed else (width, 1)
    for row in range(0, n_rows, 4):
        first = second = third = fourth = zeros(out, lanes)
        if add:
            first, second = load(out, row, lanes), load(out, row + 1, lanes)
            third, fourth = load(out, row + 2, lanes), load(out, row + 3, lanes)
        for term in range(n_terms):
            factor, at = load(right, term, lanes), row * down + term * across
            first += factor * number(left, at)
            second += factor * number(left, at + down)
            third += factor * number(left, at + 2 * down)
            fourth += factor * number(left, at + 3 * down)
        store(out, row, first)
        store(out, row + 1, second)
        store(out, row + 2, third)
        store(out, row + 3, fourth)


@step
def invert(matrix: np.ndarray, ridge: np.ndarray, inverse: np.ndarray, n: int, lanes: Lanes) -> Any:
    """Invert ``matrix + diag(ridge)`` by Gauss-Jordan elimination; return its log-determinant."""
    real = matrix.dtype.type
    for k in range(n):
        store(inverse, k, zeros(matrix, lanes))
        inverse[k, k] = 1
        # Under huge weights, rounding alone could make the matrix indefinite.
        matrix[k, k] += ridge[k] + matrix[k, k] * real(64 * np.finfo(matrix.dtype).eps)
    log_determinant = real(0)
    for k in range(n):
        pivot = matrix[k, k] if matrix[k, k] > ridge[k] else ridge[k]
        log_determinant += logarithm(pivot)
        left = load(matrix, k, lanes) * (real(1) / pivot)
        right = load(inverse, k, lanes) * (real(1) / pivot)
        for other in range(n):
            factor = -matrix[other, k]
            add_to(matrix, other, left * factor)
            add_to(inverse, other, right * factor)
        store(matrix, k, left)
        store(inverse, k, right)
    return log_determinant


@kernel
def _times(matrix: np.ndarray, small: np.ndarray, out: np.ndarray, lanes: Lanes) -> None:
    for row in range(len(matrix)):
        store(out, row, combine(matrix[row], small, len(small), lanes))


def times(matrix: np.ndarray, small: np.ndarray) -> np.ndarray:
    """``matrix @ small`` for padded rows. The result is padded to the same width."""
    out = aligned_zeros(matrix.shape, matrix.dtype)
    _times(matrix, padded(small, matrix.dtype, matrix.shape[1]), out, lanes_of(matrix))
    return out


@kernel
def _cross(left: np.ndarray, right: np.ndarray, out: np.ndarray, lanes: Lanes) -> None:
    for row in range(len(left)):
        other, part = load(right, row, lanes), row * len(out) // len(left)
        for k in range(out.shape[1]):
            add_to(out, part * out.shape[1] + k, other * left[row, k])


def cross(left: np.ndarray, right: np.ndarray, n_columns: int) -> np.ndarray:
    """``left.T @ right`` over the leading columns of padded rows, in double precision."""
    parts = aligned_zeros((1 + len(left) // 4096, n_columns, left.shape[1]), left.dtype)
    _cross(left, right, parts, lanes_of(left))
    return parts.sum(axis=0, dtype=np.float64)[:, :n_columns]


def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``eigh`` by the one method that leaves BLAS's threads asleep at these sizes."""
    return scipy.linalg.eigh(matrix, driver="ev", check_finite=False)


@kernel
def _drain(queue: np.ndarray, parts: np.ndarray, out: np.ndarray) -> None:
    for task in claimed(queue):
        start, stop = rows_of(task, len(out))
        sums = out[start:stop]
        for part in range(len(parts)):
            values = parts[part, start:]
            for t in range(len(sums)):
                sums[t] += values[t]
                values[t] = 0


def drain(parts: np.ndarray, n_rows: int) -> np.ndarray:
    """Add up the blocks' accumulators in order, and zero them for the next pass.

    `n_rows` is the size of the pass that filled them, which decides whether threads are used.
    """
    out = aligned_zeros(parts.shape[1:], parts.dtype)
    flat = parts.reshape(len(parts), -1), out.reshape(-1)
    run(_drain, tasks_for(out.size), n_rows, *flat)
    return out
