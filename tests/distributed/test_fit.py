import os
import pickle
from copy import deepcopy

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from dask.sizeof import sizeof
from data import write_format_2
from numpy.testing import assert_allclose, assert_array_equal
from reference import log_loss
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.model_selection import GridSearchCV

from sklearn_compfact import PairwiseMatrixFactorization, convert, distributed, load, save
from sklearn_compfact._observations.reading import read_rows
from sklearn_compfact._settings import check_settings
from sklearn_compfact._solvers.variational.users.shard import Shard
from sklearn_compfact.distributed import _shards
from sklearn_compfact.distributed._shuffle import Partitions
from sklearn_compfact.inspection import leaderboard
from sklearn_compfact.metrics import neg_log_loss_scorer
from sklearn_compfact.model_selection import UserStratifiedKFold

pytestmark = pytest.mark.slow

ESTIMATOR = PairwiseMatrixFactorization(random_state=0)
# Each sweep costs a round trip, and a few show any difference.
BRIEF = clone(ESTIMATOR).set_params(max_iter=8)
FEW_SWEEPS = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
IDS = ["user", "first", "second"]


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def named(X):
    return pd.DataFrame(X, columns=IDS).map("id{}".format)


@pytest.fixture(scope="module")
def frame(planted):
    return named(planted.X).assign(y=planted.y, weight=np.arange(len(planted.y)) % 3)


def spread(frame):
    """Partitions that each hold rows of all users, with empty ones among them."""
    parts = [frame[:0], frame[:1000], frame[:0], frame[1000:5000], frame[5000:]]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=frame[:0], verify_meta=False)


def fit(frame, estimator=ESTIMATOR, **options):
    return distributed.fit(clone(estimator), spread(frame), "y", "weight", **options)


@pytest.mark.parametrize(
    "params", [{}, {"n_components": 0}, {"fit_position_bias": True, "link": "probit"}]
)
def test_two_workers_match_the_local_fit(frame, planted, params, tmp_path):
    estimator = clone(ESTIMATOR).set_params(**params)
    save(fit(frame, estimator), tmp_path / "model")
    model, local = load(tmp_path / "model"), estimator.fit(frame[IDS], frame.y, frame.weight)
    test = named(planted.X_test), planted.y_test
    assert log_loss(model, *test) == pytest.approx(log_loss(local, *test), abs=1e-4)
    assert model.rank_ == local.rank_
    assert_array_equal(model.users_, local.users_)
    assert_array_equal(*(np.sort(m.recommend("id7", 30)["item"]) for m in (model, local)))


@pytest.fixture(scope="module")
def study():
    """Choices among priced items, shuffled so that an answer's rows lie in several partitions."""
    X, y, items, users = write_format_2.study(n_users=260)
    table = X.assign(y=y, weight=1 + X["user"] % 3 / 2).sample(frac=1, random_state=0)
    return table.reset_index(drop=True), {"item_features": items, "user_features": users}


def fit_both(table, estimator):
    X = table.drop(columns=["y", "weight"])
    return fit(table, estimator), clone(estimator).fit(X, table.y, table.weight), X


@FEW_SWEEPS
@pytest.mark.parametrize(
    ("dropped", "params"),
    [
        ([], {}),
        ([], {"n_components": 0}),
        (["answer"], {"user_features": None, "link": "probit"}),
        (["answer", "delta_price"], {"n_components": 0, "fit_position_bias": False}),
    ],
)
def test_choices_covariates_survey_weights_and_features_match_the_local_fit(
    study, dropped, params, monkeypatch
):
    table, features = study
    if not params:  # Eight shards, whose results are added in two rounds.
        monkeypatch.setattr("sklearn_compfact.distributed._shuffle._LEAST_ROWS_PER_ITEM", 1)
        monkeypatch.setattr("sklearn_compfact.distributed._tasks._FAN_IN", 3)
    estimator = clone(BRIEF).set_params(**{"fit_position_bias": True} | features | params)
    model, local, X = fit_both(table.drop(columns=dropped), estimator)
    assert (model.rank_, model.n_iter_) == (local.rank_, local.n_iter_)
    assert_array_equal(model.users_, local.users_)
    assert_array_equal(model.items_, local.items_)
    for name in ("item_bias_", "user_coef_", "user_slope_", "position_bias_", "loss_curve_"):
        assert_allclose(getattr(model, name), getattr(local, name), atol=1e-3, err_msg=name)
    # The merged rows and the rule for weights came along, so a known user is refitted alike.
    for _ in range(2):
        assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)
        for each in (model, local):
            each.fold_in(X[:50], table.y[:50], table.weight[:50])


@FEW_SWEEPS
def test_a_lone_user_and_a_copied_table_match_the_local_fit(frame):
    table = frame.assign(weight=1)
    for case in (table.assign(user="me"), pd.concat([table, table], ignore_index=True)):
        model, local, X = fit_both(case, BRIEF)
        assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)


@FEW_SWEEPS
def test_ties_repeats_and_small_weights_match_the_local_fit(frame):
    rng = np.random.default_rng(0)
    table = frame.assign(y=frame.y.mask(rng.random(len(frame)) < 0.2, 0.5))
    table = pd.concat([table, table[:4000]], ignore_index=True)
    model, local, X = fit_both(table.assign(weight=rng.random(len(table)) / 10), BRIEF)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=2e-3)


def test_a_contradiction_is_named_by_its_row_in_the_whole_table(study):
    table = study[0].assign(weight=np.sign(np.arange(len(study[0])) % 50))
    cycle = pd.DataFrame({"first": ["item 1", "item 2"], "second": ["item 2", "item 1"]})
    cycle = cycle.assign(user=200, answer=77, delta_price=0, y=1, weight=1)[table.columns]
    table = pd.concat([table[:1500], cycle[:1], table[1500:], cycle[1:]], ignore_index=True)
    with pytest.raises(ValueError, match=f"Row {len(table) - 1} of X, column 'answer': .* contra"):
        fit(table)


@FEW_SWEEPS
def test_warnings_and_errors_about_covariates_and_features(study):
    (table, features), estimator = study, clone(ESTIMATOR).set_params(max_iter=1)
    with pytest.warns(UserWarning, match="cannot tell the effect of delta_cents"):
        fit(table.assign(delta_cents=100 * table.delta_price), estimator)
    ids, ages = features["user_features"]
    with pytest.warns(UserWarning, match="3 of the 260 users in X have no row") as caught:
        fit(table, estimator.set_params(user_features=(ids[3:], ages[3:])))
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="has none of the ids in X"):
        fit(table, estimator.set_params(user_features=(ids + 1000, ages)))
    with pytest.raises(ValueError, match="101 covariates is past the limit"):
        fit(table.join(pd.DataFrame(np.ones((len(table), 100))).add_prefix("delta_")))


@FEW_SWEEPS
def test_a_warm_start_carries_covariates_into_new_units(study):
    table = study[0]
    X, early = table.drop(columns=["y", "weight"]), table.delta_price.abs() < 2
    local = clone(BRIEF).set_params(warm_start=True).fit(X[early], table.y[early])
    model = distributed.fit(deepcopy(local), spread(table), "y", "weight")
    local.fit(X, table.y, table.weight)
    assert_allclose(model.loss_curve_, local.loss_curve_, atol=1e-4)
    assert_allclose(model.coef_, local.coef_, rtol=1e-3)


@FEW_SWEEPS
def test_a_converters_integer_users_stay_integers_beside_items_that_are_text(planted):
    votes = pd.DataFrame(planted.X[:2000], columns=IDS).astype({"first": str, "second": str})
    X, y, _, _ = convert.from_outcomes(votes.assign(winner=planted.y[:2000] > 0))
    frame = pd.DataFrame(X, columns=IDS).assign(y=y)
    for table in (dd.from_pandas(frame, 3), dd.from_array(X, columns=IDS).assign(y=1)):
        assert distributed.fit(clone(BRIEF), table, "y").users_.tolist() == list(range(150))


@FEW_SWEEPS
def test_counted_votes_and_users_match_the_local_fit(planted):
    rows, counts = np.unique(planted.X % [20, 6, 6], axis=0, return_counts=True)
    table = pd.DataFrame(rows, columns=IDS).assign(y=1, weight=counts)
    model, local, X = fit_both(table.assign(user_count=1 + table["user"] % 4), BRIEF)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)
    with pytest.raises(ValueError, match="user 0 has both"):
        fit(table.assign(user_count=1 + table.index % 4), BRIEF)


def test_a_step_is_never_taken_twice_on_one_state(planted):
    table = read_rows(planted.X, planted.y)
    given = check_settings(ESTIMATOR.get_params()), None
    held, step = _shards._arrange(table, 0, given, 1), (Shard.tally, ())
    _shards._advance(_shards._advance(held, step, 1), step, 1)
    with pytest.raises(_shards.RepeatedStepError):
        _shards._advance(held, step, 1)


def test_parquet_integer_ids_and_a_series_of_outcomes(model, planted, tmp_path, capsys):
    table = pd.DataFrame(planted.X, columns=IDS).assign(y=planted.y).sort_values("user")
    dd.from_pandas(table, npartitions=11, sort=False).to_parquet(tmp_path / "votes")
    table = dd.read_parquet(tmp_path / "votes")
    result = distributed.fit(clone(model).set_params(verbose=1), table[IDS], table.y)
    assert_allclose(result.predict_proba(planted.X), model.predict_proba(planted.X), atol=2e-3)
    assert f"{result.n_iter_}/500" in capsys.readouterr().err
    distributed.fit(result.set_params(warm_start=True), table, "y")
    assert_allclose(result.predict_proba(planted.X), model.predict_proba(planted.X), atol=0.03)


def test_leaving_out_the_seen_items(frame, tmp_path):
    save(fit(frame, keep_seen=False), tmp_path / "model")
    model = load(tmp_path / "model")
    assert_array_equal(model.user_factors_, fit(frame).user_factors_)
    assert (
        len(model.fold_in([("new", "id1", "id2")]).recommend("id7", 99, exclude_seen=False)["item"])
        == 30
    )
    assert len(model.suggest_pairs("id7")["first"]) == 1
    with pytest.raises(ValueError, match="keep_seen=False"):
        model.recommend("id7")


@pytest.mark.parametrize(("column", "value"), [("first", None), ("y", 2), ("weight", -1)])
def test_a_bad_row_gives_the_local_error(frame, column, value):
    model, bad = fit(frame), frame.copy()
    before = model.item_bias_
    bad.loc[5003, column] = value
    with pytest.raises(ValueError, match="Row 5003") as local:
        clone(model).fit(bad[IDS], bad.y, bad.weight)
    with pytest.raises(ValueError, match="Row 5003") as remote:
        distributed.fit(model, spread(bad), "y", "weight")
    assert str(remote.value) == str(local.value)
    assert_array_equal(model.item_bias_, before)


def test_what_is_refused_or_warned_of(frame):
    for params, table, message in (
        ({"solver": "lbfgs"}, frame, "variational"),
        ({}, frame[:0], "empty"),
        ({}, frame.assign(weight=0), "no evidence"),
        ({}, frame.assign(extra=1), "'extra'.*3 columns"),
        ({"fit_position_bias": True}, frame.assign(y=1), "first item won"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(table, PairwiseMatrixFactorization(**params))
    as_given = dask.config.set({"dataframe.convert-string": False})
    with as_given, pytest.raises(TypeError, match=r"Row 1000 of X, column 0 .*is an integer"):
        fit(frame.assign(user=[*frame.user[:1000], *range(8000)]).astype({"user": object}))
    with pytest.warns(UserWarning, match="sizes 30, 2"):
        fit(pd.concat([frame, frame[1:2].assign(first="x", second="y")]))


def test_searches_and_bootstraps_run_on_joblibs_dask_back_end(planted):
    def work(n_jobs):
        search = GridSearchCV(
            ESTIMATOR,
            {"n_components": [0, 2]},
            scoring=neg_log_loss_scorer,
            cv=UserStratifiedKFold(2, random_state=0),
            n_jobs=n_jobs,
        )
        board = leaderboard(
            ESTIMATOR, planted.X, planted.y, n_resamples=20, n_jobs=n_jobs, random_state=0
        )
        return [*search.fit(planted.X, planted.y).cv_results_["mean_test_score"], *board["lower"]]

    with joblib.parallel_config(backend="dask"):
        remote = work(-1)
    assert_array_equal(remote, work(1))


def test_named_columns_survive_the_shuffle(client, frame):
    rows = np.arange(len(frame))
    table = frame[IDS].assign(
        answer=[f"a{k % 7}" for k in rows], sampled=rows % 3 > 0, delta_row=rows
    )
    partitions = Partitions(client, spread(table), [None, None], None)
    tables = client.gather([shard for shard, _ in partitions.by_user(partitions.items()[0], 2)])
    whole = read_rows(table)
    assert sum(map(len, tables)) == len(table)
    for shard in tables:
        own = whole.take(shard.delta[:, 0].astype(int))
        assert shard.covariates == ("row",)
        assert_array_equal(shard.users.ids[shard.user], own.users.ids[own.user])
        assert_array_equal(shard.answer, own.answer)
        assert_array_equal(shard.sampled, own.sampled)
    table = frame.assign(sampled=table["sampled"])
    model, local = fit(table), clone(ESTIMATOR).fit(table[[*IDS, "sampled"]], table.y, table.weight)
    assert_array_equal(model.feature_names_in_, local.feature_names_in_)
    assert_array_equal(*(np.sort(m.recommend("id7", 30)["item"]) for m in (model, local)))


class Probe(FitCallback):
    """Looks into the cluster after each iteration."""

    def __init__(self, client):
        self.client, self.kept, self.shards = client, [], []

    def on_fit_task_end(self, estimator, context):
        def kept(dask_scheduler):
            return sum(len(pickle.dumps(t.run_spec)) for t in dask_scheduler.tasks.values())

        def sizes(dask_worker):
            held = [v for v in dask_worker.data.values() if type(v).__name__ == "_Held"]
            return [sizeof(shard) / len(pickle.dumps(shard)) for shard in held]

        if context.task_name == "iteration":
            self.kept.append(self.client.run_on_scheduler(kept))
            self.shards += [ratio for part in self.client.run(sizes).values() for ratio in part]


@FEW_SWEEPS
def test_the_scheduler_keeps_no_sweep_and_knows_a_shards_size(client, frame):
    probe = Probe(client)
    estimator = clone(ESTIMATOR).set_params(tol=0, max_iter=12).set_callbacks(probe)
    distributed.fit(estimator, spread(frame), "y", "weight")
    one_table = estimator.item_factors_.nbytes
    assert min(probe.kept[-3:]) < max(probe.kept[:3]) + 3 * one_table
    assert 0.8 < min(probe.shards) <= max(probe.shards) < 1.5


class Killer(FitCallback):
    """Kills one of the cluster's worker processes in the middle of a fit."""

    def __init__(self, pid):
        self.pid, self.fired, self.seen = pid, False, 0

    def on_fit_task_end(self, estimator, context):
        self.seen += context.task_name == "iteration"
        if context.task_id == 5:
            os.kill(self.pid, 9)
            self.fired = True


def test_a_killed_worker_changes_nothing(client, frame):
    expected, killer = fit(frame), Killer(min(client.run(os.getpid).values()))
    model = distributed.fit(clone(ESTIMATOR).set_callbacks(killer), spread(frame), "y", "weight")
    assert killer.fired
    assert killer.seen == model.n_iter_
    assert killer.pid not in client.run(os.getpid).values()
    assert_array_equal(model.user_factors_, expected.user_factors_)
