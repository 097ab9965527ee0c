"""The other half of a fitted model: what is known of each user, and the rows that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._engine.stretches import owners, starts_of, stretches
from .._observations.layout import Layout
from .._observations.rows import Rows
from .._observations.weights import Weighed
from .._tables.vocabulary import Vocabulary

# The member of a cell whose item the model does not know.
UNSEEN = np.iinfo(np.uint32).max
# The arrays in which each user has a stretch of entries, under the array of their starts. All
# others have one entry for each user.
_STRETCHES = {
    "cell_start": ("member", "shown", "quirk", "precision", "fit_variance"),
    "row_start": ("pairs", "mass", "delta", "size", "share"),
    "covariance_start": ("covariance",),
}


@dataclass(frozen=True, eq=False)
class Users:
    """Users' ids, beliefs and evidence. A user without cells or rows is known by taste alone."""

    vocabulary: Vocabulary
    mean: np.ndarray  # (n_users, rank + 1): the slope on the shared score, then the components
    variance: np.ndarray
    prior_offset: np.ndarray  # what features add to the prior's mean
    weight: np.ndarray  # of all the user's rows, in votes
    tallies: np.ndarray  # these three are as in `Weighed`. A level of 0 is not known.
    level: np.ndarray
    n_people: np.ndarray

    # Each user's items in ascending order, then any unseen ones, then the covariates.
    cell_start: np.ndarray
    member: np.ndarray
    shown: np.ndarray  # False for an item that was only ever a sampled loser
    quirk: np.ndarray  # its mean
    precision: np.ndarray  # of the evidence on the utility
    fit_variance: np.ndarray  # of the part of the utility that the taste explains

    # The rows as `Layout` has them. The default solver keeps none for one global ranking.
    row_start: np.ndarray
    pairs: np.ndarray  # (n_rows, 2)
    mass: np.ndarray  # (n_rows, 2)
    delta: np.ndarray
    size: np.ndarray
    share: np.ndarray

    # For each user with joint cells, the lower triangle of the covariance of the taste and then the
    # cells' utilities, row by row.
    covariance_start: np.ndarray
    covariance: np.ndarray

    @classmethod
    def by_taste(cls, ids: Vocabulary, mean: np.ndarray, n_covariates: int, **known: Any) -> Users:
        """Users with exactly these tastes, and nothing else but the fields that are `known`."""
        n, real = len(mean), mean.dtype
        none, nowhere = np.zeros(0, real), np.zeros(n + 1, np.int64)
        # Fresh zeros take no memory until they are written to.
        tastes = mean, np.zeros(mean.shape, real), np.zeros(mean.shape, real)
        weights = np.zeros(n), np.zeros((n, 3)), np.ones(n), np.ones(n)
        cells = nowhere, np.zeros(0, np.uint32), np.zeros(0, bool), none, none, none
        rows = np.zeros((0, 2), np.uint32), none.reshape(0, 2), none.reshape(0, n_covariates)
        history = nowhere, *rows, np.zeros(0, np.int32), none
        return replace(cls(ids, *tastes, *weights, *cells, *history, nowhere, none), **known)

    @classmethod
    def of(
        cls, ids: Vocabulary, layout: Layout, shown: np.ndarray, weighed: Weighed, keep_rows: bool
    ) -> Users:
        """Users who follow the shared score, with their evidence. It shares `layout`'s arrays."""
        real, n_rows = layout.dtype, layout.n_rows
        known = {"weight": layout.user_weight(), "tallies": weighed.tallies, "level": weighed.level}
        known.update(n_people=weighed.n_people, shown=shown)
        known.update(cell_start=layout.cell_start, member=layout.cell_item)
        known.update(dict.fromkeys(_STRETCHES["cell_start"][2:], np.zeros(len(shown), real)))
        if keep_rows:
            size, share, *_ = layout.choices or (np.zeros(n_rows, np.int32), np.zeros(n_rows, real))
            known.update(row_start=layout.row_start, delta=layout.delta, size=size, share=share)
            known.update(pairs=layout.pairs.reshape(-1, 2), mass=layout.mass.reshape(-1, 2))
        return cls.by_taste(ids, np.ones((len(ids), 1), real), layout.n_covariates, **known)

    def __len__(self) -> int:
        return len(self.weight)

    def arrays(self) -> dict[str, np.ndarray]:
        """All of them, with sizes in place of starts, so that those of two sets can be joined."""
        arrays = {name: part for name, part in vars(self).items() if name != "vocabulary"}
        return arrays | {name: arrays[name][1:] - arrays[name][:-1] for name in _STRETCHES}

    @classmethod
    def from_arrays(cls, ids: Vocabulary, arrays: dict[str, np.ndarray]) -> Users:
        """The inverse of `arrays`."""
        return cls(ids, **arrays | {name: starts_of(arrays[name]) for name in _STRETCHES})

    @classmethod
    def merged(cls, parts: Sequence[Users]) -> Users:
        """All the users of `parts`. Where several hold a user, the last one counts."""
        if len(parts) == 1:
            return parts[0]
        ids = Vocabulary.union(*(part.vocabulary.ids for part in parts))
        picks, offset = np.empty(len(ids), dtype=np.int64), 0
        for part in parts:
            picks[ids.find(part.vocabulary.ids)] = offset + np.arange(len(part))
            offset += len(part)
        each = [part.arrays() for part in parts]
        whole = cls.from_arrays(ids, {k: np.concatenate([a[k] for a in each]) for k in each[0]})
        return whole if np.array_equal(picks, np.arange(offset)) else whole.take(picks, ids)

    def take(self, picks: np.ndarray, ids: Vocabulary | None = None) -> Users:
        """The users at these codes, which must ascend unless they are given new `ids`."""
        left, taken = dict(vars(self)), {}
        vocabulary = left.pop("vocabulary")
        for start, names in _STRETCHES.items():
            taken[start], entries = stretches(left.pop(start), picks)
            taken.update((name, left.pop(name).take(entries, 0)) for name in names)
        taken.update((name, part.take(picks, 0)) for name, part in left.items())
        return Users(Vocabulary(vocabulary.ids[picks]) if ids is None else ids, **taken)

    def with_tastes(self, mean: np.ndarray) -> Users:
        """The same users with exactly these tastes."""
        variance, offset = np.zeros((2, *mean.shape), mean.dtype)
        return replace(self, mean=mean, variance=variance, prior_offset=offset)

    def without_cells(self) -> Users:
        """The same users with nothing kept of their comparisons."""
        kept = {k: getattr(self, k) for k in ("variance", "prior_offset", "level", "n_people")}
        return Users.by_taste(self.vocabulary, self.mean, self.delta.shape[1], **kept)

    def recoded(self, codes: np.ndarray) -> Users:
        """The same users after the members have moved to `codes`, in the same order."""
        member = np.append(codes, UNSEEN).astype(np.uint32).take(self.member, mode="clip")
        return replace(self, member=member)

    def rows(self) -> Rows:
        """The history. Its items are the cells, numbered across all users."""
        user, weight = owners(self.row_start), self.mass.sum(axis=1, dtype=np.float64)
        first, second = (self.pairs + self.cell_start[user, None]).T
        won = self.mass[:, 0] / np.where(weight, weight, 1)
        cells = Vocabulary(np.arange(len(self.member)))
        rows = Rows(self.vocabulary, cells, user, first, second, won, weight)
        return replace(rows, delta=self.delta, size=self.size, share=self.share)
