"""Rows that say what a format 1 file knows of each cell. See "Format 1" in docs/files.md."""

from dataclasses import replace

import numpy as np

from .._engine.stretches import owners, starts_of, stretches
from .._likelihoods.links import fisher_information, probability
from .._model.model import Model
from .._model.users import Users

# A ring holds cells together less firmly than the rows that it stands for. With this much more
# curvature than the file's, a refit moved users least, over votes, rankings and clicks.
_STIFFENING = 1.5
# By link: the margins at which a chance is still about 1e-5 away from certainty.
_FARTHEST = 12.0, 4.0
# A smaller share of a user's force is the rounding of a running sum.
_ROUNDING = 1e-9
# Cells at a time, so that temporaries stay small beside the model.
_BLOCK = 1 << 17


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


def _block(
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


def with_pseudo_rows(model: Model, users: Users, force: np.ndarray) -> Users:
    """The model's users, with rows from which a refit finds them again. Every cell is in one.

    `users` are the same with the cells of items alone, and `force` is the log-likelihood's gradient
    in the utilities of those.
    """
    start = users.cell_start
    firsts = np.unique(np.searchsorted(start, np.arange(0, len(force), _BLOCK), "right") - 1)
    parts = [
        _block(model, int(codes[0]), users.take(codes), force[stretches(start, codes)[1]])
        for codes in np.split(np.arange(len(users)), firsts[1:])
    ]
    sizes, pairs, mass = map(np.concatenate, zip(*parts, strict=True))
    n_rows, real = len(pairs), force.dtype
    users = replace(model.users, row_start=starts_of(sizes), pairs=pairs, mass=mass)
    delta = np.zeros((n_rows, users.delta.shape[1]), real)
    return replace(
        users, delta=delta, size=np.zeros(n_rows, np.int32), share=np.zeros(n_rows, real)
    )
