"""Operators that give the same elements another shape or order of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ops.complex import Tensor, map_parts, real_part
from converter.ops.tensors import arange, checked_axis, transposed

from .assertions import located, require_at_most, size_name
from .table import rule


def axis_of(dim: int, rank: int) -> int:
    """The axis counted from the front. PyTorch lets a 0-d tensor be addressed as if it had one axis."""
    return 0 if rank == 0 and dim in (0, -1) else checked_axis(dim, rank)


def rank_of(b: Builder, x: Tensor) -> int:
    return b.rank(real_part(x))


def shape_of(b: Builder, x: Tensor) -> list[Int]:
    return b.shape(real_part(x))


def _symbols(shape: Sequence[Int]) -> list[Any]:
    return [size.symbol if isinstance(size, Size) else size for size in shape]


@rule("aten.alias", "aten.detach", "aten.data", "aten.lift_fresh", "aten.clone", "aten.contiguous", "aten.pin_memory")
@rule("python.same")
def same(b: Builder, self: Any) -> Any:
    return self


@rule("aten.requires_grad")
def set_requires_grad(b: Builder, self: Tensor, requires_grad: bool = True) -> Tensor:
    return self


@rule("aten.dropout", "aten.alpha_dropout", "aten.feature_dropout", "aten.feature_alpha_dropout")
def dropout(b: Builder, input: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        raise Refusal("it drops elements at random, as in training", "call eval(), and pass training=self.training")
    return input


@rule("aten.view", "aten.reshape", "aten._unsafe_view")
def reshape_to(b: Builder, self: Tensor, size: Sequence[Int]) -> Tensor:
    return map_parts(lambda x: reshape(b, x, size), self)


def reshape(b: Builder, x: Value, shape: Sequence[Int]) -> Value:
    """A Reshape. If 0 and -1 can express the dynamic sizes, the target is a constant and needs no shape nodes."""
    dims, wanted = b.dims(x), _symbols(shape)
    if wanted.count(-1) == 1 and None not in wanted and 0 not in wanted:
        rest = symbols.floor_divide(symbols.product(dims), symbols.product(size for size in wanted if size != -1))
        wanted = [rest if size == -1 and isinstance(rest, int) else size for size in wanted]
    if list(dims) == wanted:
        return x
    if 0 not in wanted:
        dynamic = [axis for axis, size in enumerate(wanted) if not isinstance(size, int)]
        if all(axis < len(dims) and wanted[axis] == dims[axis] for axis in dynamic):
            return b.Reshape(x, [0 if axis in dynamic else size for axis, size in enumerate(wanted)])
        if len(dynamic) == 1 and -1 not in wanted:
            return b.assume_shape(b.Reshape(x, [size if isinstance(size, int) else -1 for size in wanted]), wanted)
    target = [size if isinstance(size, int) else given for size, given in zip(wanted, shape, strict=True)]
    return b.Reshape(x, target, allowzero=1)


@rule("aten.view.dtype")
def view_dtype(b: Builder, self: Value, dtype: DataType) -> Value:
    if (
        not (dtype == self.dtype or (dtype.is_integer() and b.dtype(self).is_integer()))
        or dtype.itemsize != b.dtype(self).itemsize
    ):
        raise Refusal("ONNX cannot read a tensor's bits as another type")
    return b.cast(self, dtype)


@rule("aten.view_as", "aten.reshape_as")
def view_as(b: Builder, self: Tensor, other: Tensor) -> Tensor:
    return reshape_to(b, self, shape_of(b, other))


@rule("aten._reshape_alias")
def reshape_alias(b: Builder, self: Tensor, size: Sequence[Int], stride: Sequence[Int]) -> Tensor:
    return reshape_to(b, self, size)


@rule("aten.flatten", "aten.ravel")
def flatten(b: Builder, self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = shape_of(b, self)
    start, end = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    return reshape_to(b, self, [*shape[:start], math.prod(shape[start:end]), *shape[end:]])


@rule("aten.unflatten")
def unflatten(b: Builder, self: Tensor, dim: int, sizes: Sequence[Int]) -> Tensor:
    shape = shape_of(b, self)
    axis = axis_of(dim, len(shape))
    return reshape_to(b, self, [*shape[:axis], *sizes, *shape[axis + 1 :]])


@rule("aten.squeeze")
def squeeze(b: Builder, self: Tensor, dim: int | Sequence[int] | None = None, *, rank_matters: bool = True) -> Tensor:
    """An ONNX tensor's rank cannot depend on a size. So a dynamic axis is kept, and checked not to be 1."""
    dims = b.dims(real_part(self))
    named = range(len(dims)) if dim is None else [dim] if isinstance(dim, int) else dim
    for axis in named if dims and rank_matters else ():
        if isinstance(size := b.dim(real_part(self), axis), Size):
            b.require(b.Not(b.Equal(size.vector, 1)), located(b, f"{size_name(b, real_part(self), axis)} != 1"))
    axes = sorted(axis_of(axis, len(dims)) for axis in named if dims and dims[axis] == 1)
    return map_parts(lambda x: b.Squeeze(x, axes), self) if axes else self


@rule("aten.unsqueeze")
def unsqueeze(b: Builder, self: Tensor, dim: int) -> Tensor:
    return map_parts(lambda x: b.Unsqueeze(x, [axis_of(dim, b.rank(x) + 1)]), self)


@rule("aten.permute")
def permute(b: Builder, self: Tensor, dims: Sequence[int]) -> Tensor:
    return map_parts(lambda x: transposed(b, x, [axis_of(dim, len(dims)) for dim in dims]), self)


@rule("aten.transpose", "aten.swapdims", "aten.swapaxes", "aten.mT")
def transpose(b: Builder, self: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    order = list(range(rank_of(b, self)))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(b, self, order)


@rule("aten.t", "aten.numpy_T")
def reverse_axes(b: Builder, self: Tensor) -> Tensor:
    return permute(b, self, range(rank_of(b, self))[::-1])


@rule("aten.movedim", "aten.moveaxis")
def movedim(b: Builder, self: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    rank = rank_of(b, self)
    old, new = ([axis_of(dim, rank) for dim in ([x] if isinstance(x, int) else x)] for x in (source, destination))
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(rank) if axis not in old)
    return permute(b, self, [moved[axis] if axis in moved else next(others) for axis in range(rank)])


@rule("aten.expand", "aten.broadcast_to")
def expand_to(b: Builder, self: Tensor, size: Sequence[Int], *, implicit: bool = False) -> Tensor:
    return map_parts(lambda x: expand(b, x, size), self)


def expand(b: Builder, x: Value, shape: Sequence[Int]) -> Value:
    """`x` broadcast to a shape, in which -1 keeps a size."""
    dims = (1,) * (len(shape) - b.rank(x)) + b.dims(x)
    kept = [wanted in (-1, size) for wanted, size in zip(_symbols(shape), dims, strict=True)]
    if all(kept) and len(shape) == b.rank(x):
        return x
    expanded = b.Expand(x, [1 if keeps else size for keeps, size in zip(kept, shape, strict=True)])
    return b.assume_shape(expanded, [None if keeps else size for keeps, size in zip(kept, shape, strict=True)])


@rule("aten.expand_as")
def expand_as(b: Builder, self: Tensor, other: Tensor) -> Tensor:
    return expand_to(b, self, shape_of(b, other))


def broadcast_shape(b: Builder, *shapes: Sequence[Int]) -> list[Int]:
    result: list[Int] = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = list(dict.fromkeys(shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1)) or [1]
        size = next((size for size in sizes if isinstance(size, int)), sizes[0])
        for other in sizes[1:] if isinstance(size, Size) else ():
            size = b.size(b.Where(b.Equal(b.const([size]), 1), b.const([other]), b.const([size])))
        result.append(size)
    return result


@rule("aten.broadcast_tensors")
def broadcast_tensors(b: Builder, tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = broadcast_shape(b, *(shape_of(b, x) for x in tensors))
    return [expand_to(b, x, shape) for x in tensors]


@rule("aten.meshgrid")
def meshgrid(b: Builder, tensors: Sequence[Value], *, indexing: str = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [math.prod(b.shape(tensors[axis])) for axis in axes]
    lines = (reshape(b, x, [-1] + [1] * (len(axes) - 1 - axis)) for x, axis in zip(tensors, axes, strict=True))
    return [expand(b, line, shape) for line in lines]


@rule("aten.as_strided")
def as_strided(
    b: Builder, self: Tensor, size: Sequence[Int], stride: Sequence[Int], storage_offset: Int | None = None
) -> Tensor:
    """`self` must be the whole underlying storage, with its elements in memory order."""
    cells = b.const(0 if storage_offset is None else storage_offset)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        cells = b.Add(cells, b.Mul(arange(b, count, trailing=len(size) - 1 - axis), b.const(step)))
    return map_parts(lambda x: b.Gather(b.Reshape(x, [-1]), cells), self)


@rule("aten.unfold")
def unfold(b: Builder, self: Tensor, dimension: int, size: Int, step: Int) -> Tensor:
    rank = rank_of(b, self)
    if not rank:
        return expand_to(b, self, [size])
    axis = axis_of(dimension, rank)
    require_at_most(
        b, size, b.dim(real_part(self), axis), f"a window no longer than {size_name(b, real_part(self), axis)}"
    )
    count = (b.dim(real_part(self), axis) - size) // step + 1
    windows = b.Add(b.Mul(arange(b, count, trailing=1), b.const(step)), arange(b, size))
    return movedim(b, map_parts(lambda x: b.Gather(x, windows, axis=axis), self), axis + 1, -1)


@rule("aten.pixel_shuffle")
def pixel_shuffle(b: Builder, self: Value, upscale_factor: int) -> Value:
    *batch, channels, height, width = b.shape(self)
    if not b.dtype(self).is_floating_point():  # runtimes have DepthToSpace only for floats
        blocks = reshape(b, self, [-1, upscale_factor, upscale_factor, height, width])
        shape = [*batch, channels // upscale_factor**2, height * upscale_factor, width * upscale_factor]
        return reshape(b, b.Transpose(blocks, perm=[0, 3, 1, 4, 2]), shape)
    images = self if len(batch) == 1 else reshape(b, self, [math.prod(batch), channels, height, width])
    y = b.DepthToSpace(images, blocksize=upscale_factor, mode="CRD")
    return reshape(b, y, [*batch, *b.shape(y)[1:]])


@rule("aten.pixel_unshuffle")
def pixel_unshuffle(b: Builder, self: Value, downscale_factor: int) -> Value:
    # SpaceToDepth orders the channels the other way.
    *batch, channels, height, width = b.shape(self)
    rows, columns = height // downscale_factor, width // downscale_factor
    blocks = reshape(b, self, [-1, rows, downscale_factor, columns, downscale_factor])
    return reshape(
        b, b.Transpose(blocks, perm=[0, 2, 4, 1, 3]), [*batch, channels * downscale_factor**2, rows, columns]
    )


@rule("aten.channel_shuffle", "aten.native_channel_shuffle")
def channel_shuffle(b: Builder, self: Value, groups: int) -> Value:
    batch, channels, *spatial = b.shape(self)
    grouped = reshape(b, self, [batch, groups, channels // groups, *spatial])
    return reshape(b, b.Transpose(grouped, perm=[0, 2, 1, *range(3, len(spatial) + 3)]), b.shape(self))
