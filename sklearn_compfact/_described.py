"""The features that an estimator was given, matched to the ids of its comparisons."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ._data.vocabulary import Vocabulary
from ._features import FeatureEncoder
from ._model import newcomers
from ._model.model import Model
from ._model.sampling import with_offset_regression
from ._solvers.variational.regression import Features


class _Side(NamedTuple):
    """The encoded features of items, or of users."""

    encoder: FeatureEncoder
    ids: Vocabulary
    matrix: Any

    @classmethod
    def read(cls, features: Any, kind: str, known: Vocabulary) -> "_Side | None":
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

    def rows(self, ids: Vocabulary) -> Features:
        codes, matrix = self.ids.find(ids.ids), self.matrix
        if not np.array_equal(codes, np.arange(len(self.ids))):
            matrix = matrix[codes]
            if sparse.issparse(matrix):
                matrix = sparse.csr_array(matrix.multiply((codes >= 0)[:, None]))
            else:
                matrix[codes < 0] = 0
        return Features(matrix, self.encoder.sources, codes >= 0)


class Described(NamedTuple):
    """The features of the items and of the users, either of which may be missing."""

    items: _Side | None = None
    users: _Side | None = None

    @classmethod
    def read(
        cls, item_features: Any, user_features: Any, items: Vocabulary, users: Vocabulary
    ) -> "Described":
        return cls(
            _Side.read(item_features, "item", items), _Side.read(user_features, "user", users)
        )

    def rows(self, items: Vocabulary, users: Vocabulary) -> tuple[Features | None, Features | None]:
        """A row of features for each of these ids."""
        of_items = self.items.rows(items) if self.items else None
        return of_items, self.users.rows(users) if self.users else None

    def completed(self, model: Model) -> Model:
        """The model with its encoders, and with the ids that have features but no comparisons."""
        if self.items:
            if model.population.sampling_offset is not None:
                population = with_offset_regression(model.population, self.items.rows(model.items))
                model = Model.of(model.items, population, model.users, model.catalogue.keep_seen)
            model = newcomers.with_items(model, self.items.ids, self.items.matrix)
        if self.users:
            model = newcomers.with_users(model, self.users.ids, self.users.matrix)
        encoders = self.items and self.items.encoder, self.users and self.users.encoder
        return Model(replace(model.catalogue, encoders=encoders), model.cohorts)
