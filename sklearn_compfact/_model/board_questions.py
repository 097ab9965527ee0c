"""The comparisons that would most sharpen the leaderboard."""

import numpy as np

from .._likelihoods.links import FLATTENING, fisher_information
from .model import Model
from .questions import cell_precision

# A board does not pull scores towards the middle, so an item without votes is all but unknown.
_UNKNOWN_VARIANCE = 4.0
# Partners are sought among this many items at least, spread over the whole range of scores.
_PARTNERS = 256


def _precision(model: Model, scores: np.ndarray) -> np.ndarray:
    """How much the fit's votes say of each item's score, with the learned prior taken out."""
    population, users, n_items = model.population, model.cohorts[0].users, len(model.items)
    if population.bayesian and population.item_prior[0]:
        variance = population.variance[:n_items, 0].astype(np.float64)
        return (1 / variance - 1 / float(population.item_prior[0])).clip(0)
    member, precision = users.cells.columns.member, cell_precision(population, users, scores)
    precision /= 1 + population.quirk_variance[0] * precision
    return np.bincount(member[member < n_items], precision[member < n_items], n_items)


def _board(model: Model, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' scores and variances, on the scale of a random user's vote."""
    population = model.population
    scores = population.item_mean @ population.typical_user.astype(np.float64)
    personal = population.item_mean.var(axis=0) @ population.taste_prior
    heat = 1 + 2 * FLATTENING[population.link] * (personal + population.quirk_variance[0])
    precision = np.append(_precision(model, scores), 0)[candidates] * heat
    scores = np.append(scores, scores.mean())[candidates] / np.sqrt(heat)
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
