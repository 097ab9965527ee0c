"""A fitted model, which answers in codes. The code -1 is an unseen user or item."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._data.ids import Column
from .._data.vocabulary import Vocabulary
from .._kernels import predict, top
from .._kernels.links import FLATTENING
from .._kernels.rows import lanes_of
from .._kernels.threads import run, run_rows
from .._solvers.contract import Population
from .users import Users

_NO_CODES, _NO_KEYS = np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int64)


def _table(mean: np.ndarray, variance: np.ndarray, unseen: tuple[Any, Any]) -> np.ndarray:
    table = np.empty((len(mean) + 1, 2, mean.shape[1]), mean.dtype)
    table[:-1, 0], table[:-1, 1] = mean, variance
    table[-1, 0], table[-1, 1] = unseen
    return table


def _best(queries: np.ndarray, chunks: np.ndarray, n: int, *args: Any) -> tuple[Any, Any]:
    scores = np.full((len(queries), n), -np.inf)
    items = np.full((len(queries), n), -1, dtype=np.int32)
    n_tasks = -(-len(queries) // top.QUERIES_PER_TASK) if n else 0
    args = queries, chunks, *args, scores, items, lanes_of(chunks)
    run(top.best, top.best_in_parallel, n_tasks, len(queries) * len(chunks) // 8, *args)
    return items, scores


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items and all else that users share, with the look-up tables made from them."""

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
    def _directions(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.population.item_mean
        if self.population.rank:
            lengths = np.linalg.norm(mean[:, :-1], axis=1, keepdims=True)
            unit = mean[:, :-1] / np.maximum(lengths, 1e-30)
        else:  # Without tastes, the cosine measures how close two shared scores are.
            unit = np.column_stack([mean, np.ones_like(mean)]) / np.hypot(mean, 1)
        return unit, top.chunked(unit)

    def similar(self, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The `n` other items with the highest cosine to each known item, and those cosines."""
        unit, chunks = self._directions
        spans = np.arange(len(items))[:, None] + np.arange(2)
        itself = (
            _NO_KEYS,
            _NO_KEYS,
            spans,
            items.astype(np.uint32),
            np.zeros((3, 0), unit.dtype),
            0.0,
        )
        return _best(unit[items], chunks, min(n, len(unit) - 1), np.ones(len(unit), bool), *itself)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Users fitted at one time, with the look-up table made from them."""

    users: Users
    population: Population = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.users, self.population)

    @cached_property
    def table(self) -> np.ndarray:
        tastes, shared = self.users.tastes, self.population
        doubt = np.append(np.full(shared.rank, shared.bayesian), 0)
        return _table(tastes.mean, tastes.variance, (shared.typical_user, doubt))


@dataclass(frozen=True, eq=False)
class Model:
    """Items, and cohorts of users: those of the fit, then those folded in, oldest first.

    A user's code counts through the cohorts. Keeping later users apart lets them be added
    without touching the earlier ones.
    """

    catalogue: Catalogue
    cohorts: tuple[Cohort, ...]

    @classmethod
    def of(cls, items: Vocabulary, population: Population, users: Users) -> "Model":
        return cls(Catalogue(items, population), (Cohort(users, population),))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.catalogue, self.cohorts)

    @property
    def population(self) -> Population:
        return self.catalogue.population

    @property
    def items(self) -> Vocabulary:
        return self.catalogue.vocabulary

    @property
    def first_users(self) -> Vocabulary:
        return self.cohorts[0].users.vocabulary

    @cached_property
    def users(self) -> Users:
        """All users in one set, sorted by id."""
        return Users.merged([cohort.users for cohort in self.cohorts])

    def with_users(self, users: Users) -> "Model":
        """Add a cohort. Merging those of like size, as in a binary counter, keeps them few."""
        cohorts = list(self.cohorts)
        while len(cohorts) > 1 and len(cohorts[-1].users) <= 2 * len(users):
            users = Users.merged([cohorts.pop().users, users])
        return Model(self.catalogue, (*cohorts, Cohort(users, self.population)))

    def user_codes(self, column: Column) -> np.ndarray:
        codes, offset = self.first_users.find(column.ids), len(self.first_users)
        for cohort in self.cohorts[1:]:
            found = cohort.users.vocabulary.find(column.ids)
            codes = np.where(found >= 0, found + offset, codes)
            offset += len(cohort.users)
        return column.spread(codes)

    def by_cohort(self, user: np.ndarray) -> Iterator[tuple[Cohort, Any, np.ndarray]]:
        """Each cohort that these users are in, with their positions, and their codes within it."""
        if len(self.cohorts) == 1:
            yield self.cohorts[0], slice(None), user
            return
        offset = 0
        for cohort in self.cohorts:
            rows = np.flatnonzero((user >= (offset or -1)) & (user < offset + len(cohort.users)))
            if len(rows):
                yield cohort, rows, user[rows] - offset
            offset += len(cohort.users)

    def moments(
        self, user: np.ndarray, first: np.ndarray, second: np.ndarray = _NO_CODES
    ) -> np.ndarray:
        """The means and variances of margins, or of the utilities of `first`. Shape (2, n)."""
        result = np.empty((2, len(user)))
        for cohort, rows, codes in self.by_cohort(user):
            out = result if len(codes) == len(user) else np.empty((2, len(codes)))
            users = cohort.users
            run_rows(
                predict.predict,
                predict.predict_in_parallel,
                len(codes),
                *(cohort.table, self.catalogue.table, users.cell_start, users.cell_item),
                *(users.tastes.cells, self.population.quirk_variance),
                *(codes, first[rows], second[rows] if len(second) else second, out),
            )
            if out is not result:
                result[:, rows] = out
        return result

    def margins(
        self, user: np.ndarray, first: np.ndarray, second: np.ndarray, positioned: bool
    ) -> np.ndarray:
        """The margins, flattened by their uncertainty: the link turns these into probabilities."""
        mean, heat = self.moments(user, first, second)
        if positioned:
            mean += self.population.position_bias
        heat *= FLATTENING[self.population.link]
        heat += 1
        return mean / np.sqrt(heat, out=heat)

    def best(
        self,
        user: np.ndarray,
        n: int,
        allowed: np.ndarray,
        exclude_seen: bool,
        banned: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each user's best allowed items and their utilities. Rows end in -1s if items run out.

        `banned` holds positions in `user`, and for each an item that this user must not get.
        """
        keys = _NO_KEYS if banned is None else np.unique(banned[0] * len(allowed) + banned[1])
        items, scores = np.empty((len(user), n), np.int32), np.empty((len(user), n))
        for cohort, rows, codes in self.by_cohort(user):
            users = cohort.users
            spans = users.cell_start.take(codes[:, None] + np.arange(2))
            spans *= (codes[:, None] >= 0) & (exclude_seen or users.has_cells)
            cells = (
                np.zeros((3, 0), users.tastes.cells.dtype) if exclude_seen else users.tastes.cells
            )
            seen = (
                keys,
                np.arange(len(user))[rows],
                spans,
                users.cell_item,
                cells,
                self.population.quirk_variance,
            )
            queries = cohort.table[codes, 0]
            items[rows], scores[rows] = _best(queries, self.catalogue.chunks, n, allowed, *seen)
        return items, scores
