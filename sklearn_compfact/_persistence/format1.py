"""Reading the model of a format 1 file. See "Format 1" in docs/files.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.stretches import owners, starts_of
from .._likelihoods.links import fisher_information
from .._model.model import Model
from .._model.population import Population
from .._model.users import UNSEEN, Users
from .._observations.covariates import Covariates
from .._observations.weights import tallies_of_votes
from .._validation import check_count, check_flag, check_size
from .archive import Archive, require, require_ascending
from .pseudo_rows import with_pseudo_rows

# Cells at a time, so that temporaries stay small beside the model.
_BLOCK = 1 << 16
# The prior variance that the position bias had in such a fit.
_POSITION_PRIOR = 10.0


def _factors(archive: Archive, name: str, *rows: int, signed: bool = False) -> np.ndarray:
    """A table, with the shared score moved from its last column to its first."""
    k, real = archive.columns("item_mean")
    return np.roll(archive.array(name, *rows, k, dtype=real, signed=signed), 1, axis=-1)


def _population(archive: Archive, n_items: int) -> Population:
    """Every slope is exactly 1, and the position bias is a covariate that all users share."""
    shared, (k, real) = archive.header["population"], archive.columns("item_mean")
    flags: Any = {n: check_flag(n, shared[n]) for n in ("bayesian", "item_bias", "personal")}
    has_bias = check_size("position_bias", abs(shared["position_bias"])) > 0
    position = shared["position_bias"] * np.eye(int(has_bias), k, dtype=real)
    precision = check_size("user_precision", shared["user_precision"], positive=True)
    quirk_variance = check_size("quirk_variance", shared["quirk_variance"])
    return Population(
        mean=np.vstack([_factors(archive, "item_mean", n_items, signed=True), position]),
        variance=np.vstack([_factors(archive, "item_variance", n_items), np.zeros_like(position)]),
        item_prior=_factors(archive, "item_prior"),
        typical_user=_factors(archive, "typical_user", signed=True),
        taste_prior=np.append(0, np.full(k - 1, 1 / precision)).astype(real),
        quirk_variance=np.append(quirk_variance, np.zeros(len(position))),
        coefficient_factor=np.zeros((n_items + len(position), len(position))),
        link=check_count("link", shared["link"], 0, 1),
        covariates=Covariates(position=has_bias),
        **flags,
    )


def _with_cells(archive: Archive, population: Population, users: Users) -> tuple[Users, np.ndarray]:
    """Add the cells of items. Also return the log-likelihood's gradient in each one's utility."""
    n_cells, real = len(archive.stored("cell_item")), users.mean.dtype
    start = archive.starts("cell_start", len(users), n_cells)
    item = archive.array("cell_item", n_cells, dtype=np.uint32)
    require((item < population.n_items).all(), "cell_item is out of range")
    require_ascending("cell_item", item, start, UNSEEN)
    shown = archive.array("results", n_cells, 2, dtype=np.uint8).view(np.uint16)[:, 0] > 0
    state = archive.array("user_cells", 3, n_cells * population.personal, dtype=real, signed=True)
    require((state[1:] >= 0).all(), "user_cells is out of range")
    target, curvature, spread = state if population.personal else np.zeros((3, n_cells), real)
    quirk, fit_variance, force = np.zeros((3, n_cells), real)
    s2, owner = population.quirk_variance[0], owners(start)
    for block in (slice(k, k + _BLOCK) for k in range(0, state.shape[1], _BLOCK)):
        mean, variance = users.mean[owner[block]], users.variance[owner[block]]
        fit = np.einsum("ck,ck->c", mean, population.mean[item[block]])
        force[block] = (target[block] - fit) * curvature[block] / (1 + s2 * curvature[block])
        quirk[block] = s2 * force[block]
        # The spread also held the variance that comes from the item's loadings.
        of_items = np.einsum("ck,ck->c", mean**2 + variance, population.variance[item[block]])
        fit_variance[block] = spread[block] - of_items
    users = replace(users, cell_start=start, member=item, shown=shown, quirk=quirk)
    return replace(users, precision=curvature.copy(), fit_variance=fit_variance), force


def _position_error(population: Population, users: Users) -> float:
    """The position bias's standard error, were all else known. Each row is in two cells."""
    information = users.precision.sum(dtype=np.float64) / 2
    at_most = users.weight.sum() * fisher_information(population.link, 0.0)
    return float(((information or at_most) + 1 / _POSITION_PRIOR) ** -0.5)


def _with_position(users: Users, code: int) -> Users:
    """End each user's cells, if there are any, with one for the position bias."""
    start, filled = users.cell_start, np.diff(users.cell_start) > 0
    last = {"member": code, "shown": True, "quirk": 0, "precision": 0, "fit_variance": 0}
    cells: Any = {k: np.insert(getattr(users, k), start[1:][filled], last[k]) for k in last}
    return replace(users, cell_start=start + starts_of(filled), **cells)


def read_model(archive: Archive) -> Model:
    """A model that predicts as the file's did, with pseudo-rows for each user's history."""
    ids, items = archive.vocabulary("users"), archive.vocabulary("items")
    population, weight = (
        _population(archive, len(items)),
        archive.array("weight", len(ids), dtype=float),
    )
    mean = _factors(archive, "user_mean", len(ids), signed=True)
    known = {"variance": _factors(archive, "user_variance", len(ids)), "weight": weight}
    users = Users.by_taste(ids, mean, len(population.covariates), **known)
    plain, force = _with_cells(
        archive, population, replace(users, tallies=tallies_of_votes(weight))
    )
    if population.covariates.position and population.bayesian:
        population.coefficient_factor[-1] = _position_error(population, plain)
    users = _with_position(plain, len(items)) if population.covariates.position else plain
    if population.personal and len(force):
        users = with_pseudo_rows(Model.of(items, population, users), plain, force)
    return Model.of(items, population, users, keep_seen=bool(len(force)))
