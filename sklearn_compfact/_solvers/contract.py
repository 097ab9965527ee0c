"""What every solver takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .._data.comparisons import Comparisons

# The prior variance of the position bias.
POSITION_PRIOR = 10.0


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


@dataclass(frozen=True)
class Population:
    """All that users share. Each array has a column for each component, then one for the bias."""

    item_mean: np.ndarray  # (n_items, rank + 1)
    item_variance: np.ndarray  # (n_items, rank + 1); zeros for a point estimate
    item_prior: np.ndarray  # (rank + 1,): the variance of an unseen item
    typical_user: np.ndarray  # (rank + 1,): the mean of an unseen user
    link: int
    position_bias: float = 0.0
    quirk_variance: float = 0.0
    user_precision: float = 1.0
    bayesian: bool = True
    item_bias: bool = True
    personal: bool = True

    @property
    def rank(self) -> int:
        return self.item_mean.shape[1] - 1

    def shared_scores(self) -> np.ndarray:
        """The average user's utility for each item, centred. Zeros without an item bias."""
        scores = (self.item_mean * self.typical_user).sum(axis=1) * self.item_bias
        return scores - scores.mean()

    def suits(self, settings: Settings) -> bool:
        """Whether a fit with these settings can start from here."""
        return (self.link, self.item_bias) == (settings.link, settings.item_bias)


@dataclass(frozen=True)
class Tastes:
    """What is known of each user. The last column is 1, the user's side of the item bias."""

    mean: np.ndarray  # (n_users, rank + 1)
    variance: np.ndarray  # (n_users, rank + 1)
    cells: np.ndarray  # (3, n_cells): each cell's target, curvature and spread

    def columns(self, kept: np.ndarray) -> "Tastes":
        return replace(self, mean=self.mean.take(kept, 1), variance=self.variance.take(kept, 1))


# The start of a fit that knows nothing of its users.
NO_TASTES = Tastes(np.ones((1, 1)), np.zeros((1, 1)), np.zeros((3, 0)))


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


class Solver(Protocol):
    def __call__(
        self, data: Comparisons, settings: Settings, start: Factors | None, report: Report
    ) -> tuple[Factors, Record]: ...


def point_estimate(
    users: np.ndarray,
    items: np.ndarray,
    settings: Settings,
    position_bias: float = 0.0,
    ridge: float = 0.0,
) -> Factors:
    """Factors without uncertainty. `items` ends with the bias column, and `users` does not."""
    # Without a ridge, a newcomer is taken to be as spread out as the known users.
    spread = float(np.square(users, dtype=np.float64).sum()) / max(users.size, 1)
    mean = np.column_stack([users, np.ones(len(users))]).astype(items.dtype)
    population = Population(
        item_mean=items,
        item_variance=np.zeros_like(items),
        item_prior=np.zeros_like(items[0]),
        typical_user=mean.mean(axis=0, dtype=np.float64).astype(items.dtype),
        link=settings.link,
        position_bias=position_bias,
        user_precision=float(ridge) or 1 / max(spread, 1e-6),
        bayesian=False,
        item_bias=settings.item_bias,
        personal=settings.personal,
    )
    return Factors(population, Tastes(mean, np.zeros_like(mean), np.zeros((3, 0), items.dtype)))
