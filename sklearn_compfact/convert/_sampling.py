"""Drawing losers for interactions."""

import numpy as np

from .._engine.compiler import kernel
from .._model.top import count_at_most


@kernel
def draw_losers(
    starts: np.ndarray, item: np.ndarray, edges: np.ndarray, luck: np.ndarray, out: np.ndarray
) -> None:
    """For each of a user's items (ascending), draw a row of items that the user does not have.

    Item ``i`` has the integer weight ``edges[i + 1] - edges[i]``. The user's own items are cut out
    of that line, so no draw is rejected, however few items are left.
    """
    gaps, skipped = np.empty(len(edges), np.int64), np.zeros(len(edges) + 1, np.int64)
    for user in range(len(starts) - 1):
        mine = item[starts[user] : starts[user + 1]]
        for k in range(len(mine)):
            gaps[k] = edges[mine[k]] - skipped[k]
            skipped[k + 1] = skipped[k] + edges[mine[k] + 1] - edges[mine[k]]
        length = edges[-1] - skipped[len(mine)]
        for t in range(starts[user], starts[user + 1]):
            for draw in range(out.shape[1]):
                point = min(int(luck[t, draw] * length), length - 1)
                point += skipped[count_at_most(gaps[: len(mine)], point)]
                out[t, draw] = count_at_most(edges, point) - 1
