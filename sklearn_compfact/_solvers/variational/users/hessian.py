"""How the rows tie the shared scores together: their graph, and the Hessian along a basis."""

import numpy as np
from scipy import sparse

from ...._engine.compiler import kernel, step
from ...._engine.simd import LANES, add_to, vector, zero_vector
from ...._engine.threads import claimed
from ...._likelihoods.links import LOGIT_SLOPE
from ...._likelihoods.pair import effective_votes
from ...._observations.layout import Choices, Layout
from ...._typing import Vector
from .repeats import repeats_of
from .state import Beliefs, Shared, Sites
from .taste import row_for


@step
def _places(layout: Layout, user: int, row: int) -> tuple[np.int64, np.int64]:
    start = layout.cell_start[user]
    first, second = layout.pairs[2 * row], layout.pairs[2 * row + 1]
    return np.int64(layout.cell_item[start + first]), np.int64(layout.cell_item[start + second])


@step
def _project(
    layout: Layout, user: int, row: int, free: np.ndarray, basis: np.ndarray, part: int
) -> Vector:
    """``a' basis``, for one vector's worth of the basis."""
    (first, second), n_vectors = _places(layout, user, row), basis.shape[1] // LANES
    along = vector(basis, first * n_vectors + part) - vector(basis, second * n_vectors + part)
    for k in range(len(free)):
        member = len(basis) - len(free) + k
        along += vector(basis, member * n_vectors + part) * (layout.delta[row, k] * free[k])
    return along


@step
def _spread(
    layout: Layout, user: int, row: int, free: np.ndarray, along: Vector, out: np.ndarray, part: int
) -> None:
    """``out += a along``, likewise."""
    (first, second), n_vectors = _places(layout, user, row), out.shape[1] // LANES
    add_to(out, first * n_vectors + part, along)
    add_to(out, second * n_vectors + part, along * out.dtype.type(-1))
    for k in range(len(free)):
        member = len(out) - len(free) + k
        add_to(out, member * n_vectors + part, along * (layout.delta[row, k] * free[k]))


@kernel
def add_independent(
    queue: np.ndarray,
    layout: Layout,
    choices: Choices | None,
    state: tuple[Shared, Sites, Beliefs],
    out: np.ndarray,
) -> None:
    """Add ``sum(precision a a') basis`` to each block's `out`, where cells are independent.

    A user's own coefficient takes up part of any change in a covariate's, which `free` allows for.
    """
    shared, sites, beliefs = state
    real, basis, n_covariates = out.dtype.type, shared.basis, layout.delta.shape[1]
    free, precisions = np.empty(n_covariates, out.dtype), sites.row_precision
    for block in claimed(queue):
        mine = out[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            if sites.joint_start[user + 1] > sites.joint_start[user]:
                continue
            people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
            people *= beliefs.mean[user, 0] ** 2 + beliefs.variance[user, 0]
            repeats = repeats_of(user, shared, beliefs)
            for k in range(n_covariates):
                precision = sites.cell_precision[layout.cell_start[user + 1] - n_covariates + k]
                free[k] = 1 / np.sqrt(1 + shared.quirk_variance[1 + k] * precision)
            for part in range(basis.shape[1] // LANES):
                for row in range(layout.row_start[user], layout.pair_stop[user]):
                    mass = layout.mass[2 * row] + layout.mass[2 * row + 1]
                    weight = people * max(effective_votes(mass, repeats), real(1)) * precisions[row]
                    along = _project(layout, user, row, free, basis, part) * weight
                    _spread(layout, user, row, free, along, mine, part)
                if choices is not None:
                    row = layout.pair_stop[user]
                    while row < layout.row_start[user + 1]:
                        stop, mean = row + choices.size[row], zero_vector(mine)
                        votes = effective_votes(layout.mass[2 * row], repeats)
                        weight = people * votes * real(LOGIT_SLOPE[shared.link] ** 2)
                        for j in range(row, stop):
                            mean += _project(layout, user, j, free, basis, part) * precisions[j]
                        for j in range(row, stop):
                            along = _project(layout, user, j, free, basis, part) - mean
                            along *= weight * precisions[j]
                            _spread(layout, user, j, free, along, mine, part)
                        row = stop


def bordered_laplacian(layout: Layout, stride: int) -> sparse.csr_array:
    """``sum(weight a a')`` over a sample of the rows: the Laplacian, bordered by the covariates."""
    rows = np.arange(layout.n_rows // stride or 1)
    if stride > 1:  # A fixed stride could keep meeting the same pair of each user.
        rng = np.random.default_rng(0)
        rows = rows * stride + rng.integers(min(stride, layout.n_rows), size=len(rows))
    starts = layout.cell_start[np.searchsorted(layout.row_start, rows, "right") - 1]
    members = np.empty((len(rows), 2 + layout.n_covariates), np.int32)
    members[:, :2] = layout.cell_item[starts[:, None] + layout.pairs.reshape(-1, 2)[rows]]
    members[:, 2:] = np.arange(layout.n_items, layout.n_members)
    values = np.empty(members.shape)
    values[:, :2], values[:, 2:] = (1, -1), layout.delta[rows]
    values *= np.sqrt(layout.mass.reshape(-1, 2)[rows].sum(axis=1, keepdims=True, dtype=np.float64))
    pointers = np.arange(len(rows) + 1) * members.shape[1]
    shape = len(rows), layout.n_members
    contrasts = sparse.csr_array((values.ravel(), members.ravel(), pointers), shape)
    return contrasts.T.tocsr() @ contrasts
