"""How many votes `suggest_pairs(None)` saves when new items arrive, and how long it takes.

Usage: python benchmarks/questions.py [SECTION ...]
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from measuring import print_sections, race, winner_first

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.inspection import leaderboard

Rows = Iterator[tuple[str, ...]]
Model = partial(PairwiseMatrixFactorization, random_state=0)
N_VOTERS, N_OLD, N_OLD_VOTES = 1000, 30, 6000
# In each wave two items arrive. Suggested pairs are asked for in batches, with a refit between.
N_WAVES, N_NEW, WAVE_VOTES, BATCH = 5, 2, 1200, 50


def widest_interval(seed: int, params: dict, n_votes: int, suggested: bool) -> float:
    """The board's widest 90% interval after `n_votes` in each wave."""
    rng, n_items = np.random.default_rng(seed), N_OLD + N_WAVES * N_NEW
    tastes = rng.normal(size=(N_VOTERS, 2)) @ rng.normal(0, 0.3, (2, n_items))
    utilities = rng.normal(0, 0.6, n_items) + tastes

    def uniform(n_shown: int, size: int) -> np.ndarray:
        first = rng.integers(n_shown, size=size)
        return np.column_stack([first, (first + rng.integers(1, n_shown, size)) % n_shown])

    def votes(pairs: np.ndarray) -> np.ndarray:
        voter = rng.integers(N_VOTERS, size=(len(pairs), 1))
        lost = rng.logistic(size=len(pairs)) > utilities[voter, pairs] @ [1, -1]
        return np.hstack([voter, np.where(lost[:, None], pairs[:, ::-1], pairs)])

    X, model = votes(uniform(N_OLD, N_OLD_VOTES)), Model(warm_start=True, **params)
    for n_shown in range(N_OLD + N_NEW, n_items + 1, N_NEW):
        for _ in range(n_votes // BATCH):
            pairs = uniform(n_shown, BATCH)
            if suggested:
                asked = model.fit(X).suggest_pairs(None, BATCH, candidates=range(n_shown))
                pairs = np.column_stack([asked["first"], asked["second"]])
            X = np.vstack([X, votes(pairs)])
    board = leaderboard(model, X)
    return max(board["upper"] - board["lower"])


def arrivals() -> Rows:
    shares = (1, False), (2, True), (4, True)
    yield "Widest interval", "Uniform pairs", "Suggested, half the votes", "Suggested, a quarter"
    for name, params in {
        "Default": {},
        "One global ranking": {"n_components": 0},
        "lbfgs, rank 2": {"n_components": 2, "solver": "lbfgs", "alpha": 3},
    }.items():
        widths = [
            [widest_interval(seed, params, WAVE_VOTES // part, asks) for part, asks in shares]
            for seed in range(3)
        ]
        yield name, *(f"{width:.3f}" for width in np.mean(widths, axis=0))


def time() -> Rows:
    model = Model(4).fit(winner_first(10_000, 100_000, 4, 1_000_000))
    yield f"Milliseconds, {len(model.items_):,} items", "1 pair", "100 pairs", "1,000 pairs"
    for name, user in (("For the board", None), ("For a user", model.users_[0])):
        times = race(*(partial(model.suggest_pairs, user, n) for n in (1, 100, 1000)))
        yield name, *(f"{1000 * seconds:.0f}" for seconds in times)


if __name__ == "__main__":
    print_sections(arrivals, time)
