"""The one type for comparisons, from the reading of ``X`` to their layout for kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._tables.vocabulary import Vocabulary

# What a column that is None holds in every row.
_DEFAULTS = {
    "outcome": np.float64(1),
    "weight": np.float64(1),
    "size": np.int32(0),
    "share": np.float32(0),
    "side": np.int8(1),
}


@dataclass(frozen=True)
class Rows:
    """Checked comparisons, with codes for ids.

    `answers.with_choices` puts the rows of each choice together, with the winner first. The choice
    has the log-likelihood ``-weight * log(1 + Σ share * exp(-margin))``, summed over those rows.
    """

    users: Vocabulary
    items: Vocabulary
    user: np.ndarray
    first: np.ndarray
    second: np.ndarray
    outcome: np.ndarray | None = None
    weight: np.ndarray | None = None
    answer: np.ndarray | None = None  # int64; a user's rows with one value are one answer
    sampled: np.ndarray | None = None  # bool: the loser was drawn at random, and so not seen
    user_count: np.ndarray | None = None  # how many identical respondents the row's user is
    delta: np.ndarray | None = None  # (n_rows, n_covariates): the first item's less the second's
    covariates: tuple[str, ...] = ()  # the names of the columns of `delta`
    group: np.ndarray | None = None  # from 0; rows with one value are held out together
    number: np.ndarray | None = None  # each row's place in X, if answers may have to be blamed
    size: np.ndarray | None = None  # the number of rows in the choice that begins here
    share: np.ndarray | None = None  # 1/2 for a tied loser, 2 for two equal offers, 0 in a pair
    side: np.ndarray | None = None  # 1 if the first item was shown first, and otherwise -1

    def __len__(self) -> int:
        return len(self.user)

    def columns(self) -> dict[str, Any]:
        """The fields that have an entry for each row."""
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}

    def filled(self, name: str) -> np.ndarray:
        """A column, even if it is None."""
        column = getattr(self, name)
        return np.full(len(self), _DEFAULTS[name]) if column is None else column

    def take(self, rows: np.ndarray) -> Rows:
        """The rows picked by indices or a mask, under the same codes."""
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
        return replace(self, **{name: part.take(rows, 0) for name, part in self.columns().items()})

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        """Rows under one set of codes. A column that some lack is filled in, or else dropped."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name in {name for part in parts for name in part.columns()}:
            is_kept = name in _DEFAULTS or all(getattr(part, name) is not None for part in parts)
            columns[name] = np.concatenate([p.filled(name) for p in parts]) if is_kept else None
        return replace(parts[0], **columns)

    def recoded(self, users: Vocabulary, items: Vocabulary) -> Rows:
        """The same rows under other codes, with -1 for ids that these vocabularies lack."""
        user, item = users.find(self.users.ids).take(self.user), items.find(self.items.ids)
        first, second = item.take(self.first), item.take(self.second)
        return replace(self, users=users, items=items, user=user, first=first, second=second)

    def compacted(self) -> Rows:
        """The same rows, without the ids that none of them uses."""
        has_user, has_item = np.zeros(len(self.users), bool), np.zeros(len(self.items), bool)
        has_user[self.user] = has_item[self.first] = has_item[self.second] = True
        users, items = Vocabulary(self.users.ids[has_user]), Vocabulary(self.items.ids[has_item])
        return self.recoded(users, items)

    def pooled(self) -> Rows:
        """The same rows as one user's. One global ranking needs no more, and far more merge."""
        return replace(self, users=Vocabulary(np.zeros(1, np.int64)), user=np.zeros_like(self.user))

    def with_sampled(self, sampled: bool | None) -> Rows:
        """The same rows with all losers sampled, or none. None leaves it to the column."""
        if sampled is None:
            return self
        return replace(self, sampled=np.ones(len(self), bool) if sampled else None)

    def counted(self) -> Rows:
        """The same rows, each with the weight of all the people that its user stands for."""
        if self.user_count is None:
            return self
        weight = self.user_count * (1 if self.weight is None else self.weight)
        return replace(self, weight=weight, user_count=None)

    def has_evidence(self) -> np.ndarray:
        """Which rows have weight, and compare two offers that differ or share in an answer."""
        useful = self.first != self.second
        if self.delta is not None:
            useful |= self.answer is not None or self.delta.any(axis=1)
        return useful if self.weight is None else useful & (self.weight > 0)

    def numbered(self) -> Rows:
        """The same rows, which keep their numbers when they move, if they have answers to check."""
        if self.answer is None or self.number is not None:
            return self
        return replace(self, number=np.arange(len(self)))

    def evidence(self) -> Rows:
        """Leave out the rows without evidence, ids and all."""
        useful = self.has_evidence()
        return self if useful.all() else self.numbered().take(useful).compacted()

    def sides_that_won(self) -> np.ndarray:
        """Whether the first item ever won, and whether the second did."""
        outcome = np.ones(min(len(self), 1)) if self.outcome is None else self.outcome
        return np.array([(outcome > 0.5).any(), (outcome < 0.5).any()])

    def shown_sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The user and the item of each side of a row that is not a sampled loser."""
        user, item = np.tile(self.user, 2), np.concatenate([self.first, self.second])
        if self.sampled is None:
            return user, item
        won = self.filled("outcome")
        shown = np.concatenate([won > 0, won < 1]) | np.tile(~self.sampled, 2)
        return user[shown], item[shown]


def require_evidence(n_rows: int) -> None:
    if not n_rows:
        raise ValueError(
            "X holds no evidence: every row has a weight of zero or compares an item with itself."
        )


def require_both_sides(won: np.ndarray) -> None:
    if won[0] != won[1]:
        raise ValueError(
            f"fit_position_bias=True, but the {'first' if won[0] else 'second'} item won every "
            "decided row. Pass the items in the order shown, with the outcome in y."
        )
