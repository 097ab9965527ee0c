"""Splitters that keep users in the training set and answers out of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from ._observations.folds import item_folds, row_folds, splits_of, units_of
from ._observations.reading import read_groups, read_rows
from ._observations.rows import Rows
from ._settings import generator
from ._typing import ColumnLike, Seed, TableLike
from ._validation import check_count, check_flag

__all__ = ["UserItemKFold", "UserStratifiedKFold"]


class _UserKFold(BaseCrossValidator):
    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = True, random_state: Seed = None
    ) -> None:
        self.n_splits = check_count("n_splits", n_splits, 2)
        self.shuffle = check_flag("shuffle", shuffle)
        self.random_state = random_state

    def _folds(self, rows: Rows, rng: np.random.Generator | None) -> np.ndarray:
        raise NotImplementedError

    def get_n_splits(
        self, X: TableLike = None, y: ColumnLike = None, groups: ColumnLike = None
    ) -> int:
        """The number of folds.

        Parameters
        ----------
        X, y, groups
            Ignored.
        """
        return self.n_splits

    def split(
        self, X: TableLike, y: ColumnLike = None, groups: ColumnLike = None
    ) -> Iterator[tuple[Any, Any]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : rows
            As in ``fit``.
        y
            Ignored.
        groups : array-like of shape (n_rows,), default=None
            Rows that share a group are held out together.
        """
        rng = generator(self.random_state) if self.shuffle else None
        rows = read_rows(X)
        rows = replace(rows, group=read_groups(groups, len(rows)))
        yield from splits_of(self._folds(rows, rng), self.n_splits)


class UserStratifiedKFold(_UserKFold):
    """Spread each user's rows over the folds. Rows of one answer or group stay together.

    A user may have fewer rows than there are folds.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=True
    random_state : int, RandomState or Generator, default=None

    Examples
    --------
    >>> X = [("u", "a", "b"), ("u", "b", "c"), ("v", "a", "c"), ("v", "c", "b")]
    >>> [test.tolist() for _, test in UserStratifiedKFold(2, shuffle=False).split(X)]
    [[0, 2], [1, 3]]
    """

    def _folds(self, rows: Rows, rng: np.random.Generator | None) -> np.ndarray:
        return row_folds(rows.user, units_of(rows), self.n_splits, rng)


class UserItemKFold(_UserKFold):
    """Hold out some of each user's items, with every row that touches them.

    Use it for pairs derived from ratings or rankings, where held-out rows would follow from the
    rest. A row is tested in the fold of each of its two items, so this splitter does not suit
    ``cross_val_predict``.

    Answers and groups of several rows stay whole, as in `UserStratifiedKFold`, with one exception:
    a user's only ranking or set of ratings is cut by its items, or that user would be unseen.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=True
    random_state : int, RandomState or Generator, default=None
    """

    def _folds(self, rows: Rows, rng: np.random.Generator | None) -> np.ndarray:
        return item_folds(rows, units_of(rows), self.n_splits, rng)
