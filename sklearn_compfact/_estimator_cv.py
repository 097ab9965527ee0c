"""The estimator that picks its rank by cross-validation."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.utils.parallel import delayed

from ._base import BaseFactorization
from ._engine.threads import ThreadLimit
from ._features.align import Features
from ._limits import MAX_RANK
from ._model.model import Model
from ._model.scoring import answer_log_loss
from ._observations.folds import (
    derived_users,
    item_folds,
    row_folds,
    splits_of,
    stand_ins,
    units_of,
)
from ._observations.reading import Schema, read_groups
from ._observations.rows import Rows
from ._progress import run_jobs
from ._settings import check_settings
from ._solvers.contract import Settings
from ._solvers.fold_in import fold_in
from ._solvers.problem import Problem, problem_of
from ._tables.table import indexable
from ._tables.vocabulary import Vocabulary
from ._typing import ColumnLike, Precision, Seed, TableLike
from ._validation import check_choice, check_count, check_threads

type Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to test on


class _Test:
    """A fold's test rows. With `introduce`, its unseen users are folded in through stand-ins.

    The users' ids are their codes here, so the stand-ins take the negative ones.
    """

    def __init__(
        self, rows: Rows, split: Split, features: Features, introduce: bool, seed: int
    ) -> None:
        train, self.rows = split[0], rows.take(split[1])
        self.user, self.features = self.rows.user.astype(np.int64), features
        self.lessons: Rows | None = None
        is_taught = np.zeros(len(self.rows), bool)
        known = np.bincount(rows.user[train], rows.has_evidence()[train], len(rows.users)) > 0
        if len(new := np.flatnonzero(~known[self.user] & introduce)):
            newcomers = self.rows.take(new)
            predictor, learner, picked = stand_ins(newcomers, np.random.default_rng(seed))
            ids, codes = np.unique(-1 - learner, return_inverse=True)
            lessons = newcomers.take(picked)
            lessons = replace(
                lessons, users=Vocabulary(ids), user=codes.astype(np.int32)
            ).evidence()
            self.lessons = lessons if len(lessons) else None
            is_taught[new] = lessons.users.find(-1 - predictor) >= 0
            self.user[new] = np.where(is_taught[new], -1 - predictor, self.user[new])
            ids, firsts = np.unique(self.user, return_index=True)
            self.features = features.renamed(ids, self.rows.user[firsts].astype(np.int64))
        # Part of an answer is no choice, nor are rows that different stand-ins predict.
        if (answer := units_of(replace(rows, group=None))) is not None:
            sizes, answer = np.bincount(answer), answer[split[1]]
            whole = np.bincount(answer, ~is_taught, len(sizes)) == sizes
            alone = -1 - np.arange(len(answer))
            self.rows = replace(self.rows, answer=np.where(whole[answer], answer, alone))

    def losses(self, model: Model, settings: Settings) -> tuple[float, float]:
        """The log-loss of a pair, and that of a whole answer."""
        model = self.features.completed(model)
        if self.lessons is not None and settings.personal:
            model = fold_in(model, self.lessons, "replace")
        user = model.user_codes(self.user)
        of_pair = answer_log_loss(model, replace(self.rows, answer=None), user)
        if self.rows.answer is None:
            return of_pair, of_pair
        return of_pair, answer_log_loss(model, self.rows, user)


def _path_losses(
    rows: Rows,
    features: Features,
    introduce: bool,
    ranks: list[int],
    settings: Settings,
    n_threads: int | None,
    split: Split,
) -> list[tuple[float, float]]:
    """The held-out losses of each rank, from the highest down: each fit starts the next."""
    with ThreadLimit(n_threads):
        codes = np.arange(len(rows.users))
        features = features.renamed(codes, rows.users.ids)
        rows = replace(rows, users=Vocabulary(codes))
        train = rows.take(split[0]).compacted().evidence()
        if not len(train) or not len(rows.user[split[1]]):
            raise ValueError("X has too few rows to cross-validate: a fold came out empty.")
        problem = problem_of(train, settings, features.rows(train.items, train.users))
        test = _Test(rows, split, features, introduce, settings.seed)
        losses: list[tuple[float, float]] = []
        model: Model | None = None
        for rank in reversed(ranks):
            # A fit that kept no more components than this rank allows is this rank's fit too.
            if model is None or model.population.rank > rank or rank == 0:
                lower = replace(settings, rank=rank)
                model, _ = problem.solve(lower, model if rank else None)
                loss = test.losses(model, lower)
            losses.append(loss)
    return losses[::-1]


def _summary(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    """Summarise scores of shape (n_folds, n_ranks), under scikit-learn's names."""
    mean, std = scores.mean(axis=0), scores.std(axis=0)
    return {
        **{f"split{k}_test_{name}": score for k, score in enumerate(scores)},
        f"mean_test_{name}": mean,
        f"std_test_{name}": std,
        f"sem_test_{name}": std / np.sqrt(max(len(scores) - 1, 1)),
        f"rank_test_{name}": rankdata(-mean, method="min").astype(np.int64),
    }


class PairwiseMatrixFactorizationCV(BaseFactorization):
    """`PairwiseMatrixFactorization` with its rank picked by held-out log-loss.

    It takes the smallest rank within one standard error of the best, and refits on all rows.
    Answers are scored as by `metrics.choice_log_loss`.

    Parameters
    ----------
    n_components : int or sequence of int, default=16
        The ranks to try. An integer means every rank from 0 to it. Under the default solver, the
        ranks that are more than the data support share one fit.
    cv : int, splitter or iterable of (train, test), default=5
        An integer is the number of folds, which keep each answer and group whole. A held-out
        user who is then unseen has each row predicted from their rows among other items. Where
        nothing ties rows together, users are groups as far as their pairs seem to come from
        rankings or ratings. A splitter is used as it is.
    n_jobs : int, default=None
        The number of folds to fit at once, through joblib.
    **others
        As in `PairwiseMatrixFactorization`, without `warm_start` and with `init` a name.

    Attributes
    ----------
    n_components_ : int
        The rank picked.
    cv_results_ : dict of ndarray
        A row for each rank: ``param_n_components``, and the negated log-loss of a pair in
        ``split<k>_test_score``, ``mean_test_score``, ``std_test_score``, ``sem_test_score``
        (the standard error) and ``rank_test_score``. The columns that end in ``choice`` instead
        hold that of a whole answer, which picks the rank. For plain pairs the two are equal.

    It also has every attribute of `PairwiseMatrixFactorization`.

    Examples
    --------
    >>> from sklearn_compfact import PairwiseMatrixFactorizationCV
    >>> from sklearn_compfact.datasets import make_comparisons
    >>> X, y = make_comparisons(200, 30, 2, 10_000, random_state=0)
    >>> PairwiseMatrixFactorizationCV(random_state=0).fit(X, y).n_components_
    2
    """

    def __init__(
        self,
        n_components: Iterable[int] | int = 16,
        *,
        cv: Any = 5,
        n_jobs: int | None = None,
        solver: str = "variational",
        link: str = "logistic",
        alpha: float | str = "auto",
        fit_item_bias: bool = True,
        fit_position_bias: bool = False,
        item_features: TableLike = None,
        user_features: TableLike = None,
        learning_rate: float | str = "auto",
        balance: float | str = "auto",
        incoherence: float | str = "auto",
        project: bool = True,
        init: str = "spectral",
        handle_unknown: str = "prior",
        sampled_losers: bool | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        dtype: Precision = np.float32,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components, self.cv, self.n_jobs = n_components, cv, n_jobs
        self.solver, self.link, self.alpha = solver, link, alpha
        self.fit_item_bias, self.fit_position_bias = fit_item_bias, fit_position_bias
        self.learning_rate, self.balance, self.incoherence = learning_rate, balance, incoherence
        self.project, self.init, self.handle_unknown = project, init, handle_unknown
        self.item_features, self.user_features = item_features, user_features
        self.sampled_losers = sampled_losers
        self.max_iter, self.tol, self.dtype = max_iter, tol, dtype
        self.n_threads, self.random_state, self.verbose = n_threads, random_state, verbose

    def _ranks(self) -> list[int]:
        given = self.n_components
        if not isinstance(given, Iterable):
            given = range(check_count("n_components", given, 0, MAX_RANK) + 1)
        ranks = {check_count("each of n_components", rank, 0, MAX_RANK) for rank in given}
        if not self.fit_item_bias:
            ranks.discard(0)
        if not ranks:
            raise ValueError("n_components holds no rank that can be fitted.")
        return sorted(ranks)

    def _splits(self, problem: Problem, rows: Rows, seed: int) -> list[Split]:
        n_folds, rng = check_count("cv", self.cv, 2), np.random.default_rng(seed)
        units = units_of(rows)
        if units is None and (derived := derived_users(problem.pairs, rng.spawn(1)[0])).any():
            is_whole = derived[problem.rows.users.find(rows.users.ids)][rows.user]
            keys = np.where(is_whole, -1 - rows.user, np.arange(len(rows)))
            units = np.unique(keys, return_inverse=True)[1]
        if units is not None and units.max() + 1 < n_folds:  # Too few to hold out whole.
            return list(splits_of(item_folds(rows, units, n_folds, rng), n_folds))
        return list(splits_of(row_folds(rows.user, units, n_folds, rng), n_folds))

    def fit(
        self,
        X: TableLike,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        groups: ColumnLike = None,
    ) -> Self:
        """Pick the rank, then learn from all rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `PairwiseMatrixFactorization.fit`.
        groups : array-like of shape (n_rows,), default=None
            Rows that share a group are held out together, as are the rows of one answer.

        Returns
        -------
        self
        """
        ranks = self._ranks()
        check_choice("init", self.init, ("spectral", "random"))
        settings = check_settings({**self.get_params(deep=False), "n_components": ranks[-1]})
        with ThreadLimit(n_threads := check_threads(self.n_threads)):
            rows = self._read(X, y, sample_weight)
            rows = replace(rows, group=read_groups(groups, len(rows))).numbered()
            problem, features = self._problem(rows, settings)
            if own := isinstance(self.cv, Integral):
                splits = self._splits(problem, rows, settings.seed)
            elif hasattr(self.cv, "split"):
                splits = list(self.cv.split(indexable(X), y, groups))
            else:
                splits = list(self.cv)
            if not splits:
                raise ValueError("cv gave no splits.")
            job = partial(delayed(_path_losses), rows, features, own, ranks, settings, n_threads)
            losses = run_jobs(list(map(job, splits)), self.n_jobs, "folds", bool(self.verbose))
            of_pairs, of_answers = np.moveaxis(-np.array(losses), -1, 0)
            results = _summary("score", of_pairs) | _summary("choice", of_answers)
            mean, error = results["mean_test_choice"], results["sem_test_choice"]
            rank = ranks[int(np.argmax(mean >= mean.max() - error[mean.argmax()]))]
            final = replace(settings, rank=rank)
            solve = partial(problem.solve, final, None)
            self._fit_with(solve, final, Schema.of(X), features, X, y, sample_weight)
        self.n_components_ = rank
        self.cv_results_ = {"param_n_components": np.array(ranks), **results}
        return self
