"""Rows that say what a format 1 file knows of each cell. See "Format 1" in docs/files.md."""

import numpy as np

from .._data.comparisons import starts_of
from .._likelihoods.links import fisher_information, probability
from .._model.model import Model
from .._model.users import Cells, History, Ragged, stretches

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
    model: Model, first_user: int, cells: Ragged[Cells], force: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Some users' numbers of rows, and the pairs and masses of those."""
    link, start = model.population.link, cells.start
    user, item = cells.owners(), cells.columns.member.astype(np.int32)

    def chances(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margin = model.preferences(
            first_user + user[pairs[:, 0]], item[pairs[:, 0]], item[pairs[:, 1]]
        )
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
    left = (_STIFFENING * cells.columns.precision - used).clip(0)
    ring = np.column_stack([cell, np.where(cell + 1 < start[user + 1], cell + 1, start[user])])
    chance, information = chances(ring)
    weight = np.sqrt(left * left[ring[:, 1]]) / (2 * information) * (cell != ring[:, 1])

    pairs = np.vstack([wins, ring])
    mass = np.column_stack(
        [np.append(won, weight * chance), np.append(0 * won, weight * (1 - chance))]
    )
    owner = user[pairs[:, 0]]
    order = np.argsort(owner, kind="stable")
    return (
        np.bincount(owner, minlength=len(start) - 1),
        (pairs - start[owner, None]).astype(np.uint32).take(order, axis=0),
        mass.astype(force.dtype).take(order, axis=0),
    )


def pseudo_rows(model: Model, cells: Ragged[Cells], force: np.ndarray) -> Ragged[History]:
    """Rows from which a refit finds about the same users. Every cell is in one.

    `cells` are those of items, and `force` is the log-likelihood's gradient in their utilities.
    """
    firsts = np.unique(np.searchsorted(cells.start, np.arange(0, len(force), _BLOCK), "right") - 1)
    blocks = np.split(np.arange(len(cells.start) - 1), firsts[1:])
    parts = [
        _block(model, int(users[0]), cells.take(users), force[stretches(cells.start, users)[1]])
        for users in blocks
    ]
    sizes, pairs, mass = map(np.concatenate, zip(*parts, strict=True))
    n_rows, real = len(pairs), force.dtype
    delta = np.zeros((n_rows, len(model.population.covariates)), real)
    history = History(pairs, mass, delta, np.zeros(n_rows, np.int32), np.zeros(n_rows, real))
    return Ragged(starts_of(sizes), history)
