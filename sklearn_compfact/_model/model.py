"""A fitted model, which answers in codes. The code -1 is an unseen user or item."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.hashing import sorted_distinct
from .._data.ids import Column
from .._data.vocabulary import Vocabulary
from .._engine.lazy import cached_property
from .._engine.rows import lanes_of
from .._engine.threads import run, run_rows
from .._solvers.posterior import Population
from . import predict, top
from .tables import Catalogue, Cohort
from .users import Users

_NO_CODES, _NO_KEYS = np.zeros(0, dtype=np.int32), np.zeros(0, dtype=np.int64)


def _best(
    table: np.ndarray, queries: np.ndarray, chunks: top.Chunks, n: int, *args: Any
) -> tuple[np.ndarray, np.ndarray]:
    scores, items = np.empty((len(queries), n)), np.empty((len(queries), n), dtype=np.int32)
    n_tasks = -(-len(queries) // top.QUERIES_PER_TASK) if n else 0
    args = table, queries, chunks, *args, scores, items, lanes_of(chunks.values)
    run(top.best, n_tasks, len(queries) * len(chunks.values) // 8, *args)
    return items, scores


@dataclass(frozen=True, eq=False)
class Model:
    """Items, and cohorts of users: those of the fit, then those folded in, oldest first.

    A user's code counts through the cohorts. Keeping later users apart lets them be added
    without touching the earlier ones.
    """

    catalogue: Catalogue
    cohorts: tuple[Cohort, ...]

    @classmethod
    def of(
        cls, items: Vocabulary, population: Population, users: Users, keep_seen: bool = True
    ) -> "Model":
        return cls(Catalogue(items, population, keep_seen=keep_seen), (Cohort(users, population),))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.catalogue, self.without_users(self.first_users.ids[:0]).cohorts)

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

    def without_users(self, ids: np.ndarray) -> "Model":
        """Drop these users, and all that later cohorts have replaced of the others."""
        cohorts, gone = [], [ids]
        for cohort in reversed(self.cohorts):
            users, kept = cohort.users, np.ones(len(cohort.users) + 1, bool)
            for part in gone:
                kept[users.vocabulary.find(part)] = False  # The last entry takes the code -1.
            gone.append(users.vocabulary.ids)
            if not kept[:-1].all():
                cohort = Cohort(users.take(np.flatnonzero(kept[:-1])), self.population)
            cohorts.append(cohort)
        filled = [cohort for cohort in reversed(cohorts) if len(cohort.users)]
        return Model(self.catalogue, tuple(filled or cohorts[:1]))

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

    def _predict(
        self,
        user: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        delta: np.ndarray | None,
        sampled: bool = False,
    ) -> np.ndarray:
        common = self.catalogue.common
        if sampled:
            common = common._replace(offset=common.offset[:0])
        result = np.empty((1 if len(second) else 2, len(user)))
        for cohort, rows, codes in self.by_cohort(user):
            out = result if len(codes) == len(user) else np.empty((len(result), len(codes)))
            items = first[rows], second[rows] if len(second) else second
            covariates = np.empty((0, 0), common.members.dtype) if delta is None else delta[rows]
            args = cohort.known, common, self.catalogue.link, codes, *items, covariates, out
            run_rows(predict.predict, len(codes), *args, lanes_of(common.members))
            if out is not result:
                result[:, rows] = out
        return result

    def utilities(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The utilities' means and standard deviations. Shape (2, n)."""
        return self._predict(user, item, _NO_CODES, None)

    def preferences(self, user: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The margins with all covariates held equal. The link turns them into probabilities."""
        return self._predict(user, first, second, None)[0]

    def margins(
        self,
        user: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        delta: np.ndarray | None,
        sampled: np.ndarray | None,
    ) -> np.ndarray:
        """The same at the covariates in `delta`, with the first item in the first position.

        Where the loser was `sampled`, they are the margins of such rows, as in the fit.
        """
        population = self.population
        given = (
            user,
            first,
            second,
            population.covariates.scaled(delta, 1, len(user), population.mean.dtype),
        )
        if sampled is None or population.sampling_offset is None:
            return self._predict(*given)[0]
        margin = self._predict(*given, sampled=True)[0]
        return margin if sampled.all() else np.where(sampled, margin, self._predict(*given)[0])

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
        keys = _NO_KEYS if banned is None else sorted_distinct(banned[0] * len(allowed) + banned[1])
        items, scores = np.empty((len(user), n), np.int32), np.empty((len(user), n))
        for cohort, rows, codes in self.by_cohort(user):
            rules = allowed, keys, keys if banned is None else np.arange(len(user))[rows]
            cells = cohort.seen if exclude_seen else cohort.known[1:4]
            found = _best(cohort.queries, codes, self.catalogue.chunks, n, *rules, *cells)
            if len(codes) == len(user):
                return found
            items[rows], scores[rows] = found
        return items, scores

    def similar(self, item: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The `n` other items with the highest cosine to each known item, and those cosines."""
        table, chunks = self.catalogue.directions
        itself = np.arange(len(item)) * len(table) + item, np.arange(len(item))
        no_cells = _NO_KEYS, _NO_CODES.view(np.uint32), np.zeros((0, 4), table.dtype)
        return _best(table, item, chunks, n, self.catalogue.everything, *itself, *no_cells)
