"""Checking the estimator's parameters."""

from collections.abc import Collection, Mapping
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ._likelihoods.links import LOGISTIC, PROBIT
from ._limits import MAX_RANK
from ._solvers.contract import Settings

LINKS = {"logistic": LOGISTIC, "probit": PROBIT}
# What n_components="auto" means to the solvers that cannot choose a rank.
_POINT_RANK = 10
_MAX_ITER = {"variational": 500, "pgd": 5000, "lbfgs": 5000}


def _refuse(name: str, value: Any, wanted: str) -> ValueError:
    return ValueError(f"{name} must be {wanted}. Got {value!r:.80}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _refuse(name, value, " or ".join(map(repr, choices)))
    return value


def check_count(name: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if least <= count and (most is None or count <= most):
            return count
    bounds = f"of at least {least}" if most is None else f"from {least} to the limit of {most:,}"
    raise _refuse(name, value, f"an integer {bounds}")


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, value, "True or False")
    return bool(value)


def check_size(name: str, value: Any, positive: bool = False, other: str = "") -> float:
    """A finite number that is at least 0, or above it. `other` names what else is allowed."""
    if isinstance(value, Real) and not isinstance(value, bool):
        size = float(value)
        if isfinite(size) and (size > 0 if positive else size >= 0):
            return size
    raise _refuse(name, value, f"{other}a finite number {'above' if positive else 'of at least'} 0")


def check_threads(value: Any) -> int | None:
    return None if value is None or value == -1 else check_count("n_threads", value, 1)


def check_sampled(value: Any) -> bool | None:
    """None stands for "auto", which leaves it to the table."""
    if isinstance(value, str) and value == "auto":
        return None
    return check_flag('sampled_losers, unless it is "auto",', value)


def generator(random_state: Any) -> np.random.Generator:
    """A generator from any of the forms that scikit-learn or NumPy take for a seed."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def _automatic(params: Mapping[str, Any], name: str, positive: bool) -> float | None:
    value = params.get(name, "auto")
    if isinstance(value, str) and value == "auto":
        return None
    return check_size(name, value, positive, '"auto" or ')


def _dtype(value: Any) -> np.dtype:
    for dtype in map(np.dtype, ("float32", "float64")):
        if isinstance(value, str | type | np.dtype) and value in (dtype, dtype.name):
            return dtype
    raise _refuse("dtype", value, "float32 or float64")


def _rank(value: Any, init: Any, solver: str) -> int:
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
        link=LINKS[check_choice("link", params["link"], LINKS)],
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
        personal=rank > 0,
    )
    _refuse_ignored(settings)
    if not (rank or settings.item_bias):
        raise ValueError("n_components=0 with fit_item_bias=False leaves nothing to fit.")
    return settings
