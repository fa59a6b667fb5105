"""Pooling with a fixed window, and its reverse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops import pooling
from converter.ops.arithmetic import is_float
from converter.ops.tensors import filled
from frontends.pytorch.rules.adaptive_pooling import adaptive_average, adaptive_max
from frontends.pytorch.rules.assertions import checked_indices, located
from frontends.pytorch.rules.numeric import per_axis
from frontends.pytorch.rules.table import rule

Setting = Sequence[Int] | Int


def _window(rank: int, kernel: Setting, stride: Any, padding: Setting, dilation: Setting, ceil: bool) -> pooling.Window:
    settings = kernel, stride or kernel, padding, dilation
    sizes, strides, pads, dilations = ([int(n) for n in per_axis(setting, rank)] for setting in settings)
    return pooling.Window(sizes, strides, pads, ceil, dilations)


def _covers_all(b: Builder, x: Value, rank: int, kernel: Setting, padding: Setting) -> bool:
    """Whether one window covers the whole input, as in `F.avg_pool2d(x, x.shape[2:])`. Its size may be dynamic."""
    return per_axis(kernel, rank) == b.shape(x)[-rank:] and per_axis(padding, rank) == [0] * rank


def _batched(b: Builder, x: Value, rank: int, pool: Callable[[Value], Sequence[Value]]) -> Sequence[Value]:
    return pool(x) if b.rank(x) == rank + 2 else [b.Squeeze(y, [0]) for y in pool(b.Unsqueeze(x, [0]))]


def _as_floats(b: Builder, x: Value) -> Value:
    """Only MaxPool gives positions, and it takes no wide integers."""
    if b.dtype(x) == DataType.INT64:
        b.require(b.And(b.Less(x, 2**53), b.Greater(x, -(2**53))), located(b, "integers within 2**53"))
    return b.cast(x, DataType.DOUBLE) if b.dtype(x) in pooling.WIDE_INTEGERS else x


def _register(rank: int) -> None:
    @rule(f"aten.avg_pool{rank}d")
    def average(
        b: Builder,
        x: Value,
        kernel_size: Setting,
        stride: Setting = (),
        padding: Setting = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        if divisor_override is None and is_float(b, x) and _covers_all(b, x, rank, kernel_size, padding):
            return adaptive_average(b, x, [1] * rank)
        window = _window(rank, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is not None:
            return b.Div(_batched(b, x, rank, lambda y: [pooling.window_sums(b, y, window)])[0], divisor_override)
        return _batched(b, x, rank, lambda y: [pooling.average_pool(b, y, window, count_padding=count_include_pad)])[0]

    def maximum(with_indices: bool) -> Callable[..., Any]:
        def pool(
            b: Builder,
            x: Value,
            kernel_size: Setting,
            stride: Setting = (),
            padding: Setting = 0,
            dilation: Setting = 1,
            ceil_mode: bool = False,
        ) -> Any:
            if _covers_all(b, x, rank, kernel_size, padding) and per_axis(dilation, rank) == [1] * rank:
                found: Sequence[Value] = adaptive_max(b, x, [1] * rank)
                return found if with_indices else found[0]
            window = _window(rank, kernel_size, stride, padding, dilation, ceil_mode)
            maxima = _batched(b, x, rank, lambda y: [pooling.max_pool(b, y, window)])[0]
            if not with_indices:
                return maxima
            found = _batched(b, _as_floats(b, x), rank, lambda y: pooling.max_pool_with_positions(b, y, window))
            return maxima, found[1]

        return pool

    rule(f"aten.max_pool{rank}d")(maximum(with_indices=False))
    rule(f"aten.max_pool{rank}d_with_indices")(maximum(with_indices=True))


for _rank in (1, 2, 3):
    _register(_rank)


@rule("aten.max_unpool2d", "aten.max_unpool3d")
def max_unpool(
    b: Builder, x: Value, indices: Value, output_size: Sequence[Int], stride: Setting = (), padding: Setting = ()
) -> Value:
    """`stride` and `padding` do not affect the result. PyTorch uses them only to check the sizes."""
    leading = b.shape(x)[: -len(output_size)]
    blank = filled(b, [*leading, math.prod(output_size)], 0, b.dtype(x))
    values, places = (b.Reshape(y, [*leading, -1]) for y in (x, checked_indices(b, indices)))
    return b.Reshape(b.ScatterElements(blank, places, values, axis=-1), [*leading, *output_size])
