"""How an estimator holds its model, so that threads can read it while others replace it."""

import os
import threading
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._data.schema import Schema
from .._data.table import Table, read_table
from .._engine.threads import ThreadLimit
from .._model.model import Model
from .._parameters import check_sampled, check_threads
from .._snapshot import Snapshot
from .._solvers.contract import Record

Columns = dict[str, np.ndarray]

# A lock cannot be pickled or copied, so each estimator's is kept beside it.
_WRITERS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # The thread that holds a lock does not live on in a child.
    os.register_at_fork(after_in_child=_WRITERS.clear)


class _Hidden:
    def __repr__(self) -> str:
        return "<not shown>"


class ModelHolder(ClassifierMixin, BaseEstimator):
    """What all the methods of a fitted estimator build on."""

    handle_unknown: str
    sampled_losers: bool | str
    n_threads: int | None
    user_features: Any
    _model: Model
    _record: Record
    _schema: Schema = Schema()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.classifier_tags.multi_class = False
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _for_display(self) -> "ModelHolder":
        """A twin without what is known of users, since logs and notebooks get passed around."""
        twin = copy(self)
        twin.user_features = None if self.user_features is None else _Hidden()
        return twin

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return BaseEstimator.__repr__(self._for_display(), N_CHAR_MAX)

    def _get_params_html(self, *args: Any, **options: Any) -> Any:
        return BaseEstimator._get_params_html(self._for_display(), *args, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _snapshot(self) -> Snapshot:
        """What one call answers from. A model never changes: writers replace it whole."""
        state = vars(self).copy()  # In one step, so that model and schema are of one fit.
        model = state.get("_model") or self._fitted
        return Snapshot(model, state.get("_schema", Schema()), self.handle_unknown == "error")

    def _writing(self) -> threading.Lock:
        """The lock to hold from reading the model to replacing it."""
        return _WRITERS.setdefault(self, threading.Lock())

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Table:
        return read_table(X, y, sample_weight).with_sampled(check_sampled(self.sampled_losers))

    def _threads(self) -> Any:
        return ThreadLimit(check_threads(self.n_threads))
