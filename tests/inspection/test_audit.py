import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_compfact import PairwiseMatrixFactorization, convert
from sklearn_compfact.inspection import audit_users

ESTIMATOR = PairwiseMatrixFactorization()


def audit(*data):
    return pd.DataFrame(audit_users(ESTIMATOR, *data)).set_index("user")


def crowd(rng, n_users=60, each=100, n_items=20):
    """Honest voters with mild tastes, who tie a fifth of the time."""
    user = np.arange(n_users).repeat(each)
    first = rng.integers(n_items, size=len(user))
    second = (first + rng.integers(1, n_items, len(user))) % n_items
    utility = np.linspace(-2, 2, n_items) + rng.normal(0, 0.4, (n_users, n_items))
    won = rng.logistic(size=len(user)) < utility[user, first] - utility[user, second] + 0.2
    return np.column_stack([user, first, second]), np.where(rng.random(len(user)) < 0.2, 0.5, won)


@pytest.mark.parametrize("seed", range(4))
def test_each_careless_pattern_is_found_and_named(seed):
    rng = np.random.default_rng(seed)
    X, y = crowd(rng, n_users=30 * (1 + seed), n_items=8 + 10 * seed)
    kinds = {
        "random": rng.integers(2, size=len(y)),
        "always first": 1,
        "always second": 0,
        "always tie": 0.5,
        "contrary": 1 - y,
    }
    for user, answers in enumerate(kinds.values()):
        y = np.where(X[:, 0] == user, answers, y)
    table = audit(X, y)
    assert table["pattern"][:5].sort_index().tolist() == list(kinds)
    assert table["suspicion"].is_monotonic_decreasing
    assert (table["suspicion"][5:] < 0).all()

    table, by_user = table.sort_index(), pd.Series(y).groupby(X[:, 0])
    assert_allclose(table["tie_share"], by_user.agg(lambda v: (v == 0.5).mean()))
    assert_allclose(table["first_share"], by_user.agg(lambda v: v[v != 0.5].mean()))
    agrees = pd.Series(y == (X[:, 1] > X[:, 2]))[y != 0.5].groupby(X[y != 0.5, 0]).mean()
    assert (table["agreement"] - agrees).abs().mean() < 0.02
    assert (table["n_votes"] == 100).all()


def test_suspicion_grows_with_the_evidence_and_weights_count_votes():
    rng = np.random.default_rng(0)
    X, y = crowd(rng)
    y[X[:, 0] < 3] = 1
    weight = 1.0 * (np.arange(len(y)) % 100 < np.append([2, 8, 21], [100] * 57)[X[:, 0]])
    suspicion = audit(X, y, weight)["suspicion"]
    assert suspicion[0] < 0 < suspicion[2]
    assert suspicion[0] < suspicion[1] < suspicion[2] == suspicion.max()
    X[:, 1:] %= 3  # So that each voter meets each pair often.
    rows, counts = np.unique(np.column_stack([X, 2 * y]).astype(int), axis=0, return_counts=True)
    counted = audit(rows[:, :3], rows[:, 3] / 2, counts).sort_index()
    pd.testing.assert_frame_equal(counted, audit(X, y).sort_index())


def test_agreement_leaves_out_a_users_own_votes():
    others = [(user, "a", "b") for user in range(1, 20)]
    table = audit(others + [(0, "b", "a")] * 1000 + [(20, "c", "d")] * 50)
    assert table.loc[0, ["pattern", "agreement"]].tolist() == ["contrary", 0]
    assert table["agreement"][20] == 0.5
    assert table["agreement"][1] == 1
    # With winners first, the sides shown are not known.
    assert table["first_share"].isna().all()


def test_a_random_chooser_is_found_among_choices():
    rng = np.random.default_rng(0)
    shown = np.argsort(rng.random((2000, 12)))[:, :4]
    user = np.arange(2000) // 80
    utility = 0.4 * shown * (user > 0)[:, None] + rng.gumbel(size=shown.shape)
    table = {
        "user": user.repeat(4),
        "occasion": np.arange(2000).repeat(4),
        "shown": shown.ravel(),
        "chosen": (utility == utility.max(axis=1, keepdims=True)).ravel(),
    }
    result = audit(*convert.from_choices(table, occasion="occasion")[:2])
    assert (result.index[0], result["pattern"][0]) == (0, "random")
    assert (result["n_votes"] == 80).all()


def test_one_user_cannot_be_audited():
    with pytest.raises(ValueError, match="only one user"):
        audit([(0, "a", "b")])
