"""Clicks, plays and purchases."""

from typing import Any

import numpy as np
import scipy.sparse

from .._data.comparisons import starts_of
from .._data.hashing import sorted_distinct
from .._data.ids import Place, read_ids
from .._limits import MAX_ROWS, check_limit
from .._parameters import check_count, check_size, generator
from ._result import Pairs, build_X, finish, taken
from ._sampling import draw_losers
from ._source import Source, encode, rows_as_columns, warn_of_unused


def _stored_entries(matrix: Any) -> dict[str, np.ndarray]:
    matrix = scipy.sparse.coo_array(matrix)
    if (bad := ~(np.isfinite(matrix.data) & (matrix.data >= 0))).any():
        at = bad.argmax()
        raise ValueError(
            f"Row {matrix.row[at]}, column {matrix.col[at]} of the matrix: {matrix.data[at]} is "
            "not a count of interactions."
        )
    return {"user": matrix.row[matrix.data > 0], "item": matrix.col[matrix.data > 0]}


def from_interactions(
    data: Any,
    user: Any = "user",
    item: Any = "item",
    *,
    n_negatives: int = 20,
    popularity: float = 0.5,
    catalogue: Any = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Any = None,
) -> Pairs:
    """Let each item that a user touched beat some that the user did not, as BPR does.

    The pairs of one interaction are one group. The column ``sampled`` of `X` says that the losers
    were drawn, so ``recommend`` does not take them for seen.

    Parameters
    ----------
    data : frame, dict of columns, list of (user, item), or sparse matrix
        One interaction a row; repeats count once. In a matrix, each positive entry is one, and
        the ids are its row and column.
    user, item : column names
    n_negatives : int, default=20
        The losers drawn for each interaction.
    popularity : float, default=0.5
        Losers are drawn in proportion to their number of users to this power. 0 is uniform.
    catalogue : sequence of ids, default=None
        The items to draw from, each as often as it counts towards popularity. By default, the
        items in `data`. To fold in a few users, pass the training table's item column.
    blanks, binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> from_interactions([("u", "a"), ("v", "b")], n_negatives=1).X.tolist()
    [('u', 'a', 'b', True), ('v', 'b', 'a', True)]
    """
    n_negatives, rng = check_count("n_negatives", n_negatives, 1), generator(random_state)
    if scipy.sparse.issparse(data):
        data, user, item = _stored_entries(data), "user", "item"
    elif isinstance(data, list | tuple):
        user, item = data = rows_as_columns(data, "user", "item")
    source = Source(data)
    source.skip_blanks(blanks, user, item)
    users, (user_codes,) = encode(source.ids(user))
    others = [] if catalogue is None else [read_ids(catalogue, Place("catalogue"))]
    items, (item_codes, *stock) = encode(source.ids(item), *others)
    owner, winner = np.divmod(
        sorted_distinct(user_codes * np.int64(len(items)) + item_codes), len(items)
    )
    check_limit(len(winner) * n_negatives, MAX_ROWS, "pairs (lower n_negatives)")

    counts = np.bincount(stock[0] if stock else winner, minlength=len(items))
    share = (counts / counts.max(initial=1)) ** check_size("popularity", popularity)
    weights = np.ceil(share * 2**30).astype(np.int64).clip(1) * (counts > 0)
    has_losers = (np.bincount(owner, weights[winner] > 0) < np.count_nonzero(weights))[owner]
    if not has_losers.any():
        raise ValueError("There is no item to draw as a loser. Name more items in catalogue.")
    warn_of_unused(int(np.sum(~has_losers)), "interactions of users who touched every item")
    owner, winner = owner[has_losers], winner[has_losers]

    losers = np.empty((len(winner), n_negatives), dtype=np.intp)
    draw_losers(
        starts_of(np.bincount(owner)), winner, starts_of(weights), rng.random(losers.shape), losers
    )
    groups = np.repeat(np.arange(len(winner)), n_negatives)
    ids = taken(users[owner], groups), taken(items[winner], groups), taken(items, losers.ravel())
    X = build_X(len(groups), ids, {"sampled": np.broadcast_to(True, len(groups)).__getitem__})
    return finish(Pairs(X, np.ones(len(X)), np.ones(len(X)), groups), binary, rng)
