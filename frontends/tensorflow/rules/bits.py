"""Casts, and operators on the bits of numbers."""

from __future__ import annotations

import math

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import sign_bit
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.ops.tensors import filled

from .elementwise import same_as
from .table import rule
from .tensor_utils import int64

# The bits of a float's fraction, and the exponent of its smallest normal number.
_FLOAT_FORMATS = {DataType.FLOAT: (23, -126), DataType.FLOAT16: (10, -14)}

for _name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
    rule(_name)(same_as(_name))
rule("Invert")(same_as("BitwiseNot"))


@rule("Cast")
def cast(b: Builder, x: Value, *, DstT: DataType, Truncate: bool = False) -> Value | Complex:
    if DstT == DataType.UNDEFINED:
        raise Refusal("ONNX lacks the type that it casts to")
    if Truncate and DstT.is_floating_point() and DstT.bitwidth < b.dtype(x).bitwidth:
        raise Refusal("it truncates the fraction, and ONNX's Cast rounds it")
    if DstT in COMPLEX_PARTS:
        return Complex(b.cast(x, COMPLEX_PARTS[DstT]), filled(b, b.Shape(x), 0, COMPLEX_PARTS[DstT]))
    return b.cast(x, DstT)


def _shift(b: Builder, x: Value, places: Value, direction: str) -> Value:
    """ONNX shifts unsigned integers only."""
    places = b.cast(b.Clip(int64(b, places), 0, b.dtype(x).bitwidth - 1), DataType.UINT64)
    return b.cast(b.BitShift(b.cast(x, DataType.UINT64), places, direction=direction), b.dtype(x))


@rule("LeftShift")
def left_shift(b: Builder, x: Value, places: Value) -> Value:
    return _shift(b, x, places, "LEFT")


@rule("RightShift")
def right_shift(b: Builder, x: Value, places: Value) -> Value:
    if not b.dtype(x).is_signed():
        return _shift(b, x, places, "RIGHT")
    sign = b.Neg(b.cast(b.Less(x, 0), b.dtype(x)))
    return b.BitwiseXor(_shift(b, b.BitwiseXor(x, sign), places, "RIGHT"), sign)


@rule("Bitcast")
def bitcast(b: Builder, x: Value, *, type: DataType) -> Value:
    source = b.dtype(x)
    if source == type or (source.is_integer() and type.is_integer() and source.bitwidth == type.bitwidth):
        return b.cast(x, type)
    if source in _FLOAT_FORMATS and type.is_integer() and source.bitwidth == type.bitwidth:
        return b.cast(_bits_of_float(b, x), type)
    raise Refusal(f"reading the bits of {dtypes.name_of(source)} as {dtypes.name_of(type)} is not supported")


def _bits_of_float(b: Builder, x: Value) -> Value:
    """The bit pattern of a float, computed exactly in float64. Every NaN gives the standard NaN pattern."""
    fraction_bits, lowest = _FLOAT_FORMATS[b.dtype(x)]
    wide, infinity = b.cast(x, DataType.DOUBLE), 2.0 ** (2 - lowest)
    magnitude = b.Where(b.IsNaN(x), 1.5 * infinity, b.Min(b.Abs(wide), infinity))
    # At a power of two the logarithm may round down, and the formula gives the same with either exponent.
    exponent = b.Max(b.Floor(b.Div(b.Log(magnitude), math.log(2))), lowest)
    units = b.Add(b.Sub(exponent, lowest), b.Div(magnitude, b.Pow(b.const(2, DataType.DOUBLE), exponent)))
    sign = b.Mul(int64(b, sign_bit(b, wide)), 2 ** (b.dtype(x).bitwidth - 1))
    return b.Sub(int64(b, b.Round(b.Mul(units, 2.0**fraction_bits))), sign)
