"""A row of factors as one SIMD value.

LLVM does not vectorise the short loops over a rank, so kernels hold a whole row in LLVM vectors
of 16 numbers, which the compiler maps to whatever registers the processor has. (It would break one
vector of 48 into single numbers.) Rows are padded with zeros to whole vectors. Their width must be
known at compile time, so it travels in a type: the `lanes` argument is an empty array of records of
that size. Each width is compiled once.
"""

import operator
from functools import cache, partial, reduce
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
        super().__init__(
            manager, row, ir.ArrayType(ir.VectorType(scalar, LANES), row.width // LANES)
        )


def _address(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    """Point to row ``args[1]`` of ``args[0]``, a contiguous array cut into rows of this width."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(width))], inbounds=True)


def _places(context: Any, builder: Any, signature: Any, args: Any, row: Row) -> list[Any]:
    """Point to each vector of that row."""
    kind = context.get_value_type(row)
    start = _address(context, builder, signature, args, row.width)
    start = builder.bitcast(start, kind.element.as_pointer())
    return [builder.gep(start, [_INT32(k)], inbounds=True) for k in range(kind.count)]


def _pick(builder: Any, vector: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def _vectors(context: Any, builder: Any, value: Any, kind: Any, row: Row) -> list[Any]:
    """The vectors of a row, or those of a number repeated along one."""
    if kind == row:
        return cgutils.unpack_tuple(builder, value, row.width // LANES)
    scalar = context.cast(builder, value, kind, row.dtype)
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return [_pick(builder, single, [0] * LANES)] * (row.width // LANES)


def _loader(row: Row) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _places(context, builder, signature, args, row)
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return emit


@intrinsic
def load(typing: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """``matrix[index]``."""
    row = Row(matrix.dtype, lanes.dtype.size)
    return row(matrix, index, lanes), _loader(row)


@intrinsic
def vector(typing: Any, matrix: Any, index: Any) -> Any:
    """``matrix.reshape(-1, LANES)[index]``, for rows whose width is known only at run time."""
    row = Row(matrix.dtype, LANES)
    return row(matrix, index), _loader(row)


@intrinsic
def zero_vector(typing: Any, matrix: Any) -> Any:
    """``np.zeros(LANES, matrix.dtype)``."""
    row = Row(matrix.dtype, LANES)
    return row(matrix), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def all_but(typing: Any, row: Any, lane: Any) -> Any:
    """A vector with a zero in place of one lane. A lane out of range changes nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.extract_value(args[0], 0)
        index = context.cast(builder, args[1], lane, types.int32)
        single = builder.insert_element(ir.VectorType(_INT32, LANES)(None), index, _INT32(0))
        lanes = ir.Constant(single.type, list(range(LANES)))
        chosen = builder.icmp_signed("==", _pick(builder, single, [0] * LANES), lanes)
        return cgutils.pack_array(builder, [builder.select(chosen, value.type(None), value)])

    return row(row, lane), emit


@intrinsic
def store(typing: Any, matrix: Any, index: Any, row: Any) -> Any:
    """``matrix[index] = row``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, place in enumerate(_places(context, builder, signature, args, row)):
            builder.store(builder.extract_value(args[2], k), place, align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def add_to(typing: Any, matrix: Any, index: Any, row: Any) -> Any:
    """``matrix[index] += row``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k, place in enumerate(_places(context, builder, signature, args, row)):
            terms = builder.load(place, align=4), builder.extract_value(args[2], k)
            builder.store(builder.fadd(*terms, flags=_FAST), place, align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """Start to bring ``matrix[index]`` into the cache."""
    row = Row(matrix.dtype, lanes.dtype.size)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _address(context, builder, signature, args, row.width)
        start = builder.bitcast(start, cgutils.voidptr_t)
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
        return builder.load(_address(context, builder, signature, args, 1))

    return matrix.dtype(matrix, index), emit


@intrinsic
def set_number(typing: Any, matrix: Any, index: Any, value: Any) -> Any:
    """``matrix.ravel()[index] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cast = context.cast(builder, args[2], value, matrix.dtype)
        builder.store(cast, _address(context, builder, signature, args, 1))

    return types.void(matrix, index, value), emit


@intrinsic
def add_number(typing: Any, matrix: Any, index: Any, value: Any) -> Any:
    """``matrix.ravel()[index] += value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = _address(context, builder, signature, args, 1)
        cast = context.cast(builder, args[2], value, matrix.dtype)
        builder.store(builder.fadd(builder.load(place), cast, flags=_FAST), place)

    return types.void(matrix, index, value), emit


@intrinsic
def total(typing: Any, row: Any) -> Any:
    """``row.sum()``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _vectors(context, builder, args[0], row, row)
        vector = reduce(partial(builder.fadd, flags=_FAST), vectors)
        for half in (8, 4, 2, 1):
            low, high = (_pick(builder, vector, range(k, k + half)) for k in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INT32(0))

    return row.dtype(row), emit


@intrinsic
def dots(typing: Any, left: Any, start: Any, right: Any, other: Any, lanes: Any) -> Any:
    """``(left[start:start + LANES] * right).sum(axis=1)``, three times as fast as one by one.

    `right` is a row, or a matrix whose rows from `other` on are taken.
    """
    row = Row(left.dtype, lanes.dtype.size)
    add, times = (partial(f, flags=_FAST) for f in (ir.IRBuilder.fadd, ir.IRBuilder.fmul))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def vectors(side: int, k: int) -> list[Any]:
            if signature.args[side] == row:
                return cgutils.unpack_tuple(builder, args[side], row.width // LANES)
            given = signature.replace(args=signature.args[side:])
            index = builder.add(args[side + 1], args[side + 1].type(k))
            places = _places(context, builder, given, (args[side], index), row)
            return [builder.load(place, align=4) for place in places]

        sums = [
            reduce(
                partial(add, builder), map(partial(times, builder), vectors(0, k), vectors(2, k))
            )
            for k in range(LANES)
        ]
        even, odd = (
            ir.Constant(ir.VectorType(_INT32, LANES), list(range(k, 2 * LANES, 2))) for k in (0, 1)
        )
        while len(sums) > 1:  # Each round adds neighbours, and packs two vectors into one.
            sums = [
                builder.fadd(builder.shuffle_vector(*two, even), builder.shuffle_vector(*two, odd))
                for two in zip(sums[::2], sums[1::2], strict=True)
            ]
        return cgutils.pack_array(builder, sums)

    return Row(left.dtype, LANES)(left, start, right, other, lanes), emit


@intrinsic
def bits_at_least(typing: Any, row: Any, bound: Any) -> Any:
    """``row >= bound`` as the bits of an integer, for a row of 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(64)(0)
        for k, least in enumerate(_vectors(context, builder, args[1], bound, row)):
            above = builder.fcmp_ordered(">=", builder.extract_value(args[0], k), least)
            above = builder.zext(builder.bitcast(above, ir.IntType(LANES)), bits.type)
            bits = builder.or_(bits, builder.shl(above, bits.type(LANES * k)))
        return bits

    return types.uint64(row, bound), emit


def _define(instruction: str, *operators: Any) -> None:
    """Give rows an arithmetic operator. The right operand may be a number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (
                _vectors(context, builder, *side, left)
                for side in zip(args, signature.args, strict=True)
            )
            operation = partial(getattr(builder, instruction), flags=_FAST)
            return cgutils.pack_array(builder, list(map(operation, *operands)))

        return left(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Row) else None

    for symbol in operators:
        overload(symbol, strict=False, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
