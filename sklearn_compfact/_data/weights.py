"""What ``sample_weight`` weighs: people, or the evidence of rows.

The rules read sums that add up over shards of whole users, so that all shards follow one rule.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .table import Table

# Rows at a time: the temporaries stay in the cache, and a search stops at its first find.
_BLOCK = 1 << 15
# A relative variance of people's weights below this is the rounding of the sums.
_ROUNDING = 1e-13


class _Sums(NamedTuple):
    """Each flag is 0 or 1 for one shard, so its sum is 0 only if it is 0 for all."""

    rows: float = 0  # Σw
    row_squares: float = 0  # Σw²
    finer_than_halves: float = 0  # flag: a weight is no multiple of 1/2
    varies_within: float = 0  # flag: a user's rows differ in weight; the rest is then unused
    n_people: float = 0
    people: float = 0  # Σw, with each user once
    people_squares: float = 0
    fractional: float = 0  # flag: a user's weight is not whole
    unpaired: float = 0  # flag: such a user's rows are not the halves of split ties


def _blocks(table: Table) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, len(table), _BLOCK)]


def _user_weights(table: Table, weight: np.ndarray) -> np.ndarray | None:
    """The one weight of each user's rows, or None if they have several. A weight of 0 is no row."""
    people = np.zeros(len(table.users))
    for block in _blocks(table):
        user, mine = table.user[block], weight[block]
        if not mine.all():
            user, mine = user[mine > 0], mine[mine > 0]
        earlier = people.take(user)
        people[user] = mine
        if (np.where(earlier > 0, earlier, people.take(user)) != mine).any():
            return None
    return people


def are_split_ties(table: Table, rows: np.ndarray) -> bool:
    """Whether each user's wins in these rows undo each other, as the halves of a tie do."""
    part = table.take(rows)
    gap = part.first - part.second + (0.0 if part.delta is None else np.sign(part.delta).sum(1))
    won = 1.0 if part.outcome is None else 2 * part.outcome - 1
    return not np.bincount(part.user, won * gap).any()


def summarise_weights(table: Table) -> np.ndarray:
    """The sums that `split_weights` reads. Those of shards of whole users can be added."""
    weight = table.weight
    if weight is None:
        n_rows, n_users = len(table), len(table.users)
        return np.array(_Sums(n_rows, n_rows, 0, 0, n_users, n_users, n_users), dtype=np.float64)
    blocks = [weight[block] for block in _blocks(table)]
    sums = _Sums(
        rows=weight.sum(),
        row_squares=sum(np.square(part).sum() for part in blocks),
        finer_than_halves=any((np.rint(2 * part) != 2 * part).any() for part in blocks),
        varies_within=True,
    )
    if (people := _user_weights(table, weight)) is not None:
        fractional = np.rint(people) != people
        unpaired = fractional.any() and (
            sums.finer_than_halves
            or not are_split_ties(table, fractional[table.user] & (weight > 0))
        )
        sums = sums._replace(
            varies_within=False,
            n_people=float(np.count_nonzero(people)),
            people=people.sum(),
            people_squares=np.square(people).sum(),
            fractional=float(fractional.any()),
            unpaired=float(unpaired),
        )
    return np.array(sums, dtype=np.float64)


def _weighs_people(sums: _Sums) -> bool:
    if sums.varies_within or (sums.fractional and not sums.unpaired):
        return False
    return sums.n_people * sums.people_squares > (1 + _ROUNDING) * sums.people**2


def weight_rule(summary: np.ndarray) -> tuple[bool, float]:
    """Whether the weights weigh people, and if not, what a row of weight 1 counts for."""
    sums = _Sums(*summary.tolist())
    if _weighs_people(sums):
        return True, 1.0
    return False, max(
        sums.rows / sums.row_squares, 1
    ) if sums.finer_than_halves and sums.row_squares else 1.0


def split_weights(
    table: Table, summary: np.ndarray | None = None
) -> tuple[Table, np.ndarray | None]:
    """The table with its rows' evidence as weights, and each user's weight as a person, or None.

    Weights that are constant within each user, and differ between users, weigh people. Whole
    ones count people; others are scaled to sum to Kish's effective number, ``(Σw)² / Σw²``.

    All other weights weigh rows. Multiples of 1/2 count votes and split ties; others are
    multiplied by ``max(1, Σw / Σw²)``, so that a small unit loses no evidence.

    If `table` is a shard, `summary` is the sum of `summarise_weights` over all shards.
    """
    weight = table.weight
    if weight is None:
        return table, None
    sums = _Sums(*(summarise_weights(table) if summary is None else summary).tolist())
    if sums.rows and sums.row_squares < 1e-290:  # The squares are about to underflow.
        raise ValueError("Each sample_weight is below 1e-145, too small to compute with.")
    weighs_people, unit = weight_rule(np.array(sums))
    if weighs_people:
        people = np.zeros(len(table.users))
        np.maximum.at(people, table.user, weight)
        if sums.fractional:
            people *= sums.people / sums.people_squares
        return replace(table, weight=None if weight.all() else np.sign(weight)), people
    return table if unit == 1 else replace(table, weight=weight * unit), None
