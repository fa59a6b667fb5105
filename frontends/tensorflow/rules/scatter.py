"""Writing by index: scatters, segments, bins and partitions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_float
from converter.ops.indices import require_in_range
from converter.ops.tensors import arange, filled, transposed

from .slicing import require_checked_indices, require_indices, strided_slice
from .table import rule
from .tensor_utils import (
    bounded,
    here,
    int64,
    merge_leading,
    product,
    reshape,
    sizes,
    stack,
    trailing,
    within,
)


def scatter_rows(b: Builder, x: Value, rows: Value, updates: Value, reduction: str | None = None) -> Value:
    """Combine `updates[i]` into `x[rows[i]]`. Uses ScatterElements, since ScatterND may mishandle repeated rows."""
    indices = b.Expand(trailing(b, int64(b, rows), b.rank(x) - 1), b.Shape(updates))
    return b.ScatterElements(x, indices, updates, axis=0, reduction=reduction)


def flat_positions(b: Builder, indices: Value, dims: Sequence[Int]) -> Value:
    """Rows of coordinates, as positions in the flattened tensor."""
    strides = b.const([product(dims[axis + 1 :]) for axis in range(len(dims))], DataType.INT64)
    return b.ReduceSum(b.Mul(int64(b, indices), strides), [b.rank(indices) - 1], keepdims=0)


def coordinates(b: Builder, positions: Value, dims: Sequence[Int], axis: int) -> Value:
    """The reverse of `flat_positions`, with the coordinates along `axis`."""
    steps = [b.Div(positions, b.const(product(dims[index + 1 :]))) for index in range(len(dims))]
    return stack(b, [b.Mod(step, b.const(size)) for step, size in zip(steps, dims, strict=True)], axis)


def require_inside(b: Builder, indices: Value, dims: Sequence[Int]) -> None:
    """Check rows of coordinates. One that is too large would still give a valid position in the flattened tensor."""
    require_indices(b, indices)
    if len(dims) > 1:
        b.require(b.Less(int64(b, indices), b.const(list(dims))), f"indices that lie inside the tensor{here(b)}")


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, reduction: str | None = None) -> Value:
    indices = indices if b.rank(indices) > 1 else trailing(b, indices, 1)
    dims, depth = b.shape(x), int(b.dim(indices, -1))
    require_inside(b, indices, dims[:depth])
    rows = merge_leading(b, flat_positions(b, indices, dims[:depth]), b.rank(indices) - 1)
    updates = merge_leading(b, updates, b.rank(indices) - 1)
    return reshape(b, scatter_rows(b, merge_leading(b, x, depth), rows, updates, reduction), dims)


def _tensor_scatter(reduction: str | None, *, negate: bool = False) -> Callable[..., Value]:
    def scatter(b: Builder, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        require_checked_indices(bad_indices_policy)
        return scatter_nd(b, x, indices, b.Neg(updates) if negate else updates, reduction)

    return scatter


rule("TensorScatterUpdate")(_tensor_scatter(None))
rule("TensorScatterAdd")(_tensor_scatter("add"))
rule("TensorScatterSub")(_tensor_scatter("add", negate=True))
rule("TensorScatterMax")(_tensor_scatter("max"))
rule("TensorScatterMin")(_tensor_scatter("min"))


@rule("ScatterNd")
def scatter_into_zeros(
    b: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    require_checked_indices(bad_indices_policy)
    return scatter_nd(b, filled(b, shape, 0, b.dtype(updates)), indices, updates, "add")


@rule("TensorStridedSliceUpdate")
def update_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    updates: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    dims = b.shape(x)
    places = strided_slice(
        b, reshape(b, arange(b, product(dims)), dims), begin, end, strides, begin_mask=begin_mask, end_mask=end_mask,
        ellipsis_mask=ellipsis_mask, new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask,
    )  # fmt: skip
    flat = (b.Reshape(part, [-1]) for part in (x, places, b.Expand(updates, b.Shape(places))))
    return reshape(b, b.ScatterElements(*flat), dims)


def one_past_largest(b: Builder, ids: Value) -> Int:
    return b.size(b.ReduceMax(b.Concat(int64(b, ids), [-1], axis=0))) + 1


def segments(b: Builder, x: Value, ids: Value, count: Int, reduction: str = "add", start: float = 0) -> Value:
    """Reduce the rows that share an id. Those with an id outside the range are dropped."""
    x, ids = merge_leading(b, x, b.rank(ids)), int64(b, merge_leading(b, ids, b.rank(ids)))
    ids = b.Where(within(b, ids, 0, b.const(count)), ids, b.const(count))
    rest = b.shape(x)[1:]
    totals = scatter_rows(b, filled(b, [count + 1, *rest], start, b.dtype(x)), ids, x, reduction)
    return b.assume_shape(b.Slice(totals, [0], [count], [0]), [count, *rest])


def members(b: Builder, ids: Value, count: Int, dtype: DataType = DataType.INT64) -> Value:
    """How many ids each segment has."""
    return segments(b, filled(b, b.Shape(ids), 1, dtype), ids, count)


def _neutral(b: Builder, x: Value, reduction: str) -> Any:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    return b.dtype(x).min if reduction == "max" else b.dtype(x).max


def _counted_segments(reduction: str) -> Callable[..., Value]:
    return lambda b, x, ids, count: segments(b, x, ids, b.size(count), reduction, _neutral(b, x, reduction))


def _require_sorted(b: Builder, ids: Value) -> None:
    ids = int64(b, ids)
    earlier = b.Slice(b.Concat([0], ids, axis=0), [0], [-1])
    b.require(b.LessOrEqual(earlier, ids), f"segment ids that are sorted and not negative{here(b)}")


def _sorted_segments(reduction: str) -> Callable[..., Value]:
    def reduce(b: Builder, x: Value, ids: Value) -> Value:
        _require_sorted(b, ids)
        count, start = one_past_largest(b, ids), _neutral(b, x, reduction)
        if reduction in ("add", "mul"):
            return segments(b, x, ids, count, reduction, start)
        extremes = segments(b, x, ids, count, reduction, math.copysign(math.inf, start) if is_float(b, x) else start)
        return b.Where(trailing(b, b.Greater(members(b, ids, count), 0), b.rank(x) - 1), extremes, 0)

    return reduce


for _name, _reduction in {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}.items():
    rule(f"UnsortedSegment{_name}", f"Segment{_name}V2")(_counted_segments(_reduction))
    rule(f"Segment{_name}")(_sorted_segments(_reduction))


def _averaged(b: Builder, x: Value, ids: Value, count: Value | None, kind: str) -> Value:
    length = one_past_largest(b, ids) if count is None else b.size(count)
    _require_sorted(b, ids)
    if count is not None:
        require_in_range(b, ids, length, f"segment ids below the number of segments{here(b)}")
    totals = segments(b, x, ids, length)
    if kind == "Sum":
        return totals
    divisor = trailing(b, b.Max(members(b, ids, length, b.dtype(x)), 1), b.rank(x) - 1)
    return b.Div(totals, b.Sqrt(divisor) if kind == "SqrtN" else divisor)


def _sparse_segments(kind: str) -> Callable[..., Value]:
    def reduce(b: Builder, x: Value, rows: Value, ids: Value, count: Value | None = None) -> Value:
        require_indices(b, rows)
        return _averaged(b, b.Gather(x, rows, axis=0), ids, count, kind)

    return reduce


rule("SegmentMean")(lambda b, x, ids: _averaged(b, x, ids, None, "Mean"))
for _name in ("Sum", "Mean", "SqrtN"):
    rule(f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments")(_sparse_segments(_name))


def binned(b: Builder, ids: Value, size: Value, weights: Value) -> Value:
    # If `weights` is empty, each id counts as 1.
    ids, weights = merge_leading(b, ids, b.rank(ids)), merge_leading(b, weights, b.rank(weights))
    ones = filled(b, [b.dim(ids, 0) - b.dim(weights, 0)], 1, b.dtype(weights))
    return segments(b, b.Concat(weights, ones, axis=0), ids, b.size(size))


@rule("Bincount")
def bincount(b: Builder, ids: Value, size: Value, weights: Value) -> Value:
    require_indices(b, ids)
    return binned(b, ids, size, weights)


@rule("DenseBincount")
def dense_bincount(b: Builder, ids: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    require_indices(b, ids)
    ids, bins = int64(b, ids), b.size(size)
    weights = filled(b, [0], 0, b.dtype(weights)) if binary_output else weights
    if b.rank(ids) == 2:
        rows = b.dim(ids, 0)
        ids = b.Where(b.Less(ids, b.const(bins)), b.Add(ids, trailing(b, b.Mul(arange(b, rows), b.const(bins)), 1)), -1)
        counts = reshape(b, binned(b, ids, b.const(rows * bins), weights), [rows, bins])
    else:
        counts = binned(b, ids, size, weights)
    return b.Min(counts, 1) if binary_output else counts


@rule("Where")
def where(b: Builder, x: Value) -> Value:
    return transposed(b, b.NonZero(b.cast(x, DataType.BOOL)), [1, 0])


@rule("DynamicPartition")
def partition(b: Builder, x: Value, ids: Value, *, num_partitions: int) -> list[Value]:
    x, ids = merge_leading(b, x, b.rank(ids)), merge_leading(b, ids, b.rank(ids))
    require_in_range(b, ids, num_partitions, f"partitions from 0 to {num_partitions - 1}{here(b)}")
    return [b.Compress(x, b.Equal(ids, number), axis=0) for number in range(bounded(num_partitions, "partitions"))]


@rule("DynamicStitch", "ParallelDynamicStitch")
def stitch(b: Builder, *inputs: Value) -> Value:
    pairs = list(zip(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], strict=True))
    rows = b.Concat(*(merge_leading(b, ids, b.rank(ids)) for ids, _ in pairs), axis=0)
    require_indices(b, rows)
    updates = b.Concat(*(merge_leading(b, x, b.rank(ids)) for ids, x in pairs), axis=0)
    return scatter_rows(
        b, filled(b, [one_past_largest(b, rows), *b.shape(updates)[1:]], 0, b.dtype(updates)), rows, updates
    )


@rule("InvertPermutation")
def invert_permutation(b: Builder, order: Value) -> Value:
    b.require(b.Equal(members(b, order, b.dim(order, 0)), 1), f"a permutation{here(b)}")
    return scatter_rows(b, order, order, arange(b, b.dim(order, 0), b.dtype(order)))


@rule("UnravelIndex")
def unravel_index(b: Builder, positions: Value, dims: Value) -> Value:
    require_in_range(b, positions, product(sizes(b, dims)), f"indices that lie inside the tensor{here(b)}")
    return b.cast(coordinates(b, int64(b, positions), sizes(b, dims), 0), b.dtype(positions))
