"""The features of a model file: the parameters as they were given, and their encoders."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from .._features.encode import FeatureColumn, FeatureEncoder, Scaling
from .._features.read import as_parameter, read_features
from .._limits import MAX_FEATURES, check_limit
from .._typing import TableLike
from . import keys
from .archive import require
from .keys import fields_in, written


def encoder_to_state(encoder: FeatureEncoder) -> dict[str, Any]:
    return {
        "sources": [written(column, keys.SOURCE) for column in encoder.columns],
        "scaling": written(encoder.scaling, keys.SCALING),
        "from_matrix": encoder.from_matrix,
        "sparse": encoder.sparse,
    }


def encoder_from_state(state: Mapping[str, Any]) -> FeatureEncoder:
    columns = [FeatureColumn(**fields_in(source, keys.SOURCE)) for source in state["sources"]]
    for column in columns:
        check_limit(max(column.shape, default=0), MAX_FEATURES, "features")
    parts = {k: np.array(v, float) for k, v in fields_in(state["scaling"], keys.SCALING).items()}
    width = sum(len(column.names()) for column in columns if column.labels is None)
    is_sound = all(part.shape == (width,) and np.isfinite(part).all() for part in parts.values())
    require(is_sound, "the scaling of features has the wrong shape, or is not finite")
    return FeatureEncoder(
        columns, Scaling(**parts), bool(state["from_matrix"]), bool(state["sparse"])
    )


def features_to_state(
    features: TableLike, name: str = "features"
) -> tuple[Any, dict[str, np.ndarray]]:
    """The parameter itself, as a header for JSON and arrays whose keys start with `name`."""
    if features is None:
        return None, {}
    table, arrays = read_features(features, name), {}

    def stored(key: Any, column: Any) -> Any:
        if isinstance(column, list):
            return column
        if scipy.sparse.issparse(column):
            parts = ("data", "indices", "indptr")
            keys = [stored(f"{key}_{part}", getattr(column, part)) for part in parts]
            return {"csr": keys, "shape": list(map(int, column.shape))}
        if column.dtype == object:
            return column.tolist()
        arrays[f"{name}_{key}"] = column
        return f"{name}_{key}"

    header = {
        "ids": stored("ids", table.ids.values),
        "columns": {title: stored(k, c) for k, (title, c) in enumerate(table.columns.items())},
        "is_matrix": table.is_matrix,
    }
    return header, arrays


def features_from_state(header: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Features that encode as the saved ones did: a dict of columns, or ``(ids, matrix)``."""
    if header is None:
        return None

    def restored(entry: Any) -> Any:
        if isinstance(entry, dict):
            parts = tuple(map(restored, entry["csr"]))
            matrix = scipy.sparse.csr_array(parts, tuple(entry["shape"]))
            matrix.check_format()
            return matrix
        return arrays[entry] if isinstance(entry, str) else entry

    columns = {title: restored(entry) for title, entry in header["columns"].items()}
    return as_parameter(restored(header["ids"]), columns, header["is_matrix"])
