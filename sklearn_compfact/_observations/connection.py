"""Which items are linked by chains of comparisons."""

import warnings

import numpy as np

from .._engine.compiler import kernel, step


@step
def _root(parent: np.ndarray, item: int) -> int:
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@kernel
def _join_items(parent: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Union-find: starting from ``parent = arange(n)``, label each item with its group's least."""
    n_groups = len(parent)
    for row in range(len(first)):
        one, other = _root(parent, first[row]), _root(parent, second[row])
        if one != other:
            parent[max(one, other)] = min(one, other)
            n_groups -= 1
            if n_groups == 1:
                break
    for item in range(len(parent)):
        parent[item] = parent[parent[item]]


def item_groups(n_items: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Label each item with the lowest code that a chain of comparisons links it to."""
    labels = np.arange(n_items, dtype=np.int32)
    _join_items(labels, first, second)
    return labels


def group_sizes(labels: np.ndarray) -> list[int]:
    """The sizes of the linked groups of items, largest first."""
    sizes = np.bincount(labels)
    return sorted(sizes[sizes > 0].tolist(), reverse=True)


def warn_of_separate_groups(labels: np.ndarray) -> None:
    if len(sizes := group_sizes(labels)) > 1:
        shown = ", ".join(map(str, sizes[:10])) + (", ..." if len(sizes) > 10 else "")
        warnings.warn(
            f"The items fall into {len(sizes)} groups that were never compared with each other, "
            f"of sizes {shown}. The data say nothing about items from different groups.",
            stacklevel=4,
        )
