"""From an encoded table to a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.comparisons import Comparisons, group_by_user
from .._data.ids import Column
from .._data.seen import cell_results
from .._data.table import Table, column_place
from .._data.vocabulary import Vocabulary
from .._solvers import variational
from .._solvers.contract import (
    Factors,
    Population,
    Record,
    Settings,
    Solver,
    Tastes,
    point_estimate,
)
from .._solvers.point import lbfgs, pgd
from .model import Model
from .users import Users

SOLVERS: dict[str, Solver] = {
    "variational": variational.solve,
    "pgd": pgd.solve,
    "lbfgs": lbfgs.solve,
}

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


def carried_population(model: Model, items: Vocabulary, settings: Settings) -> Population:
    """An earlier fit's items under new codes, cut to the rank asked for."""
    model.items.require_kind(Column(items.ids, None, column_place(1)))
    old, codes = model.population, model.items.find(items.ids)
    columns = np.append(np.arange(min(old.rank, settings.rank)), old.rank)
    table = model.catalogue.table[codes].take(columns, axis=2).astype(settings.dtype)
    # New users who saw only new items would otherwise start at a saddle.
    noise = np.random.default_rng(settings.seed).normal(
        0, 0.01, ((codes < 0).sum(), len(columns) - 1)
    )
    table[codes < 0, 0, :-1] = noise
    return replace(
        old,
        item_mean=table[:, 0],
        item_variance=table[:, 1],
        item_prior=old.item_prior[columns].astype(settings.dtype),
        typical_user=old.typical_user[columns].astype(settings.dtype),
        position_bias=old.position_bias * settings.position_bias,
    )


def named_users(
    ids: Vocabulary, tastes: Tastes, data: Comparisons, results: np.ndarray, settings: Settings
) -> Users:
    """The solver's users under their ids. Under one global ranking, all get the same taste."""
    if not settings.personal:
        ones = np.ones((len(ids), 1), data.dtype)
        tastes = Tastes(ones, np.zeros_like(ones), np.zeros((3, 0), data.dtype))
    cells = data.layout.cell_start, data.layout.cell_item, results
    return Users(ids, tastes, data.user_weight, *cells)


class Problem:
    """Rows that carry evidence, arranged once for any number of fits."""

    def __init__(self, table: Table, dtype: Any, position_bias: bool) -> None:
        self.table, self._dtype, self._ordered = table.evidence(), dtype, position_bias

    def check(self) -> "Problem":
        require_evidence(len(self.table))
        if self._ordered:
            require_both_sides(sides_that_won(self.table))
        return self

    @cached_property
    def data(self) -> Comparisons:
        return group_by_user(self.table, self._dtype, self._ordered)

    @cached_property
    def results(self) -> np.ndarray:
        return cell_results(self.table, self.data)

    @cached_property
    def _pooled(self) -> Comparisons:
        """One global ranking has no use for users, and without them far more rows merge."""
        everyone = Vocabulary(np.zeros(1, dtype=np.int64))
        table = replace(self.table, users=everyone, user=np.zeros_like(self.table.user))
        return group_by_user(table, self._dtype, self._ordered)

    def solved_data(self, settings: Settings) -> Comparisons:
        """The comparisons as the solver sees them."""
        return self.data if settings.personal else self._pooled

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
        items = np.column_stack([items, np.zeros(len(items), self._dtype)])
        return point_estimate(users if settings.personal else users[:1], items, settings)

    def warm_start(self, model: Model, settings: Settings) -> Factors:
        """Begin where `model` ended. New users and items begin as typical ones."""
        old, table = model.users, self.table
        table.take(np.arange(1)).recoded(
            old.vocabulary, model.items
        )  # Refuses ids of another type.
        population = carried_population(model, table.items, settings)
        if not settings.personal:
            return replace(
                point_estimate(np.zeros((1, 0)), population.item_mean, settings),
                population=population,
            )
        user, item = old.vocabulary.find(table.users.ids), model.items.find(table.items.ids)
        columns = np.append(np.arange(population.rank), model.population.rank)
        mean = old.tastes.mean[user].take(columns, axis=1).astype(self._dtype)
        mean[user < 0] = population.typical_user
        layout = self.data.layout
        cells = old.tastes.cells
        if layout.cell_item is not old.cell_item:
            cells = old.cells_at(
                np.repeat(user, np.diff(layout.cell_start)), item[layout.cell_item]
            )
        return Factors(population, Tastes(mean, np.zeros_like(mean), cells))

    def solve(
        self, settings: Settings, start: Factors | None = None, observer: Observer | None = None
    ) -> tuple[Model, Record]:
        def model_of(factors: Factors) -> Model:
            users = named_users(self.table.users, factors.tastes, self.data, self.results, settings)
            return Model.of(self.table.items, factors.population, users)

        def report(loss: float, factors: Callable[[], Factors]) -> bool:
            return observer is not None and observer(loss, lambda: model_of(factors()))

        if settings.solver != "variational" and settings.alpha is None:
            alpha = lbfgs.choose_alpha(self.table, self.solved_data(settings), settings)
            settings = replace(settings, alpha=alpha)
        solver = SOLVERS[settings.solver]
        factors, record = solver(self.solved_data(settings), settings, start, report)
        return model_of(factors), record
