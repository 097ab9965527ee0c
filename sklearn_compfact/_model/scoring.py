"""The log-loss of whole answers. See "Scoring" in docs/choices.md."""

from dataclasses import replace

import numpy as np

from .._data.answers import Choices, split_answers
from .._data.table import Table
from .._likelihoods.links import LOGIT_SLOPE, probability
from .choosing import Offers, choice_probabilities, told_apart
from .model import Model


def _choice_losses(
    model: Model, choices: Choices, user: np.ndarray, item: np.ndarray, sampled: np.ndarray | None
) -> np.ndarray:
    """Each choice as an occasion whose first offer is the one picked."""
    heads, covariates = choices.start[:-1], model.population.covariates
    worst = choices.winner[heads] != choices.winner[choices.start[1:] - 1]
    of_worst = worst.repeat(np.diff(choices.start))
    picked = np.where(worst, choices.loser[heads], choices.winner[heads])
    others = np.where(of_worst, choices.winner, choices.loser)
    values = covariates.scaled(choices.delta, choices.sign, len(others), np.float64)
    values[~of_worst] *= -1
    offers = Offers(
        choices.start + np.arange(len(choices) + 1),
        user,
        np.where(worst, -1.0, 1.0),
        item[np.insert(others, heads, picked)],
        np.insert(values, heads, 0, axis=0),
        np.insert(np.log(choices.share, dtype=np.float64), heads, 0),
    )
    if sampled is not None and (offset := model.population.sampling_offset) is not None:
        # Drawn losers are scored as the fit saw them, without the correction for the draw.
        scale = (sampled[choices.source] * offers.sign).repeat(np.diff(offers.start))
        offset = np.append(offset, 0)[np.maximum(offers.item, -1)]
        offers.log_share[:] -= scale * LOGIT_SLOPE[model.population.link] * offset
    return -np.log(choice_probabilities(model, offers)[offers.start[:-1]])


def _pair_losses(model: Model, pairs: Table, user: np.ndarray, item: np.ndarray) -> np.ndarray:
    first, second = (np.maximum(item[side], -1) for side in (pairs.first, pairs.second))
    margin = model.margins(user, first, second, pairs.delta, pairs.sampled)
    chances = probability(model.population.link, np.stack([margin, -margin])).clip(2.0**-53)
    won = 1.0 if pairs.outcome is None else pairs.outcome
    return -won * np.log(chances[0]) - (1 - won) * np.log(chances[1])


def _numbered(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns. Also returns one row for each number."""
    order = np.lexsort(keys)
    is_new = np.ones(len(order), bool)
    is_new[1:] = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    numbers = np.empty_like(order)
    numbers[order] = is_new.cumsum() - 1
    return numbers, order[is_new]


def _total_weight(table: Table, pairs: Table, weight: np.ndarray, choices: Choices | None) -> float:
    """Of all answers. Each counts as its heaviest part does, once equal pairs are added up."""
    if table.answer is None:
        return weight.sum()
    answer, weights = _numbered(table.answer, table.user)[0], np.zeros(len(table))
    sides = np.minimum(pairs.first, pairs.second), np.maximum(pairs.first, pairs.second)
    equal, kept = _numbered(*sides, answer[pairs.group])
    np.maximum.at(weights, answer[pairs.group][kept], np.bincount(equal, weight))
    if choices is not None:
        np.maximum.at(weights, answer[choices.source], choices.weight)
    return weights.sum()


def answer_log_loss(model: Model, table: Table, user: np.ndarray) -> float:
    """The mean over answers. `table` has its own codes, and `user` the model's for each row."""
    table = table.counted()
    item = told_apart(model.items.find(table.items.ids))
    # Groups have no other use here, and tell which row each pair was.
    pairs, choices = split_answers(replace(table, group=np.arange(len(table))))
    pairs = pairs.take(pairs.has_evidence())
    if not len(pairs) and choices is None:
        raise ValueError("There are no answers with a positive weight to score.")
    weight = np.ones(len(pairs)) if pairs.weight is None else pairs.weight
    total = _pair_losses(model, pairs, user[pairs.group], item) @ weight if len(pairs) else 0.0
    if choices is not None:
        losses = _choice_losses(model, choices, user[choices.source], item, table.sampled)
        total += losses @ choices.weight
    return float(total / _total_weight(table, pairs, weight, choices))
