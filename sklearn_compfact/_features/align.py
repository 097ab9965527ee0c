"""The features that an estimator was given, matched to the ids of its comparisons."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._model import newcomers
from .._model.model import Model
from .._solvers.regression import BothFeatures, FeatureRows
from .._solvers.sampled_losers import with_offset_regression
from .._tables.vocabulary import Vocabulary
from .._typing import Matrix, TableLike
from .encode import FeatureEncoder


class _Side(NamedTuple):
    """The encoded features of items, or of users."""

    encoder: FeatureEncoder
    ids: Vocabulary
    matrix: Matrix

    @classmethod
    def read(cls, features: TableLike, kind: str, known: Vocabulary) -> _Side | None:
        if features is None:
            return None
        side = cls(*FeatureEncoder.fit(features, f"{kind}_features", known))
        if not side.matrix.shape[1]:
            raise ValueError(
                f"{kind}_features has no feature: it needs a filled column after the ids."
            )
        if len(missing := np.flatnonzero(side.ids.find(known.ids) < 0)):
            warnings.warn(
                f"{len(missing):,} of the {len(known):,} {kind}s in X have no row in "
                f"{kind}_features, such as {known.ids.item(missing[0])!r}. They get average "
                "features.",
                stacklevel=6,
            )
        return side

    def rows(self, ids: Vocabulary) -> FeatureRows:
        codes, matrix = self.ids.find(ids.ids), self.matrix
        if not np.array_equal(codes, np.arange(len(self.ids))):
            matrix = matrix[codes]
            if sparse.issparse(matrix):
                matrix = sparse.csr_array(matrix.multiply((codes >= 0)[:, None]))
            else:
                matrix[codes < 0] = 0
        return FeatureRows(matrix, self.encoder.sources, codes >= 0)


class Features(NamedTuple):
    """The features of the items and of the users, either of which may be missing."""

    items: _Side | None = None
    users: _Side | None = None

    @classmethod
    def read(
        cls,
        item_features: TableLike,
        user_features: TableLike,
        items: Vocabulary,
        users: Vocabulary,
    ) -> Features:
        of_items = _Side.read(item_features, "item", items)
        return cls(of_items, _Side.read(user_features, "user", users))

    def renamed(self, ids: np.ndarray, users: np.ndarray) -> Features:
        """With the features of `users` under the sorted `ids`."""
        if self.users is None:
            return self
        codes = self.users.ids.find(users)
        kept, matrix = Vocabulary(ids[codes >= 0]), self.users.matrix[codes[codes >= 0]]
        return self._replace(users=self.users._replace(ids=kept, matrix=matrix))

    def rows(self, items: Vocabulary, users: Vocabulary) -> BothFeatures:
        """A row of features for each of these ids."""
        of_items = self.items.rows(items) if self.items else None
        return of_items, self.users.rows(users) if self.users else None

    def completed(self, model: Model) -> Model:
        """The model with its encoders, and with the ids that have features but no comparisons."""
        if self.items:
            if model.population.sampling_offset is not None:
                population = with_offset_regression(model.population, self.items.rows(model.items))
                model = model.changed(population=population)
            model = newcomers.with_items(model, self.items.ids, self.items.matrix)
        if self.users:
            model = newcomers.with_users(model, self.users.ids, self.users.matrix)
        encoders = self.items and self.items.encoder, self.users and self.users.encoder
        return model.changed(encoders=encoders)
