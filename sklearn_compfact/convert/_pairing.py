"""From lists whose entries have values to pairs of items.

An entry is one integer: its level (0 is the best value) in the high half, its item in the low.
"""

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.threads import claimed

N_TASKS = 256


@kernel
def gather(
    group: np.ndarray, level: np.ndarray, item: np.ndarray, cursors: np.ndarray, entries: np.ndarray
) -> None:
    """Put each row's entry in its list's next place."""
    for row in range(len(group)):
        mine = np.uint32(group[row])
        entries[np.uint64(cursors[mine])] = (np.int64(level[row]) << 32) + item[row]
        cursors[mine] += 1


@step
def _lists_of(task: int, starts: np.ndarray) -> tuple[int, int]:
    return task * (len(starts) - 1) // N_TASKS, (task + 1) * (len(starts) - 1) // N_TASKS


@step
def _shell_sort(values: np.ndarray) -> None:
    """Numba's sort allocates for each list, and is slower to compile and on short lists."""
    gap = len(values) // 3 if len(values) > 32 else 1
    while gap:
        for t in range(gap, len(values)):
            value, place = values[np.uint64(t)], t
            while place >= gap and values[np.uint64(place - gap)] > value:
                values[np.uint64(place)] = values[np.uint64(place - gap)]
                place -= gap
            values[np.uint64(place)] = value
        gap = (gap * 4 // 9) | 1 if gap > 8 else int(gap > 1)


@kernel
def sort(
    queue: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    n_items: int,
    n_tying: int,
    last_ties: bool,
    partners: np.ndarray,
    n_pairs: np.ndarray,
) -> None:
    """Sort each list, and count its pairs. A list that repeats an item gets the count -1.

    Entry ``t`` pairs with the last ``partners[t]`` entries of its list. Entries of one level pair
    with each other if that level is below `n_tying`; those of a list's lowest level, under higher
    ones, only with `last_ties`.
    """
    last_list = np.full(n_items, -1, np.int32)
    for task in claimed(queue):
        for group in range(*_lists_of(task, starts)):
            mine, counts = entries[starts[group] : starts[group + 1]], partners[starts[group] :]
            _shell_sort(mine)
            n_worse, total, below, repeats = 0, 0, -1, False
            for n_after in range(len(mine)):
                t = np.uint64(len(mine) - 1 - n_after)
                level, item = mine[t] >> 32, np.uint32(mine[t])
                n_worse = n_worse if level == below else n_after
                ties = level < n_tying and (last_ties or n_worse > 0 or level == mine[0] >> 32)
                counts[t], below = n_after if ties else n_worse, level
                total += counts[t]
                repeats |= last_list[item] == group
                last_list[item] = group
            n_pairs[group] = -1 if repeats else total


@step
def _write_pair(
    row: int, first: int, second: int, item_ids: np.ndarray, X: np.ndarray, y: np.ndarray
) -> None:
    at = np.uint64(row)
    X[at, 1], X[at, 2] = item_ids[np.uint32(first)], item_ids[np.uint32(second)]
    y[at] = 0.5 if first >> 32 == second >> 32 else 1.0


@kernel
def pair(
    queue: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    partners: np.ndarray,
    n_pairs: np.ndarray,
    out_starts: np.ndarray,
    draw_starts: np.ndarray,
    draws: np.ndarray,
    user_ids: np.ndarray,
    item_ids: np.ndarray,
    first_answer: int,
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Write each list's pairs, or an even sample of them, in time linear in the output.

    A list with less room in `out_starts` than it has pairs is cut into equal runs, each of which
    gives one pair and takes one of the `draws`. If `X` has a fourth column, it gets answer ids:
    one for each whole list, and after those one for each sampled pair.
    """
    for task in claimed(queue):
        for group in range(*_lists_of(task, starts)):
            entry, stop, row = starts[group], starts[group + 1], out_starts[group]
            room, total = out_starts[group + 1] - row, n_pairs[group]
            for at in range(np.uint64(row), np.uint64(row + room)):
                X[at, 0], weight[at], groups[at] = user_ids[group], 1, group
                if X.shape[1] > 3:
                    answer = len(n_pairs) + np.int64(at) if room < total else group
                    X[at, 3] = first_answer + answer
            passed = low = 0
            for k in range(room):
                number = k
                if room < total:
                    high = min(max(int((k + 1) / room * total), low + 1), total - (room - k - 1))
                    draw = draws[draw_starts[group] + k]
                    number, low = low + int(draw * (high - low)), high
                while number >= passed + partners[np.uint64(entry)]:
                    passed += partners[np.uint64(entry)]
                    entry += 1
                other = np.uint64(stop - partners[np.uint64(entry)] + number - passed)
                _write_pair(row + k, entries[np.uint64(entry)], entries[other], item_ids, X, y)
