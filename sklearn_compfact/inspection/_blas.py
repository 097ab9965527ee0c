"""Keeping BLAS on one thread.

The pooled fit makes hundreds of small products. On a busy machine, threads that wait for each
other made it up to thirty times slower; and the rounding would depend on their number.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # Finding the libraries takes longer than a small board.
# The setting is process-wide. A second caller would save the limit, and put it back for good.
_owner = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    with ExitStack() as stack:
        if _owner.acquire(blocking=False):
            stack.callback(_owner.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
