"""Operators on the bits of numbers. JAX's random numbers are made of these."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.weights import array_of

from ...rules.bits import bitcast
from ..program import Type
from .elementwise import elementwise

# The bits of a float's exponent and of its fraction.
_FLOAT_FORMATS = {DataType.FLOAT: (8, 23), DataType.FLOAT16: (5, 10), DataType.BFLOAT16: (8, 7)}


def _unsigned(b: Builder, x: Value) -> Value:
    """The same bits, as an unsigned integer that onnxruntime can shift."""
    width = b.dtype(x).bitwidth
    return b.cast(b.cast(x, DataType[f"UINT{width}"]), DataType.UINT64 if width == 64 else DataType.UINT32)


def _shifted(b: Builder, x: Value, places: Value, direction: str) -> Value:
    """Shifting by the width or more gives 0."""
    width, places = b.dtype(x).bitwidth, _unsigned(b, places)
    y = b.cast(b.BitShift(_unsigned(b, x), b.Min(places, width - 1), direction=direction), b.dtype(x))
    known = array_of(places)
    return y if known is not None and (known < width).all() else b.Mul(y, b.cast(b.Less(places, width), b.dtype(x)))


@elementwise("shift_left")
def shift_left(b: Builder, x: Value, places: Value) -> Value:
    return _shifted(b, x, places, "LEFT")


@elementwise("shift_right_logical")
def shift_right(b: Builder, x: Value, places: Value) -> Value:
    return _shifted(b, x, places, "RIGHT")


@elementwise("shift_right_arithmetic")
def shift_right_with_sign(b: Builder, x: Value, places: Value) -> Value:
    signed = b.cast(x, DataType[f"INT{b.dtype(x).bitwidth}"])
    sign = b.cast(b.Neg(b.cast(b.Less(signed, 0), DataType.INT64)), b.dtype(x))
    return b.BitwiseXor(shift_right(b, b.BitwiseXor(x, sign), places), sign)


def _prefixes(b: Builder, x: Value) -> Value:
    """`x` shifted right by 0, 1, 2... places, along a new last axis."""
    bits = _unsigned(b, x)
    places = np.arange(b.dtype(x).bitwidth).astype(b.dtype(bits).numpy())
    return b.BitShift(b.Unsqueeze(bits, [-1]), places, direction="RIGHT")


def _count(b: Builder, flags: Value, like: Value) -> Value:
    return b.cast(b.ReduceSum(b.cast(flags, DataType.INT32), [b.rank(like)], keepdims=0), b.dtype(like))


@elementwise("popcnt")
def count_ones(b: Builder, x: Value) -> Value:
    return _count(b, b.BitwiseAnd(_prefixes(b, x), 1), x)


@elementwise("count_leading_zeros")
def count_leading_zeros(b: Builder, x: Value) -> Value:
    return _count(b, b.Equal(_prefixes(b, x), 0), x)


@elementwise("bitcast_convert")
def reinterpret(b: Builder, x: Value, *, result: Type) -> Value:
    source, target = b.dtype(x), result.dtype
    if not (source.is_integer() and target in _FLOAT_FORMATS and source.bitwidth == target.bitwidth):
        return bitcast(b, x, type=target)
    exponent_bits, fraction_bits = _FLOAT_FORMATS[target]
    bits, top, unit = b.cast(_unsigned(b, x), DataType.INT64), 2**exponent_bits - 1, 2**fraction_bits
    fraction, exponent = (
        b.cast(part, DataType.DOUBLE) for part in (b.Mod(bits, unit), b.Mod(b.Div(bits, unit), top + 1))
    )
    power = b.Pow(b.const(2, DataType.DOUBLE), b.Sub(b.Max(exponent, 1), top // 2 + fraction_bits))
    finite = b.Mul(b.Add(fraction, b.Mul(b.Sign(exponent), unit)), power)
    special = b.Where(b.Equal(fraction, 0), b.const(math.inf, DataType.DOUBLE), math.nan)
    sign = b.Sub(1, b.Mul(b.cast(b.Div(bits, unit * (top + 1)), DataType.DOUBLE), 2))
    return b.cast(b.Mul(b.Where(b.Equal(exponent, top), special, finite), sign), target)
