"""Substitutes for operators that move elements."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import input_at, setting, static_dims
from converter.ir.sizes import Int
from converter.ops.tensors import along, arange, filled
from converter.opsets.tables import Results, rebuilt
from converter.targets.substitutes.table import substitute

_INT64 = ir.DataType.INT64
# Slice bounds beyond this stand for the end of an axis.
_FAR = 2**31 - 1
_LONGEST_STABLE = math.isqrt(_FAR) - 1  # so that the keys of `stable_sort` fit in 32 bits


@substitute("ConstantOfShape")
def _constant_of_shape(b: Builder, node: ir.Node, shape: Value) -> Value:
    fill = setting(node, "value")
    return filled(b, shape, 0 if fill is None else fill.numpy().reshape(()), b.dtype(node.outputs[0]))


@substitute("Expand")
def _expand_by_tiling(b: Builder, node: ir.Node, x: Value, shape: Value) -> Results:
    old, new = static_dims(x), static_dims(node.outputs[0])
    if old is None or new is None or 0 in new:
        return None
    old = (1,) * (len(new) - len(old)) + old
    x = x if len(old) == b.rank(x) else b.Reshape(x, list(old))
    return x if old == new else b.Tile(x, [size // own for size, own in zip(new, old, strict=True)])


@substitute("Size")
def _size(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.const(math.prod(b.shape(x)))


@substitute("Trilu")
def _triangle(b: Builder, node: ir.Node, x: Value, offset: Value | None = None) -> Value:
    rows, columns = arange(b, b.dim(x, -2), trailing=1), arange(b, b.dim(x, -1))
    diagonal = rows if offset is None else b.Add(rows, offset)
    return b.Where((b.GreaterOrEqual if setting(node, "upper") else b.LessOrEqual)(columns, diagonal), x, 0)


@substitute("Compress")
def _compress(b: Builder, node: ir.Node, x: Value, condition: Value) -> Value:
    axis = setting(node, "axis")
    kept = b.Gather(b.NonZero(b.cast(condition, ir.DataType.FLOAT)), 0, axis=0)
    return b.Gather(b.Reshape(x, [-1]) if axis is None else x, kept, axis=axis or 0)


@substitute("ReverseSequence")
def _reverse_sequence(b: Builder, node: ir.Node, x: Value, lengths: Value) -> Value:
    time, rank = setting(node, "time_axis"), b.rank(x)
    steps, ends = along(b, arange(b, b.dim(x, time)), time, rank), along(b, lengths, setting(node, "batch_axis"), rank)
    sources = b.Where(b.Less(steps, ends), b.Sub(b.Sub(ends, 1), steps), steps)
    return b.GatherElements(x, b.assume_shape(b.Expand(sources, b.shape(x)), b.dims(x)), axis=time)


@substitute("OneHot")
def one_hot(b: Builder, node: ir.Node, indices: Value, depth: Value, values: Value) -> Value:
    rank, count = b.rank(indices) + 1, b.size(b.cast(depth, _INT64))
    axis = setting(node, "axis") % rank
    wanted, places = b.Unsqueeze(b.cast(indices, _INT64), [axis]), along(b, arange(b, count), axis, rank)
    hit = b.Or(b.Equal(wanted, places), b.Equal(wanted, b.Sub(places, count)))
    return b.Gather(values, b.cast(hit, ir.DataType.INT32), axis=0)


def gather_from_first_part(b: Builder, node: ir.Node, x: Value, indices: Value) -> Value:
    """GatherElements, for a runtime that needs the data to have the sizes of the indices on the other axes."""
    axis, wanted = setting(node, "axis") % b.rank(x), list(b.dims(indices))
    wanted[axis] = b.dims(x)[axis]
    for other, size in enumerate(b.dims(x)):
        if size != wanted[other]:
            x = b.Gather(x, arange(b, b.dim(indices, other)), axis=other)
    return rebuilt(b, node, [x, indices])[0]


def counted_from_the_front(b: Builder, node: ir.Node, x: Value, tuples: Value, *updates: Value) -> Value:
    """GatherND or ScatterND, with no negative index."""
    first = setting(node, "batch_dims", 0)
    sizes = b.shape(x)[first : first + int(b.dim(tuples, -1))]
    return rebuilt(b, node, [x, b.Where(b.Less(tuples, 0), b.Add(tuples, sizes), tuples), *updates])[0]


def stable_sort(b: Builder, node: ir.Node, x: Value, count: Value) -> list[Value]:
    """A TopK whose equal elements come in their first order. A second one sorts the indices within each run of them."""
    values, indices = rebuilt(b, node)
    axis = setting(node, "axis") % b.rank(x)
    length = b.dim(x, axis)
    previous = b.Gather(values, b.Max(b.Sub(arange(b, b.dim(values, axis)), 1), 0), axis=axis)
    runs = b.CumSum(b.cast(b.Not(b.Equal(values, previous)), _INT64), axis)
    order = b.node("TopK", [b.Add(b.Mul(runs, length), indices), count], {"axis": axis, "largest": 0}, 2)[1]
    stable = b.GatherElements(indices, order, axis=axis)
    return [values, b.Where(b.LessOrEqual(b.const(length), _LONGEST_STABLE), stable, indices)]


@substitute("ScatterElements")
def scatter_by_tuples(b: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> Value:
    rank, shape = b.rank(x), b.shape(indices)
    axis = setting(node, "axis") % rank
    indices = b.cast(indices, _INT64)
    parts = [
        b.Where(b.Less(indices, 0), b.Add(indices, b.dim(x, axis)), indices)
        if other == axis
        else b.Expand(along(b, arange(b, shape[other]), other, rank), shape)
        for other in range(rank)
    ]
    tuples = b.Concat(*(b.Unsqueeze(part, [rank]) for part in parts), axis=rank)
    return b.ScatterND(x, tuples, updates, reduction=node.attributes.get("reduction"))


def slice_within_bounds(b: Builder, node: ir.Node, x: Value, *bounds: Value | None, gather: bool = False) -> Results:
    """Slices whose bounds lie in order within their axes. An axis with a step, or with `gather` any, is gathered."""
    starts, ends = (_amounts(b, bound) for bound in bounds[:2])
    axes, steps = setting(node, "axes", range(len(starts))), setting(node, "steps", [1] * len(starts))
    if axes is None or steps is None:
        return None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, back = b.dim(x, axis), int(step < 0)
        first, last = _clamped(b, start, size, 0, size - back), _clamped(b, end, size, -back, size - back)
        span = _span(b, size, last + 1, first + 1) if back else _span(b, size, first, last)
        if back and (first, last) == (size - 1, -1):
            span = size
        if step == 1 and not gather:
            x = b.Slice(x, *([[0], [0]] if ends_before_start(start, end) else [[first], [first + span]]), [axis])
        else:
            x = b.Gather(x, b.Add(b.Mul(arange(b, (span + (abs(step) - 1)) // abs(step)), step), first), axis=axis)
    return x


def ends_before_start(start: Int, end: Int) -> bool:
    return isinstance(start, int) and isinstance(end, int) and (start < 0) == (end < 0) and end < start


def _span(b: Builder, size: Int, low: Int, high: Int) -> Int:
    """The distance between two positions within an axis, or 0 if they are out of order."""
    return high - low if low == 0 or high == size else b.max(high - low, 0)


def _clamped(b: Builder, bound: Int, size: Int, low: Int, high: Int) -> Int:
    """A bound of a Slice, counted from the front and limited to the axis."""
    if not isinstance(bound, int):
        bound = b.size(b.Where(b.Less([bound], 0), [bound + size], [bound]))
    elif abs(bound) >= _FAR or bound == 0:
        return high if bound > 0 else low if bound < 0 else 0
    elif bound < 0:
        return high if bound == -1 and low == 0 and high == size - 1 else b.max(size + bound, low)
    return b.min(b.max(bound, low), high)


def _amounts(b: Builder, vector: Value | None) -> list[Int]:
    assert vector is not None
    return [b.size(b.Gather(vector, [position], axis=0)) for position in range(int(b.dim(vector, 0)))]


def pad_by_gather(b: Builder, node: ir.Node, x: Value, pads: Value, *others: Value | None) -> Results:
    """Any Pad. As in onnxruntime, negative amounts crop before the rest is reflected or wrapped."""
    amounts, mode = _amounts(b, pads), setting(node, "mode")
    if (axes := setting(node, "axes", range(b.rank(x)))) is None:
        return None
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if before == after == 0:
            continue
        size = b.dim(x, axis)
        places = b.Sub(arange(b, size + before + after), before)
        if mode == "constant":
            inside = b.And(b.GreaterOrEqual(places, 0), b.Less(places, size))
            shape = [1 if other == axis % b.rank(x) else own for other, own in enumerate(b.shape(x))]
            fill = filled(b, shape, input_at(node, 2) or 0, b.dtype(x))
            x, sources = b.Concat(x, fill, axis=axis), b.Where(inside, places, b.const(size))
        else:
            first = b.max(-before, 0)
            kept = size - first - b.max(-after, 0)
            sources = b.Add(_folded_into(b, b.Sub(places, first), kept, mode), first)
        x = b.Gather(x, sources, axis=axis)
    return x


def _folded_into(b: Builder, places: Value, size: Int, mode: str) -> Value:
    if mode == "edge":
        return b.Min(b.Max(places, 0), size - 1)
    period = size if mode == "wrap" else b.max(2 * size - 2, 1)
    # Not every runtime gives the remainder of a negative number the divisor's sign.
    rest = b.Mod(b.Add(b.Mod(places, period), period), period)
    return rest if mode == "wrap" else b.Min(rest, b.Sub(b.const(period), rest))
