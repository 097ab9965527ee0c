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

from ._data.ids import Place, read_ids
from ._data.schema import Schema
from ._data.vocabulary import Vocabulary
from ._estimator import PairwiseMatrixFactorization
from ._estimator_cv import PairwiseMatrixFactorizationCV
from ._fitted import model_of
from ._limits import MAX_RANK
from ._model.model import Model
from ._model.users import Users
from ._parameters import check_choice, check_count, check_flag, check_size
from ._solvers.contract import Record
from ._solvers.posterior import Population, Tastes
from .model_selection import UserItemKFold, UserStratifiedKFold

FORMAT, VERSION = "sklearn_compfact", 1
_ESTIMATORS = {c.__name__: c for c in (PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV)}
_SPLITTERS = {c.__name__: c for c in (UserItemKFold, UserStratifiedKFold)}
_USER_ARRAYS = "weight", "cell_start", "cell_item", "results"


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


def _from_json(name: str, value: Any) -> Any:
    if name == "dtype":
        return np.dtype(check_choice(name, value, ("float32", "float64"))).type
    if isinstance(value, dict):
        return _SPLITTERS[value.pop("splitter")](**value)
    if isinstance(value, list):
        return tuple(np.array(part) if name == "init" else part for part in value)
    return value


def _contents(estimator: Any) -> dict[str, Any]:
    model = model_of(estimator)
    users, shared = model.users, vars(model.population)
    arrays = {name: value for name, value in shared.items() if isinstance(value, np.ndarray)}
    selects = isinstance(estimator, PairwiseMatrixFactorizationCV)
    kind = PairwiseMatrixFactorizationCV if selects else PairwiseMatrixFactorization
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": kind.__name__,
        "parameters": {
            n: _as_json(n, getattr(estimator, n)) for n in kind().get_params(deep=False)
        },
        "population": {name: value for name, value in shared.items() if name not in arrays},
        "record": asdict(estimator._record),
        "columns": estimator._schema._asdict(),
    }
    if selects:
        header["n_components"] = estimator.n_components_
        header["cv_results"] = {
            name: column.tolist() for name, column in estimator.cv_results_.items()
        }
    for name, ids in (("users", users.vocabulary.ids), ("items", model.items.ids)):
        if ids.dtype == object:
            header[name] = ids.tolist()
        else:
            arrays[name] = ids
    arrays |= {f"user_{name}": value for name, value in vars(users.tastes).items()}
    arrays |= {name: getattr(users, name) for name in _USER_ARRAYS}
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


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _vocabulary(values: Any, name: str) -> Vocabulary:
    column = read_ids(values, Place(name))
    vocabulary = Vocabulary.of(column)
    in_order = np.array_equal(vocabulary.encode(column), np.arange(len(values)))
    _require(in_order and len(values), f"{name} are not sorted and distinct")
    return vocabulary


def _read_model(header: dict[str, Any], arrays: Any) -> Model:
    """Check everything that a kernel would trust."""
    users, items = (
        _vocabulary(header[n] if n in header else arrays[n], n) for n in ("users", "items")
    )
    real, n_columns, n_cells = (
        arrays["item_prior"].dtype,
        len(arrays["item_prior"]),
        len(arrays["results"]),
    )
    _require(
        real in (np.float32, np.float64) and 0 < n_columns <= MAX_RANK + 1,
        "item_prior is malformed",
    )

    def array(name: str, *shape: int, dtype: Any = real, signed: bool = False) -> np.ndarray:
        value = arrays[name]
        _require(
            (value.shape, value.dtype) == (shape, dtype), f"{name} has the wrong shape or type"
        )
        _require(
            np.isfinite(value).all() and (signed or (value >= 0).all()), f"{name} is out of range"
        )
        return np.ascontiguousarray(value)

    shared = header["population"]
    population = Population(
        item_mean=array("item_mean", len(items), n_columns, signed=True),
        item_variance=array("item_variance", len(items), n_columns),
        item_prior=array("item_prior", n_columns),
        typical_user=array("typical_user", n_columns, signed=True),
        link=check_count("link", shared["link"], 0, 1),
        position_bias=float(shared["position_bias"]),
        quirk_variance=check_size("quirk_variance", shared["quirk_variance"]),
        user_precision=check_size("user_precision", shared["user_precision"], positive=True),
        **{name: check_flag(name, shared[name]) for name in ("bayesian", "item_bias", "personal")},
    )
    check_size("position_bias", abs(population.position_bias))
    tastes = Tastes(
        array("user_mean", len(users), n_columns, signed=True),
        array("user_variance", len(users), n_columns),
        array("user_cells", 3, n_cells * population.personal, signed=True),
    )
    _require((tastes.cells[1:] >= 0).all(), "user_cells is out of range")
    starts = array("cell_start", len(users) + 1, dtype=np.int64)
    _require(
        starts[0] == 0 and starts[-1] == n_cells and (np.diff(starts) >= 0).all(),
        "cell_start is out of order",
    )
    cell_item = array("cell_item", n_cells, dtype=np.uint32)
    falls = np.flatnonzero(cell_item[1:] <= cell_item[:-1]) + 1
    _require(
        (cell_item < len(items)).all() and np.isin(falls, starts).all(),
        "cell_item is out of range or order",
    )
    weight, results = (
        array("weight", len(users), dtype=np.float64),
        array("results", n_cells, 2, dtype=np.uint8),
    )
    return Model.of(items, population, Users(users, tastes, weight, starts, cell_item, results))


def _read_estimator(header: dict[str, Any], arrays: Any) -> Any:
    parameters = {name: _from_json(name, value) for name, value in header["parameters"].items()}
    estimator = _ESTIMATORS[header["estimator"]](**parameters)
    columns = header.get("columns", Schema()._asdict())
    _require(all(isinstance(name, str | None) for name in columns["names"]), "columns is malformed")
    schema = Schema(tuple(columns["names"]), check_flag("framed", columns["framed"]))
    estimator.__dict__.update(
        estimator._attributes(_read_model(header, arrays), Record(**header["record"]), schema)
    )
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
                _require(
                    all(e.compress_type == zipfile.ZIP_STORED for e in entries), "it is compressed"
                )
                header = json.loads(arrays["header"].tobytes())
                _require(header["format"] == FORMAT, "its header names another format")
                version = check_count("its version", header["version"], 1)
                if version <= VERSION:
                    problem = "is damaged or inconsistent"
                    return _read_estimator(header, dict(arrays))
        except Exception as error:  # Damaged bytes surface as many kinds of error.
            raise ValueError(f"{path} {problem}: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {VERSION}. "
        "Upgrade sklearn_compfact."
    )
