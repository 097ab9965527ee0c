"""Learning some users with all else frozen, at a cost that depends on those users alone."""

import numpy as np

from .._data.comparisons import Comparisons, group_by_user, starts_of
from .._data.hashing import sorted_distinct
from .._data.ids import Column, Place
from .._data.seen import cell_results
from .._data.table import Table
from .._solvers.contract import Tastes
from .._solvers.frozen import frozen, solve_users
from .model import Model
from .users import Users

_SHIFT = 32


def _keys(user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """One sortable number for each cell."""
    return (user.astype(np.int64) << _SHIFT) + item


def _history(model: Model, table: Table) -> tuple[np.ndarray, ...]:
    """The keys, states and results of the cells held for the table's users, and their weights."""
    known = model.user_codes(Column(table.users.ids, None, Place("X")))
    keys, states, results, weight = [], [], [], np.zeros(len(known))
    for cohort, rows, codes in model.by_cohort(known):
        rows, users = np.arange(len(known))[rows][codes >= 0], cohort.users.take(codes[codes >= 0])
        keys.append(_keys(rows[users.cell_user()], users.cell_item))
        cells = users.tastes.cells
        states.append(cells[:2] if users.has_cells else np.zeros((2, len(keys[-1])), cells.dtype))
        results.append(users.results)
        weight[rows] = users.weight
    return np.concatenate(keys), np.concatenate(states, axis=1), np.concatenate(results), weight


def fold_in(model: Model, table: Table, history: str) -> Model:
    """Learn the users in `table`. `history` is "keep" or "replace"."""
    population, n_users, n_known = model.population, len(table.users), len(model.items)
    data = group_by_user(table, population.item_mean.dtype, ordered=population.position_bias != 0)

    # Unseen items are all average items, but each needs a cell of its own while it is solved for.
    item_codes = model.items.find(table.items.ids).astype(np.int64)
    item_codes[item_codes < 0] = n_known + np.arange((item_codes < 0).sum())
    cell_user = np.repeat(np.arange(n_users), np.diff(data.layout.cell_start))
    new_keys = _keys(cell_user, item_codes[data.layout.cell_item])
    old_keys, old_state, old_results, weight = _history(model, table)

    new_results = cell_results(table, data)
    adds = np.full(n_users, history == "keep")
    still = adds[old_keys >> _SHIFT]
    keys = sorted_distinct(np.concatenate([old_keys[still], new_keys]))
    old, new = np.searchsorted(keys, old_keys[still]), np.searchsorted(keys, new_keys)
    past, results = np.zeros((2, len(keys)), data.dtype), np.zeros((len(keys), 2), np.int64)
    past[:, old], results[old] = old_state[:, still], old_results[still]
    results[new] += new_results

    user, item = keys >> _SHIFT, keys & ((1 << _SHIFT) - 1)
    cell_start = starts_of(np.bincount(user, minlength=n_users))
    needed, cell_item = np.unique(item, return_inverse=True)
    layout = data.layout._replace(
        cell_start=cell_start,
        pairs=(new - cell_start[cell_user]).astype(np.uint32)[data.row_cells()].ravel(),
        cell_item=cell_item.astype(np.uint32),
        widest=int(np.diff(cell_start).max()),
    )
    shared = frozen(population, np.where(needed < n_known, needed, -1))
    tastes = solve_users(Comparisons(layout, len(needed)), shared, past)

    kept = item < n_known
    cells = tastes.cells.compress(kept & population.personal, axis=1)
    return model.with_users(
        Users(
            vocabulary=table.users,
            tastes=Tastes(tastes.mean, tastes.variance, cells),
            weight=data.user_weight + weight * adds,
            cell_start=starts_of(np.bincount(user[kept], minlength=n_users)),
            cell_item=item[kept].astype(np.uint32),
            results=results[kept].clip(max=255).astype(np.uint8),
        )
    )
