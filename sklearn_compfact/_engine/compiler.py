"""How every kernel is compiled and cached."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import config, njit
from numba.core import event
from numba.core.caching import FunctionCache

Kernel = Callable[..., Any]

# Full fastmath would assume that NaN and infinity never occur, and so hide a divergence.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


class _Cache(FunctionCache):
    """A cache only saves time, so a full disk or a damaged file must not fail the call."""

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(OSError, EOFError, pickle.UnpicklingError)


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
def _checksum(module: str) -> int:
    """Of a module's source, and of the package's modules that it takes compiled code from."""
    names = vars(sys.modules[module])
    sources = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        for value in names.values()
        if type(value).__module__.startswith("numba") or isinstance(value, type | ModuleType)
    }
    used = sorted(name for name in sources - {module} if name.startswith("sklearn_compfact."))
    return zlib.crc32(Path(names["__file__"]).read_bytes(), sum(map(_checksum, used)) % 2**32)


def kernel(function: Kernel, parallel: bool = False) -> Kernel:
    """Compile on first call, release the GIL, and keep the binary on disk."""
    if config.DISABLE_JIT:
        return _needs_jit
    # Numba's cache misses an edit to a callee in another file, so its files are named by both.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    compiled = njit(nogil=True, parallel=parallel, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _Cache(function)
    return compiled


def step(function: Kernel) -> Kernel:
    """Compile a part of a kernel, which Python never calls.

    Steps cannot allocate. In return they skip reference counting, whose atomic operations on
    shared arrays would make threads wait for each other.

    They are always inlined. That lets the loops around them vectorise, and it leaves one binary:
    a step that was called would be another, differently rounded copy after a load from the cache.
    """
    return njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(function)
