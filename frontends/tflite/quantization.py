"""Quantized tensors. An operator computes on floats, between a DequantizeLinear and a QuantizeLinear.

That is the form that runtimes fuse back into integer kernels.
"""

from __future__ import annotations

import dataclasses

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Weight, weight_of
from converter.ops.tensors import along

from .model import Quantization, Tensor

_ONNX_TYPES = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16, DataType.INT4, DataType.UINT4)


def stored_type(tensor: Tensor) -> DataType:
    """Few runtimes know 2-bit integers, so they are widened."""
    return DataType.INT8 if tensor.dtype == DataType.INT2 else tensor.dtype


def _parameter(b: Builder, weight: Weight, dtype: DataType) -> Value:
    return b.const(weight.cast(dtype)) if weight.dims else b.const(weight.numpy(), dtype)


def _parameters(b: Builder, quantization: Quantization, dtype: DataType) -> tuple[Value, Value | None]:
    offset = None if quantization.zero_point is None else _parameter(b, quantization.zero_point, dtype)
    return _parameter(b, quantization.scale, DataType.FLOAT), offset


def _broadcast_parameters(b: Builder, quantization: Quantization, rank: int) -> tuple[Value, Value]:
    """The scale and the zero point as floats, for the types that ONNX's own operators do not take."""
    scale, zero_point = _parameters(b, quantization, DataType.FLOAT)
    if zero_point is None or quantization.block_size:
        raise Refusal("only integers of 4 to 16 bits can be quantized in blocks")
    if quantization.axis is None:
        return scale, zero_point
    return along(b, scale, quantization.axis, rank), along(b, zero_point, quantization.axis, rank)


def dequantized(b: Builder, stored: Value, quantization: Quantization) -> Value:
    dtype, zero_point = b.dtype(stored), quantization.zero_point
    is_bias = dtype == DataType.INT32 and not (zero_point and zero_point.numpy().any())
    if dtype in _ONNX_TYPES or is_bias:
        parameters = _parameters(b, quantization, dtype)
        return b.DequantizeLinear(stored, *parameters, axis=quantization.axis, block_size=quantization.block_size)
    scale, offset = _broadcast_parameters(b, quantization, b.rank(stored))
    return b.Mul(b.Sub(b.cast(stored, DataType.FLOAT), offset), scale)


def quantized(b: Builder, real: Value, quantization: Quantization, dtype: DataType) -> Value:
    real = b.cast(real, DataType.FLOAT)
    if dtype in _ONNX_TYPES:
        return b.QuantizeLinear(real, *_parameters(b, quantization, dtype), axis=quantization.axis)
    scale, offset = _broadcast_parameters(b, quantization, b.rank(real))
    steps = b.cast(b.Add(b.Round(b.Div(real, scale)), offset), DataType.DOUBLE)
    return b.cast(b.Clip(steps, float(dtype.min), float(dtype.max)), dtype)


def dequantized_as_signed(b: Builder, stored: Value, quantization: Quantization) -> Value:
    """For weights beside float inputs. Old files call them uint8, and the interpreter reads their bytes as int8."""
    weight = weight_of(stored)
    if weight is None or weight.dtype != DataType.UINT8:
        return dequantized(b, stored, quantization)
    signed = b.const(weight.mapped(lambda part: part.view(np.int8), DataType.INT8), name=stored.name)
    return dequantized(b, signed, dataclasses.replace(quantization, zero_point=None))
