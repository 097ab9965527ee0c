"""How far users' tastes are from the average."""

import numpy as np

from .._engine.stretches import owners
from .._snapshot import snapshot_of
from .._typing import Columns, Estimator

# Cells at a time, so that their rows of factors take little memory.
_BLOCK = 1 << 16


def taste_deviation(estimator: Estimator) -> Columns:
    """How far each user's taste is from the average user's.

    Parameters
    ----------
    estimator : fitted estimator of this package

    Returns
    -------
    columns : dict of ndarray
        ``user``, ``deviation`` and ``n_comparisons`` (the total weight), furthest first. The
        deviation is the standard deviation, over all items, of the user's utility less the average
        user's. It counts the slope on the shared score, the factors and the quirks.
    """
    model = snapshot_of(estimator).model
    users, population = model.users, model.population
    offsets = users.mean - population.typical_user.astype(np.float64)
    items = population.item_mean - population.item_mean.mean(axis=0, dtype=np.float64)
    squares = ((offsets @ (items.T @ items)) * offsets).sum(axis=1)

    quirky = np.flatnonzero((users.member < len(items)) & users.shown & (users.quirk != 0))
    owner, item = owners(users.cell_start)[quirky], users.member[quirky]
    quirk = users.quirk[quirky]
    fit = np.empty(len(quirky))
    for start in range(0, len(quirky), _BLOCK):
        block = slice(start, start + _BLOCK)
        fit[block] = np.einsum("ck,ck->c", offsets[owner[block]], items[item[block]])
    squares += np.bincount(owner, quirk * (quirk + 2 * fit), len(users))
    squares -= np.bincount(owner, quirk, len(users)) ** 2 / len(items)

    deviation = np.sqrt(squares.clip(0) / len(items))
    order = np.argsort(-deviation, kind="stable")
    return {
        "user": users.vocabulary.ids[order],
        "deviation": deviation[order],
        "n_comparisons": users.weight[order],
    }
