"""What a converter returns."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from .._limits import MAX_ROWS
from .._settings import generator
from .._typing import Seed
from .._validation import check_flag

IDS = "user", "first", "second"
# Whole numbers of up to 15 digits stay exact as floats.
_ANSWER_IDS = 10**15
# This many rows of X stay in the cache while their columns are written in turn.
_BLOCK = 1 << 13

# A column that is computed a block at a time, so that it is never held beside X.
type Filler = Callable[[slice], np.ndarray]


class Pairs(NamedTuple):
    """Comparisons, ready for ``fit(X, y, sample_weight)`` and ``split(X, y, groups)``.

    Attributes
    ----------
    X : ndarray of shape (n_rows, 3), or structured array of shape (n_rows,)
        User, first item, second item: int64 if the ids fit, and otherwise objects. Where there is
        more to say, these are the fields ``user``, ``first`` and ``second``, followed by
        ``answer``, ``sampled``, ``user_count`` or ``delta_<name>``.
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


def taken(ids: np.ndarray, positions: np.ndarray) -> Filler:
    return lambda rows: ids.take(positions[rows], mode="clip")


def build_X(n_rows: int, ids: Sequence[Filler], named: Mapping[str, Filler]) -> np.ndarray:
    """A plain array of the three columns of ids, or a structured one if there are `named` ones."""
    columns = dict(zip(IDS, ids, strict=True)) | dict(named)
    dtypes = {name: cells(slice(0)).dtype for name, cells in columns.items()}
    if named:
        X = np.zeros(n_rows, list(dtypes.items()))  # With object fields, np.empty is far slower.
        outs = [X[name] for name in columns]
    else:
        X = np.empty((3, n_rows), np.result_type(*dtypes.values())).T
        outs = list(X.T)
    for start in range(0, n_rows, _BLOCK):
        rows = slice(start, start + _BLOCK)
        for out, cells in zip(outs, columns.values(), strict=True):
            out[rows] = cells(rows)
    return X


def first_answer(*content: np.ndarray) -> int:
    """Where a conversion's answer ids start: the same for the same content, else far apart."""
    digest = sha256()
    for part in content:
        digest.update(len(part).to_bytes(8))
        if part.dtype == object:
            digest.update("\0".join(map(str, part.tolist())).encode(errors="surrogatepass"))
        else:
            digest.update(np.ascontiguousarray(part).data)
    # Lists, sampled pairs and the halves of ties each take numbers of their own.
    return int.from_bytes(digest.digest()) % (_ANSWER_IDS - 4 * MAX_ROWS)


def _swap_sides(X: np.ndarray, rows: np.ndarray) -> None:
    """``sampled`` stays as it is: it speaks of the loser, on whichever side."""
    first, second = (X["first"], X["second"]) if X.dtype.names else X.T[1:]
    first[rows], second[rows] = second[rows], first[rows]
    for name in X.dtype.names or ():
        if name.startswith("delta_"):
            X[name][rows] = 0 - X[name][rows]  # Negating would write -0.0.


def finish(pairs: Pairs, binary: bool, random_state: Seed, swap: bool = True) -> Pairs:
    """Give `pairs` the binary form if that is asked for: ties split, sides swapped at random."""
    if not len(pairs.X):
        raise ValueError("The table gives no comparisons.")
    if not check_flag("binary", binary):
        return pairs
    mixed = (pairs.y > 0) & (pairs.y < 1)
    rows = np.repeat(np.arange(len(mixed)), 1 + mixed)
    X, y, weight, groups = (column.take(rows, axis=0) for column in pairs)
    won = (y > 0) & np.append(True, rows[1:] != rows[:-1])
    weight *= np.where(won, y, 1 - y)
    if "answer" in (X.dtype.names or ()):
        # Within one answer, the two halves of a tie would contradict each other.
        X["answer"][mixed[rows]] = X["answer"].max() + 1 + np.arange(2 * mixed.sum())
    if swap:
        swapped = generator(random_state).random(len(X)) < 0.5
        _swap_sides(X, np.flatnonzero(swapped))
        won ^= swapped
    return Pairs(X, won.astype(np.int64), weight, groups)
