"""Which votes are independent of each other."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._data.folds import read_groups
from ._votes import Votes


class Clusters(NamedTuple):
    """A way to group the rows. A cluster with several `copies` stands for as many like it."""

    label: np.ndarray | None  # for each row; None if each row is a cluster
    copies: np.ndarray
    sign: int = 1  # -1 for the overlap of two ways, which both of them count


def _columns(groups: Any) -> list[Any]:
    if hasattr(groups, "iloc") and groups.ndim == 2:
        return [groups.iloc[:, k] for k in range(groups.shape[1])]
    if nw.dependencies.is_into_dataframe(groups):
        return [c.to_native() for c in nw.from_native(groups, eager_only=True).iter_columns()]
    if isinstance(groups, list | tuple):
        groups = np.array(groups, dtype=object)  # Keeps integers apart from strings.
    if isinstance(groups, np.ndarray) and groups.dtype.names:
        return [groups[name] for name in groups.dtype.names]
    return list(np.asarray(groups).T) if np.ndim(groups) == 2 else [groups]


def _single_votes(votes: Votes, label: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which groups are one vote, or the two halves of a tie that ``binary=True`` split."""
    table = votes.table.take(np.arange(len(votes.table))[votes.vote_row])
    won = 1 if table.outcome is None else 2 * table.outcome - 1
    gap = won * (table.first - table.second) * votes.vote_count
    undone = (np.bincount(label, gap) == 0) & (np.bincount(label, np.abs(gap)) > 0)
    return (size == 1) | ((size == 2) & undone)


def _by_vote(votes: Votes) -> Clusters:
    """All votes are independent."""
    return Clusters(None if isinstance(votes.vote, slice) else votes.vote, votes.vote_count)


def _clusters(votes: Votes, label: np.ndarray, overlap: bool = False) -> Clusters:
    """From a label for each vote."""
    size = np.bincount(label)
    if np.count_nonzero(size) < 2:
        raise ValueError("groups has only one group. Intervals need at least two.")
    if size.max() == 1 and not overlap:
        return _by_vote(votes)
    copies = np.ones(len(size))
    if votes.vote_count.max() > 1:
        user, one = votes.table.user[votes.vote_row], np.zeros(len(size), np.intp)
        one[label] = np.arange(len(label))
        shared = np.bincount(label, user != user[one][label]) > 0
        copies = np.where(shared, 1, votes.n_people[user[one]])
        if not overlap:  # As far as the groups only number the rows, a count stays a count.
            single = _single_votes(votes, label, size)
            copies *= (votes.vote_count[one] / copies) ** (single * single[size > 0].mean())
    return Clusters(label[votes.vote], copies)


def read_clusters(votes: Votes, groups: Any) -> list[Clusters]:
    """One way to cluster, or two and their overlap."""
    table = votes.table
    if groups is None:
        if len(table.users) == 1:
            return [_by_vote(votes)]
        return [Clusters(votes.user, votes.n_people)]
    columns = _columns(groups)
    if len(columns) not in (1, 2):
        raise ValueError(
            f"groups must have one id for each of the {votes.n_given} rows, in one or two columns, "
            f"but it has {len(columns)} columns."
        )
    codes: list[Any] = [read_groups(column, votes.n_given) for column in columns]
    labels = [code[votes.kept][votes.vote_row] for code in codes]
    ways = [_clusters(votes, label) for label in labels]
    if len(labels) == 2:
        both = labels[0].astype(np.int64) * (int(labels[1].max()) + 1) + labels[1]
        cells, overlap = np.unique(both, return_inverse=True)
        for way, label in zip(ways, labels[::-1], strict=True):
            if len(cells) == np.count_nonzero(np.bincount(label)):
                return [way]  # The other way lies within this one, and adds nothing.
        ways.append(_clusters(votes, overlap, overlap=True)._replace(sign=-1))
    return ways
