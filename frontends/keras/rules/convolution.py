"""Convolutions, as operations and as layers. A kernel has its spatial axes first, then its two channel axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.layout import channels_first, channels_last
from converter.ops.padding import pad_spatial, reach

from ...common.checks import call_checked
from ...tensorflow.rules import convolution as convolutions
from ..calls import activate
from ..model import Layer
from ..table import rule
from .operands import each, table_size

Sizes = int | Sequence[int]


def to_onnx_layout(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if data_format == "channels_first" else channels_first(b, x)


def from_onnx_layout(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if data_format == "channels_first" else channels_last(b, x)


def for_all_axes(b: Builder, x: Value, sizes: Sizes) -> list[int]:
    """A per-axis setting in the form that TensorFlow's NCHW operators take, with 1 for the batch and channels."""
    return [1, 1, *each(sizes, b.rank(x) - 2)]


def _biased(b: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else convolutions.bias_add(b, y, bias, data_format="NCHW")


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
    dilations = for_all_axes(b, x, dilation_rate)
    if padding == "causal":
        x, padding = pad_spatial(b, x, [reach(int(b.dim(kernel, 0)), dilations[2]) - 1, 0]), "valid"
    y = convolutions.convolution(
        b,
        x,
        kernel,
        strides=for_all_axes(b, x, strides),
        padding=padding.upper(),
        data_format="NCHW",
        dilations=dilations,
    )
    return from_onnx_layout(b, _biased(b, y, bias), data_format)


@rule("ops.DepthwiseConv")
def convolve_depthwise(b: Builder, x: Value, kernel: Any, bias: Value | None = None, **geometry: Any) -> Value:
    return call_checked(convolve, b, x, convolutions.as_grouped(b, b.const(kernel, b.dtype(x))), bias, **geometry)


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
    x, kernel = to_onnx_layout(b, x, data_format), b.const(kernel, b.dtype(x))
    strides, dilations = for_all_axes(b, x, strides), for_all_axes(b, x, dilation_rate)
    lengths = []
    for axis in range(2, b.rank(x)):
        span, stride = reach(int(b.dim(kernel, axis - 2)), dilations[axis]), strides[axis]
        # What the last element of the input adds to the length.
        if output_padding is None:
            last = stride if padding == "same" else max(stride, span)
        else:
            last = for_all_axes(b, x, output_padding)[axis] + (span % 2 if padding == "same" else span)
        lengths.append((b.dim(x, axis) - 1) * stride + last)
    y = convolutions.transposed_convolution(
        b,
        b.const(lengths),
        kernel,
        x,
        strides=strides,
        padding=padding.upper(),
        data_format="NCHW",
        dilations=dilations,
    )
    return from_onnx_layout(b, _biased(b, y, bias), data_format)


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
        operation: Callable[..., Value] = convolve_transposed if layer.kind.endswith("Transpose") else convolve
        y = call_checked(operation, b, x, kernel, bias, **geometry)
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
    positions = np.arange(table_size(math.prod(sizes))).reshape(sizes)
    windows = np.lib.stride_tricks.sliding_window_view(positions, tuple(kernel_size))
    windows = windows[tuple(slice(None, None, stride) for stride in strides)]
    patches = b.Gather(b.Reshape(x, [0, positions.size, channels]), windows.reshape(-1), axis=1)
    y = b.MatMul(b.Reshape(patches, [0, b.dim(kernel, 0), 1, b.dim(kernel, 1)]), kernel)
    y = b.Reshape(y, [0, *windows.shape[: len(sizes)], filters])
    return activate(b, activation, y if bias is None else b.Add(y, bias))
