"""From the rows of answers to choices and plain pairs."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import log_expit, logsumexp

from sklearn_compfact._limits import MAX_ANSWER_ITEMS
from sklearn_compfact._observations.answers import with_choices
from sklearn_compfact._observations.rows import Rows
from sklearn_compfact._tables.vocabulary import Vocabulary


def table_of(pairs, y=None, weight=None, delta=None, user=0, answer=0):
    first, second = np.array(pairs, dtype=np.int32).T
    user, answer = (np.broadcast_to(column, len(first)) for column in (user, answer))
    y, weight, delta = (v if v is None else np.array(v, float) for v in (y, weight, delta))
    users, items = (Vocabulary(np.arange(np.max(codes) + 1)) for codes in (user, pairs))
    return Rows(users, items, user.astype(np.int32), first, second, y, weight, answer, delta=delta)


def split(table):
    """The plain pairs that `with_choices` leaves, and the rows of its choices."""
    rows = with_choices(table)
    in_choice = rows.filled("share") > 0
    assert not rows.filled("size")[~in_choice].any()
    return rows.take(~in_choice), rows.take(in_choice)


def log_likelihood(table, utility, coef=(), bias=0.0):
    """Of what `with_choices` makes of a table, for a utility of each user and item."""
    pairs, choices = split(table)
    margin = utility[pairs.user, pairs.first] - utility[pairs.user, pairs.second] + bias
    margin += 0 if pairs.delta is None else pairs.delta @ coef
    y, weight = (1 if column is None else column for column in (pairs.outcome, pairs.weight))
    total = np.sum(weight * (y * log_expit(margin) + (1 - y) * log_expit(-margin)))
    if len(choices):
        start = np.flatnonzero(choices.size)
        assert_array_equal(choices.size[start], np.diff(start, append=len(choices)))
        assert (choices.filled("outcome") == 1).all()
        margin = utility[choices.user, choices.first] - utility[choices.user, choices.second]
        margin += bias * choices.side + (0 if choices.delta is None else choices.delta @ coef)
        odds = np.add.reduceat(choices.share * np.exp(-margin), start)
        total -= choices.weight[start] @ np.log1p(odds)
    return total


def reference_log_likelihood(table, utility, coef, bias):
    """The rules of the docs, with dictionaries."""
    answers = defaultdict(lambda: defaultdict(list))
    for t in range(len(table)):
        user, a, b, y = table.user[t], table.first[t], table.second[t], table.outcome[t]
        margin = utility[user, a] - utility[user, b] + table.delta[t] @ coef + bias
        for winner, loser, sign, part in ((a, b, 1, y), (b, a, -1, 1 - y)):
            if mass := part * table.weight[t]:
                win = winner, loser, tuple(sign * table.delta[t])
                answers[user, table.answer[t]][win].append((mass, sign * margin, part == 1))
    total = 0.0
    for wins in answers.values():
        for side in (0, 1):
            for item in {win[side] for win in wins}:
                if len(group := [win for win in wins if win[side] == item]) > 1:
                    parts = [np.array(wins.pop(win)) for win in group]
                    sums = [(part[:, 0].sum(), part[:, 0].mean()) for part in parts]
                    decided = [s for s, part in zip(sums, parts, strict=True) if part[:, 2].any()]
                    unit, weight = min(decided, default=max(sums))
                    mass, margin, _ = np.concatenate(parts).T
                    total -= weight * np.log1p(mass @ np.exp(-margin) / unit)
        total += sum(mass * log_expit(margin) for rest in wins.values() for mass, margin, _ in rest)
    return total


def messy_answers(rng, n_covariates):
    """Parts of tied rankings, with repeats, weights, swapped sides and rows in any order."""
    rows = []
    for user, answer in np.ndindex(4, 12):
        shown = rng.choice(9, rng.integers(2, 8), replace=False)
        rank, offers = rng.integers(5, size=9), rng.integers(3, size=(9, n_covariates))
        for a, b in [*permutations(shown, 2)] * 2:
            if rng.random() < 0.2:
                y, weight = (np.sign(rank[b] - rank[a]) + 1) / 2, rng.choice([0, 0.3, 1, 1, 3])
                rows.append((user, answer, a, b, y, weight, *(offers[a] - offers[b])))
    rows = rng.permutation(rows)
    user, answer = rows[:, :2].T.astype(np.int64)
    return table_of(rows[:, 2:4].astype(int), *rows[:, 4:6].T, rows[:, 6:], user, answer)


@pytest.mark.parametrize("seed", range(12))
def test_any_answers_follow_the_rules(seed):
    rng = np.random.default_rng(seed)
    table = messy_answers(rng, seed % 3)
    truth = rng.normal(size=(4, 9)), rng.normal(size=seed % 3), 0.4
    assert log_likelihood(table, *truth) == pytest.approx(reference_log_likelihood(table, *truth))


@pytest.mark.parametrize("seed", range(4))
def test_choices_depend_neither_on_the_order_of_rows_nor_on_the_ids_of_answers(seed):
    rng = np.random.default_rng(seed)
    table = messy_answers(rng, seed % 2)
    other = replace(table, answer=rng.integers(-(2**62), 2**62, 12)[table.answer])
    choices = split(table.numbered())[1]
    again = split(other.take(rng.permutation(len(table))))[1]
    assert (np.diff(choices.user) >= 0).all()
    assert_array_equal(table.user[choices.number], choices.user)
    for name in choices.columns().keys() - {"number", "answer"}:
        assert_array_equal(getattr(choices, name), getattr(again, name))


UTILITY = np.random.default_rng(0).normal(size=(1, MAX_ANSWER_ITEMS))


@pytest.mark.parametrize(("size", "top"), [(2, 1), (3, 3), (7, 1), (7, 3), (MAX_ANSWER_ITEMS, 60)])
def test_a_ranking_is_plackett_luce(size, top):
    order = np.random.default_rng(size).permutation(size)
    pairs = [(order[k], loser) for k in range(top) for loser in order[k + 1 :]]
    ranked = UTILITY[0, order]
    truth = sum(ranked[k] - logsumexp(ranked[k:]) for k in range(top))
    assert log_likelihood(table_of(pairs), UTILITY) == pytest.approx(truth)


@pytest.mark.parametrize("size", [3, 4, 6])
def test_best_worst_is_a_choice_and_then_a_choice_on_negated_utilities(size):
    pairs = [(0, k) for k in range(1, size)] + [(k, size - 1) for k in range(1, size - 1)]
    u = UTILITY[0, :size]
    truth = u[0] - logsumexp(u) - u[-1] - logsumexp(-u[1:])
    assert log_likelihood(table_of(pairs), UTILITY) == pytest.approx(truth)


@pytest.mark.parametrize(
    ("brand", "price"),
    [
        ([0, 0, 0, 1, 1, 2], [2, 2, 3, 1, 1, 2]),
        ([0, 1, 1], [2, 1, 1]),
        ([0, 0, 0], [2, 1, 1]),
        ([0, 0, 0], [2, 2, 1]),
        ([0, 1, 1, 2, 2], [2, 1, 1, 3, 3]),
    ],
)
@pytest.mark.parametrize("copies", [1, 2])
def test_one_brand_may_be_several_offers(brand, price, copies):
    """The first offer is chosen, and is listed against itself too."""
    brand, price = np.tile(brand, copies), np.tile(price, copies)
    table = table_of([(0, other) for other in brand], delta=price[0] - price[:, None])
    u = (UTILITY[0, brand] - 0.7 * price)[: len(brand) // copies]
    assert log_likelihood(table, UTILITY, [-0.7]) == pytest.approx(u[0] - logsumexp(u))


def test_an_answer_counts_by_its_weight_however_often_it_is_listed():
    pairs, y = [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3)], [0.5, 1, 1, 1, 1]
    once = log_likelihood(table_of(pairs, y), UTILITY)
    assert log_likelihood(table_of(pairs * 3, y * 3), UTILITY) == pytest.approx(once)
    assert log_likelihood(table_of(pairs, y, [3] * 5), UTILITY) == pytest.approx(3 * once)
    assert sorted(split(table_of(pairs, y))[1].share) == [0.5, 0.5, 1, 1, 1, 1]


@pytest.mark.parametrize("y", [0, 0.5, 0.8, 1])
@pytest.mark.parametrize("second", [0, 1])
def test_an_answer_of_two_offers_is_a_plain_pair(y, second):
    table = table_of([(0, second)] * 2, [y, y], delta=[[1.5], [1.5]])
    pairs, choices = split(table)
    assert not len(choices)
    assert pairs.weight is None
    assert_array_equal(pairs.outcome, table.outcome)


def test_no_rows_and_no_answers():
    table = table_of([(0, 1), (0, 2)])
    pairs, choices = split(table.take(np.arange(0)))
    assert (len(pairs), len(choices)) == (0, 0)
    pairs, choices = split(replace(table, answer=None))
    assert (len(pairs), len(choices)) == (2, 0)


@pytest.mark.parametrize("n_covariates", [0, 2])
def test_exactly_the_answers_with_a_cycle_are_refused(n_covariates):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        pairs = rng.permutation(list(permutations(range(6), 2)))[: rng.integers(1, 9)]
        offers, beats = rng.normal(size=(6, n_covariates)), np.zeros((6, 6))
        beats[*pairs.T] = 1
        table = table_of(pairs, delta=offers[pairs[:, 0]] - offers[pairs[:, 1]])
        if np.linalg.matrix_power(beats, 6).any():
            refused += 1
            with pytest.raises(ValueError, match="column 'answer': this row contradicts"):
                split(table)
        else:
            split(table)
    assert 50 < refused < 150


def test_a_contradiction_names_its_row_in_the_whole_table():
    table = table_of([(0, 1), (1, 0), (0, 1), (0, 1)], [1, 1, 1, 0], answer=[0, 1, 2, 2])
    with pytest.raises(ValueError, match="Row 13 of X, column 'answer'"):
        split(replace(table, number=np.arange(10, 14)))


def test_an_item_may_beat_and_lose_to_another_as_two_offers():
    assert len(split(table_of([(0, 1), (1, 0)], delta=[[-1], [-2]]))[0]) == 2
    for price in (1, 2):
        with pytest.raises(ValueError, match="Row 2 of X"):
            split(table_of([(0, 1), (0, 1), (1, 0)], delta=[[-1], [-2], [price]]))


def test_answers_past_the_limit_are_refused():
    n = MAX_ANSWER_ITEMS
    for table in (
        table_of([(k, k + 1) for k in range(n)]),
        table_of([(0, 0)] * n, delta=np.arange(1, n + 1)[:, None]),
        table_of(np.tile([0, 1], (n * n + 1, 1))),
    ):
        with pytest.raises(ValueError, match="column 'answer': this answer is past the limit"):
            split(table)
    assert len(split(table_of([(k, k + 1) for k in range(n - 1)]))[0]) == n - 1
    assert np.count_nonzero(split(table_of(list(combinations(range(200), 2))))[1].size) == 198
