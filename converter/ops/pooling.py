"""Pooling in ceil mode, and adaptive pooling.

Ceil mode rounds the number of windows up, so the last window may overhang the input. ONNX's own `ceil_mode` miscounts
below opset 22, so it is written as extra end padding in floor mode, which is exact at every opset and for dynamic
sizes. Tensors are batch x channels x spatial axes, unless a function takes an axis.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.symbols import Dim
from converter.ops.padding import pad_spatial, reach
from converter.ops.tensors import TO_THE_END, along, arange, filled

# ONNX's pooling takes none of these, and onnxruntime averages no float64. They are pooled by slices.
WIDE_INTEGERS = (DataType.INT16, DataType.INT32, DataType.INT64)
_AVERAGED_BY_SLICES = (*WIDE_INTEGERS, DataType.DOUBLE)


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. With `ceil`, a last window may overhang if it starts inside the input."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int]  # on both sides
    ceil: bool = False
    dilations: Sequence[int] | None = None


def overhang(size: Dim | None, span: int, stride: int, before: int, after: int, *, drop_empty: bool = True) -> int:
    """The extra end padding that makes floor mode count as many windows on one axis as ceil mode.

    `before` and `after` are the axis's own padding. With `drop_empty`, a last window that would start in the end
    padding is not counted. If the size is not fixed, the result is right for every size.
    """
    most = max(0, min(stride - 1, span - 1 - after)) if drop_empty else stride - 1
    needed = (span - size - before - after) % stride if isinstance(size, int) else most
    return needed if needed <= most else 0


def overhangs(b: Builder, x: Value, window: Window) -> list[int]:
    """The `overhang` of each spatial axis."""
    dilations = window.dilations or [1] * len(window.kernel)
    axes = zip(b.dims(x)[2:], window.kernel, window.strides, window.pads, dilations, strict=True)
    return [
        overhang(size, reach(kernel, dilation), stride, pad, pad) if window.ceil else 0
        for size, kernel, stride, pad, dilation in axes
    ]


def pads_fit_kernel(pads: Sequence[int], kernel: Sequence[int]) -> bool:
    """onnxruntime requires each pad to be smaller than the kernel, even if dilation makes the window wider."""
    return all(pad < size for pad, size in zip(pads, [*kernel] * 2, strict=True))


def pad_with_lowest(b: Builder, x: Value, pads: Sequence[int]) -> Value:
    """Pad with a value that never wins a maximum."""
    dtype = b.dtype(x)
    return pad_spatial(b, x, pads, -np.inf if dtype.is_floating_point() else np.iinfo(dtype.numpy()).min)


def max_pool(b: Builder, x: Value, window: Window) -> Value:
    if b.dtype(x) in WIDE_INTEGERS:
        return _by_slices(b, "Max", pad_with_lowest(b, x, _pads(window, overhangs(b, x, window))), window)
    padded, pads = _padded_for_max(b, x, window)
    return _pool(b, "MaxPool", padded, window, pads)[0]


def max_pool_with_positions(b: Builder, x: Value, window: Window) -> tuple[Value, Value]:
    """The maxima, and the int64 index of each within its own flattened channel."""
    padded, pads = _padded_for_max(b, x, window)
    maxima, positions = _pool(b, "MaxPool", padded, window, pads, outputs=2)
    sizes, padded_sizes = b.shape(x)[2:], b.shape(padded)[2:]
    if padded is x:
        return maxima, b.Mod(positions, math.prod(sizes))  # ONNX's index also spans the batch and the channels
    total = b.const(0)
    step: Int = 1
    for size, padded_size, pad in reversed(list(zip(sizes, padded_sizes, window.pads, strict=True))):
        total = b.Add(total, b.Mul(b.Sub(b.Mod(positions, padded_size), pad), step))
        positions, step = b.Div(positions, padded_size), step * size
    return maxima, total


def average_pool(b: Builder, x: Value, window: Window, *, count_padding: bool) -> Value:
    """`count_padding` counts the window's own padding in the divisor. The overhang is never counted."""
    extra = overhangs(b, x, window)
    if b.dtype(x) in _AVERAGED_BY_SLICES:
        ones = filled(b, [1, 1, *b.shape(x)[2:]], 1, b.dtype(x))
        ones = pad_spatial(b, ones, [*window.pads] * 2, int(count_padding))
        counts = _by_slices(b, "Add", pad_spatial(b, ones, [0] * len(extra) + extra), window)
        return b.Div(window_sums(b, x, window), counts)
    if count_padding and any(window.pads) and any(extra):
        padded = pad_spatial(b, x, [*window.pads] * 2)
        return _pool(b, "AveragePool", padded, window, [0] * len(extra) + extra)[0]
    counted = count_padding and any(window.pads)
    return _pool(b, "AveragePool", x, window, _pads(window, extra), count_include_pad=counted or None)[0]


def window_sums(b: Builder, x: Value, window: Window) -> Value:
    padded = pad_spatial(b, x, _pads(window, overhangs(b, x, window)))
    if b.dtype(x) in _AVERAGED_BY_SLICES:
        return _by_slices(b, "Add", padded, window)
    return b.Mul(b.AveragePool(padded, kernel_shape=window.kernel, strides=window.strides), math.prod(window.kernel))


def _by_slices(b: Builder, op_type: str, padded: Value, window: Window) -> Value:
    """Pool one axis at a time, by joining one strided slice for each position in the window."""
    dilations = window.dilations or [1] * len(window.kernel)
    for axis, (kernel, stride, dilation) in enumerate(zip(window.kernel, window.strides, dilations, strict=True), 2):
        last = reach(kernel, dilation) - 1
        parts = [
            b.Slice(padded, [at], [at - last or TO_THE_END], [axis], [stride]) for at in range(0, last + 1, dilation)
        ]
        padded = functools.reduce(getattr(b, op_type), parts)
    return padded


def adaptive_windows(b: Builder, x: Value, axis: int, count: Int) -> Value:
    """Split an axis into `count` windows that may overlap. The window's elements get a new axis after `axis`.

    A window shorter than the longest repeats its last element, which leaves its maximum unchanged.
    """
    indices, ends = _adaptive_indices(b, b.dim(x, axis), count)
    return b.Gather(x, b.Min(indices, b.Sub(ends, 1)), axis=axis)


def adaptive_average_along(b: Builder, x: Value, axis: int, count: Int) -> Value:
    """The mean of each of the `adaptive_windows`, without the repeated elements."""
    inside = b.Less(*_adaptive_indices(b, b.dim(x, axis), count))
    windows = adaptive_windows(b, x, axis, count)
    total = b.ReduceSum(b.Where(along(b, inside, axis, b.rank(windows)), windows, 0), [axis + 1], keepdims=0)
    return b.Div(total, along(b, b.ReduceSum(b.cast(inside, b.dtype(x)), [1], keepdims=0), axis, b.rank(x)))


def _adaptive_indices(b: Builder, size: Int, count: Int) -> tuple[Value, Value]:
    """A row of indices for each window, long enough for the longest, and a column with each window's end."""
    steps = arange(b, count, trailing=1)
    starts = b.Div(b.Mul(steps, size), count)
    ends = b.Div(b.Add(b.Mul(steps, size), size + count - 1), count)
    return b.Add(starts, arange(b, (size + 2 * count - 2) // count)), ends


def _pads(window: Window, extra: Sequence[int]) -> list[int]:
    return [*window.pads, *(pad + more for pad, more in zip(window.pads, extra, strict=True))]


def _padded_for_max(b: Builder, x: Value, window: Window) -> tuple[Value, list[int]]:
    """The input and the `pads` attribute for a MaxPool. Padding too large for the attribute becomes a Pad node."""
    pads = _pads(window, overhangs(b, x, window))
    return (x, pads) if pads_fit_kernel(pads, window.kernel) else (pad_with_lowest(b, x, pads), [0] * len(pads))


def _pool(
    b: Builder, op_type: str, x: Value, window: Window, pads: Sequence[int], outputs: int = 1, **settings: bool | None
) -> list[Value]:
    dilations = window.dilations if window.dilations and max(window.dilations) > 1 else None
    geometry = {"kernel_shape": window.kernel, "strides": window.strides, "pads": pads, "dilations": dilations}
    return b.node(op_type, [x], geometry | settings, outputs)
