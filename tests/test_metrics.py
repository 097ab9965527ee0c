import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from sklearn_compfact import metrics


def test_pairwise_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y, p, weight = rng.integers(2, size=50), rng.random(50), rng.random(50)
    assert metrics.pairwise_log_loss(y, p, sample_weight=weight) == pytest.approx(
        sk.log_loss(y, p, sample_weight=weight)
    )
    assert metrics.pairwise_accuracy(y, p, sample_weight=weight) == pytest.approx(
        sk.accuracy_score(y, p > 0.5, sample_weight=weight)
    )


def test_ties_and_missing_outcomes():
    assert metrics.pairwise_log_loss([0.5], [0.8]) == pytest.approx(-np.log(0.8 * 0.2) / 2)
    assert metrics.pairwise_accuracy(None, [[0.1, 0.9], [0.5, 0.5]]) == 0.75
    assert np.isfinite(metrics.pairwise_log_loss(None, [0.0]))
    with pytest.raises(ValueError, match="no decided rows"):
        metrics.pairwise_accuracy([0.5], [0.8])
    with pytest.raises(ValueError, match="Row 1 of probability"):
        metrics.pairwise_log_loss(None, [0.5, 1.5])


@pytest.mark.parametrize("k", [1, 5, 20])
def test_top_k_metrics_against_dense_versions(k):
    rng = np.random.default_rng(k)
    scores, liked = rng.random((30, 20)), rng.random((30, 20)) < 0.1
    order, judged = np.argsort(-scores), liked.any(axis=1)
    lists = {"user": np.tile(np.arange(30), 20), "item": order.T.ravel()}
    relevant = pd.DataFrame(np.argwhere(liked))
    hits = np.take_along_axis(liked, order[:, :k], axis=1).sum(axis=1)[judged]
    assert metrics.ndcg_at_k(relevant, lists, k) == pytest.approx(
        sk.ndcg_score(liked[judged], scores[judged], k=k)
    )
    assert metrics.precision_at_k(relevant, lists, k) == pytest.approx(hits.mean() / k)
    assert metrics.recall_at_k(relevant, lists, k) == pytest.approx(
        np.mean(hits / liked.sum(axis=1)[judged])
    )


def test_swapped_columns_do_not_score_zero_in_silence():
    with pytest.warns(UserWarning, match="No user of relevant has a list"):
        assert metrics.ndcg_at_k([("tea", "u")], {"user": ["u"], "item": ["tea"]}) == 0


def test_missing_lists_score_zero_and_repeats_count_once():
    relevant = [("u", "a"), ("v", "a")]
    assert metrics.recall_at_k(relevant, [("u", "a"), ("u", "a")]) == 0.5
    with pytest.warns(UserWarning, match="has a list"):
        assert metrics.ndcg_at_k(relevant, {"user": [], "item": []}) == 0
    assert (
        metrics.ndcg_at_k(relevant, pd.DataFrame({"user": ["u"], "item": ["a"], "score": [1.0]}))
        == 0.5
    )
    with pytest.raises(TypeError, match="integer"):
        metrics.ndcg_at_k(relevant, [(1, "a")])
