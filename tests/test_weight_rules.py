"""Which weights weigh people, and how much evidence rows keep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_compfact._data.table import read_table
from sklearn_compfact._data.weights import split_weights, summarise_weights


def votes(user, weight, y=None):
    first = np.random.default_rng(0).integers(9, size=len(user))
    return read_table(np.column_stack([user, first, first + 1]), y, weight)


USER = np.random.default_rng(1).integers(40, size=70_000)


def test_no_weights_cost_nothing():
    table = votes(USER, None)
    rows, people = split_weights(table)
    assert rows is table
    assert people is None


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_survey_weights_sum_to_the_effective_number_of_people(unit):
    given = np.random.default_rng(0).lognormal(size=40)
    rows, people = split_weights(votes(USER, unit * given[USER]))
    assert rows.weight is None
    assert_allclose(people / people.sum(), given / given.sum())
    assert people.sum() == pytest.approx(given.sum() ** 2 / (given**2).sum())


def test_whole_weights_of_users_count_people():
    counts = np.arange(1, 41)
    rows, people = split_weights(votes(USER, counts[USER]))
    assert rows.weight is None
    assert_array_equal(people, counts)


def test_a_row_of_no_weight_stays_no_row():
    rows, people = split_weights(votes([0, 0, 1, 1, 2], [2, 0, 3, 3, 0]))
    assert_array_equal(rows.weight, [1, 0, 1, 1, 0])
    assert_array_equal(people, [2, 3, 0])


@pytest.mark.parametrize(("given", "kept"), [(1e-100, 1), (1 / 7, 1), (2, 2), (3.3, 3.3)])
def test_equal_weights_weigh_rows(given, kept):
    rows, people = split_weights(votes(USER, given))
    assert people is None
    assert_allclose(rows.weight, kept)


def test_decayed_rows_keep_their_effective_number():
    weight = 0.5 ** np.random.default_rng(0).uniform(0, 6, len(USER))
    rows, people = split_weights(votes(USER, weight))
    assert people is None
    assert_allclose(rows.weight, weight * weight.sum() / (weight**2).sum())


def test_one_late_change_of_weight_is_seen():
    weight = USER + 1.0
    weight[-1] += 1
    rows, people = split_weights(votes(USER, weight))
    assert people is None
    assert_array_equal(rows.weight, weight)


@pytest.mark.parametrize("user", [[0, 0, 0, 0], [0, 1, 1, 2]])
@pytest.mark.parametrize("count", [1, 3])
def test_split_ties_keep_their_halves(user, count):
    X = np.column_stack([user, [0, 1, 2, 0], [1, 2, 1, 2]])
    weight = [1, count / 2, count / 2, 1]
    rows, people = split_weights(read_table(X, None, weight))
    assert people is None
    assert_array_equal(rows.weight, weight)


def test_halves_that_are_no_ties_weigh_people():
    _, people = split_weights(votes([0, 1, 1, 2], [1, 0.5, 0.5, 1]))
    assert_allclose(people, np.array([1, 0.5, 1]) * 2.5 / 2.25)


@pytest.mark.parametrize(
    "weight",
    [
        np.where(USER < 20, 0.25, 4.0),  # Each shard alone sees equal weights.
        np.where(USER < 20, 2.0, 0.3),
        np.where(USER < 20, USER + 1.0, np.linspace(0.1, 1, len(USER))),
        np.full(len(USER), 0.01),
    ],
)
def test_shards_follow_the_rule_of_the_whole_table(weight):
    table = votes(USER, weight)
    rows, people = split_weights(table)
    masks = USER < 20, USER >= 20
    shards = [table.take(mask).compacted() for mask in masks]
    summary = sum(map(summarise_weights, shards))
    for mask, shard in zip(masks, shards, strict=True):
        mine, my_people = split_weights(shard, summary)
        if people is None:
            assert my_people is None
            assert_allclose(mine.weight, rows.weight[mask])
        else:
            assert mine.weight is None
            assert_allclose(my_people, people[shard.users.ids])


def test_weights_that_underflow_are_refused():
    with pytest.raises(ValueError, match="sample_weight is below"):
        split_weights(votes(USER, 1e-200))
