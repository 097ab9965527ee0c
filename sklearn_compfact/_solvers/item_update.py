"""The passes over all items that follow a variational sweep.

`evidence` has two rows for each item, a gradient and a precision. `sums` gets two rows for each
task, to be added up in order.
"""

from typing import Any, NamedTuple

import numpy as np

from .._engine.compiler import kernel, step
from .._engine.rows import Lanes, add_to, load, store, total, zeros
from .._engine.threads import claimed, rows_of


class ItemState(NamedTuple):
    """What is believed about the items, and how they last moved. Rows are padded."""

    mean: np.ndarray
    variance: np.ndarray
    newton: np.ndarray  # each coordinate's own Newton step
    velocity: np.ndarray
    stride: np.ndarray  # (n_items,): the share of its Newton step that each item takes


@step
def _posterior(item: int, state: ItemState, evidence: np.ndarray, prior: Any, lanes: Lanes) -> Any:
    """An item's mean and variance if it alone moved, and the precision of its evidence."""
    curvature = load(evidence, 2 * item + 1, lanes)
    variance = prior / (prior * curvature + 1)
    pull = load(evidence, 2 * item, lanes) + curvature * load(state.mean, item, lanes)
    return variance * pull, variance, curvature


@kernel
def weigh(
    queue: np.ndarray,
    state: ItemState,
    evidence: np.ndarray,
    priors: np.ndarray,
    sums: np.ndarray,
    lanes: Lanes,
) -> None:
    """Sum the squared means, and the shares that the data determine, under ``priors[0]``."""
    prior = load(priors, 0, lanes)
    for task in claimed(queue):
        squares = determined = zeros(sums, lanes)
        for item in range(*rows_of(task, len(state.mean))):
            mean, variance, curvature = _posterior(item, state, evidence, prior, lanes)
            squares += mean * mean
            determined += variance * curvature
        store(sums, 2 * task, squares)
        store(sums, 2 * task + 1, determined)


@kernel
def aim(
    queue: np.ndarray,
    state: ItemState,
    evidence: np.ndarray,
    priors: np.ndarray,
    sums: np.ndarray,
    lanes: Lanes,
) -> None:
    """Set the variances, Newton steps and strides. ``priors[1]`` is the priors' precision.

    Sum the gradient's products with the planned move, and with the velocity.
    """
    prior, ridge = load(priors, 0, lanes), load(priors, 1, lanes)
    for task in claimed(queue):
        decrement = downhill = zeros(sums, lanes)
        for item in range(*rows_of(task, len(state.mean))):
            mean, variance, curvature = _posterior(item, state, evidence, prior, lanes)
            newton, last = mean - load(state.mean, item, lanes), load(state.newton, item, lanes)
            gradient = newton * (curvature + ridge)
            # The secant rule: a step that undoes the last one was too long.
            repeated = total(gradient * last) / (total(last * last * (curvature + ridge)) + 1e-5)
            stride = state.stride[item] / min(max(1 - repeated, 0.7), 3.0)
            state.stride[item] = min(max(stride, 0.05), 1.0)
            store(state.variance, item, variance)
            store(state.newton, item, newton)
            decrement += gradient * newton * state.stride[item]
            downhill += gradient * load(state.velocity, item, lanes)
        store(sums, 2 * task, decrement)
        store(sums, 2 * task + 1, downhill)


@kernel
def move(state: ItemState, momentum: np.ndarray, lanes: Lanes) -> None:
    """Take the planned move, plus each column's share of the last one."""
    for item in range(len(state.mean)):
        velocity = load(state.velocity, item, lanes) * load(momentum, 0, lanes)
        velocity += load(state.newton, item, lanes) * state.stride[item]
        store(state.velocity, item, velocity)
        add_to(state.mean, item, velocity)
