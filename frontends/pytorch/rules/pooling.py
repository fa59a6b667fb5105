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

from .adaptive_pooling import adaptive_average, adaptive_max
from .assertions import checked_indices, located, require_at_most, size_name
from .numeric import per_axis
from .slices import take_range
from .table import rule
from .views import reshape

Setting = Sequence[Int] | Int


def _window(rank: int, kernel: Setting, stride: Any, padding: Setting, dilation: Setting, ceil: bool) -> pooling.Window:
    settings = kernel, stride or kernel, padding, dilation
    sizes, strides, pads, dilations = ([int(n) for n in per_axis(setting, rank)] for setting in settings)
    return pooling.Window(sizes, strides, pads, ceil, dilations)


def _covers_all(b: Builder, x: Value, rank: int, kernel: Setting, padding: Setting) -> bool:
    """Whether one window covers the whole input, as in `F.avg_pool2d(x, x.shape[2:])`. Its size may be dynamic."""
    return per_axis(kernel, rank) == b.shape(x)[-rank:] and per_axis(padding, rank) == [0] * rank


def _is_dynamic_tiling(rank: int, kernel: Setting, stride: Any, padding: Setting, ceil: bool) -> bool:
    """Whether windows of a dynamic size lie side by side, as in `F.avg_pool2d(x, x.size(3))`."""
    sizes = per_axis(kernel, rank)
    is_tiling = sizes == per_axis(stride or kernel, rank) and per_axis(padding, rank) == [0] * rank and not ceil
    return is_tiling and not all(isinstance(size, int) for size in sizes)


def _reduce_tiles(b: Builder, operator: str, x: Value, kernel: Sequence[Int]) -> Any:
    """ONNX's pooling needs a constant window, so give each window's positions axes of their own."""
    first, shape = b.rank(x) - len(kernel), b.shape(x)[: -len(kernel)]
    for axis, size in enumerate(kernel, first):
        count = b.dim(x, axis) // size
        require_at_most(b, 1, count, f"a window no longer than {size_name(b, x, axis)}")
        x = take_range(b, x, axis, 0, count * size)
        shape += [count, size]
    return rule.apply(operator, b, [reshape(b, x, shape), list(range(first + 1, len(shape), 2))], {})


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
        if divisor_override is None and _is_dynamic_tiling(rank, kernel_size, stride, padding, ceil_mode):
            return _reduce_tiles(b, "aten.mean", x, per_axis(kernel_size, rank))  # type: ignore[no-any-return]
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
            is_plain = not with_indices and per_axis(dilation, rank) == [1] * rank
            if is_plain and _is_dynamic_tiling(rank, kernel_size, stride, padding, ceil_mode):
                return _reduce_tiles(b, "aten.amax", x, per_axis(kernel_size, rank))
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
