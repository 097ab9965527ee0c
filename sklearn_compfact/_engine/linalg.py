"""Small dense algebra in a fixed order of operations.

BLAS would round differently with another number of threads, and its idle threads spin on the
cores that the next kernel needs.
"""

import numpy as np
import scipy.linalg

from .._typing import Float, Vector
from .compiler import kernel, step
from .elementary import logarithm
from .simd import (
    LANES,
    Lanes,
    add_to,
    aligned_zeros,
    all_but,
    lanes_of,
    load,
    number,
    padded,
    store,
    vector,
    zero_vector,
    zeros,
)
from .threads import claimed, rows_of, run, tasks_for


@step
def combine(weights: np.ndarray, rows: np.ndarray, n_rows: int, lanes: Lanes) -> Vector:
    """``weights[:n_rows] @ rows[:n_rows]``."""
    result = zeros(rows, lanes)
    for k in range(n_rows):
        result += load(rows, k, lanes) * weights[k]
    return result


@kernel
def scratch(size: int, like: np.ndarray) -> np.ndarray:
    """Zeros of the type of `like` that start on a cache line."""
    raw = np.zeros(size + LANES, like.dtype)
    start = (-np.int64(raw.ctypes.data) & 63) // raw.itemsize
    return raw[start : start + size]


@step
def multiply(
    left: np.ndarray,
    strides: tuple[int, int],
    right: np.ndarray,
    shape: tuple[int, int, int],
    out: np.ndarray,
) -> None:
    """``out = left @ right``, where `shape` counts rows, terms, and vectors in a row of `out`.

    `strides` step down and across `left`, so swapping them transposes it. Rows are summed four at
    a time in registers, so `left` and `out` need room up to a multiple of 4.
    """
    (n_rows, n_terms, n_vectors), (down, across) = shape, strides
    for part in range(n_vectors):
        for row in range(0, n_rows, 4):
            first = second = third = fourth = zero_vector(out)
            fifth = sixth = seventh = eighth = zero_vector(out)
            for term in range(0, n_terms - 1, 2):  # Two at once, so that no sum waits for itself.
                factor, at = vector(right, term * n_vectors + part), row * down + term * across
                first += factor * number(left, at)
                second += factor * number(left, at + down)
                third += factor * number(left, at + 2 * down)
                fourth += factor * number(left, at + 3 * down)
                factor, at = vector(right, (term + 1) * n_vectors + part), at + across
                fifth += factor * number(left, at)
                sixth += factor * number(left, at + down)
                seventh += factor * number(left, at + 2 * down)
                eighth += factor * number(left, at + 3 * down)
            if n_terms % 2:
                factor = vector(right, (n_terms - 1) * n_vectors + part)
                at = row * down + (n_terms - 1) * across
                first += factor * number(left, at)
                second += factor * number(left, at + down)
                third += factor * number(left, at + 2 * down)
                fourth += factor * number(left, at + 3 * down)
            store(out, row * n_vectors + part, first + fifth)
            store(out, (row + 1) * n_vectors + part, second + sixth)
            store(out, (row + 2) * n_vectors + part, third + seventh)
            store(out, (row + 3) * n_vectors + part, fourth + eighth)


@step
def vectors_for(n: int) -> int:
    return (n + LANES - 1) // LANES


@step
def whole(n: int) -> int:
    """`n` rounded up to whole vectors. A loop this long has no slow scalar remainder."""
    return LANES * vectors_for(n)


@step
def invert_one_plus(matrix: np.ndarray, n: int, n_vectors: int) -> Float:
    """Replace a positive semi-definite ``M`` by ``inv(I + M)``, and return ``log det(I + M)``."""
    real, width = matrix.dtype.type, LANES * n_vectors
    # Under huge weights, rounding alone could make the matrix indefinite.
    slack, ones = real(8 * np.finfo(matrix.dtype).eps), zero_vector(matrix) + 1
    for k in range(n):
        unit, at = ones - all_but(ones, k % LANES), k * n_vectors + k // LANES
        add_to(matrix, at, unit * (vector(matrix, at) * slack + 1))
    log_determinant, determinant = 0.0, 1.0
    for k in range(n):  # Gauss-Jordan elimination in place.
        pivot = max(number(matrix, k * width + k), real(1))
        determinant *= pivot
        if determinant > 1e200:
            log_determinant, determinant = log_determinant + logarithm(determinant), 1.0
        for offset in range(n_vectors):
            part = k // LANES + 1 + offset  # The pivot's column is overwritten last.
            part -= n_vectors * (part >= n_vectors)
            lane = k - LANES * part
            row = all_but(vector(matrix, k * n_vectors + part), lane) + (ones - all_but(ones, lane))
            row *= real(1) / pivot
            for other in range(n):
                kept = all_but(vector(matrix, other * n_vectors + part), lane)
                kept -= row * number(matrix, other * width + k)
                store(matrix, other * n_vectors + part, kept)
            store(matrix, k * n_vectors + part, row)
    return real(log_determinant + logarithm(determinant))


@step
def cholesky(matrix: np.ndarray, n: int, n_vectors: int) -> None:
    """Leave ``R`` in the upper triangle, where ``R'R`` was `matrix`. Null directions give zeros."""
    real, width = matrix.dtype.type, LANES * n_vectors
    for k in range(n):
        pivot = number(matrix, k * width + k)
        # What is left of a dependent direction is rounding error, which division would blow up.
        scale = real(1) / np.sqrt(pivot) if pivot > real(1e-5) else real(0)
        for part in range(k // LANES, n_vectors):
            store(matrix, k * n_vectors + part, vector(matrix, k * n_vectors + part) * scale)
        for other in range(k + 1, n):
            for part in range(other // LANES, n_vectors):
                row = vector(matrix, k * n_vectors + part)
                add_to(matrix, other * n_vectors + part, row * -number(matrix, k * width + other))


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


def column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->k", left, right)


def centred_svd(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin SVD of ``users @ items.T`` with each row centred, without forming it."""
    left, upper = np.linalg.qr(users.astype(np.float64))
    right, lower = np.linalg.qr(items - items.mean(axis=0, dtype=np.float64))
    turn, values, other = np.linalg.svd(upper @ lower.T, full_matrices=False)
    return left @ turn, values, right @ other.T
