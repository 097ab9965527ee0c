"""Reading the model of a format 1 file. See "Format 1" in docs/files.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.stretches import owners, starts_of, stretches
from .._likelihoods.links import fisher_information, probability
from .._model.model import Model
from .._model.population import Population
from .._model.users import UNSEEN, Users
from .._observations.covariates import Covariates
from .._observations.weights import tallies_of_votes
from .._validation import check_count, check_flag, check_size
from .archive import Archive, require, require_ascending

# Cells at a time, so that temporaries stay small beside the model.
_BLOCK = 1 << 17
# The prior variance that the position bias had in such a fit.
_POSITION_PRIOR = 10.0
# A ring holds cells together less firmly than the rows that it stands for. With this much more
# curvature than the file's, a refit moved users least, over votes, rankings and clicks.
_STIFFENING = 1.5
# By link: the margins at which a chance is still about 1e-5 away from certainty.
_FARTHEST = 12.0, 4.0
# A smaller share of a user's force is the rounding of a running sum.
_ROUNDING = 1e-9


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


def _flows(user: np.ndarray, force: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
    """Match the cells that are pulled up with those pulled down, both taken in `order`.

    Return pairs of cells, and the force that passes between the two of each.
    """
    pulls = force.clip(0), (-force).clip(0)
    totals = [np.bincount(user, pull) for pull in pulls]
    balanced = np.sqrt(totals[0] * totals[1])[user]
    # On either side, each user's cells divide the same unit interval among them.
    ends = [
        np.cumsum((pull * (balanced > 0) / (total[user] + 1e-300))[order])
        for pull, total in zip(pulls, totals, strict=True)
    ]
    cuts = np.unique(np.concatenate([[0], *ends]))
    middle, share = (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts)
    up, down = (order.take(np.searchsorted(end, middle), mode="clip") for end in ends)
    real = (share > _ROUNDING) & (user[up] == user[down])
    return np.column_stack([up, down])[real], (share * balanced[up])[real]


def _pseudo_rows(
    model: Model, first_user: int, users: Users, force: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Some users' numbers of rows, and the pairs and masses of those."""
    link, start = model.population.link, users.cell_start
    user, item = owners(start), users.member.astype(np.int32)

    def chances(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = pairs.T
        margin = model.preferences(first_user + user[first], item[first], item[second])
        margin = margin.clip(-_FARTHEST[link], _FARTHEST[link])
        return probability(link, margin), fisher_information(link, margin)

    # Wins, with the weights at which they pull on each cell as its comparisons did. Cells are
    # matched in the order of their utilities, which keeps the margins, and so the weights, small.
    utility = model.utilities(first_user + user, item)[0]
    ranked = np.argsort(user + np.arctan(utility) / 4)  # One key sorts far faster than two.
    wins, flow = _flows(user, force.astype(np.float64), ranked)
    chance, information = chances(wins)
    won = flow * np.sqrt(chance / (1 - chance) / information)
    # The rest of the curvature comes from a ring of rows that end as predicted, and so do not pull.
    cell = np.arange(len(user))
    used = np.bincount(wins.ravel(), (won * information).repeat(2), len(user))
    left = (_STIFFENING * users.precision - used).clip(0)
    ring = np.column_stack([cell, np.where(cell + 1 < start[user + 1], cell + 1, start[user])])
    chance, information = chances(ring)
    weight = np.sqrt(left * left[ring[:, 1]]) / (2 * information) * (cell != ring[:, 1])

    pairs = np.vstack([wins, ring])
    mass = np.block([[won, weight * chance], [0 * won, weight * (1 - chance)]]).T
    owner = user[pairs[:, 0]]
    order = np.argsort(owner, kind="stable")
    pairs, mass = (pairs - start[owner, None]).astype(np.uint32), mass.astype(force.dtype)
    return np.bincount(owner, minlength=len(users)), pairs.take(order, 0), mass.take(order, 0)


def _with_pseudo_rows(model: Model, users: Users, force: np.ndarray) -> Users:
    """The model's users, with rows from which a refit finds them again. Every cell is in one.

    `users` are the same with the cells of items alone, and `force` is the log-likelihood's gradient
    in the utilities of those.
    """
    start = users.cell_start
    firsts = np.unique(np.searchsorted(start, np.arange(0, len(force), _BLOCK), "right") - 1)
    parts = [
        _pseudo_rows(model, int(codes[0]), users.take(codes), force[stretches(start, codes)[1]])
        for codes in np.split(np.arange(len(users)), firsts[1:])
    ]
    sizes, pairs, mass = map(np.concatenate, zip(*parts, strict=True))
    n_rows, real = len(pairs), force.dtype
    users = replace(model.users, row_start=starts_of(sizes), pairs=pairs, mass=mass)
    delta = np.zeros((n_rows, users.delta.shape[1]), real)
    return replace(
        users, delta=delta, size=np.zeros(n_rows, np.int32), share=np.zeros(n_rows, real)
    )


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
        users = _with_pseudo_rows(Model.of(items, population, users), plain, force)
    return Model.of(items, population, users, keep_seen=bool(len(force)))
