"""Constants, and rearranging elements. A `dynamic_` operator takes as operands what its twin has as attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.weights import Weight
from converter.ops.complex import Complex, map_parts, real_part
from converter.ops.tensors import along, arange, flipped, transposed

from ...rules import shapes as tensorflow_shapes
from ...rules.creation import stored_tensor
from ...rules.tensor_utils import reshape, sizes
from ..program import Type
from .table import COMPLEX_RULES, rule


def fixed_shape(result: Type) -> list[Int]:
    if None in result.dims:
        raise ValueError("its result has a dynamic size, and no operand gives that")
    return [size or 0 for size in result.dims]


def expanded(b: Builder, x: Value, dims: Sequence[Int]) -> Value:
    return x if b.shape(x) == list(dims) else b.assume_shape(b.Expand(x, b.const(list(dims))), dims)


@rule("constant")
def constant(b: Builder, *, value: Weight, result: Type) -> Value | Complex:
    return map_parts(lambda part: expanded(b, part, fixed_shape(result)), stored_tensor(b, value, "constant"))


@rule("optimization_barrier", "Sharding", "sharding_constraint", "reshard")
def unchanged(b: Builder, *inputs: Any) -> list[Any]:
    return list(inputs)


@rule("get_dimension_size")
def dimension_size(b: Builder, x: Value | Complex, *, dimension: int) -> Value:
    return b.const(b.dim(real_part(x), dimension), DataType.INT32)


COMPLEX_RULES.update(get_dimension_size=dimension_size, optimization_barrier=unchanged)


@rule("iota", "dynamic_iota")
def iota(b: Builder, shape: Value | None = None, *, iota_dimension: int, result: Type) -> Value:
    dims = fixed_shape(result) if shape is None else sizes(b, shape)
    return expanded(b, along(b, arange(b, dims[iota_dimension], result.dtype), iota_dimension, len(dims)), dims)


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast(
    b: Builder, x: Value, shape: Value | None = None, *, broadcast_dimensions: Sequence[int], result: Type
) -> Value:
    dims = fixed_shape(result) if shape is None else sizes(b, shape)
    x = transposed(b, x, sorted(range(b.rank(x)), key=lambda axis: broadcast_dimensions[axis]))
    # Leading axes need not be added, since Expand adds them.
    first = min(broadcast_dimensions, default=len(dims))
    added = [axis - first for axis in range(first, len(dims)) if axis not in broadcast_dimensions]
    return expanded(b, b.Unsqueeze(x, added) if added else x, dims)


@rule("reshape", "dynamic_reshape")
def reshaped(b: Builder, x: Value, shape: Value | None = None, *, result: Type) -> Value:
    return tensorflow_shapes.reshape(b, x, b.const(fixed_shape(result), DataType.INT64) if shape is None else shape)


@rule("transpose")
def transpose(b: Builder, x: Value, *, permutation: Sequence[int]) -> Value:
    return transposed(b, x, permutation)


@rule("reverse")
def reverse(b: Builder, x: Value, *, dimensions: Sequence[int]) -> Value:
    return flipped(b, x, dimensions)


@rule("concatenate")
def concatenate(b: Builder, *parts: Value, dimension: int) -> Value:
    return b.Concat(*parts, axis=dimension)


@rule("slice")
def sliced(
    b: Builder, x: Value, *, start_indices: Sequence[Int], limit_indices: Sequence[Int], strides: Sequence[Int]
) -> Value:
    ranges = enumerate(zip(start_indices, limit_indices, strides, strict=True))
    parts = [
        (start, end, axis, step) for axis, (start, end, step) in ranges if (start, end, step) != (0, b.dim(x, axis), 1)
    ]
    return b.Slice(x, *map(list, zip(*parts, strict=True))) if parts else x


@rule("real_dynamic_slice")
def sliced_at_run_time(b: Builder, x: Value, starts: Value, ends: Value, strides: Value) -> Value:
    return sliced(b, x, start_indices=sizes(b, starts), limit_indices=sizes(b, ends), strides=sizes(b, strides))


@rule("pad")
def pad(
    b: Builder,
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Sequence[Int],
    edge_padding_high: Sequence[Int],
    interior_padding: Sequence[Int],
) -> Value:
    """Negative padding removes elements, after the others have been added."""
    before, after = list(edge_padding_low), list(edge_padding_high)
    for axis, gap in enumerate(interior_padding):
        if gap != 0 and (dims := b.shape(x))[axis] != 0:
            spaced = b.Pad(b.Unsqueeze(x, [axis + 1]), [0, gap], fill, [axis + 1])
            x = reshape(b, spaced, [*dims[:axis], dims[axis] * (gap + 1), *dims[axis + 1 :]])
            after[axis] -= gap
    amounts = before + after
    for part in ([b.max(amount, 0) for amount in amounts], [b.min(amount, 0) for amount in amounts]):
        x = b.Pad(x, part, fill) if any(amount != 0 for amount in part) else x
    return x


@rule("dynamic_pad")
def pad_at_run_time(b: Builder, x: Value, fill: Value, low: Value, high: Value, gaps: Value) -> Value:
    return pad(
        b, x, fill, edge_padding_low=sizes(b, low), edge_padding_high=sizes(b, high), interior_padding=sizes(b, gaps)
    )
