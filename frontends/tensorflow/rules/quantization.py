"""Quantization in plain arithmetic. ONNX's QuantizeLinear rounds halves differently, and has few bit widths."""

from __future__ import annotations

import math

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import round_away_from_zero

from .table import rule
from .tensor_utils import constant, trailing


@rule("Dequantize")
def dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DataType = DataType.FLOAT,
) -> Value:
    """An `axis` of -1 means the whole tensor."""
    if axis != -1:
        low, high = (trailing(b, bound, b.rank(x) - 1 - axis) for bound in (low, high))
    first, last, levels = int(b.dtype(x).min), int(b.dtype(x).max), b.cast(x, DataType.FLOAT)
    if mode == "SCALED":
        step = b.Max(b.Div(low, first + narrow_range), b.Div(high, last)) if first else b.Div(high, last)
        return b.cast(b.Mul(levels, step), dtype)
    step = b.Div(b.Sub(high, low), last - first)
    if mode == "MIN_FIRST":  # the range starts at a whole number of steps, with halves away from zero
        low = b.Where(b.Equal(step, 0), low, b.Mul(round_away_from_zero(b, b.Div(low, step)), step))
    return b.cast(b.Add(b.Mul(levels, step), b.Sub(low, b.Mul(step, first))), dtype)


@rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """An `axis` of -1 means the whole tensor."""
    if not range_given:
        others = [other for other in range(b.rank(x)) if other != axis]
        low, high = (b.ReduceMin(x, others), b.ReduceMax(x, others)) if others else (x, x)
    elif axis != -1:
        low, high = (trailing(b, bound, b.rank(x) - 1 - axis) for bound in (low, high))
    last = math.pow(2, num_bits - signed_input) - 1
    first = -last - (not narrow_range) if signed_input else 0

    def scale_for(level: float, bound: Value) -> Value:
        return b.Where(b.Greater(b.Mul(bound, level), 0), b.Div(level, bound), math.inf)

    scale = b.Min(scale_for(first, low), scale_for(last, high))
    scale = b.Where(b.Less(scale, math.inf), scale, 1)
    scaled = b.Mul(x, scale)
    if range_given:
        scaled = b.Clip(scaled, first, last)
    return b.Div(b.Round(scaled) if round_mode == "HALF_TO_EVEN" else b.Floor(b.Add(scaled, 0.5)), scale)


@rule("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return quantize_and_dequantize(
        b, x, low, high, signed_input=signed_input, num_bits=constant(b, bits, "num_bits"), range_given=range_given,
        narrow_range=narrow_range, axis=axis,
    )  # fmt: skip
