"""From a table to what the default solver reads: pairs and choices, with covariates, by user."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._engine.lazy import cached_property
from .._engine.threads import serial_blas
from .answers import Choices, split_answers
from .comparisons import Comparisons, arranged, group_by_user, starts_of
from .grouping import ChoiceRows
from .schema import DELTA
from .table import Table

# Rows at a time, so that temporaries stay in the cache.
_BLOCK = 1 << 14
# Correlated covariates are stretched until no mix of them has less than this share of the variance
# that each has alone, but by no more than a factor of 10, which could only blow up rounding errors.
_LEAST_VARIANCE, _MOST_STRETCH = 0.5, 10.0


def _whitening(gram: np.ndarray) -> np.ndarray:
    """The symmetric change of covariates that stretches their nearly collinear mixes."""
    size = np.sqrt(np.diag(gram))
    size = np.where(size > 0, size, 1)
    correlation = gram / size / size[:, None]
    np.fill_diagonal(correlation, 1)
    if not np.isfinite(correlation).all():
        return np.eye(len(gram))
    values, turn = np.linalg.eigh(correlation)
    stretch = np.sqrt(_LEAST_VARIANCE / np.maximum(values, 1e-30)).clip(1, _MOST_STRETCH)
    return np.eye(len(gram)) + (turn * (stretch - 1) @ turn.T) * size / size[:, None]


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of `Table.delta`, and then the position if its bias is fitted.

    The solver sees ``delta @ transform``, in which neither units nor collinearity matter. So
    ``transform @ coefficients`` are in the columns' own units.
    """

    names: tuple[str, ...] = ()
    own_transform: np.ndarray = field(default_factory=lambda: np.eye(0))  # of the named ones
    position: bool = False

    @staticmethod
    def sums(table: Table) -> np.ndarray:
        """What `of` needs to know of a table. Those of its shards can be added."""
        if table.delta is None:
            return np.zeros((2, 0))
        weight = np.ones(len(table)) if table.weight is None else table.weight
        sums = np.zeros((2 + len(table.covariates), len(table.covariates)))
        with np.errstate(over="ignore", invalid="ignore"), serial_blas():
            for start in range(0, len(table), _BLOCK):
                delta, part = table.delta[start : start + _BLOCK], weight[start : start + _BLOCK]
                sums += np.vstack(
                    [part @ np.abs(delta), part @ (delta != 0), delta.T * part @ delta]
                )
        return sums

    @classmethod
    def of(cls, names: tuple[str, ...], sums: np.ndarray, position: bool) -> "Covariates":
        """A column's unit is its mean size where it is not zero."""
        units = np.divide(sums[0], sums[1], out=np.ones(len(names)), where=sums[0] > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            whitening = _whitening(sums[2:] / units / units[:, None])
        return cls(names, whitening / units[:, None], position)

    def __len__(self) -> int:
        return len(self.names) + self.position

    @cached_property
    def transform(self) -> np.ndarray:
        transform = np.eye(len(self))
        transform[: len(self.names), : len(self.names)] = self.own_transform
        return transform

    @property
    def labels(self) -> list[str]:
        """The names by which messages call them."""
        return [DELTA + name for name in self.names] + ["the position"] * self.position

    def scaled(self, delta: np.ndarray | None, side: Any, n_rows: int, dtype: Any) -> np.ndarray:
        """Covariates as the solver sees them. `side` is 1 where the first item was shown first."""
        values = np.zeros((n_rows, len(self)), dtype)
        for start in range(0, n_rows if self.names and delta is not None else 0, _BLOCK):
            block = delta[start : start + _BLOCK]  # type: ignore[index]
            # Unlike BLAS, this rounds equal rows alike wherever they are, so they still merge.
            mixed = np.einsum("tk,kj->tj", block, self.own_transform)
            values[start : start + _BLOCK, : len(self.names)] = mixed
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

    Under a weight of many votes, a fraction is taken for their share.
    """
    if table.outcome is None:
        return 0.0
    weight = np.ones(len(table)) if table.weight is None else table.weight
    return float((weight.clip(max=1) * table.outcome * (1 - table.outcome)).sum() / weight.sum())
