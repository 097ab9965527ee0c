"""Holding out comparisons without leaking them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .comparisons import Comparisons
from .ids import Place, read_ids
from .table import Table
from .vocabulary import Vocabulary

_HELD_SHARE = 0.2


def _deal(owner: np.ndarray, n_folds: int, rng: np.random.Generator | None) -> np.ndarray:
    """Give each thing a fold, so that each owner's things are spread evenly over the folds."""
    order = np.arange(len(owner)) if rng is None else rng.permutation(len(owner))
    order = order[np.argsort(owner[order], kind="stable")]
    folds = np.empty(len(owner), dtype=np.int32)
    folds[order] = np.arange(len(owner)) % n_folds
    return folds


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Check a group id for each row, and number the groups from 0."""
    if groups is None:
        return None
    if np.ndim(groups) != 1 or len(groups) != n_rows:
        raise ValueError(
            f"groups must have one id for each of the {n_rows} rows, but its shape is "
            f"{np.shape(groups)}."
        )
    column = read_ids(groups, Place("groups"))
    return Vocabulary.of(column).encode(column)


def row_folds(
    user: np.ndarray, groups: np.ndarray | None, n_folds: int, rng: np.random.Generator | None
) -> np.ndarray:
    """The fold that tests each row, in shape (1, n_rows). A group counts for one of its users."""
    if groups is None:
        return _deal(user, n_folds, rng)[None]
    owner = np.empty(groups.max() + 1, dtype=user.dtype)
    owner[groups] = user
    return _deal(owner, n_folds, rng)[groups][None]


def item_folds(table: Table, n_folds: int, rng: np.random.Generator | None) -> np.ndarray:
    """The folds that test each row's two cells. Shape (2, n_rows)."""
    keys = table.user.astype(np.int64) * len(table.items) + np.stack([table.first, table.second])
    cells, positions = np.unique(keys, return_inverse=True)
    return _deal(cells // len(table.items), n_folds, rng)[positions]


def splits_of(folds: np.ndarray, n_folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of each fold."""
    for fold in range(n_folds):
        tested = (folds == fold).any(axis=0)
        if tested.all() or not tested.any():
            raise ValueError(f"X has too few rows, groups or items to fill {n_folds} folds.")
        yield np.flatnonzero(~tested), np.flatnonzero(tested)


def looks_derived(data: Comparisons) -> bool:
    """Whether the pairs seem to come from one ranking or one set of ratings for each user.

    Such pairs are redundant, yet never form a cycle, as independent votes soon would. Some of
    them then follow from the others, so that holding out rows would leak.
    """
    if 2 * data.n_rows < 1.5 * data.n_cells:
        return False
    cells, (wins, losses) = data.row_cells(), data.layout.mass.reshape(-1, 2).T
    decided = wins != losses
    winner, loser = np.concatenate(
        [cells[decided & (wins > 0)], cells[decided & (losses > 0), ::-1]]
    ).T
    graph = coo_array((np.ones(len(winner), bool), (winner, loser)), shape=(data.n_cells,) * 2)
    return connected_components(graph, connection="strong")[0] > 0.95 * data.n_cells


def hold_out(data: Comparisons, rng: np.random.Generator) -> tuple[Comparisons, Comparisons]:
    """Split the weights into a part to train on and a smaller part to test on."""
    mass = data.layout.mass.reshape(-1, 2).astype(np.float64)
    if looks_derived(data):
        # A row with one item held out is left unused: the other item would give its outcome away.
        out = (rng.random(data.n_cells) < 0.25)[data.row_cells()]
        kept, held = ~out.any(axis=1, keepdims=True), out.all(axis=1, keepdims=True)
        return data.with_mass(mass * kept), data.with_mass(mass * held)
    # A merged row stands for several votes, each held out or not by itself.
    single = mass.sum(axis=1, keepdims=True) < 1.001
    votes = np.maximum(np.ceil(mass), 1).astype(np.int64)
    share = rng.binomial(votes, _HELD_SHARE) / votes
    held = mass * np.where(single, share[:, :1], share)
    return data.with_mass(mass - held), data.with_mass(held)
