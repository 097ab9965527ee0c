"""Leaderboards: speed beside arena-rank, coverage, bad voters and size.

Usage: python benchmarks/leaderboard.py [peer coverage attacks suggestions size]

Only `peer` needs arena-rank. docs/speed.md says how to install it.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from measuring import forget_peak_memory, memory, print_sections, race, seconds
from scipy.special import expit

from sklearn_compfact import PairwiseMatrixFactorization as Model
from sklearn_compfact import convert
from sklearn_compfact.inspection import audit_users, leaderboard

Rows = Iterator[tuple[str, ...]]
Rng = np.random.Generator
STYLES = {"length": 0.3, "headers": 0.1, "bold": 0.05}


def board(*args: Any, **options: Any) -> pd.DataFrame:
    return pd.DataFrame(leaderboard(*args, **options)).set_index("item").sort_index()


def random_rows(rng: Rng, n_users: int, n_items: int, size: int) -> np.ndarray:
    first = rng.integers(n_items, size=size)
    second = (first + rng.integers(1, n_items, size)) % n_items
    return np.column_stack([rng.integers(n_users, size=size), first, second])


def outcomes(rng: Rng, X: np.ndarray, scores: np.ndarray, extra: Any = 0) -> np.ndarray:
    return 1.0 * (rng.logistic(size=len(X)) < scores[X[:, 1]] - scores[X[:, 2]] + extra)


def quirks(rng: Rng, X: np.ndarray, group: np.ndarray, sd: float) -> np.ndarray:
    """What each group's own taste for the two items adds to the margin."""
    taste = rng.normal(0, sd, (group.max() + 1, X[:, 1:].max() + 1))
    return taste[group, X[:, 1]] - taste[group, X[:, 2]]


def arena_votes(n_users: int, styles: list[str]) -> pd.DataFrame:
    """A million votes on 100 models, of which a fifth are ties."""
    rng, size = np.random.default_rng(0), 1_000_000
    X, scores = random_rows(rng, n_users, 100, size), rng.normal(0, 0.6, 100)
    habit = rng.normal(0, 0.5, (100, len(styles)))
    style = habit[X[:, 1]] - habit[X[:, 2]] + rng.normal(size=(size, len(styles)))
    extra = style @ [STYLES[name] for name in styles] + quirks(rng, X, X[:, 0], 0.5 * (n_users > 1))
    winner = np.where(rng.random(size) < 0.2, 2, outcomes(rng, X, scores, extra).astype(int))
    names = np.array([f"model-{item:03}" for item in range(100)])
    votes = {"voter": X[:, 0], "model_a": names[X[:, 1]], "model_b": names[X[:, 2]]}
    votes["winner"] = np.array(["model_b", "model_a", "tie"])[winner]
    votes |= {f"delta_{name}": column for name, column in zip(styles, style.T, strict=True)}
    return pd.DataFrame(votes).astype(dict.fromkeys(list(votes)[1:4], "string[pyarrow]"))


def arena_rank(styles: list[str]) -> Callable[[pd.DataFrame], np.ndarray]:
    from arena_rank.models.bradley_terry import BradleyTerry
    from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
    from arena_rank.utils.data_utils import ContextualPairDataset, PairDataset

    # Its ridge and its reweighting of pairs are off, so that both sides fit one model. It compiles
    # for each instance, so one is reset and used again.
    model = ContextualBradleyTerry(100, len(styles), reg=0) if styles else BradleyTerry(100)
    read = PairDataset.from_pandas
    if styles:
        columns = [f"delta_{name}" for name in styles]
        read = partial(ContextualPairDataset.from_pandas, feature_cols=columns)
        read = partial(read, reweighted=False, normalize_features=False)

    def run(votes: pd.DataFrame) -> np.ndarray:
        model.fitted, model.params = False, {k: 0 * part for k, part in model.params.items()}
        result = model.compute_ratings_and_cis(read(votes), significance_level=0.1)
        return np.array([result[name] for name in ("ratings", "rating_lower", "rating_upper")])

    return run


def as_arrays(votes: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    winner = votes["winner"]
    y = (winner == "model_a").to_numpy(float) + (winner == "tie").to_numpy(float) / 2
    return votes.drop(columns="winner"), y


def converted(votes: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    styles = {name: f"delta_{name}" for name in STYLES if f"delta_{name}" in votes}
    return convert.from_outcomes(votes, "voter", "model_a", "model_b", covariates=styles)[:2]


def beside_arena_rank(n_users: int, styles: list[str]) -> tuple[str, ...]:
    votes, theirs = arena_votes(n_users, styles), arena_rank(styles)
    model = Model(0) if n_users == 1 else Model(random_state=0)
    jobs = [
        lambda: theirs(votes),
        lambda: board(model, *as_arrays(votes), scale="elo"),
        lambda: board(model, *converted(votes), scale="elo"),
    ]
    (rating, lower, upper), ours, _ = (job() for job in jobs)  # Compiles both sides.
    gap = np.abs(ours["score"] - rating + rating.mean() - 1000).max()
    ratio = (ours["upper"] - ours["lower"]) / (upper - lower)
    peer_time, *times = race(*jobs)
    return (
        ("One global ranking" if n_users == 1 else f"{n_users:,} voters with tastes")
        + (", 3 covariates" if styles else ""),
        f"{peer_time:.2f} s",
        *(f"{1000 * own:.0f} ms, {peer_time / own:.1f}×" for own in times),
        f"{gap:.2f}",
        f"{ratio.min():.2f} to {ratio.max():.2f}",
    )


def peer() -> Rows:
    yield (
        "Votes",
        "arena-rank",
        "From a frame",
        "With `from_outcomes`",
        "Largest gap, Elo",
        "Widths",
    )
    for n_users in (1, 100_000):
        for styles in ([], list(STYLES)):
            yield beside_arena_rank(n_users, styles)
    data, model = as_arrays(arena_votes(100_000, [])), Model(random_state=0)
    for name, job in (("`fit`", model.fit), ("`audit_users`", partial(audit_users, model))):
        job(*data)
        yield f"{name} on the 100,000 voters", f"{seconds(partial(job, *data)):.2f} s"


def over_people(X: np.ndarray, scores: np.ndarray, sd: float) -> np.ndarray:
    """The scores of endless votes by endless voters, whose tastes add noise of `sd` to a margin."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    margin = scores[X[:, 1]] - scores[X[:, 2]]
    share = expit(margin[:, None] + sd * nodes) @ weights / weights.sum()
    signs, limit = np.eye(len(scores))[X[:, 1]] - np.eye(len(scores))[X[:, 2]], 0 * scores
    for _ in range(8):
        p = expit(signs @ limit)
        limit += np.linalg.pinv(signs.T * (p * (1 - p)) @ signs, 1e-9) @ signs.T @ (share - p)
    return limit


def design(name: str, rng: Rng) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """Rows, outcomes, true scores and groups."""
    X, scores, groups = random_rows(rng, 300, 30, 4000), rng.normal(0, 0.7, 30), None
    if name.startswith("Matchmaking"):
        scores, X[:, 2] = np.linspace(-3, 3, 30), np.abs(X[:, 1] - rng.integers(1, 4, 4000))
    elif name.startswith("Leagues"):
        scores += np.repeat([-1.5, 0, 1.5], 10)
        X[200:, 2] = X[200:, 1] // 10 * 10 + X[200:, 2] % 10
    elif name.startswith("A strong"):
        scores, X[:30, 1] = np.append(scores, 2), 30
    elif name.startswith("13 votes"):
        X = X[:195]
    elif "tastes" in name:
        X[:, 0] = rng.zipf(1.4, 4000) % 300 if "uneven" in name else X[:, 0] % int(name.split()[0])
        extra, sd = quirks(rng, X, X[:, 0], 0.5), 0.5 * 2**0.5
        if "prompts" in name:
            groups = np.column_stack([X[:, 0], rng.integers(40, size=4000)])
            extra, sd = extra + quirks(rng, X, groups[:, 1], 0.5), 1.0
        truth = scores if "utility" in name else over_people(X, scores, sd)
        return X, outcomes(rng, X, scores, extra), truth, groups
    y = outcomes(rng, X, scores)
    if name.endswith("ties"):
        p, luck = expit(scores[X[:, 1]] - scores[X[:, 2]]), rng.random(len(X))
        half = np.minimum(0.2, np.minimum(p, 1 - p))
        y = np.select([luck < p - half, luck < p + half], [1, 0.5], 0)
    return X, y, scores - scores.mean(), groups


def coverage() -> Rows:
    yield "Design", "Scores covered", "Ranks covered", "Scale"
    for name in (
        "Random pairs",
        "Matchmaking: only near equals meet",
        "Leagues that rarely meet",
        "A strong newcomer with 30 votes, alone",
        "13 votes an item",
        "Over a third are ties",
        "5 voters with tastes",
        "50 voters with tastes",
        "Voters with tastes, of very uneven activity",
        "40 voters with tastes, and 40 prompts",
        "50 voters with tastes, taken for the average user's utility",
    ):
        rng, runs = np.random.default_rng(0), []
        for _ in range(300):
            X, y, truth, groups = design(name, rng)
            ours = board(Model(), X, y, groups=groups)
            truth = truth[ours.index] - truth[ours.index].mean()
            rank = (-truth).argsort().argsort() + 1
            run = (
                (ours["lower"] < truth) & (truth < ours["upper"]),
                (ours["best_rank"] <= rank) & (rank <= ours["worst_rank"]),
                ours["score"] * truth,
                truth * truth,
            )
            runs.append(np.array(run)[:, -1 if "alone" in name else 0 :].mean(axis=1))
        scores, ranks, product, square = np.mean(runs, axis=0)
        yield name, f"{scores:.0%}", f"{ranks:.0%}", f"{product / square:.2f}"


def attacks() -> Rows:
    yield "Attack on the 31st of 60 items", "Honest votes", "Plain Bradley-Terry", "The default"
    for n_accounts in (1, 100):
        for n_honest, sd in ((6000, 0), (6000, 0.5), (30_000, 0.5)):
            rng, gains = np.random.default_rng(0), []
            for _ in range(50):
                X = random_rows(rng, 300, 60, n_honest)
                y = outcomes(rng, X, rng.normal(0, 0.5, 60), quirks(rng, X, X[:, 0], sd))
                target = leaderboard(Model(0), X, y)["item"][30]
                rivals = (target + rng.integers(1, 60, 300)) % 60
                fake = np.column_stack([300 + np.arange(300) % n_accounts, [target] * 300, rivals])
                both = np.vstack([X, fake]), np.append(y, np.ones(300))
                gains.append(
                    [
                        board(model, X, y)["rank"][target] - board(model, *both)["rank"][target]
                        for model in (Model(0), Model())
                    ]
                )
            yield (
                "One voter with 300 votes" if n_accounts == 1 else "100 accounts with 3 votes each",
                f"{n_honest:,}" + (", with tastes" if sd else ""),
                *(f"{gain:.1f} places" for gain in np.mean(gains, axis=0)),
            )


def votes_after_arrivals(rng: Rng, suggested: bool, goal: float, most: int) -> tuple[int, float]:
    """The votes asked until the widest interval is `goal`, at most `most`, and that width."""
    scores, X = rng.normal(0, 0.6, 33), random_rows(rng, 300, 30, 6000)
    y, widest = outcomes(rng, X, scores), np.inf
    while widest > goal and len(X) < 6000 + most:
        rows = random_rows(rng, 300, 33, 20 if suggested else most)
        if suggested:
            pairs = Model(0).fit(X, y).suggest_pairs(None, 20, candidates=range(33))
            rows[:, 1], rows[:, 2] = pairs["first"], pairs["second"]
        X, y = np.vstack([X, rows]), np.append(y, outcomes(rng, rows, scores))
        if len(table := board(Model(0), X, y)) == 33:
            widest = (table["upper"] - table["lower"]).max()
    return len(X) - 6000, widest


def suggestions() -> Rows:
    needed = []
    for seed in range(10):
        _, goal = votes_after_arrivals(np.random.default_rng(seed), False, 0, 2000)
        needed.append(votes_after_arrivals(np.random.default_rng(seed), True, goal, 2000)[0])
    what = "3 items join 30: suggested pairs that match the widest interval of 2,000 uniform ones"
    yield what, f"{np.mean(needed):.0f}, and at most {max(needed)}"


def size() -> Rows:
    yield "Items, with a million votes", "Time", "Peak memory"
    rng = np.random.default_rng(0)
    leaderboard(Model(), random_rows(rng, 10, 10, 200_000))  # Compiles.
    for n_items in (100, 1000, 5000, 100_000):
        X = random_rows(rng, 100_000, n_items, 1_000_000)
        y = outcomes(rng, X, rng.normal(size=n_items))
        forget_peak_memory()
        start, note = time.perf_counter(), ""
        try:
            leaderboard(Model(), X, y)
        except ValueError:
            note = ", refused"
        yield (
            f"{n_items:,}{note}",
            f"{time.perf_counter() - start:.2f} s",
            f"{memory() / 1e9:.1f} GB",
        )


if __name__ == "__main__":
    print_sections(peer, coverage, attacks, size, suggestions)
