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
from numba.extending import intrinsic, models, overload, register_model

from .._typing import IR, NumbaType

LANES = 16
Lanes = np.ndarray
_CACHE_LINE = 64
_FAST = ("reassoc", "contract", "nsz")
_INT32, _FALSE = ir.IntType(32), ir.IntType(1)(0)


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


class RowType(types.Type):
    """The Numba type of a row held in registers."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"RowType({dtype}, {width})")


@register_model(RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: RowType) -> None:
        scalar = manager.lookup(row.dtype).get_value_type()
        vectors = ir.ArrayType(ir.VectorType(scalar, LANES), row.width // LANES)
        super().__init__(manager, row, vectors)


def _pack(builder: IR, vectors: list[IR]) -> IR:
    row = ir.ArrayType(vectors[0].type, len(vectors))(ir.Undefined)
    for k, part in enumerate(vectors):
        row = builder.insert_value(row, part, k)
    return row


def _unpack(builder: IR, row: IR) -> list[IR]:
    return [builder.extract_value(row, k) for k in range(row.type.count)]


def _address(context: IR, builder: IR, signature: IR, args: IR, width: int) -> IR:
    """Point to row ``args[1]`` of ``args[0]``, a contiguous array cut into rows of this width."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(width))], inbounds=True)


def _places(context: IR, builder: IR, signature: IR, args: IR, row: RowType) -> list[IR]:
    """Point to each vector of that row."""
    kind = context.get_value_type(row)
    start = _address(context, builder, signature, args, row.width)
    start = builder.bitcast(start, kind.element.as_pointer())
    return [builder.gep(start, [_INT32(k)], inbounds=True) for k in range(kind.count)]


def _pick(builder: IR, vector: IR, positions: IR) -> IR:
    mask = ir.Constant(ir.VectorType(_INT32, len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def _vectors(context: IR, builder: IR, value: IR, kind: IR, row: RowType) -> list[IR]:
    """The vectors of a row, or those of a number repeated along one."""
    if kind == row:
        return _unpack(builder, value)
    scalar = context.cast(builder, value, kind, row.dtype)
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return [_pick(builder, single, [0] * LANES)] * (row.width // LANES)


def _loader(row: RowType) -> Any:
    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        places = _places(context, builder, signature, args, row)
        return _pack(builder, [builder.load(place, align=4) for place in places])

    return emit


@intrinsic
def load(typing: IR, matrix: NumbaType, index: NumbaType, lanes: NumbaType) -> IR:
    """``matrix[index]``."""
    row = RowType(matrix.dtype, lanes.dtype.size)
    return row(matrix, index, lanes), _loader(row)


@intrinsic
def vector(typing: IR, matrix: NumbaType, index: NumbaType) -> IR:
    """``matrix.reshape(-1, LANES)[index]``, for rows whose width is known only at run time."""
    row = RowType(matrix.dtype, LANES)
    return row(matrix, index), _loader(row)


@intrinsic
def zero_vector(typing: IR, matrix: NumbaType) -> IR:
    """``np.zeros(LANES, matrix.dtype)``."""
    row = RowType(matrix.dtype, LANES)
    return row(matrix), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def all_but(typing: IR, row: NumbaType, lane: NumbaType) -> IR:
    """A vector with a zero in place of one lane. A lane out of range changes nothing."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        value = builder.extract_value(args[0], 0)
        index = context.cast(builder, args[1], lane, types.int32)
        single = builder.insert_element(ir.VectorType(_INT32, LANES)(None), index, _INT32(0))
        lanes = ir.Constant(single.type, list(range(LANES)))
        chosen = builder.icmp_signed("==", _pick(builder, single, [0] * LANES), lanes)
        return _pack(builder, [builder.select(chosen, value.type(None), value)])

    return row(row, lane), emit


@intrinsic
def store(typing: IR, matrix: NumbaType, index: NumbaType, row: NumbaType) -> IR:
    """``matrix[index] = row``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> None:
        for k, place in enumerate(_places(context, builder, signature, args, row)):
            builder.store(builder.extract_value(args[2], k), place, align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def add_to(typing: IR, matrix: NumbaType, index: NumbaType, row: NumbaType) -> IR:
    """``matrix[index] += row``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> None:
        for k, place in enumerate(_places(context, builder, signature, args, row)):
            terms = builder.load(place, align=4), builder.extract_value(args[2], k)
            builder.store(builder.fadd(*terms, flags=_FAST), place, align=4)

    return types.void(matrix, index, row), emit


@intrinsic
def prefetch(typing: IR, matrix: NumbaType, index: NumbaType, lanes: NumbaType) -> IR:
    """Start to bring ``matrix[index]`` into the cache."""
    row = RowType(matrix.dtype, lanes.dtype.size)

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> None:
        start = _address(context, builder, signature, args, row.width)
        start = builder.bitcast(start, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [start.type] + [_INT32] * 3)
        hint = builder.module.declare_intrinsic("llvm.prefetch", [start.type], kind)
        for offset in range(0, row.width * row.dtype.bitwidth // 8, _CACHE_LINE):
            builder.call(hint, [builder.gep(start, [_INT32(offset)]), *map(_INT32, (0, 3, 1))])

    return types.void(matrix, index, lanes), emit


@intrinsic
def zeros(typing: IR, matrix: NumbaType, lanes: NumbaType) -> IR:
    """A row of zeros of the same type as a row of `matrix`."""
    row = RowType(matrix.dtype, lanes.dtype.size)
    return row(matrix, lanes), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def width_of(typing: IR, lanes: NumbaType) -> IR:
    """The width of a row, as a constant."""
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, lanes.dtype.size)


@intrinsic
def number(typing: IR, matrix: NumbaType, index: NumbaType) -> IR:
    """``matrix.ravel()[index]``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        return builder.load(_address(context, builder, signature, args, 1))

    return matrix.dtype(matrix, index), emit


@intrinsic
def set_number(typing: IR, matrix: NumbaType, index: NumbaType, value: NumbaType) -> IR:
    """``matrix.ravel()[index] = value``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> None:
        cast = context.cast(builder, args[2], value, matrix.dtype)
        builder.store(cast, _address(context, builder, signature, args, 1))

    return types.void(matrix, index, value), emit


@intrinsic
def add_number(typing: IR, matrix: NumbaType, index: NumbaType, value: NumbaType) -> IR:
    """``matrix.ravel()[index] += value``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> None:
        place = _address(context, builder, signature, args, 1)
        cast = context.cast(builder, args[2], value, matrix.dtype)
        builder.store(builder.fadd(builder.load(place), cast, flags=_FAST), place)

    return types.void(matrix, index, value), emit


@intrinsic
def total(typing: IR, row: NumbaType) -> IR:
    """``row.sum()``."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        vector = reduce(partial(builder.fadd, flags=_FAST), _unpack(builder, args[0]))
        for half in (8, 4, 2, 1):
            low, high = (_pick(builder, vector, range(k, k + half)) for k in (0, half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INT32(0))

    return row.dtype(row), emit


@intrinsic
def dots(
    typing: IR,
    left: NumbaType,
    start: NumbaType,
    right: NumbaType,
    other: NumbaType,
    lanes: NumbaType,
) -> IR:
    """``(left[start:start + LANES] * right).sum(axis=1)``, three times as fast as one by one.

    `right` is a row, or a matrix whose rows from `other` on are taken.
    """
    row = RowType(left.dtype, lanes.dtype.size)

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        def vectors(side: int, k: int) -> list[Any]:
            if signature.args[side] == row:
                return _unpack(builder, args[side])
            given = signature.replace(args=signature.args[side:])
            index = builder.add(args[side + 1], args[side + 1].type(k))
            places = _places(context, builder, given, (args[side], index), row)
            return [builder.load(place, align=4) for place in places]

        add, times = partial(builder.fadd, flags=_FAST), partial(builder.fmul, flags=_FAST)
        sums = [
            reduce(add, map(times, vectors(0, k), vectors(2, k), strict=True)) for k in range(LANES)
        ]
        even, odd = (
            ir.Constant(ir.VectorType(_INT32, LANES), list(range(k, 2 * LANES, 2))) for k in (0, 1)
        )
        while len(sums) > 1:  # Each round adds neighbours, and packs two vectors into one.
            sums = [
                builder.fadd(builder.shuffle_vector(*two, even), builder.shuffle_vector(*two, odd))
                for two in zip(sums[::2], sums[1::2], strict=True)
            ]
        return _pack(builder, sums)

    return RowType(left.dtype, LANES)(left, start, right, other, lanes), emit


@intrinsic
def bits_at_least(typing: IR, row: NumbaType, bound: NumbaType) -> IR:
    """``row >= bound`` as the bits of an integer, for a row of 64."""

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        bits = ir.IntType(64)(0)
        for k, least in enumerate(_vectors(context, builder, args[1], bound, row)):
            above = builder.fcmp_ordered(">=", builder.extract_value(args[0], k), least)
            above = builder.zext(builder.bitcast(above, ir.IntType(LANES)), bits.type)
            bits = builder.or_(bits, builder.shl(above, bits.type(LANES * k)))
        return bits

    return types.uint64(row, bound), emit


@intrinsic
def lowest_bit(typing: IR, bits: NumbaType) -> IR:
    """The place of the lowest bit that is set."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.cttz(*args, _FALSE)


def _define(instruction: str, *operators: Any) -> None:
    """Give rows an arithmetic operator. The right operand may be a number."""

    @intrinsic
    def apply(typing: IR, left: NumbaType, right: NumbaType) -> IR:
        def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
            operands = (
                _vectors(context, builder, *side, left)
                for side in zip(args, signature.args, strict=True)
            )
            operation = partial(getattr(builder, instruction), flags=_FAST)
            return _pack(builder, list(map(operation, *operands, strict=True)))

        return left(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, RowType) else None

    for symbol in operators:
        overload(symbol, strict=False, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
