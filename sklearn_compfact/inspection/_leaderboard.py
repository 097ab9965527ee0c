"""The population's scores, with intervals and ranges of ranks."""

import warnings
from collections.abc import Mapping
from math import isfinite, log, pi, sqrt
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._data.ids import Place
from .._data.vocabulary import Vocabulary
from .._engine.threads import serial_blas
from .._fitted import Columns
from .._parameters import check_choice, check_count, check_size, generator
from ._bootstrap import bootstrap
from ._clusters import Clusters, read_clusters
from ._intervals import inverse, scatter_of
from ._pooled import Pooled, probability
from ._voters import discounted
from ._votes import Options, Votes, as_counts, options_of, read_votes

_MAX_RESAMPLES = 100_000
_MAX_MATRIX = 1_000
# 400 points are odds of 10 to 1.
_ELO_UNIT, _ELO_CENTRE = 400 / log(10), 1000.0
# Log-odds for each unit of the probit, at an even match.
_PROBIT_UNIT = 4 / sqrt(2 * pi)
# A coefficient that keeps this share of its prior's variance is one that the votes do not tell.
_UNTOLD = 0.1


def _read(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Votes, Options]:
    options = options_of(estimator)
    if not estimator.fit_item_bias:
        raise ValueError("A leaderboard needs an estimator with fit_item_bias=True.")
    votes = read_votes(X, y, sample_weight, options)
    if options.position:
        votes.require_both_sides()
    return votes, options


def _fit(votes: Votes, options: Options) -> tuple[Votes, Pooled, np.ndarray, np.ndarray]:
    """The votes as they are weighed in the end, the model, its parameters and their Hessian."""
    model = Pooled(votes, options.probit)
    parameters, hessian = model.solve(votes.weight)
    if options.personal and (weighed := discounted(votes, model, parameters)) is not votes:
        votes, (parameters, hessian) = weighed, model.solve(weighed.weight, parameters)
    return votes, model, parameters, hessian


def _largest_group(votes: Votes, hessian: np.ndarray) -> np.ndarray:
    """Which items are in the largest group that chains of comparisons link."""
    n = votes.design.n_items
    n_groups, label = connected_components(hessian[:n, :n] != 0, directed=False)
    size = np.bincount(label)
    if n_groups > 1:
        warnings.warn(
            f"The items fall into {n_groups} groups that were never compared with each other. The "
            f"board is centred on the largest, of {size.max()} items, and the data say nothing "
            "about where the others stand beside it.",
            stacklevel=4,
        )
    return label == np.lexsort((np.bincount(label, votes.n_votes), size))[-1]


def _warn_of_untold(votes: Votes, model: Pooled, bread: np.ndarray) -> None:
    left = (bread.diagonal() * model.precision)[votes.design.n_items :]
    if names := [name for name, part in zip(votes.covariates, left, strict=True) if part > _UNTOLD]:
        warnings.warn(
            f"The votes cannot tell the effect of {', '.join(map(repr, names))}: it never varies, "
            "or the items or the other covariates explain it. Scores that depend on it get very "
            "wide intervals.",
            stacklevel=4,
        )


def _read_anchor(anchor: Any, items: Vocabulary, default: float) -> tuple[int, float]:
    if isinstance(anchor, Mapping) and len(anchor) == 1:
        (anchor,) = anchor.items()
    if not isinstance(anchor, tuple | list | Mapping):
        anchor = anchor, default
    if isinstance(anchor, Mapping) or len(anchor) != 2:
        raise ValueError(f"anchor must be an item, or (item, score). Got {anchor!r:.80}.")
    item, score = anchor
    if isinstance(score, bool) or not (isinstance(score, Real) and isfinite(score)):
        raise ValueError(f"The anchor's score must be a finite number. Got {score!r:.80}.")
    code = int(items.encode(items.read([item], Place("anchor")))[0])
    if code < 0:
        raise ValueError(f"anchor: {item!r:.80} is not an item with votes in X.")
    return code, float(score)


@serial_blas()
def leaderboard(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    confidence: float = 0.9,
    scale: str = "link",
    anchor: Any = None,
    n_resamples: int | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> Columns:
    """The population's score for each item, with an interval and the ranks that it could hold.

    The board is a Bradley-Terry fit of its own (Plackett-Luce for answers), with covariates held
    equal. Its intervals allow for one user's votes not being independent.

    Parameters
    ----------
    estimator : PairwiseMatrixFactorization or PairwiseMatrixFactorizationCV
        Fitted or not; it is not changed. The board reads `link` and `fit_position_bias`. Unless
        `n_components` is 0, a user's many votes on an item count for less as far as users
        disagree about it.
    X, y, sample_weight
        As in ``fit``, with at most 5,000 items. If X has one user, its votes are independent.
    groups : array-like of shape (n_rows,) or (n_rows, 2), default=None
        What was sampled, in place of users: prompts, say, or both users and prompts.
    confidence : float, default=0.9
    scale : {"link", "elo"}, default="link"
        The average item has 0 on the link's scale, and 1000 on Elo's.
    anchor : item or (item, score), default=None
        An item to hold at that score, in place of the average. Intervals are then for gaps to it.
    n_resamples : int, default=None
        The number of refits for a bootstrap. None needs no refits.
    n_jobs : int, default=None
        The number of refits to run at once, through joblib. Results do not depend on it.
    random_state : int, RandomState or Generator, default=None
        Seeds the bootstrap.
    verbose : int, default=0
        1 shows the bootstrap's progress.

    Returns
    -------
    columns : dict of ndarray
        ``rank``, ``item``, ``score``, ``lower``, ``upper``, ``n_votes``, ``best_rank`` and
        ``worst_rank``, best first.

    Examples
    --------
    >>> from sklearn_compfact import PairwiseMatrixFactorization
    >>> X, counts = [(0, "tea", "coffee"), (0, "coffee", "tea")], [640, 360]
    >>> board = leaderboard(
    ...     PairwiseMatrixFactorization(), X, None, counts, scale="elo", anchor="coffee"
    ... )
    >>> board["score"].round(), board["lower"].round()
    (array([1100., 1000.]), array([1081., 1000.]))
    """
    if not check_size("confidence", confidence, positive=True) < 1:
        raise ValueError(f"confidence must be between 0 and 1. Got {confidence}.")
    elo = check_choice("scale", scale, ("link", "elo")) == "elo"
    seeds = None
    if n_resamples is not None:
        n_resamples = check_count("n_resamples", n_resamples, 2, _MAX_RESAMPLES)
        seeds = generator(random_state).integers(2**63, size=n_resamples)
    votes, options = _read(estimator, X, y, sample_weight)
    items, ways, n = votes.table.items, read_clusters(votes, groups), votes.design.n_items
    fixed, origin = None, _ELO_CENTRE if elo else 0.0
    if anchor is not None:
        fixed, origin = _read_anchor(anchor, items, origin)

    has_voters = options.personal and len(votes.n_people) > 1
    if len(ways) == 1 and ways[0].label is None and not has_voters:
        votes = votes.counted()
        ways = [Clusters(None, votes.vote_count)]
    votes, model, parameters, hessian = _fit(votes, options)
    linked, bread = _largest_group(votes, hessian), inverse(hessian)
    _warn_of_untold(votes, model, bread)
    draws = None
    if seeds is not None:
        draws = bootstrap(model, votes.weight, parameters, ways, seeds, n_jobs, bool(verbose))
    scatter = scatter_of(votes, model, parameters, hessian, bread, linked, ways, confidence, draws)

    score, width = parameters[:n], scatter.half_widths()
    n_above = n - np.searchsorted(np.sort(score - width), score + width, side="right")
    n_below = np.searchsorted(np.sort(score + width), score - width, side="left")
    centre = linked / linked.sum() if fixed is None else np.eye(1, n, fixed)[0]
    unit = _ELO_UNIT * (_PROBIT_UNIT if options.probit else 1) if elo else 1
    score, margin = origin + unit * (score - centre @ score), unit * scatter.half_widths(centre)
    order = np.argsort(-score, kind="stable")
    columns = {
        "item": items.ids,
        "score": score,
        "lower": score - margin,
        "upper": score + margin,
        "n_votes": as_counts(votes.n_votes),
        "best_rank": 1 + n_above,
        "worst_rank": n - n_below,
    }
    return {"rank": np.arange(1, n + 1), **{name: part[order] for name, part in columns.items()}}


@serial_blas()
def win_probabilities(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, *, top: int = 20
) -> Columns:
    """How often each of the leaderboard's best items would beat each other, with a tie as a half.

    Parameters
    ----------
    estimator, X, y, sample_weight
        As in `leaderboard`. Covariates and the position are held equal.
    top : int, default=20
        The number of items, at most 1,000.

    Returns
    -------
    columns : dict of ndarray
        ``first``, ``second``, ``probability`` that the first wins, and ``n_votes`` between the two.
        There is a row for each cell of the square matrix, row by row in the board's order.
    """
    top = check_count("top", top, 1, _MAX_MATRIX)
    votes, model, parameters, hessian = _fit(*_read(estimator, X, y, sample_weight))
    design = votes.design
    _largest_group(votes, hessian)
    _warn_of_untold(votes, model, inverse(hessian))
    best = np.argsort(-parameters[: design.n_items], kind="stable")[:top]
    first, second = best.repeat(len(best)), np.tile(best, len(best))
    count = votes.given * np.append(np.ones(votes.n_pairs), votes.share)
    met = np.bincount(design.first * design.n_items + design.second, count, design.n_items**2)
    met = met.reshape(design.n_items, -1)
    return {
        "first": votes.table.items.ids[first],
        "second": votes.table.items.ids[second],
        "probability": probability(parameters[first] - parameters[second], model.probit),
        "n_votes": as_counts((met[first, second] + met[second, first]) * (first != second)),
    }
