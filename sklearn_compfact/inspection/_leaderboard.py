"""The population's scores, with intervals and ranges of ranks."""

from collections.abc import Mapping
from math import isfinite, log, pi, sqrt
from numbers import Real
from typing import Any

import numpy as np

from .._engine.threads import serial_blas
from .._likelihoods.links import PROBIT, probability
from .._observations.rows import require_both_sides
from .._settings import generator
from .._tables.ids import read_queries
from .._tables.values import Place
from .._tables.vocabulary import Vocabulary
from .._typing import ColumnLike, Columns, Estimator, Seed, TableLike
from .._validation import check_choice, check_count, check_share
from ._board.board_fit import fit_board
from ._board.clusters import Clusters, clusters_of
from ._board.intervals import bootstrap, scatter_of
from ._board.votes import Options, Votes, as_counts, options_of, read_votes

_MAX_RESAMPLES = 100_000
_MAX_MATRIX = 1_000
# 400 points are odds of 10 to 1.
_ELO_UNIT, _ELO_CENTRE = 400 / log(10), 1000.0
# Log-odds for each unit of the probit, at an even match.
_PROBIT_UNIT = 4 / sqrt(2 * pi)


def _read(estimator: Estimator, *data: TableLike) -> tuple[Votes, Options, np.ndarray]:
    """Also returns each row's weight as it was given, for all the people of its user."""
    if not (options := options_of(estimator)).item_bias:
        raise ValueError("A leaderboard needs an estimator with fit_item_bias=True.")
    votes = read_votes(options, *data)
    if options.position:
        require_both_sides(votes.won)
    return votes, options, np.require(votes.rows.counted().filled("weight"), float, ["C", "W"])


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
    items.require_kind(column := read_queries([item], Place("anchor")))
    if (code := int(items.encode(column)[0])) < 0:
        raise ValueError(f"anchor: {item!r:.80} is not an item with votes in X.")
    return code, float(score)


@serial_blas()
def leaderboard(
    estimator: Estimator,
    X: TableLike,
    y: ColumnLike = None,
    sample_weight: ColumnLike = None,
    *,
    groups: TableLike = None,
    confidence: float = 0.9,
    scale: str = "link",
    anchor: Any = None,
    n_resamples: int | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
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
    groups : array-like of shape (n_rows,), or table of two columns, default=None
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
    confidence = check_share("confidence", confidence)
    elo = check_choice("scale", scale, ("link", "elo")) == "elo"
    seeds = None
    if n_resamples is not None:
        n_resamples = check_count("n_resamples", n_resamples, 2, _MAX_RESAMPLES)
        seeds = generator(random_state).integers(2**63, size=n_resamples)
    votes, options, given = _read(estimator, X, y, sample_weight, groups)
    items, ways, n_votes = votes.rows.items, clusters_of(votes), votes.item_totals(given)
    fixed, origin = None, _ELO_CENTRE if elo else 0.0
    if anchor is not None:
        fixed, origin = _read_anchor(anchor, items, origin)

    has_voters = options.personal and len(votes.n_people) > 1
    if len(ways) == 1 and ways[0].label is None and not has_voters:
        votes = votes.merged()
        ways = [Clusters(None, votes.vote_count)]
    fit, n = fit_board(votes, options, n_votes), len(items)
    draws = None if seeds is None else bootstrap(fit, ways, seeds, n_jobs, bool(verbose))
    scatter = scatter_of(fit, ways, confidence, draws)

    score, width = fit.parameters[:n], scatter.half_widths()
    n_above = n - np.searchsorted(np.sort(score - width), score + width, side="right")
    n_below = np.searchsorted(np.sort(score + width), score - width, side="left")
    centre = fit.linked / fit.linked.sum() if fixed is None else np.eye(1, n, fixed)[0]
    unit = _ELO_UNIT * (_PROBIT_UNIT if options.link == PROBIT else 1) if elo else 1
    score, margin = origin + unit * (score - centre @ score), unit * scatter.half_widths(centre)
    order = np.argsort(-score, kind="stable")
    columns = {
        "item": items.ids,
        "score": score,
        "lower": score - margin,
        "upper": score + margin,
        "n_votes": as_counts(n_votes),
        "best_rank": 1 + n_above,
        "worst_rank": n - n_below,
    }
    return {"rank": np.arange(1, n + 1), **{name: part[order] for name, part in columns.items()}}


@serial_blas()
def win_probabilities(
    estimator: Estimator,
    X: TableLike,
    y: ColumnLike = None,
    sample_weight: ColumnLike = None,
    *,
    top: int = 20,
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
    votes, options, given = _read(estimator, X, y, sample_weight)
    design, ids, share = votes.design, votes.rows.items.ids, votes.rows.filled("share")
    score = fit_board(votes, options, votes.item_totals(given)).parameters[: len(ids)]
    best = np.argsort(-score, kind="stable")[:top]
    first, second = best.repeat(len(best)), np.tile(best, len(best))
    count = given * np.where(share, share, 1)
    met = np.bincount(design.first * len(ids) + design.second, count, len(ids) ** 2)
    met = met.reshape(len(ids), -1)
    return {
        "first": ids[first],
        "second": ids[second],
        "probability": probability(options.link, score[first] - score[second]),
        "n_votes": as_counts((met[first, second] + met[second, first]) * (first != second)),
    }
