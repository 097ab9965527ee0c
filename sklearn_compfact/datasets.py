"""Comparisons drawn from a planted model."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ._likelihoods.links import probability
from ._limits import MAX_IDS, MAX_RANK, MAX_ROWS
from ._settings import check_link, generator
from ._typing import Seed
from ._validation import check_count, check_size

__all__ = ["make_comparisons"]

_BATCH = 1 << 18


def _draw(rng: np.random.Generator, n: int, size: int, skew: float) -> np.ndarray:
    if not skew:
        return rng.integers(n, size=size)
    popularity = np.exp(-skew * np.log1p(np.arange(n) / 10))
    return rng.permutation(
        np.repeat(np.arange(n), rng.multinomial(size, popularity / popularity.sum()))
    )


def make_comparisons(
    n_users: int = 200,
    n_items: int = 50,
    rank: int = 3,
    n_comparisons: int = 10_000,
    *,
    scale: float = 1.5,
    bias_scale: float = 0.0,
    skew: float = 0.0,
    noiseless: bool = False,
    link: str = "logistic",
    factors: tuple[Any, Any] | None = None,
    return_truth: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Draw comparisons from utilities ``bias[i] + U[u] @ V[i]``.

    Parameters
    ----------
    n_users, n_items, rank, n_comparisons : int
    scale : float, default=1.5
        The standard deviation of the personal part of a utility.
    bias_scale : float, default=0.0
        The standard deviation of the part that users share.
    skew : float, default=0.0
        User or item ``k`` is drawn in proportion to ``(k + 10) ** -skew``.
    noiseless : bool, default=False
        Make `y` the probability that the first item wins, and not a draw from it.
    link : {"logistic", "probit"}, default="logistic"
    factors : (U, V), default=None
        The true factors. Their shapes override `n_users`, `n_items` and `rank`.
    return_truth : bool, default=False
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    X : ndarray of shape (n_comparisons, 3)
        Ids count from 0. The two items of a row differ.
    y : ndarray of shape (n_comparisons,)
    truth : Bunch, if `return_truth`
        ``user_factors``, ``item_factors`` and ``item_bias``, with a row for each id.

    Examples
    --------
    >>> X, y, truth = make_comparisons(20, 10, 2, 500, return_truth=True, random_state=0)
    >>> X.shape, truth.item_factors.shape
    ((500, 3), (10, 2))
    """
    rng, code = generator(random_state), check_link(link)
    size = check_count("n_comparisons", n_comparisons, 1, MAX_ROWS)
    skew = check_size("skew", skew)
    if factors is None:
        rank = check_count("rank", rank, 0, MAX_RANK)
        users = rng.normal(size=(check_count("n_users", n_users, 1, MAX_IDS), rank))
        items = rng.normal(size=(check_count("n_items", n_items, 2, MAX_IDS), rank))
        items = (items - items.mean(axis=0)) * check_size("scale", scale) / np.sqrt(max(rank, 1))
    else:
        users, items = (np.asarray(part, dtype=np.float64) for part in factors)
        if not (
            users.ndim == items.ndim == 2 and users.shape[1] == items.shape[1] and len(items) > 1
        ):
            raise ValueError(
                "factors must be (U, V), with as many columns in each and at least two items. "
                f"Got shapes {users.shape} and {items.shape}."
            )
    bias = rng.normal(size=len(items)) * check_size("bias_scale", bias_scale)
    bias -= bias.mean()

    X, y = np.empty((size, 3), dtype=np.int64), np.empty(size)
    for column, n in enumerate((len(users), len(items), len(items))):
        X[:, column] = _draw(rng, n, size, skew)
    same = np.flatnonzero(X[:, 1] == X[:, 2])
    X[same, 2] = (X[same, 2] + rng.integers(1, len(items), size=len(same))) % len(items)
    for start in range(0, size, _BATCH):
        u, i, j = X[start : start + _BATCH].T
        margin = np.einsum("tk,tk->t", users[u], items[i] - items[j]) + bias[i] - bias[j]
        y[start : start + _BATCH] = probability(code, margin)
    if not noiseless:
        y = (rng.random(size) < y).astype(np.int64)
    if return_truth:
        return X, y, Bunch(user_factors=users, item_factors=items, item_bias=bias)
    return X, y
