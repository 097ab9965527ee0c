"""Probabilities and utilities for the users and items that the caller names."""

import warnings
from typing import Any

import numpy as np

from .._data.table import counted_weights, split_columns
from .._likelihoods.links import probability
from .._model.model import Model
from .._parameters import check_sampled
from .._snapshot import Rows
from ..metrics import pairwise_accuracy
from .base import ModelHolder


def _shaped(values: np.ndarray, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if shape else float(values[0])


def _warn_if_unseen(model: Model, users: np.ndarray) -> None:
    if (unseen := np.mean(users < 0)) > 0.5 and model.population.personal:
        warnings.warn(
            f"{unseen:.0%} of the scored rows have a user that was not seen in training, so the "
            "score says little about personal taste. To cross-validate, use UserStratifiedKFold "
            "from sklearn_compfact.model_selection, or UserItemKFold with one answer a user.",
            stacklevel=3,
        )


class Predicting(ModelHolder):
    """The scikit-learn predictions, preferences and utilities."""

    def _margins(self, X: Any) -> tuple[Model, Rows, np.ndarray]:
        now = self._snapshot()
        with self._threads():
            rows = now.rows(X)
            if (stated := check_sampled(self.sampled_losers)) is not None:
                rows = rows._replace(sampled=np.full(len(rows.user), stated))
            margin = now.model.margins(*rows)
        return now.model, rows, margin

    def decision_function(self, X: Any) -> np.ndarray:
        """The margin of the first item over the second, on the scale of the link.

        Parameters
        ----------
        X : list of tuples, array or frame
            User, first item, second item, and the fit's `delta_` columns.

        Returns
        -------
        margin : ndarray of shape (n_rows,)
            The position bias is included, and uncertain margins are shrunk towards 0.
        """
        return self._margins(X)[2]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities that the second and the first item win. Shape (n_rows, 2)."""
        model, _, margin = self._margins(X)
        return probability(model.population.link, np.column_stack([-margin, margin]))

    def predict(self, X: Any) -> np.ndarray:
        """1 where the first item is the likelier winner, and otherwise 0."""
        return (self.decision_function(X) > 0).astype(np.int64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on decided rows. A prediction of exactly 0.5 earns half."""
        model, rows, margin = self._margins(X)
        _warn_if_unseen(model, rows.user)
        weight = counted_weights(X, sample_weight)
        return pairwise_accuracy(y, (1 + np.sign(margin)) / 2, sample_weight=weight)

    def _warn_of_unseen_users(self, X: Any) -> None:
        now = self._snapshot()
        _warn_if_unseen(now.model, now.users(*split_columns(X, further=True)[0])[1])

    def predict_preference(self, u: Any, i: Any, j: Any) -> Any:
        """The probability that user `u` prefers item `i` to item `j`, free of position bias.

        Parameters
        ----------
        u, i, j : ids, or arrays of ids that broadcast together

        Returns
        -------
        probability : float or ndarray
        """
        now = self._snapshot()
        with self._threads():
            (user, first, second), shape = now.together(u=u, i=i, j=j)
            margin = now.model.preferences(user, first, second)
        return _shaped(probability(now.model.population.link, margin), shape)

    def predict_utility(self, users: Any, items: Any, return_std: bool = False) -> Any:
        """How much users like items. Only differences within one user have a meaning.

        Parameters
        ----------
        users, items : ids, or arrays of ids that broadcast together
        return_std : bool, default=False
            Also return posterior standard deviations, which only the default solver has.

        Returns
        -------
        utility : float or ndarray
        std : float or ndarray, if `return_std`
        """
        now = self._snapshot()
        if return_std and not now.model.population.bayesian:
            raise ValueError('return_std=True needs a model fitted with solver="variational".')
        with self._threads():
            codes, shape = now.together(users=users, items=items)
            mean, std = now.model.utilities(*codes)
        if return_std:
            return _shaped(mean, shape), _shaped(std, shape)
        return _shaped(mean, shape)
