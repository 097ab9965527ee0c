"""From the rows of answers to choices.

A row holds two wins: the first item's, with mass ``w y``, and the second's, with ``w (1 - y)``.
The wins of one answer that share a winner are one choice. Of the wins left over, those that share
a loser are one choice of the worst. What is still left is plain pairs. Equal wins within a choice
are equal offers, and one win of an offer over itself stands for that offer.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.stretches import owners, stretches
from .._limits import MAX_ANSWER_ITEMS
from .._typing import Precision
from .rows import Rows


class _Columns(NamedTuple):
    """A table's columns as the kernels read them. An empty one means all ones."""

    first: np.ndarray
    second: np.ndarray
    outcome: np.ndarray
    weight: np.ndarray
    delta: np.ndarray


class _Answers(NamedTuple):
    """Stretches of consecutive rows of one answer."""

    start: np.ndarray  # (n_runs + 1,): the row at which each begins
    order: np.ndarray  # (n_runs,): the runs, answer by answer
    answer_start: np.ndarray  # (n_answers + 1,): where each answer begins in `order`


class _Found(NamedTuple):
    """Room for the choices, which are filled in as they are met."""

    start: np.ndarray  # (n_choices + 1,)
    weight: np.ndarray  # (n_choices,)
    digest: np.ndarray  # (n_choices,): a hash of the content, to sort by
    origin: np.ndarray  # (n_rows,): as in _WIN
    share: np.ndarray  # (n_rows,)
    taken: np.ndarray  # by `origin`: whether that win is part of a choice


_WIN = np.dtype(
    [
        ("shared", np.int32),  # the item that wins are grouped by: the winner, and later the loser
        ("other", np.int32),
        ("offer", np.int64),  # a hash of the covariates, which changes sign when they do
        ("mass", np.float64),
        ("origin", np.int32),  # twice the table's row, plus 1 if the second item is the winner
        ("decided", np.bool_),
    ],
    align=True,
)
# An item's part in the search for a cycle. It is on the search's path if `depth` is positive.
_ITEM = np.dtype([(name, np.int32) for name in ("answer", "begin", "next", "depth")])
_DONE = -1
_FINE, _TOO_LARGE, _CONTRADICTS = range(3)
# Room for every pair of the most items, in both orders.
_MAX_ROWS = MAX_ANSWER_ITEMS**2
# Covariates rounded to single precision still cancel around a cycle to within this share.
_CANCELS = 1e-6
# Far past any share that matters, and safe to add up in single precision.
_MAX_SHARE = 1e30


@step
def _mix(key: int) -> int:
    """The finaliser of SplitMix64."""
    bits = np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@step
def _add_wins(rows: _Columns, row: int, wins: np.ndarray, n: int) -> int:
    """Put a row's wins after the first `n`, and count them all."""
    won = rows.outcome[row] if len(rows.outcome) else 1.0
    weight = rows.weight[row] if len(rows.weight) else 1.0
    first, second, decided = rows.first[row], rows.second[row], won == 0 or won == 1
    if first == second and not decided:
        return n  # Nothing tells which of the two offers the answer's other rows mean.
    offer = 0
    for k in range(rows.delta.shape[1]):
        value = np.float64(rows.delta[row, k])
        part = _mix(np.float64(abs(value)).view(np.int64) + k * 0x1E3779B97F4A7C15)
        offer += part * (np.int64(value > 0) - np.int64(value < 0))
    for side in range(2):
        win = wins[n]
        win.shared, win.other, win.offer = first, second, offer
        win.mass, win.origin, win.decided = weight * won, 2 * row + side, decided
        n += win.mass > 0
        first, second, offer, won = second, first, -offer, 1 - won
    return n


@step
def _sort(wins: np.ndarray, n: int) -> None:
    """A Shell sort: Numba's own sorts allocate, take no key, and are slow to compile."""
    gap = n
    while gap > 1:
        gap = gap // 3 + 1
        for t in range(gap, n):
            while t >= gap:
                a, b = wins[t - gap], wins[t]
                if (a.shared, a.other, a.offer, a.origin & 1, a.mass) <= (
                    (b.shared, b.other, b.offer, b.origin & 1, b.mass)
                ):
                    break
                wins[n] = a
                wins[t - gap] = b
                wins[t] = wins[n]
                t -= gap


@step
def _contradiction(
    delta: np.ndarray, wins: np.ndarray, n: int, scratch: tuple[np.ndarray, ...]
) -> int:
    """The row that closes a cycle of decided wins, or -1, by a depth-first search.

    A cycle counts only if its covariates cancel: otherwise an item came back as another offer.
    """
    items, path, sums = scratch
    for t in range(n - 1, -1, -1):
        items[wins[t].shared].begin = items[wins[t].shared].next = t
        items[wins[t].shared].depth = 0
    for root in range(n):
        path[1] = wins[root].shared
        depth = np.int64(items[path[1]].depth == 0)
        while depth:
            item = items[path[depth]]
            t, item.depth = item.next, depth
            if t == n or wins[t].shared != path[depth]:
                item.depth, depth = _DONE, depth - 1
                continue
            item.next, win, loser = t + 1, wins[t], items[wins[t].other]
            if not win.decided or win.other == win.shared or loser.depth == _DONE:
                continue
            cancels = True
            for k in range(delta.shape[1]):
                change = delta[win.origin >> 1, k] * (1 - 2 * (win.origin & 1))
                sums[depth + 1, k] = sums[depth, k] + change
                rest = sums[depth + 1, k] - sums[loser.depth, k]
                cancels &= abs(rest) <= _CANCELS * (abs(sums[depth, k]) + abs(change))
            if loser.depth == 0:
                path[depth + 1], depth = win.other, depth + 1
                continue
            # The path follows one win between two items, but any other may be this one's opposite.
            t = loser.begin
            while not cancels and t < n and wins[t].shared == win.other:
                back = wins[t]
                cancels = back.decided and back.other == win.shared and back.offer == -win.offer
                t += 1
            if cancels:
                return win.origin >> 1
    return -1


@step
def _measure(wins: np.ndarray, begin: int, n: int) -> tuple[Any, int, float, float]:
    """Where the group at `begin` ends, its distinct wins, an offer's mass, and a row's weight.

    An answer whose rows are all listed twice has twice the mass, and the same weight.
    """
    t, n_distinct, least, most = begin, 0, (np.inf, 0.0), (0.0, 0.0)
    while t < n and wins[t].shared == wins[begin].shared:
        head, mass, decided, first = wins[t], 0.0, False, t
        while t < n and (wins[t].shared, wins[t].other, wins[t].offer) == (
            (head.shared, head.other, head.offer)
        ):
            mass, decided, t = mass + wins[t].mass, decided | wins[t].decided, t + 1
        n_distinct, mine = n_distinct + 1, (mass, mass / (t - first))
        most = mine if mine > most else most
        least = mine if decided and mine < least else least
    mass, weight = least if least < most else most
    return t, n_distinct, mass, weight


@step
def _add_choice(
    wins: np.ndarray, begin: int, end: int, unit: float, found: _Found, choice: int
) -> None:
    """Write a group's rows. Equal wins stay apart if their sides differ, for the position bias."""
    place, mass, weight, itself = found.start[choice], 0.0, found.weight[choice], unit
    digest = np.float64(weight).view(np.int64)
    for t in range(begin, end):
        win, after = wins[t], wins[t + 1]
        side = win.origin & 1
        mass, found.taken[win.origin] = mass + win.mass, True
        if win.other == win.shared and win.offer == 0:
            mass, itself = max(mass - itself, 0.0), max(itself - mass, 0.0)
        is_last = t + 1 == end or (win.other, win.offer, side) != (
            (after.other, after.offer, after.origin & 1)
        )
        if is_last and mass > 0:
            share = min(mass / unit, _MAX_SHARE)
            found.origin[place], found.share[place] = win.origin, share
            digest = _mix(digest + (np.int64(win.shared) << 32) + 2 * win.other + side)
            digest = _mix(_mix(digest + win.offer) + np.float64(share).view(np.int64))
            place, mass = place + 1, 0.0
    found.start[choice + 1], found.digest[choice] = place, digest


@kernel
def _find_choices(
    rows: _Columns, runs: _Answers, wins: np.ndarray, scratch: tuple[np.ndarray, ...], found: _Found
) -> tuple[int, Any]:
    """Returns _FINE and the number of choices, or a fault and its row."""
    items, n_choices = scratch[0], np.int64(0)
    for answer in range(1, len(runs.answer_start)):
        n, n_items = np.int64(0), 0
        for place in range(runs.answer_start[answer - 1], runs.answer_start[answer]):
            for row in range(runs.start[runs.order[place]], runs.start[runs.order[place] + 1]):
                n = _add_wins(rows, row, wins, n)
                for code in (rows.first[row], rows.second[row]):
                    n_items += items[code].answer != answer
                    items[code].answer, items[code].depth = answer, _DONE
                if n_items > MAX_ANSWER_ITEMS or n > _MAX_ROWS:
                    return _TOO_LARGE, row
        for worst in range(2):
            _sort(wins, n)
            if not worst and n and wins[0].shared != wins[n - 1].shared:
                row = _contradiction(rows.delta, wins, n, scratch)
                if row >= 0:
                    return _CONTRADICTS, row
            begin, n_left = np.int64(0), 0
            while begin < n:
                end, n_distinct, unit, weight = _measure(wins, begin, n)
                if n_distinct >= MAX_ANSWER_ITEMS:
                    return _TOO_LARGE, np.int64(wins[begin].origin >> 1)
                if n_distinct > 1:
                    found.weight[n_choices] = weight
                    _add_choice(wins, begin, end, unit, found, n_choices)
                    found.digest[n_choices] ^= -worst
                    n_choices += 1
                else:
                    for t in range(begin, end):
                        wins[t].shared, wins[t].other = wins[t].other, wins[t].shared
                        wins[n_left] = wins[t]
                        n_left += 1
                begin = end
            n = np.int64(n_left)
    return _FINE, n_choices


def _refuse(fault: int, row: int) -> None:
    if fault == _TOO_LARGE:
        raise ValueError(
            f"Row {row} of X, column 'answer': this answer is past the limit of "
            f"{MAX_ANSWER_ITEMS:,} items or offers, or of {_MAX_ROWS:,} rows."
        )
    raise ValueError(
        f"Row {row} of X, column 'answer': this row contradicts others of its answer, by which "
        "its loser beats its winner, directly or through other items. Give separate judgements "
        "separate values of 'answer', and write a tie as y=0.5."
    )


def _starts(user: np.ndarray, answer: np.ndarray) -> np.ndarray:
    """Where each stretch of one user and answer begins, and where the last one ends."""
    begins = np.ones(len(user) + 1, dtype=bool)
    begins[1:-1] = (user[1:] != user[:-1]) | (answer[1:] != answer[:-1])
    return begins.nonzero()[0]


def _answers(user: np.ndarray, answer: np.ndarray) -> _Answers:
    start = _starts(user, answer)
    user, answer = user[start[:-1]], answer[start[:-1]]
    # Converters number their answers in order, which leaves nothing to sort.
    in_order = (answer[1:] > answer[:-1]).all() and (user[1:] >= user[:-1]).all()
    order = np.arange(len(user)) if in_order else np.lexsort((answer, user))
    return _Answers(start, order, _starts(user[order], answer[order]))


def answer_numbers(rows: Rows) -> np.ndarray:
    """Each row's answer, numbered from 0 in the order of the users."""
    if rows.answer is None:
        return np.arange(len(rows))
    runs = _answers(rows.user, rows.answer)
    numbers = np.empty_like(runs.order)
    numbers[runs.order] = owners(runs.answer_start)
    return numbers.repeat(np.diff(runs.start))


def _search(rows: Rows, answer: np.ndarray) -> _Found:
    def plain(column: np.ndarray | None, dtype: Precision) -> np.ndarray:
        return np.empty(0) if column is None else np.require(column, dtype, ["C", "W", "A"])

    n = len(rows)
    columns = _Columns(
        plain(rows.first, np.int32),
        plain(rows.second, np.int32),
        plain(rows.outcome, np.float64),
        plain(rows.weight, np.float64),
        np.empty((n, 0)) if rows.delta is None else plain(rows.delta, None),
    )
    # Room for the worst case, which costs nothing until it is written to.
    of_choices = np.zeros(n + 1, np.int64), np.empty(n), np.empty(n, np.int64)
    of_wins = np.empty(2 * n, np.int32), np.empty(2 * n, np.float32), np.zeros(2 * n, bool)
    found, wins = _Found(*of_choices, *of_wins), np.empty(min(2 * n, _MAX_ROWS) + 3, _WIN)
    longest = min(2 * n, MAX_ANSWER_ITEMS) + 2
    path, sums = np.empty(longest, np.int32), np.zeros((longest, columns.delta.shape[1]))
    scratch = np.zeros(len(rows.items) + 1, _ITEM), path, sums
    fault, result = _find_choices(columns, _answers(rows.user, answer), wins, scratch, found)
    if fault:
        _refuse(fault, result if rows.number is None else rows.number[result])
    return found._replace(start=found.start[: result + 1], digest=found.digest[:result])


def _choices(rows: Rows, found: _Found) -> Rows:
    user = rows.user[found.origin[found.start[:-1]] >> 1].astype(np.int64)
    # One key sorts several times faster than two: the user's bits, and then the digest's.
    spare = 63 - len(rows.users).bit_length()
    order = ((user << spare) | (found.digest & ((1 << spare) - 1))).argsort()
    start, places = stretches(found.start, order)
    origin, share, size = found.origin[places], found.share[places], np.zeros(start[-1], np.int32)
    del places
    size[start[:-1]] = np.diff(start)
    rows = replace(rows, outcome=None, weight=None).take(origin >> 1)
    if len(turned := np.flatnonzero(origin & 1)):
        rows.first[turned], rows.second[turned] = rows.second[turned], rows.first[turned]
        if rows.delta is not None:
            rows.delta[turned] *= -1
    weight, side = found.weight[order].repeat(np.diff(start)), 1 - 2 * (origin & 1).astype(np.int8)
    return replace(rows, weight=weight, size=size, share=share, side=side)


def _plain_pairs(rows: Rows, taken: np.ndarray) -> Rows:
    """The rows with what no choice took of them: a tie may have lost only one of its halves."""
    first_left, second_left = ~taken[::2], ~taken[1::2]
    outcome = np.float64(1) if rows.outcome is None else rows.outcome
    kept = ((first_left & (outcome > 0)) | (second_left & (outcome < 1))).nonzero()[0]
    pairs, first_left, second_left = rows.take(kept), first_left[kept], second_left[kept]
    if pairs.outcome is not None and not (whole := first_left & second_left).all():
        part = np.where(whole, 1, np.where(first_left, pairs.outcome, 1 - pairs.outcome))
        weight = part * pairs.filled("weight")
        pairs = replace(pairs, outcome=np.where(whole, pairs.outcome, first_left), weight=weight)
    useful = replace(pairs, answer=None).has_evidence()
    # The rest stay with no weight, since their user may have no other rows.
    return pairs if useful.all() else replace(pairs, weight=useful * pairs.filled("weight"))


def with_choices(rows: Rows) -> Rows:
    """The plain pairs, and then the rows of the choices that answers make, sorted by user.

    The order of the choices and of their rows depends neither on the table's nor on answers' ids.
    """
    if rows.answer is None:
        return rows
    found = _search(rows, rows.answer)
    pairs = _plain_pairs(rows, found.taken)
    return Rows.joined([pairs, _choices(rows, found)]) if len(found.digest) else pairs


def heaviest(values: np.ndarray, answer: np.ndarray | None) -> np.ndarray:
    """For each numbered answer, the greatest value among its rows. None makes each row one."""
    if answer is None:
        return values
    most = np.zeros(answer.max() + 1)
    np.maximum.at(most, answer, values)
    return most
