"""Reading and writing parts of a tensor, by NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import array_of
from converter.ops.indices import require_not_negative

from .shapes import broadcast, broadcast_sizes, one_size
from .table import choose, rule

# For each axis: a slice whose bounds are sizes or `None`, or a tensor of indices. A scalar index drops its axis.
Index = Mapping[int, "slice[Any, Any, Any] | Value"]
Items = Sequence[Mapping[str, int]]

_FAR = 2**62  # a slice bound past the end of any axis


def take(b: Builder, x: Value, index: Index) -> Value:
    x = _sliced(b, x, {axis: item for axis, item in index.items() if isinstance(item, slice)})
    picks = {axis: item for axis, item in sorted(index.items()) if isinstance(item, Value)}
    axes = list(picks)
    if len(axes) <= 1 or not any(map(b.rank, picks.values())):
        for axis in reversed(axes):
            x = b.Gather(x, picks[axis], axis=axis)
        return x
    shape = broadcast_sizes(b, *picks.values())
    columns = [b.Unsqueeze(b.Expand(b.cast(item, DataType.INT64), shape), [-1]) for item in picks.values()]
    others = [axis for axis in range(b.rank(x)) if axis not in picks]
    y = b.GatherND(b.Transpose(x, perm=axes + others), b.Concat(*columns, axis=-1))
    if axes[-1] - axes[0] >= len(axes):  # as in NumPy, if the indexed axes are not adjacent, the new axes come first
        return y
    order = list(range(b.rank(y)))
    made, passed = len(shape), len(shape) + axes[0]
    return b.Transpose(y, perm=order[made:passed] + order[:made] + order[passed:])


def _sliced(b: Builder, x: Value, slices: Mapping[int, slice[Any, Any, Any]]) -> Value:
    rows = []
    for axis, item in sorted(slices.items()):
        step = 1 if item.step is None else int(item.step)
        start, stop = item.start, item.stop
        if start in (None, 0) and stop is None and step == 1:
            continue
        if step < 0 and isinstance(start, int) and isinstance(size := b.dims(x)[axis], int) and start < -size:
            start = stop = 0  # ONNX would start from the first element
        first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
        rows.append((first if start is None else start, last if stop is None else stop, axis, step))
    return b.Slice(x, *map(list, zip(*rows, strict=True))) if rows else x


def put(b: Builder, x: Value, index: Index, value: Value, *, add: bool = False) -> Value:
    region = take(b, x, index)
    value = broadcast(b, b.cast(value, b.dtype(x)), b.shape(region))
    if add and not any(isinstance(item, Value) and b.rank(item) for item in index.values()):
        value, add = b.Add(region, value), False
    box = {axis: bounds for axis, item in index.items() if (bounds := _bounds(b, x, axis, item))}
    if len(box) == len(index):
        dropped = sorted(axis for axis, item in index.items() if isinstance(item, Value))
        return _with_box(b, x, box, b.Unsqueeze(value, dropped) if dropped else value)
    shape = b.shape(x)
    positions = take(b, b.Reshape(b.Range(0, math.prod(shape), 1), shape), index)
    flat = [b.Reshape(x, [-1]), b.Reshape(positions, [-1, 1]), b.Reshape(value, [-1])]
    return b.Reshape(b.ScatterND(*flat, reduction="add" if add else None), shape)


def _bounds(b: Builder, x: Value, axis: int, item: slice[Any, Any, Any] | Value) -> tuple[int, int] | None:
    """The start and stop, if the item selects one constant, contiguous range."""
    size = b.dims(x)[axis]
    if isinstance(item, slice) and item == slice(None):
        return 0, _FAR
    if not isinstance(size, int):
        return None
    if isinstance(item, Value):
        position = None if b.rank(item) else array_of(item)
        return None if position is None else (int(position) % size, int(position) % size + 1)
    if not all(isinstance(bound, int | None) for bound in (item.start, item.stop, item.step)):
        return None
    start, stop, step = item.indices(size)
    return (start, stop) if step == 1 and start < stop else None


def _with_box(b: Builder, x: Value, box: Mapping[int, tuple[int, int]], value: Value) -> Value:
    """Write `value` into a box of `x` by concatenating it with its surroundings, one axis at a time.

    Unlike ScatterND, this needs no tensor of indices.
    """
    remaining = {axis: slice(*bounds) for axis, bounds in box.items() if bounds != (0, _FAR)}
    while remaining:
        axis, run = remaining.popitem()
        sides = [_sliced(b, x, remaining | {axis: side}) for side in (slice(run.start), slice(run.stop, None))]
        value = b.Concat(*(part for part in (sides[0], value, sides[1]) if b.dims(part)[axis]), axis=axis)
    return value


def _index(b: Builder, x: Value, items: Items, operands: Sequence[Value], *, scalars: bool) -> Index:
    """Build an index from the file's items. Each flag that is set (start, stop, step, index) uses the next operand."""
    remaining = list(operands)
    index: dict[int, slice[Any, Any, Any] | Value] = {}
    for item in items:
        axis = range(b.rank(x))[item["axis"]]
        bounds = [one_size(b, remaining.pop(0), x) if item[part] else None for part in ("start", "stop", "step")]
        if item["index"]:
            positions = b.cast(remaining.pop(0), DataType.INT32)
            index[axis] = b.Reshape(positions, []) if scalars else positions
        else:
            index[axis] = slice(*bounds)
    if remaining:
        raise Refusal("it has more inputs than its index uses")
    return index


@rule("Subtensor")
def subtensor(b: Builder, x: Value, *operands: Value, items: Items) -> Value:
    return take(b, x, _index(b, x, items, operands, scalars=True))


@rule("IndexingMultiAxisVec")
def take_by_vectors(b: Builder, x: Value, *operands: Value, items: Items) -> Value:
    return take(b, x, _index(b, x, items, operands, scalars=False))


@rule("SetSubtensor")
def set_subtensor(b: Builder, x: Value, value: Value, *operands: Value, items: Items) -> Value:
    return put(b, x, _index(b, x, items, operands, scalars=True), value)


@rule("IncrSubtensor")
def increase_subtensor(b: Builder, x: Value, value: Value, *operands: Value, items: Items) -> Value:
    return put(b, x, _index(b, x, items, operands, scalars=True), value, add=True)


@rule("IndexingSetMultiAxisVec")
def set_by_vectors(b: Builder, x: Value, value: Value, *operands: Value, items: Items) -> Value:
    return put(b, x, _index(b, x, items, operands, scalars=False), value)


@rule("IndexingIncrMultiAxisVec")
def increase_by_vectors(b: Builder, x: Value, value: Value, *operands: Value, items: Items) -> Value:
    return put(b, x, _index(b, x, items, operands, scalars=False), value, add=True)


def _one_each(b: Builder, x: Value, positions: Value, axis: int) -> Value:
    require_not_negative(b, positions, "no negative index in a one-hot operator")
    return positions if b.rank(x) == b.rank(positions) == 1 else b.Unsqueeze(positions, [axis])


@rule("IndexingOneHot")
def take_one_each(b: Builder, x: Value, positions: Value, *, axis: int) -> Value:
    return b.GatherElements(x, _one_each(b, x, positions, axis), axis=axis)


@rule("IndexingSetOneHot")
def set_one_each(b: Builder, x: Value, positions: Value, value: Value, *, axis: int) -> Value:
    return b.ScatterElements(x, _one_each(b, x, positions, axis), value, axis=axis)


def true_positions(b: Builder, mask: Value) -> list[Value]:
    """A vector of indices for each axis of the mask."""
    found = b.NonZero(mask)
    return [b.Gather(found, axis, axis=0) for axis in range(b.rank(mask))]


@rule("CondTake")
def take_where(
    b: Builder, x: Value, mask: Value, *, mode: str = "EQ", value: float = 1, epsilon: float = 1e-6
) -> list[Value]:
    if b.dtype(mask) != DataType.BOOL or (mode, value) != ("EQ", 1):
        gap = b.Sub(b.cast(mask, DataType.FLOAT), value)
        tests = {"EQ": "Less", "NEQ": "GreaterOrEqual", "LT": "Less", "LEQ": "LessOrEqual", "GT": "Greater"}
        test = choose(tests | {"GEQ": "GreaterOrEqual"}, mode, "comparison")
        mask = b.node(test, [b.Abs(gap), epsilon] if mode in ("EQ", "NEQ") else [gap, 0])[0]
    (positions,) = true_positions(b, b.Reshape(mask, [-1]))
    return [b.Gather(b.Reshape(x, [-1]), positions), b.cast(positions, DataType.INT32)]
