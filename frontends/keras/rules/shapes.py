"""Operations that move, join, split or pick elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import TO_THE_END, filled

from ...tensorflow.rules import creation, shapes, slicing
from ..model import element_type, leaves
from ..table import rule
from .operands import Axes, alike, axes_of, each, reversed_along, table_size


def _integers(b: Builder, values: Any) -> Value:
    """A vector of sizes or positions, from a tensor or from a list that may hold tensors."""
    return b.const([values] if isinstance(values, int) else values, DataType.INT64)


@rule("ops.Reshape")
def reshape(b: Builder, x: Value, newshape: Any) -> Value:
    return b.Reshape(x, _integers(b, newshape))


@rule("tf.reshape")
def reshape_of_tensorflow(b: Builder, x: Value, shape: Any) -> Value:
    return reshape(b, x, shape)


@rule("ops.Ravel")
def ravel(b: Builder, x: Value) -> Value:
    return b.Reshape(x, [-1])


@rule("tf.shape", "tf.v1.shape")
def shape_of(b: Builder, x: Value, out_type: str | None = None) -> Value:
    return b.cast(b.Shape(x), element_type(out_type or "int32"))


@rule("ops.ExpandDims", "tf.expand_dims")
def expand_dims(b: Builder, x: Value, axis: int | Sequence[int]) -> Value:
    return b.Unsqueeze(x, each(axis, 1))


@rule("ops.Squeeze", "tf.squeeze", "tf.v1.squeeze")
def squeeze(b: Builder, x: Value, axis: Axes = None) -> Value:
    axes = [index for index, size in enumerate(b.shape(x)) if int(size) == 1] if axis is None else axes_of(b, x, axis)
    return b.Squeeze(x, axes) if axes else x


@rule("ops.Transpose")
def transpose(b: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    return b.Transpose(x, perm=[axis % b.rank(x) for axis in axes or reversed(range(b.rank(x)))])


@rule("tf.transpose", "tf.v1.transpose")
def transpose_of_tensorflow(b: Builder, x: Value, perm: Sequence[int] | None = None, conjugate: bool = False) -> Value:
    return transpose(b, x, perm)


@rule("ops.Swapaxes")
def swap_axes(b: Builder, x: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(b.rank(x)))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(b, x, axes)


@rule("ops.Moveaxis")
def move_axes(b: Builder, x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    moved = np.moveaxis(np.empty([0, *range(1, b.rank(x))]), source, destination)  # each axis's size is its number
    return transpose(b, x, moved.shape)


@rule("ops.Concatenate", "tf.concat")
def concatenate(b: Builder, parts: Sequence[Any], axis: int = 0) -> Value:
    return b.Concat(*alike(b, *parts), axis=axis)


@rule("ops.Stack", "tf.stack")
def stack(b: Builder, parts: Sequence[Any], axis: int = 0) -> Value:
    return b.Concat(*(b.Unsqueeze(part, [axis]) for part in alike(b, *parts)), axis=axis)


@rule("ops.Split")
def split(b: Builder, x: Value, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    if isinstance(indices_or_sections, int):
        return split_of_tensorflow(b, x, indices_or_sections, axis)
    return [
        b.Slice(x, [start], [end], [axis]) for start, end in itertools.pairwise([0, *indices_or_sections, TO_THE_END])
    ]


@rule("tf.split")
def split_of_tensorflow(
    b: Builder, x: Value, num_or_size_splits: int | Sequence[int], axis: int = 0, num: int | None = None
) -> list[Value]:
    if isinstance(num_or_size_splits, int):
        return slicing.split(b, axis, x, num_split=num_or_size_splits)
    lengths = _integers(b, num_or_size_splits)
    return slicing.split_by_sizes(b, x, lengths, b.const(axis), num_split=int(b.dim(lengths, 0)))


@rule("ops.Unstack", "tf.unstack")
def unstack(b: Builder, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    return slicing.unpack(b, x, num=int(b.dim(x, axis)) if num is None else num, axis=axis)


@rule("ops.Tile")
def tile(b: Builder, x: Value, repeats: Any) -> Value:
    counts = _integers(b, repeats)
    extra = int(b.dim(counts, 0)) - b.rank(x)
    x = b.Unsqueeze(x, list(range(extra))) if extra > 0 else x
    return b.Tile(x, [*[1] * -extra, counts])


@rule("tf.tile")
def tile_of_tensorflow(b: Builder, x: Value, multiples: Any) -> Value:
    return tile(b, x, multiples)


@rule("ops.Repeat", "tf.repeat")
def repeat(b: Builder, x: Value, repeats: Any, axis: int | None = None) -> Value:
    x, axis = (ravel(b, x), 0) if axis is None else (x, axis % b.rank(x))
    if isinstance(repeats, list | np.ndarray):
        counts = np.broadcast_to(repeats, table_size(b.dim(x, axis)))
        table_size(int(counts.sum()))
        return b.Gather(x, np.repeat(np.arange(len(counts)), counts), axis=axis)
    count = b.size(b.const(repeats))
    before, size, after = b.shape(x)[:axis], b.dim(x, axis), b.shape(x)[axis + 1 :]
    copies = b.Expand(b.Unsqueeze(x, [axis + 1]), [count, *[1] * len(after)])
    return b.Reshape(copies, [*before, size * count, *after])


@rule("ops.BroadcastTo", "tf.broadcast_to")
def broadcast_to(b: Builder, x: Any, shape: Any) -> Value:
    return shapes.broadcast_to(b, b.const(x), _integers(b, shape))


@rule("ops.FullLike")
def full_like(b: Builder, x: Value, fill_value: Any, dtype: str | None = None) -> Value:
    return filled(b, b.Shape(x), fill_value, element_type(dtype) if dtype else b.dtype(x))


@rule("ops.ZerosLike", "tf.zeros_like")
def zeros_like(b: Builder, x: Value, dtype: str | None = None) -> Value:
    return full_like(b, x, 0, dtype)


@rule("ops.OnesLike", "tf.ones_like")
def ones_like(b: Builder, x: Value, dtype: str | None = None) -> Value:
    return full_like(b, x, 1, dtype)


@rule("tf.zeros")
def zeros(b: Builder, shape: Any, dtype: str = "float32") -> Value:
    return filled(b, shape, 0, element_type(dtype))


@rule("tf.ones")
def ones(b: Builder, shape: Any, dtype: str = "float32") -> Value:
    return filled(b, shape, 1, element_type(dtype))


@rule("tf.fill")
def fill(b: Builder, shape: Any, value: Any) -> Value:
    return broadcast_to(b, alike(b, value)[0], shape)


@rule("tf.range")
def arange(b: Builder, start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Value:
    bounds = alike(b, 0, start, delta) if limit is None else alike(b, start, limit, delta)
    return creation.range_(b, *(b.cast(bound, element_type(dtype) if dtype else None) for bound in bounds))


@rule("ops.Flip", "tf.reverse")
def flip(b: Builder, x: Value, axis: Axes = None) -> Value:
    return reversed_along(b, x, axes_of(b, x, axis))


@rule("ops.Roll", "tf.roll")
def roll(b: Builder, x: Value, shift: int | Sequence[int], axis: Axes = None) -> Value:
    if axis is None:
        return b.Reshape(roll(b, ravel(b, x), shift, 0), b.shape(x))
    shifts, axes = (b.const(each.reshape(-1)) for each in np.broadcast_arrays(shift, axis))
    return slicing.roll(b, x, shifts, axes)


@rule("ops.Pad")
def pad(b: Builder, x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Value:
    return pad_of_tensorflow(b, x, np.broadcast_to(pad_width, (b.rank(x), 2)), mode, constant_values)


@rule("tf.pad", "tf.v1.pad")
def pad_of_tensorflow(b: Builder, x: Value, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Value:
    amounts = _integers(b, list(leaves(paddings)) if isinstance(paddings, list) else paddings)
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return shapes.mirror_pad(b, x, amounts, mode=mode.upper())
    if mode.upper() != "CONSTANT":
        raise Refusal(f"the mode '{mode}' is not supported")
    return shapes.pad(b, x, amounts, None if constant_values is None else b.const(constant_values, b.dtype(x)))


@rule("ops.Tril")
def lower_triangle(b: Builder, x: Value, k: int = 0) -> Value:
    return b.Trilu(x, k, upper=False)


@rule("ops.Triu")
def upper_triangle(b: Builder, x: Value, k: int = 0) -> Value:
    return b.Trilu(x, k, upper=True)


@rule("ops.Take")
def take(b: Builder, x: Any, indices: Any, axis: int | None = None) -> Value:
    x = b.const(x)
    return b.Gather(ravel(b, x) if axis is None else x, b.const(indices, DataType.INT64), axis=axis or 0)


@rule("tf.gather", "tf.v1.gather")
def gather(
    b: Builder, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0, validate_indices: None = None
) -> Value:
    along = None if axis is None else b.const(axis)
    return slicing.gather(b, b.const(x), b.const(indices), along, batch_dims=batch_dims)


@rule("tf.gather_nd", "tf.v1.gather_nd")
def gather_nd(b: Builder, x: Any, indices: Any, batch_dims: int = 0) -> Value:
    slicing.require_indices(b, indices := b.const(indices, DataType.INT64))
    return b.GatherND(b.const(x), indices, batch_dims=batch_dims)


@rule("ops.TakeAlongAxis")
def take_along_axis(b: Builder, x: Any, indices: Any, axis: int | None = None) -> Value:
    x, indices = b.const(x), b.const(indices, DataType.INT64)
    x, axis = (ravel(b, x), 0) if axis is None else (x, axis % b.rank(x))

    def spread(first: Value, other: Value) -> Value:
        return b.Expand(first, [1 if index == axis else size for index, size in enumerate(b.shape(other))])

    return b.GatherElements(spread(x, indices), spread(indices, x), axis=axis)


@rule("ops.Slice")
def window(b: Builder, x: Value, start_indices: Any, shape: Sequence[Any]) -> Value:
    return slicing.slice_(b, x, _integers(b, start_indices), _integers(b, shape))


@rule("tf.slice")
def slice_of_tensorflow(b: Builder, x: Value, begin: Any, size: Sequence[Any]) -> Value:
    return window(b, x, begin, size)


@rule("ops.GetItem", "tf.__operators__.getitem")
def get_item(b: Builder, x: Value, key: Any = None, slice_spec: Any = None, var: None = None) -> Value:
    """Python's indexing by integers, slices, `...` and `None`."""
    key = key if slice_spec is None else slice_spec
    items = key if isinstance(key, list) else [key]
    masks = dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0)
    bounds = []
    for position, item in enumerate(items):
        part = item if isinstance(item, slice) else slice(0 if item is None or item is ... else item, 0)
        if any(np.ndim(bound) or (isinstance(bound, Value) and b.rank(bound)) for bound in (part.start, part.stop)):
            raise Refusal("indexing by a list or a tensor is not supported", "use take() or gather()")
        is_index = not isinstance(item, slice | EllipsisType | None)
        for name, applies in zip(
            masks, (part.start is None, part.stop is None, item is ..., item is None, is_index), strict=True
        ):
            masks[name] |= applies << position
        bounds.append((part.start or 0, part.stop or 0, part.step or 1))
    begin, end, strides = (_integers(b, list(column)) for column in zip(*bounds, strict=True))
    return slicing.strided_slice(b, x, begin, end, strides, **masks)


@rule("ops.OneHot")
def one_hot(
    b: Builder, x: Value, num_classes: Int, axis: int = -1, dtype: str | None = None, sparse: bool = False
) -> Value:
    if sparse:
        raise Refusal("its result is sparse", "rebuild the model with sparse=False")
    return one_hot_of_tensorflow(b, x, num_classes, axis=axis, dtype=dtype)


@rule("tf.one_hot")
def one_hot_of_tensorflow(
    b: Builder,
    x: Value,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: str | None = None,
) -> Value:
    given = [value for value in (on_value, off_value) if value is not None]
    result_type = element_type(dtype) if dtype else b.dtype(alike(b, *given or [1.0])[0])
    on, off = b.const(1 if on_value is None else on_value, result_type), b.const(off_value or 0, result_type)
    return creation.one_hot(b, x, b.const(depth), on, off, axis=-1 if axis is None else axis)
