"""The default solver: variational Bayes, which learns its own regularisation and rank.

Each sweep updates all users (`_kernels.sweep`), and then, from sums over them, the items, the
priors, the quirk variance and the position bias.
"""

from math import exp, log

import numpy as np

from .._data.comparisons import Comparisons
from .._engine.rows import padded
from .._likelihoods.links import LOSS, POSITION_CURVATURE, POSITION_SLOPE, STIFFNESS, STRAIN
from .contract import NO_TASTES, POSITION_PRIOR, Factors, Population, Record, Report, Settings
from .items import Items
from .shard import Shard, Shards
from .start import sketch_items, usable_rank
from .sweep import DIVERGENCE, QUIRK_INFORMATION, QUIRK_SCORE, Shared

DEFAULT_TOL = 1e-3
# Both cells of a pair move at once, so a whole step would overshoot by up to a factor of 2.
QUIRK_PACE = 0.6
# The quirk variance has a prior of this many pseudo-observations, of this size.
_QUIRK_HINTS, _QUIRK_HINT = 4.0, 0.2
# Noise-free data ask for an infinite scale. Long before this one, predictions have settled.
_MOST_VARIANCE = 1e4
# Changes of basis and scale speed up the first sweeps, but would keep the last ones from settling.
_PATIENT_SWEEPS, _TURNING_SWEEPS, _SCALING_SWEEPS = 4, 8, 30
# Where a few heavy rows never disagree, sweeps circle the optimum. This many without a gain end it.
_IDLE_SWEEPS = 30
# A component is dropped once the data explain less than this share of it, on both sides.
_LEAST_SHARE = 0.01


def _first_items(shards: Shards, settings: Settings, rank: int, start: Population | None) -> Items:
    """Take what `start` knows, and fill the remaining components from a sketch of the data."""
    n_items, dtype = shards.size.n_items, shards.size.dtype
    known = 0 if start is None else start.rank
    prior = np.append(np.full(rank, 1 / max(rank, 1)), settings.item_bias).astype(dtype)
    mean = np.zeros((n_items, rank + 1), dtype)
    if start is None or known < rank:
        sketch = sketch_items(shards, settings, rank)
        mean[:, known:rank] = sketch.directions[:, known:] * np.sqrt(prior[known:rank])
        mean[:, rank] = 2 * sketch.win_rate
    variance = np.tile(0.1 * prior, (n_items, 1))
    if start is not None:
        columns = [*range(known), rank]
        mean[:, columns] = start.item_mean
        if start.bayesian:
            variance[:, columns], prior[columns] = start.item_variance, start.item_prior
    return Items(mean, variance, prior)


class _Quirks:
    """The variance of the quirks, learned by Fisher scoring with momentum. Zero turns them off."""

    def __init__(self, variance: float) -> None:
        self.variance, self.growth = variance, 0.0

    def divergence(self) -> float:
        ratio = self.variance / _QUIRK_HINT
        return _QUIRK_HINTS / 2 * (log(ratio) + 1 / ratio - 1) if ratio else 0.0

    def learn(self, sums: np.ndarray) -> None:
        if s2 := self.variance:
            score = s2 * sums[QUIRK_SCORE] + _QUIRK_HINTS * (_QUIRK_HINT / s2 - 1)
            information = s2**2 * sums[QUIRK_INFORMATION] + _QUIRK_HINTS * (_QUIRK_HINT / s2 + 1)
            growth = float(score / information) / 2
            growth += self.growth / 2 if growth * self.growth > 0 else 0
            self.growth = min(max(growth, -0.5), 1)
            self.variance *= 1 + self.growth


def _scale_step(sums: np.ndarray, variance: float) -> float:
    """A Newton step on the common scale of all utilities, which sweeps grow only slowly.

    Small steps are left out, so that it speeds up the approach and does not move the goal.
    """
    growth = min(max(-sums[STRAIN] / (sums[STIFFNESS] + 10) - 0.02, 0), 0.3)
    return exp(growth) if variance < _MOST_VARIANCE else 1.0


def solve_shards(
    shards: Shards, settings: Settings, start: Factors | None, report: Report
) -> tuple[Factors, Record]:
    """Fit users wherever they are held."""
    n_users, n_items, weight, dtype = shards.size
    earlier = None if start is None else start.population
    rank = max(usable_rank(settings, n_users, n_items), earlier.rank if earlier else 0)
    items = _first_items(shards, settings, rank, earlier)
    shards.total(Shard.begin, rank, start.tastes if start else NO_TASTES)
    quirks = _Quirks(((earlier and earlier.quirk_variance) or 0.3) * settings.personal)
    position_bias = earlier.position_bias if earlier else 0.0
    mature = earlier is not None and earlier.bayesian and earlier.rank == rank
    tol = DEFAULT_TOL if settings.tol is None else settings.tol
    rebase: np.ndarray = np.eye(rank + 1)
    scale, last_share = 1.0, np.zeros(rank)
    losses: list[float] = []
    gains = [np.inf, np.inf]

    def factors() -> Factors:
        # Strongest first, so that a lower rank is the leading columns.
        order = np.append(np.argsort(-share * items.prior[: items.rank], kind="stable"), items.rank)
        typical = np.append(moments[:-1, items.rank], 1).astype(dtype)
        population = Population(
            item_mean=items.mean.take(order, axis=1),
            item_variance=items.variance.take(order, axis=1),
            item_prior=items.prior[order],
            typical_user=typical[order],
            link=settings.link,
            position_bias=position_bias,
            quirk_variance=quirks.variance,
            item_bias=settings.item_bias,
            personal=settings.personal,
        )
        return Factors(population, shards.tastes(order))

    while True:
        age = len(losses) + mature * _TURNING_SWEEPS
        shared = Shared(
            item_mean=items.mean,
            item_variance=items.variance,
            rank=items.rank,
            link=settings.link,
            quirk_variance=quirks.variance,
            position_bias=position_bias,
            rebase=padded(rebase, dtype, items.mean.shape[1]),
            rescale=scale,
            pace=QUIRK_PACE,
            doubt=float(settings.personal),
        )
        evidence, moments, sums = shards.total(Shard.sweep, shared)
        moments = moments / n_users
        objective = sums[LOSS] + sums[DIVERGENCE] + items.divergence() + quirks.divergence()
        losses.append(float(objective + position_bias**2 / (2 * POSITION_PRIOR)) / weight)

        share = moments[-1, : items.rank]
        collapsing = (share < 0.6 * last_share) & (share < 10 * _LEAST_SHARE)
        alive = (np.maximum(share, items.explained() / 5) > _LEAST_SHARE) & ~collapsing
        alive |= age <= _PATIENT_SWEEPS
        # A component can fade for dozens of sweeps while the objective barely moves.
        drift = 5 * np.abs(share - last_share) * (1 - share) ** 2 / (share + 2 * _LEAST_SHARE)
        drift = max(drift.max(initial=0), abs(quirks.growth) * min(quirks.variance, 1))
        # Nats matter less when many rows share them, but an item's own precision bounds the slack.
        n_parameters = n_items * (items.rank + 1)
        enough = tol * min(n_parameters + weight / 100, 10 * n_parameters)
        converged = bool(max(gains[-2:]) < enough and drift < 10 * tol and alive.all())
        converged |= tol > 0 and len(losses) - int(np.argmin(losses)) > _IDLE_SWEEPS
        if report(losses[-1], factors) or converged:
            return factors(), Record(losses, converged=True)
        if len(losses) == settings.max_iter:
            return factors(), Record(losses, converged=False)

        gains.append(items.learn(evidence, patient=age < _PATIENT_SWEEPS))
        quirks.learn(sums)
        if settings.position_bias:
            slope = sums[POSITION_SLOPE] + position_bias / POSITION_PRIOR
            move = float(slope / (sums[POSITION_CURVATURE] + 1 / POSITION_PRIOR))
            position_bias -= 0.8 * move
            gains[-1] += slope * move * n_items
        change = np.eye(items.rank + 1)
        if items.rank and age < _TURNING_SWEEPS and alive.all():
            change = items.principal_basis(moments[:-1, : items.rank])
        kept = np.append(alive, True)
        rebase, last_share = np.linalg.inv(change).T[:, kept], share[alive]
        scaling = 0 < age < _SCALING_SWEEPS and settings.personal
        scale = _scale_step(sums, quirks.variance + items.prior.sum()) if scaling else 1.0
        quirks.variance *= scale**2
        position_bias *= scale
        if scale != 1 or age < _TURNING_SWEEPS or not alive.all():
            items.transform(change[:, kept] * scale)


def solve(
    data: Comparisons, settings: Settings, start: Factors | None, report: Report
) -> tuple[Factors, Record]:
    """Fit users held in this process."""
    return solve_shards(Shard(data), settings, start, report)
