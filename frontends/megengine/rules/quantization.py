"""Quantized tensors, as QuantizeLinear and DequantizeLinear around operators that compute on floats.

A "grid" is the set of values that a scale and a zero point can represent.
"""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.weights import Array, array_of, weight_of
from converter.ops.arithmetic import round_away_from_zero

from ..element_types import ElementType, Quantized
from .table import rule

# With fewer steps than this, a runtime has no integer kernel to fuse a layer into.
_FINE_STEPS = 254
# Runtimes fuse these with the QuantizeLinear that follows, so nothing may stand between the two.
_FUSED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Mul")
# These put no value between two steps of their input's grid.
_KEEP_GRID = ("Relu", "MaxPool", "GlobalMaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice")
_MEANS = ("AveragePool", "GlobalAveragePool", "Resize")
_SLIGHTLY_LESS = 1 - 2**-22


def _grid(b: Builder, kind: Quantized) -> tuple[Value, Value]:
    return b.const(kind.scale, DataType.FLOAT), b.const(kind.zero_point, kind.stored)


def dequantized(b: Builder, stored: Value, kind: ElementType | None) -> Value:
    return b.DequantizeLinear(stored, *_grid(b, kind)) if isinstance(kind, Quantized) else stored


def quantization_of(x: Value) -> Quantized | None:
    """The quantization of `x`, if it comes directly from a DequantizeLinear."""
    producer = x.producer()
    if not is_op(producer, "DequantizeLinear"):
        return None
    scale, zero_point = map(array_of, producer.inputs[1:])
    assert scale is not None and zero_point is not None
    return Quantized(DataType.from_numpy(zero_point.dtype), float(scale), int(zero_point))


def integers(b: Builder, x: Value, kind: Quantized, bounds: tuple[int, int] | None = None) -> Value:
    """Quantize `x` to its stored integers. `bounds` may narrow the range of the stored type."""
    whole = np.iinfo(kind.stored.numpy())
    lowest, highest = bounds or (whole.min, whole.max)
    narrowed = (lowest, highest) != (whole.min, whole.max)
    if not narrowed and quantization_of(x) == kind and (producer := x.producer()) and producer.inputs[0]:
        return producer.inputs[0]
    x = b.cast(x, DataType.FLOAT)
    if (weight := weight_of(x)) is not None:

        def rounded(part: Array) -> Array:
            steps = (part / np.float32(kind.scale)).astype(np.float64)
            nearest: Array = np.trunc(steps + np.copysign(0.5, steps)) + kind.zero_point
            return nearest.clip(lowest, highest)

        return b.const(weight.mapped(rounded, kind.stored), name=x.name)
    if kind.stored == DataType.INT32:  # QuantizeLinear cannot produce int32
        return b.cast(round_away_from_zero(b, b.Div(x, kind.scale)), kind.stored)
    x, scale = _with_ties_broken(b, x, kind) if highest - lowest >= _FINE_STEPS else (_rounded(b, x, kind), kind.scale)
    if narrowed:
        x = b.Clip(x, *((bound - kind.zero_point) * kind.scale for bound in (lowest, highest)))
    return b.QuantizeLinear(x, b.const(scale, DataType.FLOAT), _grid(b, kind)[1])


def _rounded(b: Builder, x: Value, kind: Quantized) -> Value:
    return b.Mul(round_away_from_zero(b, b.Div(x, kind.scale)), kind.scale)


def _with_ties_broken(b: Builder, x: Value, kind: Quantized) -> tuple[Value, float]:
    """A value and a scale with which QuantizeLinear rounds as MegEngine does: ties away from zero, and not to even."""
    source = x
    while is_op(node := source.producer(), *_KEEP_GRID) and node and node.inputs[0]:
        source = node.inputs[0]
    if quantization_of(source) == kind:
        return x, kind.scale
    if is_op(node, *_FUSED):
        return x, kind.scale * _SLIGHTLY_LESS  # a tie is then a little more than half a step
    if is_op(node, *_MEANS) and node and node.inputs[0] and quantization_of(node.inputs[0]) == kind:
        nudge = kind.scale / 4096  # a mean of integers is often a tie, which floats miss by a rounding error
        return b.Add(x, nudge if kind.stored == DataType.UINT8 else b.Mul(b.Sign(x), nudge)), kind.scale
    return _rounded(b, x, kind), kind.scale


def converted(b: Builder, x: Value, kind: ElementType) -> Value:
    return dequantized(b, integers(b, x, kind), kind) if isinstance(kind, Quantized) else b.cast(x, kind)


@rule("FakeQuant")
def fake_quantize(b: Builder, x: Value, scale: Value, zero_point: Value, *, lowest: int, highest: int) -> Value:
    step, zero = array_of(scale), array_of(zero_point)
    if step is not None and zero is not None and step.size == zero.size == 1 and b.dtype(x) == DataType.FLOAT:
        is_bias = weight_of(x) is not None and not zero.item()
        for stored in (DataType.UINT8, DataType.INT8, *([DataType.INT32] if is_bias else [])):
            whole = np.iinfo(stored.numpy())
            if whole.min <= lowest <= zero.item() <= highest <= whole.max and zero.item() % 1 == 0:
                kind = Quantized(stored, step.item(), int(zero.item()))
                return dequantized(b, integers(b, x, kind, (lowest, highest)), kind)
    steps = b.Clip(b.Add(round_away_from_zero(b, b.Div(x, scale)), zero_point), lowest, highest)
    return b.Mul(b.Sub(steps, zero_point), scale)


@rule("TQT")
def trained_threshold(b: Builder, x: Value, exponent: Value, *, lowest: int, highest: int) -> Value:
    scale = b.Pow(b.const(2, b.dtype(exponent)), exponent)
    return fake_quantize(b, x, scale, b.const(0, b.dtype(x)), lowest=lowest, highest=highest)


@rule("LSQ")
def learned_step(
    b: Builder, x: Value, scale: Value, zero_point: Value, gradient_scale: Value, *, lowest: int, highest: int
) -> Value:
    zero = array_of(zero_point)
    if zero is not None and not np.any(zero % 1):
        return fake_quantize(b, x, scale, zero_point, lowest=lowest, highest=highest)
    steps = round_away_from_zero(b, b.Clip(b.Add(b.Div(x, scale), zero_point), lowest, highest))
    return b.Mul(b.Sub(steps, zero_point), scale)
