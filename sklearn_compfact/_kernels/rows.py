"""A row of factors as one SIMD value.

LLVM does not vectorise the short loops over a rank, so kernels hold a whole row in one LLVM
vector, which the compiler maps to whatever registers the processor has. Rows are padded with
zeros to a multiple of 16 numbers. Their width must be known at compile time, so it travels in a
type: the `lanes` argument is an empty array of records of that size. Each width is compiled once.
"""

import operator
from functools import cache
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
Lanes = np.ndarray
_CACHE_LINE = 64
_FAST = ("reassoc", "contract", "nsz")
_INT32 = ir.IntType(32)


def padded_width(n_columns: int) -> int:
    """Round up to whole vectors, and coarsely at high ranks, to keep compilations few."""
    unit = LANES if n_columns <= 80 else 4 * LANES
    return -(-max(n_columns, 1) // unit) * unit


@cache
def _lanes(width: int) -> Lanes:
    return np.empty(0, [("row", np.uint8, width)])


def lanes_of(matrix: np.ndarray) -> Lanes:
    return _lanes(matrix.shape[-1])


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no row straddles two."""
    n_bytes = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + _CACHE_LINE, dtype=np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def padded(matrix: np.ndarray, dtype: Any, width: int | None = None) -> np.ndarray:
    """An aligned copy with zero columns added."""
    rows = aligned_zeros((len(matrix), width or padded_width(matrix.shape[1])), dtype)
    rows[:, : matrix.shape[1]] = matrix
    return rows


class Row(types.Type):
    """The Numba type of a row held in registers."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Row({dtype}, {width})")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        scalar = manager.lookup(row.dtype).get_value_type()
        super().__init__(manager, row, ir.VectorType(scalar, row.width))


def _address(context: Any, builder: Any, signature: Any, args: Any, row: Row) -> Any:
    """Point to row ``args[1]`` of ``args[0]``, a contiguous array cut into rows of this width."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(data, [builder.mul(index, index.type(row.width))], inbounds=True)
    return builder.bitcast(start, context.get_value_type(row).as_pointer())


def _pick(builder: Any, vector: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def _as_row(context: Any, builder: Any, value: Any, kind: Any, row: Row) -> Any:
    if kind == row:
        return value
    scalar = context.cast(builder, value, kind, row.dtype)
    single = builder.insert_element(context.get_value_type(row)(None), scalar, _INT32(0))
    return _pick(builder, single, [0] * row.width)


@intrinsic
def load(typing: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """``matrix[index]``."""
    row = Row(matrix.dtype, lanes.dtype.size)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, row), align=4)

    return row(matrix, index, lanes), emit


@intrinsic
def store(typing: Any, matrix: Any, index: Any, row: Any) -> Any:
    """``matrix[index] = row``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, row), align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def add_to(typing: Any, matrix: Any, index: Any, row: Any) -> Any:
    """``matrix[index] += row``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, row)
        added = builder.fadd(builder.load(address, align=4), args[2], flags=_FAST)
        builder.store(added, address, align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """Start to bring ``matrix[index]`` into the cache."""
    row = Row(matrix.dtype, lanes.dtype.size)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_address(context, builder, signature, args, row), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] + [_INT32] * 3)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, row.width * row.dtype.bitwidth // 8, _CACHE_LINE):
            builder.call(hint, [builder.gep(start, [_INT32(offset)]), *map(_INT32, (0, 3, 1))])

    return types.void(matrix, index, lanes), emit


@intrinsic
def zeros(typing: Any, matrix: Any, lanes: Any) -> Any:
    """A row of zeros of the same type as a row of `matrix`."""
    row = Row(matrix.dtype, lanes.dtype.size)
    return row(matrix, lanes), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def width_of(typing: Any, lanes: Any) -> Any:
    """The width of a row, as a constant."""
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, lanes.dtype.size)


@intrinsic
def number(typing: Any, matrix: Any, index: Any) -> Any:
    """``matrix.ravel()[index]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, Row(matrix.dtype, 1))
        return builder.extract_element(builder.load(address), _INT32(0))

    return matrix.dtype(matrix, index), emit


@intrinsic
def total(typing: Any, row: Any) -> Any:
    """``row.sum()``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_pick(builder, args[0], range(k, k + LANES)) for k in range(0, row.width, LANES)]
        vector = parts[0]
        for part in parts[1:]:
            vector = builder.fadd(vector, part, flags=_FAST)
        for half in (8, 4, 2, 1):
            low, high = (_pick(builder, vector, range(k, k + half)) for k in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INT32(0))

    return row.dtype(row), emit


@intrinsic
def bits_above(typing: Any, row: Any, bound: Any) -> Any:
    """``row > bound`` as the bits of an integer, for a row of 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], _as_row(context, builder, args[1], bound, row))
        return builder.bitcast(above, ir.IntType(64))

    return types.uint64(row, bound), emit


def _define(instruction: str, *operators: Any) -> None:
    """Give rows an arithmetic operator. The right operand may be a number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operand = _as_row(context, builder, args[1], right, left)
            return getattr(builder, instruction)(args[0], operand, flags=_FAST)

        return left(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Row) else None

    for symbol in operators:
        overload(symbol, strict=False, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
