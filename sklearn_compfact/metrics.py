"""Measures of predicted pairs, of choices and of top-N lists, and scorers for searches."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from ._model.model import Model
from ._model.scoring import answer_log_loss
from ._observations.reading import (
    column_place,
    counted_weights,
    read_outcomes,
    read_weights,
    split_X,
)
from ._snapshot import snapshot_of, unfrozen
from ._tables.hashing import sorted_distinct
from ._tables.ids import IdColumn, read_ids, read_queries
from ._tables.table import Table
from ._tables.values import Place, read_numbers
from ._tables.vocabulary import Vocabulary
from ._typing import ColumnLike, Estimator, TableLike
from ._validation import check_count

__all__ = [
    "accuracy_scorer",
    "choice_log_loss",
    "ndcg_at_k",
    "neg_choice_log_loss_scorer",
    "neg_log_loss_scorer",
    "pairwise_accuracy",
    "pairwise_log_loss",
    "precision_at_k",
    "recall_at_k",
]


def _read(
    y: ColumnLike, probability: ColumnLike, sample_weight: ColumnLike
) -> tuple[np.ndarray, ...]:
    probability = np.asanyarray(probability)
    if probability.ndim == 2 and probability.shape[1] == 2:
        probability = probability[:, 1]
    n_rows = probability.size
    chance = read_numbers(probability, n_rows, Place("probability"), "a probability")
    columns = read_outcomes(y, n_rows), read_weights(sample_weight, n_rows)
    return chance, *(np.ones(n_rows) if column is None else column for column in columns)


def _mean(values: np.ndarray, weight: np.ndarray, rows: str) -> float:
    if not weight.any():
        raise ValueError(f"There are no {rows} with a positive weight to score.")
    return float(np.average(values, weights=weight))


def pairwise_accuracy(
    y: ColumnLike, probability: ColumnLike, *, sample_weight: ColumnLike = None
) -> float:
    """The share of decided rows whose winner was favoured. A prediction of 0.5 earns half.

    Parameters
    ----------
    y : array-like of shape (n_rows,), or None
        Outcomes in [0, 1]. Ties are left out. None means that the first item won every row.
    probability : array-like of shape (n_rows,) or (n_rows, 2)
        The probability that the first item wins, or the output of ``predict_proba``.
    sample_weight : array-like of shape (n_rows,), default=None

    Examples
    --------
    >>> pairwise_accuracy([1, 0, 0.5], [0.9, 0.5, 0.2])
    0.75
    """
    chance, outcome, weight = _read(y, probability, sample_weight)
    credit = (1 + np.sign(chance - 0.5) * np.sign(outcome - 0.5)) / 2
    return _mean(credit, weight * (outcome != 0.5), "decided rows")


def pairwise_log_loss(
    y: ColumnLike, probability: ColumnLike, *, sample_weight: ColumnLike = None
) -> float:
    """The mean cross-entropy, in nats. A tie is half a win and half a loss.

    Parameters
    ----------
    y, probability, sample_weight
        As in `pairwise_accuracy`.
    """
    chance, outcome, weight = _read(y, probability, sample_weight)
    chance = np.clip(chance, 2.0**-53, 1 - 2.0**-53)
    return _mean(-outcome * np.log(chance) - (1 - outcome) * np.log1p(-chance), weight, "rows")


def _innermost(estimator: Estimator, X: TableLike) -> tuple[Any, Any]:
    """The estimator inside searches and pipelines, and the rows as they reach it."""
    if hasattr(estimator := unfrozen(estimator), "best_estimator_"):
        return _innermost(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return estimator, X


def choice_log_loss(
    estimator: Estimator, X: TableLike, y: ColumnLike = None, sample_weight: ColumnLike = None
) -> float:
    """The mean negative log-probability of an answer, in nats.

    A choice is scored against all that was offered with it. A ranking or a best-worst task gets
    the sum over its successive choices. A row that is an answer by itself is a choice between two.

    Parameters
    ----------
    estimator : fitted estimator of this package, or a pipeline or search that ends in one
    X, y, sample_weight
        As in `fit`. Pass each answer whole.

    Examples
    --------
    >>> from sklearn_compfact import PairwiseMatrixFactorization, convert
    >>> X, y, _, _ = convert.from_choices([("u", ["a", "b", "c"], pick) for pick in 50 * "abc"])
    >>> round(choice_log_loss(PairwiseMatrixFactorization(0).fit(X, y), X, y), 2)  # log(3)
    1.1
    """
    estimator, X = _innermost(estimator, X)
    with snapshot_of(estimator) as now:
        now.require_alike(X, rows := estimator._read(X, y, sample_weight))
        user = now.user_codes(IdColumn(rows.users.ids, rows.user, column_place(0)))
        return answer_log_loss(now.model, rows, user)


def _of_probabilities(
    metric: Callable[..., float],
    estimator: Estimator,
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike,
) -> float:
    return metric(y, estimator.predict_proba(X), sample_weight=counted_weights(X, sample_weight))


def warn_of_unseen_users(model: Model, users: np.ndarray) -> None:
    if (unseen := np.mean(users < 0)) > 0.5 and model.population.personal:
        warnings.warn(
            f"{unseen:.0%} of the scored rows have a user that was not seen in training, so the "
            "score says little about personal taste. To cross-validate, use UserStratifiedKFold "
            "from sklearn_compfact.model_selection, or UserItemKFold if each user gave one "
            "ranking. If each made one choice, this is expected: the score is for new people.",
            stacklevel=3,
        )


class _Scorer:
    """A scorer that needs no `y`, allows ties, and asks for routed weights."""

    def __init__(self, name: str, metric: Callable[..., float], sign: int) -> None:
        self._name, self._metric, self._sign = name, metric, sign

    def __repr__(self) -> str:
        return self._name

    def __call__(
        self,
        estimator: Estimator,
        X: TableLike,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
    ) -> float:
        score = self._sign * self._metric(estimator, X, y, sample_weight)
        if hasattr(estimator, "_snapshot"):
            with snapshot_of(estimator) as now:
                warn_of_unseen_users(now.model, now.user_codes(read_queries(*split_X(X, ())[0][0])))
        return score

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks this of each."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self._name)
        request.score.add_request(param="sample_weight", alias=True)
        return request


accuracy_scorer = _Scorer("accuracy_scorer", partial(_of_probabilities, pairwise_accuracy), 1)
neg_log_loss_scorer = _Scorer(
    "neg_log_loss_scorer", partial(_of_probabilities, pairwise_log_loss), -1
)
neg_choice_log_loss_scorer = _Scorer("neg_choice_log_loss_scorer", choice_log_loss, -1)


def _user_item_columns(data: TableLike, title: str) -> list[IdColumn]:
    table = Table(data, title, names := ["user", "item"])
    if len(table.names) == 2 and set(table.names) != set(names):
        columns = table.columns
    else:
        columns = list(map(table.values, names))
    places = (Place(f"the {name}s of {title}") for name in names)
    return list(map(read_ids, columns, places, strict=True))


def _hits(relevant: TableLike, recommended: TableLike, k: int) -> tuple[np.ndarray, ...]:
    """The user and the position of each hit in a top `k`, and each user's number of relevant."""
    check_count("k", k, 1)
    truth = _user_item_columns(relevant, "relevant")
    lists = _user_item_columns(recommended, "recommended")
    users, items = map(Vocabulary.of, truth, lists, strict=True)
    true_keys, keys = (
        users.encode(u).astype(np.int64) * len(items) + items.encode(i) for u, i in (truth, lists)
    )
    if not len(true_keys := sorted_distinct(true_keys)):
        raise ValueError("relevant is empty.")
    keys = keys[np.argsort(keys // len(items), kind="stable")]
    user = keys // len(items)
    position = np.arange(len(user)) - np.searchsorted(user, user)
    once = np.unique(keys, return_index=True)[1]
    hits = once[(position[once] < k) & np.isin(keys[once], true_keys, assume_unique=True)]
    judged, n_relevant = np.unique(true_keys // len(items), return_counts=True)
    if not len(hits) and not np.isin(judged, user).any():
        message = "No user of relevant has a list, so the score is 0. Users go in its first column."
        warnings.warn(message, stacklevel=3)
    return np.searchsorted(judged, user[hits]), position[hits], n_relevant


def ndcg_at_k(relevant: TableLike, recommended: TableLike, k: int = 10) -> float:
    """Normalised discounted cumulative gain, averaged over the users who have relevant items.

    Parameters
    ----------
    relevant : table
        The held-out items that each user liked: the columns ``user`` and ``item``, or just two
        columns in that order. Leave out the items that `recommend` skips as seen.
    recommended : table
        The output of ``recommend``: best first within each user. A user without a list scores 0.
    k : int, default=10

    Examples
    --------
    >>> round(ndcg_at_k([("u", "b")], {"user": ["u", "u"], "item": ["a", "b"]}), 3)
    0.631
    """
    user, position, n_relevant = _hits(relevant, recommended, k)
    ideal = np.cumsum(1 / np.log2(2 + np.arange(min(k, n_relevant.max()))))
    gains = 1 / np.log2(2 + position) / ideal[np.minimum(n_relevant[user], len(ideal)) - 1]
    return float(gains.sum() / len(n_relevant))


def precision_at_k(relevant: TableLike, recommended: TableLike, k: int = 10) -> float:
    """The mean share of the top `k` places that hold a relevant item.

    Parameters
    ----------
    relevant, recommended, k
        As in `ndcg_at_k`.
    """
    user, _, n_relevant = _hits(relevant, recommended, k)
    return len(user) / (k * len(n_relevant))


def recall_at_k(relevant: TableLike, recommended: TableLike, k: int = 10) -> float:
    """The mean share of a user's relevant items that are in the top `k`.

    Parameters
    ----------
    relevant, recommended, k
        As in `ndcg_at_k`.
    """
    user, _, n_relevant = _hits(relevant, recommended, k)
    return float((1 / n_relevant[user]).sum() / len(n_relevant))
