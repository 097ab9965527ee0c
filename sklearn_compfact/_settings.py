"""From an estimator's parameters to the settings that the solvers read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ._likelihoods.links import LINKS
from ._limits import MAX_RANK
from ._solvers.contract import Settings
from ._typing import Seed
from ._validation import (
    check_choice,
    check_count,
    check_flag,
    check_sampled,
    check_size,
    check_threads,
    refusal,
)

# What n_components="auto" means to the solvers that cannot choose a rank.
_POINT_RANK = 10
_MAX_ITER = {"variational": 500, "pgd": 5000, "lbfgs": 5000}


def _automatic(params: Mapping[str, Any], name: str, positive: bool) -> float | None:
    value = params.get(name, "auto")
    if isinstance(value, str) and value == "auto":
        return None
    return check_size(name, value, positive, '"auto" or ')


def _dtype(value: object) -> np.dtype:
    for dtype in map(np.dtype, ("float32", "float64")):
        if isinstance(value, str | type | np.dtype) and value in (dtype, dtype.name):
            return dtype
    raise refusal("dtype", value, "float32 or float64")


def _rank(value: object, init: Any, solver: str) -> int:
    if not isinstance(value, str):
        return check_count("n_components", value, 0, MAX_RANK)
    check_choice("n_components, unless it is an integer,", value, ("auto",))
    if isinstance(init, tuple | list) and len(init) == 2 and np.ndim(init[1]) == 2:
        return check_count("the rank of init", np.shape(init[1])[1], 0, MAX_RANK)
    return MAX_RANK if solver == "variational" else _POINT_RANK


def _refuse_ignored(settings: Settings) -> None:
    changed = {
        "alpha": settings.alpha is not None and settings.solver == "variational",
        "learning_rate": settings.learning_rate is not None and settings.solver != "pgd",
        "balance": settings.balance is not None and settings.solver != "pgd",
        "incoherence": settings.incoherence is not None and settings.solver != "pgd",
        "project": not settings.project and settings.solver != "pgd",
    }
    for name in filter(changed.get, changed):
        users = '"lbfgs" or "pgd"' if name == "alpha" else '"pgd"'
        raise ValueError(
            f"{name} has no effect with solver={settings.solver!r}. Leave it at its default, "
            f"or use solver={users}."
        )
    if settings.incoherence is not None and not settings.project:
        raise ValueError("incoherence has no effect with project=False.")


def check_settings(params: Mapping[str, Any]) -> Settings:
    """Check all parameters, and gather those that the solvers read."""
    solver = check_choice("solver", params["solver"], _MAX_ITER)
    rank = _rank(params["n_components"], params["init"], solver)
    init, max_iter, tol = params["init"], params["max_iter"], params["tol"]
    if not (isinstance(init, tuple | list) and len(init) == 2):
        check_choice("init, unless it is (U0, V0),", init, ("spectral", "random"))
    check_choice("handle_unknown", params["handle_unknown"], ("prior", "error"))
    check_flag("warm_start", params.get("warm_start", False))
    check_threads(params["n_threads"])
    check_sampled(params["sampled_losers"])
    if not isinstance(params["verbose"], bool):
        check_count("verbose", params["verbose"], 0)
    settings = Settings(
        rank=rank,
        link=check_link(params["link"]),
        item_bias=check_flag("fit_item_bias", params["fit_item_bias"]),
        position_bias=check_flag("fit_position_bias", params["fit_position_bias"]),
        max_iter=_MAX_ITER[solver] if max_iter is None else check_count("max_iter", max_iter, 1),
        tol=None if tol is None else check_size("tol", tol, other="None or "),
        seed=int(generator(params["random_state"]).integers(2**31)),
        solver=solver,
        dtype=_dtype(params["dtype"]),
        spectral=not (isinstance(init, str) and init == "random"),
        alpha=_automatic(params, "alpha", positive=False),
        learning_rate=_automatic(params, "learning_rate", positive=True),
        balance=_automatic(params, "balance", positive=False),
        incoherence=_automatic(params, "incoherence", positive=True),
        project=check_flag("project", params["project"]),
    )
    _refuse_ignored(settings)
    if not (rank or settings.item_bias):
        raise ValueError("n_components=0 with fit_item_bias=False leaves nothing to fit.")
    return settings


def check_link(value: object) -> int:
    return LINKS[check_choice("link", value, LINKS)]


def generator(random_state: Seed) -> np.random.Generator:
    """A generator from any of the forms that scikit-learn or NumPy take for a seed."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))
