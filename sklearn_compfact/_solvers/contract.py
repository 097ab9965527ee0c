"""What every solver takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._model.model import Model
from .._model.population import Population
from .._model.users import Users
from .._typing import Precision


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
    solver: str = "variational"
    dtype: Precision = np.float32
    spectral: bool = True
    alpha: float | None = None
    learning_rate: float | None = None
    balance: float | None = None
    incoherence: float | None = None
    project: bool = True

    @property
    def personal(self) -> bool:
        """False for one global ranking, which has no quirks either."""
        return self.rank > 0


@dataclass(frozen=True)
class Record:
    """How a fit went."""

    losses: list[float]
    converged: bool
    alpha: float | None = None
    trouble: str = ""  # why it did not converge, if not for want of iterations


type Fit = tuple[Population, Users]
# Called after each iteration with the objective and a way to get the result; True stops the fit.
type Report = Callable[[float, Callable[[], Fit]], bool]
type Observer = Callable[[float, Callable[[], Model]], bool]
