"""What every solver takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .posterior import Population, Tastes


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked. None stands for "auto"."""

    rank: int
    link: int
    item_bias: bool
    position_bias: bool
    max_iter: int
    tol: float | None
    seed: int
    personal: bool = True  # False for one global ranking, which has no quirks either
    solver: str = "variational"
    dtype: Any = np.float32
    spectral: bool = True
    alpha: float | None = None
    learning_rate: float | None = None
    balance: float | None = None
    incoherence: float | None = None
    project: bool = True

    def can_start_from(self, population: Population) -> bool:
        return (self.link, self.item_bias) == (population.link, population.item_bias)


@dataclass(frozen=True)
class Factors:
    """A fitted model, or the start of a fit, in the order of the codes."""

    population: Population
    tastes: Tastes


@dataclass(frozen=True)
class Record:
    """How a fit went."""

    losses: list[float]
    converged: bool
    alpha: float | None = None
    trouble: str = ""  # why it did not converge, if not for want of iterations


# Called after each iteration with the objective and a way to get the factors; True stops the fit.
Report = Callable[[float, Callable[[], Factors]], bool]
