"""Sorting, order statistics and distinct values."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_float
from converter.ops.layout import move_axis
from converter.ops.tensors import arange

from .assertions import require_at_most
from .comparison import isnan
from .numeric import countable, flat, part, positions, reduce
from .reductions import any_
from .scans import cummax
from .table import rule

Pair = tuple[Value, Value]


@rule("aten.topk")
def topk(b: Builder, x: Value, k: Int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    """Always sorted, which is one of the orders that `sorted=False` allows."""
    if b.rank(x) == 0:
        return x, b.const(0)
    values, indices = b.node("TopK", [countable(b, x), [k]], {"axis": dim, "largest": largest}, 2)
    shape = b.shape(x)
    shape[dim] = k
    return b.cast(b.assume_shape(values, shape), b.dtype(x)), b.assume_shape(indices, shape)


@rule("aten.sort")
def sort(b: Builder, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Pair:
    """Uses TopK, which is stable but does not order NaN. PyTorch sorts NaN above infinity."""
    if b.rank(x) == 0 or not is_float(b, x):
        return topk(b, x, b.dim(x, dim) if b.rank(x) else 1, dim, descending)
    keys = b.Where(b.IsNaN(x), math.inf, b.Min(b.cast(x, DataType.DOUBLE), DataType.DOUBLE.max))
    order = topk(b, keys, b.dim(x, dim), dim, descending)[1]
    return b.GatherElements(x, order, axis=dim), order


@rule("aten.argsort")
def argsort(b: Builder, x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return sort(b, x, dim, descending)[1]


@rule("aten.msort")
def msort(b: Builder, x: Value) -> Value:
    return sort(b, x, 0)[0]


def _ranked(b: Builder, x: Value, dim: int, keepdim: bool, rank_of: Callable[[Value], Value]) -> Pair:
    """The element at one position in sorted order, and its index. `rank_of(sorted_values)` gives the position."""
    if b.rank(x) == 0:
        return x, b.const(0)
    values, order = sort(b, x, dim)
    shape = b.shape(x)
    shape[dim] = 1
    rank = b.Expand(rank_of(values), shape)
    value, index = (b.GatherElements(y, rank, axis=dim) for y in (values, order))
    return (value, index) if keepdim else (b.Squeeze(value, [dim]), b.Squeeze(index, [dim]))


@rule("aten.kthvalue")
def kthvalue(b: Builder, x: Value, k: Int, dim: int = -1, keepdim: bool = False) -> Pair:
    require_at_most(b, 1, k, "k >= 1")
    return _ranked(b, x, dim, keepdim, lambda _: b.const(k - 1))


def _numbers(b: Builder, x: Value, dim: int) -> Value:
    """How many elements along the axis are not NaN."""
    return reduce(b, "ReduceSum", b.cast(b.Not(isnan(b, x)), DataType.INT64), dim, True)


@rule("aten.median.dim")
def median_along(b: Builder, x: Value, dim: int, keepdim: bool = False) -> Pair:
    def middle_or_first_nan(values: Value) -> Value:
        numbers = _numbers(b, values, dim)
        return b.Where(b.Less(numbers, b.dim(x, dim)), numbers, (b.dim(x, dim) - 1) // 2)

    return _ranked(b, x, dim, keepdim, middle_or_first_nan)


@rule("aten.nanmedian.dim")
def nanmedian_along(b: Builder, x: Value, dim: int, keepdim: bool = False) -> Pair:
    return _ranked(b, x, dim, keepdim, lambda values: b.Div(b.Sub(_numbers(b, values, dim), 1), 2))


@rule("aten.median.default")
def median(b: Builder, x: Value) -> Value:
    return median_along(b, flat(b, x), 0)[0]


@rule("aten.nanmedian.default")
def nanmedian(b: Builder, x: Value) -> Value:
    return nanmedian_along(b, flat(b, x), 0)[0]


def _changes(b: Builder, x: Value, axis: int) -> Value:
    """Whether each element differs from the one before it. False for the first."""
    before = b.Max(b.Sub(arange(b, b.dim(x, axis)), 1), 0)
    return b.And(b.Not(b.Equal(x, b.Gather(x, before, axis=axis))), b.Greater(positions(b, x, axis), 0))


@rule("aten.mode")
def mode(b: Builder, x: Value, dim: int = -1, keepdim: bool = False) -> Pair:
    def end_of_longest_run(values: Value) -> Value:
        index = positions(b, values, dim)
        starts = cummax(b, b.Where(_changes(b, values, dim), index, 0), dim)[0]
        return b.ArgMax(b.Sub(index, starts), axis=dim)

    return _ranked(b, x, dim, keepdim, end_of_longest_run)


def _distinct(b: Builder, x: Value, axis: int | None) -> tuple[Value, Value, Value]:
    wide = x if b.dtype(x) == DataType.FLOAT else b.cast(x, DataType.DOUBLE if is_float(b, x) else DataType.INT64)
    values, _, inverse, counts = b.node("Unique", [wide], {"axis": axis}, 4)
    return b.cast(values, b.dtype(x)), inverse, counts


def _as_asked(b: Builder, found: tuple[Value, Value, Value], inverse: bool, counts: bool) -> list[Value]:
    """Replace the results that were not asked for by empty tensors, as PyTorch does."""
    return [y if asked else b.const([]) for y, asked in zip(found, (True, inverse, counts), strict=True)]


@rule("aten._unique2")
def unique(
    b: Builder, x: Value, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Value]:
    if is_float(b, x):  # onnxruntime's Unique treats NaN as equal to other numbers
        ordered, order = sort(b, flat(b, x))
        values, run, counts = runs_along(b, ordered, 0)
        inverse = b.ScatterElements(run, order, run)
    else:
        values, inverse, counts = _distinct(b, flat(b, x), None)
    return _as_asked(b, (values, b.Reshape(inverse, b.shape(x)), counts), return_inverse, return_counts)


@rule("aten._unique")
def unique_without_counts(b: Builder, x: Value, sorted: bool = True, return_inverse: bool = False) -> list[Value]:
    return unique(b, x, sorted, return_inverse)[:2]


@rule("aten.unique_dim")
def unique_along(
    b: Builder, x: Value, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Value]:
    axis = dim % b.rank(x)
    if not is_float(b, x):
        return list(_distinct(b, x, axis))
    # A slice with a NaN equals no other, and onnxruntime's Unique cannot order it. So compare keys, in which NaN is
    # infinity and a last column gives each such slice a number of its own.
    rows = b.cast(b.Flatten(move_axis(b, x, axis, 0), axis=1), DataType.DOUBLE)
    numbers = b.Add(arange(b, b.dim(x, axis), DataType.DOUBLE, trailing=1), 1)
    own = b.Where(any_(b, b.IsNaN(rows), 1, True), numbers, 0)
    keys = b.Concat(b.Where(b.IsNaN(rows), math.inf, rows), own, axis=1)
    _, firsts, inverse, counts = b.node("Unique", [keys], {"axis": 0}, 4)
    return [b.Gather(x, firsts, axis=axis), inverse, counts]


@rule("aten.unique_dim_consecutive")
def runs_along(
    b: Builder, x: Value, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> list[Value]:
    length = b.dim(x, dim)
    changes = any_(b, move_axis(b, _changes(b, x, dim), dim, 0), range(1, b.rank(x)))
    firsts = b.Or(changes, b.Equal(arange(b, length), 0))
    starts = b.Compress(arange(b, length), firsts, axis=0)
    counts = b.Sub(part(b, b.Concat(starts, [length], axis=0), 0, 1), starts)
    return [b.Gather(x, starts, axis=dim), b.CumSum(b.cast(changes, DataType.INT64), 0), counts]


@rule("aten.unique_consecutive")
def runs(
    b: Builder, x: Value, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> list[Value]:
    if dim is not None:
        return runs_along(b, x, dim)
    values, inverse, counts = runs_along(b, flat(b, x), 0)
    return _as_asked(b, (values, b.Reshape(inverse, b.shape(x)), counts), return_inverse, return_counts)
