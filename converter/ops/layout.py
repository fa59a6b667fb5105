"""Moves the channel axis, for ONNX operators that want it second. The optimiser cancels these Transposes."""

from __future__ import annotations

from converter.ir.builder import Builder, Value


def move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    rank = b.rank(x)
    axes = list(range(rank))
    axes.insert(target % rank, axes.pop(source))
    return x if axes == sorted(axes) else b.Transpose(x, perm=axes)


def channels_first(b: Builder, x: Value) -> Value:
    """NHWC to NCHW, at any rank."""
    return move_axis(b, x, -1, 1)


def channels_last(b: Builder, x: Value) -> Value:
    """NCHW to NHWC, at any rank."""
    return move_axis(b, x, 1, -1)
