"""What ``sample_weight`` weighs. The formulas are under "Weights" in docs/model.md.

A user's *level* is the weight of one of their votes. It weighs the person, and a row's weight over
that level is the row's evidence about the person's own taste.
"""

from dataclasses import replace
from math import exp
from typing import NamedTuple

import numpy as np

from .._limits import MAX_WEIGHT
from .grouping import lay_out_pairs
from .rows import Rows

# A pair with one outcome could be counted or weighted, so it says little beside one with both.
_UNANIMOUS = 0.03
# The evidence for counts that is assumed: five heavy, unanimous rows count in full, and 15 do not.
_ASSUMED = 0.3
# Separate votes explain two thirds of the margins or more, however they are weighted. Counts of
# one vote for each pair on average explain a third, and larger counts less.
_EXPLAINED = 0.35, 0.6
# Added to each margin, so that pairs whose counts are nearly even still speak for counts.
_EVEN = 0.02
# A side that is listed this many times more than the other shows separate votes, whatever their
# weights make of the margin.
_LEAD = 3
# Counts differ within a user by far more than this share of how they differ between users.
_WITHIN = 1e-3
# The square of a smaller weight underflows.
_LEAST_LEVEL = 1e-145


class WeightSums(NamedTuple):
    """What the reading of weights rests on. Those of shards of whole users can be added."""

    margins: float = 0  # of pairs: the weight of the wins less the losses, as a share
    explained: float = 0  # the same, were each listed outcome one vote
    n_rows: float = 0
    logs: float = 0  # over rows: the mean log weight of the row's user
    log_squares: float = 0
    within: float = 0  # over rows: the squared gap between the log weight and that mean
    lighter: float = 0  # over rows, but for each user's heaviest: the weight
    lighter_squares: float = 0

    @property
    def counted(self) -> float:
        """How far the weights count separate votes, from 0 to 1."""
        between = _WITHIN * max(self.log_squares - self.logs**2 / max(self.n_rows, 1), 0)
        # The last term is above the rounding of `between`.
        by_person = between / (between + self.within + 1e-9 * (self.log_squares + 1))
        explained = max(self.explained / (self.margins + _ASSUMED), by_person)
        return min(max((_EXPLAINED[1] - explained) / (_EXPLAINED[1] - _EXPLAINED[0]), 0.0), 1.0)

    @property
    def typical(self) -> float:
        """The weight of a row that matters, outliers aside."""
        if self.lighter_squares:
            return self.lighter_squares / self.lighter
        return exp(self.logs / max(self.n_rows, 1))

    def levels(self, tallies: np.ndarray) -> np.ndarray:
        """Each user's level, from their rows of `tally_weights`."""
        heaviest, lighter, squares = tallies.T
        # One outlying row must not make a heavy person, nor silence that person's other rows.
        usual = np.divide(squares, lighter, out=heaviest.copy(), where=lighter > 0)
        heaviest = np.minimum(heaviest, np.maximum(usual, self.typical))
        mean = ((squares + heaviest**2) / (lighter + heaviest)).clip(_LEAST_LEVEL)
        return np.minimum(mean, mean ** (1 - self.counted))


def tally_weights(rows: Rows) -> np.ndarray:
    """Each user's heaviest weight, and the sum of the other weights and of their squares."""
    user, weight, n_users = rows.user, rows.weight, len(rows.users)
    if weight is None:
        return tallies_of_votes(np.bincount(user, minlength=n_users))
    heaviest = np.zeros(n_users)
    np.maximum.at(heaviest, user, weight)
    is_top = weight == heaviest[user]
    lighter, n_others = weight * ~is_top, np.bincount(user, is_top, n_users) - 1
    sums = (np.bincount(user, lighter**k, n_users) + n_others * heaviest**k for k in (1, 2))
    return np.column_stack([heaviest, *sums])


def joined_tallies(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The tallies of two tables with the same users, as if they were one."""
    second, joined = np.minimum(one[:, 0], other[:, 0]), one + other
    joined[:, 0] = np.maximum(one[:, 0], other[:, 0])
    joined[:, 1] += second
    joined[:, 2] += second**2
    return joined


def _margins(rows: Rows, weight: np.ndarray) -> tuple[float, float]:
    """A table of counts lists each outcome of a pair once, and leaves the margin to the weights."""
    if weight.max() <= 1:  # No pair has more weight than rows, so each term below is 0.
        return 0.0, 0.0
    won = 1.0 if rows.outcome is None else rows.outcome
    votes = np.maximum(weight, 1)  # A fraction of many votes lists both outcomes.
    wins, losses = np.minimum(votes * won, 1), np.minimum(votes * (1 - won), 1)
    once = replace(rows, outcome=wins / (wins + losses), weight=wins + losses)
    given, listed = (lay_out_pairs(t, np.float32).mass for t in (rows, once))
    mass, n_listed = given[::2] + given[1::2] + 1e-37, listed[::2] + listed[1::2]
    say = (1 - n_listed / np.maximum(mass, n_listed)) * (n_listed - 1).clip(_UNANIMOUS)
    margin, lead = np.abs(given[::2] - given[1::2]) / mass, np.abs(listed[::2] - listed[1::2])
    explained = np.maximum(lead / n_listed, margin * lead / (lead + _LEAD))
    margins = (say * (margin + _EVEN)).sum(dtype=float)
    return float(margins), float((say * explained).sum(dtype=float))


def weight_sums(rows: Rows, tallies: np.ndarray) -> WeightSums:
    """Of a table whose rows all carry evidence."""
    lighter = tallies[:, 1:].sum(axis=0).tolist()
    if rows.weight is None:
        return WeightSums(0, 0, len(rows), 0, 0, 0, *lighter)
    logs, n_rows = np.log(rows.weight), np.bincount(rows.user)
    mean = np.bincount(rows.user, logs) / n_rows
    spread = n_rows @ mean, n_rows @ mean**2, np.square(logs - mean[rows.user]).sum()
    return WeightSums(*_margins(rows, rows.weight), len(rows), *map(float, spread), *lighter)


def user_counts(rows: Rows) -> np.ndarray:
    """How many identical respondents each user stands for."""
    counts = np.ones(len(rows.users))
    if rows.user_count is not None:
        counts[rows.user] = rows.user_count
        if (differs := counts[rows.user] != rows.user_count).any():
            row = differs.argmax()
            raise ValueError(
                f"X, column 'user_count': user {rows.users.ids.item(rows.user[row])!r} has both "
                f"{rows.user_count[row]:g} and {counts[rows.user[row]]:g}. It says how many "
                "people a user stands for, so give each ballot a user of its own."
            )
    return counts


class Weighed(NamedTuple):
    """How each user of a table is weighed."""

    sums: WeightSums
    tallies: np.ndarray
    level: np.ndarray
    n_people: np.ndarray

    @classmethod
    def of(cls, rows: Rows, sums: WeightSums | None = None) -> Weighed:
        """If `rows` is a shard, `sums` are those of the whole."""
        if rows.weight is not None and (rows.weight == 1).all():  # The same, and sooner.
            rows = replace(rows, weight=None)
        tallies = tally_weights(rows)
        sums = sums or weight_sums(rows, tallies)
        return cls(sums, tallies, sums.levels(tallies), user_counts(rows))

    def totals(self) -> np.ndarray:
        """The people's levels, and their squares. Those of shards can be added."""
        return np.array([(self.n_people * self.level**k).sum() for k in (1, 2)])

    def people(self, totals: np.ndarray) -> np.ndarray:
        """Each user's weight in the population. They add up to Kish's effective number."""
        if totals[1] / totals[0] < 2 * _LEAST_LEVEL:
            raise ValueError(
                f"Each sample_weight is below {_LEAST_LEVEL}, too small to compute with."
            )
        return self.n_people * self.level * (totals[0] / totals[1])


def in_votes(rows: Rows, level: np.ndarray) -> Rows:
    """The table with each row's evidence as its weight."""
    if rows.weight is None:
        return rows
    return replace(rows, weight=np.minimum(rows.weight / level[rows.user], MAX_WEIGHT))


def softness(rows: Rows) -> float:
    """The mean of ``y (1 - y)`` that is ties and soft votes, and not disagreement between votes.

    Under a weight of many votes, a fraction is taken for their share.
    """
    if rows.outcome is None:
        return 0.0
    weight = rows.filled("weight")
    return float((weight.clip(max=1) * rows.outcome * (1 - rows.outcome)).sum() / weight.sum())


def tallies_of_votes(n_votes: np.ndarray) -> np.ndarray:
    """`tally_weights` for users with this many rows of weight 1."""
    others = (n_votes - 1.0).clip(0)
    return np.column_stack([n_votes - others, others, others])
