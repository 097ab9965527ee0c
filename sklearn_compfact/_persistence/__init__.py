"""A fitted estimator as one file: an uncompressed ``.npz`` of numeric arrays and a JSON header."""

import json
import os
import shutil
import uuid
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .._data.schema import Schema
from .._estimator import PairwiseMatrixFactorization
from .._estimator_cv import PairwiseMatrixFactorizationCV
from .._features import features_from_state, features_to_state
from .._fitted import model_of
from .._parameters import check_choice, check_count, check_flag
from .._solvers.contract import Record
from ..model_selection import UserItemKFold, UserStratifiedKFold
from . import format1, format2, format3
from .entries import Entries, require

FORMAT, VERSION = "sklearn_compfact", 3
_READERS = {1: format1.read_model, 2: format2.read_model, 3: format3.read_model}
_ESTIMATORS = {c.__name__: c for c in (PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV)}
_SPLITTERS = {c.__name__: c for c in (UserItemKFold, UserStratifiedKFold)}
_FEATURES = "item_features", "user_features"


def _as_json(name: str, value: Any) -> Any:
    """A parameter as JSON. An object that only code could rebuild gives way to the default."""
    if name == "dtype":
        return np.dtype(value).name
    if type(value) in _SPLITTERS.values():
        arguments = {key: _as_json(key, argument) for key, argument in vars(value).items()}
        return {"splitter": type(value).__name__, **arguments}
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if name in ("random_state", "cv"):
        return None if name == "random_state" else 5
    return [np.asarray(part).tolist() for part in value]


def _from_json(name: str, value: Any, entries: Entries) -> Any:
    if name in _FEATURES:
        return features_from_state(value, entries.arrays)
    if name == "dtype":
        return np.dtype(check_choice(name, value, ("float32", "float64"))).type
    if isinstance(value, dict):
        return _SPLITTERS[value.pop("splitter")](**value)
    if isinstance(value, list):
        return tuple(np.array(part) if name == "init" else part for part in value)
    return value


def _contents(estimator: Any) -> dict[str, Any]:
    selects = isinstance(estimator, PairwiseMatrixFactorizationCV)
    kind = PairwiseMatrixFactorizationCV if selects else PairwiseMatrixFactorization
    parameters: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    for name in kind().get_params(deep=False):
        if name in _FEATURES:
            parameters[name], columns = features_to_state(getattr(estimator, name), name)
            arrays |= columns
        else:
            parameters[name] = _as_json(name, getattr(estimator, name))
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": kind.__name__,
        "parameters": parameters,
        "record": asdict(estimator._record),
        "columns": estimator._schema._asdict(),
    }
    if selects:
        header["n_components"] = estimator.n_components_
        header["cv_results"] = {
            name: column.tolist() for name, column in estimator.cv_results_.items()
        }
    format3.write_model(model_of(estimator), Entries(header, arrays))
    return {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8), **arrays}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file, which holds no pickle.

    The file is replaced in one step: if saving fails, an earlier file stays as it was. A
    read-only file is not replaced.
    """
    model_of(estimator)
    with estimator._writing():
        contents, target = _contents(estimator), Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                # A rename asks only the folder for leave, and would replace a read-only file.
                target.open("ab").close()
                shutil.copymode(target, draft)
            np.savez(file, **contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _read_estimator(entries: Entries) -> Any:
    header = entries.header
    parameters = {n: _from_json(n, value, entries) for n, value in header["parameters"].items()}
    estimator = _ESTIMATORS[header["estimator"]](**parameters)
    model = _READERS[header["version"]](entries)
    columns = header.get("columns", Schema()._asdict())  # Format 1 has none.
    require(all(isinstance(name, str | None) for name in columns["names"]), "columns is malformed")
    schema = Schema(tuple(columns["names"]), check_flag("framed", columns["framed"]))
    require(schema.covariates == model.population.covariates.names, "columns has other covariates")
    estimator.__dict__.update(estimator._attributes(model, Record(**header["record"]), schema))
    if isinstance(estimator, PairwiseMatrixFactorizationCV):
        estimator.n_components_ = header["n_components"]
        estimator.cv_results_ = {
            name: np.array(column) for name, column in header["cv_results"].items()
        }
    return estimator


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is run as code.

    Raises
    ------
    ValueError
        If the file is truncated, foreign, inconsistent, or from a newer version.
    """
    with open(path, "rb") as file:
        problem = "is not a complete sklearn_compfact model file"
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                # A compressed entry could expand without limit.
                entries = zipfile.ZipFile(file).infolist()
                require(
                    all(e.compress_type == zipfile.ZIP_STORED for e in entries), "it is compressed"
                )
                header = json.loads(arrays["header"].tobytes())
                require(header["format"] == FORMAT, "its header names another format")
                version = check_count("its version", header["version"], 1)
                if version <= VERSION:
                    problem = "is damaged or inconsistent"
                    return _read_estimator(Entries(header, dict(arrays)))
        except Exception as error:  # Damaged bytes surface as many kinds of error.
            raise ValueError(f"{path} {problem}: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {VERSION}. "
        "Upgrade sklearn_compfact."
    )
