"""The keys of format 3, spelt out. Files outlast releases, so a key never changes."""

import json

import numpy as np
import pytest
import scipy.sparse
from data import write_format_2
from sklearn.base import clone

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import PairwiseMatrixFactorizationCV, convert, save
from sklearn_compfact.model_selection import UserStratifiedKFold

# The arrays of every file, with the type that they have in a model of single precision.
ARRAYS = {
    "mean": "float32",
    "variance": "float32",
    "item_prior": "float32",
    "typical_user": "float32",
    "taste_prior": "float32",
    "quirk_variance": "float64",
    "coefficient_factor": "float64",
    "user_mean": "float32",
    "user_variance": "float32",
    "user_prior_offset": "float32",
    "user_weight": "float64",
    "user_tallies": "float64",
    "user_level": "float64",
    "user_n_people": "float64",
    "cells_start": "int64",
    "cells_member": "uint32",
    "cells_shown": "bool",
    "cells_quirk": "float32",
    "cells_precision": "float32",
    "cells_fit_variance": "float32",
    "history_start": "int64",
    "history_pairs": "uint32",
    "history_mass": "float32",
    "history_delta": "float32",
    "history_size": "int32",
    "history_share": "float32",
    "covariance_start": "int64",
    "covariance_values": "float32",
}
ITEM_REGRESSION = {
    "item_regression_centre",
    "item_regression_coefficients",
    "item_regression_variance",
    "item_regression_spread",
}
USER_REGRESSION = {
    "user_regression_centre",
    "user_regression_coefficients",
    "user_regression_variance",
    "user_regression_spread",
}
HEADER = {
    *("format", "version", "estimator", "parameters", "record", "population", "encoders"),
    *("columns", "keep_seen", "zeros"),
}
POPULATION = {
    *("covariates", "rank_rows", "link", "sharpening", "repeat_dispersion", "repeat_correlation"),
    *("trend_variance", "weight_sums", "bayesian", "item_bias", "personal"),
}
PARAMETERS = {
    *("n_components", "solver", "link", "alpha", "fit_item_bias", "fit_position_bias"),
    *("item_features", "user_features", "learning_rate", "balance", "incoherence", "project"),
    *("init", "handle_unknown", "sampled_losers", "max_iter", "tol", "dtype", "n_threads"),
    *("random_state", "verbose"),
}


@pytest.fixture
def written(tmp_path):
    """A model's header, and the type of each array, be it stored or only noted as zeros."""

    def read(model):
        save(model, tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as file:
            header = json.loads(file["header"].tobytes())
            types = {name: file[name].dtype.name for name in file if name != "header"}
        return header, types | header["zeros"]

    return read


@pytest.fixture(scope="module")
def full():
    """A model with covariates, choices and features, whose items alone have names for ids."""
    return write_format_2.fitted()


def test_the_keys_of_a_plain_model(written, model):
    header, arrays = written(model)
    assert arrays == ARRAYS | {"users": "int64", "items": "int64"}
    assert set(header) == HEADER
    assert (header["format"], header["version"]) == ("sklearn_compfact", 3)
    assert header["estimator"] == "PairwiseMatrixFactorization"
    assert set(header["parameters"]) == PARAMETERS | {"warm_start"}
    assert set(header["record"]) == {"losses", "converged", "alpha", "trouble"}
    assert set(header["population"]) == POPULATION
    assert set(header["population"]["covariates"]) == {"names", "own_transform", "position"}
    assert set(header["columns"]) == {"names", "framed"}


def test_the_keys_of_features_and_of_ids_that_are_text(written, full):
    header, arrays = written(full)
    given = {"item_features_0", "user_features_ids", "user_features_0"}
    assert set(arrays) == {*ARRAYS, "users", *ITEM_REGRESSION, *USER_REGRESSION, *given}
    assert set(header) == HEADER | {"items"}
    assert header["parameters"]["user_features"] == {
        "ids": "user_features_ids",
        "columns": {"x": "user_features_0"},
        "is_matrix": True,
    }
    of_items, of_users = header["encoders"]
    assert set(of_items) == set(of_users) == {"sources", "scaling", "from_matrix", "sparse"}
    assert set(of_items["scaling"]) == {"mean", "offset", "factor"}
    assert of_items["sources"] == [
        {"name": "size", "shape": [], "labels": None},
        {"name": "tags", "shape": [], "labels": ["big", "odd"]},
    ]


def test_the_keys_of_sampled_losers_and_sparse_features(written):
    clicks = np.random.default_rng(0).integers(20, size=(100, 2))
    tags = scipy.sparse.random_array((20, 3), density=0.5, rng=0)
    model = Model(1, item_features=(range(20), tags), random_state=0)
    header, arrays = written(model.fit(convert.from_interactions(clicks, random_state=0).X))
    parts = ["item_features_0_data", "item_features_0_indices", "item_features_0_indptr"]
    assert set(arrays) == {
        *(*ARRAYS, "users", "items", "sampling_offset", "offset_coefficients"),
        *(*ITEM_REGRESSION, "item_features_ids", *parts),
    }
    columns = header["parameters"]["item_features"]["columns"]
    assert columns == {"x": {"csr": parts, "shape": [20, 3]}}


def test_the_keys_of_the_cv_estimator(written, planted):
    search = PairwiseMatrixFactorizationCV([0], cv=UserStratifiedKFold(2, random_state=0))
    header, _ = written(search.fit(planted.X, planted.y))
    assert header["estimator"] == "PairwiseMatrixFactorizationCV"
    assert set(header) == HEADER | {"n_components", "cv_results"}
    assert set(header["parameters"]) == PARAMETERS | {"cv", "n_jobs"}
    assert header["parameters"]["cv"] == {
        "splitter": "UserStratifiedKFold",
        "n_splits": 2,
        "shuffle": True,
        "random_state": 0,
    }


@pytest.mark.parametrize(("link", "code"), [("logistic", 0), ("probit", 1)])
def test_the_codes_of_links(written, planted, link, code):
    header, _ = written(Model(0, link=link).fit(planted.X, planted.y))
    assert header["population"]["link"] == code


def test_the_order_of_the_sums_of_weights(written, model, planted):
    weight = np.random.default_rng(0).integers(1, 9, len(planted.y))
    model = clone(model).fit(planted.X, planted.y, weight)
    sums = model._model.population.weight_sums
    expected = [sums.margins, sums.explained, sums.n_rows, sums.logs, sums.log_squares]
    expected += [sums.within, sums.lighter, sums.lighter_squares]
    assert len(set(expected)) == 8
    assert written(model)[0]["population"]["weight_sums"] == expected
