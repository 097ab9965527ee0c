"""The default solver against a dense version of its equations, and those against exact answers."""

from dataclasses import replace
from typing import NamedTuple

import dense_model as dense
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sklearn_compfact._likelihoods import choice, links
from sklearn_compfact._likelihoods.links import LINKS
from sklearn_compfact._model.model import Model
from sklearn_compfact._model.population import Population
from sklearn_compfact._model.users import Users
from sklearn_compfact._observations.covariates import Covariates
from sklearn_compfact._observations.grouping import lay_out
from sklearn_compfact._observations.rows import Rows
from sklearn_compfact._observations.weights import Weighed
from sklearn_compfact._solvers.variational.loop import DAMPING, settle
from sklearn_compfact._solvers.variational.shared import graph
from sklearn_compfact._solvers.variational.shared.parameters import Parameters, shared_of
from sklearn_compfact._solvers.variational.users.hessian import bordered_laplacian
from sklearn_compfact._solvers.variational.users.shard import Shard
from sklearn_compfact._solvers.variational.users.state import Evidence, Sum
from sklearn_compfact._tables.vocabulary import Vocabulary

REAL = np.float32
# Each user begins at some block of the table of draws. Here all blocks are the same.
BLOCK = choice.N_DRAWS // 2
NOISE = choice.noise(np.dtype(REAL))[np.arange(choice.N_NOISE_ROWS) % BLOCK]


class Design(NamedTuple):
    n_items: int = 12
    n_pairs: tuple[int, ...] = (1, 9, 40, 300)  # for each user
    n_choices: int = 0  # for each user
    n_covariates: int = 0
    rank: int = 3
    link: str = "logistic"
    weighted: bool = False  # ties, soft votes, weights of rows and people, and prior means
    allowance: float | None = 0.0  # None: every user has independent cells
    reach: int | None = None  # how far apart the items of a row may be
    scale: float = 1.0
    certainty: float = 1.0  # a factor on the scores, which the slope's variance does not follow
    personal: bool = True


DESIGNS = {
    "joint": Design(),
    "joint, weighted": Design(n_covariates=3, weighted=True, link="probit"),
    "joint, many cells": Design(37, (20, 200), n_covariates=1, allowance=1e6, scale=2),
    "joint, sharp": Design(link="probit", weighted=True, scale=8),
    "joint choices": Design(n_pairs=(0, 0, 0), n_choices=7),
    "joint mixed": Design(21, (0, 5, 30), 6, 2, link="probit", weighted=True),
    "independent": Design(70, (3, 60, 300), allowance=None),
    "independent, weighted": Design(40, (9, 200), 0, 2, 5, "probit", True, None),
    "independent ladder": Design(50, (70, 300), n_covariates=1, allowance=None, reach=2, scale=2),
    "independent, sharp": Design(40, (9, 200), weighted=True, allowance=None, scale=5),
    "independent choices": Design(40, (0, 0), 15, allowance=None),
    "independent mixed": Design(40, (0, 50), 9, 2, 2, "probit", True, None),
    "both kinds": Design(90, (2, 7, 50, 150), n_covariates=1, weighted=True),
    "wide choices": Design(n_pairs=(0, 0, 0), n_choices=7, scale=30),
    "upsets": Design(20, (2, 3, 3, 4, 60), weighted=True, scale=3, certainty=8),
    "one ranking": Design(20, (300,), 9, 2, 0, weighted=True, allowance=None, personal=False),
    "no components": Design(40, (4, 30), rank=0),
    "16 columns": Design(60, (7, 150), rank=15),
    "32 columns": Design(60, (7, 150), n_covariates=1, rank=19, weighted=True),
}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def draw_population(design, rng):
    shape = design.n_items + design.n_covariates, design.rank + 1
    prior = np.append(1, np.full(design.rank, 1 / max(design.rank, 1))) * design.scale**2
    mean = rng.normal(size=shape) * np.sqrt(prior)
    mean[:, 0] *= design.certainty
    mean[: design.n_items, 0].sort()  # So that a short reach joins near equals.
    slope_variance = 0.2 * design.personal / design.certainty**2
    names, link = tuple("abc"[: design.n_covariates]), LINKS[design.link]
    return Population(
        mean=mean.astype(REAL),
        variance=(rng.uniform(0.02, 0.2, shape) * prior).astype(REAL),
        item_prior=prior.astype(REAL),
        typical_user=np.eye(1, shape[1], dtype=REAL)[0],
        taste_prior=np.append(slope_variance, np.ones(design.rank)).astype(REAL),
        quirk_variance=rng.uniform(0.2, 0.8, 1 + len(names)) * design.personal * design.scale**2,
        coefficient_factor=np.zeros((shape[0], len(names))),
        link=link,
        sharpening=links.SHARPENING[link],
        covariates=Covariates(names, np.eye(len(names))),
        repeat_dispersion=1 + 0.2 * design.weighted * design.personal,
        repeat_correlation=0.3 * design.weighted * design.personal,
        trend_variance=0.5,
        personal=design.personal,
    )


def draw_rows(design, rng):
    """Outcomes are random, so that many rows lie far on the wrong side."""
    parts, n_items = [], design.n_items
    ids = Vocabulary(np.arange(len(design.n_pairs))), Vocabulary(np.arange(n_items))

    def add(user, items, won, weight, size, share):
        n = len(items)
        delta = rng.normal(size=(n, design.n_covariates)).astype(REAL)
        size, share = (size * np.eye(1, n)[0]).astype(np.int32), share.astype(REAL)
        columns = np.full(n, user), *items.T, won, np.full(n, weight, float)
        parts.append(Rows(*ids, *columns, delta=delta, size=size, share=share))

    weights = [0.3, 1, 1, 2.5, 20] if design.weighted else [1]
    for user, n in enumerate(design.n_pairs):
        first = rng.integers(n_items, size=n)
        second = (first + 1 + rng.integers(design.reach or n_items - 1, size=n)) % n_items
        won = rng.choice([0, 0.2, 0.5, 1] if design.weighted else [0, 1], n)
        add(user, np.column_stack([first, second]), won, rng.choice(weights, n), 0, np.zeros(n))
        for _ in range(design.n_choices):
            one, *others = rng.choice(n_items, rng.integers(3, 7), replace=False)
            items = np.array([(one, other) for other in others])[:, :: rng.choice([1, -1])]
            share = rng.choice([1, 1, 0.5] if design.weighted else [1], len(items))
            add(user, items, np.ones(len(items)), rng.choice(weights), len(items), share)
    return lay_out(Rows.joined(parts))


def dense_users(shard, prior_mean):
    layout = shard.layout
    for user in range(layout.n_users):
        start, stop = layout.row_start[user : user + 2]
        runs = [
            np.arange(row, row + layout.choices.size[row])
            for row in range(layout.pair_stop[user], stop)
            if layout.choices.size[row]
        ]
        yield (
            dense.JointUser if np.diff(shard.sites.joint_start)[user] else dense.IndependentUser
        )(
            layout.cell_item[layout.cell_start[user] : layout.cell_start[user + 1]].astype(int),
            layout.pairs.reshape(-1, 2)[start:stop].astype(int),
            layout.delta[start:stop].astype(float),
            layout.mass.reshape(-1, 2)[start:stop].astype(float),
            [(rows - start, layout.choices.share[rows].astype(float)) for rows in runs],
            prior_mean[user % len(prior_mean)],
            float(shard.people[user % len(shard.people)]),
        )


class Case:
    """One random problem, held both by the package and by the dense model."""

    def __init__(self, design, seed=0):
        self.design, self.rng = design, np.random.default_rng(seed)
        self.population, data = draw_population(design, self.rng), draw_rows(design, self.rng)
        self.prior_mean, people = np.eye(1, design.rank + 1), None
        if design.weighted and design.personal:
            self.prior_mean = self.prior_mean + self.rng.normal(0, 0.3, (data.n_users, 1))
            people = self.rng.uniform(0.5, 2, data.n_users)
        self.shard = Shard(data, self.evidence, people)
        self.shard.begin(self.prior_mean, design.allowance)
        self.users = list(dense_users(self.shard, self.prior_mean))

    @property
    def world(self):
        p, n_items = self.population, self.design.n_items
        s2 = p.quirk_variance[np.maximum(np.arange(len(p.mean)) - n_items + 1, 0)]
        arrays = (part.astype(float) for part in (p.mean, p.variance, p.taste_prior, s2))
        repeats = p.repeat_dispersion, p.repeat_correlation
        return dense.World(*arrays, n_items, self.design.link, *repeats, NOISE)

    def sweep(self, damping, basis=None):
        """Both versions' evidence."""
        self.shared = shared_of(self.population, damping, basis)._replace(noise=NOISE)
        return Evidence(*self.shard.sweep(self.shared)), dense.sweep(
            self.users, self.world, damping
        )

    def change(self, **fields):
        self.population = replace(self.population, **fields)

    def settled(self):
        """The package's evidence, once the users have settled."""
        self.shared = shared_of(self.population, DAMPING)
        self.shard.begin(self.prior_mean, self.design.allowance)
        settle(self.shard, self.shared, 1e-9)
        return Evidence(*self.shard.sweep(self.shared))

    def evidence(self):
        data = self.shard.layout
        ids, shown = Vocabulary(np.arange(data.n_users)), np.ones(len(data.cell_item), bool)
        weighed = Weighed(None, np.ones((data.n_users, 3)), *np.ones((2, data.n_users)))
        return Users.of(ids, data, shown, weighed, self.design.personal)

    def model(self):
        items = Vocabulary(np.arange(self.design.n_items))
        return Model.of(items, self.population, self.shard.users(self.shared))


def assert_close(found, expected, tol=5e-4):
    """To single precision, beside the largest entry."""
    assert_allclose(found, expected, rtol=0, atol=tol * np.abs(expected).max(initial=0) + 1e-9)


@each_design
def test_successive_sweeps_match_the_dense_model(design):
    case, k = Case(design), design.rank + 1
    basis = case.rng.normal(size=(len(case.population.mean), 32 if design.weighted else 16))
    for damping in 1.0, DAMPING, DAMPING, 0.3:
        found, expected = case.sweep(damping, basis.astype(REAL))
        assert_close(found.members[:, 0, :k], expected.gradient)
        assert_close(found.members[:, 1, :k], expected.precision)
        assert_close(found.hessian_basis, expected.H @ basis)
        assert_close(found.lag + 1, expected.lag @ basis + 1)  # It is 0 where there are no quirks.
        assert_close(found.moments[:k, :k], expected.moment)
        assert_close(found.moments[-2:, :k], [expected.offset, expected.offset_square])
        assert_close(found.totals[Sum.LOSS], expected.objective, 5e-5)
        for column, each in enumerate([expected.score, expected.information]):
            items, covariates = np.split(each, [design.n_items])
            assert_close(found.quirks[:, column], [items.sum(), *covariates])

        tastes = case.shard.users(case.shared)
        assert_close(tastes.mean, [user.z for user in case.users])
        assert_close(tastes.variance, [np.diag(user.Sigma) for user in case.users])
        assert_close(tastes.quirk, np.concatenate([user.quirk for user in case.users]))
        mean = case.population.mean
        case.change(mean=mean * case.rng.normal(1, 0.1, mean.shape).astype(REAL))


def test_the_designs_reach_both_kinds_of_cells():
    for name, design in DESIGNS.items():
        kinds = {type(user) for user in Case(design).users}
        if name.startswith("joint"):
            assert kinds == {dense.JointUser}
        elif name == "both kinds" or name.endswith("columns"):
            assert len(kinds) == 2


@each_design
def test_predictions_match_the_dense_model(design):
    case = Case(design, seed=1)
    for damping in 1.0, DAMPING, DAMPING:
        case.sweep(damping)
    model, world, rng = case.model(), case.world, case.rng
    user, first = rng.integers([len(case.users), design.n_items], size=(300, 2)).T
    second = (first + rng.integers(1, design.n_items, 300)) % design.n_items
    codes = [np.ascontiguousarray(part, np.int32) for part in (user, first, second)]
    delta, unit = rng.normal(size=(300, design.n_covariates)), np.eye(len(world.F))

    def moments(rows):
        return np.array([case.users[u].margin(a, world) for u, a in zip(user, rows, strict=True)]).T

    mean, variance = moments(unit[first])
    assert_close(model.utilities(*codes[:2]), [mean, np.sqrt(variance)])
    mean, variance = moments(unit[first] - unit[second] + delta @ unit[design.n_items :])
    rows = Rows(model.first_users, model.items, *codes, delta=delta)
    assert_close(model.margins(rows), dense.G(mean, variance, design.link))


@pytest.mark.parametrize(
    "name", ["joint", "joint mixed", "independent", "independent ladder", "both kinds"]
)
def test_the_first_shared_update_is_the_plain_step(name):
    """It has no momentum yet."""
    case = Case(DESIGNS[name], seed=2)
    start, n_people = case.population, case.shard.size.n_people
    design_matrix = bordered_laplacian(case.shard.layout, 1)
    directions = graph.directions(design_matrix, start.n_items, True, start.covariates.transform)
    parameters = Parameters(start, directions, None, (None, None))
    for damping in 1.0, DAMPING:
        found, evidence = case.sweep(damping, parameters.shared(damping).basis)
    graph_part = case.world, evidence, directions.basis, directions.trend
    priors = start.item_prior.astype(float), start.trend_variance * directions.trend.any()
    expected = dense.shared_update(*graph_part[:2], n_people, *graph_part[2:], *priors)

    scores = parameters.scores
    scores.covariance = scores.covariance_given(found.hessian_basis[:, : len(directions.trend)])
    assert_close(parameters.divergence(found), dense.shared_objective(*graph_part, *priors), 5e-5)

    parameters.learn(found, n_people, patient=False, brake=1.0)
    assert_close(parameters.mean, expected.F)
    assert_close(parameters.variance, expected.S)
    assert_close(parameters.item_prior, expected.p)
    assert_close(scores.trend, expected.t)
    assert_close(scores.covariance, expected.covariance)
    assert_close(parameters.quirk_variance, expected.s2)
    assert_close(parameters.slope_variance, expected.rho)


def exact_posterior(user, world, rng, size=200_000):
    """By importance sampling from the prior: tastes, all utilities, weights, and -log evidence."""
    z = user.z0 + rng.normal(size=(size, len(user.z0))) * np.sqrt(world.taste_prior)
    theta = z @ world.F.T + rng.normal(size=(size, len(world.F))) * np.sqrt(world.s2)
    margins = theta[:, user.members] @ user.a.T
    g = special.expit if world.link == "logistic" else special.ndtr
    chance, (wins, losses) = g(margins[:, : user.n_pairs]), user.mass[: user.n_pairs].T
    weight = (chance**wins * (1 - chance) ** losses).prod(axis=1)
    for rows, shares in user.choices:
        weight /= 1 + np.exp(-dense.LINKS[world.link][2] * margins[:, rows]) @ shares
    assert weight.sum() ** 2 > 2000 * (weight**2).sum()
    return z, theta, weight / weight.sum(), -np.log(weight.mean())


@pytest.mark.parametrize(
    ("design", "tol"),
    [
        (Design(12, (6,), rank=2), 0.03),
        (Design(9, (6,), n_covariates=1, rank=2, link="probit"), 0.03),
        (Design(8, (0,), 4, rank=2), 0.06),
        (Design(8, (2,), 2, 1, rank=2, link="probit"), 0.06),
        (Design(20, (9,), rank=2, allowance=None), 0.2),
        (Design(20, (0,), 4, rank=2, allowance=None), 0.1),
    ],
)
def test_one_users_posterior_is_near_the_exact_one(design, tol):
    """`tol` is in standard deviations. Ties and split votes would offset the objective."""
    case = Case(design, seed=3)
    case.change(variance=0 * case.population.variance)
    objective, model = case.settled().totals[Sum.LOSS], case.model()
    z, theta, weight, exact = exact_posterior(case.users[0], case.world, case.rng)
    people, items = model.users, np.arange(design.n_items, dtype=np.int32)
    found = np.hstack(
        [[people.mean[0], people.variance[0] ** 0.5], model.utilities(0 * items, items)]
    )
    draws = np.hstack([z, theta[:, items]])
    mean = weight @ draws
    sd = np.sqrt(weight @ (draws - mean) ** 2)
    assert_allclose(found / sd, [mean, sd] / sd, atol=tol)
    assert abs(objective - exact) < 3 * tol


def test_the_quirks_score_is_near_the_exact_one_for_tied_votes():
    case = Case(Design(6, (5,), rank=2), seed=3)
    case.change(variance=0 * case.population.variance)
    case.shard.layout = case.shard.layout.with_mass(np.full((case.shard.layout.n_rows, 2), 0.5))
    score, world = case.settled().quirks[0, 0], case.world
    (user,) = dense_users(case.shard, case.prior_mean)
    z, theta, weight, _ = exact_posterior(user, world, case.rng)
    squares = weight @ (theta - z @ world.F.T)[:, user.members] ** 2
    assert_allclose(score, (squares / world.s2[0] - 1).sum() / world.s2[0], rtol=0.1)


@pytest.mark.parametrize(
    ("design", "tol", "quirk_tol"),
    [
        (Design(16, (5, 9, 14), n_covariates=2, link="probit"), 0.001, 0.002),
        (Design(16, (5, 9, 14), n_covariates=2), 0.01, 0.2),
        (Design(10, (0, 0, 3), 5, 1), 0.02, 0.1),
        (Design(16, (5, 9, 14), n_covariates=2, weighted=True), 0.05, None),
        (Design(60, (30, 50, 70), allowance=None), 0.02, None),
    ],
)
def test_evidence_is_the_objectives_gradient(design, tol, quirk_tol):
    """That is exact for joint cells, decided probit votes, and members without variance.

    G and the fixed draws make it approximate. With ties or independent cells the objective is too
    rough in the variances for their score to be its slope.
    """
    case = Case(design, seed=4)
    case.change(variance=0 * case.population.variance)
    start, evidence = case.population, case.settled()

    def slope(field, direction):
        ends = []
        for step in 0.01, -0.01:
            value = getattr(start, field)
            case.population = replace(
                start, **{field: value + step * direction.astype(value.dtype)}
            )
            ends.append(case.settled().totals[Sum.LOSS])
        return (ends[1] - ends[0]) / 0.02

    gradient = evidence.members[:, 0, : design.rank + 1]
    size = np.linalg.norm(gradient)
    directions = gradient / size, *case.rng.normal(size=(2, *gradient.shape)) / gradient.size**0.5
    for direction in directions:
        assert abs(slope("mean", direction) - (gradient * direction).sum()) < tol * size
    if quirk_tol:
        found = [slope("quirk_variance", unit) for unit in np.eye(len(evidence.quirks))]
        assert_close(found, evidence.quirks[:, 0] / 2, quirk_tol)
