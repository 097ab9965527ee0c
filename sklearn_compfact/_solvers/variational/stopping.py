"""When a fit has converged, and when it is stuck. See "Stopping" in docs/model.md."""

from collections import deque

import numpy as np

from .shared.parameters import Parameters
from .users.shard import Size

DEFAULT_TOL = 1e-3
# Sweeps with neither a new least residual nor a new least objective, after which steps are halved.
_PATIENCE = 15
# The shortest steps to try, as a share of whole ones.
_LEAST_BRAKE = 1 / 16
# About the variance of the link's own noise, beside which small variances do not matter.
_NOISE_VARIANCE = 2.5
# How many times `tol` each kind of change may be. At these, a tolerance of a hundredth as much
# moves the held-out log-loss of the benchmarks' data by under 0.001.
_USERS_SLACK, _FADING_SLACK, _PLATEAU_SLACK = 10, 2, 0.2
# The priors matter less as the rows grow, so their slack is 1 for this many rows, within bounds.
_ROWS_FOR_SLACK, _SHARES_SLACK = 100_000, (3, 10)
_PLATEAU_SWEEPS = 10
# A gain that fell by more than this factor in one sweep may only be passing through zero.
_FALL = 15


class Stopping:
    """Measures each kind of change in the units of `tol`. The largest is the residual."""

    def __init__(self, tol: float | None, size: Size) -> None:
        self._tol, self._size = DEFAULT_TOL if tol is None else tol, size
        self._gains, self._shares = [np.inf, np.inf], np.zeros(1)
        self._losses: deque[float] = deque(maxlen=_PLATEAU_SWEEPS)
        self.brake, self.residual, self.is_best, self._best = 1.0, np.inf, False, np.inf
        self.forget()

    def forget(self) -> None:
        """Begin the count of idle sweeps anew, as when the rank has changed."""
        self._least, self._idle = np.full(2, np.inf), 0

    def gained(self, nats: float) -> None:
        """Note what the last shared update had left to gain."""
        self._gains = [self._gains[-1], nats]

    def observe(
        self, parameters: Parameters, loss: float, users_gain: float, fading: float
    ) -> None:
        size, n_parameters = self._size, parameters.mean.size
        # Nats matter less when many rows share them, but a member's own precision bounds the
        # slack, and rounding sets a floor under huge weights.
        scale = min(n_parameters + size.weight / 100, 10 * n_parameters) + 1e-9 * size.weight
        score, slope = parameters.scores.variance, parameters.slope_variance
        parts = np.r_[
            score, score * slope, sum(parameters.loading_prior), parameters.quirk_variance
        ]
        shares = parts / (parts.sum() + _NOISE_VARIANCE)
        slack = np.clip(size.n_rows / _ROWS_FOR_SLACK, *_SHARES_SLACK)
        drift = max(fading / _FADING_SLACK, np.abs(shares - self._shares).max() / slack)
        self.residual = max(max(self._gains[1], self._gains[0] / _FALL) / scale, drift / self.brake)
        # Variances that the data cannot tell apart trade places for long, and change no answer.
        self._losses.append(loss)
        if len(self._losses) == _PLATEAU_SWEEPS:
            plateau = np.ptp(self._losses) / (abs(loss) + 1e-30) / _PLATEAU_SLACK
            self.residual = min(self.residual, plateau / self.brake)
        # A user with many rows has many quirks to share what is left.
        people = size.n_people * (1 + size.n_rows / size.n_users / 100)
        self.residual = float(max(self.residual, users_gain / people / _USERS_SLACK))

        now = np.array([self.residual, loss])
        self._idle = 0 if (now < self._least).any() else self._idle + 1
        self._shares, self._least = shares, np.minimum(self._least, now)
        self.is_best, self._best = self.residual < self._best, min(self._best, self.residual)

    @property
    def converged(self) -> bool:
        return self.residual < self._tol

    @property
    def stalled(self) -> bool:
        return self._idle >= _PATIENCE and self._tol > 0

    def slow_down(self) -> bool:
        """Halve all steps. Return False if they are as short as is worth trying."""
        self.brake, self._gains = self.brake / 2, [np.inf, np.inf]
        self.forget()
        return self.brake >= _LEAST_BRAKE
