"""Pin the package's answers, to check a change that should not move them.

Usage: python benchmarks/panel.py record FOLDER [CASE_PREFIX ...]    (before the change)
       python benchmarks/panel.py compare FOLDER [CASE_PREFIX ...]   (after it)

`compare` lists all that is not bit-identical, and exits with 1 if any of it is beyond rounding.
Rounding depends on the processor and the libraries, so do both on one machine. A few fits magnify
it past the tolerance, as those of nearly noise-free orders or of features do; a real change moves
many cases. Needs the `test` extra.
"""

import pickle
import sys
import traceback
import warnings
from argparse import ArgumentParser, RawTextHelpFormatter
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, is_dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

from sklearn_compfact import (
    PairwiseMatrixFactorization,
    PairwiseMatrixFactorizationCV,
    convert,
    datasets,
    inspection,
    load,
    metrics,
    save,
    theory,
)
from sklearn_compfact.model_selection import UserItemKFold, UserStratifiedKFold

# What a case returns. A fitted estimator under the key "model" is asked every question.
type Answers = dict[str, Any]
type Arrays = dict[str, np.ndarray]
Model = partial(PairwiseMatrixFactorization, random_state=0)
Search = partial(PairwiseMatrixFactorizationCV, n_components=2, cv=3, random_state=0)
rng = np.random.default_rng
SIDES = ["user", "first", "second"]
LBFGS, PGD = {"solver": "lbfgs", "n_components": 2}, {"solver": "pgd", "n_components": 2}
POSITION, PROBIT, GLOBAL = {"fit_position_bias": True}, {"link": "probit"}, {"n_components": 0}
PRICE, BINARY = {"covariates": ["price"]}, {"binary": True, "random_state": 0}
SCORERS = metrics.accuracy_scorer, metrics.neg_log_loss_scorer, metrics.neg_choice_log_loss_scorer
OLD_FILES = Path(__file__).parents[1] / "tests" / "data"
VERDICTS = IDENTICAL, ROUNDING, DIFFERENT = "identical", "within rounding", "different"
# Shares of an array's largest magnitude. Cases with these prefixes use float64 throughout.
TOLERANCE, FINE_TOLERANCE, FINE = 1e-4, 1e-8, ("float64", "convert", "theory")


# Planted data. It comes from NumPy alone, so a change in `datasets` moves only its own case.


def utilities(n_users: int, n_items: int, rank: int = 2) -> np.ndarray:
    draw = rng(0).normal
    return draw(size=(n_users, rank)) @ draw(size=(rank, n_items)) + draw(size=n_items)


def votes(
    n_users: int = 40, n_items: int = 15, n: int = 2000, *, rank: int = 2, reach: int = 0, **extra
) -> tuple[pd.DataFrame, np.ndarray]:
    """Pairs, of items at most `reach` places apart on a ladder if that is given.

    `extra` may hold `named`, `ties`, `covariates` and `counted`.
    """
    draw, utility = rng(1), utilities(n_users, n_items, rank)
    user, first = draw.integers(n_users, size=n), draw.integers(n_items - reach, size=n)
    second = (first + draw.integers(1, reach + 1 if reach else n_items, n)) % n_items
    if reach:
        utility = 0.1 * utility + 0.2 * np.arange(n_items)
    X = pd.DataFrame({"user": user, "first": first, "second": second})
    margin = utility[user, first] - utility[user, second] + 0.3 + draw.logistic(size=n)
    if extra.get("named"):
        X = X.map("id {}".format)
    if extra.get("covariates"):
        X = X.assign(delta_length=draw.normal(0, 50, n), delta_bold=draw.integers(-1, 2, n))
        margin += (X["delta_length"] * (1 + user % 3) / 100 - X["delta_bold"] / 2).to_numpy()
    if extra.get("counted"):
        X["user_count"] = 1 + user % 4
    return X, np.where(abs(margin) < 0.5 * extra.get("ties", 0), 0.5, margin > 0)


def weighted(kind: str, **options: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    X, y = votes(**options)
    if kind == "counts":
        table = X.assign(y=y).value_counts(sort=False).reset_index()
        return table[X.columns], table["y"].to_numpy(), table["count"].to_numpy()
    survey, decay = rng(2).lognormal(size=len(X))[X["user"]], np.geomspace(1, 0.1, len(X))
    return X, y, {"survey": survey, "decay": decay, "both": survey * decay}[kind]


def tasks(n_users: int = 40, n_items: int = 12, each: int = 8, size: int = 4) -> pd.DataFrame:
    """A long table of offers, with what each kind of answer makes of them."""
    draw, n = rng(3), n_users * each
    shown = draw.random((n, n_items)).argsort()[:, :size].ravel()
    task, price = np.arange(n).repeat(size), draw.integers(1, 4, n * size).astype(float)
    value = utilities(n_users, n_items)[task // each, shown] - price + draw.gumbel(size=n * size)
    place = (-value).reshape(n, size).argsort().argsort().ravel()
    table = pd.DataFrame({"user": task // each, "task": task, "shown": shown, "price": price})
    table = table.assign(place=place, chosen=1 * (place == 0), stars=np.round(value / 2))
    return table.assign(best_worst=table["chosen"] - (place == size - 1))


def choices(table: pd.DataFrame | None = None, **options: Any) -> convert.Pairs:
    return convert.from_choices(tasks() if table is None else table, occasion="task", **options)


def best_worst(**options: Any) -> convert.Pairs:
    return convert.from_best_worst(tasks(), chosen="best_worst", occasion="task", **options)


def rankings(each: int = 4, rank: str = "place", **options: Any) -> convert.Pairs:
    table = tasks(each=each, size=7)
    table = table.assign(tied=1 + table["place"] // 2, n=1 + table["user"] % 5)
    return convert.from_rankings(table, item="shown", rank=rank, ranking="task", **options)


def ratings(**options: Any) -> convert.Pairs:
    table = tasks(n_items=20, each=1, size=12)
    return convert.from_ratings(table, item="shown", rating="stars", random_state=0, **options)


def clicks(**options: Any) -> convert.Pairs:
    liked = np.argwhere(utilities(60, 40) + rng(4).logistic(size=(60, 40)) > 2.5)
    return convert.from_interactions(liked.tolist(), n_negatives=4, random_state=0, **options)


def features(n: int, side: str, form: str = "table") -> Any:
    """Features that tell of the planted utilities, with two ids that have no comparisons."""
    draw, utility = rng(5), utilities(40, n) if side == "item" else utilities(n, 15).T
    signal, ids = np.vstack([utility[:3].T, draw.normal(size=(2, 3))]), np.arange(n + 2)
    if width := {"dense": 3, "wide": 2100}.get(form):
        return ids, np.hstack([signal, draw.normal(size=(n + 2, width))])
    if form == "sparse":
        return ids, sparse.csr_array(1.0 * np.hstack([signal > 0, draw.random((n + 2, 90)) < 0.05]))
    table = pd.DataFrame({"id": ids, "size": signal[:, 0], "flag": signal[:, 1] > 0})
    table["kind"] = np.where(signal[:, 2] > 0, "up", np.where(ids % 2, "odd", "even"))
    table["code"], table["plot"] = pd.Categorical(ids % 3), signal.tolist()
    table["tags"] = [list("abcd"[k % 3 : k % 5]) for k in ids]
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(ids**2, unit="D")
    table.loc[3, ["size", "kind", "day"]] = None
    return table.to_dict("list") if form == "dict" else table


# The questions


def strangers(ids: np.ndarray) -> list:
    return ["new 1", "new 2"] if isinstance(ids[0], str) else [9001, 9002]


def keyed(columns: Arrays, key: str, score: str) -> Arrays:
    """Rows in the order of `key`, since rounding swaps near ties. The scores keep theirs too."""
    order = np.lexsort([columns[name] for name in ("side", key) if name in columns])
    return {name: part[order] for name, part in columns.items()} | {"as listed": columns[score]}


def ask(model: Any, seen: bool = True, *, briefly: bool = False) -> Iterator[tuple[str, Any]]:
    """Every answer of a fitted model, which the later questions change."""
    draw, bayesian = rng(6), model.solver == "variational"
    known, met = model.users_[[0, -1]].tolist(), model.items_[[0, 1, 2, 3, -1]].tolist()
    users, items = known + strangers(known), met + strangers(met)[:1]
    covariates = {name: draw.normal(size=30) for name in model.covariate_names_}
    rows = [(u, items[k % 5], items[k % 5 - 1 - k // 5]) for u in users[:3] for k in range(10)]
    X = pd.DataFrame(rows, columns=SIDES).assign(**{f"delta_{k}": v for k, v in covariates.items()})
    y, grid = draw.choice([0, 0.5, 1], 30, p=[0.4, 0.1, 0.5]), (np.array(users)[:, None], items)

    def state() -> Answers:
        utility = model.predict_utility(*grid, return_std=bayesian)
        top = model.recommend(users, 4, exclude_seen=seen)
        return {"proba": model.predict_proba(X), "utility": utility, "top": top}

    def attributes() -> Answers:
        public = [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]
        return {name: getattr(model, name) for name in public if hasattr(model, name)}

    yield "attributes", attributes()
    yield "fitted", state()
    if briefly:
        model.fold_in(X[::2], y[::2])
        yield "fold_in", state()
        return
    yield "pickled", pickle.loads(pickle.dumps(model)).predict_proba(X)
    yield "predict", (model.predict(X), model.decision_function(X), model.score(X, y))
    yield "preference", model.predict_preference(*grid, met[1])
    yield "one preference", model.predict_preference(users[0], *met[:2])
    yield "one utility", model.predict_utility(users[0], met[0])
    yield "recommend", model.recommend(users, 3, exclude_seen=False, exclude=met[:2])
    limits = {"exclude": {users[0]: met[1:3]}, "candidates": items}
    yield "recommend among", model.recommend(users, exclude_seen=False, **limits)
    yield "similar", model.similar_items(met[:2], 3)
    yield "deviation", keyed(inspection.taste_deviation(model), "user", "deviation")
    offers = pd.DataFrame({"user": X["user"], "shown": 6 * met, "occasion": X.index // 5 % 2})
    offers = offers.assign(**covariates)
    listed = offers[offers["shown"] != met[0]]
    yield "choice", (model.predict_choice(offers), model.predict_choice(offers, worst=True))
    yield "choice of none", model.predict_choice(listed, none=met[0])
    yield "choice of anyone", model.predict_choice(offers[:5], user=None, occasion=None)
    yield "suggest", [model.suggest_pairs(user, 3) for user in (users[0], users[2], None)]
    yield "suggest among", [model.suggest_pairs(u, 2, candidates=items) for u in (users[1], None)]
    if bayesian:
        yield "coefficients", inspection.coefficients(model, confidence=0.8)
        yield "shares", inspection.choice_shares(model, offers[:10], scenario="occasion")
        weights = dict(zip(known, (1, 3), strict=True))
        yield "some", inspection.choice_shares(model, listed[:4], none=met[0], weights=weights)
    for side, add, ids in ("item", model.add_items, met), ("user", model.add_users, known):
        if (table := getattr(model, f"{side}_features")) is None:
            continue
        yield "importance", keyed(inspection.feature_importance(model), "feature", "importance")
        if isinstance(table, tuple):
            add((strangers(ids), table[1][2:4]))
        else:
            add(
                {k: table[k][2:4] for k in getattr(table, "columns", table)}
                | {"id": strangers(ids)}
            )
        yield f"add_{side}s", state()
    model.fold_in(X[::2], y[::2])
    yield "fold_in", state()
    model.fold_in(X[1::2], y[1::2], draw.uniform(0.5, 3, 15), history="replace")
    yield "fold_in replacing", state()
    picks = offers.assign(chosen=np.arange(30) % 5 == 2)[10:]
    picks = convert.from_choices(picks, occasion="occasion", covariates=list(covariates) or None)
    model.fold_in(picks.X, picks.y)
    yield "fold_in of choices", state() | attributes()
    model.fold_in(X[9:11], y[9:11], [1, 0], history="replace")
    model.forget_users([users[0], users[3]])
    yield "forget", state() | {"users": model.users_}


# The cases


def fit(data: tuple, make: Callable = Model, groups: Any = None, **params: Any) -> Answers:
    data, routed = data[:3], {} if groups is None else {"groups": groups}
    model = make(**params).fit(*data, **routed)
    return {"model": model, "scores": [model.score(*data), *(s(model, *data) for s in SCORERS)]}


def refit(before: tuple, after: tuple, **params: Any) -> Answers:
    return fit(after, Model(warm_start=True, **params).fit(*before[:3]).set_params)


def formed(form: Callable, **options: Any) -> Answers:
    X, y = votes(**options)
    return fit((form(X), y))


def unbranded() -> Answers:
    """Offers that differ by their covariates alone, and are often equal."""
    model, offers = Model().fit(*choices(shown=None, **PRICE)[:3]), tasks(2)
    shares = inspection.choice_shares(model, offers, None, "task")
    return {"choice": model.predict_choice(offers, shown=None, occasion="task"), "shares": shares}


def board(data: tuple, params: dict | None = None, **options: Any) -> Answers:
    data, model = data[:3], Model(**params or {})
    found = {"board": inspection.leaderboard(model, *data, random_state=0, **options)}
    return found | {"wins": inspection.win_probabilities(model, *data, top=5)}


def audit(data: tuple) -> Answers:
    X, y, *weights = data[:3]
    user = pd.DataFrame(X)["user"].to_numpy()
    if "answer" not in pd.DataFrame(X):
        y = np.select([user == 0, user == 1, user == 2], [1, 0.5, 1 - y], y)
    return inspection.audit_users(Model(), X, y, *weights)


def on_dask(data: tuple, keep_seen: bool, **params: Any) -> Answers:
    import dask.dataframe as dd
    from dask.distributed import Client, LocalCluster

    from sklearn_compfact import distributed

    frame = dd.from_pandas(pd.DataFrame(data[0]).assign(y=data[1], w=data[2]), npartitions=3)
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=False, **local) as cluster, Client(cluster):
        model = distributed.fit(Model(**params), frame, "y", "w", keep_seen=keep_seen)
    return {"model": model, "seen": keep_seen}


def splits() -> Answers:
    data = {
        "votes": (*votes(), None, None),
        "choices": choices(),
        "rankings": rankings(1),
        "ratings": ratings(),
    }
    splitters = [Fold(3, random_state=0) for Fold in (UserStratifiedKFold, UserItemKFold)]
    splitters += [Fold(2, shuffle=False) for Fold in (UserStratifiedKFold, UserItemKFold)]
    return {
        k: [list(s.split(X, y, groups)) for s in splitters] for k, (X, y, _, groups) in data.items()
    }


def measures() -> Answers:
    (X, y, w), p = weighted("decay", ties=True), rng(7).random(2000)
    model, relevant = Model().fit(X, y), X[["user", "first"]][:90]
    top = model.recommend(range(35), 6, exclude_seen=False)
    pairwise = metrics.pairwise_accuracy, metrics.pairwise_log_loss
    at_k = metrics.ndcg_at_k, metrics.precision_at_k, metrics.recall_at_k
    return {
        "pairwise": [(f(y, p, sample_weight=w), f(None, model.predict_proba(X))) for f in pairwise],
        "at_k": [(f(relevant, top, 4), f(relevant.to_numpy(), top)) for f in at_k],
        "choice": metrics.choice_log_loss(model, *best_worst()[:3]),
    }


def theories() -> Answers:
    X, U, V = votes()[0].to_numpy(), rng(8).normal(size=(40, 2)), rng(9).normal(size=(15, 2))
    reports = [theory.diagnose(rows, rank) for rows, rank in ((X, 2), (X[:12], 3), (X, 0))]
    return {
        "diagnose": [(report, str(report)) for report in reports],
        "truth": [
            f(U, V) for f in (theory.balanced_factors, theory.incoherence, theory.condition_number)
        ],
        "errors": [f(U + 0.1, V**3, U, V) for f in (theory.aligned_error, theory.utility_error)],
        "links": [theory.link_constants(2, link) for link in ("logistic", "probit")],
        "guarantee": [theory.guarantee(U / 4, V / 4, link=k) for k in ("logistic", "probit")],
        "sizes": (theory.sampling_constant(40, 15), theory.practical_sample_size(40, 15, 2)),
        "deviation": [theory.sampling_deviation(X, U, V, dual=dual) for dual in (False, True)],
    }


def planted() -> Answers:
    make = partial(datasets.make_comparisons, 9, 7, 2, 50, return_truth=True, random_state=0)
    factors = rng(0).normal(size=(2, 6, 2))
    options = (
        {},
        {"skew": 1, "bias_scale": 1, "link": "probit"},
        {"noiseless": True, "factors": tuple(factors)},
    )
    return {"made": [make(**option) for option in options]}


def conversions() -> dict[str, Callable[[], convert.Pairs]]:
    (X, y), long = votes(n=200, named=True, ties=True), tasks(6)
    arena = X.assign(
        winner=np.select([y == 1, y == 0], ["model_a", " B"], "tie"), y=y, id=X["first"]
    )
    arena = arena.assign(a=y == 1, b=y == 0, t=y == 0.5, n=X.index % 3 + 1, m=X.index % 4)
    ids, wins = list("abcde"), rng(0).integers(4, size=(5, 5)) * (1 - np.eye(5))
    ordered = long.sort_values(["task", "place"]).groupby("task")
    wide = ordered.agg(
        user=("user", "first"),
        order=("shown", list),
        best=("shown", "first"),
        worst=("shown", "last"),
    )
    wide[[*"pqrs"]] = long["shown"].to_numpy().reshape(-1, 4)
    ranks = long.pivot(index="task", columns="shown", values="place").rename(columns=str)
    lists = {"u": ["a", ["b", "c"], "d"], "v": ["e", "a"]}
    outcomes = partial(convert.from_outcomes, arena)
    text = arena.assign(winner=arena["winner"].mask(arena["a"], arena["id"]), n=arena["n"].map(str))
    two = long.assign(chosen=long["place"] < 2)
    listed = long.assign(price=long["price"].mask(long["shown"] == 0))
    return {
        "outcomes": partial(
            outcomes, covariates={"size": ("n", "m"), "gap": "m"}, weight="n", group="m"
        ),
        "outcomes-text": partial(convert.from_outcomes, text, weight="n"),
        "outcomes-ids": partial(outcomes, None, winner="id"),
        "outcomes-numbers": partial(outcomes, winner="y", **BINARY),
        "outcomes-one-hot": partial(outcomes, winner=["a", "b", "t"], swap=False, **BINARY),
        "outcomes-scores": partial(outcomes, scores=("n", "m")),
        "outcomes-labels": partial(outcomes, labels={"tie": 0.4}),
        "outcomes-blanks": lambda: convert.from_outcomes(
            arena.mask(arena == "id 3"), blanks="skip"
        ),
        "outcomes-polars": lambda: convert.from_outcomes(pl.from_pandas(arena)),
        "matrix": partial(convert.from_matrix, wins, ids, **BINARY),
        "matrix-frame": partial(convert.from_matrix, pd.DataFrame(wins, ids, ids)[::-1]),
        "matrix-dict": partial(
            convert.from_matrix, {"name": ids, **dict(zip(ids, wins, strict=True))}
        ),
        "matrix-sparse": partial(convert.from_matrix, sparse.csr_array(wins)),
        "choices": partial(choices, **PRICE, **BINARY),
        "choices-several": partial(choices, two),
        "choices-none": partial(choices, long[long["shown"] > 2], none=99, **PRICE),
        "choices-none-listed": partial(choices, listed, none=0, **PRICE),
        "choices-winners": partial(choices, two.assign(price=two.index), shown=None, **PRICE),
        "choices-equal": partial(choices, shown=None, **PRICE),
        "choices-blanks": partial(choices, long.replace({"shown": {3: np.nan}}), blanks="skip"),
        "choices-wide": partial(convert.from_choices, wide, shown=[*"pqrs"], chosen="best"),
        "choices-lists": partial(convert.from_choices, [("u", ids, "b"), ("v", ids[:2], "a")]),
        "best-worst": partial(best_worst, **PRICE, **BINARY),
        "best-worst-wide": partial(
            convert.from_best_worst, wide, shown="order", best="best", worst="worst"
        ),
        "best-worst-lists": partial(convert.from_best_worst, [("u", ids, "b", "e")]),
        "rankings": partial(rankings, rank="tied", **BINARY),
        "rankings-no-ties": partial(rankings, rank="tied", ties=False),
        "rankings-count": partial(rankings, 1, count="n", unranked="last"),
        "rankings-ballots": partial(
            convert.from_rankings, wide[["order"]].assign(n=2), order="order", count="n"
        ),
        "rankings-max-pairs": partial(rankings, max_pairs=5, random_state=0),
        "rankings-items": partial(convert.from_rankings, ranks, None, items=list(ranks)),
        "rankings-order": partial(convert.from_rankings, wide, order="order"),
        "rankings-places": partial(
            convert.from_rankings, wide.mask(wide == 7), order=[*"pqrs"], blanks="skip"
        ),
        "rankings-lists": partial(
            convert.from_rankings, lists, unranked="last", catalogue=[*"abcdef"]
        ),
        "ratings": partial(ratings, ties=True, binary=True),
        "ratings-max-pairs": partial(ratings, max_pairs=10),
        "interactions": partial(clicks, binary=True),
        "interactions-catalogue": partial(clicks, popularity=0, catalogue=range(50)),
        "interactions-sparse": partial(
            convert.from_interactions, sparse.csr_array(wins), random_state=0
        ),
    }


START = rng(0).normal(size=(40, 2)), rng(1).normal(size=(15, 2))
BY_FIRST = votes(named=True)[0].assign(answer=lambda X: X["first"]).drop_duplicates()
APART = (np.vstack([votes()[0], votes(n=300)[0] + 50, [[0, 1, 1]]]),)
MANY = 20, 450, 20_000  # Users who meet too many items for joint cells.
CASES: dict[str, Callable[[], Answers]] = {
    "pairs": lambda: fit(votes()),
    "pairs-many-items": lambda: fit(votes(*MANY)),
    "pairs-many-covariates": lambda: fit(votes(*MANY, covariates=True, ties=True), **POSITION),
    "pairs-many-probit": lambda: fit(weighted("both", n_users=20, n_items=450, n=20_000), **PROBIT),
    "pairs-large": lambda: fit(votes(1500, 200, 120_000)),
    "pairs-thin": lambda: fit(votes(600, 20, 4000)),
    "pairs-rank-20": lambda: fit(votes(150, 50, 60_000, rank=20)),
    "pairs-ties": lambda: fit(votes(ties=True)),
    "pairs-probabilities": lambda: fit((votes()[0], 0.2 + 0.7 * votes()[1])),
    "pairs-user-count": lambda: fit(votes(counted=True)),
    "pairs-probit": lambda: fit(votes(ties=True), **PROBIT),
    "pairs-position": lambda: fit(votes(), **POSITION),
    "pairs-covariates": lambda: fit(votes(covariates=True, named=True), **POSITION),
    "pairs-ladder": lambda: fit(votes(30, 80, 5000, reach=3)),
    "pairs-ladder-global": lambda: fit(votes(30, 600, 12_000, reach=3, covariates=True), **GLOBAL),
    "pairs-ladder-large": lambda: fit(votes(5000, 300, 500_000, reach=3), n_components=1),
    "pairs-idle-covariate": lambda: fit((votes()[0].assign(delta_nil=0.0), votes()[1])),
    "pairs-one-user": lambda: fit(votes(1)),
    "pairs-global": lambda: fit(votes(covariates=True), **GLOBAL, **POSITION),
    "pairs-no-bias": lambda: fit(votes(), fit_item_bias=False),
    "pairs-init": lambda: fit(votes(), init=START),
    "pairs-random-init": lambda: fit(votes(), init="random", n_components=3, tol=1e-2),
    "pairs-unconverged": lambda: fit(votes(), max_iter=3),
    "pairs-disconnected": lambda: fit(APART),
    **{f"weights-{k}": lambda k=k: fit(weighted(k)) for k in ("survey", "counts", "decay", "both")},
    "weights-global": lambda: fit(weighted("counts", n_users=1), **GLOBAL),
    "weights-zero": lambda: fit((*votes(), np.arange(2000) % 3)),
    "answers-choices": lambda: fit(choices()),
    "answers-covariates": lambda: fit(choices(**PRICE), **PROBIT),
    "answers-profiles": lambda: fit(choices(tasks().assign(shown=lambda t: t.shown % 5), **PRICE)),
    "answers-many-items": lambda: fit(choices(tasks(10, 450, 300, 5), **PRICE)),
    "answers-global": lambda: fit(choices(**PRICE), **GLOBAL),
    "answers-best-worst": lambda: fit(best_worst()),
    "answers-rankings": lambda: fit(rankings(rank="tied")),
    "answers-ballots": lambda: fit(rankings(1, count="n", **BINARY)),
    "answers-ties": lambda: fit((BY_FIRST, votes(ties=True)[1][BY_FIRST.index], 2)),
    "answers-unbranded": unbranded,
    "answers-noiseless": lambda: fit(
        convert.from_rankings([(u, [*range(30)][:: u % 2 * 2 - 1]) for u in range(20)])
    ),
    "answers-ratings": lambda: fit(ratings()),
    "sampled": lambda: fit(clicks()),
    "sampled-answers": lambda: fit((pd.DataFrame(clicks().X).assign(answer=clicks().groups),)),
    "sampled-features": lambda: fit(clicks(), item_features=features(40, "item")),
    **{
        f"features-{k}": lambda k=k: fit(
            votes(), item_features=features(15, "item", k), user_features=features(40, "user", k)
        )
        for k in ("table", "dict", "dense", "sparse")
    },
    "features-polars": lambda: fit(
        votes(covariates=True),
        item_features=pl.from_pandas(features(15, "item").drop(columns="code")),
    ),
    "features-wide": lambda: fit(
        votes(2000, n=20_000), user_features=features(2000, "user", "wide")
    ),
    "features-global": lambda: fit(votes(), item_features=features(15, "item")[1:], **GLOBAL),
    "input-list": lambda: formed(lambda X: list(X.itertuples(index=False)), named=True),
    "input-mixed": lambda: formed(lambda X: X.astype({"user": str}).to_numpy()),
    "input-array": lambda: formed(lambda X: X.to_numpy(float) * 10**10),
    "input-text": lambda: formed(lambda X: X.to_numpy(str), named=True),
    "input-categories": lambda: formed(lambda X: X.astype("category"), named=True),
    "input-polars": lambda: formed(pl.from_pandas, named=True, covariates=True),
    "input-pyarrow": lambda: formed(pa.Table.from_pandas, named=True, counted=True),
    "warm-same": lambda: refit(votes(), votes()),
    "warm-ids": lambda: refit(votes(30, 12), votes()),
    "warm-covariates": lambda: refit(votes(), votes(30, 12, covariates=True), **POSITION),
    "warm-features": lambda: refit(votes(n=500), votes(), item_features=features(15, "item")),
    "warm-users": lambda: refit(votes(), votes(45), user_features=features(40, "user")),
    "pgd-paper": lambda: fit(
        votes(), alpha=0, learning_rate=0.5, balance=0.1, incoherence=3, max_iter=40, **PGD
    ),
    "pgd-diverging": lambda: fit(votes(), alpha=1, learning_rate=1e4, project=False, **PGD),
    "float64": lambda: fit(votes(), dtype=np.float64),
    "float64-pgd": lambda: fit(votes(), dtype=np.float64, alpha=0, max_iter=50, **PGD),
    "cv": lambda: fit(votes(), Search),
    "cv-answers": lambda: fit(choices(**PRICE), Search),
    "cv-rankings": lambda: fit(rankings(1), Search),
    "cv-groups": lambda: fit(ratings(), Search, ratings().groups),
    "cv-ratings": lambda: fit(ratings(), Search, n_components=[1, 3]),
    "cv-features": lambda: fit(weighted("survey"), Search, user_features=features(40, "user")),
    "cv-splitter": lambda: fit(votes(), Search, cv=UserItemKFold(2, random_state=0)),
    "cv-few-groups": lambda: fit(votes(1), Search, np.zeros(2000, int)),
    "cv-no-bias": lambda: fit(votes(), Search, fit_item_bias=False),
    "cv-lbfgs": lambda: fit(votes(), Search, solver="lbfgs"),
    "board": lambda: board(votes(named=True)),
    "board-global": lambda: board(votes(), GLOBAL, scale="elo", anchor=(3, 1200), confidence=0.8),
    "board-one-user": lambda: board(weighted("counts", n_users=1)),
    "board-groups": lambda: board(votes(), groups=np.arange(2000) // 7),
    "board-two-groups": lambda: board(
        votes(), groups=np.c_[votes()[0]["user"], np.arange(2000) % 90]
    ),
    "board-nested": lambda: board(votes(), groups=votes()[0][["user"]].eval("team = user // 4")),
    "board-own-groups": lambda: board(votes(), groups=np.arange(2000)),
    "board-counted-groups": lambda: board(
        weighted("counts"), groups=weighted("counts")[0].index // 2
    ),
    "board-merged": lambda: board(votes(1, ties=True), n_resamples=20),
    "board-many-choices": lambda: board(choices(tasks(each=60))),
    "board-disconnected": lambda: board(APART),
    "board-choices": lambda: board(choices(**PRICE)),
    "board-rankings": lambda: board(rankings(rank="tied")),
    "board-best-worst": lambda: board(best_worst(), anchor=2),
    "board-covariates": lambda: board(votes(covariates=True, ties=True), POSITION),
    "board-probit": lambda: board(votes(ties=True), PROBIT, scale="elo"),
    **{f"board-{k}": lambda k=k: board(weighted(k)) for k in ("survey", "counts", "decay")},
    "board-user-count": lambda: board(votes(counted=True)),
    "board-thin": lambda: board(votes(20, 40, 60)),
    "board-bootstrap": lambda: board(votes(covariates=True, counted=True), n_resamples=20),
    "board-bootstrap-answers": lambda: board(choices(), n_resamples=20, anchor=1),
    "board-bootstrap-one-user": lambda: board(weighted("counts", n_users=1), n_resamples=20),
    "board-large": lambda: board(votes(1500, 60, 150_000, covariates=True), POSITION),
    "audit": lambda: audit(votes(ties=True)),
    "audit-weights": lambda: audit(weighted("both", covariates=True, counted=True)),
    "audit-answers": lambda: audit(choices()),
    "dask": lambda: on_dask(weighted("survey", covariates=True), True, **POSITION),
    "dask-unseen": lambda: on_dask(choices(), False, user_features=features(40, "user")),
    "splitters": splits,
    "metrics": measures,
    "theory": theories,
    "datasets": planted,
}
for solver, point in ("lbfgs", LBFGS), ("pgd", PGD):
    CASES |= {
        solver: lambda p=point: fit(votes(), **p),
        f"{solver}-global": lambda p=point: fit(votes(), **p | GLOBAL),
        f"{solver}-position": lambda p=point: fit(
            weighted("decay", ties=True), alpha=1, **p, **POSITION, **PROBIT
        ),
        f"{solver}-pooled": lambda p=point: fit(rankings(1), **p | GLOBAL),
        f"{solver}-answers": lambda p=point: fit(rankings(1), **p),
        f"{solver}-init": lambda p=point: fit(
            votes(counted=True), alpha=1, init=START, fit_item_bias=False, **p
        ),
        f"{solver}-sampled": lambda p=point: fit(clicks(), alpha=2, init="random", **p),
        f"{solver}-warm": lambda p=point: refit(votes(30, 12), votes(), alpha=1, **p),
    }
CASES |= {f"convert-{name}": lambda f=f: {"pairs": f()} for name, f in conversions().items()}
for old in sorted(OLD_FILES.glob("*.npz")):
    CASES[f"file-{old.stem}"] = lambda old=old: dict(ask(load(old), briefly=True))


# Recording and comparing


def flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Nested answers as arrays that need no pickle. Objects become text that shows their type."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    elif is_dataclass(value):
        value = asdict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, list) and all(isinstance(part, float) for part in value):
        value = np.array(value)
    if isinstance(value, dict):
        yield f"{name}/keys", np.array(list(value), str)
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten(f"{name}/{key}", part)
    elif (array := np.array(value)).dtype == object:
        yield name, np.array([f"object {v!r}" for v in array.flat], str).reshape(array.shape)
    else:
        yield name, array


def run(case: str, folder: Path, recording: bool) -> Arrays:
    found: Arrays = {}
    with warnings.catch_warnings(record=True) as caught, TemporaryDirectory() as scratch:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # These come when garbage is collected.
        answers = CASES[case]()
        sources = {"": answers.items()}
        if (model := answers.pop("model", None)) is not None:
            recorded, seen = folder / f"{case}.model.npz", answers.pop("seen", True)
            saved = recorded if recording else Path(scratch, "model.npz")
            save(model, saved)
            sources[""] = chain(answers.items(), ask(model, seen))
            sources["saved file/"] = ask(load(saved), seen, briefly=True)
            sources["recorded file/"] = ask(load(recorded), seen, briefly=True)
        for prefix, source in sources.items():
            for name, value in source:
                found.update(flatten(prefix + name, value))
    said = sorted(f"{w.category.__name__}: {w.message}" for w in caught)
    return found | {"warnings": np.array("\n".join(said))}


def difference(old: np.ndarray, new: np.ndarray) -> tuple[float, str] | None:
    """How far an answer has moved, as a share of its scale and in words. None if not at all."""
    if old.dtype != new.dtype and not old.dtype.kind == new.dtype.kind == "U":
        return np.inf, f"dtype {old.dtype} -> {new.dtype}"
    if old.shape != new.shape:
        return np.inf, f"shape {old.shape} -> {new.shape}"
    if old.dtype.kind != "f":
        if not (moved := old != new).any():
            return None
        first = f"{old[moved][0].item()!r} -> {new[moved][0].item()!r}"
        return np.inf, f"{moved.sum()} of {old.size} changed, first {first}"
    if old.tobytes() == new.tobytes():
        return None
    finite = np.isfinite(old) & np.isfinite(new)
    if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
        return np.inf, "NaN or infinity in other places"
    gap, scale = (float(abs(a).max(initial=0)) for a in (old[finite] - new[finite], old[finite]))
    return gap / (scale or 1), f"{gap / (scale or 1):.1e} of the scale {scale:.3g}"


def compare(case: str, old: Arrays, new: Arrays) -> str:
    changes = {name: (np.inf, "gone" if name in old else "new") for name in old.keys() ^ new.keys()}
    changes |= {k: change for k in old if k in new and (change := difference(old[k], new[k]))}
    if not changes:
        return IDENTICAL
    tolerance = FINE_TOLERANCE if case.startswith(FINE) else TOLERANCE
    worst = sorted(changes, key=lambda name: (-changes[name][0], name))
    verdict = DIFFERENT if changes[worst[0]][0] > tolerance else ROUNDING
    print(f"{case}: {verdict}, in {len(changes)} of {len(old)} answers")
    for name in worst:
        print(f"    {name}: {changes[name][1]}")
    return verdict


def main() -> int:
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="CASE_PREFIX")
    args = parser.parse_args()
    for prefix in args.prefixes:
        if not any(case.startswith(prefix) for case in CASES):
            parser.error(f"No case starts with {prefix!r}. The cases are {', '.join(CASES)}.")
    if recording := args.action == "record":
        args.folder.mkdir(parents=True, exist_ok=True)
    tally, n_answers = Counter(), 0
    for case in (case for case in CASES if case.startswith(tuple(args.prefixes))):
        path = args.folder / f"{case}.npz"
        try:
            found = run(case, args.folder, recording)
            n_answers += len(found)
            if recording:
                np.savez(path, **found)
                tally["recorded"] += 1
            else:
                with np.load(path) as old:
                    tally[compare(case, dict(old), found)] += 1
        except Exception:
            print(f"{case}: failed\n{traceback.format_exc()}")
            tally["failed" if recording else DIFFERENT] += 1
    kinds = ("recorded", "failed") if recording else VERDICTS
    counts = ", ".join(f"{tally[kind]} {kind}" for kind in kinds)
    print(f"{tally.total()} cases, {n_answers} answers: {counts}")
    return int(tally["failed"] + tally[DIFFERENT] > 0)


if __name__ == "__main__":
    sys.exit(main())
