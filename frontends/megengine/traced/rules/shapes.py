"""Functions and methods that change a tensor's shape or type, or join and split tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from ...rules import shapes
from ...rules.quantization import converted
from ...rules.shapes import one_size, sizes
from ..reader import type_of
from .arithmetic import promoted
from .table import rule

rule("builtin.GetVarShape")(shapes.shape_of)


@rule("Tensor.__pos__", "Tensor.detach", "F.copy", "builtin.Copy", "builtin.Identity")
def identity(b: Builder, inp: Value, device: Any = None, comp_node: Any = None) -> Value:
    return inp


@rule("Tensor.astype", "builtin.TypeCvt")
def astype(b: Builder, x: Value, dtype: Any) -> Value:
    return converted(b, x, type_of(dtype))


@rule("Tensor.reshape")
def reshape_method(b: Builder, x: Value, *shape: Any) -> Value:
    return shapes.reshape_to(b, x, shape)


@rule("F.reshape")
def reshape(b: Builder, inp: Value, target_shape: Any) -> Value:
    return shapes.reshape_to(b, inp, target_shape)


@rule("F.flatten", "Tensor.flatten")
def flatten(b: Builder, inp: Value, start_axis: int = 0, end_axis: int = -1) -> Value:
    shape = b.shape(inp)
    return shapes.reshape(b, inp, [*shape[:start_axis], -1, *(shape[end_axis + 1 :] if end_axis != -1 else ())])


@rule("F.broadcast_to")
def broadcast_to(b: Builder, inp: Value, shape: Any) -> Value:
    if isinstance(shape, list | tuple):  # `None` keeps a size
        shape = [b.dim(inp, axis) if size is None else size for axis, size in enumerate(shape, -len(shape))]
    return shapes.broadcast(b, inp, shape)


@rule("Tensor._broadcast")
def broadcast_method(b: Builder, x: Value, *shape: Any) -> Value:
    return shapes.broadcast(b, x, shape)


@rule("F.transpose")
def transpose(b: Builder, inp: Value, pattern: Sequence[int | str]) -> Value:
    """An "x" adds an axis."""
    return shapes.shuffle_axes(b, inp, pattern=[-1 if axis == "x" else int(axis) % b.rank(inp) for axis in pattern])


@rule("Tensor.transpose")
def transpose_method(b: Builder, x: Value, *axes: Any) -> Value:
    pattern = axes[0] if len(axes) == 1 and isinstance(axes[0], list | tuple) else axes
    return transpose(b, x, pattern or range(b.rank(x))[::-1])


@rule("F.swapaxes")
def swap_axes(b: Builder, inp: Value, axis1: int, axis2: int) -> Value:
    order = list(range(b.rank(inp)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return shapes.transpose(b, inp, order)


@rule("F.expand_dims")
def expand_dims(b: Builder, inp: Value, axis: int | Sequence[int]) -> Value:
    return b.Unsqueeze(inp, sizes(b, axis))


@rule("F.squeeze")
def squeeze(b: Builder, inp: Value, axis: int | Sequence[int] | None = None) -> Value:
    axes = sizes(b, axis) if axis is not None else [at for at, size in enumerate(b.shape(inp)) if int(size) == 1]
    return b.Squeeze(inp, axes) if axes else inp


@rule("F.concat")
def concat(b: Builder, inps: Sequence[Value], axis: int = 0, device: Any = None) -> Value:
    return b.Concat(*(x if b.rank(x) else b.Reshape(x, [1]) for x in promoted(b, *inps)), axis=axis)


@rule("F.stack")
def stack(b: Builder, inps: Sequence[Value], axis: int = 0, device: Any = None) -> Value:
    """If there are several inputs, MegEngine treats a scalar as a vector of length 1."""
    parts = [x if b.rank(x) or len(inps) == 1 else b.Reshape(x, [1]) for x in promoted(b, *inps)]
    return b.Concat(*(b.Unsqueeze(x, [axis]) for x in parts), axis=axis)


@rule("F.split")
def split(b: Builder, inp: Value, nsplits_or_sections: Any, axis: int = 0) -> list[Value]:
    """A list gives the split points. A number gives the count of parts; the first parts take any remainder."""
    total, given = b.dim(inp, axis), nsplits_or_sections
    lengths: list[Int]
    if isinstance(given, int):
        lengths = [(total + (given - 1 - part)) // given for part in range(min(given, 100_000))]
    else:
        lengths = [stop - start for start, stop in itertools.pairwise([0, *sizes(b, given, inp), total])]
    return shapes.split(b, inp, *lengths, axis=axis)


@rule("F.repeat")
def repeat(b: Builder, inp: Value, repeats: Any, axis: int | None = None) -> Value:
    x, axis = (b.Reshape(inp, [-1]), 0) if axis is None else (inp, axis % b.rank(inp))
    shape, times = b.shape(x), one_size(b, repeats)
    spread = b.Expand(b.Unsqueeze(x, [axis + 1]), [*shape[: axis + 1], times, *shape[axis + 1 :]])
    return b.Reshape(spread, [*shape[:axis], shape[axis] * times, *shape[axis + 1 :]])


@rule("F.tile")
def tile(b: Builder, inp: Value, reps: Any) -> Value:
    times = sizes(b, reps)
    added = list(range(len(times) - b.rank(inp)))
    return b.Tile(b.Unsqueeze(inp, added) if added else inp, times)


@rule("F.roll")
def roll(b: Builder, inp: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return b.Reshape(roll(b, b.Reshape(inp, [-1]), shift, 0), b.shape(inp))
    for amount, along in zip(sizes(b, shift), map(int, sizes(b, axis)), strict=True):
        size = b.dim(inp, along)
        cut = size - amount % size
        inp = b.Concat(b.Slice(inp, [cut], [size], [along]), b.Slice(inp, [0], [cut], [along]), axis=along)
    return inp


@rule("F.pad")
def pad(
    b: Builder, src: Value, pad_width: Sequence[Sequence[int]], mode: str = "constant", constant_value: float = 0.0
) -> Value:
    before, after = zip(*pad_width, strict=True)
    name = "REPLICATE" if mode.lower() == "edge" else mode.upper()
    return shapes.pad(b, src, before=before, after=after, fill=constant_value, mode=name)


@rule("F.pixel_shuffle")
def pixel_shuffle(b: Builder, inp: Value, upscale_factor: int) -> Value:
    *leading, channels, height, width = b.shape(inp)
    x = inp if len(leading) == 1 else b.Reshape(inp, [math.prod(leading), channels, height, width])
    y = b.DepthToSpace(x, blocksize=upscale_factor, mode="CRD")
    return y if x is inp else b.Reshape(y, [*leading, *b.shape(y)[1:]])
