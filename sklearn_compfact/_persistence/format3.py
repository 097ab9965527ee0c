"""A model as the entries of a file. Reading checks everything that a kernel would trust."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from .._engine.stretches import starts_of
from .._features.encode import FeatureEncoder
from .._limits import MAX_COVARIATES, check_limit
from .._model.model import Model
from .._model.population import Population, Regression
from .._model.users import UNSEEN, Users
from .._observations.covariates import Covariates
from .._observations.reading import Schema
from .._observations.weights import WeightSums
from .._validation import check_flag
from . import keys
from .archive import Archive, require, require_ascending
from .keys import Key, fields_in, written
from .saved_features import encoder_from_state, encoder_to_state


def _put_group(archive: Archive, prefix: str, group: Mapping[str, Key], owner: object) -> None:
    for k, (name, key) in enumerate(group.items()):
        if (value := getattr(owner, key.field)) is not None:
            archive.put(prefix + name, value, always=k == 0 or key.optional)


def write_model(model: Model, archive: Archive) -> None:
    """Add the model to `archive`. Its arrays are not copied."""
    population, catalogue = model.population, model.catalogue
    scalars: dict[str, Any] = {"covariates": written(population.covariates, keys.COVARIATES)}
    for key, (name, check) in keys.SCALARS.items():
        value = getattr(population, name)
        is_sums = isinstance(value, WeightSums)
        scalars[key] = attrgetter(*keys.WEIGHT_SUMS)(value) if is_sums else check(key, value)
    archive.header.update(
        population=scalars,
        encoders=[encoder and encoder_to_state(encoder) for encoder in catalogue.encoders],
        columns=written(catalogue.schema, keys.COLUMNS),
        keep_seen=catalogue.keep_seen,
    )
    archive.put_ids("items", model.items.ids)
    archive.put_ids("users", model.users.vocabulary.ids)
    _put_group(archive, "", keys.POPULATION, population)
    for prefix, name in keys.REGRESSIONS.items():
        if regression := getattr(population, name):
            _put_group(archive, prefix, keys.REGRESSION, regression)
    for prefix, group in keys.USERS.items():
        _put_group(archive, prefix, group, model.users)


def _covariates(names: list[str], own_transform: list[list[float]], position: bool) -> Covariates:
    check_limit(len(names), MAX_COVARIATES, "covariates")
    transform = np.array(own_transform, np.float64).reshape(len(names), len(names))
    is_sound = len(names) == len(set(names)) and np.isfinite(transform).all()
    require(is_sound, "covariates is malformed")
    return Covariates(tuple(names), transform, check_flag("position", position))


def _read_group(
    archive: Archive, prefix: str, group: Mapping[str, Key], sizes: dict[str, int]
) -> dict[str, Any]:
    """The fields that a group's arrays hold."""
    found, real = {}, archive.columns("mean")[1]
    sizes = {"2": 2, "3": 3, "n": len(archive.stored(prefix + next(iter(group)))), **sizes}
    for name, key in ((prefix + name, key) for name, key in group.items()):
        if key.shape == "starts":
            found[key.field] = archive.starts(name, sizes["users"], sizes["n"])
        elif name in archive or not key.optional:
            shape, dtype = map(sizes.__getitem__, key.shape.split()), key.dtype
            dtype = real if dtype == "real" else dtype
            found[key.field] = archive.array(name, *shape, dtype=dtype, signed=key.signed)
    return found


def _check_cells(users: Users, population: Population) -> None:
    n_items, n_covariates = population.n_items, len(population.covariates)
    member, sizes = users.member, np.diff(users.cell_start)
    require((sizes[sizes > 0] >= n_covariates).all(), "cells_start leaves no room for covariates")
    last = users.cell_start[1:][sizes > 0, None] + np.arange(-n_covariates, 0)
    ends_well = (member[last] == n_items + np.arange(n_covariates)).all()
    require(ends_well, "cells_member does not end in the covariates")
    require(users.shown[last].all(), "cells_shown is not set for the covariates")
    items = np.delete(member, last.ravel()) if n_covariates else member
    require(((items < n_items) | (items == UNSEEN)).all(), "cells_member is out of range")
    require_ascending("cells_member", items, starts_of((sizes - n_covariates).clip(0)), UNSEEN)
    side, kept = population.rank + 1 + sizes, np.diff(users.covariance_start)
    matches = ((kept == 0) | (kept == side * (side + 1) // 2)).all()
    require(matches, "covariance_start does not match the users' cells")


def _check_history(users: Users, n_covariates: int) -> None:
    start, size, has_rows = users.row_start, users.size, np.diff(users.row_start) > 0
    highest = np.maximum.reduceat(users.pairs.ravel(), 2 * start[:-1][has_rows])
    n_item_cells = np.diff(users.cell_start)[has_rows] - n_covariates
    require((highest < n_item_cells).all(), "history_pairs is out of range")
    firsts, rows = np.flatnonzero(size), np.flatnonzero(users.share)
    stops, ends = firsts + size[firsts], start[np.searchsorted(start, firsts, "right")]
    are_apart = (stops <= ends).all() and (stops[:-1] <= firsts[1:]).all()
    require(are_apart, "history_size runs past a user's rows, or into another choice")
    marked = np.repeat(stops - np.cumsum(size[firsts]), size[firsts]) + np.arange(size.sum())
    require(np.array_equal(rows, marked), "history_share does not mark the rows of choices")


def _encoder(state: Any, regression: Regression | None) -> FeatureEncoder | None:
    encoder = None if state is None else encoder_from_state(state)
    if encoder and regression:  # One global ranking has no regression on its users' features.
        matches = len(encoder.names) == len(regression.centre)
        require(matches, "encoders do not match the regressions on features")
    return encoder


def read_model(archive: Archive) -> Model:
    """The inverse of `write_model`."""
    header, ids, items = archive.header, archive.vocabulary("users"), archive.vocabulary("items")
    scalars = header["population"]
    covariates = _covariates(**fields_in(scalars["covariates"], keys.COVARIATES))
    sizes = {"k": archive.columns("mean")[0], "users": len(ids), "covariates": len(covariates)}
    sizes.update(members=len(items) + len(covariates), quirks=1 + len(covariates))
    sizes.update(features=len(archive.arrays.get("item_regression_centre", ())))
    shared = _read_group(archive, "", keys.POPULATION, sizes)
    shared.update((name, check(key, scalars[key])) for key, (name, check) in keys.SCALARS.items())
    for prefix, name in keys.REGRESSIONS.items():
        if f"{prefix}centre" in archive:
            shared[name] = Regression(**_read_group(archive, prefix, keys.REGRESSION, sizes))
    population = Population(covariates=covariates, **shared)

    groups = (_read_group(archive, *group, sizes) for group in keys.USERS.items())
    users = Users(ids, **{name: part for group in groups for name, part in group.items()})
    require(len(users) == len(ids), "user_mean has the wrong shape or type")
    _check_cells(users, population)
    _check_history(users, len(covariates))

    names, framed = Schema(**fields_in(header["columns"], keys.COLUMNS))
    require(all(isinstance(name, str | None) for name in names), "columns is malformed")
    schema = Schema(tuple(names), check_flag("framed", framed))
    require(schema.covariates == covariates.names, "columns has other covariates")
    (of_items, of_users), keep_seen = (
        header["encoders"],
        check_flag("keep_seen", header["keep_seen"]),
    )
    encoder = _encoder(of_items, population.item_regression)
    encoders = encoder, _encoder(of_users, population.user_regression)
    return Model.of(items, population, users, encoders=encoders, schema=schema, keep_seen=keep_seen)
