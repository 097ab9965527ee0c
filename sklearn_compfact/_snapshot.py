"""The model as it stood when a call began, and the reading of that call's input into its codes."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from ._engine.stretches import starts_of
from ._engine.threads import ThreadLimit
from ._limits import MAX_ANSWER_ITEMS, MAX_ROWS, check_limit
from ._model.model import Model
from ._model.occasions import Occasions
from ._observations.reading import Schema, column_place, split_X
from ._observations.rows import Rows
from ._tables.entries import Entries
from ._tables.ids import IdColumn, flat_ids, query, read_queries
from ._tables.offers import read_offers, with_none
from ._tables.table import Table
from ._tables.values import Place
from ._typing import Columns, Estimator, Ids, Name, TableLike


def unfrozen(estimator: Estimator) -> Estimator:
    return unfrozen(estimator.estimator) if isinstance(estimator, FrozenEstimator) else estimator


def own_estimator(estimator: Estimator) -> Estimator:
    """The estimator of this package that a user passed, fitted or not."""
    if not hasattr(estimator := unfrozen(estimator), "_snapshot"):
        raise TypeError(
            f"Expected a PairwiseMatrixFactorization. Got {type(estimator).__name__}. Of a search, "
            "pass best_estimator_; of a pipeline, its last step."
        )
    return estimator


def snapshot_of(estimator: Estimator) -> Snapshot:
    return own_estimator(estimator)._snapshot()


class Snapshot(ThreadLimit):
    """Codes hold for one model only, and another thread may replace the estimator's at any time.

    As a context, it holds the kernels to the estimator's number of threads.
    """

    def __init__(self, model: Model, refuses_unknown: bool, n_threads: int | None) -> None:
        self.model, self.refuses_unknown, self._n_threads = model, refuses_unknown, n_threads

    def _checked(self, column: IdColumn, codes: np.ndarray, known: bool = False) -> np.ndarray:
        if (known or self.refuses_unknown) and (codes < 0).any():
            row, why = (codes < 0).argmax(), "" if known else ', and handle_unknown is "error"'
            value = column.values.item(row)
            raise ValueError(f"{column.place.at(row)}: {value!r} was not seen in training{why}.")
        return codes

    def user_codes(self, column: IdColumn, known: bool = False) -> np.ndarray:
        """The code in each row. An unseen id has -1, or is an error if all must be `known`."""
        self.model.first_users.require_kind(column)
        return self._checked(column, column.spread(self.model.user_codes(column.ids)), known)

    def item_codes(self, column: IdColumn, known: bool = False) -> np.ndarray:
        self.model.items.require_kind(column)
        return self._checked(column, self.model.items.encode(column), known)

    def require_alike(self, X: TableLike, rows: Rows) -> None:
        """Refuse the `rows` of `X` unless their columns and their ids suit the model."""
        self.model.catalogue.schema.require(Schema.of(X))
        self.model.first_users.require_kind(IdColumn(rows.users.ids, rows.user, column_place(0)))
        for k, side in ((1, rows.first), (2, rows.second)):
            self.item_codes(IdColumn(rows.items.ids, side, column_place(k)))

    def rows(self, X: TableLike) -> Rows:
        """The rows to predict, in the model's codes."""
        model, (columns, further) = self.model, split_X(X, ("sampled",))
        model.catalogue.schema.require(Schema.of(X))
        user, first, second = (read_queries(*column) for column in columns)
        codes = self.user_codes(user), self.item_codes(first), self.item_codes(second)
        return Rows(model.first_users, model.items, *codes, **further)

    def together(self, **named: Ids) -> tuple[list[np.ndarray], tuple[int, ...]]:
        """Encode users and then items, and broadcast them against each other."""
        codes: list[np.ndarray] = []
        shapes = []
        for name, ids in named.items():
            values, shape = flat_ids(ids)
            column = read_queries(values, Place(name))
            codes.append(self.item_codes(column) if codes else self.user_codes(column))
            shapes.append(shape)
        if len(set(shapes)) > 1:
            shape = np.broadcast_shapes(*shapes)
            check_limit(int(np.prod(shape, dtype=object)), MAX_ROWS, "predictions")
            codes = [
                np.broadcast_to(c, shape).flatten()
                for c in map(np.reshape, codes, shapes, strict=True)
            ]
        return codes, shape

    def _excluded(self, ids: Ids) -> np.ndarray:
        """An item that the model lacks is never an error here."""
        self.model.items.require_kind(column := query(ids, "exclude"))
        return self.model.items.encode(column)

    def allowed(self, candidates: Ids, exclude: Ids) -> np.ndarray:
        """A mask over the items."""
        if candidates is None and exclude is None:
            return self.model.catalogue.everything
        allowed = np.full(len(self.model.items) + 1, candidates is None)  # The last takes the -1.
        if candidates is not None:
            allowed[self.item_codes(query(candidates, "candidates"))] = True
        if exclude is not None:
            allowed[self._excluded(exclude)] = False
        return allowed[:-1]

    def banned(self, users: IdColumn, exclude: Mapping[Any, Ids]) -> tuple[np.ndarray, np.ndarray]:
        """The (position of the user, item code) pairs of a dict of exclusions."""
        self.model.first_users.require_kind(query(list(exclude), "the keys of exclude"))
        lists = [list(flat_ids(exclude.get(user, ()))[0]) for user in users.values.tolist()]
        codes = self._excluded(list(chain.from_iterable(lists)))
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return rows[codes >= 0], codes[codes >= 0]

    def ranked(self, key: str, queries: IdColumn, items: np.ndarray, scores: np.ndarray) -> Columns:
        """A list for each query, from item codes that end in -1s where items ran out."""
        columns = {
            key: queries.values.repeat(items.shape[1]),
            "item": self.model.items.ids.take(items.ravel()),
            "score": scores.ravel(),
        }
        if -1 in items[:, -1:].ravel().tolist():
            return {name: column[items.ravel() >= 0] for name, column in columns.items()}
        return columns

    def occasions(
        self, offers: TableLike, user: Name, shown: Name, occasion: Name, none: Ids, known: bool
    ) -> tuple[Occasions, np.ndarray, Entries, Table]:
        """The occasions of a long table, the entry that each of their offers is, and the entries.

        Without a column of users, the user is the model's only one, or else a newcomer.
        """
        model, covariates = self.model, self.model.population.covariates
        table = Table.with_columns(offers, user, shown, occasion, covariates.names, title="offers")
        entries = read_offers(table, user, shown, occasion, covariates.names, none)
        if none is not None:
            entries = with_none(entries, none)
        item = np.zeros(table.n_rows, np.int32)  # Which item it is does not matter if it cancels.
        if shown is not None or none is not None:
            item = self.item_codes(entries.item, known)
            item = np.where(item < 0, -1 - entries.item.codes, item)
        sizes = np.bincount(entries.group)
        if sizes.max() > MAX_ANSWER_ITEMS:
            raise ValueError(
                f"Row {(entries.group == sizes.argmax()).argmax()} of offers: its occasion has "
                f"{sizes.max():,} offers, which is past the limit of {MAX_ANSWER_ITEMS:,}."
            )
        # Each item gets the same draws wherever its row is.
        order = ((entries.group.astype(np.int64) << 32) + item).argsort(kind="stable")
        values = np.empty((len(order), len(covariates.names)))
        for k, name in enumerate(covariates.names):
            values[:, k] = entries.covariates[name][order]
        is_alone = len(model.cohorts) == 1 and len(model.first_users) == 1
        users = np.full(len(sizes), 0 if is_alone else -1, np.int32)
        if user is not None:
            column = IdColumn(entries.users, entries.owner[entries.group], table.place(user))
            users[entries.group] = self.user_codes(column)
        each = item[order], values @ covariates.own_transform, np.zeros(len(order))
        return Occasions(starts_of(sizes), users, np.ones(len(sizes)), *each), order, entries, table
