"""The multinomial logit likelihood of a choice, averaged over draws of the user's utilities.

With ``m[j]`` the winner's margin over loser ``j``, it is ``1 / (1 + sum(share[j] exp(-m[j])))``.
The equations are under "Choices" in docs/model.md.
"""

from functools import cache

import numpy as np

from .._engine.compiler import step
from .._engine.elementary import exp_minus, logarithm
from .._engine.simd import LANES, add_to, number, padded, set_number, store, total, vector
from .._observations.layout import Layout
from .._typing import Float

# The draws of one number fill this many vectors.
DRAW_VECTORS = 2
N_DRAWS = DRAW_VECTORS * LANES
# Users read different stretches of the table of draws, so that their errors cancel.
N_NOISE_ROWS = 1024
# Keeps sums of odds far from overflow. Losers that are all this far ahead share the chance equally.
_LEAST_MARGIN = -30.0


@cache
def noise(dtype: np.dtype) -> np.ndarray:
    """Fixed standard normal draws in antithetic pairs. Rows of one block are exactly orthogonal."""
    half = N_DRAWS // 2
    blocks = np.random.default_rng(0).normal(size=(N_NOISE_ROWS // half, half, half))
    left, _, right = np.linalg.svd(blocks)
    rows = (left @ right).reshape(-1, half) * np.sqrt(half)
    return padded(np.hstack([rows, -rows]), dtype)


@step
def first_noise_row(layout: Layout, user: int) -> int:
    """It depends on the user's rows, but not on their order, which shards and `fold_in` change."""
    key = 0
    for row in range(layout.row_start[user], layout.row_start[user + 1]):
        code = 1009 * np.int64(layout.pairs[2 * row]) + layout.pairs[2 * row + 1] + 1009
        key = (key + (code % 1_000_003) ** 3) % 1_000_003
    return key * (N_DRAWS // 2) % N_NOISE_ROWS


@step
def loser_chances(
    layout: Layout,
    share: np.ndarray,
    rows: tuple[int, int],
    draws: np.ndarray,
    n_cells: int,
    slope: Float,
    out: np.ndarray,
) -> Float:
    """Put the chance that each loser had, under each draw, in `out`. Return the mean loss.

    `draws` has a row for each cell. `out` gets one for each loser, and needs one to spare.
    """
    real, (start, size) = draws.dtype.type, rows
    n_covariates = layout.delta.shape[1]
    for j in range(size):
        winner, loser = layout.pairs[2 * (start + j)], layout.pairs[2 * (start + j) + 1]
        for part in range(DRAW_VECTORS):
            margin = vector(draws, DRAW_VECTORS * winner + part)
            margin -= vector(draws, DRAW_VECTORS * loser + part)
            for k in range(n_covariates):
                coefficient = vector(draws, DRAW_VECTORS * (n_cells - n_covariates + k) + part)
                margin += coefficient * layout.delta[start + j, k]
            store(out, DRAW_VECTORS * j + part, margin * slope)
    for t in range(size * N_DRAWS):
        set_number(out, t, exp_minus(max(number(out, t), real(_LEAST_MARGIN))))
    for part in range(DRAW_VECTORS):
        odds = vector(out, part) * share[start] + 1
        for j in range(1, size):
            odds += vector(out, DRAW_VECTORS * j + part) * share[start + j]
        for j in range(size):
            at = DRAW_VECTORS * j + part
            store(out, at, vector(out, at) * share[start + j] / odds)
        store(out, DRAW_VECTORS * size + part, odds)
    loss = real(0)
    for t in range(N_DRAWS):
        loss += logarithm(number(out, size * N_DRAWS + t))
    return loss * real(1 / N_DRAWS)


@step
def mean_of(draws: np.ndarray, row: int) -> Float:
    """The mean of one row of draws."""
    both = vector(draws, DRAW_VECTORS * row) + vector(draws, DRAW_VECTORS * row + 1)
    return total(both) * draws.dtype.type(1 / N_DRAWS)


@step
def mean_product(draws: np.ndarray, row: int, other: int) -> Float:
    """The mean of the product of two rows of draws."""
    both = vector(draws, DRAW_VECTORS * row) * vector(draws, DRAW_VECTORS * other)
    both += vector(draws, DRAW_VECTORS * row + 1) * vector(draws, DRAW_VECTORS * other + 1)
    return total(both) * draws.dtype.type(1 / N_DRAWS)


@step
def add_noise(draws: np.ndarray, cell: int, table: np.ndarray, row: int, scale: Float) -> None:
    """Add a multiple of one row of `noise` to a cell's draws."""
    for part in range(DRAW_VECTORS):
        values = vector(table, DRAW_VECTORS * (row % N_NOISE_ROWS) + part)
        add_to(draws, DRAW_VECTORS * cell + part, values * scale)


@step
def set_draws(draws: np.ndarray, cell: int, mean: Float) -> None:
    """Set all of a cell's draws to its mean."""
    for t in range(N_DRAWS):
        set_number(draws, cell * N_DRAWS + t, mean)
