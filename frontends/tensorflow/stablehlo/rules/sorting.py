"""Sorting. A comparator that compares keys becomes TopK, and any other compares all pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_float
from converter.ops.layout import move_axis
from converter.ops.tensors import arange

from ..program import Body, Operation, Region, Variable, formula
from .table import rule


def _criteria(b: Builder, key: Value) -> list[Value]:
    """What to sort by, the most important first. NaN counts as the largest value, and TopK does not order it."""
    if b.dtype(key) == DataType.BOOL:
        return [b.cast(key, DataType.INT32)]
    if not is_float(b, key):
        return [key]
    is_nan = b.IsNaN(key)
    return [b.cast(is_nan, DataType.INT32), b.Where(is_nan, math.inf, key)]


def _order(b: Builder, criteria: Sequence[tuple[Value, bool]]) -> Value:
    """The positions that sort the last axis by these values, each descending or not. TopK keeps ties in order."""
    order = None
    for values, descending in reversed(criteria):
        values = values if order is None else b.GatherElements(values, order, axis=-1)
        step = b.node("TopK", [values, [b.dim(values, -1)]], {"largest": descending}, 2)[1]
        step = b.assume_shape(step, b.dims(values))
        order = step if order is None else b.GatherElements(order, step, axis=-1)
    assert order is not None
    return order


def _is_comparison(region: Region, operation: Operation | None, *directions: str) -> bool:
    """Whether it compares one function of the left elements with the same function of the right ones."""
    if operation is None or operation.attributes.get("comparison_direction") not in directions:
        return False
    sides = ({x: str(at) for at, x in enumerate(region.parameters[side::2])} for side in (0, 1))
    return len({formula(x, names) for x, names in zip(operation.inputs, sides, strict=True)}) == 1


def _keys(region: Region, result: Variable) -> list[Operation] | None:
    """The comparisons of a lexicographic comparator: `a < b or (a == b and REST)`, which ends in `a < b`."""
    operation = result.producer
    if operation is not None and _is_comparison(region, operation, "LT", "GT"):
        return [operation]
    if operation is None or operation.kind != "or":
        return None
    first, both = (x.producer for x in operation.inputs)
    if first is None or both is None or both.kind != "and" or not _is_comparison(region, first, "LT", "GT"):
        return None
    tie, rest = both.inputs[0].producer, _keys(region, both.inputs[1])
    is_tie = tie is not None and _is_comparison(region, tie, "EQ") and tie.inputs == first.inputs
    return [first, *rest] if is_tie and rest else None


def _order_by_pairs(b: Builder, inputs: Sequence[Value], body: Body) -> Value:
    """An element's place is the number of elements that come before it."""
    rows, columns = ([b.Unsqueeze(x, [axis]) for x in inputs] for axis in (-1, -2))
    less, greater = (
        body.call([x for pair in zip(*sides, strict=True) for x in pair])[0]
        for sides in ((columns, rows), (rows, columns))
    )
    count = b.dim(inputs[0], -1)
    earlier = b.Less(arange(b, count), arange(b, count, trailing=1))
    before = b.cast(b.Or(less, b.And(b.Not(greater), earlier)), DataType.INT32)
    return _order(b, [(b.Expand(b.ReduceSum(before, [-1], keepdims=0), b.Shape(inputs[0])), False)])


@rule("sort")
def sort(b: Builder, *operands: Value, body: Body, dimension: int = -1) -> list[Value]:
    inputs = [move_axis(b, x, dimension, -1) for x in operands]
    comparisons = body.region and _keys(body.region, body.region.results[0])
    if comparisons and body.evaluate:
        keys = body.evaluate([x for x in inputs for _ in range(2)], [each.inputs[0] for each in comparisons])
        descending = [each.attributes["comparison_direction"] == "GT" for each in comparisons]
        order = _order(b, [(x, down) for key, down in zip(keys, descending, strict=True) for x in _criteria(b, key)])
    else:
        order = _order_by_pairs(b, inputs, body)
    return [move_axis(b, b.GatherElements(x, order, axis=-1), -1, dimension) for x in inputs]


@rule("mhlo.topk", "chlo.top_k")
def top_k(b: Builder, x: Value, *, k: Int, largest: bool = True) -> list[Value]:
    order = b.Slice(_order(b, [(values, largest) for values in _criteria(b, x)]), [0], [k], [-1])
    return [b.GatherElements(x, order, axis=-1), b.cast(order, DataType.INT32)]


@rule("stablehlo.dynamic_top_k")
def top_k_at_run_time(b: Builder, x: Value, k: Value) -> list[Value]:
    return top_k(b, x, k=b.size(k))
