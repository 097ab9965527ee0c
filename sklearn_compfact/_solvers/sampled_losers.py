"""Correcting for how losers were drawn. See "Sampled losers" in docs/model.md."""

from dataclasses import replace

import numpy as np

from .._likelihoods.links import LOGIT_SLOPE
from .._model.population import Population
from .._observations.rows import Rows
from .._tables.hashing import sorted_distinct
from .regression import FeatureRows, Regressor

# Rounds of the regression of the offsets on features, which settles within this many.
_ROUNDS = 12


def draw_counts(rows: Rows) -> np.ndarray:
    """For each item, how often it was drawn, how often it could have been, and all its rows.

    Those of the shards of a table can be added.
    """
    if rows.sampled is None:
        return np.zeros((3, 0))
    n_items, drawn = len(rows.items), rows.take(rows.sampled)
    sides = np.array([drawn.first, drawn.second])
    winner, loser = np.where(drawn.filled("outcome") >= 0.5, sides, sides[::-1])
    # A user's own items were never drawn for that user.
    user, own = np.divmod(sorted_distinct(drawn.user * np.int64(n_items) + winner), n_items)
    barred = np.bincount(own, np.bincount(drawn.user)[user], n_items)
    everything = np.bincount(np.concatenate([rows.first, rows.second]), minlength=n_items)
    return np.array([np.bincount(loser, minlength=n_items), len(drawn) - barred, everything])


def with_offsets(population: Population, counts: np.ndarray) -> Population:
    """Add the log of the rate at which each item was drawn, which the fit took from its utility."""
    drawn, chances, everything = counts
    if not drawn.any():
        return population
    # An item that was barred for everyone is taken to be drawn at the mean rate.
    rate = np.log((drawn + 0.5) / (chances + 0.5 * chances.sum() / drawn.sum()))
    rate -= rate.mean()
    noise = 1 / (drawn + 0.5)
    signal = max(rate.var() - noise.mean(), 0)
    # Unknown quirks flatten a margin by this much, so log-odds are worth as much more in utility.
    unit = np.sqrt(population.flattening()) / LOGIT_SLOPE[population.link]
    offset = rate * signal / (signal + noise) * unit * (2 * drawn.sum() / everything.sum())
    offset = np.append(offset - offset.mean(), np.zeros(len(population.covariates)))
    return replace(population, sampling_offset=offset.astype(population.mean.dtype))


def with_offset_regression(population: Population, features: FeatureRows) -> Population:
    """Learn to predict the offset of an item that is known by its features alone."""
    assert population.sampling_offset is not None
    offset = population.sampling_offset[: population.n_items, None]
    variance = offset.var(axis=0) + 1e-6
    regressor = Regressor(features, variance)
    for _ in range(_ROUNDS):
        left = offset - regressor.means()
        weight = np.ones_like(left) / (left.var() + 1e-3 * variance)
        regressor.learn(left * weight, weight, variance, 1.0)
    return replace(population, offset_coefficients=regressor.result().coefficients[:, 0])
