"""The parts of a model, each with the look-up tables that are made from it on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.vocabulary import Vocabulary
from .._engine.rows import aligned_zeros, padded_width
from .._solvers.contract import Population
from . import top
from .predict import LEAST_QUIRK_SHARE
from .users import Users


def _table(mean: np.ndarray, variance: np.ndarray, unseen: tuple[Any, Any]) -> np.ndarray:
    table = aligned_zeros((len(mean) + 1, 2, padded_width(mean.shape[1])), mean.dtype)
    used = table[:, :, : mean.shape[1]]
    used[:-1, 0], used[:-1, 1] = mean, variance
    used[-1, 0], used[-1, 1] = unseen
    return table


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items, and all else that users share."""

    vocabulary: Vocabulary
    population: Population

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.population)

    @cached_property
    def table(self) -> np.ndarray:
        shared = self.population
        return _table(shared.item_mean, shared.item_variance, (0, shared.item_prior))

    @cached_property
    def chunks(self) -> np.ndarray:
        return top.chunked(self.population.item_mean)

    @cached_property
    def everything(self) -> np.ndarray:
        """A mask that allows every item."""
        return np.ones(len(self.vocabulary), dtype=bool)

    @cached_property
    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """The items' unit vectors, as a table and as chunks."""
        mean = self.population.item_mean
        if self.population.rank:
            lengths = np.linalg.norm(mean[:, :-1], axis=1, keepdims=True)
            unit = mean[:, :-1] / np.maximum(lengths, 1e-30)
        else:  # Without tastes, the cosine measures how close two shared scores are.
            unit = np.column_stack([mean, np.ones_like(mean)]) / np.hypot(mean, 1)
        return np.ascontiguousarray(unit[:, None]), top.chunked(unit)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Users who were fitted at one time."""

    users: Users
    population: Population

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.users, self.population)

    @cached_property
    def table(self) -> np.ndarray:
        tastes, shared = self.users.tastes, self.population
        doubt = np.append(np.full(shared.rank, shared.bayesian), 0)
        return _table(tastes.mean, tastes.variance, (shared.typical_user, doubt))

    @cached_property
    def seen(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cells that users saw: where each user's begin, their items, and no quirks."""
        users, none = self.users, np.zeros((0, 3), self.users.tastes.mean.dtype)
        if (shown := users.shown()).all():
            return users.cell_start, users.cell_item, none
        cells = np.flatnonzero(shown)
        return np.searchsorted(cells, users.cell_start), users.cell_item[cells], none

    @cached_property
    def quirks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cells whose quirks count, likewise, with each one's target, free share and spread."""
        users, variance = self.users, self.population.quirk_variance
        cells = np.flatnonzero(users.tastes.cells[1] * variance > LEAST_QUIRK_SHARE)
        cells = cells[users.shown()[cells]]
        quirks = np.ascontiguousarray(users.tastes.cells.take(cells, axis=1).T)
        odds = variance * quirks[:, 1]
        # Quirks fade in above the cut, so that predictions do not jump there.
        quirks[:, 1] = 1 / (1 + np.minimum(odds, 2 * (odds - LEAST_QUIRK_SHARE)))
        return np.searchsorted(cells, users.cell_start), users.cell_item[cells], quirks
