import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.datasets import make_comparisons

pytestmark = pytest.mark.filterwarnings("ignore:The items fall")
X, Y = make_comparisons(12, 9, 1, 300, random_state=0)
NAMES = np.array([f"é{k:03}" for k in range(12)], dtype=object)
GOOD = [(1, "a", "b"), (2, "b", "c")]


def fit(*args, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(*args)


def read_only(array):
    array.flags.writeable = False
    return array


FORMS = {
    "tuples": lambda: list(map(tuple, X.tolist())),
    "array rows": lambda: list(X),
    "fortran": lambda: np.asfortranarray(X),
    "read-only": lambda: read_only(X.copy()),
    "uint8": lambda: X.astype(np.uint8),
    "big-endian": lambda: X.astype(">i8"),
    "whole floats": lambda: X.astype(float),
    "sparse ids": lambda: X * 10**12 - 5,
    "uint64": lambda: X.astype(np.uint64) + np.uint64(2**63),
    "huge": lambda: X.astype(object) * 10**30,
    "objects": lambda: NAMES[X],
    "fixed strings": lambda: NAMES[X].astype(str),
    "variable strings": lambda: NAMES[X].astype(np.dtypes.StringDType()),
    "mixed tuples": lambda: [(u, NAMES[i], NAMES[j]) for u, i, j in X],
    "pandas": lambda: pd.DataFrame(X, index=np.arange(len(X))[::-1], columns=["u", "i", "i"]),
    "pandas nullable": lambda: pd.DataFrame(X).astype("Int64"),
    "pandas strings": lambda: pd.DataFrame(NAMES[X]).astype("string"),
    "pandas objects": lambda: pd.DataFrame(NAMES[X], dtype=object),
    "pandas integer categories": lambda: pd.DataFrame(X).astype("category"),
    "pandas clashing categories": lambda: pd.DataFrame(
        {k: pd.Categorical(NAMES[X[:, k]], np.roll(NAMES, k)) for k in range(3)}
    ),
    "polars": lambda: pl.DataFrame(X),
    "polars strings": lambda: pl.DataFrame(NAMES[X].astype(str)),
    "polars categories": lambda: pl.DataFrame(NAMES[X].astype(str)).cast(pl.Categorical),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(form):
    rows = FORMS[form]()
    assert_array_equal(fit(rows, Y).predict_proba(rows), fit(X, Y).predict_proba(X))


@pytest.mark.parametrize(
    "y", [Y.astype(bool), Y.tolist(), pd.Series(Y, dtype="boolean"), pl.Series(Y), Y[:, None]]
)
def test_every_form_of_outcomes(y):
    assert_array_equal(fit(X, y).item_bias_, fit(X, Y).item_bias_)


@pytest.mark.parametrize(
    "ids",
    [["007", "7", "nan"], ["a", "a\0", "a "], [2**53, 2**53 + 1, 2**64], [-(2**63), 0, 2**63 - 1]],
)
@pytest.mark.parametrize("wrap", [list, lambda rows: pd.DataFrame(rows, dtype=object)])
def test_ids_come_back_as_they_went_in(ids, wrap):
    model = fit(wrap(20 * [(1.0, ids[0], ids[1]), (2.0, ids[1], ids[2])]))
    assert model.items_.tolist() == ids
    assert model.users_.tolist() == [1, 2]
    assert model.recommend(1)["item"].tolist() == ids[2:]
    assert model.predict_preference(1, ids[0], ids[1]) > 0.8


def test_a_float_column_does_not_round_the_others():
    frame = pd.DataFrame({"u": [1.0], "i": [2**53], "j": [2**53 + 1]})
    assert fit(frame).items_.tolist() == [2**53, 2**53 + 1]


@pytest.mark.parametrize("n_good", [1, 50])
@pytest.mark.parametrize("wrap", [list, lambda rows: np.array(rows, dtype=object), pd.DataFrame])
@pytest.mark.parametrize(
    ("row", "column", "why"),
    [
        ((None, "a", "b"), 0, "missing"),
        ((1, float("nan"), "b"), 1, "missing"),
        ((1, "a", pd.NA), 2, "missing"),
        ((1, "a", " "), 2, "missing"),
        ((True, "a", "b"), 0, "bool"),
        ((1.5, "a", "b"), 0, "whole"),
        ((2.0**53, "a", "b"), 0, "exact"),
        ((float("inf"), "a", "b"), 0, "whole"),
        (("1", "a", "b"), 0, "is a string"),
        ((1, "a", 5), 2, "is an integer"),
        ((1, b"a", "b"), 1, "bytes"),
        ((1, {"a"}, "b"), 1, "set"),
    ],
)
def test_a_bad_id_is_named_with_its_place(n_good, wrap, row, column, why):
    with pytest.raises(
        (TypeError, ValueError), match=rf"Row {2 * n_good} of X, column {column} .*{why}"
    ):
        fit(wrap([*GOOD * n_good, row, row]))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (([],), "empty"),
        ((np.zeros((0, 3)),), "empty"),
        ((np.zeros((4, 2)),), r"3 columns.*\(4, 2\)"),
        ((np.zeros(3),), "3 columns"),
        (([(1, 2, 3), (1, 2)],), "row 1 is"),
        ((["abc"],), "row 0 is"),
        ((None,), "NoneType"),
        ((scipy.sparse.eye(3),), "from_interactions"),
        ((np.ma.masked_equal(X, X[0, 1]),), "missing"),
        ((pl.DataFrame({"u": [1, None], "i": [1, 2], "j": [2, 1]}),), "Row 1 of X, column 0"),
        ((pl.DataFrame({"u": [1, 1], "i": ["a", None], "j": ["b", "a"]}),), "Row 1 of X, column 1"),
        (([(1, "a", 2)],), "column 2 .*integer.*column 1"),
        ((GOOD, [1, 2]), "Row 1 of y"),
        ((GOOD, [1, np.nan]), "Row 1 of y"),
        ((GOOD, [1, None]), "Row 1 of y"),
        ((GOOD, ["left", "right"]), "Row 0 of y.*from_outcomes"),
        ((GOOD, [1]), "each of the 2 rows"),
        ((GOOD, None, [1, -1]), "Row 1 of sample_weight"),
        ((GOOD, None, [np.inf, 1]), "Row 0 of sample_weight"),
        ((GOOD, None, [1, 1e13]), "at most 1e"),
        ((GOOD, None, [0, 0]), "no evidence"),
        (([(1, "a", "a")],), "no evidence"),
        ((np.broadcast_to(np.arange(3), (10**9 + 1, 3)),), "past the limit"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_the_earlier_fit(model, planted, args, message):
    before = model.predict_proba(planted.X_test)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(*args)
    assert_array_equal(model.predict_proba(planted.X_test), before)


def test_ids_of_another_type_than_at_fit_are_refused():
    model = fit(GOOD, warm_start=True)
    for call in (model.predict, model.fold_in, model.fit):
        with pytest.raises(TypeError, match=r"Row 0 of X, column 0 .*'1' is a string"):
            call([("1", "a", "b")])
        with pytest.raises(TypeError, match=r"Row 0 of X, column 1 .*1 is an integer"):
            call(np.array([(1, 1, 2)]))
    with pytest.raises(TypeError, match="'1' is a string"):
        model.predict_preference("1", "a", "b")
    with pytest.raises(TypeError, match="bool"):
        model.recommend(True)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_components": -1}, "n_components"),
        ({"n_components": 2.5}, "n_components"),
        ({"n_components": 10**9}, "limit of 512"),
        ({"n_components": 0, "fit_item_bias": False}, "nothing to fit"),
        ({"solver": "sgd"}, "solver"),
        ({"link": None}, "link"),
        ({"alpha": 1.0}, "alpha has no effect"),
        ({"solver": "lbfgs", "alpha": -1}, "alpha"),
        ({"solver": "lbfgs", "learning_rate": 1.0}, "learning_rate has no effect"),
        ({"balance": 1.0}, "balance has no effect"),
        ({"incoherence": 2}, "incoherence has no effect"),
        ({"project": False}, "project has no effect"),
        ({"solver": "pgd", "project": False, "incoherence": 2}, "incoherence has no effect"),
        ({"init": "zeros"}, "init"),
        ({"init": (np.ones((2, 10)), np.ones((2, 10)))}, r"V0 must have shape \(3, 10\)"),
        ({"init": (np.full((2, 10), np.nan), np.ones((3, 10)))}, "U0 must be finite"),
        ({"dtype": int}, "dtype"),
        ({"max_iter": 0}, "max_iter"),
        ({"tol": np.nan}, "tol"),
        ({"n_threads": 0}, "n_threads"),
        ({"fit_item_bias": "no"}, "fit_item_bias"),
        ({"handle_unknown": "ignore"}, "handle_unknown"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        fit(GOOD, **params)
