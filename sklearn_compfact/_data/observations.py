"""From a table to what the default solver reads: pairs and choices, with covariates, by user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .answers import Choices, split_answers
from .comparisons import Comparisons, arranged, group_by_user, starts_of
from .grouping import ChoiceRows
from .schema import DELTA
from .table import Table


@dataclass(frozen=True)
class Covariates:
    """The columns of `Table.delta`, and then the position if its bias is fitted."""

    names: tuple[str, ...] = ()
    units: tuple[float, ...] = ()  # each column's mean size where it is not zero
    position: bool = False

    @staticmethod
    def sums(table: Table) -> np.ndarray:
        """What `of` needs to know of a table. Those of its shards can be added."""
        if table.delta is None:
            return np.zeros((2, 0))
        weight = np.ones(len(table)) if table.weight is None else table.weight
        return np.array([[np.abs(c) @ weight, (c != 0) @ weight] for c in table.delta.T]).T

    @classmethod
    def of(cls, names: tuple[str, ...], sums: np.ndarray, position: bool) -> "Covariates":
        units = np.divide(*sums, out=np.ones(len(names)), where=sums[0] > 0)
        return cls(names, tuple(units.tolist()), position)

    def __len__(self) -> int:
        return len(self.names) + self.position

    def labelled_units(self) -> dict[str, float]:
        """Each one's unit, under the name by which messages call it."""
        named = {DELTA + name: unit for name, unit in zip(self.names, self.units, strict=True)}
        return named | ({"the position": 1.0} if self.position else {})

    def scaled(self, delta: np.ndarray | None, side: Any, n_rows: int, dtype: Any) -> np.ndarray:
        """Covariates in their units. `side` is 1 where the item named first was shown first."""
        values = np.zeros((n_rows, len(self)), dtype)
        if delta is not None:
            np.divide(delta, self.units, out=values[:, : len(self.names)], casting="same_kind")
        if self.position:
            values[:, -1] = side
        return values


class Rows(NamedTuple):
    """Pairs and the rows of choices, in any order that keeps each choice's rows together."""

    user: np.ndarray
    items: np.ndarray  # (n, 2)
    mass: np.ndarray  # (n, 2): the weight with which each side won
    delta: np.ndarray  # (n, n_covariates), in their units
    size: np.ndarray  # as in `ChoiceRows`
    share: np.ndarray  # as in `ChoiceRows`; 0 marks a pair

    @classmethod
    def of_pairs(cls, user: Any, items: Any, mass: np.ndarray, delta: np.ndarray) -> "Rows":
        return cls(
            user, items, mass, delta, np.zeros(len(user), np.int32), np.zeros_like(mass[:, 0])
        )

    @classmethod
    def of_choices(cls, choices: Choices, covariates: Covariates, dtype: Any) -> "Rows":
        sizes, n_rows = np.diff(choices.start), len(choices.winner)
        mass, size = np.zeros((n_rows, 2), dtype), np.zeros(n_rows, np.int32)
        mass[:, 0], size[choices.start[:-1]] = choices.weight.repeat(sizes), sizes
        items = np.column_stack([choices.winner, choices.loser])
        delta = covariates.scaled(choices.delta, choices.sign, n_rows, dtype)
        return cls(
            choices.user.repeat(sizes), items, mass, delta, size, choices.share.astype(dtype)
        )

    @classmethod
    def of(cls, table: Table, covariates: Covariates, dtype: Any) -> "Rows":
        table, choices = split_answers(table)
        mass = np.empty((len(table), 2), dtype)
        won = 1.0 if table.outcome is None else table.outcome
        weight = 1.0 if table.weight is None else table.weight
        mass[:, 0], mass[:, 1] = weight * won, weight * (1 - won)
        items = np.column_stack([table.first, table.second])
        pairs = cls.of_pairs(
            table.user, items, mass, covariates.scaled(table.delta, 1, len(table), dtype)
        )
        return (
            pairs
            if choices is None
            else cls.joined([pairs, cls.of_choices(choices, covariates, dtype)])
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        filled = [part for part in parts if len(part.user)] or parts[:1]
        return (
            filled[0] if len(filled) == 1 else cls(*map(np.concatenate, zip(*filled, strict=True)))
        )

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(column.take(rows, axis=0) for column in self))

    def _merged_pairs(self) -> "Rows":
        """Sort pairs, with the lower item first, and add up equal ones."""
        swap = (self.items[:, :1] > self.items[:, 1:]) | (
            (self.items[:, :1] == self.items[:, 1:])
            & (self.delta[:, :1] < 0).any(axis=1, keepdims=True)
        )
        items, mass = (np.where(swap, part[:, ::-1], part) for part in (self.items, self.mass))
        rows = self._replace(items=items, mass=mass, delta=np.where(swap, -self.delta, self.delta))
        # Equal covariates have equal sums, and one key sorts much faster than one for each.
        digest = np.einsum("tk,k->t", rows.delta, np.sqrt(2.0 + np.arange(rows.delta.shape[1])))
        rows = rows.take(np.lexsort([digest, items[:, 1], items[:, 0], rows.user]))
        differs = np.ones(len(rows.user), bool)
        differs[1:] = rows.user[1:] != rows.user[:-1]
        for column in (rows.items, rows.delta):
            differs[1:] |= (column[1:] != column[:-1]).any(axis=1)
        if differs.all():
            return rows
        firsts = np.flatnonzero(differs)
        mass = np.add.reduceat(rows.mass, firsts, dtype=np.float64).astype(rows.mass.dtype)
        return rows.take(firsts)._replace(mass=mass)

    def by_user(self, n_users: int, n_items: int) -> Comparisons:
        """Arrange the rows. Each user must have some."""
        is_pair, choices = self.share == 0, None
        if is_pair.all():
            rows = self._merged_pairs()
        else:
            rows = self
            if is_pair.any():
                pairs = self.take(np.flatnonzero(is_pair))._merged_pairs()
                rows = Rows.joined([pairs, self.take(np.flatnonzero(~is_pair))])
            if (rows.user[1:] < rows.user[:-1]).any():
                rows = rows.take(np.argsort(rows.user, kind="stable"))
            choices = ChoiceRows(rows.size, rows.share, int(rows.size.max()))
        row_start = starts_of(np.bincount(rows.user, minlength=n_users))
        flat = rows.items.astype(np.uint32).ravel(), np.ascontiguousarray(rows.mass).ravel()
        data = arranged(row_start, *flat, n_items, (True, True, False))
        if choices is not None:
            pair_stop = row_start[:-1] + np.bincount(rows.user[rows.share == 0], minlength=n_users)
            data = Comparisons(data.layout._replace(pair_stop=pair_stop), n_items, choices)
        return data.with_covariates(rows.delta)


def observations(table: Table, covariates: Covariates, dtype: Any) -> Comparisons:
    """Arrange a table whose rows all carry evidence."""
    if table.answer is not None or table.delta is not None:
        return Rows.of(table, covariates, dtype).by_user(len(table.users), len(table.items))
    # The same for plain pairs, in a third of the memory and a tenth of the time.
    data = group_by_user(table, dtype, ordered=covariates.position)
    return data.with_covariates(covariates.scaled(None, 1, data.n_rows, dtype))


def softness(table: Table) -> float:
    """The mean of ``y (1 - y)`` that is ties and soft votes, and not disagreement between votes.

    A fraction under a weight above 1 is a share of counted votes, unless all fractions are ties.
    """
    if (outcome := table.outcome) is None:
        return 0.0
    variance = outcome * (1 - outcome)
    if table.weight is not None and (variance * (variance - 0.25)).any():
        variance *= table.weight <= 1
    return float(np.average(variance, weights=table.weight))
