"""All that relies on Numba's private names. Read this file first when a release of Numba breaks.

The public API has no cache that survives damage, no function without reference counts, and no way
to call one compiled function from a ``prange`` without compiling it again.
"""

import os
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, serialize
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from .._typing import IR, NumbaType

type Kernel = Callable[..., Any]

KERNEL_OPTIONS = {"no_cfunc_wrapper": True}
STEP_OPTIONS = {**KERNEL_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}

_addresses: dict[tuple[Kernel, bytes], int] = {}

if hasattr(os, "register_at_fork"):
    # A fork waits for any compilation, whose thread would not live on in the child to end it.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _CacheFiles:
    """A file for each signature, with a checksum.

    Numba's own have none, so damaged machine code would be run, and they share an index that stays
    damaged.
    """

    def __init__(self, stem: Path) -> None:
        self._stem = stem

    def _path(self, key: Any) -> Path:
        digest = sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return Path(f"{self._stem}.{digest[:16]}.nbc")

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


def keep_on_disk(compiled: Any) -> None:
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _Cache(compiled.py_func)


def address_of(task_loop: Any, args: tuple[Any, ...]) -> int:
    """Of a kernel's machine code for these arguments."""
    key = task_loop, compute_fingerprint(args)  # Thirty times faster than finding the types.
    if key not in _addresses:
        # A signature with a return type would be cached apart from that of a direct call.
        task_loop.compile(kinds := tuple(numba.typeof(args)))
        compiled = task_loop.overloads[kinds]
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _addresses[key]


@intrinsic
def on_stack(typing: IR, args: NumbaType) -> IR:
    """A pointer to a tuple, which enters a ``prange`` whatever the tuple holds."""

    def emit(context: IR, builder: IR, signature: IR, values: IR) -> IR:
        pointer = cgutils.alloca_once(builder, context.get_data_type(args))
        context.pack_value(builder, args, values[0], pointer)
        return pointer

    return types.CPointer(args)(args), emit


@intrinsic
def call_at(typing: IR, address: NumbaType, pointer: NumbaType) -> IR:
    """Call the kernel at `address` with the arguments that `pointer` points to."""

    def emit(context: IR, builder: IR, signature: IR, values: IR) -> None:
        form, convention = (types.none, tuple(pointer.dtype)), context.call_conv
        function = builder.inttoptr(values[0], convention.get_function_type(*form).as_pointer())
        args = context.unpack_value(builder, pointer.dtype, values[1])
        convention.call_function(builder, function, *form, cgutils.unpack_tuple(builder, args))

    return types.void(address, pointer), emit
