"""Pooling that may round its count of windows up, written as end padding and rounding down.

ONNX's own `ceil_mode` miscounts below opset 22. This form is exact at every opset, and for dynamic sizes.
Tensors are batch x channels x spatial axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.padding import pad_spatial, reach


@dataclass(frozen=True)
class Window:
    """One entry a spatial axis. With `ceil`, a last window may overhang, if it starts before the end padding."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int]  # on both sides
    ceil: bool = False
    dilations: Sequence[int] | None = None


def overhangs(b: Builder, x: Value, window: Window) -> list[int]:
    """The padding to add after each axis's own, so that rounding down counts the same windows."""
    dilations = window.dilations or [1] * len(window.kernel)
    axes = zip(b.dims(x)[2:], window.kernel, window.strides, window.pads, dilations, strict=True)
    found = []
    for size, kernel, stride, pad, dilation in axes:
        span = reach(kernel, dilation)
        # stride - 1 more turns floor into ceil; the bound keeps out a window that starts in the end padding.
        most = max(0, min(stride - 1, span - 1 - pad)) if window.ceil else 0
        needed = (span - size - 2 * pad) % stride if isinstance(size, int) else most
        found.append(needed if needed <= most else 0)
    return found


def max_pool(b: Builder, x: Value, window: Window) -> Value:
    padded, pads = _padded_for_max(b, x, window)
    return _pool(b, "MaxPool", padded, window, pads)[0]


def max_pool_with_positions(b: Builder, x: Value, window: Window) -> tuple[Value, Value]:
    """The maxima, and where each lies in its own flattened channel, as int64."""
    padded, pads = _padded_for_max(b, x, window)
    maxima, positions = _pool(b, "MaxPool", padded, window, pads, outputs=2)
    sizes, padded_sizes = b.shape(x)[2:], b.shape(padded)[2:]
    if padded is x:
        return maxima, b.Mod(positions, math.prod(sizes))  # ONNX counts through the batch and the channels too
    total = b.const(0)
    step: Int = 1
    for size, padded_size, pad in reversed(list(zip(sizes, padded_sizes, window.pads, strict=True))):
        total = b.Add(total, b.Mul(b.Sub(b.Mod(positions, padded_size), pad), step))
        positions, step = b.Div(positions, padded_size), step * size
    return maxima, total


def average_pool(b: Builder, x: Value, window: Window, *, count_padding: bool) -> Value:
    """The divisor never counts an overhang."""
    extra = overhangs(b, x, window)
    if count_padding and any(window.pads) and any(extra):
        padded = pad_spatial(b, x, [*window.pads] * 2)
        return _pool(b, "AveragePool", padded, window, [0] * len(extra) + extra)[0]
    counted = count_padding and any(window.pads)
    return _pool(b, "AveragePool", x, window, _pads(window, extra), count_include_pad=counted or None)[0]


def _pads(window: Window, extra: Sequence[int]) -> list[int]:
    return [*window.pads, *(pad + more for pad, more in zip(window.pads, extra, strict=True))]


def _padded_for_max(b: Builder, x: Value, window: Window) -> tuple[Value, list[int]]:
    """onnxruntime wants pads below the kernel's size even where it is dilated, so larger ones become a Pad."""
    pads = _pads(window, overhangs(b, x, window))
    if all(pad < kernel for pad, kernel in zip(pads, [*window.kernel] * 2, strict=True)):
        return x, pads
    lowest = -np.inf if b.dtype(x).is_floating_point() else np.iinfo(b.dtype(x).numpy()).min
    return pad_spatial(b, x, pads, lowest), [0] * len(pads)


def _pool(
    b: Builder, op_type: str, x: Value, window: Window, pads: Sequence[int], outputs: int = 1, **settings: bool | None
) -> list[Value]:
    dilations = window.dilations if window.dilations and max(window.dilations) > 1 else None
    geometry = {"kernel_shape": window.kernel, "strides": window.strides, "pads": pads, "dilations": dilations}
    return b.node(op_type, [x], geometry | settings, outputs)
