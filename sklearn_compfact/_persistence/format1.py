"""Reading the model of a format 1 file. See "Format 1" in docs/files.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.observations import Covariates
from .._likelihoods.links import fisher_information
from .._model.model import Model
from .._model.users import UNSEEN, Cells, History, People, Ragged, Triangle, Users
from .._parameters import check_count, check_flag, check_size
from .._solvers.posterior import Population
from .entries import Entries, require, require_ascending
from .pseudo_rows import pseudo_rows

# Cells at a time, so that temporaries stay small beside the model.
_BLOCK = 1 << 16
# The prior variance that the position bias had in such a fit.
_POSITION_PRIOR = 10.0


def _factors(entries: Entries, name: str, *rows: int, signed: bool = False) -> np.ndarray:
    """A table, with the shared score moved from its last column to its first."""
    k, real = entries.columns("item_mean")
    return np.roll(entries.array(name, *rows, k, dtype=real, signed=signed), 1, axis=-1)


def _population(entries: Entries, n_items: int) -> Population:
    """Every slope is exactly 1, and the position bias is a covariate that all users share."""
    shared, (k, real) = entries.header["population"], entries.columns("item_mean")
    flags: Any = {n: check_flag(n, shared[n]) for n in ("bayesian", "item_bias", "personal")}
    has_bias = check_size("position_bias", abs(shared["position_bias"])) > 0
    position = shared["position_bias"] * np.eye(int(has_bias), k, dtype=real)
    precision = check_size("user_precision", shared["user_precision"], positive=True)
    quirk_variance = check_size("quirk_variance", shared["quirk_variance"])
    return Population(
        mean=np.vstack([_factors(entries, "item_mean", n_items, signed=True), position]),
        variance=np.vstack([_factors(entries, "item_variance", n_items), np.zeros_like(position)]),
        item_prior=_factors(entries, "item_prior"),
        typical_user=_factors(entries, "typical_user", signed=True),
        taste_prior=np.append(0, np.full(k - 1, 1 / precision)).astype(real),
        quirk_variance=np.append(quirk_variance, np.zeros(len(position))),
        coefficient_factor=np.zeros((n_items + len(position), len(position))),
        link=check_count("link", shared["link"], 0, 1),
        covariates=Covariates(position=has_bias),
        **flags,
    )


def _cells(
    entries: Entries, population: Population, people: People
) -> tuple[Ragged[Cells], np.ndarray]:
    """The users' cells of items, and the gradient of the log-likelihood in each one's utility."""
    n_cells, real = len(entries.stored("cell_item")), people.mean.dtype
    start = entries.starts("cell_start", len(people.mean), n_cells)
    item = entries.array("cell_item", n_cells, dtype=np.uint32)
    require((item < population.n_items).all(), "cell_item is out of range")
    require_ascending("cell_item", item, start, UNSEEN)
    shown = entries.array("results", n_cells, 2, dtype=np.uint8).view(np.uint16)[:, 0] > 0
    state = entries.array("user_cells", 3, n_cells * population.personal, dtype=real, signed=True)
    require((state[1:] >= 0).all(), "user_cells is out of range")
    target, curvature, spread = state if population.personal else np.zeros((3, n_cells), real)
    quirk, fit_variance, force = np.zeros((3, n_cells), real)
    cells = Ragged(start, Cells(item, shown, quirk, curvature.copy(), fit_variance))
    s2, owners = population.quirk_variance[0], cells.owners()
    for block in (slice(k, k + _BLOCK) for k in range(0, state.shape[1], _BLOCK)):
        mean, variance = people.mean[owners[block]], people.variance[owners[block]]
        fit = np.einsum("ck,ck->c", mean, population.mean[item[block]])
        force[block] = (target[block] - fit) * curvature[block] / (1 + s2 * curvature[block])
        quirk[block] = s2 * force[block]
        # The spread also held the variance that comes from the item's loadings.
        of_items = np.einsum("ck,ck->c", mean**2 + variance, population.variance[item[block]])
        fit_variance[block] = spread[block] - of_items
    return cells, force


def _position_error(population: Population, people: People, cells: Cells) -> float:
    """The position bias's standard error, were all else known. Each row is in two cells."""
    information = cells.precision.sum(dtype=np.float64) / 2
    at_most = people.weight.sum() * fisher_information(population.link, 0.0)
    return float(((information or at_most) + 1 / _POSITION_PRIOR) ** -0.5)


def _with_position(cells: Ragged[Cells], code: int) -> Ragged[Cells]:
    """End each user's cells, if there are any, with one for the position bias."""
    filled = np.diff(cells.start) > 0
    values = zip(cells.columns, (code, True, 0, 0, 0), strict=True)
    columns = (np.insert(column, cells.start[1:][filled], value) for column, value in values)
    return Ragged(cells.start + np.append(0, np.cumsum(filled)), Cells(*columns))


def read_model(entries: Entries) -> Model:
    """A model that predicts as the file's did, with pseudo-rows for each user's history."""
    ids, items = entries.vocabulary("users"), entries.vocabulary("items")
    population, n_users = _population(entries, len(items)), len(ids)
    mean, real = _factors(entries, "user_mean", n_users, signed=True), population.mean.dtype
    people = People.unweighed(
        mean,
        _factors(entries, "user_variance", n_users),
        np.zeros(mean.shape, real),
        entries.array("weight", n_users, dtype=np.float64),
    )
    cells, force = _cells(entries, population, people)
    if population.covariates.position and population.bayesian:
        population.coefficient_factor[-1] = _position_error(population, people, cells.columns)
    none = np.zeros(n_users + 1, np.int64)
    no_rows = History(
        np.zeros((0, 2), np.uint32),
        np.zeros((0, 2), real),
        np.zeros((0, len(population.covariates)), real),
        np.zeros(0, np.int32),
        np.zeros(0, real),
    )
    users = Users(
        ids,
        people,
        _with_position(cells, len(items)) if population.covariates.position else cells,
        Ragged(none, no_rows),
        Ragged(none, Triangle(np.zeros(0, real))),
    )
    if population.personal and len(force):
        history = pseudo_rows(Model.of(items, population, users), cells, force)
        users = replace(users, history=history)
    return Model.of(items, population, users, keep_seen=bool(cells.start[-1]))
