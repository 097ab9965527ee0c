"""What a population prefers, how sure that is, and who disagrees."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.utils.parallel import delayed

from .._data.comparisons import starts_of
from .._data.folds import read_groups
from .._data.table import Table, read_table
from .._data.vocabulary import Vocabulary
from .._engine.threads import ThreadLimit
from .._fitted import Columns, model_of
from .._model.fitting import Problem
from .._model.model import Model
from .._model.users import stretches
from .._parallel import results_of
from .._parameters import check_count, check_settings, check_size, check_threads, generator
from .._progress import progress_bar
from .._solvers.contract import Settings

__all__ = ["leaderboard", "taste_deviation"]

_MAX_RESAMPLES = 100_000
_RESAMPLES_PER_JOB = 10


def _resampled_scores(
    model: Model, table: Table, groups: np.ndarray, settings: Settings, seeds: Any, n_threads: Any
) -> list[np.ndarray]:
    """Refit on groups drawn with replacement, once for each seed, starting from `model`."""
    order, starts = np.argsort(groups, kind="stable"), starts_of(np.bincount(groups))
    n_groups, home = len(starts) - 1, np.empty(len(table.users), dtype=groups.dtype)
    home[table.user] = groups
    roams = np.bincount(table.user, groups != home[table.user]) > 0
    scores = []
    for seed in seeds:
        picks = np.random.default_rng(seed).integers(n_groups, size=n_groups)
        sizes, positions = stretches(starts, picks)
        sample = table.take(order[positions])
        # A user drawn twice is two users: one with twice the rows would count once in the average.
        draw = np.repeat(np.arange(n_groups), np.diff(sizes)) * ~roams[sample.user]
        keys, user = np.unique(sample.user * np.int64(n_groups) + draw, return_inverse=True)
        copies = Vocabulary(keys)
        sample = replace(sample, users=copies, user=user.astype(np.int32))
        start = Model.of(model.items, model.population, model.users.take(keys // n_groups, copies))
        with ThreadLimit(n_threads):
            problem = Problem(sample, settings.dtype, settings.position_bias)
            refitted, _ = problem.solve(settings, problem.warm_start(start, settings))
        scores.append(refitted.population.shared_scores())
    return scores


def leaderboard(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    confidence: float = 0.9,
    n_resamples: int = 200,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> Columns:
    """The average user's score for each item, with bootstrap intervals.

    One user's votes are not independent, so whole users are resampled. Each refit starts from the
    fit on all rows, and keeps its rank.

    Parameters
    ----------
    estimator : PairwiseMatrixFactorization or PairwiseMatrixFactorizationCV
        A copy of it is fitted on the rows given; it is not changed.
    X, y, sample_weight
        As in ``fit``.
    groups : array-like of shape (n_rows,), default=None
        What to resample in place of users, such as prompts, or single votes of unknown voters.
    confidence : float, default=0.9
    n_resamples : int, default=200
    n_jobs : int, default=None
        The number of refits to run at once, through joblib. Results do not depend on it.
    random_state : int, RandomState or Generator, default=None
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    columns : dict of ndarray
        ``rank``, ``item``, ``score``, ``lower`` and ``upper``, best first. Scores are centred,
        and on the scale of the link.
    """
    n_resamples = check_count("n_resamples", n_resamples, 2, _MAX_RESAMPLES)
    if not check_size("confidence", confidence, positive=True) < 1:
        raise ValueError(f"confidence must be between 0 and 1. Got {confidence}.")
    if not getattr(estimator, "fit_item_bias", False):
        raise ValueError(
            "A leaderboard needs one of this package's estimators, with fit_item_bias=True."
        )
    rng, table = generator(random_state), read_table(X, y, sample_weight)
    groups = table.user if groups is None else read_groups(groups, len(table))
    units = np.unique(groups[table.has_evidence()], return_inverse=True)[1]
    if (n_units := int(units.max(initial=0)) + 1) < 2:
        raise ValueError(
            "There is only one user or group to resample. Pass groups, such as one a row."
        )

    fitted = clone(estimator).set_params(verbose=0)
    if fitted.random_state is None:
        fitted.random_state = rng
    model = model_of(fitted.fit(X, y, sample_weight))
    population = model.population
    settings = check_settings({**fitted.get_params(deep=False), "n_components": 1}, X)
    settings = replace(
        settings, rank=population.rank, personal=population.personal, alpha=fitted.alpha_
    )
    given = model, table.evidence(), units, settings
    seeds = np.array_split(
        rng.integers(2**63, size=n_resamples), -(-n_resamples // _RESAMPLES_PER_JOB)
    )
    jobs = (
        delayed(_resampled_scores)(*given, part, check_threads(fitted.n_threads)) for part in seeds
    )
    draws = []
    with progress_bar("bootstrap", n_resamples, bool(verbose)) as advance:
        for scores in results_of(jobs, n_jobs):
            for draw in scores:
                draws.append(draw)
                advance("")

    # Resampling cannot see the doubt about an item that only one user met; the posterior can.
    variance = np.var(draws, axis=0, ddof=1, dtype=np.float64) * n_units / (n_units - 1)
    variance = np.maximum(
        variance, population.item_variance[:, -1] * (1 - 1 / len(model.items)) ** 2
    )
    margin = stats.t.ppf((1 + confidence) / 2, min(n_units, n_resamples) - 1) * np.sqrt(variance)
    score = population.shared_scores().astype(np.float64)
    order = np.argsort(-score, kind="stable")
    return {
        "rank": np.arange(1, len(order) + 1),
        "item": model.items.ids[order],
        "score": score[order],
        "lower": (score - margin)[order],
        "upper": (score + margin)[order],
    }


def taste_deviation(estimator: Any) -> Columns:
    """How far each user's taste is from the average user's.

    Returns
    -------
    columns : dict of ndarray
        ``user``, ``deviation`` and ``n_comparisons`` (the total weight), furthest first. The
        deviation is the root mean square, over items, of the difference in low-rank utility.
    """
    model = model_of(estimator)
    offsets = (model.users.tastes.mean - model.population.typical_user)[:, :-1]
    items = model.population.item_mean[:, :-1].astype(np.float64)
    items -= items.mean(axis=0)
    deviation = np.sqrt(np.abs(((offsets @ (items.T @ items)) * offsets).sum(axis=1)) / len(items))
    order = np.argsort(-deviation, kind="stable")
    users = model.users
    return {
        "user": users.vocabulary.ids[order],
        "deviation": deviation[order],
        "n_comparisons": users.weight[order],
    }
