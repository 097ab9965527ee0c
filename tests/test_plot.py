import io

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV, plot

NAMES = [
    r"$5 or $\bad{",
    "Модель",
    "a very long name " * 9 + "v2",
    *map("item {}".format, range(27)),
]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def render(display):
    display.figure_.savefig(io.BytesIO())
    return display.ax_


def test_a_leaderboard_shows_names_as_text():
    score = np.linspace(1, -1, 30)
    board = {"item": NAMES, "score": score, "lower": score - 0.1, "upper": score + 0.2}
    ax = render(plot.LeaderboardDisplay.from_leaderboard(board, top=5))
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[:2] == NAMES[:2]
    assert labels[2].endswith("v2")
    assert ax.get_title() == "The best 5 of 30 items"
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], [0.9, 1.2])


@pytest.mark.parametrize("rank", [1, 2])
def test_a_taste_map_reproduces_the_tastes(planted, rank):
    X = [(u, NAMES[i], NAMES[j]) for u, i, j in planted.X]
    model = PairwiseMatrixFactorization(rank, random_state=0).fit(X, planted.y)
    ax = render(plot.TasteMapDisplay.from_estimator(model, n_labels=30))
    users, items = (points.get_offsets().data for points in ax.collections)
    assert_allclose(users @ items.T, model.user_factors_ @ model.item_factors_.T, atol=1e-4)
    assert 5 < len(ax.texts) <= 30
    with pytest.raises(ValueError, match="rank 0"):
        plot.TasteMapDisplay.from_estimator(model.set_params(n_components=0).fit(X, planted.y))


def test_rank_selection_and_convergence(planted):
    model = PairwiseMatrixFactorizationCV(3, cv=2, random_state=0).fit(planted.X, planted.y)
    _, (left, right) = pyplot.subplots(1, 2)
    assert render(plot.RankSelectionDisplay.from_estimator(model, ax=left)) is left
    assert_allclose(left.lines[0].get_ydata().astype(float), -model.cv_results_["mean_test_score"])
    render(plot.ConvergenceDisplay.from_estimator(model, ax=right))
    assert_allclose(right.lines[0].get_ydata(), model.loss_curve_)
