"""The fake quantization of quantization-aware models, as QuantizeLinear and DequantizeLinear where they can express it.

TensorFlow rounds halves up, and QuantizeLinear to even. So a value is rounded by arithmetic first, unless it comes from
a layer: runtimes fuse the layer with the QuantizeLinear, and its sums are not exact enough to be halves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.weights import Array, array_of, computed, weight_of

from .table import rule

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization")
_AFTER_A_LAYER = ("Transpose", "Reshape", "Relu", "Clip", "Add")
_SIGNED_SHIFT = 128


class _Grid(NamedTuple):
    """The values `(level - zero) * step`, for the levels from `first` to `last`."""

    step: Value
    steps_a_unit: Value
    zero: Value
    first: int
    last: int


def _round_half_up(b: Builder, x: Value) -> Value:
    return b.Floor(b.Add(x, 0.5))


@rule("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    if not 2 <= num_bits <= 16:
        raise Refusal(f"'num_bits' is {num_bits}, and must be 2 to 16")
    first, last = int(narrow_range), 2**num_bits - 1
    empty = b.And(b.Equal(low, 0), b.Equal(high, 0))  # the range of a layer that was never trained
    extent = b.Where(empty, 1, b.Sub(high, low))
    step = b.Div(extent, last - first)
    # The range is nudged so that zero is one of its levels.
    zero = _round_half_up(b, b.Clip(b.Sub(first, b.Div(low, step)), first, last))
    grid = _Grid(step, b.Div(last - first, extent), zero, first, last)
    bounds = [array_of(bound) for bound in (low, high)]
    if num_bits <= 8 and bounds[0] is not None and bounds[1] is not None and np.all(bounds[0] < bounds[1]):
        if weight_of(x) is not None:
            return _quantized_weight(b, x, bounds[0], bounds[1], first, last)
        if not b.rank(low):
            return _quantized_activation(b, x, grid)
    return b.Mul(_steps(b, x, grid), b.Where(empty, 0, step))


@rule("FakeQuantWithMinMaxArgs")
def fake_quantize_to_fixed_range(
    b: Builder, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return fake_quantize(b, x, b.const(min), b.const(max), num_bits=num_bits, narrow_range=narrow_range)


def _ends(b: Builder, grid: _Grid) -> list[Value]:
    return [b.Mul(b.Sub(level, grid.zero), grid.step) for level in (grid.first, grid.last)]


def _steps(b: Builder, x: Value, grid: _Grid) -> Value:
    """The nearest value of the grid, as a number of steps from zero."""
    low, high = _ends(b, grid)
    levels = _round_half_up(b, b.Mul(b.Sub(b.Max(b.Min(x, high), low), low), grid.steps_a_unit))
    return b.Add(levels, b.Sub(grid.first, grid.zero))


def _quantized_weight(b: Builder, x: Value, low: Array, high: Array, first: int, last: int) -> Value:
    """Stored as int8. This repeats the arithmetic above in numpy, since the builder folds only small tensors."""
    step, half = (high - low) / np.float32(last - first), np.float32(0.5)
    zero = np.floor(np.clip(first - low / step, first, last) + half)
    start, end, steps_a_unit = (first - zero) * step, (last - zero) * step, np.float32(last - first) / (high - low)

    def levels(values: Array) -> Array:
        return np.asarray(np.floor((values.clip(start, end) - start) * steps_a_unit + half) + (first - _SIGNED_SHIFT))

    weight, shape = weight_of(x), [-1] if step.size > 1 else []
    assert weight is not None
    stored = b.const(computed(DataType.INT8, weight.dims, levels, weight), name=x.name)
    zero_point = b.const(np.reshape(zero - _SIGNED_SHIFT, shape), DataType.INT8)
    return b.DequantizeLinear(stored, np.reshape(step, shape), zero_point, axis=b.rank(x) - 1 if shape else None)


def _quantized_activation(b: Builder, x: Value, grid: _Grid) -> Value:
    is_power_of_two = math.frexp(b.array(grid.step, "the range").item())[0] == 0.5  # then sums can be exact halves
    if is_power_of_two or not _comes_from_a_layer(x):
        x = b.Mul(_steps(b, x, grid), grid.step)
    elif (grid.first, grid.last) != (0, 255):
        x = b.Clip(x, *_ends(b, grid))
    zero_point = b.cast(grid.zero, DataType.UINT8)
    return b.DequantizeLinear(b.QuantizeLinear(x, grid.step, zero_point), grid.step, zero_point)


def _comes_from_a_layer(x: Value | None, depth: int = 0) -> bool:
    node = x and x.producer()
    if not node or depth == len(_AFTER_A_LAYER):
        return False
    if is_op(node, "Add") and all(is_op(term.producer(), "DequantizeLinear") for term in node.inputs if term):
        return True
    return is_op(node, *_LAYERS) or (is_op(node, *_AFTER_A_LAYER) and _comes_from_a_layer(node.inputs[0], depth + 1))


def rearranged(b: Builder, x: Value, change: Callable[[Value], Value], channel_axis: int) -> Value:
    """Rearrange a filter. If it is quantized, rearrange its integers, so that runtimes see a quantized layer.

    `change` moves the last axis to `channel_axis`, and may merge the axis before it into it.
    """
    node = x.producer()
    if not node or not is_op(node, "DequantizeLinear") or not all(map(weight_of, node.inputs)) or len(node.inputs) != 3:
        return change(x)
    stored, scale, zero_point = map(b.const, node.inputs)
    if not b.rank(scale):
        return b.DequantizeLinear(change(stored), scale, zero_point)
    if node.attributes.get_int("axis") != b.rank(x) - 1:
        return change(x)
    stored = change(stored)
    per_channel = (np.resize(b.array(each, "scale"), int(b.dim(stored, channel_axis))) for each in (scale, zero_point))
    return b.DequantizeLinear(stored, *per_channel, axis=channel_axis % b.rank(stored))
