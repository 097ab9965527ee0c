"""The shared scores of items and covariates: a joint Newton step, and their learned prior.

See "The shared scores" in docs/model.md.
"""

import numpy as np

from .graph import Directions
from .priors import COEFFICIENT_VARIANCE, SCORE, TREND


class Scores:
    """The prior ``p I + trend (L+)^2`` of the items' scores. A `variance` of 0 holds them at 0."""

    def __init__(self, directions: Directions, n_items: int, variance: float, trend: float) -> None:
        self.basis, self.trend_share = directions.basis, directions.trend
        self.n_items, self.variance = n_items, variance
        self.trend = trend if self.trend_share.any() else 0.0
        n_modes = self.basis.shape[1] - len(directions.explained)
        self._of_items = np.arange(self.basis.shape[1]) < n_modes
        # How much of each item lies outside the basis, and outside the constant that is left out.
        self._outside = (1 - 1 / n_items - np.square(self.basis[:n_items]).sum(axis=1)).clip(0)
        self.covariance = np.diag(self._basis_prior())  # The posterior's, along the basis.

    def _basis_prior(self) -> np.ndarray:
        of_items = self.variance + self.trend * self.trend_share
        return np.where(self._of_items, of_items, COEFFICIENT_VARIANCE)

    def prior_force(self, offset: np.ndarray) -> np.ndarray:
        """The prior's precision times the scores' offset from their prior mean."""
        along = offset.T @ self.basis
        outside = (offset - self.basis @ along.T) / (self.variance or np.inf)
        return outside + self.basis @ (along / self._basis_prior()).T

    def coefficient_factor(self) -> np.ndarray:
        """As in `Population`."""
        cross = self.covariance[:, ~self._of_items]
        values, turn = np.linalg.eigh(cross[~self._of_items])
        return self.basis @ (cross @ turn / np.sqrt(np.maximum(values, 1e-30)))

    def own_variance(self, precision: np.ndarray) -> np.ndarray:
        """Each score's posterior variance, given all the others."""
        prior = np.full(len(precision), COEFFICIENT_VARIANCE)
        prior[: self.n_items] = self.variance
        return prior / (1 + prior * precision)

    def covariance_given(self, hessian_basis: np.ndarray) -> np.ndarray:
        """The posterior's along the basis, under the present prior."""
        # Rounding in the sums can leave the Hessian a little indefinite.
        hessian = (self.basis.T @ hessian_basis + hessian_basis.T @ self.basis) / 2
        values, turn = np.linalg.eigh(hessian)
        return np.linalg.inv(turn * np.abs(values) @ turn.T + np.diag(1 / self._basis_prior()))

    def update(
        self, offset: np.ndarray, gradient: np.ndarray, precision: np.ndarray, bent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn the prior and the covariance. Return the posterior's gradient, and a Newton step.

        `bent` is the Hessian times the basis. The step is exact along the basis, and diagonal
        outside it.
        """
        basis = self.basis
        for rounds_left in (2, 1, 0):
            self.covariance = self.covariance_given(bent)
            force, whole = gradient - self.prior_force(offset), bent + basis / self._basis_prior()
            along = self.covariance @ (force @ basis)
            step = (force - whole @ along) * self.own_variance(precision) * self._outside.any()
            step += basis @ (along - self.covariance @ (step @ whole))
            step[: self.n_items] -= (offset + step)[: self.n_items].mean()
            if rounds_left:
                self._learn(offset + step, precision)
        return force, step

    def _determined(self, precision: np.ndarray) -> tuple[float, np.ndarray]:
        """How many scores outside the basis the data determine, and the share of each along it."""
        odds = self.variance * precision[: self.n_items]
        along = 1 - np.diag(self.covariance) / self._basis_prior()
        return (self._outside * odds / (1 + odds)).sum(), along.clip(0)

    def _learn(self, offset: np.ndarray, precision: np.ndarray) -> None:
        """Update both variances by MacKay's rule."""
        if not self.variance:
            return
        prior, along = self._basis_prior(), offset @ self.basis
        n_outside, determined = self._determined(precision)
        outside = max(np.square(offset).sum() - np.square(along).sum(), 0)
        own = self.variance / prior * self._of_items
        if self.trend:
            share = self.trend * self.trend_share / prior
            squares = self.trend * share @ (along**2 / prior)
            self.trend = float(TREND.mackay(squares, share @ determined))
        squares = outside + self.variance * own @ (along**2 / prior)
        self.variance = float(SCORE.mackay(squares, n_outside + own @ determined))

    def divergence(self, offset: np.ndarray, precision: np.ndarray) -> float:
        """The scores' KL divergence from their prior, and their variances' penalties."""
        n_outside, determined = self._determined(precision)
        logs = self._outside @ np.log1p(self.variance * precision[: self.n_items])
        logs += np.log(self._basis_prior()).sum() - np.linalg.slogdet(self.covariance)[1]
        divergence = (offset @ self.prior_force(offset) + logs - n_outside - determined.sum()) / 2
        return float(divergence) + SCORE.penalty(self.variance) + TREND.penalty(self.trend)
