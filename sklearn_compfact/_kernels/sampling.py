"""Drawing pairs from ordered lists, and losers for interactions."""

import numpy as np

from .compiler import kernel
from .top import count_at_most


@kernel
def list_pairs(
    starts: np.ndarray,
    partners: np.ndarray,
    out_starts: np.ndarray,
    luck: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    """Write each list's pairs of entries, or an even sample of them, in time linear in the output.

    Entry ``t`` pairs with the last ``partners[t]`` entries of its list. A list with less room in
    `out_starts` than it has pairs is cut into equal runs, each of which gives one pair and takes
    one number from `luck`.
    """
    drawn = 0
    for group in range(len(starts) - 1):
        stop, offset = starts[group + 1], out_starts[group]
        room, n_pairs = out_starts[group + 1] - offset, 0
        for entry in range(starts[group], stop):
            n_pairs += partners[entry]
        entry, passed, low = starts[group], 0, 0
        for k in range(room):
            number = k
            if room < n_pairs:
                high = min(max(int((k + 1) / room * n_pairs), low + 1), n_pairs - (room - k - 1))
                number, low = low + int(luck[drawn] * (high - low)), high
                drawn += 1
            while number >= passed + partners[entry]:
                passed += partners[entry]
                entry += 1
            first[offset + k], second[offset + k] = entry, stop - partners[entry] + number - passed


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
