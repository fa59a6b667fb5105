"""Pooling, and other operators that look at a window around each position."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.layout import channels_first, channels_last
from converter.ops.padding import pad_spatial, reach
from converter.ops.tensors import arange, filled

from .table import rule
from .tensor_utils import constants, product, reshape, trailing
from .windows import Layout, Window

_CHANNELS_LAST = Layout("NHWC")


@rule("MaxPool", "MaxPool3D")
def max_pool(
    b: Builder,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Value:
    layout, dtype = Layout(data_format), b.dtype(x)
    window = Window.of(layout, layout.only_spatial(ksize), strides, (), padding, explicit_paddings)
    x = x if dtype.is_floating_point() else b.cast(x, DataType.DOUBLE)
    x, settings = window.settings(b, layout.enter(b, x), -math.inf)
    return b.cast(layout.leave(b, b.MaxPool(x, **settings)), dtype)


@rule("MaxPoolV2")
def max_pool_v2(
    b: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, steps = constants(b, ksize, "ksize"), constants(b, strides, "strides")
    return max_pool(b, x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@rule("MaxPoolWithArgmax")
def max_pool_with_argmax(
    b: Builder,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool = False,
    Targmax: DataType = DataType.INT64,
) -> tuple[Value, Value]:
    batch, height, width, channels = b.shape(x)
    x = channels_first(b, x)
    padded, settings = Window.of(_CHANNELS_LAST, _CHANNELS_LAST.only_spatial(ksize), strides, (), padding).settings(
        b, x
    )
    if padded is not x:
        raise Refusal("its stride exceeds its window, on a dynamic size", "fix that size with --input-shape")
    y, positions = (channels_last(b, result) for result in b.node("MaxPool", [x], settings, 2))
    # ONNX counts positions channels first, and TensorFlow channels last.
    pixel = b.Mod(positions, b.const(height * width))
    if include_batch_in_index:
        pixel = b.Add(pixel, trailing(b, b.Mul(arange(b, batch), b.const(height * width)), 3))
    return y, b.cast(b.Add(b.Mul(pixel, b.const(channels)), arange(b, channels)), Targmax)


@rule("AvgPool", "AvgPool3D")
def average_pool(
    b: Builder, x: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str = "NHWC"
) -> Value:
    layout = Layout(data_format)
    window, x = Window.of(layout, layout.only_spatial(ksize), strides, (), padding), layout.enter(b, x)
    padded, settings = window.settings(b, x)
    y = b.AveragePool(padded, **settings)
    if padded is not x:  # TensorFlow leaves padding out of the divisor
        inside = pad_spatial(b, filled(b, [1, 1, *b.shape(x)[2:]], 1, b.dtype(x)), window.amounts(b, x))
        y = b.Div(y, b.AveragePool(inside, **settings))
    return layout.leave(b, y)


def _patches(b: Builder, x: Value, window: Window, fill: float | None = None) -> Value:
    """From [batch, *spatial, channels] to [batch, *positions, *window, channels]."""
    amounts, rank = window.amounts(b, channels_first(b, x)), len(window.kernel)
    if any(amount != 0 for amount in amounts):
        x = b.Pad(x, [0, *amounts[:rank], 0, 0, *amounts[rank:], 0], fill)
    for axis in reversed(range(rank)):
        kernel, stride, dilation = window.kernel[axis], window.strides[axis], window.dilations[axis]
        count = (b.dim(x, axis + 1) + (stride - reach(kernel, dilation))) // stride
        starts = trailing(b, b.Mul(arange(b, count), stride), 1)
        x = b.Gather(x, b.Add(starts, b.Mul(arange(b, kernel), dilation)), axis=axis + 1)
    return b.Transpose(x, perm=[0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])


@rule("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: Builder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()
) -> Value:
    patches = _patches(b, x, Window.of(_CHANNELS_LAST, _CHANNELS_LAST.only_spatial(ksizes), strides, rates, padding))
    dims, kept = b.shape(patches), b.rank(x) - 1
    return reshape(b, patches, [*dims[:kept], product(dims[kept:])])


@rule("Dilation2D")
def dilation(
    b: Builder, x: Value, filters: Value, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    window = Window.of(_CHANNELS_LAST, b.shape(filters)[:2], strides, rates, padding)
    return b.ReduceMax(b.Add(_patches(b, x, window, -math.inf), filters), [3, 4], keepdims=0)
