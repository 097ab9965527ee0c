"""A model as the entries of a file. Reading checks everything that a kernel would trust."""

from collections.abc import Callable
from dataclasses import asdict, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.comparisons import starts_of
from .._data.observations import Covariates
from .._data.weights import WeightSums
from .._features import FeatureEncoder
from .._limits import MAX_COVARIATES, check_limit
from .._model.model import Model
from .._model.tables import Catalogue, Cohort
from .._model.users import UNSEEN, Cells, History, People, Ragged, Triangle, Users
from .._parameters import check_count, check_flag, check_size
from .._solvers.posterior import Population, Regression
from .entries import Entries, require, require_ascending


class _Array(NamedTuple):
    """How an array is checked."""

    shape: str  # sizes by name or number
    dtype: Any = "real"  # "real" is the model's precision, and None is either one
    signed: bool = False
    optional: bool = False  # whether None may stand in its place


def _weight_sums(name: str, values: Any) -> WeightSums:
    sums = WeightSums._make(map(float, values))
    require(np.isfinite(sums).all() and min(sums._replace(logs=0)) >= 0, f"{name} is out of range")
    return sums


# The arrays of `Population`, and the checks of its scalars, which are kept in the header.
_POPULATION: dict[str, _Array | Callable[[str, Any], Any]] = {
    "mean": _Array("members k", signed=True),
    "variance": _Array("members k"),
    "item_prior": _Array("k", None),
    "typical_user": _Array("k", None, signed=True),
    "taste_prior": _Array("k", None),
    "quirk_variance": _Array("quirks", None),
    "coefficient_factor": _Array("members covariates", None, signed=True),
    "sampling_offset": _Array("members", signed=True, optional=True),
    "offset_coefficients": _Array("features", None, signed=True, optional=True),
    "rank_rows": partial(check_count, least=0),
    "link": partial(check_count, least=0, most=1),
    "sharpening": check_size,
    "repeat_dispersion": partial(check_size, positive=True),
    "repeat_correlation": check_size,
    "trend_variance": check_size,
    "weight_sums": _weight_sums,
    "bayesian": check_flag,
    "item_bias": check_flag,
    "personal": check_flag,
}
_REGRESSIONS = "item_regression", "user_regression"
assert {*_POPULATION, *_REGRESSIONS, "covariates"} == {f.name for f in fields(Population)}

# Named tuples of arrays. The first array is always written, and its length is the size `n`, so a
# damaged file cannot call for more zeros than it holds numbers.
_GROUPS: dict[type, dict[str, _Array]] = {
    Regression: {
        "centre": _Array("n", None, signed=True),
        "coefficients": _Array("n k", None, signed=True),
        "variance": _Array("n k", None),
        "spread": _Array("n", None),
    },
    People: {
        "mean": _Array("n k", signed=True),
        "variance": _Array("n k"),
        "prior_offset": _Array("n k", signed=True),
        "weight": _Array("n", np.float64),
        "tallies": _Array("n 3", np.float64),
        "level": _Array("n", np.float64),
        "n_people": _Array("n", np.float64),
    },
    Cells: {
        "member": _Array("n", np.uint32),
        "shown": _Array("n", np.bool_),
        "quirk": _Array("n", signed=True),
        "precision": _Array("n"),
        "fit_variance": _Array("n", signed=True),
    },
    History: {
        "pairs": _Array("n 2", np.uint32),
        "mass": _Array("n 2"),
        "delta": _Array("n covariates", signed=True),
        "size": _Array("n", np.int32),
        "share": _Array("n"),
    },
    Triangle: {"values": _Array("n", signed=True)},
}
_RAGGED = {"cells": Cells, "history": History, "covariance": Triangle}


def _put_group(entries: Entries, prefix: str, group: Any) -> None:
    for k, (name, value) in enumerate(group._asdict().items()):
        entries.put(f"{prefix}_{name}", value, always=k == 0)


def write_model(model: Model, entries: Entries) -> None:
    """Add the model to `entries`. Its arrays are not copied."""
    population, users = model.population, model.users
    covariates = population.covariates
    scalars = {
        "covariates": {**asdict(covariates), "own_transform": covariates.own_transform.tolist()}
    }
    for name, check in _POPULATION.items():
        value = getattr(population, name)
        if not isinstance(check, _Array):
            scalars[name] = check(name, value)
        elif value is not None:
            entries.put(name, value, always=name == "mean" or check.optional)
    for name in _REGRESSIONS:
        if regression := getattr(population, name):
            _put_group(entries, name, regression)
    entries.header.update(
        population=scalars,
        encoders=[encoder and encoder.to_state() for encoder in model.catalogue.encoders],
        keep_seen=model.catalogue.keep_seen,
    )
    entries.put_ids("items", model.items.ids)
    entries.put_ids("users", users.vocabulary.ids)
    _put_group(entries, "user", users.people)
    for name in _RAGGED:
        entries.put(f"{name}_start", getattr(users, name).start)
        _put_group(entries, name, getattr(users, name).columns)


def _covariates(given: dict[str, Any]) -> Covariates:
    names = tuple(given["names"])
    check_limit(len(names), MAX_COVARIATES, "covariates")
    transform = np.array(given["own_transform"], np.float64).reshape(len(names), len(names))
    require(
        len(names) == len(set(names)) and np.isfinite(transform).all(), "covariates is malformed"
    )
    return Covariates(names, transform, check_flag("position", given["position"]))


class _Reader:
    """Reads arrays whose shapes follow from the numbers of items, covariates and components."""

    def __init__(self, entries: Entries, n_items: int) -> None:
        self._entries, self._scalars = entries, entries.header["population"]
        self._covariates = _covariates(self._scalars["covariates"])
        (k, self._real), n_covariates = entries.columns("mean"), len(self._covariates)
        centre = "item_regression_centre"
        self._sizes = {
            "2": 2,
            "3": 3,
            "k": k,
            "items": n_items,
            "covariates": n_covariates,
            "members": n_items + n_covariates,
            "quirks": 1 + n_covariates,
            "features": len(entries.stored(centre)) if centre in entries else 0,
        }

    def _array(self, name: str, check: _Array, n: int = 0) -> np.ndarray | None:
        if check.optional and name not in self._entries:
            return None
        shape = (n if size == "n" else self._sizes[size] for size in check.shape.split())
        dtype = self._real if check.dtype == "real" else check.dtype
        return self._entries.array(name, *shape, dtype=dtype, signed=check.signed)

    def group(self, prefix: str, kind: Any) -> Any:
        n, checks = len(self._entries.stored(f"{prefix}_{kind._fields[0]}")), _GROUPS[kind]
        return kind(*(self._array(f"{prefix}_{name}", checks[name], n) for name in kind._fields))

    def ragged(self, name: str, n_users: int) -> Ragged:
        columns = self.group(name, _RAGGED[name])
        return Ragged(self._entries.starts(f"{name}_start", n_users, len(columns[0])), columns)

    def population(self) -> Population:
        values: dict[str, Any] = {"covariates": self._covariates}
        for name, check in _POPULATION.items():
            if isinstance(check, _Array):
                values[name] = self._array(name, check)
            else:
                values[name] = check(name, self._scalars[name])
        for name in _REGRESSIONS:
            if f"{name}_centre" in self._entries:
                values[name] = self.group(name, Regression)
        return Population(**values)


def _check_cells(cells: Ragged[Cells], population: Population) -> None:
    n_items, n_covariates = population.n_items, len(population.covariates)
    member, sizes = cells.columns.member, np.diff(cells.start)
    require((sizes[sizes > 0] >= n_covariates).all(), "cells_start leaves no room for covariates")
    last = cells.start[1:][sizes > 0, None] + np.arange(-n_covariates, 0)
    require(
        (member[last] == n_items + np.arange(n_covariates)).all(),
        "cells_member does not end in the covariates",
    )
    require(cells.columns.shown[last].all(), "cells_shown is not set for the covariates")
    items = np.delete(member, last.ravel()) if n_covariates else member
    require(((items < n_items) | (items == UNSEEN)).all(), "cells_member is out of range")
    require_ascending("cells_member", items, starts_of((sizes - n_covariates).clip(0)), UNSEEN)


def _check_history(history: Ragged[History], n_item_cells: np.ndarray) -> None:
    (pairs, _, _, size, share), has_rows = history.columns, np.diff(history.start) > 0
    highest = np.maximum.reduceat(pairs.ravel(), 2 * history.start[:-1][has_rows])
    require((highest < n_item_cells[has_rows]).all(), "history_pairs is out of range")
    firsts = np.flatnonzero(size)
    stops = firsts + size[firsts]
    require(
        (stops <= history.start[np.searchsorted(history.start, firsts, "right")]).all()
        and (stops[:-1] <= firsts[1:]).all(),
        "history_size runs past a user's rows, or into another choice",
    )
    rows = np.flatnonzero(share)
    require(
        len(rows) == size.sum()
        and (
            rows == np.repeat(stops - np.cumsum(size[firsts]), size[firsts]) + np.arange(len(rows))
        ).all(),
        "history_share does not mark the rows of choices",
    )


def _check_users(users: Users, population: Population) -> None:
    _check_cells(users.cells, population)
    n_cells = np.diff(users.cells.start)
    _check_history(users.history, n_cells - len(population.covariates))
    side, sizes = population.rank + 1 + n_cells, np.diff(users.covariance.start)
    require(
        ((sizes == 0) | (sizes == side * (side + 1) // 2)).all(),
        "covariance_start does not match the users' cells",
    )


def _encoder(state: Any, regression: Regression | None) -> FeatureEncoder | None:
    if state is None:
        return None
    encoder = FeatureEncoder.from_state(state)
    require(  # One global ranking has no regression on its users' features.
        regression is None or len(encoder.names) == len(regression.centre),
        "encoders do not match the regressions on features",
    )
    return encoder


def read_model(entries: Entries) -> Model:
    """The inverse of `write_model`."""
    ids, items = entries.vocabulary("users"), entries.vocabulary("items")
    reader = _Reader(entries, len(items))
    population, people = reader.population(), reader.group("user", People)
    require(len(people.mean) == len(ids), "user_mean has the wrong shape or type")
    users = Users(ids, people, *(reader.ragged(name, len(ids)) for name in _RAGGED))
    _check_users(users, population)
    of_items, of_users = entries.header["encoders"]
    encoders = (
        _encoder(of_items, population.item_regression),
        _encoder(of_users, population.user_regression),
    )
    keep_seen = check_flag("keep_seen", entries.header["keep_seen"])
    return Model(Catalogue(items, population, encoders, keep_seen), (Cohort(users, population),))
