"""Checking single arguments."""

from collections.abc import Collection
from math import isfinite
from numbers import Integral, Real

import numpy as np


def refusal(name: str, value: object, wanted: str) -> ValueError:
    return ValueError(f"{name} must be {wanted}. Got {value!r:.80}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, value, " or ".join(map(repr, choices)))
    return value


def check_count(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if least <= count and (most is None or count <= most):
            return count
    bounds = f"of at least {least}" if most is None else f"from {least} to the limit of {most:,}"
    raise refusal(name, value, f"an integer {bounds}")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refusal(name, value, "True or False")
    return bool(value)


def check_size(name: str, value: object, positive: bool = False, other: str = "") -> float:
    """A finite number that is at least 0, or above it. `other` names what else is allowed."""
    if isinstance(value, Real) and not isinstance(value, bool):
        size = float(value)
        if isfinite(size) and (size > 0 if positive else size >= 0):
            return size
    raise refusal(name, value, f"{other}a finite number {'above' if positive else 'of at least'} 0")


def check_share(name: str, value: object) -> float:
    if not (share := check_size(name, value, positive=True)) < 1:
        raise ValueError(f"{name} must be between 0 and 1. Got {value}.")
    return share


def check_threads(value: object) -> int | None:
    return None if value is None or value == -1 else check_count("n_threads", value, 1)


def check_sampled(value: object) -> bool | None:
    """None stands for "auto", which leaves it to the table."""
    if isinstance(value, str) and value == "auto":
        return None
    return check_flag('sampled_losers, unless it is "auto",', value)
