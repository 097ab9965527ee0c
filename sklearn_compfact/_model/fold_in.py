"""Learning some users with all else frozen, at a cost that depends on those users alone."""

import numpy as np

from .._data.comparisons import Comparisons, group_by_user, starts_of
from .._data.ids import Column, Place
from .._data.table import Table
from .._solvers.contract import Tastes
from .._solvers.frozen import frozen, solve_users
from .model import Model
from .users import Users

_SHIFT = 32


def _keys(user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """One sortable number for each cell. An unseen item (-1) sorts first."""
    return (user.astype(np.int64) << _SHIFT) + item + 1


def _history(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells that the model holds for the table's users: keys, states, and users' weights."""
    known = model.user_codes(Column(table.users.ids, None, Place("X")))
    keys, states, weight = [], [], np.zeros(len(known))
    for cohort, rows, codes in model.by_cohort(known):
        rows, users = np.arange(len(known))[rows][codes >= 0], cohort.users.take(codes[codes >= 0])
        keys.append(_keys(rows[users.cell_user()], users.cell_item))
        cells = users.tastes.cells
        states.append(cells[:2] if users.has_cells else np.zeros((2, len(keys[-1])), cells.dtype))
        weight[rows] = users.weight
    return np.concatenate(keys), np.concatenate(states, axis=1), weight


def fold_in(model: Model, table: Table) -> Model:
    """Add the evidence in `table` to what `model` knows of its users."""
    population, n_users = model.population, len(table.users)
    dtype = population.item_mean.dtype
    data = group_by_user(table, dtype, ordered=population.position_bias != 0)
    layout = data.layout

    # Unseen items are all average items, but each needs a cell of its own while it is solved for.
    item_codes = model.items.find(table.items.ids).astype(np.int64)
    n_known = len(model.items)
    item_codes[item_codes < 0] = n_known + np.arange((item_codes < 0).sum())
    cell_user = np.repeat(np.arange(n_users), np.diff(layout.cell_start))
    new_keys = _keys(cell_user, item_codes[layout.cell_item])
    old_keys, old_state, weight = _history(model, table)

    # Rows that cover a user's whole history restate it, and must not count twice.
    old_user = old_keys >> _SHIFT
    partial = data.user_weight < weight * (1 - 1e-4)
    partial[old_user[~np.isin(old_keys, new_keys)]] = True
    keys = np.union1d(old_keys, new_keys)
    past = np.zeros((2, len(keys)), dtype)
    past[:, np.searchsorted(keys, old_keys)] = old_state * partial[old_user]

    user, item = keys >> _SHIFT, (keys & ((1 << _SHIFT) - 1)) - 1
    cell_start = starts_of(np.bincount(user, minlength=n_users))
    renumbered = (np.searchsorted(keys, new_keys) - cell_start[cell_user]).astype(np.uint32)
    needed, cell_item = np.unique(item, return_inverse=True)
    layout = layout._replace(
        cell_start=cell_start,
        pairs=renumbered[data.row_cells()].ravel(),
        cell_item=cell_item.astype(np.uint32),
        widest=int(np.diff(cell_start).max()),
    )
    shared = frozen(population, np.where(needed < n_known, needed, -1))
    tastes = solve_users(Comparisons(layout, len(needed)), shared, past)

    first = model.cohorts[0].users
    kept = item < n_known
    if not len(first.cell_item) or first.has_cells:
        cells = tastes.cells.compress(kept, axis=1)
    else:
        cells = first.tastes.cells
    users = Users(
        table.users,
        Tastes(tastes.mean, tastes.variance, cells),
        starts_of(np.bincount(user[kept], minlength=n_users)),
        item[kept].astype(np.uint32),
        data.user_weight + weight * partial,
    )
    return model.with_users(users)
