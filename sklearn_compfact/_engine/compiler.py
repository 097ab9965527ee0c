"""How every kernel is compiled and cached."""

import os
import pickle
import re
import sys
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import __version__, config, njit
from numba.core import event, serialize
from numba.core.caching import FunctionCache

Kernel = Callable[..., Any]

# Full fastmath would assume that NaN and infinity never occur, and so hide a divergence.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


class _CacheFiles:
    """A file for each signature, with a checksum.

    Numba's own have none, so damaged machine code would be run, and they share an index that stays
    damaged.
    """

    def __init__(self, stem: Path) -> None:
        self._stem = stem

    def _path(self, key: Any) -> Path:
        return Path(
            f"{self._stem}.{sha256(repr((__version__, key)).encode()).hexdigest()[:16]}.nbc"
        )

    def load(self, key: Any) -> Any:
        content = self._path(key).read_bytes()
        if content[:32] == sha256(content[32:]).digest():
            stored_key, data = pickle.loads(content[32:])
            return data if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        content, draft = serialize.dumps((key, data)), Path(f"{self._stem}.{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(sha256(content).digest() + content)
            os.replace(draft, self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class _Cache(FunctionCache):
    """A cache only saves time, so a full disk or a damaged file must not fail the call."""

    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(Path(self.cache_path, self._impl.filename_base))

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(Exception)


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
