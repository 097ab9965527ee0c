import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import draw_votes, planted_utilities

from sklearn_compfact import PairwiseMatrixFactorization


def fit(X, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(X)


@pytest.fixture(scope="module")
def quirky():
    """Votes on 150 items with strong quirks, and the model of them."""
    rng = np.random.default_rng(0)
    utilities = planted_utilities(120, 150, 3, rng) + rng.normal(size=(120, 150))
    X = draw_votes(utilities, 4000, rng).repeat(3, axis=0)
    return X, fit(X)


def test_predictions_broadcast(model):
    assert isinstance(model.predict_preference(1, 2, np.int32(3)), float)
    assert isinstance(model.predict_utility(1, 2), float)
    grid = model.predict_preference([[1], [2]], range(3, 6), pd.Series([7]))
    assert grid.shape == (2, 3)
    assert grid[1, 2] == model.predict_preference(2, 5, 7)
    assert model.predict_preference([], 1, 2).shape == (0,)
    with pytest.raises(ValueError, match="broadcast"):
        model.predict_utility([1, 2], [1, 2, 3])


def test_the_public_factors_give_the_utilities(planted):
    model = PairwiseMatrixFactorization(2, solver="pgd", alpha=2, random_state=0).fit(
        planted.X, planted.y
    )
    expected = model.user_factors_ @ model.item_factors_.T + model.item_bias_
    assert_allclose(model.predict_utility(*np.ogrid[:150, :30]), expected, atol=1e-5)
    with pytest.raises(ValueError, match="variational"):
        model.predict_utility(0, 0, return_std=True)


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("n", [1, 7, 10**12])
@pytest.mark.parametrize("candidates", [None, [*range(0, 150, 3), 0, 999]])
@pytest.mark.parametrize("exclude", [None, {3, 6, 999}, {5: [0, 9, 12], -1: [30], 400: [1]}])
def test_recommend_matches_a_full_sort(quirky, exclude_seen, n, candidates, exclude):
    X, model = quirky
    users, expected = [5, -1, *range(40, 80), 5], []
    for user in users:
        items = set(range(150)) & set(candidates or range(150))
        items -= set(exclude.get(user, ())) if isinstance(exclude, dict) else exclude or set()
        items = np.array(
            sorted(items - set(X[X[:, 0] == user, 1:].ravel() if exclude_seen else ()))
        )
        utilities = model.predict_utility(user, items)
        expected += [(user, items[k], utilities[k]) for k in np.argsort(-utilities)[:n]]
    result = model.recommend(
        users, n, exclude_seen=exclude_seen, exclude=exclude, candidates=candidates
    )
    assert list(result) == ["user", "item", "score"]
    assert_allclose(np.column_stack(list(result.values())), expected, atol=1e-5)


def test_six_items_with_two_excluded():
    model = fit([("u", "a", "b"), *(("v", *pair) for pair in ("bc", "cd", "de", "ef"))])
    assert model.recommend("u", 3)["item"].tolist() == ["c", "d", "e"]
    assert model.recommend("u", 10)["user"].tolist() == ["u"] * 4
    assert len(model.recommend("v", 10, exclude_seen=False, exclude=["a", "f"])["item"]) == 4
    assert len(model.recommend("v", exclude="a")["item"]) == 0
    assert len(model.recommend([])["item"]) == len(model.recommend("u", candidates=[])["item"]) == 0


def test_similar_items_match_cosines(quirky):
    model = quirky[1]
    unit = model.item_factors_ / np.linalg.norm(model.item_factors_, axis=1, keepdims=True)
    result = model.similar_items([9, 4], n=500)
    assert_array_equal(result["query"], np.repeat([9, 4], 149))
    assert not (result["item"] == result["query"]).any()
    assert_allclose(
        result["score"], (unit[result["query"]] * unit[result["item"]]).sum(1), atol=1e-6
    )
    assert (np.diff(result["score"].reshape(2, -1)) <= 0).all()
    with pytest.raises(ValueError, match="999 was not seen"):
        model.similar_items(999)


def test_without_tastes_similar_items_have_close_scores(planted):
    model = PairwiseMatrixFactorization(0).fit(planted.X, planted.y)
    order = np.argsort(model.item_bias_)
    assert_array_equal(model.similar_items(order[0], 3)["item"], order[1:4])
