"""A set of fitted users, with all that is kept of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._data.comparisons import Comparisons, starts_of
from .._data.observations import Rows
from .._data.vocabulary import Vocabulary
from .._data.weights import Weighed
from .._solvers.posterior import Tastes

# The member of a cell whose item the model does not know.
UNSEEN = np.iinfo(np.uint32).max
Columns = TypeVar("Columns", bound=tuple)


def stretches(starts: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the picked stretches end to end. Return their new starts, and their old positions."""
    sizes = starts[picks + 1] - starts[picks]
    new_starts = starts_of(sizes)
    return new_starts, np.repeat(starts[picks] - new_starts[:-1], sizes) + np.arange(new_starts[-1])


def _taken(columns: Any, picks: np.ndarray) -> Any:
    return type(columns)(*(column.take(picks, axis=0) for column in columns))


def _joined(parts: Sequence[Any]) -> Any:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Ragged(Generic[Columns]):
    """Columns in which each user has a stretch of entries."""

    start: np.ndarray  # (n_users + 1,)
    columns: Columns

    @classmethod
    def joined(cls, parts: Sequence["Ragged[Columns]"]) -> "Ragged[Columns]":
        start = starts_of(np.concatenate([np.diff(part.start) for part in parts]))
        return cls(start, _joined([part.columns for part in parts]))

    def take(self, users: np.ndarray) -> "Ragged[Columns]":
        start, entries = stretches(self.start, users)
        return Ragged(start, _taken(self.columns, entries))

    def emptied(self, n_users: int) -> "Ragged[Columns]":
        """The same columns, with no entries for any of `n_users`."""
        return Ragged(np.zeros(n_users + 1, np.int64), _taken(self.columns, np.zeros(0, np.intp)))

    def owners(self) -> np.ndarray:
        """The user of each entry."""
        return np.repeat(np.arange(len(self.start) - 1, dtype=np.int32), np.diff(self.start))


class People(NamedTuple):
    """A row for each user. The first three are as in `Tastes`."""

    mean: np.ndarray
    variance: np.ndarray
    prior_offset: np.ndarray
    weight: np.ndarray  # of all the user's rows, in votes
    tallies: np.ndarray  # these three are as in `Weighed`. A level of 0 is not known.
    level: np.ndarray
    n_people: np.ndarray

    @classmethod
    def unweighed(
        cls, mean: np.ndarray, variance: np.ndarray, prior_offset: np.ndarray, weight: np.ndarray
    ) -> "People":
        """Users whose rows had no weights."""
        others, ones = (weight - 1).clip(0), np.ones(len(weight))
        tallies = np.column_stack([weight - others, others, others])
        return cls(mean, variance, prior_offset, weight, tallies, ones, ones)


class Cells(NamedTuple):
    """Each user's items in ascending order, then any unseen ones, then the covariates."""

    member: np.ndarray
    shown: np.ndarray  # False for an item that was only ever a sampled loser
    quirk: np.ndarray  # these three are as in `CellBeliefs`
    precision: np.ndarray
    fit_variance: np.ndarray


class History(NamedTuple):
    """Each user's rows as in `Rows`, but with places among the user's cells for items."""

    pairs: np.ndarray
    mass: np.ndarray
    delta: np.ndarray
    size: np.ndarray
    share: np.ndarray


class Triangle(NamedTuple):
    values: np.ndarray  # as in `Tastes.covariance`


@dataclass(frozen=True, eq=False)
class Users:
    """Users' ids, beliefs and evidence. A user without cells or history is known by taste alone."""

    vocabulary: Vocabulary
    people: People
    cells: Ragged[Cells]
    history: Ragged[History]  # empty under one global ranking, which has no use for it
    covariance: Ragged[Triangle]

    @classmethod
    def of(
        cls,
        ids: Vocabulary,
        tastes: Tastes,
        data: Comparisons,
        shown: np.ndarray,
        personal: bool,
        weighed: Weighed,
    ) -> "Users":
        """The solver's users under their ids. It shares the arrays of `data`."""
        layout, dtype = data.layout, data.dtype
        # Fresh zeros take no memory until they are written to.
        beliefs = tastes.cells or [np.zeros(data.n_cells, dtype)] * 3
        choices = data.choices or (np.zeros(data.n_rows, np.int32), np.zeros(data.n_rows, dtype))
        rows = layout.pairs.reshape(-1, 2), layout.mass.reshape(-1, 2), layout.delta, *choices[:2]
        history = Ragged(layout.row_start, History(*rows))
        covariance = Ragged(np.zeros(len(ids) + 1, np.int64), Triangle(np.zeros(0, dtype)))
        if tastes.covariance_start is not None and tastes.covariance is not None:
            covariance = Ragged(tastes.covariance_start, Triangle(tastes.covariance))
        return cls(
            ids,
            People(
                tastes.mean, tastes.variance, tastes.prior_offset, data.user_weight, *weighed[1:]
            ),
            Ragged(layout.cell_start, Cells(layout.cell_item, shown, *beliefs)),
            history if personal else history.emptied(len(ids)),
            covariance,
        )

    @classmethod
    def merged(cls, parts: Sequence["Users"]) -> "Users":
        """All the users of `parts`. Where several hold a user, the last one counts."""
        if len(parts) == 1:
            return parts[0]
        vocabulary = Vocabulary.union(*(part.vocabulary.ids for part in parts))
        picks, offset = np.empty(len(vocabulary), dtype=np.int64), 0
        for part in parts:
            picks[vocabulary.find(part.vocabulary.ids)] = offset + np.arange(len(part))
            offset += len(part)
        whole = cls(
            vocabulary,
            _joined([part.people for part in parts]),
            Ragged.joined([part.cells for part in parts]),
            Ragged.joined([part.history for part in parts]),
            Ragged.joined([part.covariance for part in parts]),
        )
        return whole if np.array_equal(picks, np.arange(offset)) else whole.take(picks, vocabulary)

    def __len__(self) -> int:
        return len(self.people.weight)

    def take(self, picks: np.ndarray, vocabulary: Vocabulary | None = None) -> "Users":
        """The users at these codes, which must ascend unless they are given new ids."""
        if vocabulary is None:
            vocabulary = Vocabulary(self.vocabulary.ids[picks])
        ragged = self.cells.take(picks), self.history.take(picks), self.covariance.take(picks)
        return Users(vocabulary, _taken(self.people, picks), *ragged)

    def others(self, vocabulary: Vocabulary, people: People) -> "Users":
        """Users of the same model who are known by their tastes alone."""
        n = len(vocabulary)
        empty = self.cells.emptied(n), self.history.emptied(n), self.covariance.emptied(n)
        return Users(vocabulary, people, *empty)

    def without_cells(self) -> "Users":
        """The same users with nothing kept of their comparisons."""
        people = self.people._replace(weight=np.zeros(len(self)), tallies=np.zeros((len(self), 3)))
        return self.others(self.vocabulary, people)

    def recoded(self, codes: np.ndarray) -> "Users":
        """The same users after the members have moved to `codes`, in the same order."""
        cells = self.cells.columns
        member = np.append(codes, UNSEEN).astype(np.uint32).take(cells.member, mode="clip")
        return replace(self, cells=Ragged(self.cells.start, cells._replace(member=member)))

    def rows(self) -> Rows:
        """The history, with cells for items, numbered across all users."""
        user, history = self.history.owners(), self.history.columns
        return Rows(user, history.pairs + self.cells.start[user, None], *history[1:])
