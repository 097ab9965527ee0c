"""The keys of a model file, and the field that each one holds. docs/files.md explains them.

Files outlast releases, so a key never changes. When a field is renamed, only its name here does.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._observations.weights import WeightSums
from .._typing import Precision
from .._validation import check_count, check_flag, check_size
from .archive import require


class Key(NamedTuple):
    """An array of the file, and how it is checked."""

    field: str
    shape: str  # sizes by name or number
    dtype: Precision = "real"  # "real" is the model's precision, and None is either one
    signed: bool = False
    optional: bool = False  # whether the field may be None


def _weight_sums(name: str, values: Sequence[float]) -> WeightSums:
    sums = WeightSums(**dict(zip(WEIGHT_SUMS, map(float, values), strict=True)))
    require(np.isfinite(sums).all() and min(sums._replace(logs=0)) >= 0, f"{name} is out of range")
    return sums


POPULATION = {
    "mean": Key("mean", "members k", signed=True),
    "variance": Key("variance", "members k"),
    "item_prior": Key("item_prior", "k", None),
    "typical_user": Key("typical_user", "k", None, signed=True),
    "taste_prior": Key("taste_prior", "k", None),
    "quirk_variance": Key("quirk_variance", "quirks", None),
    "coefficient_factor": Key("coefficient_factor", "members covariates", None, signed=True),
    "sampling_offset": Key("sampling_offset", "members", signed=True, optional=True),
    "offset_coefficients": Key("offset_coefficients", "features", None, signed=True, optional=True),
}
# Under "population" in the header: a field of `Population`, and its check.
SCALARS: dict[str, tuple[str, Callable[[str, Any], Any]]] = {
    "rank_rows": ("rank_rows", partial(check_count, least=0)),
    "link": ("link", partial(check_count, least=0, most=1)),
    "sharpening": ("sharpening", check_size),
    "repeat_dispersion": ("repeat_dispersion", partial(check_size, positive=True)),
    "repeat_correlation": ("repeat_correlation", check_size),
    "trend_variance": ("trend_variance", check_size),
    "weight_sums": ("weight_sums", _weight_sums),
    "bayesian": ("bayesian", check_flag),
    "item_bias": ("item_bias", check_flag),
    "personal": ("personal", check_flag),
}
# The fields of `WeightSums`, in the order of the file's list.
WEIGHT_SUMS = (
    *("margins", "explained", "n_rows", "logs", "log_squares", "within"),
    *("lighter", "lighter_squares"),
)

# Groups of arrays, whose keys follow a prefix. The first is always written, and its length is the
# size `n`, so a damaged file cannot call for more zeros than it holds numbers.
REGRESSIONS = {"item_regression_": "item_regression", "user_regression_": "user_regression"}
REGRESSION = {
    "centre": Key("centre", "n", None, signed=True),
    "coefficients": Key("coefficients", "n k", None, signed=True),
    "variance": Key("variance", "n k", None),
    "spread": Key("spread", "n", None),
}
USERS = {
    "user_": {
        "mean": Key("mean", "n k", signed=True),
        "variance": Key("variance", "n k"),
        "prior_offset": Key("prior_offset", "n k", signed=True),
        "weight": Key("weight", "n", np.float64),
        "tallies": Key("tallies", "n 3", np.float64),
        "level": Key("level", "n", np.float64),
        "n_people": Key("n_people", "n", np.float64),
    },
    "cells_": {
        "member": Key("member", "n", np.uint32),
        "shown": Key("shown", "n", np.bool_),
        "quirk": Key("quirk", "n", signed=True),
        "precision": Key("precision", "n"),
        "fit_variance": Key("fit_variance", "n", signed=True),
        "start": Key("cell_start", "starts"),
    },
    "history_": {
        "pairs": Key("pairs", "n 2", np.uint32),
        "mass": Key("mass", "n 2"),
        "delta": Key("delta", "n covariates", signed=True),
        "size": Key("size", "n", np.int32),
        "share": Key("share", "n"),
        "start": Key("row_start", "starts"),
    },
    "covariance_": {
        "values": Key("covariance", "n", signed=True),
        "start": Key("covariance_start", "starts"),
    },
}

# Objects of the header, each from its keys to the fields of its class.
RECORD = {"losses": "losses", "converged": "converged", "alpha": "alpha", "trouble": "trouble"}
COLUMNS = {"names": "names", "framed": "framed"}  # of `Schema`
COVARIATES = {"names": "names", "own_transform": "own_transform", "position": "position"}
SOURCE = {"name": "name", "shape": "shape", "labels": "labels"}  # of `FeatureColumn`
SCALING = {"mean": "mean", "offset": "offset", "factor": "factor"}


def written(value: object, keys: Mapping[str, str]) -> dict[str, Any]:
    """An object for the header."""
    parts = {key: getattr(value, name) for key, name in keys.items()}
    return {key: p.tolist() if isinstance(p, np.ndarray) else p for key, p in parts.items()}


def fields_in(given: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """The inverse of `written`, as the arguments of a class."""
    return {name: given[key] for key, name in keys.items() if key in given}
