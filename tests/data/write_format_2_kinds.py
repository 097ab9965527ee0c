"""Write a format 2 file of each kind of model, and the answers that it must go on giving.

Usage: python tests/data/write_format_2_kinds.py   (only with release 0.2.0, commit 1ed566b)
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import PairwiseMatrixFactorizationCV, convert, inspection, save


def votes(n_users=20, n_items=10, each=30, seed=2):
    """Users with a taste of rank 1. Items are named, and a vote has a covariate."""
    rng = np.random.default_rng(seed)
    utility = np.outer(rng.normal(size=n_users), rng.normal(0, 3, n_items))
    utility += rng.normal(size=n_items)
    user, first = np.arange(n_users).repeat(each), rng.integers(n_items, size=n_users * each)
    second, length = (first + rng.integers(1, n_items, len(user))) % n_items, rng.random(len(user))
    y = rng.logistic(size=len(user)) < utility[user, first] - utility[user, second] + length
    X = pd.DataFrame({"user": user, "first": first, "second": second, "delta_length": length})
    return X.astype({"first": str, "second": str}), y


def fitted(kind):
    rng, (X, y) = np.random.default_rng(1), votes()
    plain, model = X.iloc[:, :3], Model(random_state=0)
    if kind == "covariates":
        return model.set_params(fit_position_bias=True).fit(X, y)
    if kind == "features":
        items = {"id": list(map(str, range(11))), "size": rng.random(11), "kind": [*"abc" * 4][:11]}
        users = {"id": range(21), "age": rng.random(21)}
        return model.set_params(item_features=items, user_features=users).fit(plain, y)
    if kind == "sampled":
        clicks = [(u, str(u % 2 * 5 + i)) for u in range(20) for i in rng.integers(6, size=3)]
        return model.fit(convert.from_interactions(clicks, n_negatives=4, random_state=0).X)
    if kind == "heavy":  # Too many items for joint cells.
        X, y = votes(4, 420, 1000)
        return model.fit(X.iloc[:, :3], y)
    if kind == "survey":
        return model.fit(X, y, rng.lognormal(size=20)[X["user"]])
    if kind == "counted":
        return model.fit(plain, y, rng.integers(1, 4, 20)[X["user"]])
    if kind == "decayed":
        return model.fit(plain, y, 0.01 * rng.random(len(X)))
    if kind == "copied":
        return model.fit(plain, y, 3)
    if kind == "folded":
        late = (X["user"] > 16) | (X.index % 30 == 0)
        model.fit(plain[~late], y[~late]).fold_in(plain[late], y[late])
        return model.fold_in([(19, "1", "unseen")])
    if kind == "global":
        return model.set_params(n_components=0).fit(X, y)
    if kind == "lone":
        return model.fit(plain.assign(user=0), y)
    if kind == "cv":
        return PairwiseMatrixFactorizationCV((1, 2), cv=3, random_state=0).fit(plain, y)
    return model.set_params(n_components=2, solver=kind, alpha=1.0).fit(plain, y)


KINDS = (
    *("covariates", "features", "sampled", "heavy", "survey", "counted", "decayed", "copied"),
    *("folded", "global", "lone", "cv", "lbfgs", "pgd"),
)


def questions(model):
    """Rows about known and unknown users and items."""
    rows = [(u, i, "2", 0.5) for u in (0, 1, 19, 20, 99) for i in ("1", "7", "10", "new")]
    X = pd.DataFrame(rows, columns=["user", "first", "second", "delta_length"])
    return X.iloc[:, : 3 + len(model.covariate_names_)]


def answers(model):
    """What the model says, and then what it says once a known and a new user have voted."""
    X, bayesian = questions(model), model.solver == "variational"
    found = {
        "probabilities": model.predict_proba(X)[:, 1],
        "utilities": np.ravel(model.predict_utility(X["user"], X["first"], return_std=bayesian)),
        "recommended": model.recommend([0, 19, 99], 2)["item"].astype(int),
        "item_bias": model.item_bias_[:10],
        "user_coef": model.user_coef_.ravel(),
        "rank": model.rank_,
    }
    if bayesian:
        offers = {"shown": ["1", "2", "3"], "length": [0, 1, 2]}
        found["shares"] = inspection.choice_shares(model, offers)["share"]
        found["errors"] = inspection.coefficients(model)["std_error"]
    if hasattr(model, "cv_results_"):
        found["cv_scores"] = model.cv_results_["mean_test_score"]
    model.fold_in(X.iloc[[0, 1, 16, 17]], [1, 0, 1, 0])
    found["after_fold_in"] = model.predict_proba(X)[:, 1]
    return {name: np.round(np.asarray(part, float), 6).tolist() for name, part in found.items()}


if __name__ == "__main__":
    for kind in KINDS:
        model, stem = fitted(kind), Path(__file__).with_name(f"format-2-{kind}")
        save(model, stem.with_suffix(".npz"))
        stem.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
