import itertools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict, cross_val_score

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.convert import (
    from_choices,
    from_interactions,
    from_matrix,
    from_outcomes,
    from_rankings,
    from_ratings,
)
from sklearn_compfact.model_selection import UserStratifiedKFold


@pytest.fixture(params=[dict, pd.DataFrame, pl.DataFrame, pa.table])
def table(request):
    return lambda **columns: request.param(columns)


def rows(pairs):
    """Each row as text: ``u:a>b`` or ``u:a=b``."""
    return [
        f"{u}:{i}{'<=>'[int(2 * y)]}{j}"
        for (u, i, j, *_), y in zip(pairs.X.tolist(), pairs.y, strict=True)
    ]


def votes(table, winners, first="x", second="y"):
    n = len(winners)
    return table(user=[1] * n, first=[first] * n, second=[second] * n, winner=winners)


def test_winners_as_sides(table):
    labels = ["left", " Model A ", "model_b", "RIGHT", "tie (bothbad)", "Tie(BothBad)", "draw"]
    pairs = from_outcomes(votes(table, labels))
    assert pairs.y.tolist() == [1, 1, 0, 0, 0.5, 0.5, 0.5]
    assert pairs.X[0].tolist() == [1, "x", "y"]
    assert len(set(pairs.groups)) == 7


def test_winners_as_ids(table):
    assert from_outcomes(votes(table, ["y", "x ", "tie"])).y.tolist() == [0, 1, 0.5]
    assert from_outcomes(votes(table, ["8", "tie"], 7, 8)).y.tolist() == [0, 0.5]
    assert from_outcomes(votes(table, [7.0, 8.0], 7, 8)).y.tolist() == [1, 0]


def test_items_named_like_sides(table):
    assert from_outcomes(votes(table, ["a", "b"], "b", "a")).y.tolist() == [0, 1]
    assert from_outcomes(votes(table, ["a", "b"], "c", "a")).y.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"Row 0 .*both a side and the item"):
        from_outcomes(votes(table, ["a", "b", "c"], "c", "a"))


def test_unknown_winners_are_listed(table):
    with pytest.raises(ValueError, match=r"Row 1 of column 'winner'.*\['lft', 'z'\]"):
        from_outcomes(votes(table, ["left", "lft", "z"]))
    assert from_outcomes(votes(table, [1, 2]), labels={1: 1, 2: 0.25}).y.tolist() == [1, 0.25]


def test_blank_cells_are_errors_or_counted(table):
    data = votes(table, ["left", None, " ", "right", "?"])
    with pytest.raises(ValueError, match=r"Row 1 of column 'winner'.*blank"):
        from_outcomes(data)
    with pytest.warns(UserWarning, match="2 rows"), pytest.raises(ValueError, match="Row 4"):
        from_outcomes(data, blanks="skip")
    ratings = table(user=[1, 1, 1], item=["a", "b", "c"], rating=[2.0, None, 3.0])
    with pytest.raises(ValueError, match=r"Row 1 of column 'rating'.*blank"):
        from_ratings(ratings)
    with pytest.warns(UserWarning, match="1 rows"):
        assert rows(from_ratings(ratings, blanks="skip")) == ["1:c>a"]


def test_columns_weights_and_groups(table):
    data = table(
        Left=["x", "y"], Right=["y", "x"], won=["left", "x"], n=["2", " 3"], prompt=["p", "p"]
    )
    pairs = from_outcomes(data, None, "left", "right", "Won", weight="n", group="prompt")
    assert rows(pairs) == ["0:x>y", "0:y<x"]
    assert (pairs.sample_weight.tolist(), pairs.groups.tolist()) == ([2, 3], [0, 0])
    with pytest.raises(ValueError, match=r"no column 'user'. It has \['Left'"):
        from_outcomes(data)
    for twins in (("x", "x "), ("GPT 4", "GPT\xa04"), ("Zo\xeb", "Zoe\u0308"), ("12", "１２")):
        with pytest.raises(ValueError, match=r"Row 0 of column 'second'.*differ only in"):
            from_outcomes(votes(table, ["left"], *twins))
    assert from_outcomes(votes(table, ["ｌｅｆｔ"], "x ", "y")).X.tolist()[0][1] == "x "


def test_the_binary_form_is_the_same_evidence_and_suits_string_scorers(planted):
    winners = np.where(np.arange(9000) % 4, np.where(planted.y, "left", "right"), "tie")
    data = dict(zip(("user", "first", "second", "winner"), (*planted.X.T, winners), strict=True))
    plain, binary = from_outcomes(data), from_outcomes(data, binary=True, random_state=0)
    assert set(binary.y) == {0, 1}
    assert_array_equal(np.bincount(binary.groups), 1 + (plain.y == 0.5))
    assert np.mean(binary.X[:, 1] == plain.X[binary.groups, 1]) == pytest.approx(0.5, abs=0.03)
    assert_array_equal(from_outcomes(data, binary=True, swap=False).X, plain.X[binary.groups])
    model = PairwiseMatrixFactorization(random_state=0)
    both = (model.fit(*form[:3]).predict_proba(planted.X_test) for form in (plain, binary))
    assert np.abs(np.subtract(*both)).mean() < 0.01
    split = {"cv": UserStratifiedKFold(2, random_state=0), "groups": binary.groups}
    assert (cross_val_score(model, *binary[:2], scoring="neg_log_loss", **split) > -0.69).all()
    assert cross_val_predict(model, *binary[:2], method="predict_proba", **split).shape == (
        len(binary.y),
        2,
    )


def test_choices_in_every_form(table):
    forms = [
        from_choices([("u", ["a", "b", "c"], "b"), ("u", ["c", "a"], "a")]),
        from_choices(
            table(user=["u", "u"], shown=[["a", "b", "c"], ["c", "a"]], chosen=["b", "a"])
        ),
        from_choices(
            table(user=["u", "u"], p=["a", "c"], q=["b", "a"], r=["c", None], chosen=["b", "a"]),
            shown=["p", "q", "r"],
        ),
        from_choices(
            table(user=["u"] * 5, t=[1, 1, 1, 2, 2], shown=list("abcca"), chosen=[0, 1, 0, 0, 1]),
            occasion="t",
        ),
    ]
    for pairs in forms:
        assert rows(pairs) == ["u:b>a", "u:b>c", "u:a>c"]
        assert pairs.groups.tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="Row 1 of column 'chosen': 'z' is not among"):
        from_choices([("u", ["a", "b"], "b"), ("u", ["a", "b"], "z")])
    with pytest.raises(TypeError, match="not a list"):
        from_choices([("u", "a, b", "b")])


def test_rankings_in_every_form(table):
    forms = [
        from_rankings({"u": ["a", "b", "c"], "v": [["c", "a"]]}),
        from_rankings([("u", ["a", "b", "c"]), ("v", [{"a", "c"}, None])]),
        from_rankings(table(user=list("vuuvu"), item=list("ccaab"), rank=[1, 7, 1, 1, 2])),
        from_rankings(
            table(user=["u", "v"], c=[3, 1], a=[1, 1], b=[2, None]), items=["a", "b", "c"]
        ),
    ]
    for pairs in forms:
        assert rows(pairs) == ["u:a>b", "u:a>c", "u:b>c", "v:a=c"]
        assert pairs.groups.tolist() == [0, 0, 0, 1]
    places = table(user=[1, 1], best=["b", "a"], next=["a", "c"], last=["c", None])
    assert rows(from_rankings(places, order=["best", "next", "last"])) == [
        "1:b>a",
        "1:b>c",
        "1:a>c",
        "1:a>c",
    ]
    top = table(user=[1], a=[np.nan], b=[1.0], c=[np.nan])
    assert rows(from_rankings(top, items=list("abc"), unranked="last")) == ["1:b>a", "1:b>c"]


def test_a_user_with_several_rankings(table):
    data = table(user=[1] * 4, item=list("abab"), rank=[1, 2, 2, 1], day=[1, 1, 2, 2])
    assert rows(from_rankings(data, ranking="day")) == ["1:a>b", "1:b>a"]
    with pytest.raises(ValueError, match="Row 2 of column 'item': 'a' occurs twice"):
        from_rankings(data)


def test_ratings(table):
    data = table(user=["u"] * 3, item=list("abc"), rating=[5, 3, 3])
    assert rows(from_ratings(data)) == ["u:a>b", "u:a>c"]
    assert rows(from_ratings(data, ties=True)) == ["u:a>b", "u:a>c", "u:b=c"]
    with pytest.warns(UserWarning, match="2 entries"):
        from_ratings(table(user=list("uuvv"), item=list("abab"), rating=[1, 2, 3, 3]))
    typed = table(user=[1] * 3, item=list("abc"), rating=["\N{MINUS SIGN}2", "１．５", " 1 "])
    assert rows(from_ratings(typed)) == ["1:b>c", "1:b>a", "1:c>a"]
    with pytest.raises(ValueError, match="Row 1 of column 'rating': '4,5' is not a number"):
        from_ratings(table(user=[1, 1], item=[1, 2], rating=["3", "4,5"]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("cap", [None, 1, 40, 150])
def test_rating_pairs_against_all_combinations(seed, cap):
    rng = np.random.default_rng(seed)
    user, item = np.divmod(rng.choice(5 * 40, 110, replace=False), 40)
    rating = rng.integers(5, size=110)
    every = {
        (user[a], item[a], item[b])
        for a, b in itertools.permutations(range(110), 2)
        if user[a] == user[b] and rating[a] > rating[b]
    }
    X = from_ratings(
        {"user": user, "item": item, "rating": rating}, max_pairs=cap, random_state=seed
    ).X
    assert len(X) == len(set(map(tuple, X)) & every)
    assert_array_equal(np.bincount(X[:, 0]), np.bincount([u for u, _, _ in every]).clip(None, cap))


def test_a_cap_samples_evenly_without_building_every_pair():
    n = 100_000
    data = {"user": np.zeros(n, int), "item": np.arange(n), "rating": np.arange(n)}
    from_ratings(data)
    tracemalloc.start()
    X = from_ratings(data, max_pairs=20_000, random_state=0).X
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert_allclose(X[:, 1:].mean(axis=0) / n, [2 / 3, 1 / 3], atol=0.01)
    with pytest.raises(ValueError, match="past the limit"):
        from_ratings(data, max_pairs=None)


@pytest.mark.parametrize("popularity", [0, 0.5, 1])
def test_losers_are_untouched_items_drawn_by_popularity(popularity):
    touched = np.random.default_rng(0).random((30, 12)) < np.linspace(0.1, 0.7, 12)
    pairs = from_interactions(
        scipy.sparse.csr_array(touched), n_negatives=3000, popularity=popularity, random_state=0
    )
    user, winner, loser = (pairs.X[name] for name in ("user", "first", "second"))
    assert touched[user, winner].all()
    assert not touched[user, loser].any()
    assert_array_equal(np.bincount(pairs.groups), np.full(touched.sum(), 3000))
    chances = touched.sum(axis=0) ** popularity * ~touched[0]
    assert_allclose(
        np.bincount(loser[user == 0], minlength=12) / np.sum(user == 0),
        chances / chances.sum(),
        atol=0.02,
    )


@pytest.mark.parametrize("binary", [False, True])
def test_sampled_losers_can_be_recommended(table, binary):
    data = table(user=list("uuuvvw"), item=list("abacdb"))
    X, y, _, _ = from_interactions(data, binary=binary, random_state=0)
    model = PairwiseMatrixFactorization(random_state=0).fit(X[::-1], y[::-1])
    assert set(model.recommend("u")["item"]) == {"c", "d"}
    for item, left in (("a", "bcd"), ("c", "bd")):
        model.fold_in(*from_interactions([("z", item)], catalogue=data["item"], random_state=0)[:3])
        assert set(model.recommend("z")["item"]) == set(left)
    for copy in (np.concatenate([X[:9], X[9:]]), pd.DataFrame(X), pl.DataFrame(X)):
        assert set(model.fit(copy, y).recommend("u")["item"]) == {"c", "d"}
    assert len(model.fit(X[["user", "first", "second"]], y).recommend("u")["item"]) == 0


def test_interactions_that_leave_no_loser():
    with pytest.warns(UserWarning, match="2 interactions"):
        assert rows(from_interactions([(1, "a"), (1, "b"), (2, "a")], n_negatives=1)) == ["2:a>b"]
    with pytest.raises(ValueError, match="catalogue"):
        from_interactions([(1, "a")])
    with pytest.raises(ValueError, match="Row 0, column 1 of the matrix"):
        from_interactions(scipy.sparse.csr_array([[1, -1]]))


def test_labels_mean_what_was_written(table):
    signed = {1: 1, 0: 0.5, -1: 0}
    for winners in ([1, 0, -1], [1.0, -0.0, -1.0], ["+1", "0.0", "\N{MINUS SIGN}1"]):
        assert from_outcomes(votes(table, winners), labels=signed).y.tolist() == [1, 0.5, 0]
    for labels in (
        {"1-0": 1, "0-1": 0, "1/2-1/2": 0.5, "10": 0.25},
        {"A+": 1, "A": 0.75, "A-": 0.5, "-": 0.25, "--": 0},
    ):
        assert from_outcomes(votes(table, [*labels]), labels=labels).y.tolist() == [
            *labels.values()
        ]
    assert from_outcomes(votes(table, [1, 2], 2, 1), labels={1: 1, 2: 0}).y.tolist() == [1, 0]
    assert from_outcomes(votes(table, ["y", "x"]), labels={"y": 0.9}).y.tolist() == [0.9, 1]
    for labels in ({"Win": 1, "win": 0}, {1: 1, "1.0": 0}):
        with pytest.raises(ValueError, match="read as one label"):
            from_outcomes(votes(table, ["left"]), labels=labels)


def test_winners_as_numbers(table):
    assert from_outcomes(votes(table, [1.0, 0.5, 0.0])).y.tolist() == [1, 0.5, 0]
    assert from_outcomes(votes(table, ["1", "tie", "0.25"])).y.tolist() == [1, 0.5, 0.25]
    assert from_outcomes(votes(table, [1e-7, 0.1])).y.tolist() == [1e-7, 0.1]
    assert from_outcomes(votes(table, [True, False])).y.tolist() == [1, 0]
    assert from_outcomes(votes(table, [1, 0], 5, 1)).y.tolist() == [1, 0]
    assert from_outcomes(votes(table, [1, 0], 0, 1)).y.tolist() == [0, 1]
    for winners, labels in (([1, 0, -1], None), ([1, 0, -1], {-1: 0}), ([1, 2], None)):
        with pytest.raises(ValueError, match="Unknown labels"):
            from_outcomes(votes(table, winners), labels=labels)


def test_winners_from_scores_and_one_hot_columns(table):
    data = table(
        first=["x"] * 3,
        second=["y"] * 3,
        home=["10", "2", "0"],
        away=["9", "2", "1"],
        won_a=[1, 0, 0],
        won_b=[False, False, True],
        won_tie=[0, 1, 0],
    )
    assert from_outcomes(data, None, scores=("home", "away")).y.tolist() == [1, 0.5, 0]
    assert from_outcomes(data, None, winner=["won_a", "won_b", "won_tie"]).y.tolist() == [1, 0.5, 0]
    for winner, message in (
        (["won_a", "won_b"], "Row 1 of columns .*0 of them hold a 1"),
        (["won_a", "won_tie", "won_b"], "then any for ties"),
        (["home", "away"], "Row 0 of column 'home': 10 is not 0 or 1"),
    ):
        with pytest.raises(ValueError, match=message):
            from_outcomes(data, None, winner=winner)


def test_ballots_with_counts(table):
    lists = table(order=[["a", "b"], ["b", "c", "a"]], n=[5, 2])
    wide = table(a=[1, 3], b=[2, 1], c=[None, 2], n=[5, 2])
    long = table(
        ballot=[0, 0, 1, 1, 1], item=list("abbca"), rank=[1, 2, 1, 2, 3], n=[5, 5, 2, 2, 2]
    )
    for pairs in (
        from_rankings(lists, order="order", count="n"),
        from_rankings(wide, None, items=list("abc"), count="n"),
        from_rankings(long, ranking="ballot", count="n"),
    ):
        assert rows(pairs) == ["0:a>b", "1:b>c", "1:b>a", "1:c>a"]
        assert pairs.X["user_count"].tolist() == [5, 2, 2, 2]
        assert pairs.sample_weight.tolist() == [1, 1, 1, 1]
    precinct = from_rankings(
        table(user=[7] * 3, p=list("abb"), q=list("bac"), n=[6, 2, 0]), order=["p", "q"], count="n"
    )
    assert (precinct.X["user_count"] * precinct.sample_weight).tolist() == [6, 2, 0]
    with pytest.raises(ValueError, match="Row 1 of column 'rank': 2 differs from the count of 1"):
        from_rankings(long, ranking="ballot", count="rank")


def test_a_repeated_rank_of_zero_is_ambiguous(table):
    def ranking(*ranks):
        return from_rankings(table(user=[1] * 3, item=list("abc"), rank=list(ranks)))

    with pytest.raises(ValueError, match=r"Row 1 of column 'rank'.*not ranked"):
        ranking(1, 0, 0)
    with pytest.raises(ValueError, match=r"Row 1 of the item columns.*not ranked"):
        from_rankings(table(user=[1, 2], a=[1, 0], b=[2, 0]), items=["a", "b"])
    assert rows(ranking(2, 1, 0)) == ["1:c>b", "1:c>a", "1:b>a"]
    assert rows(ranking(-1, 0, 0)) == ["1:a>b", "1:a>c"]


def test_tables_of_win_counts(table):
    counts = np.array([[0, 3, 0], [1, 0, 2], [4, 0, 0]])
    frame = pd.DataFrame(counts, list("abc"), list("abc"))
    for pairs in (
        from_matrix(counts.tolist(), list("abc")),
        from_matrix(scipy.sparse.csr_array(counts), np.array(list("abc"))),
        from_matrix(frame),
        from_matrix(frame[["c", "a", "b"]].replace(0, np.nan)),
        from_matrix(table(a=[0, 1, 4], b=[3, 0, 0], c=[0, 2, 0])),
        from_matrix(table(team=list("abc"), c=["0", "2", "-"], a=[None, 1, 4], b=[3, 0, 0])),
    ):
        assert rows(pairs) == ["0:a>b", "0:b>a", "0:b>c", "0:c>a"]
        assert pairs.sample_weight.tolist() == [3, 1, 2, 4]
    assert rows(from_matrix(table(**{"id": [7, 8], "8": [2, 0], "7": [0, 0]}))) == ["0:7>8"]
    assert rows(from_matrix(pd.DataFrame({1: [2, 0], 0: [0, 0]}))) == ["0:0>1"]
    games = pd.Series(list("aab")), pd.Series(list("bba"))
    for bad, message in (
        (pd.crosstab(*games, margins=True), "Row 'All', column 'All': 3 is on the diagonal"),
        (frame.assign(total=1), r"only one: \['total'\]"),
        (-counts, "Row 0, column 1: -3 is not a count"),
        (counts[:2], "must be square"),
    ):
        with pytest.raises(ValueError, match=message):
            from_matrix(bad)


def test_arrow_lists_and_wide_integers():
    lists = pa.table({"user": [1, 2], "shown": [["a", "b"], ["c", "b"]], "chosen": ["b", "c"]})
    for data in (
        lists,
        lists.to_pandas(),
        lists.to_pandas(types_mapper=pd.ArrowDtype),
        {name: lists[name].combine_chunks() for name in lists.column_names},
    ):
        assert rows(from_choices(data, blanks="skip")) == ["1:b>a", "2:c>b"]
        assert rows(from_rankings(data, order="shown")) == ["1:a>b", "2:c>b"]
    for dtype in (pl.Int128, pl.UInt128):
        columns = {"user": [2**100] * 3, "item": [1, 2, 3], "rating": [1, None, 2]}
        with pytest.warns(UserWarning, match="1 rows"):
            pairs = from_ratings(
                pl.DataFrame(columns, dict.fromkeys(columns, dtype)), blanks="skip"
            )
        assert rows(pairs) == [f"{2**100}:3>1"]
