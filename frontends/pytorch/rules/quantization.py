"""Quantization, as QuantizeLinear and DequantizeLinear: `fake_quantize`, and the operators that `convert_pt2e` writes.

Levels that are not 8-bit integers are computed with plain arithmetic, since few runtimes quantize to those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.weights import array_of
from converter.ops.promotion import Operand, working_type
from converter.ops.tensors import along

from .table import rule

_BYTES = (DataType.UINT8, DataType.INT8)
_LONGEST_LAYER = 4  # nodes between a DequantizeLinear and the next QuantizeLinear: MatMul, Add, Relu and a Reshape


@dataclass(frozen=True)
class _Grid:
    """The numbers `(level - zero_point) * scale`. With an `axis`, each slice along it has its own grid."""

    scale: Value
    zero_point: Value
    lowest: int
    highest: int
    axis: int | None = None

    @classmethod
    def of(
        cls, b: Builder, scale: Operand, zero_point: Any, lowest: Any, highest: Any, axis: int | None = None
    ) -> _Grid:
        shape = [] if axis is None else [-1]
        scale = b.Reshape(scale if isinstance(scale, Value) else b.const(scale, DataType.DOUBLE), shape)
        zero_point = b.Expand(0, b.shape(scale)) if zero_point is None else b.Reshape(b.const(zero_point), shape)
        limits = (int(b.array(b.const(limit), "the range of levels").item()) for limit in (lowest, highest))
        return cls(scale, zero_point, next(limits), next(limits), axis)

    def broadcast(self, b: Builder, x: Value) -> tuple[Value, Value, Value]:
        """The scale, its reciprocal and the zero point, in the type of `x`."""
        parts = [b.cast(y, b.dtype(x)) for y in (self.scale, b.Reciprocal(self.scale), self.zero_point)]
        scale, reciprocal, zero_point = (y if self.axis is None else along(b, y, self.axis, b.rank(x)) for y in parts)
        return scale, reciprocal, zero_point

    def fits(self, b: Builder, dtype: DataType) -> bool:
        """Whether QuantizeLinear and DequantizeLinear can work with levels of this type."""
        is_whole = not b.dtype(self.zero_point).is_floating_point()
        return is_whole and dtype in _BYTES and int(dtype.min) <= self.lowest <= self.highest <= int(dtype.max)

    def node(self, b: Builder, op_type: str, x: Value, dtype: DataType) -> Value:
        inputs = [x, b.cast(self.scale, DataType.FLOAT), b.cast(self.zero_point, dtype)]
        return b.node(op_type, inputs, {"axis": self.axis})[0]


def _levels(b: Builder, x: Value, grid: _Grid) -> Value:
    _, reciprocal, zero_point = grid.broadcast(b, x)
    return b.Clip(b.Add(b.Round(b.Mul(x, reciprocal)), zero_point), grid.lowest, grid.highest)


def _numbers(b: Builder, levels: Value, grid: _Grid) -> Value:
    scale, _, zero_point = grid.broadcast(b, levels)
    return b.Mul(b.Sub(levels, zero_point), scale)


def _quantize(b: Builder, x: Value, grid: _Grid, dtype: DataType) -> Value:
    x = b.cast(x, working_type(b.dtype(x)))
    if not grid.fits(b, dtype) or b.dtype(x) != DataType.FLOAT:
        return b.cast(_levels(b, x, grid), dtype)
    if grid.axis is not None or not _ends_quantized_layer(x, _LONGEST_LAYER):
        # PyTorch multiplies by the scale's reciprocal. QuantizeLinear divides, and would round some ties the other way.
        x = _numbers(b, _levels(b, x, grid), grid)
    elif (grid.lowest, grid.highest) != (dtype.min, dtype.max):
        x = b.Clip(x, *(_numbers(b, b.const(limit, DataType.FLOAT), grid) for limit in (grid.lowest, grid.highest)))
    return grid.node(b, "QuantizeLinear", x, dtype)


def _ends_quantized_layer(x: Value | None, reach: int) -> bool:
    """Runtimes fuse such a layer if nothing is added to it. Its ties depend on the order of its sums in any case."""
    node = x.producer() if x is not None else None
    if node is None or node.op_type == "DequantizeLinear":
        return node is not None
    return reach > 0 and any(_ends_quantized_layer(y, reach - 1) for y in node.inputs)


def _dequantize(b: Builder, levels: Value, grid: _Grid, dtype: DataType | None) -> Value:
    zeros = array_of(grid.zero_point)
    is_bias = b.dtype(levels) == DataType.INT32 and zeros is not None and not zeros.any()
    if is_bias or grid.fits(b, b.dtype(levels)):
        return b.cast(grid.node(b, "DequantizeLinear", levels, b.dtype(levels)), dtype)
    return b.cast(_numbers(b, b.cast(levels, working_type(dtype or DataType.FLOAT)), grid), dtype)


def _fake_quantize(b: Builder, x: Value, grid: _Grid) -> Value:
    wide = b.cast(x, working_type(b.dtype(x)))
    dtype = next((dtype for dtype in _BYTES if grid.fits(b, dtype)), None)
    if dtype is None or b.dtype(wide) != DataType.FLOAT:
        return b.cast(_numbers(b, _levels(b, wide, grid), grid), b.dtype(x))
    return _dequantize(b, _quantize(b, wide, grid, dtype), grid, b.dtype(x))


@rule("aten.fake_quantize_per_tensor_affine")
def fake_per_tensor(b: Builder, x: Value, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int) -> Value:
    return _fake_quantize(b, x, _Grid.of(b, b.const(scale, DataType.FLOAT), zero_point, quant_min, quant_max))


@rule("aten.fake_quantize_per_channel_affine", "quantized_decomposed.fake_quant_per_channel")
def fake_per_channel(
    b: Builder, x: Value, scale: Value, zero_point: Value, axis: int, quant_min: int, quant_max: int
) -> Value:
    if b.dtype(zero_point).is_floating_point():
        raise Refusal("a zero point that is a float is not supported", "use a scheme with integer zero points")
    return _fake_quantize(b, x, _Grid.of(b, scale, zero_point, quant_min, quant_max, axis))


def _learned(b: Builder, zero_point: Value, lowest: int, highest: int) -> Value:
    return b.cast(b.Clip(b.Round(b.cast(zero_point, DataType.FLOAT)), lowest, highest), DataType.INT32)


@rule("aten._fake_quantize_learnable_per_tensor_affine")
def learned_per_tensor(
    b: Builder, x: Value, scale: Value, zero_point: Value, quant_min: int, quant_max: int, grad_factor: float = 1
) -> Value:
    return fake_per_tensor(b, x, scale, _learned(b, zero_point, quant_min, quant_max), quant_min, quant_max)


@rule("aten._fake_quantize_learnable_per_channel_affine")
def learned_per_channel(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float = 1,
) -> Value:
    return fake_per_channel(b, x, scale, _learned(b, zero_point, quant_min, quant_max), axis, quant_min, quant_max)


@rule("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(
    b: Builder, x: Value, scale: Operand, zero_point: Operand, quant_min: Operand, quant_max: Operand, dtype: DataType
) -> Value:
    return _quantize(b, x, _Grid.of(b, scale, zero_point, quant_min, quant_max), dtype)


@rule("quantized_decomposed.quantize_per_channel")
def quantize_per_channel(
    b: Builder, x: Value, scales: Value, zero_points: Value, axis: int, quant_min: int, quant_max: int, dtype: DataType
) -> Value:
    return _quantize(b, x, _Grid.of(b, scales, zero_points, quant_min, quant_max, axis), dtype)


@rule("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(
    b: Builder,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: Operand,
    quant_max: Operand,
    dtype: DataType,
    *,
    out_dtype: DataType | None = None,
) -> Value:
    return _dequantize(b, x, _Grid.of(b, scale, zero_point, quant_min, quant_max), out_dtype)


@rule("quantized_decomposed.dequantize_per_channel")
def dequantize_per_channel(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: DataType,
    *,
    out_dtype: DataType | None = None,
) -> Value:
    return _dequantize(b, x, _Grid.of(b, scales, zero_points, quant_min, quant_max, axis), out_dtype)


@rule("quantized_decomposed.convert_element_type")
def convert_element_type(b: Builder, x: Value, dtype: DataType) -> Value:
    return b.cast(x, dtype)
