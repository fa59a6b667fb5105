"""Convolutions, dense layers and pooling. Images have their channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.sizes import Int
from converter.ir.weights import Array, computed, weight_of
from converter.ops.layout import channels_first, channels_last
from converter.ops.padding import fixed

from ...common.checks import call_checked
from ...tensorflow.rules.convolution import transposed_convolution
from ...tensorflow.rules.linear_algebra import batch_matmul
from ...tensorflow.rules.pooling import average_pool, max_pool
from ...tensorflow.rules.windows import Layout, Window
from .table import rule


def _steps(
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    stride_d: int | None = None,
    dilation_d: int = 1,
    dilation_h: int = 1,
    dilation_w: int = 1,
) -> dict[str, Any]:
    """The options of a convolution, as TensorFlow's attributes."""
    first = 1 if stride_d is None else 0
    strides, dilations = [stride_d or 0, stride_h, stride_w][first:], [dilation_d, dilation_h, dilation_w][first:]
    if min(strides + dilations) < 1:
        raise ValueError("strides and dilations must be positive")
    return {"padding": padding, "strides": [1, *strides, 1], "dilations": [1, *dilations, 1]}


def _convolve(
    b: Builder, x: Value, filters: Value, bias: Value | None, order: Sequence[int], options: dict[str, Any]
) -> Value:
    """`order` transposes the filters to ONNX's layout. The bias is Conv's own, as integer kernels need it."""
    x, filters = channels_first(b, x), b.Transpose(filters, perm=order)
    window = Window.of(Layout("NHWC"), b.shape(filters)[2:], **call_checked(_steps, **options))
    channels = b.dim(x, 1)
    group = channels // int(b.dim(filters, 1)) if isinstance(channels, int) else 1
    x, settings = window.settings(b, x)
    return channels_last(b, b.Conv(x, filters, bias, group=group, dilations=window.dilations, **settings))


@rule("CONV_2D")
def convolution(b: Builder, x: Value, filters: Value, bias: Value | None = None, **options: Any) -> Value:
    return _convolve(b, x, filters, bias, [0, 3, 1, 2], options)


@rule("DEPTHWISE_CONV_2D")
def depthwise_convolution(b: Builder, x: Value, filters: Value, bias: Value | None = None, **options: Any) -> Value:
    if not isinstance(b.dim(x, -1), int):
        raise Refusal("the number of its input's channels is not known", "fix that size with --input-shape")
    return _convolve(b, x, filters, bias, [3, 0, 1, 2], options)


@rule("CONV_3D")
def convolution_3d(b: Builder, x: Value, filters: Value, bias: Value | None = None, **options: Any) -> Value:
    return _convolve(b, x, filters, bias, [4, 3, 0, 1, 2], options)


@rule("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed(b: Builder, shape: Value, filters: Value, x: Value, bias: Value | None = None, **options: Any) -> Value:
    if b.rank(filters) == 4:
        filters = b.Transpose(filters, perm=[1, 2, 0, 3])
    y = transposed_convolution(b, shape, filters, x, **call_checked(_steps, **options))
    return y if bias is None else b.Add(y, bias)


def _unshuffled(b: Builder, weights: Value) -> Value:
    """Old uint8 models may store blocks of 4 x 16 weights one after another, with their sign bits flipped."""
    node = weights.producer()
    stored = weight_of(node.inputs[0]) if node is not None and is_op(node, "DequantizeLinear") else None
    if node is None or stored is None:
        raise Refusal("its weights are shuffled, and are not quantized constants")
    rows, columns = stored.dims
    blocks = stored.reshaped([rows // 4, columns // 16, 4, 16])

    def restore(array: Array) -> Array:
        return (array.view(np.uint8) ^ 0x80).view(array.dtype).transpose(0, 2, 1, 3)

    return b.DequantizeLinear(computed(stored.dtype, stored.dims, restore, blocks), *node.inputs[1:])


@rule("FULLY_CONNECTED")
def dense(
    b: Builder, x: Value, weights: Value, bias: Value | None = None, *, shuffled: bool = False, keep_dims: bool = False
) -> Value | list[Value]:
    if shuffled:  # the second result is scratch memory
        return [b.Gemm(b.Reshape(x, [-1, b.dim(weights, 1)]), _unshuffled(b, weights), bias, transB=1), x]
    weights = b.cast(weights, b.dtype(x))
    if keep_dims and b.rank(x) != 2:
        y = b.MatMul(x, b.Transpose(weights, perm=[1, 0]))
        return y if bias is None else b.Add(y, bias)
    features = b.dim(weights, 1)
    return b.Gemm(x if b.shape(x)[1:] == [features] else _rows(b, x, features), weights, bias, transB=1)


def _rows(b: Builder, x: Value, features: Int) -> Value:
    dims = b.shape(x)
    if len(dims) > 1 and (known := fixed(dims[1:])) and math.prod(known) == features:
        return b.Flatten(x, axis=1)
    return b.Reshape(x, [-1, features])


@rule("BATCH_MATMUL")
def batch_product(b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return batch_matmul(b, x, y, adj_x=adj_x, adj_y=adj_y)


def _window(*, padding: str, stride_w: int, stride_h: int, width: int, height: int) -> dict[str, Any]:
    if min(stride_w, stride_h, width, height) < 1:
        raise ValueError("windows and strides must be positive")
    return {"ksize": [1, height, width, 1], "strides": [1, stride_h, stride_w, 1], "padding": padding}


@rule("MAX_POOL_2D")
def maximum(b: Builder, x: Value, **options: Any) -> Value:
    return max_pool(b, x, **call_checked(_window, **options))


@rule("AVERAGE_POOL_2D")
def average(b: Builder, x: Value, **options: Any) -> Value:
    return average_pool(b, x, **call_checked(_window, **options))


@rule("L2_POOL_2D")
def root_mean_square(b: Builder, x: Value, **options: Any) -> Value:
    return b.Sqrt(average(b, b.Mul(x, x), **options))
