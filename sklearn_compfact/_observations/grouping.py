"""From rows to their layout: sorting them by user, merging repeats, and finding the cells."""

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.simd import lowest_bit
from .._engine.stretches import starts_of
from .._engine.threads import PARALLEL_ROWS, claimed, run
from .._typing import Precision
from .layout import Choices, Layout
from .rows import Rows

# A user's fixed cost, in rows.
_USER_COST = 8


@kernel
def _count_users(queue: np.ndarray, user: np.ndarray, counts: np.ndarray) -> None:
    """Count each user's rows in each of ``len(counts)`` equal parts of the table."""
    for part in claimed(queue):
        mine = counts[part]
        for row in range(part * len(user) // len(counts), (part + 1) * len(user) // len(counts)):
            mine[user[row]] += 1


@kernel
def _scatter(
    queue: np.ndarray,
    user: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    cursors: np.ndarray,
    pairs: np.ndarray,
    mass: np.ndarray,
) -> None:
    """Move each row to its user's next place. An empty `outcome` or `weight` means all ones."""
    for part in claimed(queue):
        mine = cursors[part]
        for row in range(part * len(user) // len(cursors), (part + 1) * len(user) // len(cursors)):
            place = 2 * np.int64(mine[user[row]])
            mine[user[row]] += 1
            pairs[place], pairs[place + 1] = first[row], second[row]
            if len(outcome) or len(weight):
                won = outcome[row] if len(outcome) else 1.0
                times = weight[row] if len(weight) else 1.0
                mass[place], mass[place + 1] = times * won, times * (1 - won)


@step
def _number_cells(
    pairs: np.ndarray, marks: np.ndarray, cell_of: np.ndarray, out: np.ndarray
) -> int:
    """List one user's items in order, and put their positions in place of them in `pairs`.

    `marks` is a bitmap of items under two levels of summaries, which sorts without comparing
    and skips the empty stretches of a large catalogue. It is left all zero, as it came.
    """
    one = np.uint64(1)
    for item in pairs:
        marks[0, item >> 6] |= one << np.uint64(item & 63)
        marks[1, item >> 12] |= one << np.uint64((item >> 6) & 63)
        marks[2, item >> 18] |= one << np.uint64((item >> 12) & 63)
    n_cells = 0
    for top in range((len(cell_of) >> 18) + 1):
        while marks[2, top]:
            middle = top * 64 + lowest_bit(marks[2, top])
            marks[2, top] &= marks[2, top] - one
            while marks[1, middle]:
                low = middle * 64 + lowest_bit(marks[1, middle])
                marks[1, middle] &= marks[1, middle] - one
                word, marks[0, low] = marks[0, low], 0
                while word:
                    out[n_cells] = low * 64 + lowest_bit(word)
                    cell_of[out[n_cells]] = n_cells
                    n_cells += 1
                    word &= word - one
    for t in range(len(pairs)):
        pairs[t] = cell_of[pairs[t]]
    return n_cells


@step
def _sort_rows(
    side: int, starts: np.ndarray, source: tuple[np.ndarray, ...], target: tuple[np.ndarray, ...]
) -> None:
    """A stable counting sort of (pairs, mass) by the cell on one side."""
    (pairs, mass), (sorted_pairs, sorted_mass) = source, target
    for cell in range(len(starts)):
        starts[cell] = 0
    for t in range(len(pairs) // 2):
        starts[pairs[2 * t + side]] += 2
    place = 0
    for cell in range(len(starts)):
        starts[cell], place = place, place + starts[cell]
    for t in range(len(pairs) // 2):
        to = starts[pairs[2 * t + side]]
        starts[pairs[2 * t + side]] += 2
        sorted_pairs[to], sorted_pairs[to + 1] = pairs[2 * t], pairs[2 * t + 1]
        sorted_mass[to], sorted_mass[to + 1] = mass[2 * t], mass[2 * t + 1]


@step
def _orient(pairs: np.ndarray, mass: np.ndarray, has_mass: bool, ordered: bool) -> None:
    """Put the lower cell first, unless the position matters."""
    real = mass.dtype.type
    for t in range(len(pairs) // 2):
        first, second = pairs[2 * t], pairs[2 * t + 1]
        wins, losses = (mass[2 * t], mass[2 * t + 1]) if has_mass else (real(1), real(0))
        swap = np.int64((first > second) & (not ordered))
        pairs[2 * t + swap], pairs[2 * t + 1 - swap] = first, second
        mass[2 * t + swap], mass[2 * t + 1 - swap] = wins, losses


@step
def _merge_repeats(pairs: np.ndarray, mass: np.ndarray) -> int:
    kept, wins, losses = -1, 0.0, 0.0
    for t in range(len(pairs) // 2):
        if kept < 0 or pairs[2 * t] != pairs[2 * kept] or pairs[2 * t + 1] != pairs[2 * kept + 1]:
            kept, wins, losses = kept + 1, 0.0, 0.0
        wins, losses = wins + mass[2 * t], losses + mass[2 * t + 1]
        pairs[2 * kept], pairs[2 * kept + 1] = pairs[2 * t], pairs[2 * t + 1]
        mass[2 * kept], mass[2 * kept + 1] = wins, losses
    return kept + 1


@step
def _arrange_user(
    user: int, layout: Layout, rules: tuple[bool, bool, bool], scratch: tuple[np.ndarray, ...]
) -> tuple[int, int]:
    merge, has_mass, ordered = rules
    marks, cell_of, starts, spare_pairs, spare_mass = scratch
    start, stop = 2 * layout.row_start[user], 2 * layout.row_start[user + 1]
    pairs, mass = layout.pairs[start:stop], layout.mass[start:stop]
    spare = spare_pairs[: stop - start], spare_mass[: stop - start]
    n_cells = _number_cells(pairs, marks, cell_of, layout.cell_item[layout.cell_start[user] :])
    if not merge:
        return len(pairs) // 2, n_cells
    _orient(pairs, mass, has_mass, ordered)
    _sort_rows(np.int64(1), starts[:n_cells], (pairs, mass), spare)
    _sort_rows(np.int64(0), starts[:n_cells], spare, (pairs, mass))
    return _merge_repeats(pairs, mass), n_cells


@kernel
def _arrange(
    queue: np.ndarray, layout: Layout, merge: bool, has_mass: bool, ordered: bool, sizes: np.ndarray
) -> None:
    """Number each user's cells in place, `merge` their rows, and count the rows and cells left.

    On entry `pairs` holds items, and `widest` is the most rows that a user has.
    """
    marks = np.zeros((3, (layout.n_items >> 6) + 1), np.uint64)
    cell_of, starts = np.empty(layout.n_items, np.uint32), np.empty(layout.n_items, np.uint32)
    spare_pairs = np.empty(2 * layout.widest, np.uint32)
    spare_mass = np.empty(2 * layout.widest, layout.mass.dtype)
    scratch = marks, cell_of, starts, spare_pairs, spare_mass
    for block in claimed(queue):
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            found = _arrange_user(user, layout, (merge, has_mass, ordered), scratch)
            sizes[0, user], sizes[1, user] = found


@kernel
def _close_gaps(values: np.ndarray, old_start: np.ndarray, new_start: np.ndarray) -> None:
    """Move each user's stretch of `values` down to its new start."""
    for user in range(len(new_start) - 1):
        source, target = values[old_start[user] :], values[new_start[user] : new_start[user + 1]]
        for t in range(len(target)):
            target[t] = source[t]


def _blocks(row_start: np.ndarray, n_items: int) -> np.ndarray:
    """Cut the users into ranges of equal cost.

    Each block has item-sized accumulators of its own, and these are added up in order. The cuts
    depend on the data alone, which is why results do not depend on the number of threads.
    """
    cost = row_start + _USER_COST * np.arange(len(row_start))
    n_blocks = 1
    if row_start[-1] >= PARALLEL_ROWS:
        wanted = int(cost[-1]) // max(32 * n_items, 25_000)
        n_blocks = 1 << min(max(wanted.bit_length() - 1, 2), 8)
    if n_blocks == 1:
        return np.array([[0, len(row_start) - 1]])
    cuts = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], n_blocks + 1)))
    ranges = np.column_stack([cuts[:-1], cuts[1:]])
    return ranges[np.argsort(-np.diff(cost[cuts]), kind="stable")]


def _sorted_by_user(rows: Rows, dtype: Precision) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_rows, n_users = len(rows), len(rows.users)
    n_parts = min(max(n_rows // (16 * n_users), 2), 16)
    counts = np.zeros((n_parts, n_users), dtype=np.uint32)
    run(_count_users, n_parts, n_rows, rows.user, counts)
    row_start = starts_of(counts.sum(axis=0, dtype=np.int64))
    cursors = np.cumsum(counts, axis=0, dtype=np.uint32) - counts + row_start[:-1].astype(np.uint32)
    pairs, mass = np.empty(2 * n_rows, dtype=np.uint32), np.empty(2 * n_rows, dtype=dtype)
    numbers = (
        np.empty(0) if column is None else np.require(column, requirements=["C", "W", "A"])
        for column in (rows.outcome, rows.weight)
    )
    args = rows.user, rows.first, rows.second, *numbers, cursors, pairs, mass
    run(_scatter, n_parts, n_rows, *args)
    return row_start, pairs, mass


def _packed(values: np.ndarray, old_start: np.ndarray, new_start: np.ndarray) -> np.ndarray:
    words = values.itemsize // 4  # One compilation serves every type.
    if new_start[-1] < old_start[-1]:
        _close_gaps(values.view(np.uint32), old_start * words, new_start * words)
    kept = values[: new_start[-1]]
    return kept if 2 * len(kept) > len(values) else kept.copy()


def _with_cells(
    row_start: np.ndarray, pairs: np.ndarray, mass: np.ndarray, n_items: int, *rules: bool
) -> Layout:
    """From flat rows that are sorted by user. `rules` are the three flags of `_arrange`."""
    n_rows = np.diff(row_start)
    room = starts_of(np.minimum(2 * n_rows, n_items))
    cell_item, no_delta = np.empty(room[-1], dtype=np.uint32), np.empty((0, 0), mass.dtype)
    flat, blocks = (pairs, mass, no_delta, cell_item), _blocks(row_start, n_items)
    sizes = np.empty((2, len(n_rows)), dtype=np.int64)
    loose = Layout(row_start, row_start[1:], room, *flat, blocks, int(n_rows.max()), n_items)
    loose.run(_arrange, *rules, sizes)
    merged_start, cell_start = starts_of(sizes[0]), starts_of(sizes[1])
    return loose._replace(
        row_start=merged_start,
        pair_stop=merged_start[1:],
        cell_start=cell_start,
        pairs=_packed(pairs, 2 * row_start, 2 * merged_start),
        mass=_packed(mass, 2 * row_start, 2 * merged_start),
        delta=np.empty((merged_start[-1], 0), mass.dtype),
        cell_item=_packed(cell_item, room, cell_start),
        blocks=_blocks(merged_start, n_items),
        widest=int(sizes[1].max()),
    )


def lay_out_pairs(rows: Rows, dtype: Precision, ordered: bool = False) -> Layout:
    """Arrange rows as plain pairs without covariates. `ordered` keeps (a, b) apart from (b, a).

    It takes a third of the memory of `lay_out`, and a tenth of the time.
    """
    has_mass = rows.outcome is not None or rows.weight is not None
    return _with_cells(*_sorted_by_user(rows, dtype), len(rows.items), True, has_mass, ordered)


def _merge_pairs(
    rows: np.ndarray, user: np.ndarray, pairs: np.ndarray, mass: np.ndarray, delta: np.ndarray
) -> np.ndarray:
    """Put the lower item first in these `rows`, and add up equal ones. Return the rest, sorted."""
    first, second = pairs.take(rows, 0).T
    turned = rows[(first > second) | ((first == second) & (delta[rows, :1] < 0).any(axis=1))]
    pairs[turned], mass[turned] = pairs[turned, ::-1], mass[turned, ::-1]
    delta[turned] *= -1
    # Equal covariates have equal sums, and one key sorts much faster than one for each.
    digest = np.einsum("tk,k->t", delta.take(rows, 0), np.sqrt(2.0 + np.arange(delta.shape[1])))
    rows = rows[np.lexsort([digest, *pairs.take(rows, 0).T[::-1], user[rows]])]
    differs = np.arange(len(rows)) == 0
    for column in (part.take(rows, 0) for part in (user[:, None], pairs, delta)):
        differs[1:] |= (column[1:] != column[:-1]).any(axis=1)
    if not differs.all():
        mass[rows[differs]] = np.add.reduceat(mass[rows], differs.nonzero()[0], dtype=np.float64)
    return rows[differs]


def lay_out(rows: Rows) -> Layout:
    """Arrange pairs and choices, in the precision of their `delta`, which this uses up.

    Each user must have some rows.
    """
    delta, n_users = rows.delta, len(rows.users)
    assert delta is not None
    mass, won = np.empty((len(rows), 2), delta.dtype), 1.0 if rows.outcome is None else rows.outcome
    mass[:, 0], mass[:, 1] = rows.filled("weight") * won, rows.filled("weight") * (1 - won)
    pairs = np.column_stack([rows.first, rows.second]).astype(np.uint32)
    share = rows.filled("share")
    merged = _merge_pairs(np.flatnonzero(share == 0), rows.user, pairs, mass, delta)
    columns = rows.user, pairs, mass, delta, rows.filled("size"), share.astype(delta.dtype)
    if len(merged) or (rows.user[1:] < rows.user[:-1]).any():
        kept = np.append(merged, share.nonzero())
        kept = kept[np.argsort(rows.user[kept], kind="stable")]
        columns = tuple(column.take(kept, 0) for column in columns)
    user, pairs, mass, delta, size, share = columns
    row_start = starts_of(np.bincount(user, minlength=n_users))
    layout = _with_cells(row_start, pairs.ravel(), mass.ravel(), len(rows.items), False, True, True)
    if len(merged) < len(user):
        pair_stop = row_start[:-1] + np.bincount(rows.user[merged], minlength=n_users)
        layout = layout._replace(pair_stop=pair_stop, choices=Choices(size, share, int(size.max())))
    return layout.with_covariates(delta)
