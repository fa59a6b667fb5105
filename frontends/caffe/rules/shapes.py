"""Layers that reshape, split and join tensors without changing their values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.indices import require_not_negative

from ..layer import Layer
from ..net import one_or_each
from ..settings import Natural, Positive, Shape
from .table import axis_of, require_images, require_same, rule


@rule("Split")
def split(b: Builder, layer: Layer, x: Value) -> list[Value]:
    return [x] * layer.tops


@rule("Reshape")
def reshape(b: Builder, _: Layer, x: Value, *, shape: Shape | None = None, axis: int = 0, num_axes: int = -1) -> Value:
    rank, sizes = b.rank(x), shape.dim if shape else []
    start = axis if axis >= 0 else rank + 1 + axis
    end = rank if num_axes == -1 else start + num_axes
    if not 0 <= start <= end <= rank:
        raise Refusal(f"'axis' {axis} and 'num_axes' {num_axes} do not fit a bottom of {rank} axes")
    if any(size < -1 or (size == 0 and start + index >= rank) for index, size in enumerate(sizes)):
        raise Refusal(f"a bottom of {rank} axes cannot take the shape {list(sizes)}")
    # In ONNX too, a 0 copies the size at its own position.
    return b.Reshape(x, [*[0] * start, *sizes, *b.shape(x)[end:]])


@rule("Flatten")
def flatten(b: Builder, _: Layer, x: Value, *, axis: int = 1, end_axis: int = -1) -> Value:
    start, end = axis_of(b, x, axis), axis_of(b, x, end_axis) + 1
    if start > end:
        raise Refusal(f"'end_axis' {end_axis} comes before 'axis' {axis}")
    if (start, end) == (1, b.rank(x)):
        return b.Flatten(x, axis=1)
    return b.Reshape(x, [*[0] * start, math.prod(b.shape(x)[start:end]), *b.shape(x)[end:]])


@rule("Concat")
def concat(
    b: Builder, _: Layer, first: Value, *others: Value, axis: int | None = None, concat_dim: Natural | None = None
) -> Value:
    along = axis_of(b, first, _either(axis, concat_dim, "concat_dim"))
    return b.Concat(first, *others, axis=along) if others else first


@rule("Slice")
def cut(
    b: Builder, layer: Layer, x: Value, *, axis: int | None = None, slice_dim: Natural | None = None,
    slice_point: Sequence[Positive] = (),
) -> list[Value]:  # fmt: skip
    along = axis_of(b, x, _either(axis, slice_dim, "slice_dim"))
    size = b.dim(x, along)
    if slice_point:
        lengths = [end - start for start, end in itertools.pairwise([0, *slice_point, size])]
    else:
        lengths = [size // layer.tops] * layer.tops
    fixed = [length for length in lengths if isinstance(length, int)]
    if len(lengths) != layer.tops or min(fixed, default=0) < 0 or (isinstance(size, int) and sum(fixed) != size):
        how = f"at {list(slice_point)}" if slice_point else "evenly"
        raise Refusal(f"an axis of size {b.dims(x)[along]} cannot be cut {how} into {layer.tops} tops")
    return b.node("Split", [x, lengths], {"axis": along}, layer.tops) if layer.tops > 1 else [x]


def _either(axis: int | None, old: int | None, old_name: str) -> int:
    if axis is not None and old is not None:
        raise Refusal(f"it has both 'axis' and '{old_name}'", "keep one")
    return axis if axis is not None else old if old is not None else 1


@rule("Crop")
def crop(b: Builder, layer: Layer, x: Value, like: Value, *, axis: int = 2, offset: Sequence[Natural] = ()) -> Value:
    if b.rank(x) != b.rank(like):
        raise Refusal(f"its bottoms have {b.rank(x)} and {b.rank(like)} axes")
    axes = list(range(axis_of(b, x, axis), b.rank(x)))
    starts = one_or_each(offset or [0], len(axes), "offset")
    ends = [b.dim(like, index) + start for index, start in zip(axes, starts, strict=True)]
    for index, end in zip(axes, ends, strict=True):
        if isinstance(size := b.dims(x)[index], int) and isinstance(end, int) and end > size:
            raise Refusal(f"on axis {index} the crop ends at {end}, past the size of {size}")
        require_not_negative(b, b.const([b.dim(x, index) - end]), f"a crop that lies inside the blob at '{layer.name}'")
    return b.assume_shape(b.Slice(x, starts, ends, axes), [*b.dims(x)[: axes[0]], *b.dims(like)[axes[0] :]])


@rule("Tile")
def tile(b: Builder, _: Layer, x: Value, *, tiles: Positive, axis: int = 1) -> Value:
    along = axis_of(b, x, axis)
    return b.Tile(x, [tiles if index == along else 1 for index in range(b.rank(x))])


@rule("Permute")
def permute(b: Builder, _: Layer, x: Value, *, order: Sequence[Natural] = ()) -> Value:
    permutation = [*order, *(axis for axis in range(b.rank(x)) if axis not in order)]
    if len(permutation) != b.rank(x):
        raise Refusal(f"{list(order)} is not a permutation of {b.rank(x)} axes")
    return b.Transpose(x, perm=permutation)


@rule("ShuffleChannel")
def shuffle_channels(b: Builder, _: Layer, x: Value, *, group: Positive = 1) -> Value:
    require_images(b, x)
    batch, channels, height, width = b.shape(x)
    grouped = b.Reshape(x, [batch, group, channels // group, height, width])
    return b.Reshape(b.Transpose(grouped, perm=[0, 2, 1, 3, 4]), b.shape(x))


@rule("BatchReindex")
def reindex(b: Builder, layer: Layer, x: Value, order: Value) -> Value:
    if b.rank(order) != 1:
        raise Refusal(f"its second bottom must have one axis, and has {b.rank(order)}")
    b.require(b.Not(b.Less(order, 0)), f"no negative index at '{layer.name}'")
    return b.Gather(x, b.cast(order, ir.DataType.INT64), axis=0)


@rule("Filter")
def keep_selected(b: Builder, _: Layer, first: Value, *others: Value) -> list[Value]:
    *bottoms, selector = first, *others
    for x in bottoms:
        require_same(b.dims(selector), [b.dims(x)[0], *[1] * (b.rank(selector) - 1)])
    kept = b.Reshape(b.NonZero(b.Reshape(selector, [-1])), [-1])
    return [b.Gather(x, kept, axis=0) for x in bottoms]
