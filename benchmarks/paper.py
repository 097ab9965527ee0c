"""Rerun the experiments of arXiv:2502.20033, print the results, and draw the figures.

Usage: python benchmarks/paper.py [FOLDER]   (default: docs/figures)
"""

import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colors, pyplot
from measuring import hardware, seconds
from scipy.sparse.linalg import svds
from sklearn.callback import FitCallback

from sklearn_compfact import PairwiseMatrixFactorization, theory
from sklearn_compfact.datasets import make_comparisons

type Truth = tuple[np.ndarray, np.ndarray]
SIZES = (200, 300), (2000, 3000)
RANKS = range(2, 7)
RECOVERED = 1e-4


def estimator(rank: int, solver: str, **params: Any) -> PairwiseMatrixFactorization:
    """The paper's model: no ridge and no item bias."""
    paper = {"alpha": 0, "fit_item_bias": False, "dtype": np.float64, "random_state": 0}
    return PairwiseMatrixFactorization(rank, solver=solver, **paper | params)


def rows(truth: Truth, size: int, seed: int = 0, noiseless: bool = True) -> tuple[Any, ...]:
    return make_comparisons(
        n_comparisons=size, factors=truth, noiseless=noiseless, random_state=seed
    )


def on_sphere(n_users: int, n_items: int) -> Truth:
    Z = np.random.default_rng(0).normal(size=(n_users + n_items, 3))
    Z /= np.linalg.norm(Z, axis=1, keepdims=True)
    return theory.balanced_factors(Z[:n_users], Z[n_users:])


@cache
def top_of_noise(rank: int) -> Truth:
    noise = np.random.default_rng(0).normal(size=SIZES[1])
    left, values, right = svds(noise, rank, random_state=0)
    return theory.balanced_factors(left * values, right.T)


def compared(model: PairwiseMatrixFactorization, truth: Truth) -> tuple[np.ndarray, ...]:
    """The fitted factors and the true ones, for the ids that the rows hold."""
    return model.user_factors_, model.item_factors_, truth[0][model.users_], truth[1][model.items_]


class ErrorCurve(FitCallback):
    """A scikit-learn callback that records the aligned error after each step."""

    def __init__(self, truth: Truth) -> None:
        self.truth, self.errors = truth, []

    def on_fit_task_end(
        self, estimator: Any, context: Any, *, fitted_estimator: Any = None
    ) -> None:
        if context.task_name == "iteration":
            self.errors.append(theory.aligned_error(*compared(fitted_estimator, self.truth)))


def descend(truth: Truth, size: int, **params: Any) -> np.ndarray:
    curve = ErrorCurve(truth)
    estimator(3, "pgd", **params).set_callbacks(curve).fit(*rows(truth, size))
    return np.array(curve.errors)


def curve_axes(sizes: tuple[int, int], ax: Any, title: str) -> float:
    """Label an error plot, and return what its errors are to be divided by."""
    ax.set(title=f"{sizes}: {title}", xlabel="Step", ylabel="Aligned error / √(n₁n₂)", yscale="log")
    return float(np.sqrt(np.prod(sizes)))


def convergence() -> Any:
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for sizes, ax in zip(SIZES, axes, strict=True):
        truth, size = on_sphere(*sizes), theory.practical_sample_size(*sizes, 3)
        unit, rng = curve_axes(sizes, ax, f"{size:,} rows"), np.random.default_rng(1)
        noise = [rng.normal(size=part.shape) for part in truth]
        noise[1] -= noise[1].mean(axis=0)  # Without P_H, nothing would remove a shift of all items.
        starts = {
            f"ϑ = {t}": [z + t * e for z, e in zip(truth, noise, strict=True)] for t in (0.5, 1, 2)
        }
        for k, (name, init) in enumerate((starts | {"random start": "random"}).items()):
            for project in (True, False):
                errors = descend(truth, size, init=init, project=project)
                tail = np.log(errors[len(errors) // 4 :])
                steps = np.arange(len(tail))
                reached = np.argmax(errors < 1e-8) + 1 if errors[-1] < 1e-8 else None
                print(
                    f"{sizes} {name}, project={project}: error {errors[-1]:.0e}, below 1e-8 from "
                    f"step {reached}, factor a step "
                    f"{np.exp(np.polyfit(steps, tail, 1)[0]):.3f}, "
                    f"R² of the line {np.corrcoef(steps, tail)[0, 1] ** 2:.4f}"
                )
                if project:
                    ax.plot(errors / unit, linewidth=2.5, label=name)
                else:
                    ax.plot(errors / unit, "k:", label="without projections" if k == 3 else None)
        promise = theory.guarantee(*truth)
        print(
            f"{sizes} Theorem 4.1 asks for {promise.sample_size:.0e} rows, and its step shrinks "
            f"the squared error by {promise.rate:.0e} a step"
        )
    axes[0].legend(frameon=False)
    return figure


def sample_size() -> Any:
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for sizes, ax in zip(SIZES, axes, strict=True):
        truth, threshold = on_sphere(*sizes), theory.practical_sample_size(*sizes, 3)
        unit = curve_axes(sizes, ax, f"threshold {threshold:,} rows")
        for share in (0.25, 0.5, 0.75, 1, 2):
            errors = descend(truth, round(share * threshold), max_iter=1500)
            print(f"{sizes} {share} × threshold: error {errors[-1]:.0e} after {len(errors)} steps")
            ax.plot(errors / unit, label=f"{share} × threshold")
    figure.legend(*axes[0].get_legend_handles_labels(), frameon=False, loc="outside right center")
    return figure


def recovery_error(solver: str, rank: int, size: int, seed: int = 0) -> float:
    truth, most = top_of_noise(rank), 600 if solver == "lbfgs" else 1500
    model = estimator(rank, solver, max_iter=most).fit(*rows(truth, size, seed))
    return theory.utility_error(*compared(model, truth))


def least_rows(solver: str, rank: int, seed: int) -> float:
    """Bisect for the fewest rows that recover the truth, to within 3%."""
    low, high = 10_000.0, 300_000.0
    for _ in range(6):
        middle = np.sqrt(low * high)
        recovered = recovery_error(solver, rank, round(middle), seed) < RECOVERED
        low, high = (low, middle) if recovered else (middle, high)
    return float(np.sqrt(low * high))


def rank_grid() -> Any:
    for rank, size in ((3, 30_000), (6, 50_000)):
        truth, data = top_of_noise(rank), rows(top_of_noise(rank), size)
        model = estimator(rank, "lbfgs").fit(*data)
        elapsed = seconds(partial(model.fit, *data))
        error = theory.utility_error(*compared(model, truth))
        print(f"lbfgs, rank {rank}, {size:,} rows: utility error {error:.0e} in {elapsed:.2f} s")

    figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    sizes = range(30_000, 100_001, 10_000)
    for solver, ax in zip(("pgd", "lbfgs"), axes, strict=False):
        errors = [[recovery_error(solver, rank, size) for size in sizes] for rank in RANKS]
        scale = colors.LogNorm(1e-8, 1e-1, clip=True)
        image = ax.pcolormesh(np.array(sizes) / 1000, RANKS, errors, norm=scale)
        ax.set(title=solver, xlabel="Rows, in thousands", ylabel="Rank", yticks=RANKS)
        least = [np.median([least_rows(solver, rank, seed) for seed in range(3)]) for rank in RANKS]
        exponent = np.polyfit(np.log(RANKS), np.log(least), 1)[0]
        print(f"{solver}: fewest rows by rank {np.round(least, -2)}, exponent {exponent:.2f}")
        axes[2].loglog(RANKS, np.array(least) / 1000, "o-", label=f"{solver}: ∝ r^{exponent:.2f}")
    figure.colorbar(image, ax=axes[:2], label="Utility error", extend="both")
    axes[2].set(
        title="Fewest rows for an error of 1e-4", xlabel="Rank", ylabel="Rows, in thousands"
    )
    for axis in (axes[2].xaxis, axes[2].yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("{x:g}")
    axes[2].legend(frameon=False)
    return figure


def noise_and_concentration() -> Any:
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    truth, sizes = on_sphere(*SIZES[0]), 5000 * 2 ** np.arange(8)
    samples = [rows(truth, size, noiseless=False) for size in sizes]
    curves = {}
    for name, model in {
        "variational": estimator(3, "variational", alpha="auto"),
        "lbfgs, automatic ridge": estimator(3, "lbfgs", alpha="auto"),
        "pgd, automatic ridge": estimator(3, "pgd", alpha="auto"),
        "pgd, no ridge": estimator(3, "pgd"),
    }.items():
        errors = [theory.utility_error(*compared(model.fit(*data), truth)) for data in samples]
        curves[left, name] = errors
    for name, dual in (("A, primal", False), ("B, dual", True)):
        curves[right, name] = [theory.sampling_deviation(X, *truth, dual=dual) for X, _ in samples]
    for k, ((ax, name), values) in enumerate(curves.items()):
        slope = np.polyfit(np.log(sizes[-4:]), np.log(values[-4:]), 1)[0]
        print(f"{name}: {np.round(values, 3)} at {sizes} rows, final slope {slope:.2f}")
        ax.loglog(sizes, values, marker="osx+"[k % 4], label=name)
    left.set(title="Sampled 0/1 outcomes", xlabel="Rows", ylabel="Utility error")
    right.set(title="The sampling operators", xlabel="Rows", ylabel="Deviation from expectation")
    left.legend(frameon=False)
    right.legend(frameon=False)
    return figure


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The items fall|The .* solver did not converge")
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs/figures")
    folder.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    for experiment in (convergence, sample_size, rank_grid, noise_and_concentration):
        print(f"\n{experiment.__name__}", flush=True)
        experiment().savefig(folder / f"{experiment.__name__}.png", dpi=90)
    print(f"\n{time.perf_counter() - began:.0f} s on {hardware()}")
