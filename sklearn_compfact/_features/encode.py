"""From ``item_features`` and ``user_features`` to a matrix in which units do not matter."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer

from .._limits import MAX_FEATURES, check_limit
from .._tables.table import refuse_ids_in_index
from .._tables.vocabulary import Vocabulary
from .._typing import Matrix, TableLike
from .read import MATRIX, FeatureTable, read_features

# A sparse product costs about ten times as much for each entry, and a narrow dense one nothing.
_WIDE, _SPARSE_SHARE = 64, 0.1
# Numbers at a time, so that temporaries in double precision stay in the cache.
_BLOCK = 1 << 16
# In standard deviations. The square of a greater value would drown all else in single precision.
_FARTHEST = 1e6


class FeatureColumn(NamedTuple):
    """One of the user's columns."""

    name: str
    shape: list[int]  # of one cell, if it holds numbers
    labels: list[str] | None  # sorted, if it holds a category or tags

    def names(self) -> list[str]:
        if self.labels is not None:
            return [f"{self.name}={label}" for label in self.labels]
        return [f"{self.name}{k}" for k in range(self.shape[0])] if self.shape else [self.name]


class Scaling(NamedTuple):
    """A number ``x`` becomes ``(x - offset) * factor``, and a blank one is `mean`."""

    mean: np.ndarray
    offset: np.ndarray
    factor: np.ndarray


def _blocks(numbers: np.ndarray) -> Iterator[slice]:
    size = max(_BLOCK // max(numbers.shape[1], 1), 1)
    return (slice(start, start + size) for start in range(0, len(numbers), size))


def _dense_sums(numbers: np.ndarray, middle: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The count, sum and sum of squares of ``(x - middle) * gain``, without the blanks."""
    sums = np.zeros((3, numbers.shape[1]))
    for block in _blocks(numbers):
        values = numbers[block].astype(np.float64)
        values -= middle
        values *= gain
        if np.isnan(total := values.sum(axis=0)).any():
            blank = np.isnan(values)
            values[blank] = 0
            sums[0] -= blank.sum(axis=0)
            total = values.sum(axis=0)
        sums[0] += len(values)
        sums[1] += total
        sums[2] += np.einsum("tk,tk->k", values, values)
    return sums


def _sparse_sums(numbers: Matrix, middle: np.ndarray, gain: np.ndarray) -> np.ndarray:
    (n_rows, width), filled = numbers.shape, ~np.isnan(numbers.data)
    n_zeros, column = n_rows - np.bincount(numbers.indices, None, width), numbers.indices[filled]
    values, zero = (numbers.data[filled] - middle[column]) * gain[column], -middle * gain
    return np.array([np.bincount(column, values**k, width) + n_zeros * zero**k for k in range(3)])


def _scaling(numbers: Matrix) -> Scaling:
    """Standardise each column, but send one of two values to 0 and 1, and a constant one to 0."""
    if sparse := scipy.sparse.issparse(numbers):
        ends = numbers.nanmin(axis=0).toarray(), numbers.nanmax(axis=0).toarray()
    else:
        ends = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    low, high = (np.nan_to_num(end.astype(np.float64).ravel()) for end in ends)
    # Moments are taken in [-1, 1], where no unit overflows and no offset cancels.
    middle, half = high / 2 + low / 2, high / 2 - low / 2
    gain = 1 / np.where(half > np.finfo(np.float64).tiny, half, np.inf)
    count, *sums = (_sparse_sums if sparse else _dense_sums)(numbers, middle, gain)
    center, square = sums / np.maximum(count, 1)
    two_values = (square > 1 - 1e-12) | (gain == 0)
    mean = middle + half * center
    offset = np.zeros_like(mean) if sparse else np.where(two_values, low, mean)
    return Scaling(mean, offset, gain / np.sqrt(np.where(two_values, 4, square - center**2)))


def _scaled(numbers: Matrix, order: np.ndarray, scaling: Scaling) -> Matrix:
    if scipy.sparse.issparse(numbers):
        out = numbers[order]
        values = np.where(np.isnan(out.data), scaling.mean[out.indices], out.data)
        out.data = (values * scaling.factor[out.indices]).astype(np.float32)
        return out
    out = np.empty(numbers.shape, np.float32)
    for block in _blocks(numbers):
        given = numbers[order[block]]
        values = given.astype(np.float64)
        if (blank := np.isnan(given)).any():
            np.copyto(values, scaling.mean, where=blank)
        values -= scaling.offset
        values *= scaling.factor
        out[block] = values
    return out


def _is_wide_and_sparse(n_rows: int, width: int, n_entries: int) -> bool:
    return width > _WIDE and n_entries < _SPARSE_SHARE * n_rows * width


def _numbers(table: FeatureTable, sources: list[FeatureColumn], sparse: bool) -> Matrix:
    """The columns of numbers side by side. Only a matrix is ever sparse."""
    if table.is_matrix:
        matrix = table.columns[MATRIX]
        if sparse:
            return scipy.sparse.csr_array(matrix, dtype=np.float64)
        return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    n_rows = len(table.ids.codes)
    parts = [table.columns[s.name].reshape(n_rows, -1).T for s in sources if s.labels is None]
    return np.concatenate(parts).T if parts else np.empty((n_rows, 0))


def _sorted_ids(table: FeatureTable) -> tuple[Vocabulary, np.ndarray]:
    """The ids in order, and the row of each."""
    ids = Vocabulary.of(table.ids)
    order = np.empty(len(ids), np.intp)
    order[ids.encode(table.ids)] = np.arange(len(ids))
    return ids, order


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """How features become columns: first the numbers, and then a 0 or 1 for each label.

    A matrix is float32, with a row for each id in sorted order. It is a C-contiguous array, or a
    CSR array if the features at fit were wide and sparse.
    """

    columns: list[FeatureColumn]
    scaling: Scaling
    from_matrix: bool
    sparse: bool

    @classmethod
    def fit(
        cls, features: TableLike, name: str, known: Vocabulary
    ) -> tuple[FeatureEncoder, Vocabulary, Matrix]:
        """An encoder, the ids and their matrix. `known` holds the ids of the comparisons."""
        refuse_ids_in_index(features, name, known.ids)
        table = read_features(features, name)
        known.require_kind(table.ids)
        ids, order = _sorted_ids(table)
        if len(known) and (known.find(ids.ids) < 0).all():
            raise ValueError(
                f"{name} has none of the ids in X: its ids begin {ids.ids[:3].tolist()}, and those "
                f"in X {known.ids[:3].tolist()}. The ids go in its first column."
            )
        sources, n_entries = [], 0
        for title, column in table.columns.items():
            if isinstance(column, list):
                sources.append(FeatureColumn(title, [], sorted(set(chain.from_iterable(column)))))
                n_entries += sum(map(len, column))
            else:
                sources.append(FeatureColumn(title, list(column.shape[1:]), None))
                n_entries += column.size
        widths = [len(source.names()) for source in sources]
        most = f"{max(widths):,} from column {sources[np.argmax(widths)].name!r}"
        check_limit(sum(widths), MAX_FEATURES, f"features in {name} ({most})")
        sparse = _is_wide_and_sparse(len(ids), sum(widths), n_entries)
        numbers = _numbers(table, sources, sparse)
        encoder = cls(sources, _scaling(numbers), table.is_matrix, sparse)
        return encoder, ids, encoder._encode(table, numbers, order)

    def transform(self, features: TableLike, name: str) -> tuple[Vocabulary, Matrix]:
        """The ids and the matrix of more features. Labels that the fit did not see are ignored."""
        if self.from_matrix and not isinstance(features, tuple):
            raise ValueError(f"{name} must be a tuple (ids, matrix), as it was at fit.")
        table = read_features(features, name, {s.name: s.labels is not None for s in self.columns})
        ids, order = _sorted_ids(table)
        for source in self.columns:
            column = table.columns[source.name]
            if source.labels is not None or list(column.shape[1:]) == source.shape:
                continue
            if table.is_matrix or not np.isnan(column).all():
                where = name if table.is_matrix else f"{name}, column {source.name!r},"
                raise ValueError(
                    f"{where} has {np.prod(column.shape[1:], dtype=int)} numbers for each id, "
                    f"but had {len(source.names())} at fit."
                )
            table.columns[source.name] = np.full((len(ids), *source.shape), np.nan)
        with np.errstate(over="ignore"):
            matrix = self._encode(table, _numbers(table, self.columns, self.sparse), order)
        for row, k in zip(*(abs(matrix) > _FARTHEST).nonzero(), strict=True):
            raise ValueError(
                f"Row {order[row]} of {name}: {self.names[k]!r} is over {_FARTHEST:,.0f} standard "
                "deviations from its values at fit. Is it in another unit?"
            )
        return ids, matrix

    def _encode(self, table: FeatureTable, numbers: Matrix, order: np.ndarray) -> Matrix:
        parts = [_scaled(numbers, order, self.scaling)]
        for name, _, labels in self.columns:
            if labels:
                counter = CountVectorizer(
                    analyzer=iter, vocabulary=labels, binary=True, dtype=np.float32
                )
                parts.append(counter.transform(table.columns[name])[order])
        if self.sparse:
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, parts)), format="csr")
        return np.hstack([parts[0], *(p.toarray() for p in parts[1:])]) if parts[1:] else parts[0]

    @cached_property
    def _origins(self) -> list[tuple[int, str]]:
        numbers_first = sorted(enumerate(self.columns), key=lambda s: s[1].labels is not None)
        return [(k, name) for k, source in numbers_first for name in source.names()]

    @property
    def names(self) -> list[str]:
        """A name for each column of the matrix, such as "year", "genres=Comedy" or "x17"."""
        return [name for _, name in self._origins]

    @property
    def sources(self) -> np.ndarray:
        """For each column of the matrix, the position in `source_names` of where it came from."""
        return np.array([k for k, _ in self._origins], dtype=np.intp)

    @property
    def source_names(self) -> list[str]:
        """The user's columns, without the id. A matrix is one, named "x"."""
        return [source.name for source in self.columns]
