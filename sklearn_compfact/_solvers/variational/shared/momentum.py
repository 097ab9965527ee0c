"""An acceleration of Newton steps that are taken all at once. It is at rest where they are."""

import numpy as np

from ...._engine.linalg import column_dots

_MOST_MOMENTUM = 0.9


class Momentum:
    """Steps overshoot where parameters are coupled, and crawl along valleys.

    For each column, a secant rule shortens the step against the first. Momentum by the
    Fletcher-Reeves ratio, dropped when it points uphill, cures the second.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype) -> None:
        self.velocity, self.last = np.zeros(shape, dtype), np.zeros(shape, dtype)
        self.step_length, self.decrement = np.ones(shape[1], dtype), np.zeros(shape[1], dtype)

    def move(
        self, gradient: np.ndarray, step: np.ndarray, brake: np.ndarray | float
    ) -> tuple[np.ndarray, float]:
        """The move to make, and an estimate of the nats that are left to gain."""
        decrement = column_dots(gradient, step).clip(0)
        # A step that undoes the last one shows that the last one was too long.
        repeated = column_dots(gradient, self.last) / (self.decrement + 1e-5)
        self.step_length = (self.step_length / (1 - repeated).clip(0.8, 3)).clip(0.05, 1)
        downhill = column_dots(gradient, self.velocity)
        lesser, greater = np.sort([decrement, self.decrement], axis=0)
        ratio = lesser / (greater + 1e-30)
        momentum = (np.minimum(ratio, _MOST_MOMENTUM) * (downhill > 0) * brake).astype(step.dtype)
        self.velocity *= momentum
        self.velocity += step * self.step_length
        self.last, self.decrement = step, decrement
        gain = (decrement + momentum * downhill) / (1 - momentum)
        return self.velocity, float(gain.sum()) / 2

    def transform(self, change: np.ndarray) -> None:
        """Follow the parameters to a new basis."""
        shares = change**2 / ((change**2).sum(axis=0) + 1e-30)
        self.velocity, self.last = self.velocity @ change, self.last @ change
        self.decrement = self.decrement @ shares
        self.step_length = np.where(shares.any(axis=0), self.step_length @ shares, 1)
