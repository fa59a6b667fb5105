"""Elementwise arithmetic that ONNX has no operator for. The operands of one call have one type."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType, Value

from converter.ir.builder import Builder


def is_float(b: Builder, x: Value) -> bool:
    return b.dtype(x).is_floating_point()


def truncate(b: Builder, x: Value) -> Value:
    return b.Where(b.Less(x, 0), b.Ceil(x), b.Floor(x)) if is_float(b, x) else x


def truncate_divide(b: Builder, x: Value, y: Value) -> Value:
    return truncate(b, b.Div(x, y))


def fmod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `x`."""
    # onnxruntime computes an integer `fmod` in float64, which loses the last digits of an int64.
    return b.Mod(x, y, fmod=1) if is_float(b, x) else b.Sub(x, b.Mul(b.Div(x, y), y))


def _overshoots(b: Builder, rest: Value, y: Value) -> Value:
    return b.Less(b.Mul(rest, b.Sign(y)), 0)


def remainder(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`, as Python's `%`."""
    if not is_float(b, x):
        return b.Mod(x, y)
    rest = fmod(b, x, y)
    return b.Where(_overshoots(b, rest, y), b.Add(rest, y), rest)


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    """Python's `//`. For floats it differs from `floor(x / y)`, whose quotient may round up to an integer."""
    if not is_float(b, x):
        rounded_up = b.Not(b.Equal(b.Mod(x, y), fmod(b, x, y)))
        return b.Sub(b.Div(x, y), b.cast(rounded_up, b.dtype(x))) if b.dtype(x).is_signed() else b.Div(x, y)
    rest = fmod(b, x, y)
    quotient = b.Sub(b.Round(b.Div(b.Sub(x, rest), y)), b.cast(_overshoots(b, rest, y), b.dtype(x)))
    return b.Where(b.Equal(y, 0), b.Div(x, y), quotient)


def is_finite(b: Builder, x: Value) -> Value:
    return b.Less(b.Abs(x), math.inf)


def sign_bit(b: Builder, x: Value) -> Value:
    """Whether a float is negative, or is -0."""
    return b.Or(b.Less(x, 0), b.Less(b.Reciprocal(x), 0))


def copy_sign(b: Builder, magnitude: Value, sign: Value) -> Value:
    one = b.const(1, b.dtype(magnitude))
    return b.Mul(b.Abs(magnitude), b.Where(sign_bit(b, sign), -1, one))


def log1p(b: Builder, x: Value) -> Value:
    # Multiplying by x / ((1 + x) - 1) corrects the rounding error of 1 + x.
    rounded = b.Add(x, 1)
    corrected = b.Mul(b.Log(rounded), b.Div(x, b.Sub(rounded, 1)))
    return b.Where(b.Or(b.Equal(rounded, 1), b.Equal(x, math.inf)), x, corrected)


def round_away_from_zero(b: Builder, x: Value) -> Value:
    """Rounds halves away from zero. ONNX's Round sends them to the even neighbour."""
    nearest = b.Round(x)
    return b.Where(b.Equal(b.Abs(b.Sub(x, nearest)), 0.5), b.Add(x, b.Mul(b.Sign(x), 0.5)), nearest)


def logarithm(b: Builder, x: Value, base: int) -> Value:
    """Exact for integer powers of the base, because models such as feature pyramids take the floor of it."""
    quotient = b.Div(b.Log(b.cast(x, DataType.DOUBLE)), math.log(base))
    if b.dtype(x) != DataType.DOUBLE:
        return b.cast(quotient, b.dtype(x))
    whole = b.Round(quotient)
    return b.Where(b.Equal(b.Pow(b.const(base, DataType.DOUBLE), whole), x), whole, quotient)


def expm1(b: Builder, x: Value) -> Value:
    return b.Mul(b.Tanh(b.Mul(x, 0.5)), b.Add(b.Exp(x), 1))


def log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    gap = b.Where(b.Equal(x, y), 0, b.Abs(b.Sub(x, y)))  # inf - inf would be NaN
    return b.Add(b.Max(x, y), log1p(b, b.Exp(b.Neg(gap))))


def hypot(b: Builder, x: Value, y: Value) -> Value:
    x, y = b.Abs(x), b.Abs(y)
    larger = b.Max(x, y)
    ratio = b.Where(b.Equal(x, y), 1, b.Div(b.Min(x, y), larger))
    length = b.Mul(larger, b.Sqrt(b.Add(b.Mul(ratio, ratio), 1)))
    return b.Where(b.Or(b.Equal(x, math.inf), b.Equal(y, math.inf)), math.inf, length)  # even if the other is NaN


def cosh(b: Builder, x: Value) -> Value:
    return b.Mul(b.Add(b.Exp(x), b.Exp(b.Neg(x))), 0.5)


def sinh(b: Builder, x: Value) -> Value:
    return b.Mul(b.Tanh(x), cosh(b, x))


def atan2(b: Builder, y: Value, x: Value) -> Value:
    rise, run = b.Abs(y), b.Abs(x)
    slope = b.Where(b.Equal(rise, run), b.Sign(rise), b.Div(rise, run))  # also for 0 / 0 and inf / inf
    angle = b.Atan(slope)
    return copy_sign(b, b.Where(sign_bit(b, x), b.Sub(math.pi, angle), angle), y)


def polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial whose coefficients are listed from the constant term up."""
    total = b.const(float(coefficients[-1]), b.dtype(x))
    for coefficient in reversed(coefficients[:-1]):
        total = b.Add(b.Mul(total, x), float(coefficient))
    return total


@functools.cache
def _interpolant(function: Callable[[float], float], degree: int) -> list[float]:
    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(function), degree)
    return [float(coefficient) for coefficient in np.polynomial.chebyshev.cheb2poly(series)]


def interpolated(b: Builder, x: Value, function: Callable[[float], float], degree: int) -> Value:
    """Approximate a function that is smooth on [-1, 1] by a polynomial. float64 gets twice the degree."""
    return polynomial(b, x, _interpolant(function, degree * (1 + (b.dtype(x) == DataType.DOUBLE))))


def _erfcx_folded(t: float) -> float:
    """`(x + 3) * erfcx(x)` at `t = (x - 3) / (x + 3)`, which is smooth over all positive x."""
    x = 3 * (1 + t) / (1 - t)
    if x < 5:
        return (x + 3) * math.exp(x * x) * math.erfc(x)
    fraction = x
    for term in range(60, 0, -1):
        fraction = x + term / 2 / fraction
    return (x + 3) / fraction / math.sqrt(math.pi)


def erfcx_of_magnitude(b: Builder, x: Value) -> Value:
    """`exp(x * x) * erfc(|x|)`."""
    shifted = b.Add(b.Abs(x), 3)
    return b.Div(interpolated(b, b.Sub(1, b.Div(6, shifted)), _erfcx_folded, 11), shifted)


def erfc(b: Builder, x: Value) -> Value:
    """Stays precise for large `x`, for which `1 - erf(x)` rounds to zero."""
    tail = b.Mul(erfcx_of_magnitude(b, x), b.Exp(b.Neg(b.Mul(x, x))))
    return b.Where(b.Less(x, 0), b.Sub(2, tail), tail)
