"""Utilities and margins of a fitted model. See "Predictions" in docs/model.md.

A table has shape (n + 1, 2, width): each row's means, then its variances. The last row stands
for an unseen user or item, which has the code -1.
"""

from typing import NamedTuple

import numpy as np

from .._engine.compiler import inlined, kernel, step
from .._engine.simd import Lanes, load, number, prefetch, store, total, zeros
from .._engine.threads import claimed, rows_of
from .._likelihoods.links import expected_margin
from .._typing import Float

_BATCH = 64
# The columns of `Known.cells`.
QUIRK_MEAN, FREE, FIT_VARIANCE, PLACE = range(4)


class Known(NamedTuple):
    """What a model knows of some users."""

    users: np.ndarray  # a table
    cell_start: np.ndarray  # (n_users + 1,): of the cells whose quirks count
    cell_member: np.ndarray
    # For each: the quirk, the share of its prior variance that is left, the variance of the fit,
    # and the cell's place among all of its user's.
    cells: np.ndarray
    covariance_start: np.ndarray  # as in `Users`
    covariance: np.ndarray


class Common(NamedTuple):
    """What a model knows of all users."""

    members: np.ndarray  # a table
    quirk_variance: np.ndarray  # (1 + n_covariates,)
    n_columns: int
    offset: np.ndarray  # (n_members + 1,): added to every user's utility. It may be empty.


class Terms(NamedTuple):
    """A linear combination of one user's utilities and coefficients: items first."""

    member: np.ndarray
    cell: np.ndarray  # or -1
    weight: np.ndarray
    loadings: np.ndarray  # working space for one row


@step
def find_cells(
    known: Known, users: np.ndarray, items: np.ndarray, cells: np.ndarray, scratch: np.ndarray
) -> None:
    """Put the cell of each (user, item) in `cells`, or -1 if there is none.

    The binary searches advance in step, so that their cache misses overlap.
    """
    rows, lows, sizes = scratch[0], scratch[1], scratch[2]
    cell_start, cell_item = known.cell_start, known.cell_member
    n_searches = longest = 0
    for t in range(len(users)):
        user = np.uint32(max(users[t], 0))
        size = (cell_start[user + 1] - cell_start[user]) * (users[t] >= 0)
        rows[n_searches], lows[n_searches], sizes[n_searches] = t, cell_start[user], size
        n_searches += size > 0
        cells[t], longest = -1, max(longest, size)
    while longest > 1:
        longest -= longest // 2
        for k in range(n_searches):
            half = sizes[k] >> 1
            lows[k] += half * (cell_item[np.uint64(lows[k] + half)] <= items[np.uint64(rows[k])])
            sizes[k] -= half
    for k in range(n_searches):
        row = np.uint64(rows[k])
        cells[row] = lows[k] if cell_item[np.uint64(lows[k])] == items[row] else -1


@step
def _place(table: np.ndarray, code: int) -> int:
    return 2 * (code if code >= 0 else len(table) - 1)


@step
def _entry(triangle: np.ndarray, row: int, column: int) -> Float:
    high = max(row, column)
    return number(triangle, high * (high + 1) // 2 + min(row, column))


@step
def _joint_variance(known: Known, start: int, k: int, terms: Terms, n_terms: int) -> float:
    """Of the terms that have cells, plus the taste times `terms.loadings`, the others' sum."""
    variance, all_seen, triangle = 0.0, True, known.covariance[start:]
    for t in range(n_terms):
        all_seen &= terms.cell[t] >= 0
    for t in range(n_terms):
        if terms.cell[t] >= 0:
            place, covariance = k + np.int64(known.cells[terms.cell[t], PLACE]), 0.0
            for other in range(n_terms):
                if terms.cell[other] >= 0:
                    column = k + np.int64(known.cells[terms.cell[other], PLACE])
                    covariance += terms.weight[other] * _entry(triangle, place, column)
            for a in range(0 if all_seen else k):
                covariance += 2 * terms.loadings[a] * _entry(triangle, place, a)
            variance += terms.weight[t] * covariance
    for a in range(0 if all_seen else k):
        for b in range(k):
            variance += terms.loadings[a] * terms.loadings[b] * _entry(triangle, a, b)
    return max(variance, 0.0)


@step
def moments(
    known: Known, common: Common, user: int, terms: Terms, n_items: int, n_terms: int, lanes: Lanes
) -> tuple[float, float]:
    """The mean and variance of the first `n_terms` terms, of which `n_items` are items."""
    members, real = common.members, common.members.dtype.type
    mine, starts = _place(known.users, user), known.covariance_start
    taste, taste_variance = load(known.users, mine, lanes), load(known.users, mine + 1, lanes)
    is_joint = user >= 0 and len(known.covariance) > 0 and starts[user + 1] > starts[user]
    loadings = uncertain = from_members = zeros(members, lanes)
    mean = from_quirks = from_fits = most_free = real(0)
    for t in range(n_terms):
        cell, weight = number(terms.cell, t), number(terms.weight, t)
        place = _place(members, number(terms.member, t))
        row, free = load(members, place, lanes) * weight, real(1)
        if cell >= 0:
            free = number(known.cells, 4 * cell + FREE)
            mean += weight * number(known.cells, 4 * cell + QUIRK_MEAN)
            from_fits += (weight * free) ** 2 * number(known.cells, 4 * cell + FIT_VARIANCE)
        if len(common.offset):
            mean += weight * number(common.offset, place >> 1)
        loadings += row
        from_members += load(members, place + 1, lanes) * (weight * free) ** 2
        if not (is_joint and cell >= 0):
            uncertain += row * (real(1) if t < n_items else free)
            quirk_variance = number(common.quirk_variance, max(t - n_items + 1, 0))
            from_quirks += weight * weight * free * quirk_variance
        most_free = max(most_free, free * real(t < n_items))
    variance = np.float64(from_quirks + total(from_members * (taste * taste + taste_variance)))
    if is_joint:
        store(terms.loadings, 0, uncertain)
        variance += _joint_variance(known, starts[user], common.n_columns, terms, n_terms)
    else:
        # The fits' own variances come from the taste's full covariance, of which the table has
        # only the diagonal. That matters as far as the cells have been observed.
        from_taste = total(taste_variance * uncertain * uncertain)
        variance += from_taste + (1 - most_free) * (from_fits - from_taste) * (n_items > 0)
    return np.float64(mean + total(taste * loadings)), max(variance, 0.0)


@step
def set_items(terms: Terms, first: int, second: int, cell: int, other_cell: int) -> int:
    """Begin the terms with one item less another. Return how many they are: 0 if they cancel."""
    terms.member[0], terms.cell[0], terms.weight[0] = first, cell, 1
    terms.member[1], terms.cell[1], terms.weight[1] = second, other_cell, -1
    return 0 if first == second and first >= 0 else 2


@step
def set_covariate(
    known: Known, common: Common, user: int, terms: Terms, t: int, k: int, weight: Float
) -> None:
    """Make term `t` a multiple of covariate `k`. A user's cells end with the covariates'."""
    from_end, terms.cell[t] = len(common.quirk_variance) - 1 - k, -1
    terms.member[t], terms.weight[t] = len(common.members) - 1 - from_end, weight
    if user >= 0 and known.cell_start[user + 1] > known.cell_start[user]:
        terms.cell[t] = known.cell_start[user + 1] - from_end


@inlined
def new_terms(n_covariates: int, common: Common) -> Terms:
    size, real = 2 + n_covariates, common.members.dtype
    member, cell = np.empty(size, np.int64), np.empty(size, np.int64)
    return Terms(member, cell, np.empty(size, real), np.empty(common.members.shape[2], real))


@kernel
def predict(
    queue: np.ndarray,
    known: Known,
    common: Common,
    link: tuple[float, float],
    rows: tuple[np.ndarray, ...],
    compare: bool,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    """To `compare` is to put each margin, flattened by its variance, in ``out[0]``.

    Otherwise the first item's utility goes there, and its standard deviation in ``out[1]``.
    """
    user, first, second, delta = rows
    terms, found = new_terms(delta.shape[1], common), np.empty((5, _BATCH), np.int64)
    for task in claimed(queue):
        start, stop = rows_of(task, len(user))
        for row in range(start, stop, _BATCH):
            users = user[row : row + _BATCH]
            for t in range(len(users)):
                prefetch(known.users, _place(known.users, users[t]), lanes)
                prefetch(known.users, _place(known.users, users[t]) + 1, lanes)
            for side in range(2):
                items = (second if side else first)[row : row + _BATCH]
                find_cells(known, users, items, found[side], found[2:])
            for t in range(len(users)):
                n = set_items(terms, first[row + t], second[row + t], found[0, t], found[1, t])
                n = n if compare else 1
                for k in range(delta.shape[1]):
                    set_covariate(known, common, users[t], terms, n + k, k, delta[row + t, k])
                n_terms = n + delta.shape[1]
                mean, variance = moments(known, common, users[t], terms, n, n_terms, lanes)
                if compare:
                    out[0, row + t] = expected_margin(mean, variance, *link)[0]
                else:
                    out[0, row + t], out[1, row + t] = mean, np.sqrt(variance)
