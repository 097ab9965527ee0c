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


def tally_weights(table: Rows) -> np.ndarray:
    """Each user's heaviest weight, and the sum of the other weights and of their squares."""
    user, weight, n_users = table.user, table.weight, len(table.users)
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


def _margins(table: Rows, weight: np.ndarray) -> tuple[float, float]:
    """A table of counts lists each outcome of a pair once, and leaves the margin to the weights."""
    if weight.max() <= 1:  # No pair has more weight than rows, so each term below is 0.
        return 0.0, 0.0
    won = 1.0 if table.outcome is None else table.outcome
    votes = np.maximum(weight, 1)  # A fraction of many votes lists both outcomes.
    wins, losses = np.minimum(votes * won, 1), np.minimum(votes * (1 - won), 1)
    once = replace(table, outcome=wins / (wins + losses), weight=wins + losses)
    given, listed = (lay_out_pairs(t, np.float32).mass for t in (table, once))
    mass, n_listed = given[::2] + given[1::2] + 1e-37, listed[::2] + listed[1::2]
    say = (1 - n_listed / np.maximum(mass, n_listed)) * (n_listed - 1).clip(_UNANIMOUS)
    margin, lead = np.abs(given[::2] - given[1::2]) / mass, np.abs(listed[::2] - listed[1::2])
    explained = np.maximum(lead / n_listed, margin * lead / (lead + _LEAD))
    margins = (say * (margin + _EVEN)).sum(dtype=float)
    return float(margins), float((say * explained).sum(dtype=float))


def weight_sums(table: Rows, tallies: np.ndarray) -> WeightSums:
    """Of a table whose rows all carry evidence."""
    lighter = tallies[:, 1:].sum(axis=0).tolist()
    if table.weight is None:
        return WeightSums(0, 0, len(table), 0, 0, 0, *lighter)
    logs, n_rows = np.log(table.weight), np.bincount(table.user)
    mean = np.bincount(table.user, logs) / n_rows
    spread = n_rows @ mean, n_rows @ mean**2, np.square(logs - mean[table.user]).sum()
    return WeightSums(*_margins(table, table.weight), len(table), *map(float, spread), *lighter)


def user_counts(table: Rows) -> np.ndarray:
    """How many identical respondents each user stands for."""
    counts = np.ones(len(table.users))
    if table.user_count is not None:
        counts[table.user] = table.user_count
        if (differs := counts[table.user] != table.user_count).any():
            row = differs.argmax()
            raise ValueError(
                f"X, column 'user_count': user {table.users.ids.item(table.user[row])!r} has both "
                f"{table.user_count[row]:g} and {counts[table.user[row]]:g}. It says how many "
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
    def of(cls, table: Rows, sums: WeightSums | None = None) -> "Weighed":
        """If `table` is a shard, `sums` are those of the whole."""
        if table.weight is not None and (table.weight == 1).all():  # The same, and sooner.
            table = replace(table, weight=None)
        tallies = tally_weights(table)
        sums = sums or weight_sums(table, tallies)
        return cls(sums, tallies, sums.levels(tallies), user_counts(table))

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


def in_votes(table: Rows, level: np.ndarray) -> Rows:
    """The table with each row's evidence as its weight."""
    if table.weight is None:
        return table
    return replace(table, weight=np.minimum(table.weight / level[table.user], MAX_WEIGHT))


def softness(table: Rows) -> float:
    """The mean of ``y (1 - y)`` that is ties and soft votes, and not disagreement between votes.

    Under a weight of many votes, a fraction is taken for their share.
    """
    if table.outcome is None:
        return 0.0
    weight = table.filled("weight")
    return float((weight.clip(max=1) * table.outcome * (1 - table.outcome)).sum() / weight.sum())


def tallies_of_votes(n_votes: np.ndarray) -> np.ndarray:
    """`tally_weights` for users with this many rows of weight 1."""
    others = (n_votes - 1.0).clip(0)
    return np.column_stack([n_votes - others, others, others])
