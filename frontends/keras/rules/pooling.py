"""Pooling, as operations and as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from converter.ir.builder import Builder, Value
from converter.ops.pooling import adaptive_average_along, adaptive_windows

from ...common.checks import call_checked
from ...tensorflow.rules import pooling as pools
from ..model import Layer
from ..table import rule
from .activations import zeroed
from .convolution import Sizes, for_all_axes, from_onnx_layout, to_onnx_layout
from .operands import each, spatial_axes, table_size


def _pool(
    b: Builder,
    pool: Callable[..., Value],
    x: Value,
    pool_size: Sizes,
    strides: Sizes | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    x = to_onnx_layout(b, x, data_format)
    ksize, strides = for_all_axes(b, x, pool_size), for_all_axes(b, x, strides or pool_size)
    y = pool(b, x, ksize=ksize, strides=strides, padding=padding.upper(), data_format="NCHW")
    return from_onnx_layout(b, y, data_format)


@rule("ops.MaxPool")
def max_pool(b: Builder, x: Value, **geometry: Any) -> Value:
    return call_checked(_pool, b, pools.max_pool, x, **geometry)


@rule("ops.AveragePool")
def average_pool(b: Builder, x: Value, **geometry: Any) -> Value:
    return call_checked(_pool, b, pools.average_pool, x, **geometry)


def _kinds(prefix: str) -> list[str]:
    return [f"{prefix}{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


@rule(*_kinds(""))
def pooling(b: Builder, layer: Layer, x: Value, **geometry: Any) -> Value:
    return (max_pool if "Max" in layer.kind else average_pool)(b, x, **geometry)


@rule(*_kinds("Global"))
def global_pooling(
    b: Builder, layer: Layer, x: Value, mask: Value | None, *, data_format: str | None = None, keepdims: bool = False
) -> Value:
    if b.rank(x) > 3:
        y = (b.GlobalMaxPool if "Max" in layer.kind else b.GlobalAveragePool)(to_onnx_layout(b, x, data_format))
        return from_onnx_layout(b, y, data_format) if keepdims else b.Flatten(y, axis=1)
    (time,) = spatial_axes(b, x, data_format)
    if "Max" in layer.kind or mask is None:
        return (b.ReduceMax if "Max" in layer.kind else b.ReduceMean)(x, [time], keepdims=keepdims)
    mask = b.Unsqueeze(mask, [3 - time])
    total, count = (
        b.ReduceSum(part, [time], keepdims=keepdims) for part in (zeroed(b, x, mask), b.cast(mask, x.dtype))
    )
    return b.Div(total, count)


@rule(*_kinds("Adaptive"))
def adaptive_pooling(b: Builder, layer: Layer, x: Value, *, output_size: Sizes, data_format: str | None) -> Value:
    axes = spatial_axes(b, x, data_format)
    for axis, count in zip(axes, each(output_size, len(axes)), strict=True):
        table_size(count)
        if "Max" in layer.kind:
            x = b.ReduceMax(adaptive_windows(b, x, axis, count), [axis + 1], keepdims=0)
        else:
            x = adaptive_average_along(b, x, axis, count)
    return x


@rule("tf.nn.max_pool", "tf.nn.max_pool2d", "tf.v1.nn.max_pool")
def max_pool_of_tensorflow(
    b: Builder, x: Value, ksize: Sizes, strides: Sizes, padding: str, data_format: str | None = None
) -> Value:
    return _pool(b, pools.max_pool, x, *_from_tensorflow(b, x, ksize, strides, padding, data_format))


@rule("tf.nn.avg_pool", "tf.nn.avg_pool2d", "tf.v1.nn.avg_pool")
def average_pool_of_tensorflow(
    b: Builder, x: Value, ksize: Sizes, strides: Sizes, padding: str, data_format: str | None = None
) -> Value:
    return _pool(b, pools.average_pool, x, *_from_tensorflow(b, x, ksize, strides, padding, data_format))


def _from_tensorflow(
    b: Builder, x: Value, ksize: Sizes, strides: Sizes, padding: str, data_format: str | None
) -> tuple[list[int], list[int], str, str]:
    layout = "channels_first" if data_format and data_format.startswith("NC") else "channels_last"

    def spatial(sizes: Sequence[int]) -> list[int]:
        if len(sizes) == b.rank(x):
            return [sizes[axis] for axis in spatial_axes(b, x, layout)]
        return each(sizes[0] if len(sizes) == 1 else sizes, b.rank(x) - 2)

    return spatial(each(ksize, 1)), spatial(each(strides, 1)), padding.lower(), layout
