import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, load, save
from sklearn_compfact.model_selection import UserItemKFold

DATA = Path(__file__).parent / "data"


@pytest.fixture
def path(tmp_path, model):
    save(model, tmp_path / "model.npz")
    return tmp_path / "model.npz"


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
    assert_equal(loaded.suggest_pairs(name(900), 3), estimator.suggest_pairs(name(900), 3))


def test_loading_in_a_new_process(python, path, model):
    script = """
        import sys
        from sklearn_compfact import load
        model = load(sys.argv[1])
        print(model.predict_preference(3, 4, 5), model.recommend(range(150))["item"].tolist())
    """
    expected = model.predict_preference(3, 4, 5), model.recommend(range(150))["item"].tolist()
    assert python(script, path) == "{} {}\n".format(*expected)


def test_a_file_of_format_one_still_opens():
    model, expected = load(DATA / "format-1.npz"), json.loads((DATA / "format-1.json").read_text())
    assert_allclose(
        model.predict_proba(expected["rows"])[:, 1], expected["probabilities"], atol=1e-6
    )
    assert model.recommend(model.users_, 3)["item"].tolist() == expected["recommended"]
    assert (model.rank_, model.link) == (expected["rank"], "logistic")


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
    rewrite(path, {"version": 2})
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cell_item", lambda a: a + 1),
        ("cell_item", lambda a: a[::-1]),
        ("cell_start", lambda a: a[::-1]),
        ("user_mean", lambda a: a[1:]),
        ("user_cells", lambda a: -a),
        ("item_mean", lambda a: a * np.nan),
        ("item_variance", lambda a: a.astype(np.float64)),
        ("items", lambda a: a[::-1]),
    ],
)
def test_an_inconsistent_file(path, name, change):
    rewrite(path, **{name: change})
    with pytest.raises(ValueError, match=f"inconsistent: {name}"):
        load(path)
