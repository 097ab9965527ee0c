"""Personalised rankings from pairwise comparisons.

`plot` and `distributed` need extras, and are imported on first use.
"""

from importlib import import_module
from types import ModuleType

from . import convert, datasets, inspection, metrics, model_selection, theory
from ._estimator import PairwiseMatrixFactorization
from ._estimator_cv import PairwiseMatrixFactorizationCV
from ._persistence import load, save

__version__ = "0.3.0.dev0"
__all__ = [
    "PairwiseMatrixFactorization",
    "PairwiseMatrixFactorizationCV",
    "convert",
    "datasets",
    "inspection",
    "load",
    "metrics",
    "model_selection",
    "save",
    "theory",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "distributed"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
