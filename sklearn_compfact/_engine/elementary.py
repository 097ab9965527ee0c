"""Elementary functions as polynomials, because a call into libm stops a loop from vectorising.

Each serves float32 and float64, with as many terms as that precision needs.
"""

from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy import special

from .._typing import IR, Float, NumbaType
from .compiler import step


def _polynomial(single: Any, double: Any) -> Any:
    """Horner's rule, unrolled, for the coefficients (lowest first) of each precision."""

    @intrinsic
    def evaluate(typing: IR, x: NumbaType) -> IR:
        *lower, highest = map(float, single if x.bitwidth == 32 else double)

        def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
            value = args[0].type(highest)
            for coefficient in reversed(lower):
                value = builder.fmul(value, args[0], flags=["contract"])
                value = builder.fadd(value, value.type(coefficient), flags=["contract"])
            return value

        return x(x), emit

    return evaluate


def _erfcx_series(degree: int) -> np.ndarray:
    """``(x + 3) erfcx(x)`` is smooth in ``t = (x - 3) / (x + 3)`` on all of ``x >= 0``."""

    def smooth(t: Any) -> Any:
        return 6 / (1 - t) * special.erfcx(3 * (1 + t) / (1 - t))

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, degree))


_LN2 = log(2)
_exp2 = _polynomial(*([_LN2**k / factorial(k) for k in range(n)] for n in (8, 14)))
_atanh = _polynomial(*([2 / (2 * k + 1) for k in range(n)] for n in (7, 17)))
_erfcx = _polynomial(_erfcx_series(10), _erfcx_series(23))


@intrinsic
def _power_of_two(typing: IR, exponent: NumbaType) -> IR:
    """``2 ** exponent`` for a whole float, built from its bits."""
    layout = np.finfo(exponent.name)

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        bits = ir.IntType(exponent.bitwidth)
        whole = builder.sext(builder.fptosi(args[0], ir.IntType(32)), bits)
        biased = builder.add(whole, bits(layout.maxexp - 1))
        return builder.bitcast(builder.shl(biased, bits(layout.nmant)), args[0].type)

    return exponent(exponent), emit


@intrinsic
def _binary_exponent(typing: IR, x: NumbaType) -> IR:
    """The exponent of a positive float, as a float."""
    layout = np.finfo(x.name)

    def emit(context: IR, builder: IR, signature: IR, args: IR) -> IR:
        bits = ir.IntType(x.bitwidth)
        biased = builder.lshr(builder.bitcast(args[0], bits), bits(layout.nmant))
        exponent = builder.sub(biased, bits(layout.maxexp - 1))
        return builder.sitofp(builder.trunc(exponent, ir.IntType(32)), args[0].type)

    return x(x), emit


@step
def exp_minus(x: Float) -> Float:
    """``exp(-x)`` for ``x >= 0``. It stops falling at 2**-60, clear of slow subnormal numbers."""
    real = type(x)
    exponent = x * real(-1 / _LN2)
    exponent = exponent if exponent > real(-60) else real(-60)
    whole = np.rint(exponent)
    return _exp2(exponent - whole) * _power_of_two(whole)


@step
def log_one_plus(x: Float) -> Float:
    """``log(1 + x)`` for ``-1/2 <= x <= 1``."""
    ratio = x / (type(x)(2) + x)
    return ratio * _atanh(ratio * ratio)


@step
def logarithm(x: Float) -> Float:
    """``log(x)`` for a positive, normal ``x``."""
    real = type(x)
    exponent = _binary_exponent(x)
    return exponent * real(_LN2) + log_one_plus(x * _power_of_two(-exponent) - real(1))


@step
def erfcx(x: Float) -> Float:
    """``exp(x**2) erfc(x)`` for ``x >= 0``."""
    real = type(x)
    inverse = real(1) / (x + real(3))
    return _erfcx(real(1) - real(6) * inverse) * inverse
