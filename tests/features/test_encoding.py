"""From tables and matrices of features to the matrix that the solver reads."""

import io
import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_compfact._features.encode import FeatureEncoder
from sklearn_compfact._limits import MAX_FEATURES
from sklearn_compfact._persistence.saved_features import (
    encoder_from_state,
    encoder_to_state,
    features_from_state,
    features_to_state,
)
from sklearn_compfact._tables.vocabulary import Vocabulary

FILMS = {
    "film": [30, 10, 40, 20],
    "genres": [["War", "Comedy", "War"], [" Comedy"], None, []],
    "year": [1990, 2000, None, 2010],
    "colour": [True, False, True, None],
    "studio": ["b", "a", None, "b"],
    "plot": [[0.5, 1.0], [1.5, 1.0], [2.5, 1.0], None],
    "shown": [date(2020, 1, 3), date(2020, 1, 1), None, date(2020, 1, 2)],
}
NAMES = ["year", "colour", "plot0", "plot1", "shown"]
NAMES += ["genres=Comedy", "genres=War", "studio=a", "studio=b"]
Z = np.sqrt(1.5)
ENCODED = [
    [0, 0, 0, 0, -Z, 1, 0, 1, 0],
    [Z, 2 / 3, 0, 0, 0, 0, 0, 0, 1],
    [-Z, 1, -Z, 0, Z, 1, 1, 0, 1],
    [0, 1, Z, 0, 0, 0, 0, 0, 0],
]
FORMS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "typed": lambda columns: pd.DataFrame(columns).astype({"studio": "category", "shown": "M8[s]"}),
    "from arrow": lambda columns: pa.table(columns).to_pandas(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars categories": lambda columns: pl.DataFrame(columns).cast({"studio": pl.Categorical}),
    "pyarrow": pa.table,
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
}


def fit(features, known=(10,)):
    return FeatureEncoder.fit(features, "item_features", Vocabulary(np.array(known)))


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def tag_counts():
    counts = np.random.default_rng(0).poisson(0.03, (300, 80)).astype(float)
    counts[:, 0], counts[:, 1], counts[5, 2] = 0, 7, np.nan
    return np.arange(300)[::-1], scipy.sparse.coo_matrix(counts)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_kind_of_table_gives_one_matrix(form):
    encoder, ids, matrix = fit(form(FILMS))
    assert ids.ids.tolist() == [10, 20, 30, 40]
    assert encoder.names == NAMES
    assert encoder.source_names == list(FILMS)[1:]
    assert encoder.sources.tolist() == [1, 2, 4, 4, 5, 0, 0, 3, 3]
    assert (matrix.dtype, matrix.flags.c_contiguous) == (np.float32, True)
    assert_allclose(matrix, ENCODED, atol=1e-6)
    for row, film in enumerate(FILMS["film"]):  # A single row has columns that are all blank.
        one = form({name: column[row : row + 1] for name, column in FILMS.items()})
        assert_array_equal(encoder.transform(one, "features")[1], matrix[ids.ids == film])


def test_rows_without_names():
    rows = [["b", 1.0, "p"], ["a", 2.0, "q"]]
    encoder, ids, matrix = fit(rows, np.array(["a"], dtype=object))
    assert (encoder.names, ids.ids.tolist()) == (["x0", "x1=p", "x1=q"], ["a", "b"])
    assert_array_equal(matrix, [[1, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e9), (50, -3)])
def test_units_and_offsets_do_not_matter(unit, offset):
    rng = np.random.default_rng(0)
    values, ids = rng.gamma(2, size=(3000, 50)), rng.permutation(3000)
    values[rng.random(values.shape) < 1e-4] = np.nan
    values[:, 0], values[:, 1], values[:, 2] = rng.random(3000) < 0.1, 0.1, np.nan
    truth = np.zeros_like(values)
    truth[:, 0], rest = values[:, 0], values[:, 3:]
    truth[:, 3:] = np.nan_to_num((rest - np.nanmean(rest, axis=0)) / np.nanstd(rest, axis=0))
    encoder, _, matrix = fit((ids, values * unit + offset))
    assert_allclose(matrix[ids], truth, atol=1e-5)
    assert (encoder.names[17], encoder.source_names) == ("x17", ["x"])


def test_a_sparse_matrix_is_the_dense_one_but_for_centring():
    ids, counts = tag_counts()
    (encoder, _, matrix), (_, _, full) = fit((ids, counts)), fit((ids, counts.toarray()))
    assert isinstance(matrix, scipy.sparse.csr_array)
    assert matrix.dtype == np.float32
    assert_allclose(dense(matrix) - matrix.mean(axis=0), full - full.mean(axis=0), atol=1e-5)
    assert_array_equal(dense(encoder.transform((ids, counts.toarray()), "f")[1]), dense(matrix))
    assert isinstance(fit((ids, counts.tocsr()[:, :10]))[2], np.ndarray)


def test_many_tags_give_a_sparse_matrix():
    encoder, _, matrix = fit({"id": range(200), "tags": [[k, k + 1] for k in range(200)]})
    assert isinstance(matrix, scipy.sparse.csr_array)
    assert matrix.dtype == np.float32
    assert {encoder.names[k] for k in matrix[[9]].indices} == {"tags=9", "tags=10"}


def test_categories_may_be_integers_and_unseen_ones_are_ignored():
    encoder, _, _ = fit(pd.DataFrame({"id": [10, 11, 12], "zip": pd.Categorical([7, None, 9])}))
    _, matrix = encoder.transform({"id": [1, 2, 3], "zip": [9, 8, 7.0]}, "features")
    assert encoder.names == ["zip=7", "zip=9"]
    assert_array_equal(matrix, [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    "features",
    [
        pd.DataFrame(FILMS),
        pd.DataFrame({"film": [10, 2**70], "id": pd.Categorical([7, 9]), "none": None}),
        tag_counts(),
        (pd.Index([11, 10, 12]), [[1, 2], [3, None], [4, 5]]),
    ],
)
def test_features_and_encoders_are_saved_without_pickle(features):
    encoder, ids, matrix = fit(features)
    header, arrays = features_to_state(features, "item_features")
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    header, state = json.loads(json.dumps([header, encoder_to_state(encoder)], allow_nan=False))
    loaded = features_from_state(header, np.load(io.BytesIO(file.getvalue())))
    assert encoder_to_state(fit(loaded)[0]) == state
    for again in (fit(loaded)[1:], encoder_from_state(state).transform(features, "f")):
        assert_array_equal(again[0].ids, ids.ids)
        assert_array_equal(dense(again[1]), dense(matrix))
    assert features_from_state(*features_to_state(None)) is None


INFINITE = np.array([[0, 1], [2, -np.inf]])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"id": [10, 11, 10], "a": [1, 2, 3]}, "Row 2 of item_features.*10 is also in row 0"),
        ({"id": [10, None], "a": [1, 2]}, "Row 1 of item_features.*the id is missing"),
        ({"id": ["10"], "a": [1]}, "Row 0 of item_features.*'10' is a string"),
        ({"id": [1, 2], "a": [1, 2]}, "item_features has none of the ids in X"),
        ({"id": [10, 11], "a": [1, np.inf]}, "Row 1 of item_features, column 'a'.*infinite"),
        (([10, 11], INFINITE), "Row 1 of the matrix of item_features, position 1.*infinite"),
        (([10, 11], scipy.sparse.csc_array(INFINITE)), "Row 1 of .*position 1.*infinite"),
        ({"id": [10, 11], "a": [1995, "n/a"]}, "Row 1 of .*'a': 'n/a' is not a number"),
        ({"id": [10, 11], "a": [[0.5], [0.5, 1]]}, "Row 1 of .*'a'.*one length"),
        ({"id": [10, 11], "a": ["p", {"q": 1}]}, "Row 1 of .*'a'.*a list of tags"),
        ({"id": [10, 11], "a": [1]}, "differ in length: {'id': 2, 'a': 1}"),
        (([10, 11], np.eye(3)), "one row for each of the 2 ids"),
        ({"id": [10]}, "at least one feature"),
        ({"id": [], "a": []}, "is empty"),
        (pd.DataFrame([[10, 1, 2]], columns=["id", "a", "a"]), "two columns named 'a'"),
        (scipy.sparse.eye_array(3), r"or a tuple \(ids, matrix\)"),
        (([10], scipy.sparse.csr_array((1, MAX_FEATURES + 1))), "past the limit of 100,000"),
        ({"id": [10], "a": [list(range(MAX_FEATURES + 1))]}, "from column 'a'.*past the limit"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(features)


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        (FILMS, {"film": [1], "year": [1], "age": [1]}, r"Missing: \['genres'.*New: \['age'\]"),
        (FILMS, FILMS | {"year": ["a"] * 4}, "Row 0 of features, column 'year'.*not a number"),
        (FILMS, FILMS | {"year": [1, 1e300, 1, 1]}, "Row 1 of features: 'year' is over"),
        (FILMS, FILMS | {"plot": [[0.5]] * 4}, "'plot', has 1 numbers for each id, but had 2"),
        (FILMS, ([1], [[1]]), "must be a table"),
        (tag_counts(), FILMS, r"must be a tuple \(ids, matrix\)"),
        (tag_counts(), ([1], [[1, 2]]), "has 2 numbers for each id, but had 80"),
    ],
)
def test_later_features_must_match_those_at_fit(fitted, later, message):
    with pytest.raises(ValueError, match=message):
        fit(fitted)[0].transform(later, "features")
