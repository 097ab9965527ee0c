"""The columns that converters add to X: answers and covariates."""

import io
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact.convert import (
    from_best_worst,
    from_choices,
    from_outcomes,
    from_rankings,
    from_ratings,
)


def wins(pairs):
    """Each row as (user, winner, loser, *the winner's covariates less the loser's)."""
    return [
        (user, first, second, *deltas) if won else (user, second, first, *(-d for d in deltas))
        for (user, first, second, _, *deltas), won in zip(pairs.X.tolist(), pairs.y, strict=True)
    ]


def answers(pairs):
    """The answers as a multiset of their sorted rows."""
    gathered = {}
    for answer, row in zip(pairs.X["answer"], wins(pairs), strict=True):
        gathered.setdefault(answer, []).append(row)
    return Counter(tuple(sorted(rows)) for rows in gathered.values())


def offers(seed, distinct=False):
    """A shuffled long table whose occasions differ in size, and may repeat a brand."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(6):
        for occasion in range(rng.integers(1, 6)):
            brands = rng.choice(list("abcdef"), rng.integers(3, 7), replace=not distinct)
            for brand in brands.tolist():
                rows.append((user, occasion, brand, rng.random(), rng.integers(3), rng.random()))
    columns = ["user", "occasion", "shown", "price", "size", "liking"]
    return pd.DataFrame(rows, columns=columns).sample(frac=1, random_state=seed)


def beats(a, b):
    return a.user, a.shown, b.shown, a.price - b.price, a.size - b.size


@pytest.mark.parametrize("seed", range(8))
def test_choices_against_a_loop(seed):
    table, branded, n_chosen = offers(seed), seed % 4 < 3, 1 + seed // 4
    place = table.groupby(["user", "occasion"])["liking"].rank()
    table = table.assign(chosen=place <= n_chosen, shown=table["shown"] if branded else 0)
    expected = Counter()
    for _, part in table.groupby(["user", "occasion"]):
        losers = list(part[~part["chosen"]].itertuples())
        each = [[beats(a, b) for b in losers] for a in part[part["chosen"]].itertuples()]
        merged = [[row for rows in each for row in rows]] if part["shown"].is_unique else each
        expected.update(tuple(sorted(rows)) for rows in merged)
    for data, binary in ((table, False), (pl.from_pandas(table), True)):
        pairs = from_choices(
            data,
            shown="shown" if branded else None,
            occasion="occasion",
            covariates=["price", "size"],
            binary=binary,
            random_state=seed,
        )
        assert pairs.X.dtype.names[3:] == ("answer", "delta_price", "delta_size")
        assert answers(pairs) == expected
        assert len(set(pairs.groups)) == table.groupby(["user", "occasion"]).ngroups


@pytest.mark.parametrize("seed", range(3))
def test_best_worst_against_a_loop(seed):
    table, expected, wide = offers(seed, distinct=True), Counter(), []
    liking = table.groupby(["user", "occasion"])["liking"]
    table["chosen"] = (liking.rank(ascending=False) == 1).astype(int) - (liking.rank() == 1)
    for _, part in table.groupby(["user", "occasion"]):
        worst, *rest, best = part.sort_values("liking").itertuples()
        rows = [beats(best, b) for b in (*rest, worst)] + [beats(a, worst) for a in rest]
        expected[tuple(sorted(rows))] += 1
        wide.append((best.user, part["shown"].tolist(), best.shown, worst.shown))
    pairs = from_best_worst(table, occasion="occasion", covariates=["price", "size"])
    assert answers(pairs) == expected
    bare = from_best_worst(table, occasion="occasion")
    assert sorted(wins(bare)) == sorted(row[:3] for row in wins(pairs))
    assert_array_equal(from_best_worst(wide).X, bare.X)


def test_bad_best_worst_tasks():
    with pytest.raises(ValueError, match="Row 0 of column 'worst': 'a' is the best item too"):
        from_best_worst([("u", ["a", "b"], "a", "a")])
    with pytest.raises(ValueError, match="Row 0 of column 'worst': 'z' is not among"):
        from_best_worst([("u", ["a", "b"], "a", "z")])
    task = {"user": [1] * 3, "shown": list("aba"), "chosen": [1, 0, -1], "price": [1, 2, 3]}
    for covariates in (None, "price"):
        with pytest.raises(ValueError, match="Row 2 of column 'shown': 'a' occurs twice"):
            from_best_worst(task, covariates=covariates)
    with pytest.raises(ValueError, match="Row 1 of column 'price': 2 is not 1 or 0 or -1"):
        from_best_worst(task, chosen="price")


def test_none_of_these():
    listed = pd.DataFrame(
        {
            "user": 1,
            "trip": [1, 1, 2, 2],
            "shown": ["a", "no", "a", "no"],
            "price": [2, None, 3, None],
            "chosen": [1, 0, 0, 1],
        }
    )
    options = {"occasion": "trip", "covariates": ["price"]}
    for table in (listed, listed.drop(1), listed[::2]):
        pairs = from_choices(table, none="no", **options)
        assert wins(pairs) == [(1, "a", "no", 2), (1, "no", "a", -3)]
    unbranded = from_choices(listed[::2], shown=None, none=-1, **options)
    assert wins(unbranded) == [(1, 0, -1, 2), (1, -1, 0, -3)]
    assert wins(from_choices(listed, shown=None, none=-1, **options)) == wins(unbranded)
    for declined in (None, "no"):
        wide = from_choices([(1, ["a"], "a"), (1, ["a"], declined)], none="no")
        assert wins(wide) == [(1, "a", "no"), (1, "no", "a")]
    for wrong, message in (
        ({}, "Row 1 of column 'price': the covariate is blank"),
        ({"none": "No"}, "spells it 'no'"),
        ({"none": "no", "blanks": "skip"}, "nothing was chosen"),
    ):
        with pytest.raises(ValueError, match=message):
            from_choices(listed, **options, **wrong)


def test_bad_covariates():
    table = {"user": [1] * 3, "trip": [1] * 3, "shown": list("aab"), "chosen": [1, 1, 0]}
    for price, names, message in (
        ([1, 2, np.inf], ["price"], "Row 2 of column 'price': inf is not finite"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), ["price"], "Row 1 of column 'price'.*blank"),
        (["1", "2,5", "3"], ["price"], "Row 1 of column 'price': '2,5' is not a number"),
        ([1, 1, 2], ["price"], "Row 1 of column 'shown': 'a' is chosen twice"),
        ([1, 2, 3], ["price", "price"], "a name of its own"),
        ([1, 2, 3], ["Chosen"], "is the outcome"),
        ([1, 2, 3], range(101), "101 covariates is past the limit"),
    ):
        with pytest.raises(ValueError, match=message):
            from_choices(table | {"price": price}, occasion="trip", covariates=names)


def test_covariates_of_votes_follow_a_swap():
    n = 200
    votes = {"first": ["x"] * n, "second": ["y"] * n, "winner": ["x", "tie"] * (n // 2)}
    votes |= {"a": np.arange(n, dtype=np.uint8), "b": np.full(n, 250, np.uint8), "home": [1] * n}
    covariates = {"length": ("a", "b"), "home": "home"}
    X, _, _, groups = from_outcomes(votes, None, covariates=covariates, binary=True, random_state=0)
    sign = np.where(X["first"] == "x", 1, -1)
    assert X.dtype.names == ("user", "first", "second", "delta_length", "delta_home")
    assert set(sign) == {1, -1}
    assert_array_equal(X["delta_length"], sign * (groups - 250))
    assert_array_equal(X["delta_home"], sign)
    assert from_outcomes(votes, None).X.shape == (n, 3)


def test_conversions_stay_apart_and_repeat_exactly():
    def convert(order, user=1):
        return from_rankings({user: order}).X

    parts = [convert(order) for order in (["a", "b", "c"], ["a", "c", "b"], ["a", "b", "d"])]
    parts += [convert([["a", "b"], "c"]), convert(["a", "b", "c"], 2**70)]
    assert_array_equal(parts[0], convert(["a", "b", "c"]))
    X = np.concatenate(parts)
    assert list(Counter(X["answer"]).values()) == [3] * 5
    assert X["user"].tolist() == [1] * 12 + [2**70] * 3
    assert 0 <= X["answer"].min() <= X["answer"].max() < 1e15
    trip = {"user": [1, 1], "trip": [1, 1], "shown": ["a", "b"], "chosen": [1, 0]}
    cheap, dear = (
        from_choices(trip | {"price": [price, 1]}, occasion="trip", covariates="price").X
        for price in (2, 3)
    )
    assert cheap["answer"] != dear["answer"]


@pytest.mark.parametrize("items", [[1, 2, 3], ["a", "b", "c"]])
def test_columns_survive_frames_and_files(items):
    X = from_rankings([("u" if items[0] == "a" else 7, items)] * 2).X
    frame = pd.DataFrame(X)
    for copy in (
        pl.DataFrame(X),
        pd.read_parquet(io.BytesIO(frame.to_parquet())),
        pd.read_csv(io.StringIO(frame.to_csv(index=False))),
        frame.astype({"answer": float}),
    ):
        assert_array_equal(read_rows(copy).answer, X["answer"])
    assert_array_equal(X["answer"] - X["answer"][0], [0, 0, 0, 1, 1, 1])


def test_sampled_pairs_and_halves_of_ties_stand_alone():
    X, _, _, groups = from_rankings([(1, [*range(9)]), (1, [1, 2, 3])], max_pairs=5)
    assert list(Counter(X["answer"]).values()) == [1] * 5 + [3]
    assert groups.tolist() == [0] * 5 + [1] * 3
    X, _, weight, groups = from_rankings([(1, [[1, 2], 3])] * 2, binary=True, random_state=0)
    assert list(Counter(X["answer"]).values()) == [1, 1, 2] * 2
    assert weight.tolist() == [0.5, 0.5, 1, 1] * 2
    assert groups.tolist() == [0] * 4 + [1] * 4
    assert from_ratings({"user": [1, 1], "item": [1, 2], "rating": [1, 2]}).X.shape == (1, 3)


def test_a_long_answer_is_refused_before_its_pairs_are_built():
    long = {"u": list(range(20_000))}
    assert len(from_rankings(long, max_pairs=100).X) == 100
    assert len(from_choices([("u", long["u"][:1000], 0)]).X) == 999
    tracemalloc.start()
    for max_pairs in (None, 10**9):
        with pytest.raises(ValueError, match="user 'u' has 20,000 items, which is past the limit"):
            from_rankings(long, max_pairs=max_pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    with pytest.raises(ValueError, match="1,001 items"):
        from_choices([("u", long["u"][:1001], 0)])
