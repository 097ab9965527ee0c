"""A fitted estimator as one file: an uncompressed ``.npz`` of numeric arrays and a JSON header."""

import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._base import fitted_attributes
from .._estimator import PairwiseMatrixFactorization
from .._estimator_cv import PairwiseMatrixFactorizationCV
from .._snapshot import own_estimator, snapshot_of
from .._solvers.contract import Record
from .._typing import Estimator
from .._validation import check_choice, check_count
from ..model_selection import UserItemKFold, UserStratifiedKFold
from . import format1, format2, format3, keys
from .archive import Archive, require
from .keys import fields_in, written
from .saved_features import features_from_state, features_to_state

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


def _from_json(name: str, value: Any, archive: Archive) -> Any:
    if name in _FEATURES:
        return features_from_state(value, archive.arrays)
    if name == "dtype":
        return np.dtype(check_choice(name, value, ("float32", "float64"))).type
    if isinstance(value, dict):
        return _SPLITTERS[value.pop("splitter")](**value)
    if isinstance(value, list):
        return tuple(np.array(part) if name == "init" else part for part in value)
    return value


def _contents(estimator: Estimator) -> dict[str, Any]:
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
        "record": written(estimator._record, keys.RECORD),
    }
    if selects:
        results = {name: column.tolist() for name, column in estimator.cv_results_.items()}
        header.update(n_components=estimator.n_components_, cv_results=results)
    format3.write_model(estimator._fitted, Archive(header, arrays))
    return {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8), **arrays}


def save(estimator: Estimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file, which holds no pickle.

    The file is replaced in one step: if saving fails, an earlier file stays as it was. A
    read-only file is not replaced.

    Parameters
    ----------
    estimator : fitted estimator of this package
    path : str or path
    """
    snapshot_of(estimator := own_estimator(estimator))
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


def _read_estimator(archive: Archive) -> Any:
    header = archive.header
    parameters = {n: _from_json(n, value, archive) for n, value in header["parameters"].items()}
    estimator = _ESTIMATORS[header["estimator"]](**parameters)
    record = Record(**fields_in(header["record"], keys.RECORD))
    estimator.__dict__.update(fitted_attributes(_READERS[header["version"]](archive), record))
    if isinstance(estimator, PairwiseMatrixFactorizationCV):
        estimator.n_components_ = header["n_components"]
        estimator.cv_results_ = {name: np.array(v) for name, v in header["cv_results"].items()}
    return estimator


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path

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
                methods = {entry.compress_type for entry in zipfile.ZipFile(file).infolist()}
                require(methods <= {zipfile.ZIP_STORED}, "it is compressed")
                header = json.loads(arrays["header"].tobytes())
                require(header["format"] == FORMAT, "its header names another format")
                version = check_count("its version", header["version"], 1)
                if version <= VERSION:
                    problem = "is damaged or inconsistent"
                    return _read_estimator(Archive(header, dict(arrays)))
        except Exception as error:  # Damaged bytes surface as many kinds of error.
            raise ValueError(f"{path} {problem}: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {VERSION}. "
        "Upgrade sklearn_compfact."
    )
