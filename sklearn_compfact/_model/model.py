"""A fitted model, which answers in codes. The code -1 is an unseen user or item."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._engine.simd import lanes_of
from .._engine.threads import run, run_rows
from .._observations.rows import Rows
from .._tables.hashing import sorted_distinct
from .._tables.vocabulary import Vocabulary
from .._typing import Matrix
from . import moments, top_n
from .lookups import Catalogue, Cohort
from .population import Population
from .users import Users

_NO_KEYS = np.zeros(0, dtype=np.int64)


def _best(
    table: np.ndarray, queries: np.ndarray, chunks: top_n.Chunks, n: int, *args: object
) -> tuple[np.ndarray, np.ndarray]:
    scores, items = np.empty((len(queries), n)), np.empty((len(queries), n), dtype=np.int32)
    n_tasks = -(-len(queries) // top_n.QUERIES_PER_TASK) if n else 0
    args = table, queries, chunks, *args, scores, items, lanes_of(chunks.values)
    run(top_n.best, n_tasks, len(queries) * len(chunks.values) // 8, *args)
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
    def of(cls, items: Vocabulary, population: Population, users: Users, **rest: Any) -> Model:
        """`rest` are the other fields of `Catalogue`."""
        return cls(Catalogue(items, population, **rest), (Cohort(users, population),))

    def changed(self, **parts: Any) -> Model:
        """The same users, with these fields of the catalogue replaced."""
        catalogue = replace(self.catalogue, **parts)
        return Model(catalogue, tuple(Cohort(c.users, catalogue.population) for c in self.cohorts))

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

    def with_users(self, users: Users) -> Model:
        """Add a cohort. Merging those of like size, as in a binary counter, keeps them few."""
        cohorts = list(self.cohorts)
        while len(cohorts) > 1 and len(cohorts[-1].users) <= 2 * len(users):
            users = Users.merged([cohorts.pop().users, users])
        return Model(self.catalogue, (*cohorts, Cohort(users, self.population)))

    def without_users(self, ids: np.ndarray) -> Model:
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

    def user_codes(self, ids: np.ndarray) -> np.ndarray:
        codes, offset = self.first_users.find(ids), len(self.first_users)
        for cohort in self.cohorts[1:]:
            found = cohort.users.vocabulary.find(ids)
            codes = np.where(found >= 0, found + offset, codes)
            offset += len(cohort.users)
        return codes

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
        self, user: np.ndarray, *items: np.ndarray, delta: Matrix = None, sampled: bool = False
    ) -> np.ndarray:
        """`moments.predict`, for the utilities of one column of items, or the margins of two."""
        common, compare = self.catalogue.common, len(items) == 2
        if sampled:
            common = common._replace(offset=common.offset[:0])
        result = np.empty((1 if compare else 2, len(user)))
        for cohort, rows, codes in self.by_cohort(user):
            out = result if len(codes) == len(user) else np.empty((len(result), len(codes)))
            covariates = np.empty((0, 0), common.members.dtype) if delta is None else delta[rows]
            given = codes, items[0][rows], items[-1][rows], covariates
            args = cohort.known, common, self.catalogue.link, given, compare, out
            run_rows(moments.predict, len(codes), *args, lanes_of(common.members))
            if out is not result:
                result[:, rows] = out
        return result

    def utilities(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The utilities' means and standard deviations. Shape (2, n)."""
        return self._predict(user, item)

    def preferences(self, user: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The margins with all covariates held equal. The link turns them into probabilities."""
        return self._predict(user, first, second)[0]

    def margins(self, rows: Rows) -> np.ndarray:
        """The same for rows in the model's codes, with their covariates and positions.

        Where the loser was sampled, they are the margins of such rows, as in the fit.
        """
        delta = self.population.covariates.scaled(rows, self.population.mean.dtype)
        predict = partial(self._predict, rows.user, rows.first, rows.second, delta=delta)
        if rows.sampled is None or self.population.sampling_offset is None:
            return predict()[0]
        margin = predict(sampled=True)[0]
        return margin if rows.sampled.all() else np.where(rows.sampled, margin, predict()[0])

    def user_coefficients(self) -> np.ndarray:
        """Each user's coefficients, in the covariates' own units."""
        population, users, covariates = self.population, self.users, self.population.covariates
        values = users.mean.astype(float) @ population.mean[population.n_items :].T
        has_cells = np.diff(users.cell_start) > 0
        places = users.cell_start[1:][has_cells, None] + np.arange(-len(covariates), 0)
        values[has_cells] += users.quirk[places]
        return values @ covariates.transform[: len(covariates.names)].T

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
            cells = cohort.seen if exclude_seen else cohort.quirks
            found = _best(cohort.queries, codes, self.catalogue.chunks, n, *rules, cells)
            if len(codes) == len(user):
                return found
            items[rows], scores[rows] = found
        return items, scores

    def similar(self, item: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The `n` other items with the highest cosine to each known item, and those cosines."""
        table, chunks, itself = self.catalogue.directions
        return _best(table, item, chunks, n, self.catalogue.everything, _NO_KEYS, _NO_KEYS, itself)
