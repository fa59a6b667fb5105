"""Operators that join, repeat or reorder elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.complex import Tensor, map_parts, real_part, zip_parts
from converter.ops.indices import require_not_negative
from converter.ops.promotion import promote
from converter.ops.tensors import arange, flipped

from .assertions import located
from .slices import take_range
from .table import rule
from .views import axis_of, expand, flatten, rank_of, reshape, unsqueeze


@rule("aten.cat", "aten.concat", "aten.concatenate")
def cat(b: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    def join(*parts: Value) -> Value:
        promoted = promote(b, *parts)
        # A tensor of shape [0] may be joined to any other.
        given = [x for x in promoted if b.dims(x) != (0,)] or promoted
        given = [x for x in given if b.dims(x)[dim] != 0] or given[:1]
        return b.Concat(*given, axis=axis_of(dim, b.rank(given[0]))) if len(given) > 1 else given[0]

    return zip_parts(b, join, *tensors)


@rule("aten.stack")
def stack(b: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat(b, [unsqueeze(b, x, dim) for x in tensors], dim)


@rule("aten.repeat", "aten.tile")
def repeat(b: Builder, self: Tensor, repeats: Sequence[Int]) -> Tensor:
    def tile(x: Value) -> Value:
        x = expand(b, x, [1] * (len(repeats) - b.rank(x)) + [-1] * b.rank(x))
        times = [*[1] * (b.rank(x) - len(repeats)), *repeats]
        return b.Tile(x, times) if any(count != 1 for count in times) else x

    return map_parts(tile, self)


@rule("aten.repeat_interleave.Tensor")
def repeated_positions(b: Builder, repeats: Value, *, output_size: Int | None = None) -> Value:
    # Each output position's source index is the number of runs that end at or before it.
    counts = b.cast(repeats, DataType.INT64)
    require_not_negative(b, counts, located(b, "repeats >= 0"))
    ends, total = b.CumSum(counts, b.const(0)), b.size(b.ReduceSum(counts))
    marks = b.ScatterElements(
        expand(b, b.const(0), [total + 1]), ends, expand(b, b.const(1), b.shape(ends)), reduction="add"
    )
    return b.cast(b.CumSum(take_range(b, marks, 0, 0, -1), b.const(0)), repeats.dtype)


@rule("aten.repeat_interleave")
def repeat_interleave(
    b: Builder, self: Tensor, repeats: Int | Value, dim: int | None = None, *, output_size: Int | None = None
) -> Tensor:
    self = flatten(b, self) if dim is None or not rank_of(b, self) else self
    axis, shape = axis_of(dim or 0, rank_of(b, self)), b.shape(real_part(self))
    if isinstance(repeats, Value):
        sources = repeated_positions(b, expand(b, repeats, [shape[axis]]))
        return map_parts(lambda x: b.Gather(x, sources, axis=axis), self)
    before, after = shape[:axis], shape[axis + 1 :]
    spread, joined = [*before, shape[axis], repeats, *after], [*before, shape[axis] * repeats, *after]
    return map_parts(lambda x: reshape(b, expand(b, b.Unsqueeze(x, [axis + 1]), spread), joined), self)


@rule("aten.diff")
def diff(
    b: Builder, self: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    x = real_part(cat(b, [part for part in (prepend, self, append) if part is not None], dim)) if n else self
    for _ in range(n):
        later, earlier = take_range(b, x, dim, 1, None), take_range(b, x, dim, 0, -1)
        x = b.assume_shape((b.Xor if x.dtype == DataType.BOOL else b.Sub)(later, earlier), b.dims(later))
    return x


@rule("aten.flip")
def flip(b: Builder, self: Tensor, dims: Sequence[int]) -> Tensor:
    rank = rank_of(b, self)
    if not rank or not dims:
        return self
    axes = [axis_of(dim, rank) for dim in dims]
    return map_parts(lambda x: b.assume_shape(flipped(b, x, axes), b.dims(x)), self)


@rule("aten.roll")
def roll(b: Builder, self: Tensor, shifts: Sequence[Int], dims: Sequence[int] = ()) -> Tensor:
    def rolled(x: Value) -> Value:
        y = x if dims and b.rank(x) else reshape(b, x, [math.prod(b.shape(x))])
        for shift, dim in zip(shifts, dims or [0], strict=True):
            if (cut := -shift % b.max(b.dim(y, dim), 1)) != 0:
                halves = take_range(b, y, dim, cut, None), take_range(b, y, dim, 0, cut)
                y = b.assume_shape(b.Concat(*halves, axis=axis_of(dim, b.rank(y))), b.dims(y))
        return reshape(b, y, b.shape(x))

    return map_parts(rolled, self)


@rule("aten.triu")
def triu(b: Builder, self: Tensor, diagonal: Int = 0) -> Tensor:
    return map_parts(lambda x: b.Trilu(x, b.const(diagonal), upper=1), self)


@rule("aten.tril")
def tril(b: Builder, self: Tensor, diagonal: Int = 0) -> Tensor:
    return map_parts(lambda x: b.Trilu(x, b.const(diagonal), upper=0), self)


@rule("aten.diagonal")
def take_diagonal(b: Builder, self: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    rank = rank_of(b, self)
    pair = [axis_of(dim1, rank), axis_of(dim2, rank)]
    order = [axis for axis in range(rank) if axis not in pair] + pair
    *batch, rows, columns = (b.dim(real_part(self), axis) for axis in order)
    row, column = max(-offset, 0), max(offset, 0)
    steps = arange(b, b.max(b.min(rows - row, columns - column), 0))
    cells = b.Add(b.Mul(steps, b.const(columns + 1)), b.const(columns * row + column))
    flat = [*batch, rows * columns]
    return map_parts(lambda x: b.Gather(reshape(b, b.Transpose(x, perm=order), flat), cells, axis=rank - 2), self)


@rule("aten.diag_embed")
def diag_embed(b: Builder, self: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    rank = rank_of(b, self) + 1
    size = b.dim(real_part(self), -1) + abs(offset)
    on_diagonal = b.Equal(b.Add(arange(b, size, trailing=1), offset), arange(b, size))
    places, batch = {axis_of(dim1, rank): rank - 2, axis_of(dim2, rank): rank - 1}, iter(range(rank))
    order = [places[axis] if axis in places else next(batch) for axis in range(rank)]
    pads = [0] * (rank - 2) + [max(offset, 0)] + [0] * (rank - 2) + [max(-offset, 0)]

    def embed(x: Value) -> Value:
        columns = b.Unsqueeze(b.Pad(x, pads) if offset else x, [-2])
        return b.Transpose(b.Where(on_diagonal, columns, 0), perm=order)

    return map_parts(embed, self)


@rule("aten.diag")
def diag(b: Builder, self: Tensor, diagonal: int = 0) -> Tensor:
    return diag_embed(b, self, diagonal) if rank_of(b, self) == 1 else take_diagonal(b, self, diagonal)
