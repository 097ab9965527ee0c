"""Which votes are independent of each other."""

from typing import NamedTuple

import numpy as np

from ..._tables.hashing import number_pairs
from .votes import Votes


class Clusters(NamedTuple):
    """A way to group the rows. A cluster with several `copies` stands for as many like it."""

    label: np.ndarray | None  # for each row; None if each row is a cluster
    copies: np.ndarray
    sign: int = 1  # -1 for the overlap of two ways, which both of them count


def _single_votes(votes: Votes, label: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which groups are one vote, or the two halves of a tie that ``binary=True`` split."""
    heads = votes.heads
    gap = (2 * heads.filled("outcome") - 1) * (heads.first - heads.second) * votes.vote_count
    undone = (np.bincount(label, gap) == 0) & (np.bincount(label, np.abs(gap)) > 0)
    return (size == 1) | ((size == 2) & undone)


def _by_vote(votes: Votes) -> Clusters:
    """All votes are independent."""
    return Clusters(votes.rows.answer, votes.vote_count)


def _clusters(votes: Votes, label: np.ndarray, overlap: bool = False) -> Clusters:
    """From a label for each vote."""
    size = np.bincount(label)
    if np.count_nonzero(size) < 2:
        raise ValueError("groups has only one group. Intervals need at least two.")
    if size.max() == 1 and not overlap:
        return _by_vote(votes)
    copies = np.ones(len(size))
    if votes.vote_count.max() > 1:
        user, one = votes.heads.user, np.zeros(len(size), np.intp)
        one[label] = np.arange(len(label))
        shared = np.bincount(label, user != user[one][label]) > 0
        copies = np.where(shared, 1, votes.n_people[user[one]])
        if not overlap:  # As far as the groups only number the rows, a count stays a count.
            single = _single_votes(votes, label, size)
            copies *= (votes.vote_count[one] / copies) ** (single * single[size > 0].mean())
    return Clusters(votes.per_row(label), copies)


def clusters_of(votes: Votes) -> list[Clusters]:
    """One way to cluster, or two and their overlap."""
    if votes.heads.group is None:
        has_users = len(votes.n_people) > 1
        return [Clusters(votes.rows.user, votes.n_people) if has_users else _by_vote(votes)]
    labels = list(votes.heads.group.T)
    ways = [_clusters(votes, label) for label in labels]
    if len(labels) == 2:
        overlap = number_pairs(*labels)
        for way, label in zip(ways, labels[::-1], strict=True):
            if overlap.max() + 1 == np.count_nonzero(np.bincount(label)):
                return [way]  # The other way lies within this one, and adds nothing.
        ways.append(_clusters(votes, overlap, overlap=True)._replace(sign=-1))
    return ways
