"""Reading and writing windows at computed positions. A window that is read is first moved inside its tensor."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import move_axis
from converter.ops.tensors import TO_THE_END, along, arange, transposed

from ....common.checks import call_checked
from ...rules.tensor_utils import int64, product, reshape, sizes, stack, trailing, within
from ..program import Body
from .shapes import expanded, sliced
from .table import rule

_REDUCTIONS = {"second": None, "add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_ON_TRUTHS = {
    "second": None,
    "add": "max",
    "maximum": "max",
    "or": "max",
    "multiply": "min",
    "minimum": "min",
    "and": "min",
}


def _inside(b: Builder, start: Value, size: Int, length: Int) -> Value:
    return b.Clip(int64(b, start), 0, b.const(size - length, DataType.INT64))


def _window(b: Builder, x: Value, axis: int, start: Int, length: Int) -> Value:
    dims = b.dims(x)
    return b.assume_shape(b.Slice(x, [start], [start + length], [axis]), [*dims[:axis], length, *dims[axis + 1 :]])


@rule("dynamic_slice")
def read_window(b: Builder, x: Value, *starts: Value, slice_sizes: Sequence[int]) -> Value:
    for axis, (start, length) in enumerate(zip(starts, slice_sizes, strict=True)):
        if length != (size := b.dim(x, axis)):
            x = _window(b, x, axis, b.size(_inside(b, start, size, length)), length)
    return x


@rule("dynamic_update_slice")
def write_window(b: Builder, x: Value, update: Value, *starts: Value) -> Value:
    def written(part: Value, axis: int) -> Value:
        """`part` already has the update's size on the axes before this one."""
        if axis == len(starts):
            return update
        size, length = b.dim(part, axis), b.dim(update, axis)
        if size == length:
            return written(part, axis + 1)
        start = b.size(_inside(b, starts[axis], size, length))
        middle = written(_window(b, part, axis, start, length), axis + 1)
        before, after = b.Slice(part, [0], [start], [axis]), b.Slice(part, [start + length], [TO_THE_END], [axis])
        return b.assume_shape(b.Concat(before, middle, after, axis=axis), b.dims(part))

    return written(x, 0)


def _starts(
    b: Builder, indices: Value, vector_axis: int, axes: Sequence[int], batches: Sequence[tuple[int, int]]
) -> tuple[list[Int], dict[int, Value]]:
    """The shape of the grid of windows, and for each indexed axis of the operand, where the windows start on it.

    `batches` pairs an axis of the operand with the axis of `indices` that runs along with it.
    """
    indices = int64(b, indices)
    indices = trailing(b, indices, 1) if vector_axis == b.rank(indices) else move_axis(b, indices, vector_axis, -1)
    grid = b.shape(indices)[:-1]
    starts = {axis: b.Gather(indices, column, axis=-1) for column, axis in enumerate(axes)}
    for axis, partner in batches:
        position = partner - (partner > vector_axis)
        starts[axis] = expanded(b, along(b, arange(b, grid[position]), position, len(grid)), grid)
    return grid, starts


@rule("gather")
def gather(
    b: Builder,
    x: Value,
    indices: Value,
    *,
    slice_sizes: Sequence[Int],
    offset_dims: Sequence[int],
    collapsed_slice_dims: Sequence[int],
    start_index_map: Sequence[int],
    index_vector_dim: int,
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
) -> Value:
    batches = list(zip(operand_batching_dims, start_indices_batching_dims, strict=True))
    grid, starts = _starts(b, indices, index_vector_dim, start_index_map, batches)
    dims, dropped = b.shape(x), {*collapsed_slice_dims, *operand_batching_dims}
    # An axis without an index starts at 0. One that is dropped needs such an index, and so does a gather without any.
    for axis in dropped - starts.keys() or ([] if starts else [0]):
        starts[axis] = expanded(b, b.const(0), grid)
    indexed, rest = sorted(starts), [axis for axis in range(len(dims)) if axis not in starts]
    ends = [size if axis in starts else slice_sizes[axis] for axis, size in enumerate(dims)]
    x = sliced(b, x, start_indices=[0] * len(dims), limit_indices=ends, strides=[1] * len(dims))

    # Positions have the grid's axes, and then one for each indexed axis whose window stays in the result.
    windows, positions = [axis for axis in indexed if axis not in dropped], []
    for axis in indexed:
        start = (
            starts[axis] if axis in operand_batching_dims else _inside(b, starts[axis], dims[axis], slice_sizes[axis])
        )
        start = trailing(b, start, len(windows))
        if axis in windows:
            start = b.Add(start, along(b, arange(b, slice_sizes[axis]), windows.index(axis), len(windows)))
        positions.append(start)
    # Label the axes of the result: those of the grid are negative, and the others are the operand's.
    picked = [*range(-len(grid), 0), *windows]
    if len(indexed) == 1:
        y, labels = b.Gather(x, positions[0], axis=indexed[0]), [*rest[: indexed[0]], *picked, *rest[indexed[0] :]]
    else:
        full = [*grid, *(slice_sizes[axis] for axis in windows)]
        coordinates = stack(b, [expanded(b, position, full) for position in positions])
        y, labels = b.GatherND(transposed(b, x, indexed + rest), coordinates), picked + rest
    of_grid, of_operand = iter(range(-len(grid), 0)), iter(sorted(windows + rest))
    return transposed(
        b, y, [labels.index(next(of_operand if at in offset_dims else of_grid)) for at in range(len(labels))]
    )


@rule("dynamic_gather")
def gather_at_run_time(b: Builder, x: Value, indices: Value, lengths: Value, **numbers: Any) -> Value:
    return call_checked(gather, b, x, indices, slice_sizes=sizes(b, lengths), **numbers)


@rule("scatter")
def scatter(
    b: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    body: Body,
    update_window_dims: Sequence[int],
    inserted_window_dims: Sequence[int],
    scattered_dims_to_operand_dims: Sequence[int],
    index_vector_dim: int,
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
    unique_indices: bool = False,
    whole_windows: bool = True,
) -> Value:
    """XLA skips a window that sticks out. Without `whole_windows`, only the elements that do are skipped."""
    batches = list(zip(input_batching_dims, scatter_indices_batching_dims, strict=True))
    grid, starts = _starts(b, indices, index_vector_dim, scattered_dims_to_operand_dims, batches)
    dims = b.shape(x)
    windows = [axis for axis in range(len(dims)) if axis not in (*inserted_window_dims, *input_batching_dims)]
    of_grid = [axis for axis in range(b.rank(updates)) if axis not in update_window_dims]
    updates = transposed(b, updates, [*of_grid, *update_window_dims])
    lengths = dict(zip(windows, b.shape(updates)[len(grid) :], strict=True))
    place, valid = b.const(0), [b.const(True)]
    for axis, size in enumerate(dims):
        position = start = trailing(b, starts[axis], len(windows)) if axis in starts else b.const(0)
        if axis in windows:
            position = b.Add(start, along(b, arange(b, lengths[axis]), windows.index(axis), len(windows)))
        if axis in scattered_dims_to_operand_dims:
            tested, length = (start, lengths.get(axis, 1)) if whole_windows else (position, 1)
            valid.append(within(b, tested, 0, b.const(size - length)))
        place = b.Add(place, b.Mul(position, b.const(product(dims[axis + 1 :]))))
    # What is skipped goes to a spare element at the end.
    place = b.Where(functools.reduce(b.And, valid), place, b.const(product(dims)))
    places, values = (b.Reshape(part, [-1]) for part in (expanded(b, place, b.shape(updates)), updates))
    flat = _combined(b, b.Pad(b.Reshape(x, [-1]), [0, 1]), places, values, body, unique_indices)
    return reshape(b, b.Slice(flat, [0], [-1]), dims)


def _combined(b: Builder, x: Value, places: Value, values: Value, body: Body, are_unique: bool) -> Value:
    if b.dtype(x) == DataType.BOOL and body.operator in _ON_TRUTHS:
        x, values = (b.cast(part, DataType.INT32) for part in (x, values))
        return b.cast(b.ScatterElements(x, places, values, reduction=_ON_TRUTHS[body.operator]), DataType.BOOL)
    if body.operator in _REDUCTIONS:
        return b.ScatterElements(x, places, values, reduction=_REDUCTIONS[body.operator])
    if body.operator == "subtract":
        return b.ScatterElements(x, places, b.Sub(0, values), reduction="add")

    def update(current: Value, at: Value, new: Value) -> Value:
        return b.ScatterElements(current, at, b.Expand(body.call([b.Gather(current, at), new])[0], b.Shape(at)))

    if are_unique:
        return update(x, places, values)

    def step(index: Value, current: Value) -> list[Any]:
        return [True, update(current, *(b.Gather(part, b.Unsqueeze(index, [0])) for part in (places, values)))]

    return b.loop(b.dim(places, 0), None, [x], step)[0]
