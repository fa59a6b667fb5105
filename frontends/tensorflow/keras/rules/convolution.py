"""Convolutions, as operations and as layers. A kernel's spatial axes come first, then its two kinds of channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of
from frontends.common.layout import channels_first, channels_last
from frontends.common.padding import fixed, pad_spatial, reach, same_pads
from frontends.tensorflow.keras.calls import activate
from frontends.tensorflow.keras.model import Layer
from frontends.tensorflow.keras.rules.operands import each
from frontends.tensorflow.keras.table import rule

Sizes = int | Sequence[int]


def to_onnx_layout(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if data_format == "channels_first" else channels_first(b, x)


def from_onnx_layout(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if data_format == "channels_first" else channels_last(b, x)


def padded(
    b: Builder, x: Value, padding: str, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Value, list[int] | None]:
    """The input, and the `pads` to go with it. Where those depend on a dynamic size, the input is padded instead."""
    if padding == "valid":
        return x, None
    if padding == "causal":
        return x, [reach(kernel[0], dilations[0]) - 1, 0]
    if padding != "same":
        raise Refusal(f"the padding '{padding}' is not supported")
    pads = same_pads(b, x, kernel, strides, dilations)
    return (x, fixed(pads)) if fixed(pads) else (pad_spatial(b, x, pads), None)


def _onnx_kernel(b: Builder, kernel: Value) -> Value:
    order = [b.rank(kernel) - 1, b.rank(kernel) - 2, *range(b.rank(kernel) - 2)]
    weight = weight_of(kernel)
    return b.const(weight.transposed(order), name=kernel.name) if weight else b.Transpose(kernel, perm=order)


@rule("ops.Conv")
def convolve(
    b: Builder,
    x: Value,
    kernel: Any,
    bias: Value | None = None,
    *,
    strides: Sizes = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Value:
    x, kernel = to_onnx_layout(b, x, data_format), b.const(kernel, b.dtype(x))
    *sizes, channels, _ = (int(size) for size in b.shape(kernel))
    strides, dilations = each(strides, len(sizes)), each(dilation_rate, len(sizes))
    groups = int(b.dim(x, 1)) // channels
    x, pads = padded(b, x, padding, sizes, strides, dilations)
    y = b.Conv(x, _onnx_kernel(b, kernel), bias, strides=strides, pads=pads, dilations=dilations, group=groups)
    return from_onnx_layout(b, y, data_format)


@rule("ops.DepthwiseConv")
def convolve_depthwise(b: Builder, x: Value, kernel: Any, bias: Value | None = None, **geometry: Any) -> Value:
    kernel = b.const(kernel, b.dtype(x))
    *sizes, channels, multiplier = (int(size) for size in b.shape(kernel))
    dims, weight = [*sizes, 1, channels * multiplier], weight_of(kernel)
    kernel = b.const(weight.reshaped(dims), name=kernel.name) if weight else b.Reshape(kernel, dims)
    return convolve(b, x, kernel, bias, **geometry)


@rule("ops.SeparableConv")
def convolve_separably(
    b: Builder, x: Value, depthwise_kernel: Any, pointwise_kernel: Any, bias: Value | None = None, **geometry: Any
) -> Value:
    y = convolve_depthwise(b, x, depthwise_kernel, **geometry)
    return convolve(b, y, pointwise_kernel, bias, data_format=geometry.get("data_format"))


@rule("ops.ConvTranspose")
def convolve_transposed(
    b: Builder,
    x: Value,
    kernel: Any,
    bias: Value | None = None,
    *,
    strides: Sizes = 1,
    padding: str = "valid",
    output_padding: Sizes | None = None,
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Value:
    kernel = b.const(kernel, b.dtype(x))
    count = b.rank(kernel) - 2
    strides, dilations = np.array(each(strides, count)), np.array(each(dilation_rate, count))
    spans = (np.array(b.dims(kernel)[:count]) - 1) * dilations + 1
    # How much longer the result is than the one that neither crops nor pads.
    if output_padding is None:
        extra = strides - spans if padding == "same" else np.maximum(strides - spans, 0)
    else:
        extra = each(output_padding, count) - spans // 2 * 2 * (padding == "same")
    cropped = np.maximum(-extra, 0)
    geometry = {"pads": [*cropped // 2, *(cropped - cropped // 2)], "output_padding": np.maximum(extra, 0)}
    x, kernel = to_onnx_layout(b, x, data_format), _onnx_kernel(b, kernel)
    y = b.ConvTranspose(x, kernel, bias, strides=strides, dilations=dilations, **geometry)
    return from_onnx_layout(b, y, data_format)


@rule(*(f"{prefix}Conv{rank}D{suffix}" for rank in (1, 2, 3)
        for prefix, suffix in (("", ""), ("Depthwise", ""), ("Separable", ""), ("", "Transpose"))))  # fmt: skip
def convolution(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    kernel_size: Sequence[int],
    activation: Layer,
    use_bias: bool,
    filters: int | None = None,
    groups: int = 1,
    depth_multiplier: int = 1,
    **geometry: Any,
) -> Value:
    separable = layer.kind.startswith("Separable")
    kernel, pointwise, bias = layer.variables(b, kernel=True, pointwise_kernel=separable, bias=use_bias)
    if list(b.dims(kernel)[:-2]) != kernel_size:
        raise Refusal(f"its kernel has the shape {list(b.dims(kernel))}, and its settings say {kernel_size}")
    if separable:
        y = convolve_separably(b, x, kernel, pointwise, bias, **geometry)
    elif layer.kind.startswith("Depthwise"):
        y = convolve_depthwise(b, x, kernel, bias, **geometry)
    else:
        y = (convolve_transposed if layer.kind.endswith("Transpose") else convolve)(b, x, kernel, bias, **geometry)
    return activate(b, activation, y)


@rule("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    filters: int,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    activation: Layer,
    use_bias: bool,
    implementation: int = 1,
) -> Value:
    if implementation != 1 or data_format != "channels_last":
        raise Refusal("only implementation 1 is supported, with the channels last", "export a SavedModel instead")
    kernel, bias = layer.variables(b, kernel=True, bias=use_bias)
    *sizes, channels = (int(size) for size in b.shape(x)[1:])
    positions = np.arange(math.prod(sizes)).reshape(sizes)
    windows = np.lib.stride_tricks.sliding_window_view(positions, tuple(kernel_size))
    windows = windows[tuple(slice(None, None, stride) for stride in strides)]
    patches = b.Gather(b.Reshape(x, [0, positions.size, channels]), windows.reshape(-1), axis=1)
    y = b.MatMul(b.Reshape(patches, [0, b.dim(kernel, 0), 1, b.dim(kernel, 1)]), kernel)
    y = b.Reshape(y, [0, *windows.shape[: len(sizes)], filters])
    return activate(b, activation, y if bias is None else b.Add(y, bias))
