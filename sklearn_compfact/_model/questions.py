"""Choosing the comparisons whose answers would teach most about one user."""

from math import isqrt

import numpy as np

from .._likelihoods.links import FLATTENING, fisher_information
from .._solvers.posterior import Population
from .model import Model
from .users import Users

# Pairs are sought among the items about which the user's taste is least certain.
_SHORTLIST = 192
# A quirk tells about one item, and a taste about all of them.
_QUIRK_WORTH = 0.02


def _posterior(population: Population, mine: Users) -> tuple[np.ndarray, ...]:
    """The user's covariance, mean item, seen items, and the free share of each of those."""
    rank = population.rank
    seen = mine.cell_item.astype(np.int64)[: mine.tastes.cells.shape[1]]
    curvature = mine.tastes.cells[1].astype(np.float64)
    free = 1 / (1 + population.quirk_variance * curvature)
    precision, items = curvature * free, frozen(population, seen)
    mean, variance = items.item_mean[:, :rank], items.item_variance[:, :rank]
    centre = precision @ mean / max(precision.sum(), 1e-12)
    matrix = ((mean - centre).T * precision) @ (mean - centre)
    matrix += np.diag(population.user_precision + precision @ variance)
    return np.linalg.inv(matrix), centre, seen, free


def best_questions(
    model: Model, user: np.ndarray, n: int, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pick up to `n` pairs of candidates, each given that the earlier ones will be answered.

    An answer's worth is its squared correlation with the uncertain part of the taste. Return the
    pairs and the information, in nats, that this correlation amounts to.
    """
    population, rank = model.population, model.population.rank
    ((cohort, _, code),) = model.by_cohort(user)
    covariance, centre, seen, seen_free = _posterior(population, cohort.users.take(code[code >= 0]))
    free = np.ones(len(model.items))
    free[seen] = seen_free
    # How each candidate's utility follows the taste: a seen item follows its own evidence instead.
    loadings = (population.item_mean[candidates, :rank] - centre) * free[candidates, None]
    doubt = ((loadings @ covariance) * loadings).sum(axis=1) + 1e-6 * free[candidates]
    size = min(len(candidates), max(_SHORTLIST, 2 * isqrt(2 * n)))
    short = np.sort(np.argpartition(-doubt, size - 1)[:size]) if size else candidates
    items, loadings = candidates[short], loadings[short]

    square = np.square(cohort.table[code[0], 0, : rank + 1])
    utility = model.utilities(np.repeat(user, size), items.astype(np.int32))[0]
    quirk = free[items] * population.quirk_variance
    noise = quirk + free[items] ** 2 * (population.item_variance[items] @ square)
    first, second = np.triu_indices(size, 1)
    gap, gram = utility[first] - utility[second], loadings @ covariance @ loadings.T
    asked: list[int] = []
    information = []
    for _ in range(min(n, len(first))):
        own = np.diag(gram)
        variance = np.maximum(own[first] + own[second] - 2 * gram[first, second], 0)
        heat = 1 + FLATTENING[population.link] * (variance + noise[first] + noise[second])
        sharpness = fisher_information(population.link, gap / np.sqrt(heat)) / heat
        worth = sharpness * (variance + _QUIRK_WORTH * (quirk[first] + quirk[second]) + 1e-9)
        worth[asked] = -1
        pair = int(worth.argmax())
        asked.append(pair)
        information.append(-np.log1p(-worth[pair]) / 2)
        column = gram[:, first[pair]] - gram[:, second[pair]]
        gram -= sharpness[pair] * np.outer(column, column)
        quirk[[first[pair], second[pair]]] *= 0.8
    return np.column_stack([items[first[asked]], items[second[asked]]]), np.array(information)
