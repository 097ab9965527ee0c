"""Votes on two items."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from .._tables.offers import covariate_names
from .._tables.table import Table
from .._tables.vocabulary import encode
from .._typing import Name, Names, Seed, TableLike
from ._result import Pairs, build_X, finish, taken
from ._winners import read_one_hot, read_scores, read_winners


def _covariate_columns(covariates: Names) -> dict[Name, tuple[Name, ...]]:
    """Each covariate's two columns, or the one that holds its difference."""
    columns = {}
    for name in covariate_names(covariates):
        given = covariates[name] if isinstance(covariates, Mapping) else name
        if isinstance(given, list | tuple) and len(given) != 2:
            raise ValueError(
                f"covariates: {name!r} needs a column for each of the two sides, or one column "
                f"with their difference. Got {given!r:.80}."
            )
        columns[name] = tuple(given) if isinstance(given, list | tuple) else (given,)
    return columns


def _difference(table: Table, first: Name, *second: Name) -> np.ndarray:
    return table.numbers(first) - (table.numbers(second[0]) if second else 0)


def from_outcomes(
    data: TableLike,
    user: Name = "user",
    first: Name = "first",
    second: Name = "second",
    winner: Names = "winner",
    *,
    scores: Names = None,
    covariates: Names = None,
    weight: Name = None,
    group: Name = None,
    labels: Mapping[Any, float] | None = None,
    blanks: str = "error",
    binary: bool = False,
    swap: bool = True,
    random_state: Seed = None,
) -> Pairs:
    """Read votes, one a row. The two items keep their sides, so a position bias can be fitted.

    Parameters
    ----------
    data : table
    user, first, second : column names
        `user` may be None if voters are not known.
    winner : column name or list of them
        The winning item's id, or a side, whose letter case and spaces do not matter. The first
        side is ``left``, ``first``, ``a``, ``model_a`` or the name of its column, and the second
        likewise. A tie is ``tie``, ``tie (bothbad)``, ``draw``, ``equal``, ``both``, ``neither``,
        ``both_good`` or ``both_bad``. A column of numbers in [0, 1] is `y` itself. Anything else
        is an error that lists it. A list names one-hot columns: the first side's, the second's,
        then any for ties.
    scores : two column names, default=None
        In place of `winner`: each side's score. The higher wins, and equal scores tie.
    covariates : dict, default=None
        Each covariate's two columns, as in ``{"length": ("length_a", "length_b")}``, or one
        column that holds the first side's value less the second's. `X` gets ``delta_length``.
    weight : column name, default=None
        How many times each vote counts.
    group : column name, default=None
        Votes to hold out together, such as those on one prompt. By default each stands alone.
    labels : dict, default=None
        Your own labels, each with its outcome in [0, 1]. They win over ids and built-in labels.
    blanks : {"error", "skip"}, default="error"
        Whether a blank cell is an error, or its row is left out with a warning.
    binary : bool, default=False
        Give the form that scikit-learn's string scorers need: `y` is 0 or 1, a tie is two
        half-weight rows of one group, and sides are swapped at random.
    swap : bool, default=True
        False keeps the sides in the binary form, as fitting a position bias requires.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    Pairs

    Examples
    --------
    >>> votes = dict(user=[7, 7], first=["x", "y"], second=["y", "z"], winner=["Left", "tie"])
    >>> from_outcomes(votes).y
    array([1. , 0.5])
    """
    one_hot = isinstance(winner, list | tuple)
    if scores is not None and (one_hot or winner not in ("winner", None)):
        raise ValueError("Pass winner or scores, not both.")
    if scores is not None and not (isinstance(scores, list | tuple) and len(scores) == 2):
        raise ValueError(f"scores must name two columns, one for each side. Got {scores!r:.80}.")
    if labels and (one_hot or scores):
        raise ValueError("labels needs a single column of winners.")
    columns = _covariate_columns(covariates)
    verdict = scores or (winner if one_hot else [winner])
    named = user, first, second, *verdict, *chain(*columns.values()), weight, group
    table = Table.with_columns(data, *named)
    table.skip_blanks(blanks, *named)
    users, (user_codes,) = encode(table.ids(user))
    items, sides = encode(table.ids(first), table.ids(second))
    if scores:
        y = read_scores(table, *scores)
    elif one_hot:
        y = read_one_hot(table, winner)
    else:
        y = read_winners(table, winner, (first, second), items, sides, labels or {})
    weights = np.ones(len(y)) if weight is None else table.weights(weight).copy()
    groups = np.arange(len(y)) if group is None else encode(table.ids(group))[1][0].astype(np.int64)
    deltas = {
        f"delta_{name}": _difference(table, *names).__getitem__ for name, names in columns.items()
    }
    ids = taken(users, user_codes), taken(items, sides[0]), taken(items, sides[1])
    pairs = Pairs(build_X(len(y), ids, deltas), y, weights, groups)
    return finish(pairs, binary, random_state, swap)
