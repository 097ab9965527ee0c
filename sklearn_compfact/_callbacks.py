"""All that touches scikit-learn's callbacks, whose interface still changes between releases."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

from ._typing import ColumnLike, Estimator, TableLike

__all__ = ["CallbackSupportMixin", "Callbacks", "with_callbacks"]

_HOOKS = "on_fit_task_begin", "on_fit_task_end"
# Since scikit-learn 1.10, under metadata routing, a hook may get only what it has asked for.
_ARE_ROUTED = hasattr(CallbackSupportMixin, "get_metadata_routing")


class Callbacks:
    """Those of one fit, which must run under `with_callbacks`. Attributes are an estimator's."""

    def __init__(
        self,
        estimator: Estimator,
        max_iter: int,
        X: TableLike = None,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
    ) -> None:
        """The data are given if they are in memory."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        metadata = dict.fromkeys(_HOOKS, weights)
        if weights and _ARE_ROUTED and get_config()["enable_metadata_routing"]:
            metadata = process_routing(estimator, "fit", **weights)["callback"]
        self._begin, self._end = (
            {"estimator": estimator, "X": X, "y": y, "metadata": metadata[hook]} for hook in _HOOKS
        )
        self._context = estimator._init_callback_context(max_subtasks=max_iter)
        self._context.call_on_fit_task_begin(**self._begin)

    def iteration(self, attributes: Callable[[], dict[str, Any]]) -> bool:
        """Return whether a callback asks to stop."""
        step = self._context.subcontext(task_name="iteration")
        step.call_on_fit_task_begin(**self._begin)
        return step.call_on_fit_task_end(**self._end, reconstruction_attributes=attributes)

    def end(self, attributes: dict[str, Any]) -> None:
        self._context.call_on_fit_task_end(**self._end, reconstruction_attributes=attributes)
