"""A set of fitted users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from .._data.comparisons import starts_of
from .._data.vocabulary import Vocabulary
from .._solvers.contract import Tastes
from .predict import match_cells


def stretches(starts: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the picked stretches end to end. Return their new starts, and their old positions."""
    sizes = starts[picks + 1] - starts[picks]
    new_starts = starts_of(sizes)
    return new_starts, np.repeat(starts[picks] - new_starts[:-1], sizes) + np.arange(new_starts[-1])


@dataclass(frozen=True, eq=False)
class Users:
    """Users' ids, tastes and cells.

    `cell_item` is empty if the cells were left out, and `tastes.cells` is empty if nothing is
    known about them but their items.
    """

    vocabulary: Vocabulary
    tastes: Tastes
    weight: np.ndarray  # the total weight of each user's comparisons
    cell_start: np.ndarray
    cell_item: np.ndarray
    results: np.ndarray  # (n_cells, 2): wins and losses; both 0 if the user never saw the item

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

        def joined(name: str, axis: int = 0) -> np.ndarray:
            return np.concatenate(list(map(attrgetter(name), parts)), axis=axis)

        tastes = Tastes(joined("tastes.mean"), joined("tastes.variance"), joined("tastes.cells", 1))
        starts = starts_of(np.concatenate([np.diff(part.cell_start) for part in parts]))
        whole = cls(
            vocabulary, tastes, joined("weight"), starts, joined("cell_item"), joined("results")
        )
        return whole if np.array_equal(picks, np.arange(offset)) else whole.take(picks, vocabulary)

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def has_cells(self) -> bool:
        return self.tastes.cells.shape[1] > 0

    def shown(self) -> np.ndarray:
        """Whether each cell's user saw its item, which a sampled loser's has not."""
        return self.results.view(np.uint16)[:, 0] > 0

    def take(self, picks: np.ndarray, vocabulary: Vocabulary | None = None) -> "Users":
        """The users at these codes, which must ascend unless they are given new ids."""
        cell_start, cells = stretches(self.cell_start, picks)
        state = self.tastes.cells.take(cells, axis=1) if self.has_cells else self.tastes.cells
        tastes = Tastes(self.tastes.mean[picks], self.tastes.variance[picks], state)
        if vocabulary is None:
            vocabulary = Vocabulary(self.vocabulary.ids[picks])
        kept = cell_start, self.cell_item[cells], self.results[cells]
        return Users(vocabulary, tastes, self.weight[picks], *kept)

    def without_cells(self) -> "Users":
        """The same users with nothing kept of the items that they saw."""
        tastes = replace(self.tastes, cells=np.zeros((3, 0), self.tastes.mean.dtype))
        none = np.zeros_like(self.cell_start), np.zeros(0, np.uint32), np.zeros((0, 2), np.uint8)
        return Users(self.vocabulary, tastes, np.zeros_like(self.weight), *none)

    def cell_user(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.cell_start))

    def cells_at(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The state of these cells, and zeros for those not seen. Shape (3, n)."""
        if not self.has_cells:
            return np.zeros((3, len(user)), self.tastes.mean.dtype)
        cells = match_cells(self.cell_start, self.cell_item, user, item)
        return self.tastes.cells.take(cells, axis=1) * (cells >= 0)
