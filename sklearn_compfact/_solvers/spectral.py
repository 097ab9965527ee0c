"""Products with the users-by-items matrix of wins less losses, for the spectral start."""

import numpy as np

from .._data.grouping import Layout
from .._engine.compiler import kernel
from .._engine.rows import Lanes, add_to, load, prefetch, store, zeros
from .._engine.threads import claimed

# A cell's value is its net win rate, shrunk as if it also had this many ties.
SHRINKAGE = 3.0


@kernel
def tally(queue: np.ndarray, layout: Layout, cells: np.ndarray, items: np.ndarray) -> None:
    """Sum net wins and weights for each cell; for each item, those and its cells' reliability."""
    net, weight = cells[0], cells[1]
    pairs, mass, cell_item = layout.pairs, layout.mass, layout.cell_item
    for block in claimed(queue):
        mine = items[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            start = np.uint64(layout.cell_start[user])
            for t in range(2 * layout.row_start[user], 2 * layout.row_start[user + 1]):
                own, other = mass[np.uint64(t)], mass[np.uint64(t ^ 1)]
                net[start + pairs[np.uint64(t)]] += own - other
                weight[start + pairs[np.uint64(t)]] += own + other
            for c in range(start, np.uint64(layout.cell_start[user + 1])):
                mine[cell_item[c], 0] += net[c]
                mine[cell_item[c], 1] += weight[c]
                mine[cell_item[c], 2] += weight[c] / (weight[c] + np.float32(SHRINKAGE))


@kernel
def power_step(
    queue: np.ndarray,
    layout: Layout,
    cells: np.ndarray,
    win_rate: np.ndarray,
    basis: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    lanes: Lanes,
) -> None:
    """``users = A basis`` and ``items += (A' W A - its diagonal) basis``.

    ``A`` holds the cells' net win rates less the items' own, and ``W`` gives each user the same
    weight. The diagonal is nearly all noise, and leaving it out widens the spectral gap.
    """
    real = basis.dtype.type
    net, weight, cell_item = cells[0], cells[1], layout.cell_item
    values = np.empty(layout.widest, basis.dtype)
    for block in claimed(queue):
        mine = items[block]
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            start = np.uint64(layout.cell_start[user])
            size = np.uint64(layout.cell_start[user + 1] - layout.delta.shape[1]) - start
            taste, norm = zeros(basis, lanes), real(0.1)
            for c in range(size):
                item, times = cell_item[start + c], weight[start + c]
                prefetch(mine, item, lanes)
                value = (net[start + c] - times * win_rate[item]) / (times + real(SHRINKAGE))
                values[c] = value
                taste += load(basis, item, lanes) * value
                norm += value * value
            if len(users):
                store(users, user, taste / norm)
            for c in range(size):
                item = cell_item[start + c]
                others = taste - load(basis, item, lanes) * values[c]
                add_to(mine, item, others * (values[c] / norm))
