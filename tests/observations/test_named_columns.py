import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklearn_compfact import PairwiseMatrixFactorization, load, save
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact.datasets import make_comparisons

X, Y = make_comparisons(12, 9, 1, 300, random_state=0)
FRAME = pd.DataFrame(X, columns=["voter", "left", "right"])
RECORDS = np.rec.fromarrays([*X.T, np.arange(300)], names="user,first,second,answer")
FORMS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "structured": lambda columns: np.asarray(pd.DataFrame(columns).to_records(index=False)),
    "structured rows": lambda columns: list(pd.DataFrame(columns).to_records(index=False)),
}
COLUMNS = {
    "user": ["u", "u", "v", "u"],
    "first": [1, 1, 2, 3],
    "second": [2, 3, 3, 3],
    "delta_price": [0.5, -1e300, 0.0, 2.0],
    "answer": ["a", "a", "b", "c"],
    "sampled": [True, False, False, True],
    "delta_home": [1, 0, -1, 0],
}


def fit(*args, **params):
    return PairwiseMatrixFactorization(random_state=0, **params).fit(*args)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("answers", [["a", "a", "b", "c"], [7, 7, -1, 2**62], [1.0, 1.0, 2.0, 0.0]])
def test_every_form_carries_the_columns(form, answers):
    table = read_rows(FORMS[form](COLUMNS | {"answer": answers}))
    assert_array_equal(table.users.ids[table.user], COLUMNS["user"])
    assert table.answer.dtype == np.int64
    assert_array_equal(
        table.answer[:, None] == table.answer, np.equal.outer(*2 * [np.array(answers)])
    )
    assert_array_equal(table.sampled, COLUMNS["sampled"])
    assert table.covariates == ("price", "home")
    assert_array_equal(table.delta.T, [COLUMNS["delta_price"], COLUMNS["delta_home"]])


def test_the_parts_of_a_table_code_its_answers_alike():
    for answers in (["b", "a", "c", "b"], [5, 1, 2**70, 5]):
        frame = pd.DataFrame(COLUMNS | {"answer": pd.Series(answers, dtype=object)})
        parts = [read_rows(frame[:2]).answer, read_rows(frame[2:]).answer]
        assert_array_equal(np.concatenate(parts), read_rows(frame).answer)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"winner": [1, 0, 1, 1]},
            "'winner'.*'answer', 'sampled', 'user_count' and 'delta_<name>'",
        ),
        ({"delta_": [1, 0, 1, 1]}, "the column 'delta_'"),
        ({"delta_price": [0.0, 1.0, None, 2.0]}, "Row 2 of X, column 'delta_price'.*finite"),
        ({"delta_price": [0.0, np.inf, 1.0, 2.0]}, "Row 1 of X, column 'delta_price'.*finite"),
        ({"delta_home": list("abcd")}, "Row 0 of X, column 'delta_home'"),
        ({"sampled": [True, None, False, True]}, "Row 1 of X, column 'sampled'.*True or False"),
        ({"sampled": [1.0, 0.0, 0.5, 1.0]}, "Row 2 of X, column 'sampled'"),
        ({"answer": ["a", "a", None, "b"]}, "Row 2 of X, column 'answer'.*missing"),
    ],
)
def test_a_bad_column_is_named(form, change, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMS[form](COLUMNS | change))


def test_the_covariates_must_be_those_of_the_fit():
    frame = FRAME.assign(answer=range(300), delta_a=X[:, 1] % 2, sampled=False, delta_b=X[:, 2] % 3)
    model = fit(frame, Y)
    bare = frame.drop(columns=["answer", "sampled"])
    assert_array_equal(model.predict_proba(bare), model.predict_proba(frame))
    for other in (X, FRAME, bare.iloc[:, [0, 1, 2, 4, 3]], bare.assign(delta_c=1)):
        for call in (model.predict, model.fold_in):
            with pytest.raises(ValueError, match=r"covariates.*'delta_a', 'delta_b'"):
                call(other)


@pytest.mark.filterwarnings("error")
def test_feature_names(tmp_path):
    save(fit(FRAME, Y), tmp_path / "model")
    for model in (fit(FRAME, Y), load(tmp_path / "model")):
        assert model.feature_names_in_.tolist() == ["voter", "left", "right"]
        for other in (FRAME.iloc[:, [0, 2, 1]], FRAME.rename(columns={"left": "a"})):
            for call in (model.predict, model.score, model.fold_in):
                with pytest.raises(ValueError, match=r"feature names.*'left', 'right'"):
                    call(other)
        for same in (X, X.tolist(), RECORDS, pd.DataFrame(X), pl.from_pandas(FRAME)):
            assert_array_equal(model.predict_proba(same), model.predict_proba(FRAME))
    model.fit(RECORDS, Y)
    assert not hasattr(model, "feature_names_in_")
    assert model.score(FRAME, Y) == model.score(X, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(RECORDS[["user", "second", "first"]])


@pytest.mark.parametrize("setting", ["auto", True, False])
def test_a_sampled_loser_is_unseen_row_by_row(setting):
    rng = np.random.default_rng(0)
    rows, y = make_comparisons(20, 30, 1, 200, random_state=0)
    frame = pd.DataFrame(rows).assign(sampled=rng.random(200) < 0.5)
    sampled = frame["sampled"] if setting == "auto" else [setting] * 200
    seen = set()
    for (user, first, second), won, drawn in zip(rows.tolist(), y, sampled, strict=True):
        winner, loser = (first, second) if won else (second, first)
        seen |= {(user, winner), (user, winner if drawn else loser)}
    model = fit(frame, y, sampled_losers=setting)
    everything = {(user, item) for user in range(20) for item in model.items_}
    for _ in range(2):
        offers = model.recommend(range(20), 30)
        assert set(zip(offers["user"], offers["item"], strict=True)) == everything - seen
        model.fold_in(frame, y, history="replace")


@pytest.mark.parametrize("dtype", [pl.UInt128, pl.Int128])
def test_ids_of_128_bits(dtype):
    ids = [1, 2**100, 2**100 + 1]
    frame = pl.DataFrame([pl.Series(n, ids[k:] + ids[:k], dtype) for k, n in enumerate("uij")])
    model = fit(frame)
    assert model.items_.tolist() == model.users_.tolist() == ids
    assert model.recommend(frame["u"])["item"].tolist() == ids
