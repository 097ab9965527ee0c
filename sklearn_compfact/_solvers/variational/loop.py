"""The default solver: update the users, then all that they share, until nothing moves."""

from dataclasses import replace

import numpy as np

from ..._data.observations import Covariates
from ..._engine.threads import serial_blas
from ..._limits import MAX_RANK
from ..contract import Factors, Record, Report, Settings
from ..posterior import Population, Tastes
from .begin import first_parameters, is_mature, most_components
from .components import Components
from .parameters import Parameters, shared_of
from .priors import QUIRK
from .regression import Features
from .repeats import without_copies
from .shard import Shard, Shards
from .state import Evidence, Shared, Sum
from .stopping import Stopping

# All of a user's sites move at once. Whole steps oscillate where many rows share a cell.
DAMPING = 0.65
# With the shared parameters frozen, users have settled once they gain this many nats each.
_SETTLED, _MOST_FROZEN_SWEEPS = 1e-5, 100
# A warm start has no sites, and needs only rough ones before the shared parameters may move.
_ROUGHLY_SETTLED = 1e-2
# Multiplications that a sweep may spend on joint cells whatever the rows: some milliseconds.
_JOINT_ALLOWANCE = 1e8
_LONE_FREE = 1e-4  # The share of a quirk's variance that is left to a lone user: none to speak of.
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


def solve_users(shard: Shard, population: Population, prior_mean: np.ndarray) -> Tastes:
    """Learn some users with the population frozen."""
    shared = shared_of(population, DAMPING)
    shard.data = without_copies(shard.data, population.copies)
    shard.begin(prior_mean, 0.0)
    settle(shard, shared)
    return shard.tastes(shared)


def _as_one_of_many(factors: Factors) -> Factors:
    """A lone user is the population. Others, if they come, differ as the hyperpriors expect."""
    population, tastes = factors.population, factors.tastes
    quirk_variance = np.full_like(population.quirk_variance, QUIRK.size)
    assert tastes.cells
    # The user's utilities are then as certain as the shared scores, and no more.
    precision = np.full_like(tastes.cells.precision, (1 / _LONE_FREE - 1) / QUIRK.size)
    cells = tastes.cells._replace(
        precision=precision, fit_variance=population.variance[:, 0] / _LONE_FREE**2
    )
    return Factors(
        replace(population, personal=True, quirk_variance=quirk_variance),
        replace(tastes, cells=cells),
    )


@serial_blas()
def solve(
    shards: Shards,
    settings: Settings,
    covariates: Covariates,
    start: Population | None,
    report: Report,
    features: tuple[Features | None, Features | None] = (None, None),
) -> tuple[Factors, Record]:
    """Fit users wherever they are held. `features` are the items' and the users'."""
    size = shards.size
    if alone := settings.personal and settings.item_bias and size.n_users == 1:
        settings, features = replace(settings, rank=0, personal=False), (features[0], None)
        start = start and start.of_rank(0)
    mature = is_mature(start, settings)
    parameters, patience = first_parameters(shards, settings, covariates, start, features)
    most = most_components(shards, settings, covariates)
    components = Components(parameters.rank, most, patience, settings.seed)
    stopping = Stopping(settings.tol, size)
    losses: list[float] = []

    def resume(parameters: Parameters, settled: bool) -> None:
        allowance = (
            float(__import__("os").environ.get("AL", _JOINT_ALLOWANCE)) / size.n_users
            if settings.personal
            else None
        )
        shards.total(Shard.begin, parameters.user_means(), allowance)
        if settled and settings.personal:
            settle(shards, parameters.shared(DAMPING), _ROUGHLY_SETTLED)

    def factors() -> Factors:
        found = Factors(parameters.population(moments[-2]), shards.tastes(shared))
        return _as_one_of_many(found) if alone else found

    resume(parameters, mature)
    best, moments = parameters.copy(), np.zeros((2, MAX_RANK + 1))
    follow: tuple = ()
    while True:
        damping = DAMPING * stopping.brake if losses or mature else 1.0
        shared = parameters.shared(damping)
        evidence = Evidence(*shards.total(Shard.sweep, shared, *follow))
        if not (finite := evidence.is_sound(size.n_people)) or stopping.stalled:
            hopeless = not stopping.slow_down() or len(losses) + 1 >= settings.max_iter
            if hopeless or not finite:
                parameters, follow = best.copy(), ()
                components = Components(parameters.rank, parameters.rank, 0, settings.seed)
                resume(parameters, True)
                if not hopeless:
                    continue
                shared = parameters.shared(damping)
                return factors(), Record(losses or [np.nan], False, trouble=_STUCK)
            parameters.restart()

        moments = evidence.moments / size.n_people
        components.observe(parameters, moments)
        losses.append(
            float(evidence.totals[Sum.LOSS] + parameters.divergence(evidence)) / size.weight
        )
        stopping.observe(parameters, losses[-1], evidence.totals[Sum.GAIN], components.drift)
        import os

        if os.environ.get("V"):
            P = parameters
            print(
                len(losses),
                f"{losses[-1]:.5f} k={P.rank} res={stopping.residual * 1e3:.2f} gain={np.round(getattr(P, 'gains', 0), 3)} user={evidence.totals[4] / size.n_people:.4f} drift={components.drift:.3f} s2={P.quirk_variance.round(2)} rho={P.slope_variance:.3f} p={P.scores.variance:.3f} tau={P.scores.trend:.2f} r={P.repeat_correlation:.3f} zbar={moments[-2, 0]:.3f} br={stopping.brake} str={P._momentum.stride.min():.2f} share={components._share.round(2)[:6]}",
            )
        if report(losses[-1], factors) or (stopping.converged and components.settled):
            return factors(), Record(losses, converged=True)
        if len(losses) >= settings.max_iter:
            return factors(), Record(losses, converged=False)
        if stopping.is_best:
            best = parameters.copy()

        gain = 0.0
        if parameters.user_regressor:
            posteriors = shards.total(Shard.posteriors, parameters.rank + 1)
            gain += parameters.regress_users(*map(np.concatenate, posteriors))
        gain += parameters.learn(evidence, size.n_people, components.patient, stopping.brake)
        stopping.gained(gain)
        rank, rebase = parameters.rank, components.revise(parameters, moments, size.n_people)
        if parameters.rank != rank:
            stopping.forget()
        scale = parameters.step_scale(evidence, stopping.brake) if len(losses) > 1 else 1.0
        follow = rebase, scale, parameters.user_means()
