"""Which of a user's items were shown, and which were only drawn as losers."""

import numpy as np

from .comparisons import Comparisons
from .table import Table


def cell_results(table: Table, data: Comparisons) -> np.ndarray:
    """The wins and losses, at most 255, of each cell of `data`. A sampled loss is none."""
    results = data.results(sampled_losers=table.sampled is not None)
    if table.sampled is not None and not table.sampled.all():
        real, layout = table.take(~table.sampled), data.layout
        outcome = np.ones(len(real)) if real.outcome is None else real.outcome
        owner = np.repeat(np.arange(data.n_users), np.diff(layout.cell_start))
        losers = real.user.astype(np.int64) * data.n_items + np.stack([real.first, real.second])
        cells = np.searchsorted(owner * data.n_items + layout.cell_item, losers)
        mass = np.stack([1 - outcome, outcome]) * (1 if real.weight is None else real.weight)
        losses = np.bincount(cells.ravel(), mass.ravel(), data.n_cells)
        results[:, 1] = np.ceil(losses).clip(max=255)
    return results
