import json
import os
import pickle
import shutil
import sys
import tempfile
from copy import deepcopy
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from data import write_format_2, write_format_2_kinds
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from reference import log_loss
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import ROOT

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, load, save
from sklearn_compfact.inspection import coefficients
from sklearn_compfact.model_selection import UserItemKFold

DATA = ROOT / "tests" / "data"


@pytest.fixture
def path(tmp_path, model):
    save(model, tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.fixture(scope="module")
def full():
    """A model with covariates, choices, features and a folded-in user."""
    return write_format_2.fitted()


def assert_same_parts(one, other):
    """Every field of the two models is equal, down to its type."""
    for part in (lambda m: m.population, lambda m: m.users):
        assert_equal(_fields(part(one._model)), _fields(part(other._model)))


def _fields(value):
    if is_dataclass(value):
        return {field.name: _fields(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return list(map(_fields, value))
    return (value.dtype.name, value.shape, value) if isinstance(value, np.ndarray) else value


def rewrite(path, header=None, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | (header or {}))
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})


@pytest.mark.parametrize(
    "estimator",
    [
        PairwiseMatrixFactorization(random_state=np.int64(3)),
        PairwiseMatrixFactorization(0, fit_position_bias=True, link="probit"),
        PairwiseMatrixFactorization(
            1, solver="lbfgs", init=(np.ones((150, 1)), np.eye(30, 1)), dtype=np.float64
        ),
        PairwiseMatrixFactorizationCV((0, 2), cv=UserItemKFold(2, random_state=1)),
    ],
)
@pytest.mark.parametrize("name", [int, lambda k: f"名\0\n{k}", lambda k: int(k) * 10**25])
def test_a_model_comes_back_whole(tmp_path, planted, estimator, name):
    X = [tuple(map(name, row)) for row in planted.X]
    estimator.fit(X, planted.y).fold_in([(name(900), name(1), name(2))])
    save(estimator, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is type(estimator)
    assert_same_parts(loaded, estimator)
    assert repr(loaded.get_params().pop("cv", 0)) == repr(estimator.get_params().get("cv", 0))
    for attribute in (
        n
        for n in dir(estimator)
        if n[0] != "_" and n != "cv" and not callable(getattr(estimator, n))
    ):
        assert_equal(getattr(loaded, attribute), getattr(estimator, attribute), attribute)
    for model in (loaded, estimator):
        model.fold_in(X[:5])
    assert_array_equal(loaded.predict_proba(X), estimator.predict_proba(X))
    assert_equal(loaded.recommend(loaded.users_), estimator.recommend(loaded.users_))


def test_covariates_choices_and_features_come_back(tmp_path, full):
    save(full, tmp_path / "model")
    loaded, (X, y, *_) = load(tmp_path / "model"), write_format_2.study()
    assert_same_parts(loaded, full)
    assert_array_equal(loaded.feature_names_in_, X.columns)
    assert_array_equal(clone(loaded).fit(X, y).coef_, full.coef_)
    both = (
        model.add_users(([100], [[2.0]])).fold_in(X[:6], y[:6])
        for model in (loaded, deepcopy(full))
    )
    assert_equal(*map(write_format_2.answers, both))
    with pytest.raises(ValueError, match="covariates that it had at fit"):
        loaded.predict(X.iloc[:, :3])


@pytest.mark.parametrize("n_users", [1, 24])
@pytest.mark.parametrize("n_components", [0, 2])
def test_features_that_the_fit_had_no_use_for(tmp_path, full, n_components, n_users):
    X, y, *_ = write_format_2.study(n_users)
    model = clone(full).set_params(n_components=n_components).fit(X, y)
    save(model, tmp_path / "model")
    assert_same_parts(*(m.add_users(([50], [[1.0]])) for m in (load(tmp_path / "model"), model)))


def test_sparse_features_come_back(tmp_path, planted):
    tags = scipy.sparse.random_array((31, 100), density=0.05, rng=0)
    model = PairwiseMatrixFactorization(2, item_features=(range(31), tags), random_state=0)
    save(model.fit(planted.X, planted.y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.item_features[1].toarray(), tags.toarray())
    assert_same_parts(*(m.add_items(([40], tags.tocsr()[:1])) for m in (loaded, model)))


def test_arrays_of_zeros_take_no_room(path):
    with np.load(path) as file:
        assert {"history_size", "history_share", "user_prior_offset"}.isdisjoint(file)
        assert "history_mass" in file


def test_loading_in_a_new_process(python, path, model):
    script = """
        import sys
        from sklearn_compfact import load
        model = load(sys.argv[1])
        print(model.predict_preference(3, 4, 5), model.recommend(range(150))["item"].tolist())
    """
    expected = model.predict_preference(3, 4, 5), model.recommend(range(150))["item"].tolist()
    assert python(script, path) == "{} {}\n".format(*expected)


def test_a_file_of_format_two_still_opens():
    found = write_format_2.answers(load(DATA / "format-2.npz"))
    for name, expected in json.loads((DATA / "format-2.json").read_text()).items():
        assert_allclose(found[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", write_format_2_kinds.KINDS)
def test_each_kind_of_format_two_file_gives_the_same_answers(kind, tmp_path):
    model = load(DATA / f"format-2-{kind}.npz")
    save(model, tmp_path / "model")
    assert_same_parts(load(tmp_path / "model"), model)
    found = write_format_2_kinds.answers(model)
    for name, expected in json.loads((DATA / f"format-2-{kind}.json").read_text()).items():
        assert_allclose(found[name], expected, atol=1e-4, rtol=1e-5, err_msg=name)


@pytest.fixture(params=["", "-position", "-lbfgs", "-global", "-clicks"])
def old(request):
    """A model that the release of format 1 saved, and what that release answered."""
    stem = DATA / f"format-1{request.param}"
    return load(stem.with_suffix(".npz")), json.loads(stem.with_suffix(".json").read_text())


def test_a_file_of_format_one_gives_the_same_answers(old, tmp_path):
    model, expected = old
    rows = expected["rows"]
    assert_allclose(model.predict_proba(rows)[:, 1], expected["probabilities"], atol=1e-6)
    assert model.recommend(model.users_, 3)["item"].tolist() == expected["recommended"]
    assert model.rank_ == expected["rank"]
    if "std" in expected:
        std = model.predict_utility(*np.transpose(rows)[:2], return_std=True)[1]
        assert_allclose(std, expected["std"], atol=1e-5)
    save(model, tmp_path / "model")
    assert_same_parts(load(tmp_path / "model"), model)


def test_fold_in_keeps_what_format_one_knew_of_users(old):
    model = old[0]
    users, items = model.users_, model.items_
    grid = users[:, None, None], items[:, None], items
    before, unseen = model.predict_preference(*grid), model.recommend(users, len(items))
    # A weightless tie between two unknown items says nothing, but has each user refitted.
    strangers = ("x", "y") if isinstance(items[0], str) else (500, 501)
    rows = [(user, *strangers) for user in users.tolist()]
    model.fold_in(rows, np.full(len(rows), 0.5), np.full(len(rows), 1e-6))
    moved = np.abs(model.predict_preference(*grid) - before).mean()
    forgotten = np.abs(model.predict_preference(10_000, *grid[1:]) - before).mean()
    assert moved <= max(0.2 * forgotten, 0.015)
    after = model.recommend(users, len(items))
    assert sorted(zip(after["user"], after["item"], strict=True)) == sorted(
        zip(unseen["user"], unseen["item"], strict=True)
    )


@pytest.mark.parametrize(("name", "information"), [("global", 1 / 4), ("position", 2 / np.pi)])
def test_the_position_bias_of_format_one_has_an_error(name, information):
    least = (1600 * information) ** -0.5  # Were each of the fit's 1,600 votes a toss-up.
    (error,) = coefficients(load(DATA / f"format-1-{name}.npz"))["std_error"]
    assert 0.99 * least < error < 1.5 * least


def test_pseudo_rows_do_not_depend_on_their_blocks(monkeypatch):
    whole = load(DATA / "format-1-position.npz")._model.users
    monkeypatch.setattr("sklearn_compfact._persistence.format1._BLOCK", 7)
    parts = load(DATA / "format-1-position.npz")._model.users
    assert_array_equal(parts.row_start, whole.row_start)
    assert_allclose(parts.mass, whole.mass, atol=1e-6)


@pytest.mark.parametrize("name", ["position", "lbfgs", "global"])
def test_a_file_of_format_one_warm_starts(name, planted):
    model = load(DATA / f"format-1-{name}.npz")
    cold = clone(model).fit(planted.X, planted.y)
    model.set_params(warm_start=True).fit(planted.X, planted.y)
    test = planted.X_test, planted.y_test
    assert log_loss(model, *test) == pytest.approx(log_loss(cold, *test), abs=0.002)


def test_saving_before_fitting(tmp_path):
    with pytest.raises(NotFittedError):
        save(PairwiseMatrixFactorization(), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file(path, model, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_private_file_private(path, model):
    path.chmod(0o600)
    save(model, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_truncated_flipped_and_foreign_files(path, model):
    whole = path.read_bytes()
    flipped = (
        whole[: len(whole) // 2]
        + bytes([whole[len(whole) // 2] ^ 1])
        + whole[len(whole) // 2 + 1 :]
    )
    for content in (b"", whole[:100], whole[:-10], flipped, b"user,item\n", pickle.dumps(model)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.npz is (not a complete|damaged)"):
            load(path)
    np.savez(path, weights=np.ones(3))
    with pytest.raises(ValueError, match="not a complete"):
        load(path)


def test_a_newer_file(path):
    rewrite(path, {"version": 4})
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cell_item", lambda a: a + 100),
        ("cell_item", lambda a: a[::-1]),
        ("cell_start", lambda a: a[::-1]),
        ("user_mean", lambda a: a[1:]),
        ("user_cells", lambda a: -a),
        ("item_mean", lambda a: a * np.nan),
        ("item_variance", lambda a: a.astype(np.float64)),
        ("items", lambda a: a[::-1]),
    ],
)
def test_an_inconsistent_file_of_format_one(tmp_path, name, change):
    path = shutil.copy(DATA / "format-1-position.npz", tmp_path)
    rewrite(path, **{name: change})
    with pytest.raises(ValueError, match=f"inconsistent: {name}"):
        load(path)


def at(place, value):
    def change(array):
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("items", None),
        ("users", lambda a: a[::-1]),
        ("mean", lambda a: a * np.nan),
        ("mean", lambda a: a[1:]),
        ("variance", lambda a: a.astype(np.float64)),
        ("quirk_variance", lambda a: a[:1]),
        ("taste_prior", lambda a: -a),
        ("item_regression_coefficients", lambda a: a[1:]),
        ("user_variance", lambda a: a[:, 1:]),
        ("user_level", lambda a: -a),
        ("user_tallies", lambda a: a[:, 1:]),
        ("cells_start", lambda a: a[::-1]),
        ("cells_start", at(1, 1)),
        ("cells_member", at(0, 1000)),
        ("cells_member", at(1, 0)),
        ("cells_member", at(-1, 0)),
        ("cells_shown", at(-1, False)),
        ("cells_quirk", lambda a: a[1:]),
        ("history_start", lambda a: a + 1),
        ("history_pairs", at(-1, 3)),
        ("history_mass", lambda a: -a),
        ("history_delta", lambda a: a[:, 1:]),
        ("history_size", at(-2, 3)),
        ("history_size", at(-1, 1)),
        ("history_size", at(0, -1)),
        ("history_share", at(-1, 0)),
        ("covariance_start", at(1, 3)),
        ("covariance_values", at(0, np.inf)),
    ],
)
def test_an_inconsistent_file(tmp_path, full, name, change):
    save(full, path := tmp_path / "model.npz")
    rewrite(path, **{name: change} if change else {"header": {name: ["b", "a"]}})
    with pytest.raises(ValueError, match=f"inconsistent: {name}"):
        load(path)


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ({"zeros": {}}, "is missing"),
        ({"columns": {"names": ["u", "i", "j", "delta_x"], "framed": True}}, "other covariates"),
    ],
)
def test_an_inconsistent_header(path, header, problem):
    rewrite(path, header)
    with pytest.raises(ValueError, match=f"inconsistent: .*{problem}"):
        load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_save_leaves_a_read_only_file(model):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        save(model, path := Path(folder) / "model.npz")
        path.chmod(0o444)
        model.fold_in([(900, 1, 2)])
        os.seteuid(user or 65534)  # Root may write to any file.
        try:
            with pytest.raises(PermissionError, match=r"model\.npz"):
                save(model, path)
        finally:
            os.seteuid(user)
        assert_array_equal(load(path).users_, range(150))
        assert os.listdir(folder) == ["model.npz"]
