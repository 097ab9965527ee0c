"""What a fitted estimator holds and answers. Both estimators inherit it."""

from typing import Any

from .._model.model import Model
from .attributes import Attributes
from .base import Columns
from .predicting import Predicting
from .recommending import Recommending
from .updating import Updating

__all__ = ["Columns", "FittedFactorization", "model_of"]


class FittedFactorization(Attributes, Predicting, Recommending, Updating):
    """The methods and attributes of a fitted model."""


def model_of(estimator: Any) -> Model:
    """The model inside an estimator that a user passed."""
    if not isinstance(estimator, FittedFactorization):
        raise TypeError(
            f"Expected a fitted PairwiseMatrixFactorization. Got {type(estimator).__name__}. Of a "
            "search, pass best_estimator_; of a pipeline, its last step."
        )
    return estimator._fitted
