"""A square table of win counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from .._limits import MAX_WEIGHT
from .._tables.ids import read_ids
from .._tables.table import Table, names_of
from .._tables.values import Place, as_text, listed
from .._tables.vocabulary import encode
from .._typing import Ids, Seed, TableLike
from ._result import Pairs, build_X, finish, taken

# What tables print where an item would meet itself.
_CROSSED = {"-", "--", "x", "X", "*", "\N{EN DASH}", "\N{EM DASH}", "\N{MULTIPLICATION SIGN}"}


def _row_labels(data: TableLike, table: Table) -> tuple[list[Any], list[Any]]:
    """The item of each row, and the names of the columns that hold counts."""
    names, index = table.names, data.index if hasattr(data, "iloc") else None
    if len(names) == table.n_rows + 1 and (
        index is None or as_text(table.names[0]) not in map(as_text, index)
    ):
        labels = listed(table.values(names[0]))
        if index is None or {*map(as_text, labels)} & {*map(as_text, names[1:])}:
            return labels, names[1:]
    if index is not None:
        numbered = index.name is None and list(index) == list(range(table.n_rows))
        if not numbered or {*map(as_text, index)} == {*map(as_text, names)}:
            return list(index), names
    if len(names) != table.n_rows:
        raise ValueError(
            f"The table must be square, but has {table.n_rows} rows and {len(names)} columns."
        )
    return names, names


def _labelled_counts(data: TableLike) -> tuple[np.ndarray, list[Any]]:
    """The counts with their columns in the order of the rows, and the items in that order."""
    table = Table(data).require_rows()
    items, names = _row_labels(data, table)
    # A file's header is text even where its first column is read as numbers.
    rows, columns = list(map(as_text, items)), {as_text(name): name for name in names}
    if odd := sorted(set(rows) ^ set(columns)):
        raise ValueError(
            f"Each item needs both a row and a column, but these have only one: {odd!r:.300}. "
            "Add them with zeros, or leave them out if they are totals."
        )
    counts = np.empty((len(rows), len(rows)))
    for k, name in enumerate(map(columns.get, rows)):
        cells = listed(table.values(name))
        cells[k] = 0 if as_text(cells[k]) in _CROSSED else cells[k]
        counts[:, k] = Table({name: cells}).numbers(name, allow_blank=True)
    return counts, items


def from_matrix(
    data: TableLike, items: Ids = None, *, binary: bool = False, random_state: Seed = None
) -> Pairs:
    """Read a square table of how often each row's item beat each column's.

    Each count becomes a row of user 0, with the count as its weight. A blank is a count of 0.

    Parameters
    ----------
    data : table, or sparse matrix
        A frame's columns are named by item, and so are its rows: by its index, or by a first
        column. Rows with no names are in the order of the columns.
    items : sequence of ids, default=None
        The items of an array's rows and columns. By default, their positions.
    binary, random_state
        As in `from_outcomes`.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> pairs = from_matrix([[0, 3], [1, 0]], ["a", "b"])
    >>> pairs.X.tolist(), pairs.sample_weight.tolist()
    ([[0, 'a', 'b'], [0, 'b', 'a']], [3.0, 1.0])
    """
    if isinstance(data, Mapping) or names_of(data):
        if items is not None:
            raise ValueError("items is for arrays. A frame names its items by its columns.")
        data, items = _labelled_counts(data)
    elif not scipy.sparse.issparse(data):
        data = np.ma.filled(np.ma.asarray(data, dtype=np.float64), 0)
    if data.ndim != 2 or data.shape[0] != data.shape[1]:
        raise ValueError(f"The table must be square, but its shape is {data.shape}.")
    n_items = data.shape[0]
    given = read_ids(np.arange(n_items) if items is None else listed(items), Place("the items"))
    ids, (codes,) = encode(given)
    if not len(ids) == len(codes) == n_items:
        raise ValueError(
            f"The table needs {n_items} distinct items, but {len(codes)} are named, of which "
            f"{len(ids)} differ."
        )
    matrix = scipy.sparse.coo_array(data, dtype=np.float64)
    filled = (matrix.data != 0) & ~np.isnan(matrix.data)
    first, second = codes[matrix.row[filled]], codes[matrix.col[filled]]
    counts = matrix.data[filled]
    for bad, why in (
        ((counts < 0) | (counts > MAX_WEIGHT), f"is not a count from 0 to {MAX_WEIGHT:g}"),
        (first == second, "is on the diagonal, but no item beats itself. Leave out any totals"),
    ):
        if bad.any():
            row, column = ids[[first[bad][0], second[bad][0]]].tolist()
            raise ValueError(f"Row {row!r}, column {column!r}: {counts[bad][0]:g} {why}.")
    user = np.zeros(len(counts), np.int64).__getitem__
    X = build_X(len(counts), (user, taken(ids, first), taken(ids, second)), {})
    return finish(Pairs(X, np.ones(len(X)), counts, np.arange(len(X))), binary, random_state)
