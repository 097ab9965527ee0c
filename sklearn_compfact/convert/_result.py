"""What a converter returns."""

from typing import Any, NamedTuple

import numpy as np

from .._parameters import check_flag, generator


class Pairs(NamedTuple):
    """Comparisons, ready for ``fit(X, y, sample_weight)`` and ``split(X, y, groups)``.

    Attributes
    ----------
    X : ndarray of shape (n_rows, 3)
        User, first item, second item: int64 if all ids fit, and otherwise objects.
    y : ndarray of shape (n_rows,)
        1 if the first item won, 0 if the second did, 0.5 for a tie.
    sample_weight : ndarray of shape (n_rows,)
    groups : ndarray of shape (n_rows,)
        Rows with the same number come from one answer, and must be held out together.
    """

    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray
    groups: np.ndarray


def stack_ids(*columns: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Build ``X`` from each column's ids and the positions to take from them."""
    dtype = np.result_type(*(ids for ids, _ in columns))
    X = np.empty((len(columns), len(columns[0][1])), dtype)
    for out, (ids, positions) in zip(X, columns, strict=True):
        ids.astype(dtype, copy=False).take(positions, out=out, mode="clip")
    return X.T


def finish(pairs: Pairs, binary: bool, random_state: Any, swap: bool = True) -> Pairs:
    """Give `pairs` the binary form if that is asked for: ties split, sides swapped at random."""
    if not len(pairs.X):
        raise ValueError("The table gives no comparisons.")
    if not check_flag("binary", binary):
        return pairs
    mixed = (pairs.y > 0) & (pairs.y < 1)
    rows = np.repeat(np.arange(len(mixed)), 1 + mixed)
    X, y, weight, groups = (column[rows] for column in pairs)
    won = (y > 0) & np.append(True, rows[1:] != rows[:-1])
    weight *= np.where(won, y, 1 - y)
    if swap:
        swapped = generator(random_state).random(len(X)) < 0.5
        X[swapped, 1:] = X[swapped, :0:-1]
        won ^= swapped
    return Pairs(X, won.astype(np.int64), weight, groups)
