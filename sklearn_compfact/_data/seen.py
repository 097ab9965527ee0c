"""Which of a user's items were shown, and which were only drawn as losers."""

import numpy as np

from .comparisons import Comparisons
from .table import Table


def shown_sides(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The user and the item of each side of a row that is not a sampled loser."""
    user, item = np.tile(table.user, 2), np.concatenate([table.first, table.second])
    if table.sampled is None:
        return user, item
    won = np.ones(len(table)) if table.outcome is None else table.outcome
    shown = np.concatenate([won > 0, won < 1]) | np.tile(~table.sampled, 2)
    return user[shown], item[shown]


def shown_cells(table: Table, data: Comparisons) -> np.ndarray:
    """For each cell of `data`, which arranges `table`, whether its user saw it."""
    if table.sampled is None:
        return np.ones(data.n_cells, bool)
    layout, (user, item) = data.layout, shown_sides(table)
    keys = user.astype(np.int64) * data.n_members + item
    keys = keys[np.append(True, keys[1:] != keys[:-1])]  # A click's rows come in a run.
    owner = np.repeat(np.arange(data.n_users), np.diff(layout.cell_start))
    shown = layout.cell_item >= data.n_items
    shown[np.searchsorted(owner * data.n_members + layout.cell_item, keys)] = True
    return shown
