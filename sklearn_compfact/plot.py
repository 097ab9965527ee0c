"""Displays in the style of scikit-learn. They need matplotlib, from the ``plot`` extra."""

import textwrap
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ._fitted import model_of
from ._parameters import check_count
from ._solvers.point.lbfgs import centred_svd

try:
    from matplotlib import font_manager, pyplot, rcParams, ticker
except ImportError as error:
    raise ImportError("sklearn_compfact.plot needs matplotlib: install the plot extra.") from error

__all__ = ["ConvergenceDisplay", "LeaderboardDisplay", "RankSelectionDisplay", "TasteMapDisplay"]

# Fonts for the scripts that matplotlib's own lacks.
_WIDE_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def _name_style() -> dict[str, Any]:
    """Draw users' names as they are: a dollar sign is not mathematics."""
    installed = set(font_manager.get_font_names())
    families = [*rcParams["font.family"], *(name for name in _WIDE_FONTS if name in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _wrapped(name: Any, width: int) -> str:
    """At most two lines. A longer name loses its middle, since names tend to differ at the end."""
    lines = textwrap.wrap(str(name), width)
    return "\n".join(lines if len(lines) <= 2 else [lines[0] + "…", str(name)[-width:]])


class _Display:
    """After `plot`, a display has ``ax_`` and ``figure_``."""

    def _size(self) -> tuple[float, float]:
        return 6.4, 4.2

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        if ax is None:
            _, ax = pyplot.subplots(figsize=self._size(), layout="constrained")
        self._draw(ax)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class LeaderboardDisplay(_Display):
    """The scores and intervals of the best `top` items.

    Parameters
    ----------
    board : dict of columns, or frame
        The result of `inspection.leaderboard`.
    top : int, default=30
        At most 200.
    """

    def __init__(self, board: Mapping[str, Any], *, top: int = 30) -> None:
        self.board, self.top = board, check_count("top", top, 1, 200)

    @classmethod
    def from_leaderboard(cls, board: Mapping[str, Any], *, top: int = 30, ax: Any = None) -> Self:
        """Draw the result of `inspection.leaderboard`."""
        return cls(board, top=top).plot(ax)

    def _labels(self) -> list[str]:
        return [_wrapped(name, 32) for name in list(self.board["item"])[: self.top]]

    def _size(self) -> tuple[float, float]:
        labels = self._labels()
        return 8, 1.2 + len(labels) * (0.38 if "\n" in "".join(labels) else 0.23)

    def _draw(self, ax: Any) -> None:
        labels, n_items = self._labels(), len(self.board["item"])
        score, lower, upper = (
            np.asarray(self.board[k])[: self.top] for k in ("score", "lower", "upper")
        )
        rows = np.arange(len(labels))
        ax.errorbar(score, rows, xerr=(score - lower, upper - score), fmt="o", ms=4, capsize=2)
        ax.set_yticks(rows, labels, **_name_style())
        ax.set(
            ylim=(len(rows) - 0.4, -0.6), xlabel="Score of the average user (0 is the average item)"
        )
        ax.grid(axis="x", alpha=0.3)
        if len(rows) < n_items:
            ax.set_title(f"The best {len(rows)} of {n_items:,} items")


class RankSelectionDisplay(_Display):
    """The held-out log-loss of each rank, with its standard error, and the rank picked."""

    def __init__(self, cv_results: Mapping[str, Any], picked: int) -> None:
        self.cv_results, self.picked = cv_results, picked

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the search of a fitted `PairwiseMatrixFactorizationCV`."""
        model_of(estimator)
        if not hasattr(estimator, "cv_results_"):
            raise TypeError("RankSelectionDisplay needs a PairwiseMatrixFactorizationCV.")
        return cls(estimator.cv_results_, estimator.n_components_).plot(ax)

    def _draw(self, ax: Any) -> None:
        ranks, loss = self.cv_results["param_n_components"], -self.cv_results["mean_test_score"]
        ax.errorbar(ranks, loss, self.cv_results["sem_test_score"], fmt="o-", ms=4, capsize=2)
        ax.axvline(self.picked, color="C1", linestyle="--", label=f"Picked: {self.picked}")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.set(xlabel="n_components", ylabel="Held-out log-loss")
        ax.legend(frameon=False)


class ConvergenceDisplay(_Display):
    """The objective after each iteration."""

    def __init__(self, loss_curve: Any) -> None:
        self.loss_curve = loss_curve

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the ``loss_curve_`` of a fitted estimator."""
        model_of(estimator)
        return cls(estimator.loss_curve_).plot(ax)

    def _draw(self, ax: Any) -> None:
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
        users: Any,
        items: Any,
        names: Any,
        *,
        n_labels: int = 20,
        vertical: str = "Second taste",
    ) -> None:
        self.users, self.items, self.names, self.vertical = users, items, names, vertical
        self.n_labels = check_count("n_labels", n_labels, 0, 200)

    @classmethod
    def from_estimator(cls, estimator: Any, *, n_labels: int = 20, ax: Any = None) -> Self:
        """Draw a fitted estimator. At rank 1, the second axis is the shared score."""
        if not (rank := model_of(estimator).population.rank):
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

    def _draw(self, ax: Any) -> None:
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
