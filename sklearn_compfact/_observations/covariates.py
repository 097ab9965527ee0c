"""Covariates in the units that the default solver reads."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._engine.threads import serial_blas
from .._typing import Precision
from .reading import DELTA
from .rows import Rows

# Rows at a time, so that temporaries stay in the cache.
_BLOCK = 1 << 14
# Correlated covariates are stretched until no mix of them has less than this share of the variance
# that each has alone, but by no more than a factor of 10, which could only blow up rounding errors.
_LEAST_VARIANCE, _MOST_STRETCH = 0.5, 10.0


def _whitening(gram: np.ndarray) -> np.ndarray:
    """The symmetric change of covariates that stretches their nearly collinear mixes."""
    size = np.sqrt(np.diag(gram))
    size = np.where(size > 0, size, 1)
    correlation = gram / size / size[:, None]
    np.fill_diagonal(correlation, 1)
    if not np.isfinite(correlation).all():
        return np.eye(len(gram))
    values, turn = np.linalg.eigh(correlation)
    stretch = np.sqrt(_LEAST_VARIANCE / np.maximum(values, 1e-30)).clip(1, _MOST_STRETCH)
    return np.eye(len(gram)) + (turn * (stretch - 1) @ turn.T) * size / size[:, None]


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of `Rows.delta`, and then the position if its bias is fitted.

    The solver sees ``delta @ transform``, in which neither units nor collinearity matter. So
    ``transform @ coefficients`` are in the columns' own units.
    """

    names: tuple[str, ...] = ()
    own_transform: np.ndarray = field(default_factory=lambda: np.eye(0))  # of the named ones
    position: bool = False

    @staticmethod
    def sums(rows: Rows) -> np.ndarray:
        """What `of` needs to know of a table. Those of its shards can be added."""
        if rows.delta is None:
            return np.zeros((2, 0))
        weight = rows.filled("weight")
        sums = np.zeros((2 + len(rows.covariates), len(rows.covariates)))
        with np.errstate(over="ignore", invalid="ignore"), serial_blas():
            for start in range(0, len(rows), _BLOCK):
                delta, part = rows.delta[start : start + _BLOCK], weight[start : start + _BLOCK]
                sums += np.vstack(
                    [part @ np.abs(delta), part @ (delta != 0), delta.T * part @ delta]
                )
        return sums

    @classmethod
    def of(cls, names: tuple[str, ...], sums: np.ndarray, position: bool) -> Covariates:
        """A column's unit is its mean size where it is not zero."""
        units = np.divide(sums[0], sums[1], out=np.ones(len(names)), where=sums[0] > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            whitening = _whitening(sums[2:] / units / units[:, None])
        return cls(names, whitening / units[:, None], position)

    def __len__(self) -> int:
        return len(self.names) + self.position

    @cached_property
    def transform(self) -> np.ndarray:
        transform = np.eye(len(self))
        transform[: len(self.names), : len(self.names)] = self.own_transform
        return transform

    @property
    def labels(self) -> list[str]:
        """The names by which messages call them."""
        return [DELTA + name for name in self.names] + ["the position"] * self.position

    def scaled(self, rows: Rows, dtype: Precision) -> np.ndarray:
        """The rows' covariates as the solver sees them."""
        values = np.zeros((len(rows), len(self)), dtype)
        if rows.delta is not None:
            for block in (slice(start, start + _BLOCK) for start in range(0, len(rows), _BLOCK)):
                # Unlike BLAS, this rounds equal rows alike wherever they are, so they still merge.
                mixed = np.einsum("tk,kj->tj", rows.delta[block], self.own_transform)
                values[block, : len(self.names)] = mixed
        if self.position:
            values[:, -1] = 1 if rows.side is None else rows.side
        return values

    def applied(self, rows: Rows, dtype: Precision) -> Rows:
        return replace(rows, delta=self.scaled(rows, dtype))
