"""Bad answers, covariates and offers are named, and leave the earlier fit as it was."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import PairwiseMatrixFactorizationCV, convert, inspection, metrics

rng = np.random.default_rng(0)
OFFERS = pd.DataFrame(
    {
        "user": np.arange(120) // 30,
        "occasion": np.arange(120) // 3,
        "shown": 40 * ["a", "b", "c"],
        "price": rng.integers(1, 9, 120).astype(float),
        "chosen": np.eye(3, dtype=int)[rng.integers(3, size=40)].ravel(),
    }
)
X = pd.DataFrame(convert.from_choices(OFFERS, occasion="occasion", covariates=["price"]).X)


def changed(table, row, column, value):
    table = table.copy()
    table.loc[row, column] = value
    return table


def contradicted(table):
    """With a last row that is the opposite of row 10."""
    row = table.loc[[10]].rename(columns={"first": "second", "second": "first"})
    row[[name for name in row if name.startswith("delta_")]] *= -1
    return pd.concat([table, row], ignore_index=True)


CALLS = {
    "fit": Model.fit,
    "fold_in": Model.fold_in,
    "cv": lambda _, *data: PairwiseMatrixFactorizationCV(1, cv=2).fit(*data),
    "score": metrics.choice_log_loss,
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("table", "weight", "message"),
    [
        (changed(X, 7, "delta_price", np.nan), None, "Row 7 of X, column 'delta_price': nan"),
        (changed(X, 7, "delta_price", np.inf), None, "Row 7 of X, column 'delta_price': inf"),
        (contradicted(X), None, "Row (10|80) of X, column 'answer'.*contradicts"),
        (contradicted(X), np.arange(81) > 5, "Row (10|80) of X, column 'answer'.*contradicts"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(call, table, weight, message):
    model = Model(random_state=0).fit(X)
    before = model.predict_choice(OFFERS)
    with pytest.raises(ValueError, match=message):
        CALLS[call](model, table, None, weight)
    assert_array_equal(model.predict_choice(OFFERS), before)


def test_point_solvers_refuse_covariates_and_contradictions():
    model = Model(1, solver="lbfgs")
    with pytest.raises(ValueError, match="takes no covariates"):
        model.fit(X)
    with pytest.raises(ValueError, match=r"Row (10|80) of X, column 'answer'"):
        model.fit(contradicted(X.drop(columns="delta_price")))


@pytest.mark.parametrize("call", [Model.fold_in, Model.predict, metrics.choice_log_loss])
def test_other_covariates_than_at_fit_are_refused(call):
    model = Model(0).fit(X)
    for table in (X.drop(columns="delta_price"), X.assign(delta_size=1)):
        with pytest.raises(ValueError, match=r"covariates that it had at fit.*delta_price"):
            call(model, table)


@pytest.mark.parametrize("rank", [0, "auto"])
@pytest.mark.parametrize(
    "column",
    [0.0, 3 * X["delta_price"], 1.0 * (X["first"] == "a") - (X["second"] == "a")],
    ids=["constant", "another covariate", "an item"],
)
def test_a_covariate_that_adds_nothing_is_named(rank, column):
    with pytest.warns(UserWarning, match="delta_size"):
        model = Model(rank, random_state=0).fit(X.assign(delta_size=column))
    offers = OFFERS.assign(size=OFFERS["price"] ** 2)
    assert np.isfinite(model.predict_choice(offers)).all()
    for columns in inspection.coefficients(model), inspection.choice_shares(model, offers[:3]):
        assert np.isfinite(list(columns.values())[1:]).all()


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="limit of 1,000"):
        convert.from_rankings({"user": 20_000 * [0], "item": range(20_000), "rank": range(20_000)})
    with pytest.raises(ValueError, match=r"column 'answer'.*limit of 1,000"):
        Model().fit(pd.DataFrame({"u": 0, "i": 0, "j": range(1, 1001), "answer": 0}))
    many = pd.DataFrame(np.ones((len(X), 100))).add_prefix("delta_")
    with pytest.raises(ValueError, match="101 covariates is past the limit of 100"):
        Model().fit(X.join(many))
    with pytest.raises(ValueError, match="limit of 200"):
        inspection.choice_shares(Model(0).fit(X), pd.concat(2 * [OFFERS]))


@pytest.mark.parametrize(
    ("offers", "error", "message"),
    [
        (changed(OFFERS, 4, "price", np.nan), ValueError, "Row 4 of column 'price'.*blank"),
        (changed(OFFERS, 4, "price", np.inf), ValueError, "Row 4 of column 'price'.*not finite"),
        (OFFERS.drop(columns="price"), ValueError, "no column 'price'"),
        (changed(OFFERS, 4, "shown", None), ValueError, "Row 4 of column 'shown'.*missing"),
        (changed(OFFERS, 4, "shown", "z"), ValueError, "Row 4 of column 'shown'.*not seen"),
        (changed(OFFERS, 4, "user", 99), ValueError, "Row 4 of column 'user'.*not seen"),
        (OFFERS.assign(user="x"), TypeError, "Row 0 of column 'user'.*an integer"),
        (OFFERS.assign(shown=1), TypeError, "Row 0 of column 'shown'.*a string"),
    ],
)
def test_a_bad_offer_is_named(offers, error, message):
    with pytest.raises(error, match=message):
        Model(0, handle_unknown="error").fit(X).predict_choice(offers)
