import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from reference import draw_study

from sklearn_compfact import (
    PairwiseMatrixFactorization,
    PairwiseMatrixFactorizationCV,
    inspection,
    plot,
)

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


def test_a_leaderboard_shows_ranks_and_votes():
    X = [(0, "a", "b"), (0, "b", "a"), (0, "b", "c"), (0, "c", "b")]
    board = inspection.leaderboard(PairwiseMatrixFactorization(), X, None, [900, 300, 51, 49])
    ax = render(plot.LeaderboardDisplay.from_leaderboard(pd.DataFrame(board)))
    texts = [text.get_text() for text in ax.texts]
    assert texts == ["Rank", "1", "2–3", "2–3", "Votes", "1,200", "1,300", "100"]


def test_a_win_matrix_has_winners_in_rows_whatever_the_order_of_the_table():
    X = [(0, NAMES[0], NAMES[1]), (0, NAMES[1], NAMES[0])]
    table = inspection.win_probabilities(PairwiseMatrixFactorization(), X, None, [800, 200])
    ax = render(plot.WinMatrixDisplay.from_probabilities(pd.DataFrame(table).iloc[[1, 3, 2, 0]]))
    assert ax.get_yticklabels()[0].get_text().startswith(NAMES[0])
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (1, 0): "80",
        (0, 1): "20",
    }
    with pytest.raises(ValueError, match="limit of 60"):
        plot.WinMatrixDisplay({"first": range(61), "second": range(61), "probability": [0.5] * 61})


def test_coefficients_show_the_interval_and_the_spread():
    columns = {
        "covariate": NAMES[:2],
        "mean": [-1, 5e-4],
        "lower": [-1.2, 4e-4],
        "upper": [-0.8, 6e-4],
        "spread": [0.5, 0],
    }
    ax = render(plot.CoefficientDisplay.from_coefficients(columns))
    interval, spread = (lines.get_segments()[0][:, 0] for lines in ax.collections)
    assert_allclose([interval, spread], [[-1.2, -0.8], [-1.5, -0.5]])
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES[:2]
    assert "0.0005" in [text.get_text() for text in ax.texts]
    with pytest.raises(ValueError, match="no covariates"):
        plot.CoefficientDisplay({name: [] for name in columns})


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


def assert_shows_the_losses(ax, results, name):
    loss, error = -results[f"mean_test_{name}"], results[f"sem_test_{name}"]
    assert_allclose(ax.lines[0].get_xydata(), np.c_[results["param_n_components"], loss])
    bars = np.array(ax.collections[0].get_segments())
    assert_allclose(bars[:, :, 1], np.c_[loss - error, loss + error])


def test_rank_selection_and_convergence():
    X, y = draw_study("choices", np.random.default_rng(0))
    model = PairwiseMatrixFactorizationCV([0, 1, 3], cv=2, random_state=0).fit(X, y)
    results, (left, right) = model.cv_results_, pyplot.subplots(1, 2)[1]
    # The loss of a whole answer picks the rank. Only choices tell it from the loss of a pair.
    assert (results["mean_test_choice"] < results["mean_test_score"] - 0.1).all()
    assert render(plot.RankSelectionDisplay.from_estimator(model, ax=left)) is left
    assert_shows_the_losses(left, results, "choice")
    assert_allclose(left.lines[-1].get_xdata(), model.n_components_)
    render(plot.ConvergenceDisplay.from_estimator(model, ax=right))
    assert_allclose(right.lines[0].get_ydata(), model.loss_curve_)

    of_format_one = {name: part for name, part in results.items() if not name.endswith("choice")}
    ax = render(plot.RankSelectionDisplay(of_format_one, 3).plot())
    assert_shows_the_losses(ax, results, "score")
    assert_allclose(ax.lines[-1].get_xdata(), 3)
