"""Running jobs through joblib."""

from collections.abc import Iterable
from typing import Any

from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel


def results_of(jobs: Iterable[Any], n_jobs: int | None) -> Iterable[Any]:
    """The jobs' results in order, each as soon as the back end can give it."""
    streams = get_active_backend()[0].supports_return_generator
    return Parallel(n_jobs, return_as="generator" if streams else "list")(jobs)
