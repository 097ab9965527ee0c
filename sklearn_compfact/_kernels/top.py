"""Each query's best items."""

from typing import Any

import numpy as np
from numba import prange

from .compiler import driver, formula, kernel, step
from .dense import combine
from .predict import with_quirk
from .rows import Lanes, aligned_zeros, any_above, store
from .threads import claimed

CHUNK = 64
QUERIES_PER_TASK = 32


def chunked(items: np.ndarray) -> np.ndarray:
    """Lay items out as (n_chunks, n_columns, CHUNK), so that one vector scores a whole chunk."""
    rows = np.pad(items, ((0, -len(items) % CHUNK), (0, 0))).reshape(-1, CHUNK, items.shape[1])
    chunks = aligned_zeros((len(rows), items.shape[1], CHUNK), items.dtype)
    chunks[:] = rows.transpose(0, 2, 1)
    return chunks


@formula
def _worse(score: float, item: int, other_score: float, other: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other))


@step
def _replace_worst(scores: np.ndarray, items: np.ndarray, size: int, score: Any, item: int) -> None:
    """Put an entry at the root of a heap that keeps its worst there, and let it sink."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _worse(
            scores[child + 1], items[child + 1], scores[child], items[child]
        ):
            child += 1
        if not _worse(scores[child], items[child], score, item):
            break
        scores[place], items[place] = scores[child], items[child]
        place = child
    scores[place], items[place] = score, item


@step
def _holds(ordered: np.ndarray, value: int) -> bool:
    low, size = 0, len(ordered)
    while size > 1:
        low += (size >> 1) * (ordered[low + (size >> 1)] <= value)
        size -= size >> 1
    return size > 0 and ordered[low] == value


@formula
def _permits(rules: tuple[Any, ...], q: int, item: int) -> bool:
    allowed, banned, numbers = rules
    if item >= len(allowed) or not allowed[item]:
        return False
    return not len(banned) or not _holds(banned, numbers[q] * len(allowed) + item)


@step
def _search(
    start: int, stop: int, given: tuple[Any, ...], out: tuple[Any, ...], lanes: Lanes
) -> None:
    queries, chunks, rules, spans, cell_item, cells, quirk_variance = given
    scores, items, values = out
    n = scores.shape[1]
    for q in range(start, stop if cells.shape[1] else start):
        for cell in range(spans[q, 0], spans[q, 1]):
            item, fit = np.int64(cell_item[cell]), 0.0
            for k in range(queries.shape[1]):
                fit += queries[q, k] * chunks[item // CHUNK, k, item % CHUNK]
            utility = with_quirk(fit, cells, cell, quirk_variance)[0]
            if utility > scores[q, 0] and _permits(rules, q, item):
                _replace_worst(scores[q], items[q], n, utility, item)
    for chunk in range(len(chunks)):
        for q in range(start, stop):
            fits = combine(queries[q], chunks[chunk], queries.shape[1], lanes)
            if any_above(fits, scores[q, 0]):
                store(values, 0, fits)
                for k in range(CHUNK):
                    item = chunk * CHUNK + k
                    if values[k] > scores[q, 0] and _permits(rules, q, item):  # noqa: SIM102
                        if not _holds(cell_item[spans[q, 0] : spans[q, 1]], item):
                            _replace_worst(scores[q], items[q], n, np.float64(values[k]), item)
    for q in range(start, stop):
        for size in range(n - 1, 0, -1):
            last_score, last = scores[q, size], np.int64(items[q, size])
            scores[q, size], items[q, size] = scores[q, 0], items[q, 0]
            _replace_worst(scores[q], items[q], size, last_score, last)


@kernel
def best(
    queue: np.ndarray,
    queries: np.ndarray,
    chunks: np.ndarray,
    allowed: np.ndarray,
    banned: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
    cell_item: np.ndarray,
    cells: np.ndarray,
    quirk_variance: float,
    scores: np.ndarray,
    items: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill each row of `scores` (given as -inf) and `items` with the best, in order.

    The items in a query's span of `cell_item` are left out if `cells` is empty, and otherwise
    compete with their quirks added. `banned` is sorted, and holds ``number * n_items + item`` for
    each item that the query with this number must not get.
    """
    given = queries, chunks, (allowed, banned, numbers), spans, cell_item, cells, quirk_variance
    out = scores, items, np.empty(CHUNK, queries.dtype)
    for task in claimed(queue):
        start = task * QUERIES_PER_TASK
        _search(start, min(start + QUERIES_PER_TASK, len(queries)), given, out, lanes)


@driver
def best_in_parallel(n_threads: int, *args: Any) -> None:
    for _ in prange(n_threads):
        best(*args)
