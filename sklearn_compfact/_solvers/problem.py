"""From rows to a model. The default solver and the point solvers each have a kind of problem."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._limits import MAX_COVARIATES, check_limit
from .._model.model import Model
from .._model.population import Population
from .._model.users import Users
from .._observations.answers import with_choices
from .._observations.covariates import Covariates
from .._observations.grouping import lay_out, lay_out_pairs
from .._observations.layout import Layout
from .._observations.reading import column_place
from .._observations.rows import Rows
from .._observations.weights import Weighed, WeightSums, in_votes, softness
from .._tables.ids import IdColumn
from .._tables.vocabulary import Vocabulary
from .._typing import Matrix
from .contract import Fit, Observer, Record, Report, Settings
from .point import lbfgs, pgd
from .point.objective import Factors, point_estimate
from .point.start import first_point
from .regression import BothFeatures
from .sampled_losers import draw_counts, with_offsets
from .variational import loop
from .variational.users.shard import Shard


class Summary(NamedTuple):
    """What the reading of any row depends on. But for the first, those of shards can be added."""

    weights: WeightSums
    people: np.ndarray
    covariates: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, rows: Rows, weighed: Weighed) -> Summary:
        return cls(weighed.sums, weighed.totals(), Covariates.sums(rows), draw_counts(rows))


def carried_population(
    model: Model, items: Vocabulary, covariates: Covariates, settings: Settings
) -> Population:
    """An earlier fit's population under new codes and units, cut to the rank asked for."""
    model.items.require_kind(IdColumn(items.ids, None, column_place(1)))
    codes = model.items.find(items.ids)
    old = model.population.of_rank(settings.rank).of_items(codes).of_covariates(covariates)
    old = replace(old, sampling_offset=None, offset_coefficients=None)
    # New users who saw only new items would otherwise start at a saddle.
    rng = np.random.default_rng(settings.seed)
    old.item_mean[codes < 0, 1:] = rng.normal(0, 0.01, ((codes < 0).sum(), old.rank))
    mean, variance = old.mean.astype(settings.dtype), old.variance.astype(settings.dtype)
    return replace(old, mean=mean, variance=variance)


def run_solver(
    solve: Callable[[Report], tuple[Fit, Record]],
    items: Vocabulary,
    summary: Summary,
    observer: Observer | None,
) -> tuple[Model, Record]:
    """Make a model of the solver's result, and of each iterate that the observer asks for."""

    def model_of(population: Population, users: Users) -> Model:
        # With the sums, `fold_in` reads its weights as the fit did.
        population = with_offsets(replace(population, weight_sums=summary.weights), summary.draws)
        return Model.of(items, population, users, keep_seen=bool(len(users.member)))

    def report(loss: float, fit: Callable[[], Fit]) -> bool:
        return observer is not None and observer(loss, lambda: model_of(*deepcopy(fit())))

    fit, record = solve(report)
    return model_of(*fit), record


class Problem:
    """Rows that all carry evidence, arranged once for any number of fits.

    If the rows are a shard of a table, `summary` describes the whole.
    """

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        features: BothFeatures = (None, None),
        summary: Summary | None = None,
    ) -> None:
        check_limit(len(rows.covariates), MAX_COVARIATES, "covariates")
        self.rows, self.features, self._dtype = rows, features, settings.dtype
        self._position = settings.position_bias
        self.weighed = Weighed.of(rows, summary.weights if summary else None)
        self.summary = summary or Summary.of(rows, self.weighed)
        self.covariates = Covariates.of(rows.covariates, self.summary.covariates, self._position)

    @cached_property
    def pairs(self) -> Layout:
        """The rows as plain pairs."""
        return lay_out_pairs(self.rows.counted(), self._dtype, self._position)

    def _users(self, layout: Layout, keep_rows: bool) -> Users:
        shown = np.ones(len(layout.cell_item), bool)
        if self.rows.sampled is not None:
            shown = layout.has_cells(*self.rows.shown_sides())
        return Users.of(self.rows.users, layout, shown, self.weighed, keep_rows)

    def _solve(self, settings: Settings, start: Model | None, report: Report) -> tuple[Fit, Record]:
        raise NotImplementedError

    def _carried(self, start: Model, settings: Settings) -> Population:
        start.first_users.require_kind(IdColumn(self.rows.users.ids, None, column_place(0)))
        return carried_population(start, self.rows.items, self.covariates, settings)

    def given_start(self, init: Sequence[Matrix], settings: Settings) -> Model:
        """Check the factors of ``init=(U0, V0)``, and make a model of them."""
        users, items = (np.array(part, dtype=self._dtype) for part in init)
        for name, part, ids in (("U0", users, self.rows.users), ("V0", items, self.rows.items)):
            if part.shape != (len(ids), settings.rank):
                raise ValueError(
                    f"init: {name} must have shape {(len(ids), settings.rank)}, a row for each "
                    f"sorted id and a column for each component, but has shape {part.shape}."
                )
            if not (np.abs(part) < 1e6).all():
                raise ValueError(f"init: {name} must be finite, and below 1e6 in size.")
        population, mean = point_estimate(Factors(users, items, *np.zeros((2, 0))), settings)
        return Model.of(self.rows.items, population, Users.by_taste(self.rows.users, mean, 0))

    def solve(
        self, settings: Settings, start: Model | None = None, observer: Observer | None = None
    ) -> tuple[Model, Record]:
        """Begin where `start` ended, if there is one. New users and items begin as typical ones."""
        solve = partial(self._solve, settings, start)
        return run_solver(solve, self.rows.items, self.summary, observer)


class VariationalProblem(Problem):
    """Pairs and choices, with covariates, and with weights that weigh both people and rows."""

    def _lay_out(self, rows: Rows) -> Layout:
        if rows.answer is None and rows.delta is None:
            return lay_out_pairs(rows, self._dtype, self._position).with_position(self._position)
        return lay_out(self.covariates.applied(with_choices(rows), self._dtype))

    @cached_property
    def _layout(self) -> Layout:
        return self._lay_out(in_votes(self.rows, self.weighed.level))

    def shard(self, settings: Settings) -> Shard:
        """The users as the solver sees them."""
        users = partial(self._users, self._layout, settings.personal)
        rows, people = (
            in_votes(self.rows, self.weighed.level),
            self.weighed.people(self.summary.people),
        )
        if settings.personal:
            return Shard(self._layout, users, people, softness(rows))
        if rows.answer is not None or rows.delta is not None:
            return Shard(self._layout, users, people)
        if (people != 1).any():
            rows = replace(rows, user_count=people[rows.user]).counted()
        return Shard(self._lay_out(rows.pooled()), users)

    def _solve(self, settings: Settings, start: Model | None, report: Report) -> tuple[Fit, Record]:
        earlier = self._carried(start, settings) if start else None  # The users are found anew.
        shard = self.shard(settings)
        return loop.solve(shard, settings, self.covariates, self.features, earlier, report)


class PointProblem(Problem):
    """Plain pairs, each of which counts by its weight."""

    def _earlier(self, start: Model, settings: Settings) -> Factors:
        population = self._carried(start, settings)
        mean = population.typical_user[None].astype(self._dtype)
        if settings.personal:
            user = start.users.vocabulary.find(self.rows.users.ids)
            mean = np.where(user[:, None] < 0, mean, start.users.mean[user, : mean.shape[1]])
        items, position = population.item_mean, np.array([population.position_bias])
        return Factors(mean[:, 1:], items[:, 1:], items[:, 0], position)

    def _solve(self, settings: Settings, start: Model | None, report: Report) -> tuple[Fit, Record]:
        rows, layout = self.rows.counted(), self.pairs
        if not settings.personal:
            layout = lay_out_pairs(rows.pooled(), self._dtype, self._position)
        if settings.alpha is None:
            settings = replace(settings, alpha=lbfgs.choose_alpha(rows, layout, settings))
        earlier = self._earlier(start, settings) if start else None
        objective, point = first_point(layout, settings, earlier)

        def fit_at(point: np.ndarray) -> Fit:
            population, mean = point_estimate(objective.parts(point), settings)
            # Only its rows can tell how well a point estimate knows each item.
            users = self._users(self.pairs.with_position(self._position), keep_rows=True)
            return population, users.with_tastes(mean) if settings.personal else users

        def on_step(loss: float, point: np.ndarray) -> bool:
            return report(loss, partial(fit_at, point))

        descend = pgd.solve if settings.solver == "pgd" else partial(lbfgs.solve, warm=bool(start))
        point, record = descend(objective, point, on_step)
        return fit_at(point), record


def problem_of(rows: Rows, settings: Settings, features: BothFeatures) -> Problem:
    """The problem that the solver of `settings` takes, once the rows are checked for it."""
    if settings.solver == "variational":
        return VariationalProblem(rows, settings, features)
    if rows.covariates or any(features):
        what = "covariates (delta_ columns)" if rows.covariates else "features"
        raise ValueError(f'solver={settings.solver!r} takes no {what}. Use solver="variational".')
    with_choices(rows)  # Refuses contradictions.
    return PointProblem(rows, settings)
