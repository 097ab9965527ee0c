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


def _are_single_votes(votes: Votes, label: np.ndarray, size: np.ndarray) -> bool:
    """Whether each group is one vote, or the two halves of a tie that ``binary=True`` split."""
    if size.max() != 2:
        return bool(size.max() == 1)
    halves = np.flatnonzero(size[label] == 2)
    halves = halves[np.argsort(label[halves], kind="stable")]
    table = votes.table.take(np.arange(len(votes.table))[votes.vote_row][halves])
    if table.outcome is None or table.weight is None:
        return False
    winner, loser = (
        np.where(table.outcome, table.first, table.second),
        np.where(table.outcome, table.second, table.first),
    )
    return bool(
        np.isin(table.outcome, (0, 1)).all()
        and (table.user[::2] == table.user[1::2]).all()
        and (winner[::2] == loser[1::2]).all()
        and (loser[::2] == winner[1::2]).all()
        and (table.weight[::2] == table.weight[1::2]).all()
    )


def _clusters(votes: Votes, label: np.ndarray | None, by_user: bool = False) -> Clusters:
    """From a label for each vote. None means that votes are independent."""
    if label is not None:
        size = np.bincount(label)
        if np.count_nonzero(size) < 2:
            raise ValueError("groups has only one group. Intervals need at least two.")
        if by_user or not _are_single_votes(votes, label, size):
            copies = np.ones(len(size))
            if votes.people is not None:
                user, owner = votes.table.user[votes.vote_row], np.zeros(len(size), np.int64)
                owner[label] = user
                shared = np.bincount(label, user != owner[label]) > 0
                copies = np.where(shared, 1, votes.people[owner])
            return Clusters(label[votes.vote], copies)
    return Clusters(None if isinstance(votes.vote, slice) else votes.vote, votes.vote_count)


def read_clusters(votes: Votes, groups: Any) -> list[Clusters]:
    """One way to cluster, or two and their overlap."""
    table = votes.table
    if groups is None:
        known = len(table.users) > 1
        return [_clusters(votes, table.user[votes.vote_row] if known else None, by_user=True)]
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
        ways.append(_clusters(votes, overlap, by_user=True)._replace(sign=-1))
    return ways
