"""When a fit has converged, and when it is stuck. See "Stopping" in docs/model.md."""

import numpy as np

from .parameters import Parameters
from .shard import Size

DEFAULT_TOL = 1e-3
# Sweeps without a new least residual, after which all steps are halved.
_PATIENCE = 15
# The shortest steps to try, as a share of whole ones.
_LEAST_BRAKE = 1 / 16
# About the variance of the link's own noise, beside which small variances do not matter.
_NOISE_VARIANCE = 2.5


class Stopping:
    """Measures each kind of change in units of what `tol` allows. The largest is the residual."""

    def __init__(self, tol: float | None, size: Size) -> None:
        self._tol, self._size = DEFAULT_TOL if tol is None else tol, size
        self._gains, self._shares = [np.inf, np.inf], np.zeros(1)
        self.brake, self.residual, self._least, self._idle = 1.0, np.inf, np.inf, 0

    def gained(self, nats: float) -> None:
        """Note what the last shared update had left to gain."""
        self._gains = [self._gains[-1], nats]

    def observe(self, parameters: Parameters, users_gain: float, fading: float) -> None:
        size, n_parameters = self._size, parameters.mean.size
        # Nats matter less when many rows share them, but a member's own precision bounds the
        # slack, and rounding sets a floor under huge weights.
        scale = min(n_parameters + size.weight / 100, 10 * n_parameters) + 1e-9 * size.weight
        score, slope = parameters.scores.variance, parameters.slope_variance
        parts = np.r_[
            score, score * slope, parameters.loading_prior.sum(), parameters.quirk_variance
        ]
        shares = parts / (parts.sum() + _NOISE_VARIANCE)
        changes = (
            max(self._gains) / scale,
            users_gain / (10 * size.n_people),
            max(fading / 2, np.abs(shares - self._shares).max() / 3) / self.brake,
        )
        self._shares, self.residual = shares, float(np.max(changes))
        self._idle = 0 if self.is_best else self._idle + 1
        self._least = min(self._least, self.residual)

    @property
    def is_best(self) -> bool:
        return self.residual <= self._least

    @property
    def converged(self) -> bool:
        return self.residual < self._tol

    @property
    def stalled(self) -> bool:
        return self._idle >= _PATIENCE and self._tol > 0

    def forget(self) -> None:
        """Begin the count anew, as when the rank has changed."""
        self._least, self._idle = np.inf, 0

    def slow_down(self) -> bool:
        """Halve all steps. Return False if they are as short as is worth trying."""
        self.brake, self._idle, self._gains = self.brake / 2, 0, [np.inf, np.inf]
        return self.brake >= _LEAST_BRAKE
