"""The chance that each offer is the one picked. See "Predictions" in docs/choice-method.md."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from .._engine.compiler import kernel, step
from .._engine.elementary import exp_minus
from .._engine.simd import Lanes, lanes_of
from .._engine.stretches import stretches
from .._engine.threads import claimed, run
from .._likelihoods.links import LOGIT_SLOPE
from .._limits import MAX_ANSWER_ITEMS
from .model import Model
from .moments import Common, Known, find_cells, moments, new_terms, set_covariate, set_items

_N_DRAWS = 512
_OCCASIONS_PER_TASK = 256
# Covariates that lie this many of their units apart decide a choice, and their squares stay finite.
_FARTHEST = 1e12
# What is left of a variance below this share of it is the rounding of single precision.
_ROUNDING = 1e-5


class Occasions(NamedTuple):
    """Questions to a model: on each occasion, which of one or more offers does the user pick?"""

    start: np.ndarray  # (n_occasions + 1,)
    user: np.ndarray  # (n_occasions,), int32
    sign: np.ndarray  # (n_occasions,): 1.0 where the best is picked, and -1.0 where the worst is
    item: np.ndarray  # (n_offers,), int32; unseen items are negative, each with a code of its own
    values: np.ndarray  # (n_offers, n_covariates), in their units; the position's may be left off
    log_share: np.ndarray  # (n_offers,): the log of how many times each offer counts

    def take(self, occasions: np.ndarray) -> tuple[Occasions, np.ndarray]:
        """Some occasions, and the places of their offers."""
        start, rows = stretches(self.start, occasions)
        each = self.item[rows], self.values[rows], self.log_share[rows]
        return Occasions(start, self.user[occasions], self.sign[occasions], *each), rows


def told_apart(codes: np.ndarray) -> np.ndarray:
    """The codes of distinct items, with another negative code for each unseen one."""
    return np.where(codes < 0, -1 - np.arange(len(codes), dtype=np.int32), codes)


@cache
def _normal_draws() -> np.ndarray:
    """Scrambled Sobol points and their mirror images, a row of unit variance for each dimension."""
    half = ndtri(qmc.Sobol(MAX_ANSWER_ITEMS, seed=0).random(_N_DRAWS // 2).T + 2.0**-31)
    half /= np.sqrt(np.mean(half**2, axis=1, keepdims=True))
    return np.ascontiguousarray(np.hstack([half, -half]), np.float32)


@step
def _factorise(matrix: np.ndarray, n: int) -> None:
    """From the variances of all margins to the Cholesky factor of those against offer 0."""
    for i in range(1, n):
        for j in range(1, i + 1):
            rest = (matrix[i, 0] + matrix[j, 0] - (matrix[i, j] if j < i else 0.0)) / 2
            for k in range(1, j):
                rest -= matrix[i, k] * matrix[j, k]
            # The variances are approximate, so they need not be those of any one Gaussian.
            if j == i:
                matrix[i, i] = np.sqrt(rest) if rest > _ROUNDING * matrix[i, 0] else 0.0
            else:
                matrix[i, j] = rest / matrix[j, j] if matrix[j, j] > 0 else 0.0
        length = 0.0
        for j in range(1, i + 1):
            length += matrix[i, j] ** 2
        for j in range(1, i + 1):
            matrix[i, j] *= np.sqrt(matrix[i, 0] / length) if length > matrix[i, 0] else 1.0


@step
def _mean_softmax(
    mean: np.ndarray, factor: np.ndarray, draws: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    n, n_draws = len(out), draws.shape[1]
    top, scale = work[n], work[n + 1]
    for d in range(n_draws):
        top[d], scale[d] = mean[0], 0
    for i in range(n):
        row = work[i]
        for d in range(n_draws):
            row[d] = mean[i]
        for j in range(1, i + 1):
            loading, normal = np.float32(factor[i, j]), draws[j - 1]
            for d in range(n_draws):
                row[d] += loading * normal[d]
        for d in range(n_draws):
            top[d] = row[d] if row[d] > top[d] else top[d]
    for i in range(n):
        row = work[i]
        for d in range(n_draws):
            row[d] = exp_minus(top[d] - row[d])  # Never 0.
            scale[d] += row[d]
    whole = 0.0
    for i in range(n):
        row, part = work[i], np.float32(0)
        for d in range(n_draws):
            part += row[d] / scale[d]
        out[i] = part
        whole += out[i]
    for i in range(n):
        out[i] /= whole


@kernel
def _choose(
    queue: np.ndarray,
    known: Known,
    common: Common,
    offers: Occasions,
    slope: float,
    longest: int,
    draws: np.ndarray,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    values, terms = offers.values, new_terms(offers.values.shape[1], common)
    found, mean = np.empty((6, longest), np.int64), np.empty(longest, np.float32)
    matrix, work = np.empty((longest, longest)), np.empty((longest + 2, _N_DRAWS), np.float32)
    users, items, cells = found[0], found[1], found[2]
    for task in claimed(queue):
        first = task * _OCCASIONS_PER_TASK
        for occasion in range(first, min(first + _OCCASIONS_PER_TASK, len(offers.user))):
            at, user = offers.start[occasion], offers.user[occasion]
            n = offers.start[occasion + 1] - at
            for i in range(n):
                users[i], items[i] = user, max(offers.item[at + i], -1)
            find_cells(known, users[:n], items, cells, found[3:])
            mean[0] = offers.log_share[at]
            for i in range(1, n):
                for j in range(i):
                    set_items(terms, items[i], items[j], cells[i], cells[j])
                    n_items = 2 * (offers.item[at + i] != offers.item[at + j])
                    for k in range(values.shape[1]):
                        gap = min(max(values[at + i, k] - values[at + j, k], -_FARTHEST), _FARTHEST)
                        set_covariate(known, common, user, terms, n_items + k, k, gap)
                    n_terms = n_items + values.shape[1]
                    margin, variance = moments(known, common, user, terms, n_items, n_terms, lanes)
                    matrix[i, j] = slope * slope * variance
                    if j == 0:
                        mean[i] = offers.sign[occasion] * slope * margin + offers.log_share[at + i]
            _factorise(matrix, n)
            _mean_softmax(mean, matrix, draws, work, out[at : at + n])


def choice_probabilities(model: Model, offers: Occasions) -> np.ndarray:
    """Each offer's multinomial logit probability, averaged over the posterior."""
    common, slope = model.catalogue.common, LOGIT_SLOPE[model.population.link]
    result = np.empty(len(offers.item))
    for cohort, occasions, codes in model.by_cohort(offers.user):
        part, rows = (offers, None) if len(codes) == len(offers.user) else offers.take(occasions)
        out = result if rows is None else np.empty(len(rows))
        longest = int((part.start[1:] - part.start[:-1]).max())
        args = cohort.known, common, part._replace(user=codes), slope, longest, _normal_draws(), out
        # An offer costs about as much as twenty comparisons.
        n_tasks, cost = -(-len(codes) // _OCCASIONS_PER_TASK), 20 * len(out)
        run(_choose, n_tasks, cost, *args, lanes_of(common.members))
        if rows is not None:
            result[rows] = out
    return result
