"""Quantization whose levels are chosen at run time, or belong to a token or to a group of weights."""

from __future__ import annotations

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.promotion import promote

from .numeric import reduce
from .table import rule
from .views import reshape

_EPSILON = float(DataType.FLOAT.eps)


def _extent(b: Builder, x: Value, axis: int | None) -> tuple[Value, Value]:
    """The smallest and the largest value, where 0 counts as one of the values."""
    x, keepdim = b.cast(x, DataType.FLOAT), axis is not None
    return b.Min(reduce(b, "ReduceMin", x, axis, keepdim), 0), b.Max(reduce(b, "ReduceMax", x, axis, keepdim), 0)


def _as_parameters(b: Builder, scale: Value, zero_point: Value) -> tuple[Value, Value]:
    return b.cast(scale, DataType.DOUBLE), b.cast(zero_point, DataType.INT64)


@rule("quantized_decomposed.choose_qparams")
def choose(b: Builder, x: Value, quant_min: int, quant_max: int, eps: float, dtype: DataType) -> tuple[Value, Value]:
    low, high = (b.Unsqueeze(end, [0]) for end in _extent(b, x, None))
    scale = b.Max(b.Div(b.Sub(high, low), quant_max - quant_min), eps)
    return _as_parameters(b, scale, b.Clip(b.Sub(quant_min, b.Round(b.Div(low, scale))), quant_min, quant_max))


@rule("quantized_decomposed.choose_qparams_symmetric")
def choose_symmetric(
    b: Builder, x: Value, quant_min: int, quant_max: int, eps: float, dtype: DataType
) -> tuple[Value, Value]:
    low, high = (b.Unsqueeze(end, [0]) for end in _extent(b, x, None))
    scale = b.Max(b.Div(b.Max(b.Neg(low), high), (quant_max - quant_min) / 2), eps)
    return _as_parameters(b, scale, b.const([128 if dtype == DataType.UINT8 else 0]))


@rule("quantized_decomposed.choose_qparams_per_token")
def choose_per_token(b: Builder, x: Value, dtype: DataType) -> tuple[Value, Value]:
    largest = reduce(b, "ReduceMax", b.Abs(b.cast(x, DataType.FLOAT) if x.dtype == DataType.FLOAT16 else x), -1, True)
    scale = b.Div(b.Max(largest, 1e-5), 127)
    return scale, b.Expand(b.const(0, b.dtype(scale)), b.shape(scale))


@rule("quantized_decomposed.choose_qparams_per_token_asymmetric")
@rule("quantized_decomposed._choose_qparams_per_token_asymmetric_impl")
def choose_per_token_asymmetric(b: Builder, x: Value, dtype: DataType) -> tuple[Value, Value]:
    low, high = _extent(b, x, -1)
    scale = b.Max(b.Div(b.Sub(high, low), 255), _EPSILON)
    low, high = b.Div(low, scale), b.Div(high, scale)
    from_low = b.Greater(b.Add(b.Add(low, -128), b.Add(high, 127)), 0)
    return _as_parameters(b, scale, b.Round(b.Clip(b.Where(from_low, b.Sub(-128, low), b.Sub(127, high)), -128, 127)))


@rule("quantized_decomposed.quantize_per_token")
def quantize_per_token(
    b: Builder, x: Value, scales: Value, zero_points: Value, quant_min: int, quant_max: int, dtype: DataType
) -> Value:
    scaled = b.Mul(*promote(b, x, b.Reciprocal(scales)))
    return b.cast(b.Clip(b.Round(b.Add(*promote(b, scaled, zero_points))), quant_min, quant_max), dtype)


@rule("quantized_decomposed.dequantize_per_token")
def dequantize_per_token(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    quant_min: int,
    quant_max: int,
    dtype: DataType,
    output_dtype: DataType = DataType.FLOAT,
) -> Value:
    centred = x if zero_points is None else b.Sub(*promote(b, x, zero_points))
    return b.cast(b.Mul(*promote(b, centred, scales)), output_dtype)


@rule("quantized_decomposed.quantize_per_channel_group")
def quantize_per_group(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value,
    quant_min: int,
    quant_max: int,
    dtype: DataType,
    group_size: int = 128,
) -> Value:
    groups = b.Reshape(x, [-1, b.min(group_size, b.dim(x, -1))])
    columns = b.Reshape(scales, [-1, 1]), b.Reshape(zero_points, [-1, 1])
    return reshape(b, quantize_per_token(b, groups, *columns, quant_min, quant_max, dtype), b.shape(x))


@rule("quantized_decomposed.dequantize_per_channel_group")
def dequantize_per_group(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    quant_min: int,
    quant_max: int,
    dtype: DataType,
    group_size: int = 128,
    output_dtype: DataType = DataType.FLOAT,
) -> Value:
    groups = b.Reshape(x, [-1, b.min(group_size, b.dim(x, -1))])
    columns = b.Reshape(scales, [-1, 1]), None if zero_points is None else b.Reshape(zero_points, [-1, 1])
    return reshape(b, dequantize_per_token(b, groups, *columns, quant_min, quant_max, dtype, output_dtype), b.shape(x))
