"""How far the pooled scores may be from the truth. docs/leaderboard-method.md has the formulas."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.utils.parallel import delayed

from ..._engine.threads import serial_blas
from ..._likelihoods.links import probability
from ..._progress import run_jobs
from .board_fit import BoardFit
from .clusters import Clusters
from .design import runs_of
from .pooled import Pooled, Residuals
from .votes import Votes

# The degrees of freedom that the variance pooled over items adds to each item's own estimate.
# It decides for an item that a few voters met, and has no say once there are dozens.
_POOLED_FREEDOM = 4
# An item's ties narrow its floor only when they outweigh four even votes.
_PRIOR_VARIANCE = 1.0
# The information from other clusters at which an item's largest one is half seen as one of many:
# twenty even votes in all. So a board of one judge changes little when a second casts a vote.
_TO_DIFFER = 5.0
# The pooled variance of tastes is 0, not 0 / 0, if no item has a second cluster.
_TINY = 1e-9
_RESAMPLES_PER_JOB = 10


class Scatter(NamedTuple):
    """Two covariances of the items' scores, scaled so that their sum holds squared half-widths."""

    empirical: np.ndarray
    modelled: np.ndarray

    def half_widths(self, centre: np.ndarray | None = None) -> np.ndarray:
        """For each score less the average with the weights `centre`, if these are given."""
        total = np.zeros(len(self.empirical))
        for matrix in self:
            shared = np.zeros(len(total)) if centre is None else matrix @ centre
            own = matrix.diagonal() - 2 * shared + (0 if centre is None else centre @ shared)
            total += np.maximum(own, 0)  # Two ways less their overlap may come out negative.
        return np.sqrt(total)


def _dispersion(fit: BoardFit, margin: np.ndarray) -> np.ndarray:
    """For each item, the share of a vote's variance that ties leave."""
    votes, y = fit.votes, fit.votes.outcome
    if y @ y == y.sum():
        return np.ones(votes.design.n_items)
    chance = probability(fit.model.link, margin)
    tied, variance = (votes.design.item_totals(votes.count * p * (1 - p)) for p in (y, chance))
    # Not less than the prior's share, or an item with only ties would have no uncertainty left.
    least = _PRIOR_VARIANCE / (variance + _PRIOR_VARIANCE)
    return np.maximum(1 - tied / (variance + _PRIOR_VARIANCE), least)


def _meat(votes: Votes, way: Clusters, residuals: Residuals) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the clusters' outer products, and each item's sum of squared information."""
    design, slope, curvature = votes.design, residuals.slope, residuals.curvature
    if way.label is None:
        squares = design.item_totals(curvature**2 / way.copies)
        return design.products(slope, slope**2 / way.copies)[1], squares
    runs = votes.by_user if way.label is votes.rows.user else runs_of(way.label, len(way.copies))
    return design.run_products(runs, slope, curvature, 1 / way.copies)


@serial_blas()
def _refits(
    model: Pooled, weight: np.ndarray, start: np.ndarray, ways: list[Clusters], seeds: np.ndarray
) -> np.ndarray:
    scores = np.empty((len(seeds), len(ways), model.design.n_items))
    for draw, rng in zip(scores, map(np.random.default_rng, seeds), strict=True):
        for out, way in zip(draw, ways, strict=True):
            # Exponential weights, unlike draws with replacement, never leave an item out.
            factor = rng.gamma(way.copies) / way.copies
            factor = factor if way.label is None else factor[way.label]
            out[:] = model.solve(weight * factor, start)[0][: len(out)]
    return scores


def bootstrap(
    fit: BoardFit, ways: list[Clusters], seeds: np.ndarray, n_jobs: int | None, verbose: bool
) -> np.ndarray:
    """For each way of clustering, the items' scores in a refit for each seed."""
    job = partial(delayed(_refits), fit.model, fit.votes.weight, fit.parameters, ways)
    parts = np.array_split(seeds, -(-len(seeds) // _RESAMPLES_PER_JOB))
    draws = run_jobs(list(map(job, parts)), n_jobs, "bootstrap", verbose, list(map(len, parts)))
    return np.concatenate(draws).swapaxes(0, 1)


def scatter_of(
    fit: BoardFit, ways: list[Clusters], confidence: float, draws: np.ndarray | None
) -> Scatter:
    """`draws`, from each way's bootstrap, replace the sandwich."""
    votes, model, parameters, hessian, bread, linked = fit
    n, residuals = votes.design.n_items, model.residuals(parameters, votes.weight)
    dispersion = _dispersion(fit, residuals.margin)
    # Scores less a mean weighted by information: the uncertainty about a rare item stays its own.
    centre = hessian.diagonal()[:n] * linked
    centre /= centre.sum()
    bread = bread[:n] - centre @ bread[:n]
    if votes.factor is None:
        independent, modelled = hessian, bread[:, :n] - (bread[:, :n] @ centre)[:, None]
    else:
        independent = model.derivatives(parameters, votes.weight * votes.factor)[2]
        modelled = bread @ independent @ bread.T
    expected = dispersion * independent.diagonal()[:n]
    information = votes.design.item_totals(residuals.curvature)

    meat, n_clusters = np.zeros_like(hessian), np.full(n, np.inf)
    inflation, sampled = dispersion.copy(), 1.0
    for way in ways:
        products, squares = _meat(votes, way, residuals)
        meat += way.sign * products
        if way.sign > 0:
            effective = np.maximum(information**2 / np.maximum(squares, _TINY**2), 1)
            free = 1 - 1 / effective
            # Each item has one taste for each cluster, so a busy one must not outvote the rest.
            say = 1 / (squares + np.median(squares) + _TINY)
            excess = max(say @ (products.diagonal()[:n] - free * expected), 0)
            several = (free @ information + _TINY) / (free @ information + _TO_DIFFER)
            tastes = several**2 * excess / (say @ ((free + _TINY) * squares) + _TINY)
            inflation += tastes * squares / independent.diagonal()[:n]
            n_clusters, sampled = np.minimum(n_clusters, effective), min(sampled, several)
    freedom = n_clusters - 1 + _POOLED_FREEDOM
    if draws is None:
        empirical, most = bread @ meat @ bread.T, np.inf
    else:
        empirical, most = np.zeros((n, n)), len(draws[0]) - 1
        for way, scores in zip(ways, draws, strict=True):
            empirical += way.sign * np.cov(scores - (scores @ centre)[:, None], rowvar=False)

    level = (1 + confidence) / 2
    quantile = special.stdtrit(np.minimum(freedom / sampled, most), level) ** 2
    own = quantile * n_clusters / freedom
    base = np.maximum(modelled.diagonal(), np.finfo(float).tiny)
    # The modelled part is the pooled variance, or more if the sum would be below the floor.
    floor = special.ndtri(level) ** 2 * dispersion
    lent = np.maximum(
        quantile * _POOLED_FREEDOM / freedom * inflation,
        floor - own * np.maximum(empirical.diagonal(), 0) / base,
    )
    for matrix, scale in ((empirical, np.sqrt(own)), (modelled, np.sqrt(lent))):
        matrix *= scale
        matrix *= scale[:, None]
    return Scatter(empirical, modelled)
