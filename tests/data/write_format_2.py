"""Write the format 2 file that every later release must read, and the answers that it must give.

Usage: python tests/data/write_format_2.py   (never again, once that format is released)
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_compfact import PairwiseMatrixFactorization, save

N_USERS, N_ITEMS = 24, 12
COLUMNS = ["user", "first", "second", "answer", "delta_price"]


def study(n_users=N_USERS):
    """Picks among two or three priced items, and features of more ids than took part."""
    rng = np.random.default_rng(0)
    age, size = rng.normal(size=n_users + 1), rng.normal(size=N_ITEMS + 1)
    utility = 2 * np.outer(age, size) + rng.normal(size=N_ITEMS + 1)
    rows = []
    for user, answer in np.ndindex(n_users, 16):
        shown = rng.permutation(N_ITEMS)[: 2 + answer % 2]
        price = rng.integers(1, 5, len(shown))
        best = np.argmax(utility[user, shown] - price / 2 + rng.gumbel(size=len(shown)))
        for other in np.flatnonzero(shown != shown[best]):
            a, b = sorted([best, other])
            pair = f"item {shown[a]}", f"item {shown[b]}"
            rows.append((user, *pair, answer, price[a] - price[b], int(a == best)))
    table = pd.DataFrame(rows, columns=[*COLUMNS, "won"])
    items = {
        "item": [f"item {k}" for k in range(N_ITEMS + 1)],
        "size": size,
        "tags": [["big"] * int(value > 0) + ["odd"] * (k % 2) for k, value in enumerate(size)],
    }
    return table[COLUMNS], table["won"], items, (np.arange(n_users + 1), age[:, None])


def fitted():
    """A model that fills every entry of the format."""
    X, y, items, users = study()
    model = PairwiseMatrixFactorization(
        2, fit_position_bias=True, item_features=items, user_features=users, random_state=0
    )
    later = [(99, "item 1", "item 2", 0, 1.0), (99, "item 1", "unseen", 0, -2.0)]
    return model.fit(X, y).fold_in(pd.DataFrame(later, columns=COLUMNS))


def answers(model):
    """What the model says of known, folded-in, described and unseen ids. It changes the model."""
    users, items = [0, 5, 99, N_USERS, 100], ["item 1", "item 7", f"item {N_ITEMS}", "new"]
    rows = [(user, item, "item 2", 0, 1.5) for user in users for item in items]
    X = pd.DataFrame(rows, columns=COLUMNS)
    model.add_items({"item": ["new"], "size": [1.0], "tags": [["big"]]})
    return {
        "probabilities": model.predict_proba(X)[:, 1].tolist(),
        "std": model.predict_utility(X["user"], X["first"], return_std=True)[1].tolist(),
        "scores": model.recommend(users, 2)["score"].tolist(),
        "user_coef": model.user_coef_.ravel().tolist(),
    }


if __name__ == "__main__":
    model, stem = fitted(), Path(__file__).with_name("format-2")
    save(model, stem.with_suffix(".npz"))
    stem.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
