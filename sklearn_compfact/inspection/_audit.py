"""Which users do not vote as honest ones do. docs/leaderboard-method.md has the formulas."""

import numpy as np
from scipy import special

from .._engine.threads import serial_blas
from .._likelihoods.links import LOGISTIC
from .._typing import ColumnLike, Columns, Estimator, TableLike
from ._board.pooled import Pooled
from ._board.voters import discounted
from ._board.votes import Votes, as_counts, options_of, read_votes

# Users are judged by a fit to the other nine tenths of them.
_N_FOLDS = 10
# That fit predicts, so it wants the prior of ordinary scores: an SD of 1.
_PRECISION = 1.0
# An honest user multiplies the others' margins by one of these slopes,
_SLOPES = (0.3, 0.6, 1.0, 1.4, 2.0)
# and adds a liking for the first side, in log-odds, that is normal around the crowd's.
_LIKINGS, _LIKING_SD = np.linspace(-1.5, 1.5, 7), 0.5
# "Always" allows for a slip in fifty.
_ALWAYS = 0.98
# The share of users who are careless before any vote is seen, split evenly over the patterns.
_CARELESS = 0.05
# How many votes the crowd's share of ties is worth to a user's own: few, since habits differ.
_TIE_STRENGTH = 4


def _others_margins(votes: Votes, decided: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's log-odds by a fit without its user, less the position bias; and that bias."""
    model = Pooled(votes, LOGISTIC, _PRECISION)
    everyone = model.solve(votes.weight)[0]
    weight = discounted(votes, model, everyone).weight * decided
    everyone = model.solve(weight, everyone)[0]
    fold, margins = votes.rows.user % _N_FOLDS, np.empty(len(weight))
    for k in range(min(_N_FOLDS, len(votes.rows.users))):
        parameters = model.solve(weight * (fold != k), everyone)[0]
        parameters[-1] = 0
        rows = np.flatnonzero(fold == k)
        margins[rows] = votes.design.take(rows).margins(parameters)
    return margins, everyone[-1]


class _Tally:
    """Each user's votes beside what the others expect, and their log-likelihoods."""

    def __init__(self, votes: Votes) -> None:
        self.sides, self._user = votes.won[0] == votes.won[1], votes.rows.user
        if not self.sides:
            votes.design.delta[:, -1] = 0  # Winners come first, so the order is not the one shown.
        self._side, self._outcome = votes.design.delta[:, -1].copy(), votes.outcome
        decided = votes.outcome != 0.5
        self._margin, self._bias = _others_margins(votes, decided)
        # The rows of an answer share one vote, and a user who stands for many people is one user.
        count = votes.weight / votes.person_weight[votes.rows.user]
        if votes.rows.answer is not None:
            count = count / votes.per_row(np.bincount(votes.rows.answer))
        self._count = count * decided
        self.n_ties, self.n_decided = np.bincount(votes.rows.user, count * ~decided), self._total(1)
        self.n_first = self._total(0.5 + self._side * (votes.outcome - 0.5))
        self.n_agreed = self._total(0.5 + np.sign(self._margin.round(9)) * (votes.outcome - 0.5))

    def _total(self, values: np.ndarray | float) -> np.ndarray:
        return np.bincount(self._user, self._count * values)

    def decisions(self, slope: float) -> np.ndarray:
        """Of the decided votes at this slope, averaged over likings for the first side."""
        likings, parts = _LIKINGS if self.sides else np.zeros(1), []
        for liking in likings:
            odds = slope * self._margin + (self._bias + liking) * self._side
            softplus = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
            parts.append(self._total(self._outcome * odds - softplus))
        return _mixture(parts, special.softmax(-((likings / _LIKING_SD) ** 2) / 2))

    def ties(self) -> np.ndarray:
        """Of which votes are ties, for a user with a habit like the crowd's."""
        rate = np.append(self.n_ties / (self.n_ties + self.n_decided), 0.5).mean()
        a, b = _TIE_STRENGTH * rate, _TIE_STRENGTH * (1 - rate)
        return special.betaln(a + self.n_ties, b + self.n_decided) - special.betaln(a, b)


def _mixture(log_likelihoods: list[np.ndarray], weights: np.ndarray | None = None) -> np.ndarray:
    shares = 1 / len(log_likelihoods) if weights is None else weights[:, None]
    return special.logsumexp(log_likelihoods, axis=0, b=shares)


def _always(n_so: np.ndarray, n_other: np.ndarray) -> np.ndarray:
    return n_so * np.log(_ALWAYS) + n_other * np.log1p(-_ALWAYS)


def _evidence(tally: _Tally) -> dict[str, np.ndarray]:
    """For each careless pattern, its log Bayes factor over honest voting."""
    honest, ties = _mixture(list(map(tally.decisions, _SLOPES))), tally.ties()
    # Whoever does not read the offers may well never use the button for a tie.
    blind = _mixture([ties, _always(tally.n_decided, tally.n_ties)]) - ties - honest
    patterns = {
        "random": tally.decisions(0) + blind,
        "contrary": tally.decisions(-1) - honest,
        "always tie": _always(tally.n_ties, tally.n_decided) - ties,
    }
    if tally.sides:
        n_second = tally.n_decided - tally.n_first
        patterns["always first"] = _always(tally.n_first, n_second) + blind
        patterns["always second"] = _always(n_second, tally.n_first) + blind
    return patterns


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


@serial_blas()
def audit_users(
    estimator: Estimator, X: TableLike, y: ColumnLike = None, sample_weight: ColumnLike = None
) -> Columns:
    """Who votes at random, always for one side, always for a tie, or against everyone.

    Parameters
    ----------
    estimator : PairwiseMatrixFactorization or PairwiseMatrixFactorizationCV
        Fitted or not. The audit needs only the votes, so its result is the same for all.
    X, y, sample_weight
        As in ``fit``, with at most 5,000 items and at least two users.

    Returns
    -------
    columns : dict of ndarray
        ``user``; ``suspicion``, highest first, the log-odds that the user follows a careless
        pattern; the likeliest ``pattern``; and the evidence: ``agreement``, the share of decided
        votes for the item that the others prefer, ``first_share`` of decided votes, ``tie_share``
        and ``n_votes``. A share of no votes is NaN.
    """
    options = options_of(estimator)._replace(link=LOGISTIC, position=True)
    votes = read_votes(options, X, y, sample_weight)
    if len(votes.rows.users) < 2:
        raise ValueError("X has only one user, so there are no others to compare with.")
    tally = _Tally(votes)
    patterns, n_votes = _evidence(tally), (tally.n_ties + tally.n_decided).round(9)
    suspicion = _mixture(list(patterns.values())) + special.logit(_CARELESS)
    columns = {
        "user": votes.rows.users.ids,
        "suspicion": suspicion,
        "pattern": np.array(list(patterns))[np.argmax(list(patterns.values()), axis=0)],
        "agreement": _share(tally.n_agreed, tally.n_decided),
        "first_share": _share(tally.n_first, tally.n_decided * tally.sides),
        "tie_share": _share(tally.n_ties, n_votes),
        "n_votes": as_counts(n_votes),
    }
    order = np.argsort(-suspicion, kind="stable")
    return {name: part[order] for name, part in columns.items()}
