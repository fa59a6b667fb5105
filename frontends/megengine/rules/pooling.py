"""Pooling and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.pooling import Window, average_pool, max_pool

from .shapes import sizes
from .table import choose, rule

_COUNTS_PADDING = {"AVERAGE": True, "AVERAGE_COUNT_EXCLUDE_PADDING": False}


@rule("Pooling")
def pool(
    b: Builder, x: Value, *, mode: str, window: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> Value:
    for size, width, pad in zip(b.dims(x)[2:], window, pads, strict=True):
        if isinstance(size, int) and size + 2 * pad < width:
            raise Refusal(f"its window of {width} is larger than its input of {size}")
    if mode == "MAX":
        exact = b.cast(x, None if b.dtype(x).is_floating_point() or b.dtype(x).itemsize == 1 else DataType.DOUBLE)
        return b.cast(max_pool(b, exact, Window(window, strides, pads)), b.dtype(x))
    return average_pool(
        b, x, Window(window, strides, pads), count_padding=choose(_COUNTS_PADDING, mode, "pooling mode")
    )


@rule("AdaptivePooling")
def adaptive_pool(b: Builder, x: Value, size: Any, *, mode: str) -> Value:
    """In MegEngine, all windows have the same size and stride. In PyTorch, they vary."""
    counts = sizes(b, size)
    counts = counts * 2 if len(counts) == 1 else counts
    if counts == [1, 1]:
        return b.GlobalMaxPool(x) if mode == "MAX" else b.GlobalAveragePool(x)
    lengths = b.shape(x)[2:]
    strides = [length // count for length, count in zip(lengths, counts, strict=True)]
    window = [length - (count - 1) * stride for length, count, stride in zip(lengths, counts, strides, strict=True)]
    if all(isinstance(amount, int) and amount for amount in (*strides, *window)):
        return pool(b, x, mode=mode, window=list(map(int, window)), strides=list(map(int, strides)), pads=[0, 0])
    for axis, count, width, stride in zip((2, 3), counts, window, strides, strict=True):
        windows = _windows(b, x, axis, count, width, stride)
        x = (b.ReduceMax if mode == "MAX" else b.ReduceMean)(windows, [axis + 1], keepdims=0)
    return x


@rule("Images2Neibs")
def patches(
    b: Builder,
    x: Value,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Extract sliding windows, as [N, C, rows, columns, window height, window width]."""
    x = b.Pad(x, [0, 0, *pads] * 2) if any(pads) else x
    for axis, width, stride, dilation in zip((2, 4), window, strides, dilations, strict=True):
        count = (b.dim(x, axis) - dilation * (width - 1) - 1) // stride + 1
        x = _windows(b, x, axis, count, width, stride, dilation)
    return b.Transpose(x, perm=[0, 1, 2, 4, 3, 5])


def _windows(b: Builder, x: Value, axis: int, count: Int, width: Int, stride: Int, dilation: int = 1) -> Value:
    """Replaces the axis with two: the windows, and the elements of each."""
    starts = b.Unsqueeze(b.Mul(b.Range(0, count, 1), stride), [1])
    return b.Gather(x, b.Add(starts, b.Mul(b.Range(0, width, 1), dilation)), axis=axis)
