"""How far the pooled scores may be from the truth. docs/leaderboards.md has the formulas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ._clusters import Clusters
from ._design import Sums, run_products, runs_of
from ._pooled import Pooled, blocks, probability
from ._votes import Votes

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


class _Residuals(NamedTuple):
    slope: np.ndarray
    curvature: np.ndarray
    dispersion: np.ndarray  # for each item, the share of a vote's variance that ties leave


def _residuals(votes: Votes, model: Pooled, parameters: np.ndarray) -> _Residuals:
    slope, curvature = np.empty((2, len(votes.count)))
    tied, variance = np.zeros((2, votes.design.n_items))
    has_ties = votes.outcome @ votes.outcome < votes.outcome.sum()
    for terms in model.terms(parameters, votes.weight):
        rows, design = terms.rows, terms.design
        slope[rows], curvature[rows] = terms.slope, terms.curvature
        if has_ties:
            y, p = votes.outcome[rows], probability(design.margins(parameters), model.probit)
            tied += design.item_totals(votes.count[rows] * y * (1 - y))
            variance += design.item_totals(votes.count[rows] * p * (1 - p))
    # Not less than the prior's share, or an item with only ties would have no uncertainty left.
    least = _PRIOR_VARIANCE / (variance + _PRIOR_VARIANCE)
    return _Residuals(slope, curvature, np.maximum(1 - tied / (variance + _PRIOR_VARIANCE), least))


def _meat(votes: Votes, way: Clusters, residuals: _Residuals) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the clusters' outer products, and each item's sum of squared information."""
    design, (slope, curvature, _) = votes.design, residuals
    if way.label is not None:
        runs = votes.by_user if way.label is votes.user else runs_of(way.label, len(way.copies))
        return run_products(design, runs, slope, curvature, 1 / way.copies)
    sums, squares = Sums(design), np.zeros(design.n_items)
    for rows in blocks(0, len(slope)):
        part = design.take(rows)
        sums.add(part, slope[rows], slope[rows] ** 2 / way.copies[rows])
        squares += part.item_totals(curvature[rows] ** 2 / way.copies[rows])
    return sums.matrix(), squares


def inverse(hessian: np.ndarray) -> np.ndarray:
    upper = linalg.lapack.dpotri(linalg.cholesky(hessian), overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T


def scatter_of(
    votes: Votes,
    model: Pooled,
    parameters: np.ndarray,
    hessian: np.ndarray,
    bread: np.ndarray,
    linked: np.ndarray,
    ways: Sequence[Clusters],
    confidence: float,
    draws: Sequence[np.ndarray] | None,
) -> Scatter:
    """`bread` inverts `hessian`. `draws`, from each way's bootstrap, replace the sandwich."""
    n, residuals = votes.design.n_items, _residuals(votes, model, parameters)
    # Scores less a mean weighted by information: the uncertainty about a rare item stays its own.
    centre = hessian.diagonal()[:n] * linked
    centre /= centre.sum()
    bread = bread[:n] - centre @ bread[:n]
    if votes.factor is None:
        independent, modelled = hessian, bread[:, :n] - (bread[:, :n] @ centre)[:, None]
    else:
        independent = model.derivatives(parameters, votes.weight * votes.factor)[2]
        modelled = bread @ independent @ bread.T
    expected = residuals.dispersion * independent.diagonal()[:n]
    information = votes.design.item_totals(residuals.curvature)

    meat, n_clusters = np.zeros_like(hessian), np.full(n, np.inf)
    inflation, sampled = residuals.dispersion.copy(), 1.0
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
    floor = special.ndtri(level) ** 2 * residuals.dispersion
    lent = np.maximum(
        quantile * _POOLED_FREEDOM / freedom * inflation,
        floor - own * np.maximum(empirical.diagonal(), 0) / base,
    )
    for matrix, scale in ((empirical, np.sqrt(own)), (modelled, np.sqrt(lent))):
        matrix *= scale
        matrix *= scale[:, None]
    return Scatter(empirical, modelled)
