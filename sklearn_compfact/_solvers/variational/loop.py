"""The default solver: update the users, then all that they share, until nothing moves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._engine.threads import serial_blas
from ..._model.population import Population
from ..._model.users import Users
from ..._observations.covariates import Covariates
from ..contract import Fit, Record, Report, Settings
from ..regression import BothFeatures
from .begin import first_parameters, most_components
from .shared.components import Components
from .shared.parameters import Parameters, shared_of
from .shared.priors import MOST_VARIANCE, QUIRK
from .stopping import Stopping
from .users.shard import Shard, Shards
from .users.state import Evidence, Shared, Sum

# All of a user's sites move at once. Whole steps oscillate where many rows share a cell.
DAMPING = 0.65
# With the shared parameters frozen, users have settled once they gain this many nats each.
_SETTLED, _MOST_FROZEN_SWEEPS = 1e-5, 100
# A warm start has no sites, and needs only rough ones before the shared parameters may move.
_ROUGHLY_SETTLED = 1e-2
# Multiplications that a sweep may spend on joint cells whatever the rows: some milliseconds.
_JOINT_ALLOWANCE = 1e8
_LONE_FREE = 1e-4  # The share of a quirk's variance that is left to a lone user: none to speak of.
# A warm start looks for further components once the rows have grown by this factor.
_REGROWTH = 1.25
# An objective this many times that of the first sweep, or of a guess, has diverged.
_BLOW_UP = 100
# The variances have outrun the users if those have this share of the objective left to gain.
_OUTRUN = 0.05
_STUCK = (
    "did not settle, even with shorter steps, and returns its best state. Try "
    "dtype=numpy.float64, or a larger tol."
)


def settle(shards: Shards, shared: Shared, enough: float = _SETTLED) -> None:
    """Sweep with the shared parameters frozen, until each user has under `enough` nats to gain."""
    last, damping, enough = np.inf, DAMPING, enough * shards.size.n_people
    for count in range(_MOST_FROZEN_SWEEPS):
        (gain,) = shards.total(Shard.settle, shared._replace(damping=damping if count else 1.0))
        if gain < enough and count:
            return
        damping, last = damping if gain < last or count < 3 else 0.7 * damping, gain


def solve_users(shard: Shard, population: Population, prior_mean: np.ndarray) -> Users:
    """Learn some users with the population frozen."""
    shared = shared_of(population, DAMPING)
    shard.begin(prior_mean, 0.0)
    settle(shard, shared)
    return shard.users(shared)


def _as_one_of_many(population: Population, user: Users) -> Fit:
    """A lone user is the population. Others, if they come, differ by their quirks."""
    # One user cannot tell shared scores from quirks, so others' quirks may be as large as those.
    sizes = np.append(population.item_prior[0], population.mean[population.n_items :, 0] ** 2)
    quirk_variance = sizes.astype(np.float64).clip(QUIRK.size, MOST_VARIANCE)
    # The user's utilities are then as certain as the shared scores, and no more.
    of_cells = np.append(np.full(population.n_items, quirk_variance[0]), quirk_variance[1:])
    precision = ((1 / _LONE_FREE - 1) / of_cells[user.member]).astype(user.precision.dtype)
    fit_variance = population.variance[user.member, 0] / _LONE_FREE**2
    user = replace(user, precision=precision, fit_variance=fit_variance)
    return replace(population, personal=True, quirk_variance=quirk_variance), user


class _Loop:
    """The state of one fit, and the steps of its loop."""

    def __init__(
        self, shards: Shards, settings: Settings, parameters: Parameters, components: Components
    ) -> None:
        self.shards, self.settings, self.size = shards, settings, shards.size
        self.parameters, self.components = parameters, components
        self._best = self._last = parameters.copy()
        self.stopping = Stopping(settings.tol, self.size)
        self.losses: list[float] = []
        self._begin_users(from_nothing=components.patient)

    def _begin_users(self, from_nothing: bool) -> None:
        allowance = _JOINT_ALLOWANCE / self.size.n_users if self.settings.personal else None
        self.shards.total(Shard.begin, self.parameters.user_means(), allowance)
        self._follow: tuple[Any, ...] = ()
        self._has_sites = not from_nothing and self.settings.personal
        self._shared = self.parameters.shared(DAMPING)
        self._mean_offset: np.ndarray | None = None
        if self._has_sites:
            settle(self.shards, self._shared, _ROUGHLY_SETTLED)

    def update_users(self) -> Evidence:
        damping = DAMPING * self.stopping.brake if self._has_sites else 1.0
        self._shared, self._has_sites = self.parameters.shared(damping), True
        return Evidence(*self.shards.total(Shard.sweep, self._shared, *self._follow))

    def objective(self, evidence: Evidence) -> float | None:
        """For each unit of weight, or None if the fit has diverged."""
        if not evidence.is_sound(self.size.n_people):
            return None
        loss = (evidence.totals[Sum.LOSS] + self.parameters.divergence(evidence)) / self.size.weight
        most = _BLOW_UP * max(self.losses[0], 1) if self.losses else np.inf
        return float(loss) if loss < most else None

    def measure(self, evidence: Evidence, loss: float) -> None:
        moments, parameters = evidence.moments / self.size.n_people, self.parameters
        self.losses.append(loss)
        self._mean_offset = moments[-2]
        self.components.observe(parameters, moments)
        gain, fading = evidence.totals[Sum.GAIN], self.components.fading
        self.stopping.observe(parameters, self.losses[-1], gain, fading)
        # The residual tells what was left to gain before the last update.
        if self.stopping.is_best:
            self._best = self._last
        self._last = parameters.copy()

    def update_shared(self, evidence: Evidence) -> None:
        parameters, n_people, brake = self.parameters, self.size.n_people, self.stopping.brake
        gain, rank = 0.0, parameters.rank
        if parameters.user_regressor:
            posteriors = self.shards.total(Shard.posteriors, rank + 1)
            gain += parameters.regress_users(*map(np.concatenate, posteriors))
        outran = bool(evidence.totals[Sum.GAIN] > _OUTRUN * self.losses[-1] * self.size.weight)
        progress = parameters.learn(evidence, n_people, self.components.patient, brake, outran)
        self.stopping.gained(gain + progress.gain)
        if not np.isfinite(parameters.mean.sum()):
            self._follow = ()
            return  # The next sweep shows the divergence.
        rebase = self.components.revise(parameters, evidence.moments / n_people, n_people)
        if parameters.rank != rank:
            self.stopping.forget()
        scale = (
            parameters.step_scale(evidence, progress, brake)
            if len(self.losses) > 1 and not outran
            else 1.0
        )
        self._follow = rebase, scale, parameters.user_means()

    def go_back(self) -> None:
        """Return to the best state so far, and keep its rank."""
        self.parameters, self._last = self._best.copy(), self._best
        self.components = Components(self.parameters.rank, self.parameters.rank, 0, 0)
        self._begin_users(from_nothing=False)

    def result(self) -> Fit:
        users = self.shards.users(self._shared if self.settings.personal else None)
        return self.parameters.population(self._mean_offset), users

    def run(self, report: Report) -> Record:
        while True:
            evidence = self.update_users()
            loss = self.objective(evidence)
            if loss is None or self.stopping.stalled:
                hopeful = self.stopping.slow_down()
                if loss is None or not hopeful:
                    self.go_back()
                    if hopeful:
                        continue
                    return Record(self.losses or [np.nan], converged=False, trouble=_STUCK)
                self.parameters.restart()
            self.measure(evidence, loss)
            # Priors that were held back are not at rest until they have been let go.
            held = self.settings.personal and not self.components.released
            converged = self.stopping.converged and self.components.settled and not held
            if report(self.losses[-1], self.result) or converged:
                return Record(self.losses, converged=True)
            if len(self.losses) >= self.settings.max_iter:
                return Record(self.losses, converged=False)
            self.update_shared(evidence)


@serial_blas()
def solve(
    shards: Shards,
    settings: Settings,
    covariates: Covariates,
    features: BothFeatures,
    start: Population | None,
    report: Report,
) -> tuple[Fit, Record]:
    """Fit users wherever they are held."""
    if settings.personal and settings.item_bias and shards.size.n_users == 1:

        def report_alone(loss: float, fit: Callable[[], Fit]) -> bool:
            return report(loss, lambda: _as_one_of_many(*fit()))

        settings, start = replace(settings, rank=0), start and start.of_rank(0)
        fit, record = solve(shards, settings, covariates, features, start, report_alone)
        return _as_one_of_many(*fit), record
    parameters, patience = first_parameters(shards, settings, covariates, start, features)
    limit = most = most_components(shards, settings, covariates)
    rank_rows = shards.size.n_rows
    if start and not patience and rank_rows < _REGROWTH * start.rank_rows:
        most, rank_rows = start.rank, start.rank_rows
    components = Components(parameters.rank, most, patience, settings.seed)
    loop = _Loop(shards, settings, parameters, components)
    record = loop.run(report)
    population, users = loop.result()
    return (replace(population, rank_rows=rank_rows * (population.rank < limit)), users), record
