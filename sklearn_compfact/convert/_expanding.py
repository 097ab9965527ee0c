"""From lists to the rows of ``X``: which pairs, and in which answers.

For the kernels, an entry is one integer: its level (0 is the best value) in the high half, and its
item in the low.
"""

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.stretches import starts_of
from .._engine.threads import claimed, run
from .._limits import MAX_ANSWER_ITEMS, MAX_ROWS, check_limit
from .._settings import generator
from .._tables.entries import Entries, repeated_item, repeats
from .._tables.hashing import factorize, translate
from .._tables.table import warn_of_unused
from .._typing import Seed
from .._validation import check_count, check_flag
from ._result import IDS, Filler, Pairs, build_X, finish, first_answer, taken

_N_TASKS = 256


@step
def _lists_of(task: int, starts: np.ndarray) -> tuple[int, int]:
    return task * (len(starts) - 1) // _N_TASKS, (task + 1) * (len(starts) - 1) // _N_TASKS


@kernel
def _gather(
    group: np.ndarray, level: np.ndarray, item: np.ndarray, cursors: np.ndarray, entries: np.ndarray
) -> None:
    """Put each row's entry in its list's next place."""
    for row in range(len(group)):
        mine = np.uint32(group[row])
        entries[np.uint64(cursors[mine])] = (np.int64(level[row]) << 32) + item[row]
        cursors[mine] += 1


@step
def _shell_sort(values: np.ndarray) -> None:
    """Numba's sort allocates for each list, and NumPy's of all lists slows rankings by 30%."""
    gap = len(values) // 3 if len(values) > 32 else 1
    while gap:
        for t in range(gap, len(values)):
            value, place = values[np.uint64(t)], t
            while place >= gap and values[np.uint64(place - gap)] > value:
                values[np.uint64(place)] = values[np.uint64(place - gap)]
                place -= gap
            values[np.uint64(place)] = value
        gap = (gap * 4 // 9) | 1 if gap > 8 else int(gap > 1)


@kernel
def _count_pairs(
    queue: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    n_items: int,
    n_tying: int,
    last_ties: bool,
    partners: np.ndarray,
    n_pairs: np.ndarray,
) -> None:
    """Sort each list, and count its pairs. A list that repeats an item gets the count -1.

    Entry ``t`` pairs with the last ``partners[t]`` entries of its list. Entries of one level pair
    with each other if that level is below `n_tying`; those of a list's lowest level, under higher
    ones, only with `last_ties`.
    """
    last_list = np.full(n_items, -1, np.int32)
    for task in claimed(queue):
        for group in range(*_lists_of(task, starts)):
            mine, counts = entries[starts[group] : starts[group + 1]], partners[starts[group] :]
            _shell_sort(mine)
            n_worse, total, below, repeats = 0, 0, -1, False
            for n_after in range(len(mine)):
                t = np.uint64(len(mine) - 1 - n_after)
                level, item = mine[t] >> 32, np.uint32(mine[t])
                n_worse = n_worse if level == below else n_after
                ties = level < n_tying and (last_ties or n_worse > 0 or level == mine[0] >> 32)
                counts[t], below = n_after if ties else n_worse, level
                total += counts[t]
                repeats |= last_list[item] == group
                last_list[item] = group
            n_pairs[group] = -1 if repeats else total


@step
def _write_pair(
    row: int, first: int, second: int, item_ids: np.ndarray, X: np.ndarray, y: np.ndarray
) -> None:
    at = np.uint64(row)
    X[at, 1], X[at, 2] = item_ids[np.uint32(first)], item_ids[np.uint32(second)]
    y[at] = 0.5 if first >> 32 == second >> 32 else 1.0


@kernel
def _write_pairs(
    queue: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    partners: np.ndarray,
    n_pairs: np.ndarray,
    out_starts: np.ndarray,
    draw_starts: np.ndarray,
    draws: np.ndarray,
    user_ids: np.ndarray,
    item_ids: np.ndarray,
    first_answer: int,
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Write each list's pairs, or an even sample of them, in time linear in the output.

    A list with less room in `out_starts` than it has pairs is cut into equal runs, each of which
    gives one pair and takes one of the `draws`. If `X` has a fourth column, it gets answer ids:
    one for each whole list, and after those one for each sampled pair.
    """
    for task in claimed(queue):
        for group in range(*_lists_of(task, starts)):
            entry, stop, row = starts[group], starts[group + 1], out_starts[group]
            room, total = out_starts[group + 1] - row, n_pairs[group]
            for at in range(np.uint64(row), np.uint64(row + room)):
                X[at, 0], weight[at], groups[at] = user_ids[group], 1, group
                if X.shape[1] > 3:
                    answer = len(n_pairs) + np.int64(at) if room < total else group
                    X[at, 3] = first_answer + answer
            passed = low = 0
            for k in range(room):
                number = k
                if room < total:
                    high = min(max(int((k + 1) / room * total), low + 1), total - (room - k - 1))
                    draw = draws[draw_starts[group] + k]
                    number, low = low + int(draw * (high - low)), high
                while number >= passed + partners[np.uint64(entry)]:
                    passed += partners[np.uint64(entry)]
                    entry += 1
                other = np.uint64(stop - partners[np.uint64(entry)] + number - passed)
                _write_pair(row + k, entries[np.uint64(entry)], entries[other], item_ids, X, y)


def _levels(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Each value's place among the distinct ones, highest first, and the number of finite ones."""
    bits, codes = factorize(values.view(np.int64))
    distinct, places = np.unique(-bits.view(np.float64), return_inverse=True)
    return translate(places.astype(np.int32), codes), int(np.isfinite(distinct).sum())


def _refuse_long_answers(entries: Entries, sizes: np.ndarray) -> None:
    if (long := sizes > MAX_ANSWER_ITEMS).any():
        group = long.argmax()
        raise ValueError(
            f"{entries.item.place.at((entries.group == group).argmax())}: an answer of user "
            f"{entries.users.item(entries.owner[group])!r} has {sizes[group]:,} items, which is "
            f"past the limit of {MAX_ANSWER_ITEMS:,}. Split it, or give a ranking max_pairs."
        )


def _blurred_lists(entries: Entries) -> np.ndarray:
    """The lists with several winners whose entries cannot all be told apart by item."""
    n_winners = np.bincount(entries.group, entries.value > 0)
    blurred = np.zeros(len(n_winners), bool)
    blurred[entries.group[repeats(entries, among=(n_winners > 1)[entries.group])]] = True
    return blurred


def _with_equal_offers(entries: Entries) -> np.ndarray:
    """The lists that show one item twice at the same covariates, by a hash that may add a few."""
    digest = entries.item.codes * np.pi
    for k, values in enumerate(entries.covariates.values()):
        digest += values * np.sqrt(2.0 + k)
    bits = digest.view(np.int64)
    keys = np.sort((entries.group.astype(np.int64) << 32) + ((bits ^ (bits >> 32)) & 0xFFFFFFFF))
    found = np.zeros(len(entries.owner), bool)
    found[keys[1:][keys[1:] == keys[:-1]] >> 32] = True
    return found


def _with_winners_listed(pairs: Pairs, entries: Entries) -> Pairs:
    """Among equal offers, let the chosen one beat itself: that row shows what one offer weighs."""
    if not (marked := _with_equal_offers(entries)).any():
        return pairs
    heads = marked[pairs.groups] & (np.diff(pairs.X[:, 1], prepend=-1) != 0)
    pairs = Pairs(*(column.repeat(1 + heads, axis=0) for column in pairs))
    added = np.flatnonzero(heads) + np.arange(heads.sum())
    pairs.X[added, 2] = pairs.X[added, 1]
    return pairs


def _difference(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> Filler:
    return lambda rows: values.take(first[rows]) - values.take(second[rows])


def _with_ids(entries: Entries, codes: np.ndarray, groups: np.ndarray, base: int) -> np.ndarray:
    """``X`` from positions: of users, and of items or, under covariates, of entries."""
    user, first, second, *answer = codes.T
    items = entries.item.ids
    named: dict[str, Filler] = {"answer": answer[0].__getitem__} if answer else {}
    if entries.n_people is not None:
        named["user_count"] = taken(entries.n_people, user)
    if entries.covariates:
        items = entries.item.spread(items)
        # Rows name a winner by its item alone, so two winners of one item need an answer each.
        if (blurred := _blurred_lists(entries)).any():
            rows = blurred[groups]
            answer[0][rows] = base + len(entries.owner) + first[rows]
        for name, values in entries.covariates.items():
            named[f"delta_{name}"] = _difference(values, first, second)
    ids = taken(entries.users, user), taken(items, first), taken(items, second)
    return build_X(len(codes), ids, named)


def to_pairs(
    entries: Entries,
    ties: bool,
    max_pairs: int | None,
    binary: bool,
    random_state: Seed,
    answers: bool = True,
) -> Pairs:
    """All pairs within each list, or an even sample of `max_pairs` of them."""
    rng, n_entries, n_lists = generator(random_state), len(entries.value), len(entries.owner)
    users, items, offer = entries.users, entries.item.ids, entries.item.codes
    n_offers = len(items)
    if entries.covariates:  # An item may come twice in a list, so each entry stands for itself.
        offer, n_offers = np.arange(n_entries, dtype=np.int32), n_entries
    sizes = np.bincount(entries.group)
    if answers and max_pairs is None:
        _refuse_long_answers(entries, sizes)
    (level, n_ranked), starts = _levels(entries.value), starts_of(sizes)
    ordered, partners = np.empty(n_entries, np.int64), np.empty(n_entries, np.int32)
    _gather(entries.group, level, offer, starts.copy(), ordered)
    n_pairs, n_tying = np.empty(n_lists, np.int64), n_ranked * check_flag("ties", ties)
    # Items that share a ranking's last place are only those that were not picked.
    rules = n_offers, n_tying, not answers
    run(_count_pairs, _N_TASKS, n_entries, starts, ordered, *rules, partners, n_pairs)
    if n_pairs.min() < 0:
        raise repeated_item(entries, repeats(entries)[0])

    room = n_pairs
    if max_pairs is not None:
        room = np.minimum(n_pairs, min(check_count("max_pairs", max_pairs, 1), MAX_ROWS + 1))
        if answers:
            _refuse_long_answers(entries, sizes * (room == n_pairs))
    check_limit(n_rows := int(room.sum()), MAX_ROWS, "pairs (set max_pairs)")
    if n_rows:
        warn_of_unused(sizes[room == 0].sum(), "entries of answers that prefer no item to another")
    draw_starts = starts_of(room * (room < n_pairs))
    draws, base = rng.random(draw_starts[-1]), 0
    if answers:
        tied = np.diff(ordered >> 32) == 0
        content = [users, items, entries.owner, ordered.astype(np.int32), partners, tied, draws]
        if entries.covariates:
            content += [entries.item.codes, *entries.covariates.values()]
        base = first_answer(*content)

    # The kernel writes integer ids itself. Anything else passes through it as positions.
    is_plain = not entries.covariates and entries.n_people is None
    direct = is_plain and users.dtype == items.dtype == np.int64
    labels = (users[entries.owner], items) if direct else (entries.owner, np.arange(n_offers))
    X = np.empty((n_rows, 3 + answers), np.int64)
    y, weight, groups = rest = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows, np.int64)
    plan = n_pairs, starts_of(room), draw_starts, draws
    run(_write_pairs, _N_TASKS, n_rows, starts, ordered, partners, *plan, *labels, base, X, *rest)
    if entries.covariates:
        X, y, weight, groups = _with_winners_listed(Pairs(X, y, weight, groups), entries)
    if not direct:
        X = _with_ids(entries, X, groups, base)
    elif answers:
        X = X.view([(name, np.int64) for name in (*IDS, "answer")])[:, 0]
    if entries.weight is not None:
        weight = entries.weight[groups]
    return finish(Pairs(X, y, weight, groups), binary, rng)
