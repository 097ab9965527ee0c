"""Tables that could be read two ways are read rightly, or refused with the cause."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import convert, inspection, metrics
from sklearn_compfact._features.read import read_features

SCORES, ITEMS = np.linspace(1.5, -1.5, 8), list("abcdefgh")
ORDER = (-SCORES - np.random.default_rng(0).gumbel(size=(1500, 8))).argsort()
RANKS = ORDER.argsort() + 1


def wide(ranks, **options):
    return convert.from_rankings(pd.DataFrame(ranks, columns=ITEMS), None, items=ITEMS, **options)


@pytest.mark.parametrize("tiers", [[1, *[2] * 7], [1, 2, *[3] * 6], [1, 2, 2, 2, *[5] * 4]])
def test_ties_in_a_ranking_keep_the_scale(tiers):
    board = inspection.leaderboard(Model(), *wide(np.take(tiers, RANKS - 1))[:3])
    assert np.polyfit(SCORES, board["score"], 1)[0] == pytest.approx(1, abs=0.1)


def test_each_form_of_a_top_two_gives_the_same_rows():
    top = np.array(ITEMS)[ORDER[:, :2]]
    long = {"user": np.arange(1500).repeat(2), "item": top.ravel(), "rank": [1, 2] * 1500}
    by_place, last = pd.DataFrame(top, columns=["p", "q"]), {"unranked": "last"}
    expected = wide(RANKS.clip(max=3)).X[["user", "first", "second"]].tolist()
    for pairs in (
        wide(np.where(RANKS > 2, np.nan, RANKS), **last),
        convert.from_rankings(by_place, None, order=["p", "q"], **last),
        convert.from_rankings(long, **last),
        convert.from_rankings(dict(enumerate(top.tolist())), catalogue=ITEMS, **last),
    ):
        assert pairs.X[["user", "first", "second"]].tolist() == expected


def test_a_catalogue_names_what_was_on_offer():
    X = convert.from_rankings({1: ["a"], 2: ["z"]}, unranked="last", catalogue={"a", "b"}).X
    assert X[["first", "second"]].tolist() == [("a", "b"), ("z", "a"), ("z", "b")]
    with pytest.raises(ValueError, match="catalogue needs"):
        convert.from_rankings({1: ["a", "b"]}, catalogue=ITEMS)
    with pytest.raises(ValueError, match="past the limit"):
        convert.from_rankings({1: [1]}, unranked="last", catalogue=range(5000))


@pytest.mark.parametrize("code", [-99, -9, -1, 0, 99, 999])
@pytest.mark.parametrize("n_unanswered", [1, 5])
def test_a_code_for_no_answer_is_no_rank(code, n_unanswered):
    ranks = np.where(8 - n_unanswered < RANKS, code, RANKS)
    ranks[0] = RANKS[0]
    with pytest.raises(ValueError, match=f"Row 1 of the item columns: the rank {code} .*blank"):
        wide(ranks)


def test_a_code_for_no_answer_is_no_rating():
    table = {"user": [1] * 30, "item": range(30), "rating": [1, 2, 3, 4, 5] * 5 + [-9, 3, 3, 3, 3]}
    with pytest.raises(ValueError, match="Row 25 of column 'rating': the rating -9 looks like"):
        convert.from_ratings(table)
    for scale in (np.arange(70, 100), np.arange(-9, 21)):
        assert len(convert.from_ratings(table | {"rating": scale}).X) == 435
    for ranks in (RANKS - 1, -RANKS, RANKS / 3 - 1):
        assert len(wide(ranks).X) == 1500 * 28


def study(size, n_tasks=6000, levels=2, seed=0):
    """Offers whose two attributes are worth 1 and -0.5, and the chance of each."""
    rng = np.random.default_rng(seed)
    task, values = np.arange(n_tasks).repeat(size), rng.integers(levels, size=(n_tasks * size, 2))
    utility = (values @ [1, -0.5]).reshape(-1, size)
    chosen = (utility + rng.gumbel(size=utility.shape)).argmax(axis=1)[:, None] == np.arange(size)
    columns = {"user": task // 10, "task": task, "a": values[:, 0], "b": values[:, 1]}
    return pd.DataFrame(columns | {"chosen": chosen.ravel()}), softmax(utility, axis=1).ravel()


UNBRANDED = {"shown": None, "occasion": "task", "covariates": ["a", "b"]}


@pytest.mark.parametrize("size", [2, 3, 6])
@pytest.mark.parametrize("binary", [False, True])
def test_equal_offers_give_the_conditional_logit(size, binary):
    offers, _ = study(size)
    values, chosen = offers[["a", "b"]].to_numpy().reshape(-1, size, 2), offers["chosen"].to_numpy()
    exact = np.zeros(2)
    for _ in range(8):
        p = softmax(values @ exact, axis=1)
        centred = (values - (p[..., None] * values).sum(axis=1, keepdims=True)).reshape(-1, 2)
        exact += np.linalg.solve(centred.T * p.ravel() @ centred, centred[chosen].sum(axis=0))
    X, y, _, _ = convert.from_choices(offers, binary=binary, random_state=0, **UNBRANDED)
    assert_allclose(Model(0, random_state=0).fit(X, y).coef_, exact, atol=0.005)


def test_a_user_who_saw_only_equal_offers_is_a_stranger():
    offers = study(3, 300)[0]
    offers.loc[offers["user"] == 0, ["a", "b"]] = 1
    X = convert.from_choices(offers, **UNBRANDED).X
    model = Model(random_state=0).fit(X)
    assert_allclose(model.user_coef_[0], model.coef_, atol=1e-4)
    assert_allclose(model.fold_in(X[X["user"] == 0]).user_coef_[0], model.coef_, atol=1e-4)


def test_a_listed_none_is_not_a_free_offer():
    offers = study(3, 20, levels=5)[0]
    offers[["a", "b"]] += 1.0
    offers.loc[2::3, ["a", "b"]] = 0
    for options in (UNBRANDED | {"none": -1}, UNBRANDED | {"shown": "brand", "none": "none"}):
        with pytest.raises(ValueError, match=r"Row 2 of .*every occasion has one such offer"):
            convert.from_choices(offers.assign(brand=["x", "y", "neither"] * 20), **options)
    unlisted = convert.from_choices(offers.drop(offers.index[2::3]), none=-1, **UNBRANDED).X
    blank = convert.from_choices(offers.replace({"a": 0, "b": 0}, np.nan), none=-1, **UNBRANDED).X
    fields = ["user", "first", "second", "delta_a", "delta_b"]
    assert sorted(blank[fields].tolist()) == sorted(unlisted[fields].tolist())


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([(1, ["a"], "no"), (2, ["a"], None)], {}),
        ([(1, ["a", "no"], "no"), (2, ["a", "no"], " ")], {}),
        (
            {"user": [1, 1, 2, 2], "shown": ["a", "no"] * 2, "chosen": [0, 1, 0, 0]},
            {"occasion": "user"},
        ),
        ({"user": [1, 1, 2], "shown": ["a", "no", "a"], "chosen": [0, 1, 0]}, {"occasion": "user"}),
    ],
)
def test_an_unanswered_task_is_no_choice_of_none(data, options):
    with pytest.warns(UserWarning, match="Left out 2 entries"):
        X = convert.from_choices(data, none="no", **options).X
    assert X[["user", "first", "second"]].tolist() == [(1, "no", "a")]


@pytest.mark.parametrize("sides", [("response_0", "response_1"), (0, 1), ("M0 name", "M1 name")])
@pytest.mark.parametrize("winners", [[0, 1], ["0", "tie"], [1.0, 1.0]])
def test_a_winner_of_0_or_1_beside_columns_so_numbered(sides, winners):
    votes = {sides[0]: ["x", "x"], sides[1]: ["y", "y"], "winner": winners}
    with pytest.raises(ValueError, match=r"Row 0 of column 'winner'.*either side.*labels="):
        convert.from_outcomes(votes, None, *sides)
    y = convert.from_outcomes(votes, None, *sides, labels={0: 1, 1: 0}).y
    assert y[0] == 1 - float(winners[0])


def test_a_point_that_may_mark_thousands():
    def lengths(*cells):
        votes = {"first": ["x"] * 3, "second": ["y"] * 3, "winner": ["x"] * 3, "n": cells}
        return convert.from_outcomes(votes, None, covariates=["n"]).X["delta_n"].tolist()

    with pytest.raises(ValueError, match=r"Row 1 of column 'n': the point in '1\.585' may mark"):
        lengths("79", "1.585", "640")
    assert lengths("79", "1.585", "0.5") == [79, 1.585, 0.5]
    assert lengths("1", "1.585", "2.125") == [1, 1.585, 2.125]


def test_other_numbers_in_the_names_of_sides_are_no_obstacle():
    votes = {"item1": ["x", "x"], "item2": ["y", "y"], "winner": [0, 1]}
    assert convert.from_outcomes(votes, None, "item1", "item2").y.tolist() == [0, 1]


@pytest.mark.parametrize(
    "form", [lambda table: table, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_string_views_with_blanks_to_skip(form):
    columns = {"user": ["u", None, "v"], "first": list("abc"), "second": list("bca")}
    table = pa.table({name: pa.array(cells, pa.string_view()) for name, cells in columns.items()})
    table = form(table.append_column("winner", pa.array(["left"] * 3, pa.string_view())))
    with pytest.warns(UserWarning, match="Left out 1 rows"):
        X = convert.from_outcomes(table, blanks="skip").X
    assert X.tolist() == [["u", "a", "b"], ["v", "c", "a"]]


@pytest.mark.parametrize("index", ["named", "unnamed", "text"])
def test_ids_in_a_frames_index_are_not_passed_over(planted, index):
    table = pd.DataFrame({"shelf": np.arange(30)[::-1] + 5 * (index == "unnamed"), "price": 1.0})
    table, X = table.rename_axis("item" if index != "unnamed" else None), planted.X
    if index == "text":
        table.index, X = table.index.astype(str), X.astype(str)
    model = Model(0, item_features=table)
    with pytest.raises(ValueError, match=r"first column, 'shelf', but its index.*reset_index"):
        model.fit(X)
    assert model.set_params(item_features=table.reset_index()).fit(X).n_iter_


def test_an_index_beside_a_column_of_ids_is_no_obstacle(planted):
    table = pd.DataFrame({"item": np.arange(30)[::-1], "price": np.arange(30.0)})
    for form in (table, table.set_index("item", drop=False), table.set_axis(range(20, 50))):
        assert Model(0, item_features=form).fit(planted.X).n_iter_


@pytest.mark.parametrize("form", [lambda table: table, pl.from_arrow, pa.Table.to_pandas])
def test_blanks_in_categories_and_integer_tags(form):
    brand = pa.array(["x", None, "y"]).dictionary_encode()
    table = form(pa.table({"id": [1, 2, 3], "brand": brand, "tags": [[1, None], [2], [1, 2]]}))
    columns = read_features(table, "features").columns
    assert columns == {"brand": [["x"], [], ["y"]], "tags": [["1"], ["2"], ["1", "2"]]}


def test_whole_floats_of_one_length_with_a_blank_are_ambiguous():
    table = pa.table({"id": [1, 2], "tags": [[1, 2], [2, None]]})
    assert read_features(table, "features").columns["tags"] == [["1", "2"], ["2"]]
    with pytest.raises(
        ValueError, match=r"Row 1 of features, column 'tags'.*could be integer tags"
    ):
        read_features(table.to_pandas(), "features")


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_durations_are_seconds(form):
    table = form({"id": [1, 2, 3], "length": [timedelta(minutes=2), None, timedelta(days=1)]})
    assert_array_equal(read_features(table, "features").columns["length"], [120, np.nan, 86400])


def test_shares_refuse_an_item_that_the_model_does_not_know():
    model = Model(random_state=0).fit(20 * [(0, "health", "tax"), (1, "tax", "crime")])
    with pytest.raises(ValueError, match="Row 1 of column 'shown': 'helth' was not seen"):
        inspection.choice_shares(model, {"shown": ["tax", "helth"]})


@pytest.mark.parametrize("whole_answers", [False, True])
def test_choices_with_sampled_losers_are_scored_as_they_were_fitted(whole_answers):
    rng = np.random.default_rng(0)
    clicks = {"user": rng.integers(200, size=2000), "item": rng.zipf(1.3, 2000) % 40}
    X, _, _, click = convert.from_interactions(clicks, n_negatives=3, popularity=1, random_state=0)
    marked = pd.DataFrame(X).assign(answer=click) if whole_answers else pd.DataFrame(X)
    plain = marked.drop(columns="sampled")
    model = Model(0, sampled_losers=True).fit(plain)
    stated = metrics.choice_log_loss(model, plain)
    model.set_params(sampled_losers="auto")
    assert stated == metrics.choice_log_loss(model, marked) < metrics.choice_log_loss(model, plain)
    # Losers are as popular as winners, so there is next to nothing to learn.
    assert stated == pytest.approx(np.log(4 if whole_answers else 2), rel=0.35)
