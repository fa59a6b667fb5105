"""Pooling to a given size, whose windows may differ in length and overlap."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.pooling import adaptive_average_along, adaptive_windows
from converter.ops.tensors import arange

from .numeric import count, in_floats, per_axis, reduce
from .table import rule

_average_along = in_floats()(adaptive_average_along)


def _even_kernel(b: Builder, x: Value, output_size: Sequence[Int]) -> list[int] | None:
    """The kernel of an ordinary pooling that does the same, if `x` is batched and all windows have one size."""
    pairs = zip(b.dims(x)[-len(output_size) :], output_size, strict=True)
    kernel = [size // n for size, n in pairs if isinstance(size, int) and isinstance(n, int) and size % n == 0]
    return kernel if len(kernel) == len(output_size) == b.rank(x) - 2 else None


def adaptive_average(b: Builder, x: Value, output_size: Sequence[Int]) -> Value:
    first = b.rank(x) - len(output_size)
    if all(size == 1 for size in output_size):
        return b.GlobalAveragePool(x) if first == 2 else reduce(b, "ReduceMean", x, range(first, b.rank(x)), True)
    if (kernel := _even_kernel(b, x, output_size)) and max(kernel) > 1 and b.dtype(x) != DataType.DOUBLE:
        return b.AveragePool(x, kernel_shape=kernel, strides=kernel)
    for axis, wanted in enumerate(output_size, first):
        if b.dim(x, axis) != wanted:
            x = _average_along(b, x, axis, wanted)
    return x


def adaptive_max(b: Builder, x: Value, output_size: Sequence[Int]) -> tuple[Value, Value]:
    spatial = range(b.rank(x) - len(output_size), b.rank(x))
    places = b.Expand(b.Reshape(arange(b, count(b, x, spatial)), b.shape(x)[spatial[0] :]), b.shape(x))
    maxima = x
    # Start with the last axis, so that the first of equal maxima wins, as in PyTorch.
    for axis, wanted in zip(reversed(spatial), reversed(output_size), strict=True):
        windows, candidates = (adaptive_windows(b, y, axis, wanted) for y in (maxima, places))
        best = b.ArgMax(windows, axis=axis + 1)
        maxima = reduce(b, "ReduceMax", windows, axis + 1)
        places = b.Squeeze(b.GatherElements(candidates, best, axis=axis + 1), [axis + 1])
    if all(size == 1 for size in output_size):
        maxima = reduce(b, "ReduceMax", x, spatial, True)
    elif kernel := _even_kernel(b, x, output_size):
        maxima = b.MaxPool(x, kernel_shape=kernel, strides=kernel)
    return maxima, places


def _register(rank: int) -> None:
    @rule(f"aten.adaptive_avg_pool{rank}d", f"aten._adaptive_avg_pool{rank}d")
    def average(b: Builder, x: Value, output_size: Sequence[Int] | Int) -> Value:
        return adaptive_average(b, x, per_axis(output_size, rank))

    @rule(f"aten.adaptive_max_pool{rank}d")
    def maximum(b: Builder, x: Value, output_size: Sequence[Int] | Int) -> tuple[Value, Value]:
        return adaptive_max(b, x, per_axis(output_size, rank))


for _rank in (1, 2, 3):
    _register(_rank)
