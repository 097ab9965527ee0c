"""The log-loss of whole answers. See "Scoring" in docs/choice-method.md."""

from dataclasses import replace

import numpy as np

from .._likelihoods.links import LOGIT_SLOPE, probability
from .._observations.answers import answer_numbers, heaviest, with_choices
from .._observations.rows import Rows
from .._tables.hashing import number_pairs
from .model import Model
from .occasions import Occasions, choice_probabilities, told_apart


def _choice_losses(model: Model, rows: Rows, item: np.ndarray) -> np.ndarray:
    """Each choice as an occasion whose first offer is the one picked."""
    population, heads = model.population, np.flatnonzero(rows.filled("size"))
    start = np.append(heads, len(rows))
    worst = rows.first[heads] != rows.first[start[1:] - 1]
    of_worst = worst.repeat(np.diff(start))
    picked = np.where(worst, rows.second[heads], rows.first[heads])
    others = np.where(of_worst, rows.first, rows.second)
    values = population.covariates.scaled(rows, np.float64)
    values[~of_worst] *= -1
    offers = Occasions(
        start + np.arange(len(start)),
        rows.user[heads],
        np.where(worst, -1.0, 1.0),
        item[np.insert(others, heads, picked)],
        np.insert(values, heads, 0, axis=0),
        np.insert(np.log(rows.filled("share"), dtype=np.float64), heads, 0),
    )
    if rows.sampled is not None and (offset := population.sampling_offset) is not None:
        # Drawn losers are scored as the fit saw them, without the correction for the draw.
        scale = (rows.sampled[heads] * offers.sign).repeat(np.diff(offers.start))
        offset = np.append(offset, 0)[np.maximum(offers.item, -1)]
        offers.log_share[:] -= scale * LOGIT_SLOPE[population.link] * offset
    return -np.log(choice_probabilities(model, offers)[offers.start[:-1]])


def _pair_losses(model: Model, rows: Rows, item: np.ndarray) -> np.ndarray:
    first, second = (np.maximum(item[side], -1) for side in (rows.first, rows.second))
    margin, won = model.margins(replace(rows, first=first, second=second)), rows.filled("outcome")
    chances = probability(model.population.link, np.stack([margin, -margin])).clip(2.0**-53)
    return -won * np.log(chances[0]) - (1 - won) * np.log(chances[1])


def _total_weight(rows: Rows) -> float:
    """Of all answers. Each counts as its heaviest part does, once equal pairs are added up."""
    weight, is_pair = rows.filled("weight").copy(), rows.filled("share") == 0
    if rows.answer is None:
        return weight.sum()
    low, high = np.sort([rows.first[is_pair], rows.second[is_pair]], axis=0)
    equal = number_pairs(number_pairs(rows.answer[is_pair], low), high)
    weight[is_pair] = np.bincount(equal, weight[is_pair])[equal]
    return heaviest(weight, rows.answer).sum()


def answer_log_loss(model: Model, rows: Rows, user: np.ndarray) -> float:
    """The mean over answers. `rows` have their own codes, and `user` is the model's for each."""
    answer = None if rows.answer is None else answer_numbers(rows)
    rows = with_choices(replace(rows.counted(), user=user, answer=answer))
    if not len(rows := rows.take(rows.has_evidence())):
        raise ValueError("There are no answers with a positive weight to score.")
    item, weight = told_apart(model.items.find(rows.items.ids)), rows.filled("weight")
    is_pair, total = rows.filled("share") == 0, 0.0
    if is_pair.any():
        total += _pair_losses(model, rows.take(is_pair), item) @ weight[is_pair]
    if not is_pair.all():
        total += _choice_losses(model, rows.take(~is_pair), item) @ weight[rows.filled("size") > 0]
    return float(total / _total_weight(rows))
