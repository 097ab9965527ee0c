"""The Hessian in the shared scores times a basis, for the users with independent cells."""

from typing import Any

import numpy as np

from ..._data.grouping import ChoiceRows, Layout
from ..._engine.compiler import kernel, step
from ..._engine.rows import LANES, add_to, vector, zero_vector
from ..._engine.threads import claimed
from ..._likelihoods.links import LOGIT_SLOPE
from ..._likelihoods.pair import effective_votes
from .repeats import repeats_of
from .state import Beliefs, Shared, Sites
from .taste import row_for


@step
def _places(layout: Layout, user: int, row: int) -> tuple[Any, Any]:
    start = layout.cell_start[user]
    first, second = layout.pairs[2 * row], layout.pairs[2 * row + 1]
    return np.int64(layout.cell_item[start + first]), np.int64(layout.cell_item[start + second])


@step
def _project(
    layout: Layout, user: int, row: int, free: np.ndarray, basis: np.ndarray, part: int
) -> Any:
    """``a' basis``, for one vector's worth of the basis."""
    (first, second), n_vectors = _places(layout, user, row), basis.shape[1] // LANES
    along = vector(basis, first * n_vectors + part) - vector(basis, second * n_vectors + part)
    for k in range(len(free)):
        member = len(basis) - len(free) + k
        along += vector(basis, member * n_vectors + part) * (layout.delta[row, k] * free[k])
    return along


@step
def _spread(
    layout: Layout, user: int, row: int, free: np.ndarray, along: Any, out: np.ndarray, part: int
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
    choices: ChoiceRows | None,
    state: tuple[Shared, Sites, Beliefs],
    out: np.ndarray,
) -> None:
    """Add ``sum(precision a a') basis`` over these users' rows to each block's `out`.

    A user's own coefficient takes up part of any change in a covariate's, which `free` allows for.
    """
    shared, sites, beliefs = state
    real, basis, n_covariates = out.dtype.type, shared.basis, layout.delta.shape[1]
    free = np.empty(n_covariates, out.dtype)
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
                    votes = effective_votes(
                        layout.mass[2 * row] + layout.mass[2 * row + 1], repeats
                    )
                    weight = people * max(votes, real(1)) * sites.row_precision[row]
                    along = _project(layout, user, row, free, basis, part) * weight
                    _spread(layout, user, row, free, along, mine, part)
                if choices is not None:
                    row = layout.pair_stop[user]
                    while row < layout.row_start[user + 1]:
                        stop, mean = row + choices.size[row], zero_vector(mine)
                        votes = effective_votes(layout.mass[2 * row], repeats)
                        weight = people * votes * real(LOGIT_SLOPE[shared.link] ** 2)
                        for j in range(row, stop):
                            mean += (
                                _project(layout, user, j, free, basis, part)
                                * sites.row_precision[j]
                            )
                        for j in range(row, stop):
                            along = _project(layout, user, j, free, basis, part) - mean
                            _spread(
                                layout,
                                user,
                                j,
                                free,
                                along * (weight * sites.row_precision[j]),
                                mine,
                                part,
                            )
                        row = stop
