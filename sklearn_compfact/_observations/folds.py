"""Holding out comparisons without leaking them.

A *unit* is a set of rows that answers and groups tie together. Its rows give each other away, so
it is held out whole. A *cell* is one user's opinion of one item.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._tables.hashing import number_pairs
from .answers import answer_numbers
from .grouping import lay_out_pairs
from .layout import Layout
from .rows import Rows

_HELD_SHARE = 0.2
# A pair is tested only if both its items are held out, which leaves 1/16 of the pairs to test.
_HELD_ITEMS = 0.25
# A newcomer is tested on two of this many parts of their items, and learned from the rest. More
# parts come closer to what the final fit knows of a user, at a cost that grows with their square.
_PARTS = 6
# Votes whose margins have an SD of 4 reach the first, and ratings with one pair in 80 reversed the
# second.
_CONSISTENCE = 0.85, 0.95
# Entries to visit, which takes about 0.1 s; and triangles enough that one circle decides nothing.
_TRIANGLE_WORK, _ASSUMED_TRIANGLES = 10_000_000, 50


def _deal(owner: np.ndarray, n_folds: int, rng: np.random.Generator | None) -> np.ndarray:
    """Give each thing a fold, so that each owner's things are spread evenly over the folds."""
    order = np.arange(len(owner)) if rng is None else rng.permutation(len(owner))
    order = order[np.argsort(owner[order], kind="stable")]
    folds = np.empty(len(owner), dtype=np.int32)
    folds[order] = np.arange(len(owner)) % n_folds
    return folds


def units_of(rows: Rows) -> np.ndarray | None:
    """Number each row's unit from 0. None if no two rows are tied together."""
    labels = [] if rows.group is None else [np.unique(rows.group, return_inverse=True)[1]]
    if rows.answer is not None:
        labels.append(answer_numbers(rows))
    if len(labels) == 2:
        group, answer = labels[0], labels[1] + labels[0].max() + 1
        links = coo_array((np.ones(len(rows), bool), (group, answer)), (answer.max() + 1,) * 2)
        labels = [connected_components(links, directed=False)[1][group]]
    return labels[0] if labels and labels[0].max() + 1 < len(rows) else None


def _owners(user: np.ndarray, units: np.ndarray) -> np.ndarray:
    """One user of each unit."""
    owner = np.empty(units.max() + 1, dtype=user.dtype)
    owner[units] = user
    return owner


def _cells(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's two cells, in shape (2, n_rows), and each cell's user."""
    cells = number_pairs(rows.user, np.stack([rows.first, rows.second]))
    return cells, _owners(np.stack([rows.user, rows.user]), cells)


def _sole_rankings(rows: Rows, units: np.ndarray) -> np.ndarray:
    """Which rows are in a unit that only a cut by items can test, as its user has no other.

    A choice is not among them: it has fewer rows than items, and each of them names the winner.
    """
    owner, sizes = _owners(rows.user, units), np.bincount(units)
    alone = np.bincount(units, owner[units] != rows.user) == 0
    sole = np.bincount(owner, sizes > 1)[owner] == 1
    shown = number_pairs(units, np.stack([rows.first, rows.second]))
    n_items = np.bincount(_owners(np.stack([units, units]), shown))
    return (alone & sole & (sizes >= n_items))[units]


def row_folds(
    user: np.ndarray, units: np.ndarray | None, n_folds: int, rng: np.random.Generator | None
) -> np.ndarray:
    """The fold that tests each row, in shape (1, n_rows). A unit counts for one of its users."""
    if units is None:
        return _deal(user, n_folds, rng)[None]
    owner = _owners(user, units)
    if rng is not None:  # Or users with one unit each would be dealt in the order of their ids.
        owner = rng.permutation(owner.max() + 1)[owner]
    return _deal(owner, n_folds, rng)[units][None]


def item_folds(
    rows: Rows, units: np.ndarray | None, n_folds: int, rng: np.random.Generator | None
) -> np.ndarray:
    """The two folds that test each row: those of its cells, or that of its unit. (2, n_rows)."""
    cells, owner = _cells(rows)
    folds = _deal(owner, n_folds, rng)[cells]
    if units is not None:
        whole = (np.bincount(units) > 1)[units] & ~_sole_rankings(rows, units)
        if whole.any():
            kept = np.unique(units[whole], return_inverse=True)[1]
            folds[:, whole] = row_folds(rows.user[whole], kept, n_folds, rng)
    return folds


def stand_ins(rows: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Let each row be predicted from its user's rows among other items.

    A user has a stand-in for each two parts of their items, who knows only the rows that touch
    neither. Returns the stand-in that predicts each row, and the (stand-in, row) pairs to learn.
    """
    cells, owner = _cells(rows)
    parts = 1 << _deal(owner, _PARTS, rng)[cells]
    touched = parts[0] | parts[1]
    hidden = [1 << one | 1 << other for one, other in combinations(range(_PARTS), 2)]
    base, predictor, known = rows.user.astype(np.int64) * len(hidden), np.empty_like(touched), []
    for k, mask in enumerate(hidden):
        predictor[touched & ~mask == 0] = k
        known.append(np.flatnonzero(touched & mask == 0))
    learner = np.concatenate([base[picked] + k for k, picked in enumerate(known)])
    return base + predictor, learner, np.concatenate(known)


def splits_of(folds: np.ndarray, n_folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of each fold."""
    for fold in range(n_folds):
        tested = (folds == fold).any(axis=0)
        if tested.all() or not tested.any():
            raise ValueError(
                f"X has too few rows, answers, groups or items to fill {n_folds} folds."
            )
        yield np.flatnonzero(~tested), np.flatnonzero(tested)


def _cyclic_share(cells: np.ndarray, won: np.ndarray, n_cells: int) -> float:
    """The share of triangles of wins that are circles, from a sample of bounded cost."""
    sides = cells[(won > -1) & (won != 0)], cells[(won < 1) & (won != 0), ::-1]
    winner, loser = np.concatenate(sides).T
    beats = coo_array((np.ones(len(winner), np.float32), (winner, loser)), (n_cells,) * 2).tocsr()
    beaten, degree = beats.T.tocsr(), np.bincount(cells.ravel(), minlength=n_cells)
    stride = 1 + (degree[winner] + degree[loser]).sum() // _TRIANGLE_WORK
    winner, loser = winner[::stride], loser[::stride]
    circles = (beats[loser] * beaten[winner]).sum() / 3  # Each of a circle's wins finds it.
    return circles / (circles + (beats[winner] * beaten[loser]).sum() + _ASSUMED_TRIANGLES)


def derived_share(layout: Layout) -> float:
    """How far pairs seem to come from one ranking or set of ratings for each user, from 0 to 1.

    Such pairs give each other away. The measure is Kendall's coefficient of consistence, which is 1
    for an order and 0 for coin tosses, where cells have several rows.
    """
    cells, (wins, losses) = layout.row_cells(), layout.mass.reshape(-1, 2).T.astype(np.float64)
    won = (wins - losses) / (wins + losses + 1e-300)
    decided = np.sqrt(np.abs(won))  # A tie is left out, and a split verdict is half consistent.
    net, squares, degree, degree_squares = (
        np.bincount(cells.ravel(), np.column_stack(sides).ravel(), len(layout.cell_item))
        for sides in ((won, -won), (won**2,) * 2, (decided,) * 2, (decided**2,) * 2)
    )
    # Each cell counts by its rows, and not by their couples, or a baseline would decide alone.
    degree = degree.clip(1)
    consistence = 3 * ((net**2 - squares) / degree).sum()
    consistence /= ((degree**2 - degree_squares) / degree)[degree > 1].sum() + 1
    # Where triangles can be counted, they are right for any design, and these sums only for some.
    least = min(consistence, 1 - 4 * _cyclic_share(cells, won, len(layout.cell_item)))
    linked = decided @ (degree[cells].min(axis=1) - 1).clip(max=1) / (decided.sum() + 1e-300)
    return float(np.interp(least, _CONSISTENCE, (0, 1)) * min(2 * linked, 1))


def derived_users(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """That share of the users, picked at random, to treat as if their pairs were derived."""
    return rng.permutation(layout.n_users) + 0.5 < layout.n_users * derived_share(layout)


def _hold_out_units(
    rows: Rows, units: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows to train on, and which to test on."""
    cells, owner = _cells(rows)
    whole = (rng.random(units.max() + 1) < _HELD_SHARE)[units]
    by_item = (rng.random(len(owner)) < _HELD_ITEMS)[cells]
    out = np.where(_sole_rankings(rows, units), by_item, whole)
    return ~out.any(axis=0), out.all(axis=0)


def hold_out(
    rows: Rows, layout: Layout, ordered: bool, rng: np.random.Generator
) -> tuple[Layout, Layout]:
    """Split the weights of `layout`, which arranges `rows`, into parts to train and to test on."""
    if (units := units_of(rows)) is not None:
        weights = np.array(_hold_out_units(rows, units, rng)) * rows.filled("weight")
        rows = rows.pooled() if layout.n_users == 1 else rows  # As one global ranking does.
        parts = [lay_out_pairs(replace(rows, weight=w), layout.dtype, ordered) for w in weights]
        return parts[0], parts[1]
    mass = layout.mass.reshape(-1, 2).astype(np.float64)
    derived = derived_users(layout, rng.spawn(1)[0]).repeat(np.diff(layout.row_start))[:, None]
    # A merged row stands for several votes, each held out or not by itself.
    single = mass.sum(axis=1, keepdims=True) < 1.001
    votes = np.maximum(np.ceil(mass), 1).astype(np.int64)
    share = rng.binomial(votes, _HELD_SHARE) / votes
    held = np.where(single, share[:, :1], share)
    # A row with one item held out is left unused: the other item would give its outcome away.
    out = (rng.random(len(layout.cell_item)) < _HELD_ITEMS)[layout.row_cells()]
    kept = np.where(derived, ~out.any(axis=1, keepdims=True), 1 - held)
    held = np.where(derived, out.all(axis=1, keepdims=True), held)
    return layout.with_mass(mass * kept), layout.with_mass(mass * held)
