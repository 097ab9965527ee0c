"""How far users' tastes are from the average."""

from typing import Any

import numpy as np

from .._fitted import Columns, model_of


def taste_deviation(estimator: Any) -> Columns:
    """How far each user's taste is from the average user's.

    Returns
    -------
    columns : dict of ndarray
        ``user``, ``deviation`` and ``n_comparisons`` (the total weight), furthest first. The
        deviation is the root mean square, over items, of the difference in low-rank utility.
    """
    model = model_of(estimator)
    offsets = (model.users.tastes.mean - model.population.typical_user)[:, :-1]
    items = model.population.item_mean[:, :-1].astype(np.float64)
    items -= items.mean(axis=0)
    deviation = np.sqrt(np.abs(((offsets @ (items.T @ items)) * offsets).sum(axis=1)) / len(items))
    order = np.argsort(-deviation, kind="stable")
    users = model.users
    return {
        "user": users.vocabulary.ids[order],
        "deviation": deviation[order],
        "n_comparisons": users.weight[order],
    }
