"""How every kernel is compiled and cached."""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

Kernel = Callable[..., Any]

# Full fastmath would assume that NaN and infinity never occur, and so hide a divergence.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


@cache
def _checksum(module: str) -> int:
    """Of a module's source, and of the package's modules that it takes compiled code from."""
    names = vars(sys.modules[module])
    sources = {
        getattr(value, "__module__", "")
        for value in names.values()
        if type(value).__module__.startswith("numba") or isinstance(value, type)
    }
    used = sorted(name for name in sources - {module} if name.startswith("sklearn_compfact."))
    return zlib.crc32(Path(names["__file__"]).read_bytes(), sum(map(_checksum, used)) % 2**32)


def kernel(function: Kernel, parallel: bool = False) -> Kernel:
    """Compile on first call, release the GIL, and keep the binary on disk."""
    # Numba's cache misses an edit to a callee in another file, so its files are named by both.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    compiled = njit(nogil=True, parallel=parallel, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    return compiled


def step(function: Kernel) -> Kernel:
    """Compile a part of a kernel, which Python never calls.

    Steps cannot allocate. In return they skip reference counting, whose atomic operations on
    shared arrays would make threads wait for each other.

    They are always inlined. That lets the loops around them vectorise, and it leaves one binary:
    a step that was called would be another, differently rounded copy after a load from the cache.
    """
    return njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(function)
