"""Every public call that takes a table gives one answer, whichever kind of table it is."""

from copy import deepcopy
from dataclasses import asdict, is_dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_equal
from reference import draw_study
from support import calls_that_take

from sklearn_compfact import (
    PairwiseMatrixFactorization,
    PairwiseMatrixFactorizationCV,
    convert,
    inspection,
    metrics,
    plot,
    theory,
)
from sklearn_compfact.model_selection import UserItemKFold, UserStratifiedKFold


def rows_of(columns):
    return list(zip(*columns.values(), strict=True))


def with_another_index(columns):
    frame = pd.DataFrame(columns)
    return frame.set_axis(1000 - frame.index)


NAMED = {
    "dict of arrays": lambda columns: {name: np.array(part) for name, part in columns.items()},
    "pandas": with_another_index,
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "structured": lambda columns: np.asarray(
        np.rec.fromarrays(list(columns.values()), names=list(columns))
    ),
    "list of dicts": lambda columns: pd.DataFrame(columns).to_dict("records"),
}
UNNAMED = {"tuples": rows_of, "2-D array": lambda columns: np.array(rows_of(columns), object)}


def study(kind):
    X, y = draw_study(kind, np.random.default_rng(0), n_users=12, n_items=8, each=60)
    return X.astype({"first": str, "second": str}).to_dict("list"), y


# Each table is a dict of lists. A converter's has its columns in the order of the parameters.
RNG = np.random.default_rng(0)
VOTES, Y = study("pairs")
CHOICES, Y_CHOICES = study("choices, covariates")
CODES = {name: list(map(int, column)) for name, column in VOTES.items()}
OUTCOMES = VOTES | {"winner": np.where(Y, "left", "right").tolist()}
OUTCOMES |= {"length": RNG.random(len(Y)).tolist(), "n": RNG.integers(1, 4, len(Y)).tolist()}
CLICKS = {"user": [1, 1, 1, 2, 2, 2, 3, 3, 3], "item": list("abccdaebd")}
RATINGS = CLICKS | {"rating": [5, 3, 4, 1, 2, 2, 4, 1, 3]}
RANKS = CLICKS | {"rank": [1, 3, 2, 3, 1, 2, 2, 1, 3]}
SHOWN = {"user": [1, 1, 1, 1, 1, 1, 2, 2, 2], "shown": list("123345146")}
PRICES = {"price": RNG.random(9).tolist(), "wait": RNG.random(9).tolist()}
OCCASIONS = {"occasion": [1, 1, 1, 2, 2, 2, 1, 1, 1]}
PICKS = SHOWN | {"chosen": [0, 1, 0, 1, 0, 0, 0, 0, 1]} | OCCASIONS | PRICES
BEST_WORST = PICKS | {"chosen": [0, 1, -1, 1, -1, 0, -1, 0, 1]}
OFFERS = SHOWN | OCCASIONS | PRICES
SCENARIOS = {"shown": SHOWN["shown"], "scenario": list("xxxyyyzzz")} | PRICES
WINS = {"a": [0, 1, 4], "b": [3, 0, 0], "c": [2, 5, 0]}
LIKED = {"user": [1, 1, 2, 3], "item": list("bedd")}
SIDES = {"user": VOTES["user"], "prompt": RNG.integers(30, size=len(Y)).tolist()}
U, V = RNG.normal(size=(12, 1)), RNG.normal(size=(8, 1))


def features(ids):
    size, kind = np.sin(np.arange(len(ids))).tolist(), list("pq" * len(ids))[: len(ids)]
    return {"id": list(ids), "size": size, "kind": kind}


ITEMS, USERS = features("01234567"), features(range(12))


def estimator(**params):
    return PairwiseMatrixFactorization(2, random_state=0, **params)


@cache
def of_votes():
    return estimator().fit(VOTES, Y)


@cache
def of_choices():
    return estimator().fit(CHOICES, Y_CHOICES)


def state(model):
    assert model.rank_ > 0  # Or the users, and their features, would leave no trace.
    return model.users_, model.items_, model.user_factors_, model.item_factors_, model.item_bias_


def searched(X, y):
    cv = UserStratifiedKFold(2, random_state=0)
    model = PairwiseMatrixFactorizationCV([1, 2], cv=cv, random_state=0).fit(X, y)
    return model.cv_results_, state(model)


def of_comparisons(fitted, y):
    """The calls that take the `X` of a fit."""
    return {
        "fit": lambda X: state(estimator().fit(X, y)),
        "PairwiseMatrixFactorizationCV.fit": lambda X: searched(X, y),
        "decision_function": lambda X: fitted().decision_function(X),
        "predict": lambda X: fitted().predict(X),
        "predict_proba": lambda X: fitted().predict_proba(X),
        "score": lambda X: fitted().score(X, y),
        "fold_in": lambda X: state(deepcopy(fitted()).fold_in(X, y)),
        "audit_users": lambda X: inspection.audit_users(fitted(), X, y),
        "leaderboard": lambda X: inspection.leaderboard(fitted(), X, y),
        "win_probabilities": lambda X: inspection.win_probabilities(fitted(), X, y),
        "choice_log_loss": lambda X: metrics.choice_log_loss(fitted(), X, y),
        "accuracy_scorer": lambda X: metrics.accuracy_scorer(fitted(), X, y),
        "neg_log_loss_scorer": lambda X: metrics.neg_log_loss_scorer(fitted(), X, y),
        "neg_choice_log_loss_scorer": lambda X: metrics.neg_choice_log_loss_scorer(fitted(), X, y),
        "UserItemKFold.split": lambda X: list(UserItemKFold(2, random_state=0).split(X)),
        "UserStratifiedKFold.split": lambda X: list(
            UserStratifiedKFold(2, random_state=0).split(X)
        ),
        "diagnose": lambda X: theory.diagnose(X, 1),
    }


def added(side, table, new):
    model = estimator(**{f"{side}_features": table}).fit(VOTES, Y)
    return state(getattr(model, f"add_{side}s")(new))


def from_matrix(table):
    if isinstance(table, pd.DataFrame):  # Here alone the index has a meaning: it names the rows.
        table = table.set_axis(list(WINS))
    is_bare = isinstance(table, list | np.ndarray) and type(table[0]) in (tuple, np.ndarray)
    return convert.from_matrix(table, list(WINS) if is_bare else None)


def drawn(draw, *args):
    ax = draw(*args).ax_
    pyplot.close(ax.figure)
    numbers = [np.asarray(line.get_xydata(), float) for line in ax.lines]
    numbers += [np.asarray(image.get_array()) for image in ax.images]
    numbers += [np.asarray(lines.get_segments()) for lines in ax.collections]
    return numbers, [text.get_text() for text in (*ax.texts, *ax.get_yticklabels())]


LONG = {"occasion": "occasion", "covariates": ["price", "wait"]}
# Each name has a call, and then the tables to pass to it.
BY_POSITION = {
    **{name: (call, VOTES) for name, call in of_comparisons(of_votes, Y).items()},
    "leaderboard, groups": (lambda t: inspection.leaderboard(estimator(), VOTES, groups=t), SIDES),
    "sampling_deviation": (lambda X: theory.sampling_deviation(X, U, V), CODES),
    "predict_choice": (lambda t: of_choices().predict_choice(t), OFFERS),
    "choice_shares": (
        lambda t: inspection.choice_shares(of_choices(), t, scenario="scenario"),
        SCENARIOS,
    ),
    "add_items": (partial(added, "item"), ITEMS, features("xyz")),
    "add_users": (partial(added, "user"), USERS, features([20, 21, 22])),
    "from_outcomes": (partial(convert.from_outcomes, covariates=["length"], weight="n"), OUTCOMES),
    "from_ratings": (convert.from_ratings, RATINGS),
    "from_rankings": (convert.from_rankings, RANKS),
    "from_choices": (partial(convert.from_choices, **LONG), PICKS),
    "from_best_worst": (partial(convert.from_best_worst, **LONG), BEST_WORST),
    "from_interactions": (partial(convert.from_interactions, random_state=0), CLICKS),
    "from_matrix": (from_matrix, WINS),
    "ndcg_at_k": (partial(metrics.ndcg_at_k, k=2), LIKED, CLICKS),
    "precision_at_k": (partial(metrics.precision_at_k, k=2), LIKED, CLICKS),
    "recall_at_k": (partial(metrics.recall_at_k, k=2), LIKED, CLICKS),
}
INTERVALS = {"lower": [0.5, -2.0], "upper": [1.5, -0.5]}
# These tables mean nothing without the names of their columns.
BY_NAME = {
    **{
        f"{name}, of choices": (call, CHOICES)
        for name, call in of_comparisons(of_choices, Y_CHOICES).items()
    },
    "LeaderboardDisplay": (
        partial(drawn, plot.LeaderboardDisplay.from_leaderboard),
        {"item": ["a", "b"], "score": [1.0, -1.0], **INTERVALS, "n_votes": [7, 9]},
    ),
    "CoefficientDisplay": (
        partial(drawn, plot.CoefficientDisplay.from_coefficients),
        {"covariate": ["a", "b"], "mean": [1.0, -1.0], **INTERVALS, "spread": [0.2, 0.1]},
    ),
    "WinMatrixDisplay": (
        partial(drawn, plot.WinMatrixDisplay.from_probabilities),
        {"first": ["a", "b"], "second": ["b", "a"], "probability": [0.7, 0.3]},
    ),
    "RankSelectionDisplay": (
        partial(drawn, lambda table: plot.RankSelectionDisplay(table, 1).plot()),
        {"param_n_components": [0, 1], "mean_test_score": [-2, -1], "sem_test_score": [0.1, 0.2]},
    ),
}
CALLS = BY_POSITION | BY_NAME


def answer(name, form):
    call, *tables = CALLS[name]
    result = call(*map(form, tables))
    if isinstance(result, convert.Pairs):
        return result.X.dtype.names, [part.tolist() for part in result]
    return asdict(result) if is_dataclass(result) else result


@cache
def expected(name):
    return answer(name, dict)


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in CALLS for form in NAMED]
    + [(name, form) for name in BY_POSITION for form in UNNAMED],
)
def test_each_kind_of_table_gives_the_answer_of_a_dict_of_lists(name, form):
    assert_equal(answer(name, (NAMED | UNNAMED)[form]), expected(name))


@pytest.mark.parametrize("user", [7, "bob"])
def test_a_single_value_in_place_of_a_column_is_named(user):
    with pytest.raises((TypeError, ValueError), match="'voter'"):
        estimator().fit({"voter": user, "first": [1, 2, 3], "second": [2, 3, 1]})


def test_every_call_that_takes_a_table_is_listed():
    tables = "X", "data", "offers", "features", "relevant", "board", "columns", "cv_results"
    listed = {name.split(".")[-1] for name in CALLS}
    missing = {name for name in calls_that_take(*tables) if listed.isdisjoint(name.split("."))}
    # These hold a table, or only count their folds. `distributed.fit` takes Dask's frames alone.
    splitters = "UserItemKFold", "UserStratifiedKFold"
    assert missing == {"convert.Pairs", *(f"model_selection.{s}.get_n_splits" for s in splitters)}
