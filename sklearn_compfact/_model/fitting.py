"""From an encoded table to a model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.answers import split_answers
from .._data.comparisons import Comparisons, group_by_user
from .._data.ids import Column
from .._data.observations import Covariates, observations, softness
from .._data.seen import shown_cells
from .._data.table import Table, column_place
from .._data.vocabulary import Vocabulary
from .._data.weights import Weighed, WeightSums, in_votes
from .._engine.lazy import cached_property
from .._limits import MAX_COVARIATES, check_limit
from .._solvers.contract import Factors, Record, Report, Settings
from .._solvers.point import lbfgs, pgd
from .._solvers.point.objective import point_estimate
from .._solvers.posterior import Population, Tastes
from .._solvers.variational import loop
from .._solvers.variational.regression import Features
from .._solvers.variational.shard import Shard
from .model import Model
from .sampling import draw_counts, with_offsets
from .users import Users

# Called after each iteration with the objective and a way to get the model; True stops the fit.
Observer = Callable[[float, Callable[[], Model]], bool]


def require_evidence(n_rows: int) -> None:
    if not n_rows:
        raise ValueError(
            "X holds no evidence: every row has a weight of zero or compares an item with itself."
        )


def sides_that_won(table: Table) -> np.ndarray:
    """Whether the first item ever won, and whether the second did."""
    outcome = np.ones(len(table)) if table.outcome is None else table.outcome
    return np.array([(outcome > 0.5).any(), (outcome < 0.5).any()])


def require_both_sides(won: np.ndarray) -> None:
    if won[0] != won[1]:
        raise ValueError(
            f"fit_position_bias=True, but the {'first' if won[0] else 'second'} item won every "
            "decided row. Pass the items in the order shown, with the outcome in y."
        )


def carried_population(
    model: Model, items: Vocabulary, covariates: Covariates, settings: Settings
) -> Population:
    """An earlier fit's population under new codes and units, cut to the rank asked for."""
    model.items.require_kind(Column(items.ids, None, column_place(1)))
    codes = model.items.find(items.ids)
    old = model.population.of_rank(settings.rank).of_items(codes).of_covariates(covariates)
    old = replace(old, sampling_offset=None, offset_coefficients=None)
    # New users who saw only new items would otherwise start at a saddle.
    rng = np.random.default_rng(settings.seed)
    old.item_mean[codes < 0, 1:] = rng.normal(0, 0.01, ((codes < 0).sum(), old.rank))
    return replace(
        old, mean=old.mean.astype(settings.dtype), variance=old.variance.astype(settings.dtype)
    )


class Summary(NamedTuple):
    """What the reading of any row depends on. Those of the shards of a table can be added."""

    people: np.ndarray
    covariates: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, table: Table, weighed: Weighed) -> "Summary":
        return cls(weighed.totals(), Covariates.sums(table), draw_counts(table))


def _pooled(table: Table) -> Table:
    """One global ranking has no use for users, and without them far more rows merge."""
    everyone = Vocabulary(np.zeros(1, dtype=np.int64))
    return replace(table, users=everyone, user=np.zeros_like(table.user))


class Problem:
    """Rows that carry evidence, arranged once for any number of fits.

    `features` are the items' and the users'. If `table` is a shard, `whole` describes them all.
    """

    def __init__(
        self,
        table: Table,
        settings: Settings,
        features: tuple[Features | None, Features | None] = (None, None),
        whole: tuple[WeightSums, Summary] | None = None,
    ) -> None:
        self.table, self.features, self._dtype = table.evidence(), features, settings.dtype
        self._bayesian, self._ordered = settings.solver == "variational", settings.position_bias
        check_limit(len(table.covariates), MAX_COVARIATES, "covariates")
        if not self._bayesian and (table.covariates or any(features)):
            what = "covariates (delta_ columns)" if table.covariates else "features"
            raise ValueError(
                f'solver={settings.solver!r} takes no {what}. Use solver="variational".'
            )
        self.weighed = Weighed.of(self.table, whole[0] if whole else None)
        self.summary = whole[1] if whole else Summary.of(self.table, self.weighed)
        self.covariates = Covariates.of(table.covariates, self.summary.covariates, self._ordered)

    def check(self) -> "Problem":
        require_evidence(len(self.table))
        if not self._bayesian:  # The default solver checks answers as it reads them.
            split_answers(self.table)
        if self._ordered:
            require_both_sides(sides_that_won(self.table))
        return self

    @cached_property
    def pairs(self) -> Comparisons:
        """The rows as plain pairs, which is how the point solvers read them."""
        return group_by_user(self.table.counted(), self._dtype, self._ordered)

    @cached_property
    def data(self) -> Comparisons:
        if self._bayesian:
            return observations(
                in_votes(self.table, self.weighed.level), self.covariates, self._dtype
            )
        return self.pairs.with_covariates(
            self.covariates.scaled(None, 1, self.pairs.n_rows, self._dtype)
        )

    @cached_property
    def _shown(self) -> np.ndarray:
        return shown_cells(self.table, self.data)

    def shard(self, settings: Settings) -> Shard:
        """The users as the default solver sees them."""
        table = in_votes(self.table, self.weighed.level)
        people = self.weighed.people(self.summary.people)
        if settings.personal:
            return Shard(self.data, people, softness(table))
        if table.answer is not None or table.delta is not None:
            return Shard(self.data, people)
        if (people != 1).any():
            table = replace(table, user_count=people[table.user]).counted()
        return Shard(observations(_pooled(table), self.covariates, self._dtype))

    def users(self, tastes: Tastes, settings: Settings) -> Users:
        """The solver's users under their ids. Under one global ranking, all get the same taste."""
        if not settings.personal:
            tastes = Tastes.exactly(np.ones((len(self.table.users), 1), self._dtype))
        # Only its rows can tell how well a point estimate knows each item.
        keeps_rows = settings.personal or not self._bayesian
        return Users.of(self.table.users, tastes, self.data, self._shown, keeps_rows, self.weighed)

    def given_start(self, factors: tuple[Any, Any], settings: Settings) -> Factors:
        """Check the factors of ``init=(U0, V0)``."""
        users, items = (np.array(part, dtype=self._dtype) for part in factors)
        for name, part, ids in (("U0", users, self.table.users), ("V0", items, self.table.items)):
            if part.shape != (len(ids), settings.rank):
                raise ValueError(
                    f"init: {name} must have shape {(len(ids), settings.rank)}, a row for each "
                    f"sorted id and a column for each component, but has shape {part.shape}."
                )
            if not (np.abs(part) < 1e6).all():
                raise ValueError(f"init: {name} must be finite, and below 1e6 in size.")
        items = np.column_stack([np.zeros(len(items), self._dtype), items])
        return point_estimate(users if settings.personal else users[:1], items, settings)

    def warm_start(self, model: Model, settings: Settings) -> Factors:
        """Begin where `model` ended. New users and items begin as typical ones."""
        ids = self.table.users.ids
        model.first_users.require_kind(Column(ids, None, column_place(0)))
        population = carried_population(model, self.table.items, self.covariates, settings)
        mean = population.typical_user[None].astype(self._dtype)
        if settings.personal and not self._bayesian:  # The default solver finds the users anew.
            user = model.users.vocabulary.find(ids)
            mean = np.where(user[:, None] < 0, mean, model.users.people.mean[user, : mean.shape[1]])
        return Factors(population, Tastes.exactly(mean.astype(self._dtype)))

    def _solve(
        self, settings: Settings, start: Factors | None, report: Report
    ) -> tuple[Factors, Record]:
        if self._bayesian:
            earlier = start.population if start else None
            return loop.solve(
                self.shard(settings), settings, self.covariates, earlier, report, self.features
            )
        data, table = self.pairs, self.table.counted()
        if not settings.personal:
            data = group_by_user(_pooled(table), self._dtype, self._ordered)
        if settings.alpha is None:
            settings = replace(settings, alpha=lbfgs.choose_alpha(table, data, settings))
        return (pgd if settings.solver == "pgd" else lbfgs).solve(data, settings, start, report)

    def solve(
        self, settings: Settings, start: Factors | None = None, observer: Observer | None = None
    ) -> tuple[Model, Record]:
        def model_of(factors: Factors) -> Model:
            population = with_reading(factors.population, self.weighed.sums, self.summary)
            return Model.of(self.table.items, population, self.users(factors.tastes, settings))

        def report(loss: float, factors: Callable[[], Factors]) -> bool:
            return observer is not None and observer(loss, lambda: model_of(deepcopy(factors())))

        factors, record = self._solve(settings, start, report)
        return model_of(factors), record


def with_reading(population: Population, sums: WeightSums, summary: Summary) -> Population:
    """Note how the fit read its weights, so that `fold_in` does alike, and its sampled losers."""
    return with_offsets(replace(population, weight_sums=sums), summary.draws)
