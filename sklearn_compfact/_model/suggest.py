"""The comparisons whose answers would teach most: about one user, or about the leaderboard."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from .._likelihoods.links import FLATTENING, fisher_information
from .model import Model
from .population import Population
from .users import Users

# Pairs are sought among this many items: those whose utilities are least certain.
_SHORTLIST = 192
# A board does not pull scores towards the middle, so an item without votes is all but unknown.
_UNKNOWN_VARIANCE = 4.0
# Partners are sought among this many items at least, spread over the whole range of scores.
_PARTNERS = 256


class _Belief(NamedTuple):
    """Utilities as ``loadings @ z``, plus independent parts. The taste begins `z`."""

    covariance: np.ndarray  # of z
    loadings: np.ndarray  # (n_candidates, len(z))
    free: np.ndarray  # (n_candidates,): the share of each independent part that is left


def _cell_precision(population: Population, users: Users, scores: np.ndarray) -> np.ndarray:
    """How much each cell's comparisons say of its utility.

    A point estimate keeps no beliefs, so its rows are read again, at the items' `scores`.
    """
    if population.bayesian or not len(users.mass):
        return users.precision.astype(np.float64)
    rows, of_cells = users.rows(), np.append(scores, scores.mean()).take(users.member, mode="clip")
    gaps = of_cells[rows.first] - of_cells[rows.second]
    information = np.tile(rows.weight * fisher_information(population.link, gaps), 2)
    return np.bincount(np.append(rows.first, rows.second), information, len(of_cells))


def _joint_belief(
    mine: Users, loadings: np.ndarray, seen: np.ndarray, cells: np.ndarray
) -> _Belief:
    """`z` is the taste and then the cells' utilities, whose covariance the model keeps."""
    n_columns, n_cells = loadings.shape[1], len(mine.member)
    covariance = np.zeros((n_columns + n_cells,) * 2)
    lower = np.tril_indices(len(covariance))
    covariance[lower] = covariance.T[lower] = mine.covariance
    loadings, free = np.pad(loadings, ((0, 0), (0, n_cells))), np.ones(len(loadings))
    loadings[seen], free[seen] = np.eye(len(covariance))[n_columns + cells], 0
    return _Belief(covariance, loadings, free)


def _independent_belief(
    population: Population, mine: Users, loadings: np.ndarray, seen: np.ndarray, cells: np.ndarray
) -> _Belief:
    """`z` is the taste. A seen item follows it only as far as its own evidence lets it."""
    member, taste = mine.member, mine.mean.sum(axis=0)
    precision = _cell_precision(population, mine, population.item_mean @ taste)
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
    n_columns, member = population.rank + 1, mine.member
    loadings = model.catalogue.common.members[candidates, 0, :n_columns].astype(np.float64)
    seen = np.flatnonzero(np.isin(candidates, member))
    cells = np.searchsorted(member[member < population.n_items], candidates[seen])
    mean, variance = cohort.table[code[0], :, :n_columns]
    if len(mine.covariance):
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
    with_taste = loadings @ (covariance[:, :n_columns] @ _spread(population))
    size = min(len(candidates), max(_SHORTLIST, 2 * isqrt(2 * n)))
    uncertainty = np.square(with_taste - with_taste.mean(axis=0)).sum(axis=1) + 1e-9 * free
    short = np.sort(np.argpartition(-uncertainty, size - 1)[:size])
    items, loadings, free, with_taste = (
        candidates[short],
        loadings[short],
        free[short],
        with_taste[short],
    )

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
        flattening = 1 + FLATTENING[population.link] * (variance + noise)
        sharpness = fisher_information(population.link, gap / np.sqrt(flattening)) / flattening
        # A quirk tells of one item, and a taste of all. With neither, the closest pair comes first.
        own = (quirk[first] ** 2 + quirk[second] ** 2) / population.n_items
        worth = sharpness * (_gaps(with_taste @ with_taste.T, first, second) + own + 1e-12)
        worth[asked] = -1
        asked.append(pair := int(worth.argmax()))
        information.append(-np.log1p(-sharpness[pair] * variance[pair]) / 2)
        i, j = first[pair], second[pair]
        column = gram[:, i] - gram[:, j]
        with_taste -= sharpness[pair] * np.outer(column, with_taste[i] - with_taste[j])
        gram -= sharpness[pair] * np.outer(column, column)
        quirk[[i, j]] *= 1 - sharpness[pair] * quirk[[i, j]]
    return np.column_stack([short[first[asked]], short[second[asked]]]), np.array(information)


def _board_precision(model: Model, scores: np.ndarray) -> np.ndarray:
    """How much the fit's votes say of each item's score, with the learned prior taken out."""
    population, users, n_items = model.population, model.cohorts[0].users, len(model.items)
    if population.bayesian and population.item_prior[0]:
        variance = population.variance[:n_items, 0].astype(np.float64)
        return (1 / variance - 1 / float(population.item_prior[0])).clip(0)
    member, precision = users.member, _cell_precision(population, users, scores)
    precision /= 1 + population.quirk_variance[0] * precision
    return np.bincount(member[member < n_items], precision[member < n_items], n_items)


def _board(model: Model, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' scores and variances, on the scale of a random user's vote."""
    population = model.population
    scores = population.item_mean @ population.typical_user.astype(np.float64)
    personal = population.item_mean.var(axis=0) @ population.taste_prior
    flattening = population.flattening(personal)
    precision = np.append(_board_precision(model, scores), 0)[candidates] * flattening
    scores = np.append(scores, scores.mean())[candidates] / np.sqrt(flattening)
    return scores, 1 / (precision + 1 / _UNKNOWN_VARIANCE)


def _shortlist(scores: np.ndarray, variance: np.ndarray, n: int) -> np.ndarray:
    """The `n` least certain items, and partners for them."""
    order, n_partners = np.argsort(-variance, kind="stable"), max(_PARTNERS, n)
    if len(order) <= 2 * n_partners:
        return np.arange(len(order))
    known = order[len(order) // 2 :]
    places = np.linspace(0, len(known) - 1, n_partners).astype(np.intp)
    return np.union1d(order[:n], known[np.argsort(scores[known], kind="stable")[places]])


def board_questions(model: Model, n: int, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pick up to `n` pairs of candidates, each given that the earlier ones will be answered.

    Each joins the least certain item to one of the better known half. Two uncertain items would
    learn of each other at twice the rate, but not where they stand among the rest. Return the
    pairs, as positions in `candidates`, and each answer's information in nats.
    """
    link, (scores, variance) = model.population.link, _board(model, candidates)
    median, short = np.median(variance), _shortlist(scores, variance, n)
    scores, variance = scores[short], variance[short]
    is_open = ~np.eye(len(short), dtype=bool)
    n_open = is_open.sum(axis=1)
    pairs: list[tuple[int, int]] = []
    information = []
    for _ in range(min(n, n_open.sum() // 2)):
        i = int((variance * (n_open > 0)).argmax())
        both = variance[i] + variance
        sharpness = fisher_information(link, scores[i] - scores)
        taken = sharpness / (1 + sharpness * both)
        partners = is_open[i] & (variance <= max(median, variance[is_open[i]].min()))
        j = int(np.where(partners, taken * (variance[i] ** 2 + variance**2), -1).argmax())
        # The item in question is not always shown first, so that a position bias cancels.
        pairs.append((j, i) if len(pairs) % 2 else (i, j))
        information.append(np.log1p(sharpness[j] * both[j]) / 2)
        variance[[i, j]] *= 1 - taken[j] * variance[[i, j]]
        is_open[i, j] = is_open[j, i] = False
        n_open[[i, j]] -= 1
    return short[np.array(pairs)], np.array(information)
