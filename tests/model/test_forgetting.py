"""What a user asks to have removed is gone from the model, its pickle, its file and its display."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import estimator_html_repr

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import inspection, load, save

NAMES = [f"person-{k:03}" for k in range(152)]
AGES = np.linspace(20, 70, 152) + 0.0123
FEATURES = {
    "none": None,
    "frame": pd.DataFrame({"id": NAMES, "age": AGES, "tags": [["a"], ["b", "c"]] * 76}),
    "matrix": (NAMES, scipy.sparse.csr_array(AGES[:, None])),
}


@pytest.fixture(scope="module")
def rows(planted):
    return [(NAMES[u], i, j) for u, i, j in planted.X[:3000].tolist()], planted.y[:3000]


def copies(model, path):
    save(model, path)
    return pickle.dumps(model), path.read_bytes()


@pytest.mark.parametrize(
    "params",
    [
        *({"user_features": features} for features in FEATURES.values()),
        {"n_components": 0},
        {"n_components": 2, "solver": "lbfgs", "alpha": 1},
    ],
)
def test_forgotten_users_leave_no_trace_and_others_stay_as_they_were(rows, params, tmp_path):
    model = Model(random_state=0, **params).fit(*rows)
    model.fold_in([(NAMES[7], 1, 2), ("late-comer", 1, 2), ("stayer", 2, 1)])
    gone, others = [NAMES[7], NAMES[9], NAMES[151], "late-comer"], [NAMES[8], NAMES[150], "stayer"]
    before = model.predict_preference(others, 1, 2), model.recommend(others)["item"]
    assert model.forget_users([*gone, "never-came"]) is model
    pickled, written = copies(model, tmp_path / "model")
    for content in (pickled, written):
        assert not any(name.encode() in content for name in gone)
        assert AGES[9].tobytes() not in content
        assert NAMES[8].encode() in content
    for twin in (model, pickle.loads(pickled), load(tmp_path / "model")):
        assert not set(gone) & set(twin.users_)
        assert_array_equal(
            twin.predict_preference(gone, 1, 2), twin.predict_preference("new", 1, 2)
        )
        assert_array_equal(twin.predict_preference(others, 1, 2), before[0])
        assert_array_equal(twin.recommend(others)["item"], before[1])
    assert NAMES[9] in FEATURES["frame"]["id"].tolist()
    kept = [k for k, row in enumerate(rows[0]) if row[0] not in gone]
    assert NAMES[9] not in clone(model).fit([rows[0][k] for k in kept], rows[1][kept]).users_


def test_everyone_may_be_forgotten(model, tmp_path):
    stranger = model.predict_preference(-1, 1, 2)
    copies(model.forget_users(model.users_), tmp_path / "model")
    for twin in (model, load(tmp_path / "model")):
        assert len(twin.users_) == len(inspection.taste_deviation(twin)["user"]) == 0
        assert twin.predict_preference(3, 1, 2) == stranger
        assert len(twin.recommend(3, 50)["item"]) == 30
        assert len(twin.suggest_pairs(None, 2)["first"]) == 2
        assert twin.fold_in([(3, 1, 2)]).predict_preference(3, 1, 2) > stranger


def test_a_bad_id_forgets_nobody(model):
    with pytest.raises(TypeError, match="Row 1 of users"):
        model.forget_users([3, "four"])
    with pytest.raises(ValueError, match="Row 1 of users: 900 was not seen"):
        model.set_params(handle_unknown="error").forget_users([3, 900])
    assert 3 in model.users_


@pytest.mark.parametrize("weight", [1, 0])
def test_a_replaced_history_is_gone(model, tmp_path, weight):
    secret = np.float32(0.7654321)
    model.fold_in([(7, 1, 2)], [secret]).fold_in([(user, 1, 2) for user in range(200, 230)])
    model = pickle.loads(pickle.dumps(model))
    assert all(secret.tobytes() in content for content in copies(model, tmp_path / "model"))
    model.fold_in([(7, 3, 4)], None, weight, history="replace")
    assert not any(secret.tobytes() in content for content in copies(model, tmp_path / "model"))
    assert len(model.recommend(7, 30)["item"]) == 30 - 2 * weight
    newcomer = model.fold_in([(900, 3, 4)], None, weight).predict_preference(900, 3, 4)
    assert_allclose(model.predict_preference(7, 3, 4), newcomer, atol=1e-4)


def test_users_features_are_not_displayed():
    model = Model(user_features={"id": ["ann", "bob"], "income": [51234, 67890]})
    for shown in (repr(model), estimator_html_repr(model)):
        assert "user_features" in shown
        assert "51234" not in shown
    assert model.user_features["income"][0] == 51234
