"""Clicks, plays and purchases."""

import numpy as np
import scipy.sparse

from .._engine.compiler import kernel
from .._engine.stretches import count_at_most, starts_of
from .._limits import MAX_ROWS, check_limit
from .._settings import generator
from .._tables.hashing import sorted_distinct
from .._tables.ids import read_ids
from .._tables.table import Table, warn_of_unused
from .._tables.values import Place
from .._tables.vocabulary import encode
from .._typing import ColumnLike, Matrix, Name, Seed, TableLike
from .._validation import check_count, check_size
from ._result import Pairs, build_X, finish, taken


@kernel
def _draw_losers(
    starts: np.ndarray, item: np.ndarray, edges: np.ndarray, draws: np.ndarray, out: np.ndarray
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
                point = min(int(draws[t, draw] * length), length - 1)
                point += skipped[count_at_most(gaps[: len(mine)], point)]
                out[t, draw] = count_at_most(edges, point) - 1


def _stored_entries(matrix: Matrix) -> dict[str, np.ndarray]:
    matrix = scipy.sparse.coo_array(matrix)
    if (bad := ~(np.isfinite(matrix.data) & (matrix.data >= 0))).any():
        at = bad.argmax()
        raise ValueError(
            f"Row {matrix.row[at]}, column {matrix.col[at]} of the matrix: {matrix.data[at]} is "
            "not a count of interactions."
        )
    return {"user": matrix.row[matrix.data > 0], "item": matrix.col[matrix.data > 0]}


def from_interactions(
    data: TableLike,
    user: Name = "user",
    item: Name = "item",
    *,
    n_negatives: int = 20,
    popularity: float = 0.5,
    catalogue: ColumnLike = None,
    blanks: str = "error",
    binary: bool = False,
    random_state: Seed = None,
) -> Pairs:
    """Let each item that a user touched beat some that the user did not, as BPR does.

    The pairs of one interaction are one group. The column ``sampled`` of `X` says that the losers
    were drawn, so ``recommend`` does not take them for seen.

    Parameters
    ----------
    data : table, such as a list of (user, item), or sparse matrix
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
    table = Table.with_columns(data, user, item)
    table.skip_blanks(blanks, user, item)
    users, (user_codes,) = encode(table.ids(user))
    others = [] if catalogue is None else [read_ids(catalogue, Place("catalogue"))]
    items, (item_codes, *stock) = encode(table.ids(item), *others)
    clicks = sorted_distinct(user_codes * np.int64(len(items)) + item_codes)
    owner, winner = np.divmod(clicks, len(items))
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
    starts, edges = starts_of(np.bincount(owner)), starts_of(weights)
    _draw_losers(starts, winner, edges, rng.random(losers.shape), losers)
    groups = np.repeat(np.arange(len(winner)), n_negatives)
    ids = taken(users[owner], groups), taken(items[winner], groups), taken(items, losers.ravel())
    X = build_X(len(groups), ids, {"sampled": np.broadcast_to(True, len(groups)).__getitem__})
    return finish(Pairs(X, np.ones(len(X)), np.ones(len(X)), groups), binary, rng)
