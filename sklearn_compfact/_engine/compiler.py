"""How every kernel is compiled and cached."""

import re
import sys
import zlib
from functools import cache
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from numba import config, njit
from numba.core import event

from .numba_internals import KERNEL_OPTIONS, STEP_OPTIONS, Kernel, keep_on_disk

# Full fastmath would assume that NaN and infinity never occur, and so hide a divergence.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


class _Notice(event.Listener):
    """Tell a person at a terminal, once, why the call is slow. Loading a cache is no event."""

    given = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if not self.given and module.startswith("sklearn_compfact."):
            self.given = True
            if sys.stderr is not None and sys.stderr.isatty():
                print("sklearn_compfact: compiling kernels for their first use...", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def _needs_jit(*args: Any) -> None:
    raise RuntimeError(
        "sklearn_compfact cannot run with NUMBA_DISABLE_JIT set: its kernels use vector and atomic "
        "instructions that plain Python lacks. Unset that variable."
    )


@cache
def _checksum(name: str) -> int:
    """Of a module's source, and of all that it imports from the package: code and constants."""
    module: Any = sys.modules[name]
    source = module.__loader__.get_data(module.__file__)
    names = () if hasattr(module, "__path__") else vars(module).values()
    used = {value.__name__ for value in names if isinstance(value, ModuleType)}
    for relative in re.findall(rb"^from (\.+\w[\w.]*) import", source, re.MULTILINE):
        used.add(resolve_name(relative.decode(), module.__package__))
    mine = (other for other in used if other.startswith("sklearn_compfact."))
    return zlib.crc32(source, sum(map(_checksum, mine)) % 2**32)


def kernel(function: Kernel, parallel: bool = False) -> Kernel:
    """Compile on first call, release the GIL, and keep the binary on disk."""
    if config.DISABLE_JIT:
        return _needs_jit
    # Numba's cache misses an edit to a callee in another file, so its files are named by both.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    compiled = njit(nogil=True, parallel=parallel, **_OPTIONS, **KERNEL_OPTIONS)(function)
    keep_on_disk(compiled)
    return compiled


def step(function: Kernel) -> Kernel:
    """Compile a part of a kernel, which Python never calls.

    Steps cannot allocate. In return they skip reference counting, whose atomic operations on
    shared arrays would make threads wait for each other.

    They are always inlined. That lets the loops around them vectorise, and it leaves one binary:
    a step that was called would be another, differently rounded copy after a load from the cache.
    """
    return njit(forceinline=True, **_OPTIONS, **STEP_OPTIONS)(function)


def inlined(function: Kernel) -> Kernel:
    """A part of a kernel that may allocate. Numba pastes it in, so it costs no compilation."""
    return njit(inline="always")(function)
