"""Finding elements, and the bins that they fall into."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_finite
from converter.ops.indices import require_in_range
from converter.ops.promotion import Operand, promote
from converter.ops.tensors import arange, filled

from .assertions import checked_indices, located
from .numeric import as_bool, by_parts, countable, flat, part, reduce
from .table import rule


@rule("aten.nonzero", "aten.argwhere")
def nonzero(b: Builder, x: Value) -> Value:
    if b.rank(x) == 0:
        return part(b, nonzero(b, flat(b, x)), 1, 0, 0)
    return b.Transpose(b.NonZero(as_bool(b, x)), perm=[1, 0])


@rule("aten.nonzero_numpy", "aten.where.default")
def nonzero_by_axis(b: Builder, x: Value) -> list[Value]:
    found = b.NonZero(as_bool(b, x if b.rank(x) else flat(b, x)))
    return [b.Gather(found, axis) for axis in range(max(b.rank(x), 1))]


@rule("aten.nonzero_static")
def nonzero_static(b: Builder, x: Value, size: Int, fill_value: int = -1) -> Value:
    padded = b.Concat(nonzero(b, x), filled(b, [size, b.rank(x)], fill_value, DataType.INT64), axis=0)
    return b.assume_shape(part(b, padded, 0, 0, size), [size, b.rank(x)])


@rule("aten.masked_select")
@by_parts
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    if b.dims(x) != b.dims(mask):
        x, mask = b.Expand(x, b.shape(mask)), b.Expand(mask, b.shape(x))
    return b.Compress(flat(b, x), flat(b, as_bool(b, mask)), axis=0)


def _bisect(b: Builder, edges: Value, x: Value, right: bool) -> Value:
    """Binary search for each element of `x` in `edges`, along the last axis of both."""
    length = b.dim(edges, -1)

    def halve(_: Value | None, start: Value, end: Value) -> list[Any]:
        middle = b.Div(b.Add(start, end), 2)
        edge = b.GatherElements(edges, b.Min(middle, length - 1), axis=-1)
        before = b.Or(b.Greater(edge, x) if right else b.GreaterOrEqual(edge, x), b.Equal(start, end))
        start, end = b.Where(before, start, b.Add(middle, 1)), b.Where(before, middle, end)
        return [b.Greater(b.ReduceMax(b.Sub(end, start), keepdims=0), 0), start, end]

    bounds = [filled(b, b.shape(x), bound, DataType.INT64) for bound in (0, length)]
    if not isinstance(length, int):
        return b.loop(None, b.Greater(length, 0), bounds, halve)[0]
    for _ in range(length.bit_length()):
        bounds = halve(None, *bounds)[1:]
    return bounds[0]


@rule("aten.searchsorted")
def searchsorted(
    b: Builder,
    sorted_sequence: Value,
    x: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    edges, x = (countable(b, operand) for operand in promote(b, sorted_sequence, x))
    edges = edges if sorter is None else b.GatherElements(edges, checked_indices(b, sorter), axis=-1)
    found = _bisect(b, edges, flat(b, x) if b.rank(edges) == 1 else x, right or side == "right")
    found = found if b.rank(found) == b.rank(x) else b.Reshape(found, b.shape(x), allowzero=1)
    return b.cast(found, DataType.INT32 if out_int32 else None)


@rule("aten.bucketize")
def bucketize(b: Builder, x: Operand, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(b, boundaries, x, out_int32, right)


def _at_least(b: Builder, indices: Value, length: Int) -> Int:
    """`length`, or more if that is needed for the largest index to fit."""
    return b.size(reduce(b, "ReduceMax", b.Concat(b.Add(flat(b, indices), 1), [length], axis=0)))


@rule("aten.one_hot")
def one_hot(b: Builder, x: Value, num_classes: Int = -1) -> Value:
    classes = _at_least(b, x, 0) if num_classes == -1 else num_classes
    require_in_range(b, x, classes, located(b, "0 <= class < num_classes"))
    return b.cast(b.Equal(b.Unsqueeze(x, [-1]), arange(b, classes)), DataType.INT64)


def _tally(b: Builder, indices: Value, weights: Value, length: Int) -> Value:
    return b.ScatterElements(filled(b, [length], 0, b.dtype(weights)), indices, weights, reduction="add")


@rule("aten.bincount")
def bincount(b: Builder, x: Value, weights: Value | None = None, minlength: Int = 0) -> Value:
    indices = checked_indices(b, b.cast(x, DataType.INT64))
    if weights is None:
        weights = filled(b, b.shape(x), 1, DataType.INT64)
    elif b.dtype(weights) != DataType.FLOAT:
        weights = b.cast(weights, DataType.DOUBLE)
    return _tally(b, indices, weights, _at_least(b, indices, minlength))


@rule("aten.histc")
def histc(b: Builder, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    if not b.dtype(x).is_floating_point() or not all(isinstance(bound, int | float) for bound in (min, max)):
        raise Refusal("only float inputs with a constant min and max are supported")
    x = flat(b, x)
    low, high = b.const(min, b.dtype(x)), b.const(max, b.dtype(x))
    if min == max:
        b.require(is_finite(b, x), located(b, "finite values"))
        low, high = reduce(b, "ReduceMin", x), reduce(b, "ReduceMax", x)
        margin = b.cast(b.Equal(low, high), b.dtype(x))
        low, high = b.Sub(low, margin), b.Add(high, margin)
    inside = b.And(b.GreaterOrEqual(x, low), b.LessOrEqual(x, high))
    place = b.Where(inside, b.Div(b.Mul(b.Sub(x, low), bins), b.Sub(high, low)), 0)
    indices = b.Min(b.cast(place, DataType.INT64), bins - 1)
    return b.cast(_tally(b, indices, b.cast(inside, DataType.INT64), bins), b.dtype(x))
