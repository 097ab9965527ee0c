"""From the rows of answers to choices.

A row holds two wins: the first item's, with mass ``w y``, and the second's, with ``w (1 - y)``.
The wins of one answer that share a winner are one choice. Of the wins left over, those that share
a loser are one choice of the worst. What is still left is plain pairs. Equal wins within a choice
are equal offers, and one win of an offer over itself stands for that offer.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._engine.compiler import kernel, step
from .._limits import MAX_ANSWER_ITEMS
from .comparisons import starts_of
from .table import Table


@dataclass(frozen=True)
class Choices:
    """Choices, each with the log-likelihood ``-weight * log(1 + Σ share * exp(-margin))``.

    The sum is over a choice's rows. Choices are sorted by user. Neither their order nor that of
    their rows depends on the table's order, or on the ids of answers.
    """

    user: np.ndarray  # (n_choices,), int32
    start: np.ndarray  # (n_choices + 1,), int64: where each choice's rows begin
    weight: np.ndarray  # (n_choices,), float64
    source: np.ndarray  # (n_choices,): one of the table's rows that it came from
    winner: np.ndarray  # (n_rows,), int32
    loser: np.ndarray  # (n_rows,), int32
    share: np.ndarray  # (n_rows,), float32: 1/2 for a tie, 2 for two equal offers
    delta: np.ndarray  # (n_rows, n_covariates), typed as the table's: winner less loser
    sign: np.ndarray  # (n_rows,), int8: 1 if the winner was the first item, and otherwise -1

    def __len__(self) -> int:
        return len(self.user)


class _Rows(NamedTuple):
    """A table's columns as the kernels read them. An empty one means all ones."""

    first: np.ndarray
    second: np.ndarray
    outcome: np.ndarray
    weight: np.ndarray
    delta: np.ndarray


class _Runs(NamedTuple):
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
def _add_wins(rows: _Rows, row: int, wins: np.ndarray, n: int) -> int:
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
def _contradiction(delta: np.ndarray, wins: np.ndarray, n: int, scratch: Any) -> int:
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
    rows: _Rows, runs: _Runs, wins: np.ndarray, scratch: Any, found: _Found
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


@kernel
def _copy_rows(rows: _Rows, found: _Found, places: np.ndarray, out: tuple[Any, ...]) -> None:
    """Read in order and write at `places`: scattered writes do not wait for each other."""
    winner, loser, share, delta, sign = out
    for choice in range(len(places)):
        place = places[choice]
        for t in range(found.start[choice], found.start[choice + 1]):
            row, side = found.origin[t] >> 1, found.origin[t] & 1
            first, second = rows.first[row], rows.second[row]
            winner[place], loser[place] = (second, first) if side else (first, second)
            share[place], sign[place] = found.share[t], 1 - 2 * side
            for k in range(delta.shape[1]):
                delta[place, k] = -rows.delta[row, k] if side else rows.delta[row, k]
            place += 1


def _rows_of(table: Table) -> _Rows:
    def plain(column: np.ndarray | None, dtype: Any) -> np.ndarray:
        return np.empty(0) if column is None else np.require(column, dtype, ["C", "W", "A"])

    return _Rows(
        plain(table.first, np.int32),
        plain(table.second, np.int32),
        plain(table.outcome, np.float64),
        plain(table.weight, np.float64),
        np.empty((len(table), 0)) if table.delta is None else plain(table.delta, None),
    )


def _starts(user: np.ndarray, answer: np.ndarray) -> np.ndarray:
    """Where each stretch of one user and answer begins, and where the last one ends."""
    begins = np.ones(len(user) + 1, dtype=bool)
    begins[1:-1] = (user[1:] != user[:-1]) | (answer[1:] != answer[:-1])
    return begins.nonzero()[0]


def _runs_of(user: np.ndarray, answer: np.ndarray) -> _Runs:
    start = _starts(user, answer)
    user, answer = user[start[:-1]], answer[start[:-1]]
    # Converters number their answers in order, which leaves nothing to sort.
    in_order = (answer[1:] > answer[:-1]).all()
    order = np.arange(len(user)) if in_order else np.lexsort((user, answer))
    return _Runs(start, order, _starts(user[order], answer[order]))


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


def _search(table: Table, rows: _Rows, runs: _Runs, numbers: np.ndarray | None) -> _Found:
    n = len(table)
    # Room for the worst case, which costs nothing until it is written to.
    found = _Found(
        np.zeros(n + 1, np.int64),
        np.empty(n),
        np.empty(n, np.int64),
        np.empty(2 * n, np.int32),
        np.empty(2 * n, np.float32),
        np.zeros(2 * n, bool),
    )
    wins = np.empty(min(2 * n, _MAX_ROWS) + 3, _WIN)
    longest = min(2 * n, MAX_ANSWER_ITEMS) + 2
    scratch = (
        np.zeros(len(table.items) + 1, _ITEM),
        np.empty(longest, np.int32),
        np.zeros((longest, rows.delta.shape[1])),
    )
    fault, result = _find_choices(rows, runs, wins, scratch, found)
    if fault:
        _refuse(fault, result if numbers is None else numbers[result])
    return found._replace(start=found.start[: result + 1], digest=found.digest[:result])


def _in_order(table: Table, rows: _Rows, found: _Found) -> Choices:
    source = found.origin[found.start[:-1]] >> 1
    user = table.user[source].astype(np.int32, copy=False)
    # One key sorts several times faster than two: the user's bits, and then the digest's.
    spare = 63 - len(table.users).bit_length()
    order = ((user.astype(np.int64) << spare) | (found.digest & ((1 << spare) - 1))).argsort()
    start = starts_of((found.start[1:] - found.start[:-1])[order])
    n = start[-1]
    out = (
        np.empty(n, np.int32),
        np.empty(n, np.int32),
        np.empty(n, np.float32),
        np.empty((n, rows.delta.shape[1]), rows.delta.dtype),
        np.empty(n, np.int8),
    )
    places = np.empty_like(order)
    places[order] = start[:-1]
    _copy_rows(rows, found, places, out)
    return Choices(user[order], start, found.weight[order], source[order], *out)


def _plain_pairs(table: Table, taken: np.ndarray) -> Table:
    """The rows with what no choice took of them: a tie may have lost only one of its halves."""
    first_left, second_left = ~taken[::2], ~taken[1::2]
    outcome = np.float64(1) if table.outcome is None else table.outcome
    kept = ((first_left & (outcome > 0)) | (second_left & (outcome < 1))).nonzero()[0]
    pairs, first_left, second_left = table.take(kept), first_left[kept], second_left[kept]
    if pairs.outcome is not None and not (whole := first_left & second_left).all():
        part = np.where(whole, 1, np.where(first_left, pairs.outcome, 1 - pairs.outcome))
        weight = part if pairs.weight is None else part * pairs.weight
        pairs = replace(pairs, outcome=np.where(whole, pairs.outcome, first_left), weight=weight)
    useful = pairs.has_evidence()
    if useful.all():
        return pairs
    # The rest stay with no weight, since their user may have no other rows.
    return replace(pairs, weight=useful * (1.0 if pairs.weight is None else pairs.weight))


def split_answers(table: Table) -> tuple[Table, Choices | None]:
    """The plain pairs of a table, under the same codes, and its choices if it has any."""
    if table.answer is None:
        return table, None
    runs = _runs_of(table.user, table.answer)
    table, columns = replace(table, answer=None), _rows_of(table)
    found = _search(table, columns, runs, table.number)
    del runs
    choices = _in_order(table, columns, found) if len(found.digest) else None
    return _plain_pairs(table, found.taken), choices
