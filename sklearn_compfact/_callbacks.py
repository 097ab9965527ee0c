"""All that touches scikit-learn's callbacks, whose interface is new in 1.9 and not yet stable."""

from collections.abc import Callable
from typing import Any

from ._typing import Estimator, TableLike

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # Earlier releases have no callbacks, and so none to call.
    CallbackSupportMixin, with_callbacks = type("CallbackSupportMixin", (), {}), lambda fit: fit

__all__ = ["CallbackSupportMixin", "Callbacks", "with_callbacks"]


class Callbacks:
    """Those of one fit, which must run under `with_callbacks`. Attributes are an estimator's."""

    def __init__(self, estimator: Estimator, max_iter: int, *data: TableLike) -> None:
        """`data` is the fit's `X`, `y` and `sample_weight`, if they are in memory."""
        self._context, self._given = None, {"estimator": estimator}
        if data:
            metadata = {} if data[2] is None else {"sample_weight": data[2]}
            self._given.update(X=data[0], y=data[1], metadata=metadata)
        if hasattr(estimator, "set_callbacks"):
            self._context = estimator._init_callback_context(max_subtasks=max_iter)
            self._context.call_on_fit_task_begin(**self._given)

    def iteration(self, attributes: Callable[[], dict[str, Any]]) -> bool:
        """Return whether a callback asks to stop."""
        if self._context is None:
            return False
        step = self._context.subcontext(task_name="iteration")
        step.call_on_fit_task_begin(**self._given)
        return step.call_on_fit_task_end(**self._given, reconstruction_attributes=attributes)

    def end(self, attributes: dict[str, Any]) -> None:
        if self._context is not None:
            self._context.call_on_fit_task_end(**self._given, reconstruction_attributes=attributes)
