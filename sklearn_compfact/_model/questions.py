"""The comparisons whose answers would teach most about one user."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from .._likelihoods.links import FLATTENING, fisher_information
from .._solvers.posterior import Population
from .model import Model
from .users import Users

# Pairs are sought among this many items: those whose utilities are least certain.
_SHORTLIST = 192


class _Belief(NamedTuple):
    """Utilities as ``loadings @ z``, plus independent parts. The taste begins `z`."""

    covariance: np.ndarray  # of z
    loadings: np.ndarray  # (n_candidates, len(z))
    free: np.ndarray  # (n_candidates,): the share of each independent part that is left


def cell_precision(population: Population, users: Users, scores: np.ndarray) -> np.ndarray:
    """How much each cell's comparisons say of its utility.

    A point estimate keeps no beliefs, so its rows are read again, at the items' `scores`.
    """
    cells = users.cells.columns
    if population.bayesian or not len(users.history.columns.mass):
        return cells.precision.astype(np.float64)
    rows, of_cells = users.rows(), np.append(scores, scores.mean()).take(cells.member, mode="clip")
    gaps = of_cells[rows.items[:, 0]] - of_cells[rows.items[:, 1]]
    information = rows.mass.sum(axis=1) * fisher_information(population.link, gaps)
    return np.bincount(rows.items.ravel(), information.repeat(2), len(of_cells))


def _joint_belief(
    mine: Users, loadings: np.ndarray, seen: np.ndarray, cells: np.ndarray
) -> _Belief:
    """`z` is the taste and then the cells' utilities, whose covariance the model keeps."""
    n_columns, n_cells = loadings.shape[1], mine.cells.start[-1]
    covariance = np.zeros((n_columns + n_cells,) * 2)
    lower = np.tril_indices(len(covariance))
    covariance[lower] = covariance.T[lower] = mine.covariance.columns.values
    loadings, free = np.pad(loadings, ((0, 0), (0, n_cells))), np.ones(len(loadings))
    loadings[seen], free[seen] = np.eye(len(covariance))[n_columns + cells], 0
    return _Belief(covariance, loadings, free)


def _independent_belief(
    population: Population, mine: Users, loadings: np.ndarray, seen: np.ndarray, cells: np.ndarray
) -> _Belief:
    """`z` is the taste. A seen item follows it only as far as its own evidence lets it."""
    member, taste = mine.cells.columns.member, mine.people.mean.sum(axis=0)
    precision = cell_precision(population, mine, population.item_mean @ taste)
    cell_free = 1 / (1 + population.quirk_variance[0] * precision)
    known = member < population.n_items
    weight, rows = (precision * cell_free)[known], population.mean[member[known]]
    centre = weight @ rows / max(weight.sum(), 1e-12)
    evidence = ((rows - centre).T * weight) @ (rows - centre)
    evidence += np.diag(weight @ population.variance[member[known]])
    sd = np.sqrt(population.taste_prior)
    covariance = np.linalg.inv(np.eye(len(sd)) + sd * evidence * sd[:, None]) * sd * sd[:, None]
    free = np.ones(len(loadings))
    free[seen] = cell_free[cells]
    return _Belief(covariance, (loadings - centre) * free[:, None], free)


def _belief(model: Model, user: np.ndarray, candidates: np.ndarray) -> tuple[_Belief, np.ndarray]:
    """What is known of the user's utilities, and the mean square of each part of their taste."""
    ((cohort, _, code),) = model.by_cohort(user)
    mine, population = cohort.users.take(code[code >= 0]), model.population
    n_columns, member = population.rank + 1, mine.cells.columns.member
    loadings = model.catalogue.common.members[candidates, 0, :n_columns].astype(np.float64)
    seen = np.flatnonzero(np.isin(candidates, member))
    cells = np.searchsorted(member[member < population.n_items], candidates[seen])
    mean, variance = cohort.table[code[0], :, :n_columns]
    if len(mine.covariance.columns.values):
        return _joint_belief(mine, loadings, seen, cells), mean**2 + variance
    return _independent_belief(population, mine, loadings, seen, cells), mean**2 + variance


def _spread(population: Population) -> np.ndarray:
    """`R` such that ``|change @ R|`` is how far a change of taste moves the items' utilities."""
    items = population.item_mean - population.item_mean.mean(axis=0)
    values, turn = np.linalg.eigh((items.T @ items).astype(np.float64) / len(items))
    return turn * np.sqrt(values.clip(0))


def _gaps(gram: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    own = np.diag(gram)
    return np.maximum(own[first] + own[second] - 2 * gram[first, second], 0)


def user_questions(
    model: Model, user: np.ndarray, n: int, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pick up to `n` pairs of candidates, each given that the earlier ones will be answered.

    An answer is worth the variance that it is expected to take from the user's utilities, over all
    items. Return the pairs, as positions in `candidates`, and each answer's information in nats.
    """
    population, n_columns = model.population, model.population.rank + 1
    (covariance, loadings, free), square = _belief(model, user, candidates)
    # How each utility covaries with the taste, in the units of the items' utilities.
    reach = loadings @ (covariance[:, :n_columns] @ _spread(population))
    size = min(len(candidates), max(_SHORTLIST, 2 * isqrt(2 * n)))
    uncertainty = np.square(reach - reach.mean(axis=0)).sum(axis=1) + 1e-9 * free
    short = np.sort(np.argpartition(-uncertainty, size - 1)[:size])
    items, loadings, free, reach = candidates[short], loadings[short], free[short], reach[short]

    gram = loadings @ covariance @ loadings.T + np.diag(free * population.quirk_variance[0])
    quirk = free * population.quirk_variance[0]
    noise = free**2 * (model.catalogue.common.members[items, 1, :n_columns] @ square)
    utility = model.utilities(np.repeat(user, size), items.astype(np.int32))[0]
    first, second = np.triu_indices(size, 1)
    gap, noise = utility[first] - utility[second], noise[first] + noise[second]
    asked: list[int] = []
    information = []
    for _ in range(min(n, len(first))):
        variance = _gaps(gram, first, second)
        heat = 1 + FLATTENING[population.link] * (variance + noise)
        sharpness = fisher_information(population.link, gap / np.sqrt(heat)) / heat
        # A quirk tells of one item, and a taste of all. With neither, the closest pair comes first.
        own = (quirk[first] ** 2 + quirk[second] ** 2) / population.n_items
        worth = sharpness * (_gaps(reach @ reach.T, first, second) + own + 1e-12)
        worth[asked] = -1
        asked.append(pair := int(worth.argmax()))
        information.append(-np.log1p(-sharpness[pair] * variance[pair]) / 2)
        i, j = first[pair], second[pair]
        column = gram[:, i] - gram[:, j]
        reach -= sharpness[pair] * np.outer(column, reach[i] - reach[j])
        gram -= sharpness[pair] * np.outer(column, column)
        quirk[[i, j]] *= 1 - sharpness[pair] * quirk[[i, j]]
    return np.column_stack([short[first[asked]], short[second[asked]]]), np.array(information)
