"""The fit that a board and its win probabilities both rest on."""

import warnings
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from .pooled import Pooled
from .voters import discounted
from .votes import Options, Votes

# A coefficient that keeps this share of its prior's variance is one that the votes do not tell.
_UNTOLD = 0.1


class BoardFit(NamedTuple):
    votes: Votes  # as they are weighed in the end
    model: Pooled
    parameters: np.ndarray
    hessian: np.ndarray
    bread: np.ndarray  # the Hessian's inverse
    linked: np.ndarray  # which items are in the largest group that chains of comparisons link


def fit_board(votes: Votes, options: Options, n_votes: np.ndarray) -> BoardFit:
    """Fit, and warn of what the votes cannot tell. `n_votes` is each item's number."""
    model, n = Pooled(votes, options.link), votes.design.n_items
    parameters, hessian = model.solve(votes.weight)
    if options.personal and (weighed := discounted(votes, model, parameters)) is not votes:
        votes, (parameters, hessian) = weighed, model.solve(weighed.weight, parameters)
    n_groups, label = connected_components(hessian[:n, :n] != 0, directed=False)
    size = np.bincount(label)
    if n_groups > 1:
        warnings.warn(
            f"The items fall into {n_groups} groups that were never compared with each other. The "
            f"board is centred on the largest, of {size.max()} items, and the data say nothing "
            "about where the others stand beside it.",
            stacklevel=4,
        )
    bread = linalg.lapack.dpotri(linalg.cholesky(hessian), overwrite_c=True)[0]
    bread += np.triu(bread, 1).T
    untold = (bread.diagonal() * model.precision)[n:] > _UNTOLD
    if names := list(compress(votes.rows.covariates, untold)):
        warnings.warn(
            f"The votes cannot tell the effect of {', '.join(map(repr, names))}: it never varies, "
            "or the items or the other covariates explain it. Scores that depend on it get very "
            "wide intervals.",
            stacklevel=4,
        )
    linked = label == np.lexsort((np.bincount(label, n_votes), size))[-1]
    return BoardFit(votes, model, parameters, hessian, bread, linked)
