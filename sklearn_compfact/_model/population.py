"""The half of a fitted model that all users share."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .._likelihoods.links import FLATTENING
from .._observations.covariates import Covariates
from .._observations.weights import WeightSums
from .._typing import Matrix


class Regression(NamedTuple):
    """Prior means as a linear function of features: ``(features - centre) @ coefficients``."""

    centre: np.ndarray  # (n_features,)
    coefficients: np.ndarray  # (n_features, rank + 1)
    variance: np.ndarray  # (n_features, rank + 1): of the coefficients' prior
    spread: np.ndarray  # (n_features,): each feature's variance

    def predict(self, features: Matrix) -> np.ndarray:
        return features @ self.coefficients - self.centre @ self.coefficients


def _explained(regression: Regression | None) -> np.ndarray | float:
    return 0.0 if regression is None else regression.spread @ regression.coefficients**2


@dataclass(frozen=True)
class Population:
    """All that users share.

    The members are the items, and then the covariates. Column 0 holds the shared score, on which
    each user has a slope, and the other columns hold the components, strongest first.
    """

    mean: np.ndarray  # (n_members, rank + 1)
    variance: np.ndarray  # (n_members, rank + 1); zeros for a point estimate
    item_prior: np.ndarray  # (rank + 1,): the variance of an unseen item
    typical_user: np.ndarray  # (rank + 1,): the mean of an unseen user
    taste_prior: np.ndarray  # (rank + 1,): the variance of an unseen user
    quirk_variance: np.ndarray  # (1 + n_covariates,): of all items, then of each covariate
    # (n_members, n_covariates): F F' is the part of the shared scores' covariance that goes with
    # the covariates' own.
    coefficient_factor: np.ndarray
    link: int
    sharpening: float = 0.0  # see `expected_margin`
    covariates: Covariates = field(default_factory=Covariates)
    repeat_dispersion: float = 1.0  # these two are as in `effective_votes`
    repeat_correlation: float = 0.0
    trend_variance: float = 0.0  # of the scores along the comparison graph's slowest mode
    weight_sums: WeightSums = field(default_factory=WeightSums)  # of the fit's table
    bayesian: bool = True
    item_bias: bool = True
    personal: bool = True
    item_regression: Regression | None = None
    user_regression: Regression | None = None
    # What a utility gains once sampled losers are allowed for, and how features predict that.
    sampling_offset: np.ndarray | None = None  # (n_members,)
    offset_coefficients: np.ndarray | None = None  # (n_features,)
    # The rows at which no further component was of use, or 0 if the rank was at its limit.
    rank_rows: int = 0

    @property
    def rank(self) -> int:
        return self.mean.shape[1] - 1

    @property
    def n_items(self) -> int:
        return len(self.mean) - len(self.covariates)

    @property
    def item_mean(self) -> np.ndarray:
        return self.mean[: self.n_items]

    def shared_scores(self) -> np.ndarray:
        """The average user's utility for each item, centred. Zeros without an item bias."""
        scores = (self.item_mean * self.typical_user).sum(axis=1) * self.item_bias
        if self.sampling_offset is not None and self.item_bias:
            scores += self.sampling_offset[: self.n_items]
        return scores - scores.mean()

    def coefficients(self) -> np.ndarray:
        """The average user's coefficient for each covariate, in its own unit."""
        return self.covariates.transform @ self.mean[self.n_items :] @ self.typical_user

    @property
    def coefficient_error(self) -> np.ndarray:
        """The standard errors of `coefficients`."""
        factor = self.covariates.transform @ self.coefficient_factor[self.n_items :]
        return np.linalg.norm(factor, axis=1)

    @property
    def position_bias(self) -> float:
        return float(self.coefficients()[-1]) if self.covariates.position else 0.0

    def flattening(self, taste_variance: float = 0.0) -> float:
        """The square of the factor by which two unknown quirks, and tastes, shrink a margin."""
        return 1 + 2 * FLATTENING[self.link] * (self.quirk_variance[0] + taste_variance)

    def unseen_item_variance(self) -> np.ndarray:
        """Of an item without features, which also lacks what those would explain."""
        return self.item_prior + _explained(self.item_regression)

    def unseen_user_variance(self) -> np.ndarray:
        return (self.taste_prior + _explained(self.user_regression)) * self.bayesian

    def of_items(self, codes: np.ndarray) -> Population:
        """The same with other items: those at `codes`, where -1 is an unseen one."""
        members = np.concatenate([codes, np.arange(self.n_items, len(self.mean))])
        mean, variance = self.mean[members], self.variance[members]
        mean[members < 0], variance[members < 0] = 0, self.unseen_item_variance()
        factor = self.coefficient_factor[members] * (members >= 0)[:, None]
        offset = self.sampling_offset
        offset = None if offset is None else offset[members] * (members >= 0)
        return replace(
            self, mean=mean, variance=variance, coefficient_factor=factor, sampling_offset=offset
        )

    def of_covariates(self, covariates: Covariates) -> Population:
        """The same with other covariates or units. A new covariate begins with no effect."""
        old, new = self.covariates, covariates
        same = np.equal.outer(np.array(new.labels, object), np.array(old.labels, object))
        places = np.array([row.argmax() if row.any() else -1 for row in same], np.intp)
        members = np.append(np.arange(self.n_items), self.n_items + places)
        loadings = np.linalg.solve(new.transform, same @ old.transform @ self.mean[self.n_items :])
        return replace(
            self,
            mean=np.vstack([self.item_mean, loadings], dtype=self.mean.dtype),
            variance=self.variance[members],
            quirk_variance=self.quirk_variance[np.append(0, 1 + places)],
            coefficient_factor=np.zeros((len(members), len(covariates))),
            covariates=covariates,
        )

    def of_rank(self, rank: int) -> Population:
        """The same without the components past `rank`."""
        cut = {
            name: getattr(self, name)[..., : rank + 1]
            for name in ("mean", "variance", "item_prior", "typical_user", "taste_prior")
        }
        rank_rows = self.rank_rows * (rank >= self.rank)
        return replace(self, **cut, rank_rows=rank_rows, item_regression=None, user_regression=None)
