"""Displays in the style of scikit-learn. They need matplotlib, from the ``plot`` extra."""

import textwrap
from operator import itemgetter
from typing import Any, Self

import numpy as np

from ._engine.linalg import centred_svd
from ._snapshot import snapshot_of
from ._tables.table import Table
from ._tables.values import as_array
from ._typing import ColumnLike, Columns, Estimator, TableLike
from ._validation import check_count

try:
    from matplotlib import font_manager, pyplot, rcParams, ticker
except ImportError as error:
    raise ImportError("sklearn_compfact.plot needs matplotlib: install the plot extra.") from error

__all__ = [
    "CoefficientDisplay",
    "ConvergenceDisplay",
    "LeaderboardDisplay",
    "RankSelectionDisplay",
    "TasteMapDisplay",
    "WinMatrixDisplay",
]

type Axes = Any  # matplotlib's, or None for a new figure
# Fonts for the scripts that matplotlib's own lacks.
_WIDE_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def _columns(data: TableLike) -> Columns:
    table = Table(data)
    return dict(zip(map(str, table.names), map(as_array, table.columns), strict=True))


def _name_style() -> dict[str, Any]:
    """Draw users' names as they are: a dollar sign is not mathematics."""
    installed = set(font_manager.get_font_names())
    families = [*rcParams["font.family"], *(name for name in _WIDE_FONTS if name in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _wrapped(name: object, width: int) -> str:
    """At most two lines. A longer name loses its middle, since names tend to differ at the end."""
    lines = textwrap.wrap(str(name), width)
    return "\n".join(lines if len(lines) <= 2 else [lines[0] + "…", str(name)[-width:]])


def _rows_height(labels: list[str]) -> float:
    return len(labels) * (0.38 if "\n" in "".join(labels) else 0.23)


def _draw_intervals(ax: Axes, labels: list[str], *bounds: np.ndarray, **style: Any) -> None:
    """A named row for each estimate, from its value, lower bound and upper bound."""
    (value, lower, upper), rows = bounds, np.arange(len(labels))
    ax.errorbar(value, rows, xerr=(value - lower, upper - value), fmt="o", ms=4, capsize=2, **style)
    ax.set_yticks(rows, labels, **_name_style())
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(axis="x", alpha=0.3)


def _draw_table(ax: Axes, columns: dict[str, list[str]]) -> None:
    """Columns of figures to the right of the rows, each under its heading."""
    offset = 0.0
    for heading, cells in columns.items():
        offset += 12 + 5.5 * max(map(len, [heading, *cells]))  # Points; a digit takes about 5.5.
        style = {"xytext": (offset, 0), "textcoords": "offset points", "ha": "right", "size": 9}
        ax.annotate(heading, (1, 1), xycoords="axes fraction", va="bottom", weight="bold", **style)
        for row, cell in enumerate(cells):
            ax.annotate(cell, (1, row), xycoords=ax.get_yaxis_transform(), va="center", **style)


class _Display:
    """After `plot`, a display has ``ax_`` and ``figure_``."""

    def _size(self) -> tuple[float, float]:
        return 6.4, 4.2

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError

    def plot(self, ax: Axes = None) -> Self:
        """Draw on `ax`, or on a new figure.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
        """
        if ax is None:
            _, ax = pyplot.subplots(figsize=self._size(), layout="constrained")
        self._draw(ax)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class LeaderboardDisplay(_Display):
    """The scores and intervals of the best `top` items, with their possible ranks and votes.

    Parameters
    ----------
    board : table
        The result of `inspection.leaderboard`.
    top : int, default=30
        At most 200.
    """

    def __init__(self, board: TableLike, *, top: int = 30) -> None:
        self.board, self.top = _columns(board), check_count("top", top, 1, 200)

    @classmethod
    def from_leaderboard(cls, board: TableLike, *, top: int = 30, ax: Axes = None) -> Self:
        """Draw the result of `inspection.leaderboard`.

        Parameters
        ----------
        board, top
            As in the class.
        ax : matplotlib Axes, default=None
        """
        return cls(board, top=top).plot(ax)

    def _labels(self) -> list[str]:
        return [_wrapped(name, 32) for name in list(self.board["item"])[: self.top]]

    def _size(self) -> tuple[float, float]:
        return 8, 1.2 + _rows_height(self._labels())

    def _draw(self, ax: Axes) -> None:
        labels, n_items = self._labels(), len(self.board["item"])

        board = {name: column[: self.top] for name, column in self.board.items()}
        _draw_intervals(ax, labels, board["score"], board["lower"], board["upper"])
        table = {}
        if "best_rank" in self.board:
            ranks = zip(board["best_rank"], board["worst_rank"], strict=True)
            table["Rank"] = [f"{a}" if a == b else f"{a}–{b}" for a, b in ranks]
        if "n_votes" in self.board:
            table["Votes"] = [f"{count:,.0f}" for count in board["n_votes"]]
        _draw_table(ax, table)
        ax.set_xlabel("Score")
        if len(labels) < n_items:
            ax.set_title(f"The best {len(labels)} of {n_items:,} items")


class WinMatrixDisplay(_Display):
    """The probability that each row's item beats each column's.

    Parameters
    ----------
    columns : table
        The result of `inspection.win_probabilities`, for at most 60 items.
    """

    def __init__(self, columns: TableLike) -> None:
        columns = _columns(columns)
        first, second = (list(columns[name]) for name in ("first", "second"))
        self.items = list(dict.fromkeys(first + second))
        n_items = check_count("The number of items to draw", len(self.items), 1, 60)
        place = dict(zip(self.items, range(n_items), strict=True))
        self.matrix = np.full((n_items, n_items), np.nan)
        self.matrix[[place[k] for k in first], [place[k] for k in second]] = columns["probability"]
        np.fill_diagonal(self.matrix, np.nan)

    @classmethod
    def from_probabilities(cls, columns: TableLike, *, ax: Axes = None) -> Self:
        """Draw the result of `inspection.win_probabilities`.

        Parameters
        ----------
        columns : table
        ax : matplotlib Axes, default=None
        """
        return cls(columns).plot(ax)

    def _size(self) -> tuple[float, float]:
        side = max(0.36 * len(self.items), 2.5)
        return side + 3.4, side + 1

    def _draw(self, ax: Axes) -> None:
        # Items are numbered, so that the columns need no slanted copies of long names.
        places = np.arange(len(self.items))
        image = ax.imshow(100 * self.matrix, cmap="RdBu", vmin=0, vmax=100)
        labels = [f"{_wrapped(name, 28)}  {k + 1:2}" for k, name in enumerate(self.items)]
        ax.set_yticks(places, labels, size=9, **_name_style())
        ax.set_xticks(places, places + 1, size=9)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        for row, column in np.argwhere(np.isfinite(self.matrix)):
            chance = self.matrix[row, column]
            ink = "white" if abs(chance - 0.5) > 0.3 else "black"
            ax.text(column, row, f"{100 * chance:.0f}", ha="center", va="center", size=8, c=ink)
        ax.figure.colorbar(image, ax=ax, shrink=0.7, label="The row beats the column (%)")


class CoefficientDisplay(_Display):
    """Each covariate's mean coefficient with its interval, and its spread over users.

    Parameters
    ----------
    columns : table
        The result of `inspection.coefficients`.
    """

    def __init__(self, columns: TableLike) -> None:
        self.columns = _columns(columns)
        if not len(self.columns["covariate"]):
            raise ValueError("There are no coefficients to draw: the model has no covariates.")

    @classmethod
    def from_coefficients(cls, columns: TableLike, *, ax: Axes = None) -> Self:
        """Draw the result of `inspection.coefficients`.

        Parameters
        ----------
        columns : table
        ax : matplotlib Axes, default=None
        """
        return cls(columns).plot(ax)

    def _labels(self) -> list[str]:
        return [_wrapped(name, 32) for name in self.columns["covariate"]]

    def _size(self) -> tuple[float, float]:
        return 8, 1.3 + 1.3 * _rows_height(self._labels())

    def _draw(self, ax: Axes) -> None:
        mean, lower, upper, spread = itemgetter("mean", "lower", "upper", "spread")(self.columns)
        _draw_intervals(ax, self._labels(), mean, lower, upper, label="Mean, with its interval")
        band = {"lw": 9, "alpha": 0.25, "label": "Users, within one SD"}
        ax.hlines(np.arange(len(mean)), mean - spread, mean + spread, **band)
        ax.axvline(0, color="0.3", lw=0.8)
        # Units differ, so a coefficient may be too small to see beside the others.
        figures = {"Mean": mean, "Lower": lower, "Upper": upper, "SD": spread}
        _draw_table(ax, {name: [f"{v:.3g}" for v in part] for name, part in figures.items()})
        ax.set_xlabel("Utility for each unit of the covariate")
        ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9)


class RankSelectionDisplay(_Display):
    """The held-out log-loss of each rank, with its standard error, and the rank picked.

    Parameters
    ----------
    cv_results : table
        The ``cv_results_`` of a `PairwiseMatrixFactorizationCV`.
    picked : int
    """

    def __init__(self, cv_results: TableLike, picked: int) -> None:
        self.cv_results, self.picked = _columns(cv_results), picked

    @classmethod
    def from_estimator(cls, estimator: Estimator, *, ax: Axes = None) -> Self:
        """Draw the search of a fitted `PairwiseMatrixFactorizationCV`.

        Parameters
        ----------
        estimator : fitted estimator of this package
        ax : matplotlib Axes, default=None
        """
        snapshot_of(estimator)
        if not hasattr(estimator, "cv_results_"):
            raise TypeError("RankSelectionDisplay needs a PairwiseMatrixFactorizationCV.")
        return cls(estimator.cv_results_, estimator.n_components_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        name = "choice" if "mean_test_choice" in self.cv_results else "score"  # Format 1 has one.
        ranks, loss = self.cv_results["param_n_components"], -self.cv_results[f"mean_test_{name}"]
        ax.errorbar(ranks, loss, self.cv_results[f"sem_test_{name}"], fmt="o-", ms=4, capsize=2)
        ax.axvline(self.picked, color="C1", linestyle="--", label=f"Picked: {self.picked}")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.set(xlabel="n_components", ylabel="Held-out log-loss")
        ax.legend(frameon=False)


class ConvergenceDisplay(_Display):
    """The objective after each iteration.

    Parameters
    ----------
    loss_curve : sequence of float
    """

    def __init__(self, loss_curve: Any) -> None:
        self.loss_curve = loss_curve

    @classmethod
    def from_estimator(cls, estimator: Estimator, *, ax: Axes = None) -> Self:
        """Draw the ``loss_curve_`` of a fitted estimator.

        Parameters
        ----------
        estimator : fitted estimator of this package
        ax : matplotlib Axes, default=None
        """
        snapshot_of(estimator)
        return cls(estimator.loss_curve_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot(np.arange(1, len(self.loss_curve) + 1), self.loss_curve, ".-")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.set(xlabel="Iteration", ylabel="Objective for each comparison")


class TasteMapDisplay(_Display):
    """Users and items on the two strongest axes of taste.

    A user likes the items in the user's own direction more than the average user does.

    Parameters
    ----------
    users, items : ndarray of shape (n, 2)
    names : sequence
        A name for each item.
    n_labels : int, default=20
        The most items to name. The furthest come first, and names that would overlap are left out.
    vertical : str
        The label of the second axis.
    """

    def __init__(
        self,
        users: np.ndarray,
        items: np.ndarray,
        names: ColumnLike,
        *,
        n_labels: int = 20,
        vertical: str = "Second taste",
    ) -> None:
        self.users, self.items, self.names, self.vertical = users, items, names, vertical
        self.n_labels = check_count("n_labels", n_labels, 0, 200)

    @classmethod
    def from_estimator(cls, estimator: Estimator, *, n_labels: int = 20, ax: Axes = None) -> Self:
        """Draw a fitted estimator. At rank 1, the second axis is the shared score.

        Parameters
        ----------
        estimator : fitted estimator of this package
        n_labels : int, default=20
            The most items to name.
        ax : matplotlib Axes, default=None
        """
        if not (rank := snapshot_of(estimator).model.population.rank):
            raise ValueError("This model has rank 0: it found no tastes to map.")
        users, items = estimator.user_factors_, estimator.item_factors_
        left, values, right = centred_svd(users, items)
        users, items = (part[:, :2] * np.sqrt(values[:2] * len(part)) for part in (left, right))
        size = (len(users) * len(items)) ** 0.25
        users, items, vertical = users / size, items / size, "Second taste"
        if rank == 1:
            users = np.column_stack([users, np.zeros(len(users))])
            items, vertical = np.column_stack([items, estimator.item_bias_]), "Shared score"
        return cls(users, items, estimator.items_, n_labels=n_labels, vertical=vertical).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 8, 6.5

    def _draw(self, ax: Axes) -> None:
        for points, style in (
            (self.users, {"s": 6, "c": "0.7" if len(self.users) < 500 else "0.85"}),
            (self.items, {"s": 18, "c": "C0"}),
        ):
            ax.scatter(*points.T, linewidths=0, rasterized=len(points) > 5000, **style)
        ax.set(xlabel="First taste", ylabel=self.vertical)
        ax.margins(0.12)
        ax.legend(
            ["Users", "Items"], frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1)
        )
        ax.figure.draw_without_rendering()
        style, boxes = _name_style(), []  # type: ignore[var-annotated]
        for item in np.argsort(-np.hypot(*self.items.T))[: 3 * self.n_labels]:
            if len(boxes) == self.n_labels:
                break
            side = "right" if self.items[item, 0] > np.mean(ax.get_xlim()) else "left"
            text = _wrapped(self.names[item], 24)
            offset = {"xytext": (0, 4), "textcoords": "offset points", "ha": side, "fontsize": 8}
            label = ax.annotate(text, self.items[item], in_layout=False, **offset, **style)
            if (box := label.get_window_extent()).count_overlaps(boxes):
                label.remove()
            else:
                boxes.append(box)
