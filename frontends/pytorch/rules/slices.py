"""Taking a part of a tensor along one axis, and putting one back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ops.complex import Tensor, map_parts, real_part, zip_parts
from converter.ops.tensors import TO_THE_END

from .assertions import located, require_at_most, size_name
from .numeric import positions
from .table import rule
from .views import axis_of, expand, rank_of, squeeze, unsqueeze

_MOST_PARTS = 100_000


def take_range(b: Builder, x: Value, axis: int, start: Int | None, end: Int | None, step: Int = 1) -> Value:
    start, end, size = 0 if start is None else start, TO_THE_END if end is None else end, b.dims(x)[axis]
    limit = size if isinstance(size, int) else TO_THE_END
    if end == b.dim(x, axis) or (isinstance(end, int) and end >= limit):
        end = TO_THE_END
    if start == 0 and end == TO_THE_END and step == 1:
        return x
    return b.Slice(x, [start], [end], [axis_of(axis, b.rank(x))], None if step == 1 else [step])


@rule("aten.slice")
def slice_(
    b: Builder, self: Tensor, dim: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> Tensor:
    return map_parts(lambda x: take_range(b, x, dim, start, end, step), self)


@rule("aten.select")
def select(b: Builder, self: Tensor, dim: int, index: Int) -> Tensor:
    return map_parts(lambda x: b.Gather(x, b.const(index), axis=axis_of(dim, b.rank(x))), self)


def _from_start(b: Builder, index: Int, size: Int) -> Int:
    if isinstance(index, int):
        return size + index if index < 0 else index
    return index if index.symbol else b.size(b.Where(b.Less(index.vector, 0), b.const([index + size]), index.vector))


@rule("aten.narrow")
def narrow(b: Builder, self: Tensor, dim: int, start: Int | Value, length: Int) -> Tensor:
    first = _from_start(b, b.size(start) if isinstance(start, Value) else start, b.dim(real_part(self), dim))
    _require_inside(b, real_part(self), dim, first, length)
    return slice_(b, self, dim, first, first + length)


def _require_inside(b: Builder, x: Value, axis: int, first: Int, length: Int) -> None:
    """PyTorch rejects such a range if it leaves the axis. A Slice would shorten it."""
    for smaller, larger in ((0, first), (0, length), (first + length, b.dim(x, axis))):
        require_at_most(b, smaller, larger, f"positions within {size_name(b, x, axis)}")


@rule("aten.slice_scatter")
def slice_scatter(
    b: Builder, self: Tensor, src: Tensor, dim: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> Tensor:
    axis = axis_of(dim, rank_of(b, self))

    def put(x: Value, part: Value) -> Value:
        part = b.cast(part, x.dtype)
        if step != 1:
            cells = take_range(b, positions(b, x, axis), 0, start, end, step)
            return b.ScatterElements(x, expand(b, cells, b.shape(part)), part, axis=axis)
        pieces = [part] if start is None or start == 0 else [take_range(b, x, axis, 0, start), part]
        if end is not None and end != TO_THE_END:
            in_order = isinstance(end, int) and (len(pieces) == 1 or (isinstance(start, int) and 0 <= start <= end))
            pieces.append(take_range(b, x, axis, end if in_order else sum(b.dim(p, axis) for p in pieces), None))
        pieces = [piece for piece in pieces if b.dims(piece)[axis] != 0] or [part]
        return b.assume_shape(b.Concat(*pieces, axis=axis), b.dims(x)) if len(pieces) > 1 else pieces[0]

    return zip_parts(b, put, self, src)


@rule("aten.select_scatter")
def select_scatter(b: Builder, self: Tensor, src: Tensor, dim: int, index: Int) -> Tensor:
    axis = axis_of(dim, rank_of(b, self))
    start = _from_start(b, index, b.dim(real_part(self), axis))
    _require_inside(b, real_part(self), axis, start, 1)
    return slice_scatter(b, self, unsqueeze(b, src, axis), axis, start, None if index == -1 else start + 1)


@rule("aten.split_with_sizes", "aten.unsafe_split_with_sizes", "aten.split.sizes")
def split_with_sizes(b: Builder, self: Tensor, split_sizes: Sequence[Int], dim: int = 0) -> Sequence[Tensor]:
    if len(split_sizes) == 1:
        return [self]
    axis = axis_of(dim, rank_of(b, self))
    if isinstance(self, Value) and all(isinstance(size, int) and size for size in split_sizes):
        return b.node("Split", [self, list(split_sizes)], {"axis": axis}, len(split_sizes))
    bounds = itertools.pairwise([0, *itertools.accumulate(split_sizes)])
    return [slice_(b, self, axis, start, end) for start, end in bounds]


def _count(parts: Int) -> int:
    if not isinstance(parts, int):
        raise Refusal("the number of its parts depends on a dynamic size", "fix that size with --input-shape")
    if parts > _MOST_PARTS:
        raise Refusal(f"it splits a tensor into {parts:,} parts, and the limit is {_MOST_PARTS:,}")
    return parts


@rule("aten.split", "aten.unsafe_split")
def split(b: Builder, self: Tensor, split_size: Int | list[Int], dim: int = 0) -> Sequence[Tensor]:
    if isinstance(split_size, list):
        return split_with_sizes(b, self, split_size, dim)
    size = b.dim(real_part(self), dim)
    whole = [split_size] * (max(_count((size + split_size - 1) // split_size), 1) - 1)
    return split_with_sizes(b, self, [*whole, size - sum(whole)], dim)


@rule("aten.chunk", "aten.unsafe_chunk")
def chunk(b: Builder, self: Tensor, chunks: int, dim: int = 0, *, parts: int | None = None) -> Sequence[Tensor]:
    """PyTorch gives fewer parts than `chunks` if the last would be empty. `parts` is how many the graph expects."""
    size = b.dim(real_part(self), dim)
    each = (size + (chunks - 1)) // chunks
    if isinstance(size, int) and size:
        return split(b, self, each, dim)
    parts = _count(parts or chunks)
    if isinstance(size, Size) and (parts != chunks or not _is_multiple(size, chunks)):
        # An empty axis gives `chunks` parts.
        found = b.Where(b.Equal(size.vector, 0), chunks, b.const([(size + each - 1) // b.max(each, 1)]))
        b.require(
            b.Equal(found, parts), located(b, f"{size_name(b, real_part(self), dim)} that splits into {parts} chunks")
        )
    return [slice_(b, self, dim, each * number, each * (number + 1)) for number in range(parts)]


def _is_multiple(size: Size, factor: int) -> bool:
    whole = size.symbol
    return whole is not None and symbols.multiply(symbols.floor_divide(whole, factor), factor) == whole


@rule("aten.tensor_split")
def tensor_split(b: Builder, self: Tensor, cuts: Int | Sequence[Int] | Value, dim: int = 0) -> list[Tensor]:
    """`cuts` lists the positions to cut at, or is the number of parts. The first parts then take the remainder."""
    if isinstance(cuts, Value):
        cuts = [b.size(b.Gather(cuts, at)) for at in range(_count(b.dim(cuts, 0)))] if b.rank(cuts) else b.size(cuts)
    if not isinstance(cuts, Sequence):
        size, parts = b.dim(real_part(self), dim), _count(cuts)
        cuts = [size // parts * number + b.min(size % parts, number) for number in range(1, parts)]
    return [slice_(b, self, dim, start, end) for start, end in itertools.pairwise([0, *cuts, TO_THE_END])]


@rule("aten.unbind")
def unbind(b: Builder, self: Tensor, dim: int = 0) -> list[Tensor]:
    count = _count(b.dim(real_part(self), dim))
    return [squeeze(b, part, dim) for part in split_with_sizes(b, self, [1] * count, dim)] if count else []
