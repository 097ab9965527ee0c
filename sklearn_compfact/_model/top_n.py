"""Each query's best items."""

from typing import Any, NamedTuple

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.linalg import combine
from .._engine.simd import Lanes, aligned_zeros, bits_at_least, lowest_bit, store
from .._engine.stretches import count_at_most
from .._engine.threads import claimed
from .._typing import Float
from .moments import QUIRK_MEAN

CHUNK = 64
QUERIES_PER_TASK = 32


class Chunks(NamedTuple):
    """Items laid out so that one vector scores a whole chunk."""

    values: np.ndarray  # (n_chunks, n_columns, CHUNK)
    item: np.ndarray  # at each place, and past the last item in the padding
    place: np.ndarray  # of each item


class Own(NamedTuple):
    """Each query's own items, in order. They are `left_out`, or compete with their quirks added."""

    start: np.ndarray
    item: np.ndarray
    quirks: np.ndarray  # as `Known.cells`
    left_out: bool


def chunked(items: np.ndarray, promise: np.ndarray) -> Chunks:
    """Put the most promising items first, so that few later ones disturb a list."""
    order = np.argsort(-promise, kind="stable").astype(np.int32)
    place, padding = np.empty_like(order), -len(items) % CHUNK
    place[order] = np.arange(len(order))
    rows = np.pad(items[order], ((0, padding), (0, 0))).reshape(-1, CHUNK, items.shape[1])
    values = aligned_zeros((len(rows), items.shape[1], CHUNK), items.dtype)
    values[:] = rows.transpose(0, 2, 1)
    return Chunks(values, np.pad(order, (0, padding), constant_values=len(order)), place)


@step
def _worse(score: float, item: int, other_score: float, other: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other))


@step
def _replace_worst(
    scores: np.ndarray, items: np.ndarray, size: int, score: Float, item: int
) -> None:
    """Put an entry at the root of a heap that keeps its worst there, and let it sink."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        other = min(child + 1, size - 1)
        if _worse(scores[other], items[other], scores[child], items[child]):
            child = other
        if not _worse(scores[child], items[child], score, item):
            break
        scores[place], items[place] = scores[child], items[child]
        place = child
    scores[place], items[place] = score, item


@step
def _holds(ordered: np.ndarray, value: int) -> bool:
    count = count_at_most(ordered, value)
    return count > 0 and ordered[count - 1] == value


@step
def _permits(rules: tuple[Any, ...], q: int, item: int) -> bool:
    allowed, banned, numbers = rules
    if item >= len(allowed) or not allowed[item]:
        return False
    return not len(banned) or not _holds(banned, numbers[q] * len(allowed) + item)


@step
def _span(cell_start: np.ndarray, query: int) -> tuple[int, int]:
    return (cell_start[query], cell_start[query + 1]) if query >= 0 else (0, 0)


@step
def _search(
    start: int, stop: int, given: tuple[Any, ...], out: tuple[Any, ...], lanes: Lanes
) -> None:
    table, queries, (chunks, item_at, place_of), rules, own = given
    cell_start, cell_item, quirks, left_out = own
    scores, items, values = out
    n, n_columns = scores.shape[1], chunks.shape[1]
    for q in range(start, stop):
        for place in range(n):
            scores[q, place], items[q, place] = -np.inf, -1
        low, high = _span(cell_start, queries[q])
        for cell in range(low, low if left_out else high):
            item, utility = cell_item[cell] + 0, np.float64(quirks[cell, QUIRK_MEAN])
            if item >= len(rules[0]):  # The covariates come last.
                break
            chunk, lane = divmod(place_of[item], CHUNK)
            for k in range(n_columns):
                utility += table[queries[q], 0, k] * chunks[chunk, k, lane]
            if utility > scores[q, 0] and _permits(rules, q, item):
                _replace_worst(scores[q], items[q], n, utility, item)
    for chunk in range(len(chunks)):
        for q in range(start, stop):
            fits = combine(table[queries[q], 0], chunks[chunk], n_columns, lanes)
            hopefuls = bits_at_least(fits, scores[q, 0])
            if not hopefuls:
                continue
            store(values, 0, fits)
            low, high = _span(cell_start, queries[q])
            while hopefuls:
                lane = lowest_bit(hopefuls)
                hopefuls &= hopefuls - np.uint64(1)
                item, seen = np.int64(item_at[chunk * CHUNK + lane]), cell_item[low:high]
                value = np.float64(values[lane])
                better = _worse(scores[q, 0], items[q, 0], value, item)
                if better and _permits(rules, q, item) and not _holds(seen, item):
                    _replace_worst(scores[q], items[q], n, value, item)
    for q in range(start, stop):
        for size in range(n - 1, 0, -1):
            last_score, last = scores[q, size], np.int64(items[q, size])
            scores[q, size], items[q, size] = scores[q, 0], items[q, 0]
            _replace_worst(scores[q], items[q], size, last_score, last)


@kernel
def best(
    queue: np.ndarray,
    table: np.ndarray,
    queries: np.ndarray,
    chunks: Chunks,
    allowed: np.ndarray,
    banned: np.ndarray,
    numbers: np.ndarray,
    own: Own,
    scores: np.ndarray,
    items: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill `scores` and `items` with the best for each query, a row of `table`, in order.

    `banned` is sorted, and holds ``number * n_items + item`` for each item that the query with
    this number must not get.
    """
    given = table, queries, chunks, (allowed, banned, numbers), own
    out = scores, items, np.empty(CHUNK, table.dtype)
    for task in claimed(queue):
        start = task * QUERIES_PER_TASK
        _search(start, min(start + QUERIES_PER_TASK, len(queries)), given, out, lanes)
