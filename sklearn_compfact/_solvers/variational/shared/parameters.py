"""All that users share, and its update from their evidence.

See "The shared update" in docs/model.md.
"""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...._engine.linalg import column_dots
from ...._engine.simd import LANES, aligned_zeros, padded, padded_width
from ...._likelihoods.choice import noise
from ...._model.population import Population
from ...regression import BothFeatures, Regressor
from ..users import repeats
from ..users.joint import LEAST_QUIRK_VARIANCE
from ..users.state import Evidence, Shared, Sum
from .graph import Directions
from .momentum import Momentum
from .priors import MOST_VARIANCE, QUIRK, SLOPE, loading_hyperprior
from .scores import Scores

# No Newton step on a log variance is longer than this, since its curvature is only an average.
# Momentum may lengthen it to the second.
_LONGEST_LOG_STEP, _LONGEST_LOG_MOVE = 0.5, 0.7
# Nor is one on a score, where the logistic's curvature can vanish.
_LONGEST_SCORE_STEP = 4.0
# Steps on the log scale. A shorter one is not worth a pass over the sites, and the added curvature
# keeps a handful of rows from calling for the longest.
_LEAST_SCALE_STEP, _LONGEST_SCALE_STEP, _SCALE_CURVATURE = 0.03, 0.3, 10.0


def shared_of(population: Population, damping: float, basis: np.ndarray | None = None) -> Shared:
    """The view of a population that the users' update takes."""
    mean, dtype = population.mean, population.mean.dtype
    members = aligned_zeros((len(mean), 2, padded_width(mean.shape[1])), dtype)
    members[:, 0, : mean.shape[1]], members[:, 1, : mean.shape[1]] = mean, population.variance
    return Shared(
        members=members,
        n_columns=mean.shape[1],
        taste_sd=padded(np.sqrt(population.taste_prior)[None], dtype)[0],
        quirk_variance=population.quirk_variance.astype(dtype),
        link=population.link,
        repeat_dispersion=float(population.repeat_dispersion),
        repeat_correlation=float(population.repeat_correlation),
        damping=damping,
        basis=np.zeros((len(mean), 0), dtype) if basis is None else basis,
        noise=noise(dtype),
    )


class Progress(NamedTuple):
    """What an update found."""

    gain: float  # an estimate of the nats that were left to gain
    scale_gradient: float  # of the posterior, in the logarithm of a factor on all utilities


class Parameters:
    """The members' beliefs, the learned priors, and the state of their accelerations."""

    def __init__(
        self,
        start: Population,
        directions: Directions,
        repeat_sums: np.ndarray | None,
        features: BothFeatures,
    ) -> None:
        self._start, self._repeat_sums = start, repeat_sums
        self.n_items, self.dtype = start.n_items, start.mean.dtype
        self.mean, self.variance = start.mean.copy(), start.variance.copy()
        self.loading_prior = start.item_prior[1:].astype(self.dtype)
        self._hyperprior = loading_hyperprior(len(start.covariates.names), len(self.mean))
        score_prior = float(start.item_prior[0]), start.trend_variance
        self.scores = Scores(directions, self.n_items, *score_prior)
        self.quirk_variance = start.quirk_variance.astype(np.float64)
        self.slope_variance = float(start.taste_prior[0])
        self.repeat_dispersion = start.repeat_dispersion
        width = -(-directions.basis.shape[1] // LANES) * LANES
        self._basis = padded(directions.basis, self.dtype, width) if width else None
        self.item_regressor = features[0] and Regressor(features[0], start.item_prior)
        self.user_regressor = features[1] and Regressor(features[1], start.taste_prior)
        self._item_means: Any = np.zeros_like(self.mean) if self.item_regressor else None
        self.restart()

    def copy(self) -> Parameters:
        """The same values, without momentum. Arrays are never changed in place, so are shared."""
        other = copy(self)
        for name in ("scores", "item_regressor", "user_regressor"):
            setattr(other, name, copy(getattr(self, name)))
        other.restart()
        return other

    def restart(self) -> None:
        """Forget all momentum."""
        self._momentum = Momentum(self.mean.shape, self.dtype)
        self._variance_momentum = Momentum((1, len(self.quirk_variance) + 1), np.dtype(float))

    @property
    def rank(self) -> int:
        return self.mean.shape[1] - 1

    @property
    def item_prior(self) -> np.ndarray:
        return np.append(self.scores.variance, self.loading_prior).astype(self.dtype)

    @property
    def taste_prior(self) -> np.ndarray:
        return np.append(self.slope_variance, np.ones(self.rank)).astype(self.dtype)

    def offsets(self) -> np.ndarray:
        """The members' means less their prior means."""
        return self.mean if self._item_means is None else self.mean - self._item_means

    def user_means(self) -> np.ndarray:
        """The users' prior means: one row for all, or with features one for each."""
        offset = self.user_regressor.means() if self.user_regressor else 0
        return np.eye(1, self.rank + 1) + offset

    def population(self, mean_offset: np.ndarray | None = None) -> Population:
        """`mean_offset` is the users' mean taste less their prior's."""
        typical = np.eye(1, self.rank + 1, dtype=self.dtype)[0]
        if mean_offset is not None and not self._start.item_bias:
            typical += mean_offset[: len(typical)]  # Without shared scores, it is all they share.
        return replace(
            self._start,
            mean=self.mean,
            variance=self.variance,
            item_prior=self.item_prior,
            typical_user=typical,
            taste_prior=self.taste_prior,
            quirk_variance=self.quirk_variance,
            coefficient_factor=self.scores.coefficient_factor(),
            repeat_dispersion=self.repeat_dispersion,
            trend_variance=self.scores.trend,
            item_regression=self.item_regressor.result() if self.item_regressor else None,
            user_regression=self.user_regressor.result() if self.user_regressor else None,
        )

    def shared(self, damping: float) -> Shared:
        return shared_of(self.population(), damping, self._basis)

    def divergence(self, evidence: Evidence) -> float:
        """The shared parameters' part of the objective."""
        offsets, prior = self.offsets(), self.loading_prior
        ratio = self.variance[:, 1:] / prior
        loadings = (column_dots(offsets, offsets)[1:] / prior).sum()
        loadings = loadings + (ratio - np.log(ratio) - 1).sum(dtype=float)
        precision = evidence.members[:, 1, 0].astype(float)
        scores = self.scores.divergence(offsets[:, 0].astype(float), precision)
        penalties = self._hyperprior.penalty(prior) + QUIRK.penalty(self.quirk_variance)
        return float(loadings) / 2 + scores + penalties + SLOPE.penalty(self.slope_variance)

    def _regress_items(self, gradient: np.ndarray, precision: np.ndarray, brake: float) -> float:
        """Move the items' prior means, and the items and `gradient` with them. Return the gain."""
        if not self.item_regressor:
            return 0.0
        items, prior, before = slice(self.n_items), self.item_prior, self._item_means
        free = 1 / (1 + prior * precision)
        force = (gradient + precision * self.offsets()) * free
        gain = self.item_regressor.learn(force[items], (precision * free)[items], prior, brake)
        self._item_means = np.zeros_like(self.mean)
        self._item_means[items] = self.item_regressor.means()
        move = free * (self._item_means - before)
        self.mean = self.mean + move
        gradient -= precision * move
        return gain

    def _step_loadings(
        self, gradient: np.ndarray, precision: np.ndarray, patient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn the components' priors and variances. Return their gradient and Newton step.

        Column 0 comes along, since whole rows are faster, and is overwritten by the scores'.
        """
        offsets, prior = self.offsets(), np.append(self.dtype.type(1), self.loading_prior)
        pull, least = gradient + precision * offsets, prior * patient
        if self.item_regressor:  # A prior is no surer than the regression that gives its mean.
            least = np.maximum(least, self.item_regressor.mean_variance)
        for _ in range(2):
            variance = 1 / (precision + 1 / prior)
            mean, determined = variance * pull, column_dots(variance, precision)
            prior = self._hyperprior.mackay(column_dots(mean, mean), determined)
            prior = np.maximum(prior, least).astype(self.dtype)
        self.loading_prior, self.variance = prior[1:], 1 / (precision + 1 / prior)
        target = self.variance * pull
        target[: self.n_items] -= np.einsum("ik->k", target[: self.n_items]) / self.n_items
        return gradient - offsets / prior, target - offsets

    def _step_scores(
        self, evidence: Evidence, gradient: np.ndarray, last: np.ndarray, damping: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn the scores' prior and variances. Return their gradient and Newton step."""
        offset = self.offsets()[:, 0].astype(np.float64)
        gradient, precision = gradient.astype(float), evidence.members[:, 1, 0].astype(float)
        basis, slow = self.scores.basis, self.scores.trend_share > 0
        # A step along a slow direction would magnify the lag of quirks that have yet to settle.
        gradient += basis @ (evidence.lag[: len(slow)] * slow)
        bent = evidence.hessian_basis[:, : len(slow)]
        gradient, step = self.scores.update(offset, gradient, precision, bent)
        # A wide belief flattens the chances, which narrows it: whole steps would swing to and fro.
        variance = self.scores.own_variance(precision)
        self.variance[:, 0] = variance * ((last + 1e-30) / (variance + 1e-30)) ** (1 - damping)
        # Clipping suits a few wild scores, but puts kinks in a smooth step along a ladder.
        clipped = step.clip(-_LONGEST_SCORE_STEP, _LONGEST_SCORE_STEP)
        shortened = step / max(np.abs(step).max() / _LONGEST_SCORE_STEP, 1)
        return gradient, clipped if gradient @ clipped >= gradient @ shortened else shortened

    def _learn_members(self, evidence: Evidence, patient: bool, brake: float) -> Progress:
        gradient, precision = (evidence.members[:, k, : self.rank + 1].copy() for k in (0, 1))
        gain = self._regress_items(gradient, precision, brake)
        before, of_scores = self.loading_prior, (gradient[:, 0], self.variance[:, 0])
        gradient, step = self._step_loadings(gradient, precision, patient)
        damping = 1 if patient else brake / 2
        gradient[:, 0], step[:, 0] = self._step_scores(evidence, *of_scores, damping)
        of_scale = float(np.einsum("ik,ik->", self.mean, gradient))
        # A component that collapses would be carried through zero and out again.
        brakes = brake * np.append(1, np.minimum(self.loading_prior / before, 1) ** 4)
        move, left = self._momentum.move(gradient, step, brakes)
        self.mean = self.mean + move * self.dtype.type(brake)
        return Progress(gain + left, of_scale)

    def _learn_user_variances(
        self, evidence: Evidence, n_people: float, patient: bool, brake: float
    ) -> Progress:
        """Fisher scoring on the logarithms of the quirks' variances and the slope's."""
        gradient, step = np.zeros((2, 1, len(self.quirk_variance) + 1))
        if self.quirk_variance.all():
            gradient[0, 1:], step[0, 1:] = QUIRK.scoring(self.quirk_variance, *evidence.quirks.T)
        if rho := self.slope_variance:
            second, squared_mean = evidence.moments[[0, -1], 0] / rho
            determined = n_people - (second - squared_mean)
            score, information = (second - n_people) / rho, determined**2 / n_people / rho**2
            gradient[0, 0], step[0, 0] = SLOPE.scoring(rho, score, information)
        of_scale = 2 * gradient[0, 1:].sum()
        if patient:  # Quirks would take up what the components are about to explain.
            gradient, step = gradient.clip(max=0), step.clip(max=0)
        step = step.clip(-_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
        move, left = self._variance_momentum.move(gradient, step, brake)
        growth = np.exp(brake * move[0].clip(-_LONGEST_LOG_MOVE, _LONGEST_LOG_MOVE))
        self.slope_variance = min(self.slope_variance * float(growth[0]), SLOPE.most)
        floor = LEAST_QUIRK_VARIANCE * (self.quirk_variance > 0)
        self.quirk_variance = np.clip(self.quirk_variance * growth[1:], floor, MOST_VARIANCE)
        return Progress(left, of_scale)

    def regress_users(self, mean: np.ndarray, variance: np.ndarray, people: np.ndarray) -> float:
        """Move the users' prior means, given posteriors under this prior. Return the gain."""
        assert self.user_regressor
        prior = self.taste_prior
        inverse = np.divide(1, prior, out=np.zeros_like(prior), where=prior > 0)
        weight = people[:, None] * inverse * (1 - variance * inverse).clip(0)
        force = people[:, None] * inverse * (mean - self.user_means())
        # The items move at the same time, and towards the same residuals.
        return self.user_regressor.learn(force, weight, prior, 0.5)

    def learn(
        self, evidence: Evidence, n_people: float, patient: bool, brake: float, outran: bool = False
    ) -> Progress:
        """Take in the users' evidence.

        While `patient`, no component's prior may shrink, so that weak ones have time to form.
        `brake` shortens every step. Quirks may not grow then, nor if they `outran` the users.
        """
        if self._repeat_sums is not None:
            found = repeats.dispersion(self._repeat_sums, evidence.totals[Sum.REPEAT_RESIDUAL])
            # A higher one leaves greater residuals, so whole steps can swing to and fro.
            self.repeat_dispersion = float(np.sqrt(found * self.repeat_dispersion))
        members = self._learn_members(evidence, patient, brake)
        variances = self._learn_user_variances(evidence, n_people, patient or outran, brake)
        return Progress(*np.add(members, variances).tolist())

    def _transform(self, change: np.ndarray) -> None:
        change = change.astype(self.dtype)
        self.mean, self.variance = self.mean @ change, self.variance @ change**2
        self.loading_prior = (self.item_prior @ change**2)[1:]
        self.scores.variance *= float(change[0, 0]) ** 2
        self.scores.trend *= float(change[0, 0]) ** 2
        self._momentum.transform(change)
        if self.item_regressor:
            self.item_regressor.transform(change)
            self._item_means = self._item_means @ change

    def centring(self, mean_taste: np.ndarray, n_people: float) -> np.ndarray:
        """How much of each component to move from all tastes into the shared scores.

        That changes no utility, so the two priors alone decide it.
        """
        loadings, scores = self.offsets()[:, 1:], self.offsets()[:, 0]
        forces = self.scores.prior_force(loadings.astype(np.float64))
        curvature = n_people * np.eye(self.rank) + loadings.T @ forces
        return np.linalg.solve(curvature, n_people * mean_taste - scores @ forces)

    def adopt(self, mean_taste: np.ndarray) -> np.ndarray:
        """Widen the scores' prior to take in this much of each component, and return it."""
        scores = self.offsets()[: self.n_items] @ np.append(1, mean_taste)
        self.scores.variance = float(np.clip(scores.var(), self.scores.variance, MOST_VARIANCE))
        return mean_taste

    def rebase(self, change: np.ndarray, of_tastes: np.ndarray) -> None:
        """Multiply the members by `change`, and the tastes by its inverse transpose."""
        self._transform(change)
        self.slope_variance = min(self.slope_variance * float(of_tastes[0, 0]) ** 2, SLOPE.most)
        if self.user_regressor:
            self.user_regressor.transform(of_tastes)

    def step_scale(self, evidence: Evidence, progress: Progress, brake: float) -> float:
        """Take a Newton step on a factor common to all utilities, and return that factor.

        Sweeps grow it only slowly. The step is taken only as far as both the rows' calibration and
        the objective's own gradient ask for it, so it is at rest where the sweeps are.
        """
        gradient = min(-evidence.totals[Sum.SCALE_GRADIENT], progress.scale_gradient)
        growth = gradient / (evidence.totals[Sum.SCALE_HESSIAN] + _SCALE_CURVATURE)
        room = np.log(MOST_VARIANCE / max(self.quirk_variance.max(), self.item_prior.max())) / 2
        growth = min(growth, _LONGEST_SCALE_STEP, room)
        if growth < _LEAST_SCALE_STEP or not self._start.personal:
            return 1.0
        scale = float(np.exp(brake * growth))
        self._transform(scale * np.eye(self.rank + 1))
        self.quirk_variance = self.quirk_variance * scale**2
        return scale

    def extend(self, draws: np.ndarray, prior: float) -> None:
        """Add components with this prior variance, starting from standard normal `draws`."""
        loadings = draws * np.sqrt(prior)
        rank, new = self.rank, np.full(loadings.shape[1], prior, self.dtype)
        self._momentum.transform(np.eye(rank + 1, rank + 1 + len(new), dtype=self.dtype))
        self.mean = np.hstack([self.mean, loadings], dtype=self.dtype)
        self.variance = np.hstack([self.variance, np.tile(0.1 * new, (len(loadings), 1))])
        self.loading_prior = np.append(self.loading_prior, new)
        if self.item_regressor:
            self.item_regressor.extend(new)
            self._item_means = np.pad(self._item_means, ((0, 0), (0, len(new))))
        if self.user_regressor:
            self.user_regressor.extend(np.ones(len(new)))
