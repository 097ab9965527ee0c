"""Taking in users and items, and forgetting users, without a refit."""

from typing import Any, Self

from .._data.ids import Column, Place
from .._data.schema import Schema
from .._data.table import column_place
from .._data.vocabulary import Vocabulary
from .._features import features_without
from .._model import newcomers
from .._model.fold_in import fold_in
from .._parameters import check_choice
from .._snapshot import flatten
from .base import ModelHolder


class Updating(ModelHolder):
    """Methods that replace the model with another."""

    def fold_in(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, history: str = "keep"
    ) -> Self:
        """Learn the users in `X`, new or known, with the items and all other users frozen.

        Threads may call this at once, and may predict meanwhile.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        history : {"keep", "replace"}, default="keep"
            What becomes of a known user's earlier comparisons. With "keep" the rows are new
            evidence, so pass each row once. With "replace" they are all that the user has said.

        Returns
        -------
        self
        """
        check_choice("history", history, ("keep", "replace"))
        with self._writing(), self._threads():
            now = self._snapshot()
            table = self._read(X, y, sample_weight)
            now.schema.require(Schema.of(X))
            known = table.recoded(now.model.first_users, now.model.items)
            for k, side in ((1, "first"), (2, "second")):
                column = Column(table.items.ids, getattr(table, side), column_place(k))
                now.refuse_unknown(column, getattr(known, side))
            model, useful = now.model, table.evidence()
            if history == "replace" and len(useful.users) < len(table.users):
                model = newcomers.without_history(model, table.users.ids)
            self._model = fold_in(model, useful, history) if len(useful) else model
        return self

    def forget_users(self, users: Any) -> Self:
        """Remove these users' ids, rows, beliefs and features, so that each is a stranger again.

        What they taught the model about items stays until the next `fit`. `user_features` is
        replaced by a copy without their rows.

        Parameters
        ----------
        users : an id, or a sequence of ids
            One that the model does not hold is passed over, or with ``handle_unknown="error"`` is
            an error.

        Returns
        -------
        self
        """
        with self._writing(), self._threads():
            now, features = self._snapshot(), self.user_features
            gone = Vocabulary.of(now.users(flatten(users)[0], Place("users"))[0])
            if features is not None:
                features = features_without(features, "user_features", gone)
            self._model, self.user_features = now.model.without_users(gone.ids), features
        return self

    def _add(self, side: int, features: Any) -> Self:
        kind, extend = (("item", newcomers.with_items), ("user", newcomers.with_users))[side]
        with self._writing(), self._threads():
            model = self._fitted
            if (encoder := model.catalogue.encoders[side]) is None:
                raise ValueError(f"add_{kind}s needs a model that was fitted with {kind}_features.")
            ids, matrix = encoder.transform(features, "features")
            known = (model.items, model.first_users)[side]
            known.require_kind(Column(ids.ids, None, Place("the ids of features")))
            self._model = extend(model, ids, matrix)
        return self

    def add_items(self, features: Any) -> Self:
        """Take in new items from their features alone. Items that the model has stay as they are.

        Parameters
        ----------
        features : table, or (ids, matrix)
            In the form of `item_features`.

        Returns
        -------
        self
        """
        return self._add(0, features)

    def add_users(self, features: Any) -> Self:
        """Take in new users from their features alone, which `fold_in` then starts from.

        Users that the model has stay as they are.

        Parameters
        ----------
        features : table, or (ids, matrix)
            In the form of `user_features`.

        Returns
        -------
        self
        """
        return self._add(1, features)
