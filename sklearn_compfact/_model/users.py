"""A set of fitted users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._data.comparisons import Comparisons, starts_of
from .._data.vocabulary import Vocabulary
from .._kernels.predict import match_cells
from .._solvers.contract import Tastes


def stretches(starts: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the picked stretches end to end. Return their new starts, and their old positions."""
    sizes = starts[picks + 1] - starts[picks]
    new_starts = starts_of(sizes)
    return new_starts, np.repeat(starts[picks] - new_starts[:-1], sizes) + np.arange(new_starts[-1])


@dataclass(frozen=True, eq=False)
class Users:
    """Users' ids, tastes and seen items.

    `cell_item` is empty if the seen items were left out, and `tastes.cells` is empty if nothing
    is known about them but that they were seen.
    """

    vocabulary: Vocabulary
    tastes: Tastes
    cell_start: np.ndarray
    cell_item: np.ndarray
    weight: np.ndarray  # the total weight of each user's comparisons

    @classmethod
    def of(cls, vocabulary: Vocabulary, tastes: Tastes, data: Comparisons) -> "Users":
        layout = data.layout
        return cls(vocabulary, tastes, layout.cell_start, layout.cell_item, data.user_weight)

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
        tastes = Tastes(
            np.concatenate([part.tastes.mean for part in parts]),
            np.concatenate([part.tastes.variance for part in parts]),
            np.concatenate([part.tastes.cells for part in parts], axis=1),
        )
        sizes = np.concatenate([np.diff(part.cell_start) for part in parts])
        cell_item = np.concatenate([part.cell_item for part in parts])
        weight = np.concatenate([part.weight for part in parts])
        return cls(vocabulary, tastes, starts_of(sizes), cell_item, weight).take(picks, vocabulary)

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def has_cells(self) -> bool:
        return self.tastes.cells.shape[1] > 0

    def take(self, picks: np.ndarray, vocabulary: Vocabulary | None = None) -> "Users":
        """The users at these codes, which must ascend unless they are given new ids."""
        cell_start, cells = stretches(self.cell_start, picks)
        mean, variance, state = self.tastes.mean, self.tastes.variance, self.tastes.cells
        tastes = Tastes(
            mean[picks], variance[picks], state.take(cells, 1) if self.has_cells else state
        )
        if vocabulary is None:
            vocabulary = Vocabulary(self.vocabulary.ids[picks])
        return Users(vocabulary, tastes, cell_start, self.cell_item[cells], self.weight[picks])

    def without_cells(self) -> "Users":
        """The same users with nothing kept of the items that they saw."""
        tastes = replace(self.tastes, cells=np.zeros((3, 0), self.tastes.mean.dtype))
        cell_start, cell_item = np.zeros_like(self.cell_start), np.zeros(0, np.uint32)
        return replace(self, tastes=tastes, cell_start=cell_start, cell_item=cell_item)

    def cell_user(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.cell_start))

    def cells_at(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The state of these cells, and zeros for those not seen. Shape (3, n)."""
        if not self.has_cells:
            return np.zeros((3, len(user)), self.tastes.mean.dtype)
        cells = match_cells(self.cell_start, self.cell_item, user, item)
        return self.tastes.cells.take(cells, axis=1) * (cells >= 0)
