"""Taking parts of a tensor by position."""

from __future__ import annotations

from collections.abc import Sequence

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, is_op
from converter.ir.shapes.tracking import contents
from converter.ir.sizes import Int, Size
from converter.ir.symbols import Dim
from converter.ops.indices import require_not_negative
from converter.ops.layout import move_axis
from converter.ops.tensors import TO_THE_END, flipped, transposed

from .table import rule
from .tensor_utils import (
    axis_of,
    bounded,
    constants,
    here,
    int64,
    require_at_most,
    require_size,
    sizes,
    trailing,
)


def _bounds(b: Builder, x: Value, axis: int, start: Int | None, end: Int | None, step: int) -> tuple[Int, Int]:
    """The start and end that make ONNX's Slice behave like a Python slice."""
    if step > 0:
        return 0 if start is None else start, TO_THE_END if end is None else end
    # With a negative step, onnxruntime reads a huge end as "all the way", and ONNX clamps too low a start to 0.
    end = -TO_THE_END if end is None else b.min(end, 2**31 - 2)
    if start is None or (isinstance(start, int) and start >= -1):
        return -1 if start is None else start, end
    return start, b.size(b.Where(b.Less(b.const([start + b.dim(x, axis)]), 0), 0, b.const([end])))


@rule("StridedSlice")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    entries = list(zip(sizes(b, begin), sizes(b, end), constants(b, strides, "strides"), strict=True))
    named_axes = sum(not (ellipsis_mask | new_axis_mask) >> entry & 1 for entry in range(len(entries)))
    slices: list[tuple[Int, Int, int, int]] = []
    picks: list[tuple[int, Int]] = []
    new_axes: list[int] = []
    axis = 0
    for entry, (start, stop, step) in enumerate(entries):
        if ellipsis_mask >> entry & 1:
            axis += b.rank(x) - named_axes
        elif new_axis_mask >> entry & 1:
            new_axes.append(axis - len(picks) + len(new_axes))
        elif shrink_axis_mask >> entry & 1:
            picks.append((axis, start))
            axis += 1
        else:
            first, last = None if begin_mask >> entry & 1 else start, None if end_mask >> entry & 1 else stop
            if (bounds := _bounds(b, x, axis, first, last, step)) != (0, TO_THE_END) or step != 1:
                slices.append((*bounds, axis, step))
            axis += 1
    if slices:
        x = b.Slice(x, *map(list, zip(*slices, strict=True)))
    for axis, index in reversed(picks):
        x = b.Gather(x, b.const(index), axis=axis)
    return b.Unsqueeze(x, new_axes) if new_axes else x


def _may_be_negative(size: Int) -> bool:
    return size.symbol is None if isinstance(size, Size) else size < 0


@rule("Slice")
def slice_(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    def end_of(start: Int, length: Int) -> Int:
        if isinstance(length, Size) and _may_be_negative(length):  # -1 takes the rest
            return b.size(b.Where(b.Less(length.vector, 0), TO_THE_END, b.const([start + length])))
        return TO_THE_END if length == -1 else start + length

    starts, lengths = sizes(b, begin), sizes(b, size)
    axes = [axis for axis in range(len(starts)) if starts[axis] != 0 or lengths[axis] not in (-1, b.dim(x, axis))]
    if not axes:
        return x
    for axis in axes:  # ONNX would shorten a slice that does not fit
        start, length, text = starts[axis], lengths[axis], f"a slice that lies inside the tensor{here(b)}"
        require_not_negative(b, b.const([start, length + 1]), text)
        require_at_most(b, start + (b.max(length, 0) if _may_be_negative(length) else length), b.dim(x, axis), text)
    part = b.Slice(x, [starts[axis] for axis in axes], [end_of(starts[axis], lengths[axis]) for axis in axes], axes)
    return b.assume_shape(part, [None if length == -1 else length for length in lengths])


def split_into(b: Builder, x: Value, axis: int, lengths: Sequence[Int]) -> list[Value]:
    if len(lengths) == 1:
        return [x]
    parts, dims = b.node("Split", [x, list(lengths)], {"axis": axis}, len(lengths)), b.dims(x)
    return [b.assume_shape(part, [*dims[:axis], n, *dims[axis + 1 :]]) for part, n in zip(parts, lengths, strict=True)]


@rule("Split")
def split(b: Builder, axis: Value | int, x: Value, *, num_split: int) -> list[Value]:
    along = axis_of(b, x, axis)
    return split_into(b, x, along, [b.dim(x, along) // num_split] * bounded(num_split, "results"))


@rule("SplitV")
def split_by_sizes(b: Builder, x: Value, lengths: Value, axis: Value, *, num_split: int) -> list[Value]:
    along, lengths = axis_of(b, x, axis), int64(b, lengths)
    given = sizes(b, lengths)
    if any(isinstance(length, Size) and length.symbol is None for length in given):
        rest = b.Sub(b.const(b.dim(x, along) - 1), b.ReduceSum(lengths))
        given = sizes(b, b.Where(b.Less(lengths, 0), rest, lengths))
    elif -1 in given:
        given[given.index(-1)] = b.dim(x, along) - 1 - sum(given)
    return split_into(b, x, along, given[:num_split])


@rule("Unpack")
def unpack(b: Builder, x: Value, *, num: int, axis: int = 0) -> list[Value]:
    require_size(b, b.dim(x, axis_of(b, x, axis)), num, f"{num} items to unstack{here(b)}")
    return [b.Gather(x, index, axis=axis_of(b, x, axis)) for index in range(bounded(num, "results"))]


@rule("Gather", "GatherV2", "ResourceGather")
def gather(b: Builder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    batch = batch_dims + b.rank(indices) if batch_dims < 0 else batch_dims
    along = batch if axis is None else axis_of(b, x, axis)
    indices = indices if b.dtype(indices).bitwidth >= 32 else int64(b, indices)
    if (plain := _before_wrapping(indices, b.dims(x)[along])) is not None:
        indices = plain
    else:
        require_indices(b, indices)
    if not batch:
        return b.Gather(x, indices, axis=along)
    y = b.GatherND(move_axis(b, x, along, batch), trailing(b, int64(b, indices), 1), batch_dims=batch)
    # GatherND puts the indices' own axes right after the batch. Move them to where the gathered axis was.
    own, between = b.rank(indices), along - batch
    order = [*range(batch), *range(own, own + between), *range(batch, own), *range(own + between, b.rank(y))]
    return transposed(b, y, order)


def _before_wrapping(indices: Value, size: Dim) -> Value | None:
    """The `i` of `where(i < 0, i + size, i)`, which Keras 3 puts before each gather. ONNX's Gather does that itself."""
    choice = indices.producer()
    if not choice or not is_op(choice, "Where"):
        return None
    *parts, plain = choice.inputs
    for part, op_type, number in zip(parts, ("Less", "Add"), (0, size), strict=True):
        node = part.producer() if part else None
        if not node or not is_op(node, op_type) or node.inputs[0] is not plain:
            return None
        if dims_of(node.inputs[1]) != () or contents(node.inputs[1]) != (number,):
            return None
    return plain


@rule("GatherNd", "ResourceGatherNd")
def gather_nd(b: Builder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_checked_indices(bad_indices_policy)
    if b.dim(indices, -1) == 0:
        return b.Expand(x, [*b.shape(indices)[:-1], *b.shape(x)])
    require_indices(b, indices)
    return b.GatherND(x, int64(b, indices))


def require_indices(b: Builder, indices: Value) -> None:
    """TensorFlow rejects a negative index, which ONNX would count from the end."""
    require_not_negative(b, indices, f"no negative index{here(b)}")


def require_checked_indices(policy: str) -> None:
    if policy not in ("", "DEFAULT", "ERROR"):
        raise Refusal(f"ONNX has no bad_indices_policy {policy}")


@rule("ReverseV2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    return b.assume_shape(flipped(b, x, constants(b, axes, "axis")), b.dims(x))


@rule("Reverse")
def reverse_by_mask(b: Builder, x: Value, mask: Value) -> Value:
    return flipped(b, x, [axis for axis, chosen in enumerate(constants(b, mask, "dims")) if chosen])


@rule("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    require_not_negative(b, lengths, f"no negative length{here(b)}")
    leading = [axis_of(b, x, seq_dim), axis_of(b, x, batch_dim)]
    order = leading + [axis for axis in range(b.rank(x)) if axis not in leading]
    # For a length of 0, onnxruntime does not return the input unchanged. For a length of 1 it does.
    y = b.ReverseSequence(transposed(b, x, order), b.Max(int64(b, lengths), 1), time_axis=0, batch_axis=1)
    return transposed(b, y, [order.index(axis) for axis in range(len(order))])


@rule("Roll")
def roll(b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(sizes(b, shifts), constants(b, axes, "axis"), strict=True):
        dims, size = b.dims(x), b.dim(x, axis)
        cut = -shift % b.max(size, 1)
        if cut != 0:
            parts = b.Slice(x, [cut], [TO_THE_END], [axis]), b.Slice(x, [0], [cut], [axis])
            x = b.assume_shape(b.Concat(*parts, axis=axis), dims)
    return x
