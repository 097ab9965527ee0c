"""Personalised rankings from pairwise comparisons."""

from . import datasets, metrics, model_selection
from ._estimator import PairwiseMatrixFactorization
from ._estimator_cv import PairwiseMatrixFactorizationCV

__version__ = "0.1.0"
__all__ = [
    "PairwiseMatrixFactorization",
    "PairwiseMatrixFactorizationCV",
    "datasets",
    "metrics",
    "model_selection",
]
