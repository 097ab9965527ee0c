"""Sending values to the workers, and adding up their results."""

import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from dask.distributed import Client, Future

_FAN_IN = 8


def _unbox(box: _Box) -> Any:
    return box.value


class _Box:
    """Hides a value from Dask, which would otherwise rebuild the tuples in it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def share(client: Client, value: Any) -> Future:
    """Send `value` once; the workers that need it then fetch it from each other."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_unbox, _Box(value), pure=False)


def lend(client: Client, value: Any) -> Future:
    """As `share`, but the scheduler keeps no copy, and so cannot redo the tasks that use it."""
    try:
        box = client.scatter(_Box(value), hash=False)
    except OSError as error:  # Unlike a task, this is not retried if its worker dies.
        raise CancelledError("A worker was lost while it received a value.") from error
    return client.submit(_unbox, box, pure=False)


def reduce(client: Client, combine: Callable[..., Any], parts: list[Future]) -> Any:
    """Combine results on the workers, in a tree of fixed order, and fetch the one result."""
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [client.submit(combine, *group, pure=False) for group in groups]
    return parts[0].result()
