"""How every kernel is compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

Kernel = Callable[..., Any]

# Numba's cache misses an edit to a callee in another file, so the names of the cache files
# carry a checksum of this whole folder.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))

# Full fastmath would assume that NaN and infinity never occur, and so hide a divergence.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Kernel, parallel: bool = False) -> Kernel:
    """Compile on first call, release the GIL, and keep the binary on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"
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
