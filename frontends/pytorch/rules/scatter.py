"""Reading and writing at indices along one axis. Indices may repeat."""

from __future__ import annotations

import functools
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import Operand, working_type
from converter.ops.tensors import along, arange, filled

from .assertions import checked_indices
from .numeric import as_bool, by_parts, count, countable, extreme, flat, scaled
from .table import rule

_REDUCTIONS = {
    "sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min",
}  # fmt: skip


def _with_axis(b: Builder, x: Value) -> Value:
    return x if b.rank(x) else flat(b, x)


def _shaped_as(b: Builder, result: Value, x: Value) -> Value:
    return result if b.rank(result) == b.rank(x) else b.Reshape(result, b.shape(x))


@rule("aten.gather")
@by_parts
def gather(b: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    checked_indices(b, index)
    return _shaped_as(b, b.GatherElements(_with_axis(b, x), _with_axis(b, index), axis=dim), index)


@rule("aten.take")
@by_parts
def take(b: Builder, x: Value, index: Value) -> Value:
    return b.Gather(flat(b, x), index)


@rule("aten.take_along_dim")
@by_parts
def take_along_dim(b: Builder, x: Value, indices: Value, dim: int | None = None) -> Value:
    if dim is None:
        return b.Gather(flat(b, x), flat(b, checked_indices(b, indices)))
    others = [[1 if axis == dim % b.rank(x) else size for axis, size in enumerate(b.shape(y))] for y in (indices, x)]
    return b.GatherElements(b.Expand(x, others[0]), b.Expand(indices, others[1]), axis=dim)


def _updates(b: Builder, src: Any, index: Value, dtype: DataType) -> Value:
    """One update for each index. If the source is larger than the index, PyTorch ignores the rest."""
    src = b.const(src, dtype)
    if b.rank(src) == 0:
        return b.Expand(src, b.shape(index))
    return src if b.dims(src) == b.dims(index) else b.Slice(src, [0] * b.rank(src), b.shape(index))


def _reduce_into(b: Builder, x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool) -> Value:
    if reduce not in _REDUCTIONS:
        raise Refusal(f"there is no reduction '{reduce}'")
    reduction, dtype = _REDUCTIONS[reduce], b.dtype(x)
    if not include_self:
        neutral = {"add": 0, "mul": 1}.get(reduction, extreme(dtype, highest=reduction == "min"))
        x = b.ScatterElements(x, index, _updates(b, neutral, index, dtype), axis=dim)
    joined = b.ScatterElements(x, index, src, axis=dim, reduction=reduction)
    if reduce != "mean":
        return joined
    counts = filled(b, b.shape(x), int(include_self), DataType.INT64)
    counts = b.ScatterElements(counts, index, _updates(b, 1, index, DataType.INT64), axis=dim, reduction="add")
    counts = b.cast(b.Max(counts, 1), dtype)
    return b.Div(joined, counts) if dtype.is_floating_point() else arithmetic.floor_divide(b, joined, counts)


@rule("aten.scatter_reduce")
def scatter_reduce(
    b: Builder, x: Value, dim: int, index: Value, src: Any, reduce: str, include_self: bool = True
) -> Value:
    return reduce_at(b, x, dim, checked_indices(b, index), src, reduce, include_self)


def reduce_at(b: Builder, x: Value, dim: int, index: Value, src: Any, reduce: str, include_self: bool = True) -> Value:
    """`scatter_reduce`, with negative indices counted from the end."""
    wide, index = countable(b, b.cast(_with_axis(b, x), working_type(b.dtype(x)))), _with_axis(b, index)
    joined = _reduce_into(b, wide, dim, index, _updates(b, src, index, b.dtype(wide)), reduce, include_self)
    return b.cast(_shaped_as(b, joined, x), b.dtype(x))


@rule("aten.scatter")
def scatter(b: Builder, x: Value, dim: int, index: Value, src: Any, reduce: str | None = None) -> Value:
    return _write_at(b, x, dim, checked_indices(b, index), src, reduce)


def _write_at(b: Builder, x: Value, dim: int, index: Value, src: Any, reduce: str | None = None) -> Value:
    if reduce is not None:
        return reduce_at(b, x, dim, index, src, reduce)
    index = _with_axis(b, index)
    return _shaped_as(b, b.ScatterElements(_with_axis(b, x), index, _updates(b, src, index, b.dtype(x)), axis=dim), x)


@rule("aten.scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter_reduce(b, x, dim, index, src, "sum")


def for_slices(b: Builder, x: Value, dim: int, index: Value) -> Value:
    """Expand an index that selects whole slices into one that selects each of their elements."""
    index, shape = flat(b, index), b.shape(_with_axis(b, x))
    shape[dim] = b.dim(index, 0)
    return b.Expand(along(b, index, dim, len(shape)), shape)


@rule("aten.index_reduce")
def index_reduce(
    b: Builder, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    return reduce_at(b, x, dim, for_slices(b, x, dim, checked_indices(b, index)), source, reduce, include_self)


@rule("aten.index_add")
def index_add(b: Builder, x: Value, dim: int, index: Value, source: Value, alpha: Any = 1) -> Value:
    return index_reduce(b, x, dim, index, scaled(b, countable(b, source), alpha), "sum")


@rule("aten.index_fill")
def index_fill(b: Builder, x: Value, dim: int, index: Value, value: Any) -> Value:
    return _write_at(b, x, dim, for_slices(b, x, dim, index), value)


@rule("aten.index_copy")
def index_copy(b: Builder, x: Value, dim: int, index: Value, source: Any) -> Value:
    return index_fill(b, x, dim, checked_indices(b, index), source)


@rule("aten.put")
def put(b: Builder, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    written = _write_at(b, flat(b, x), 0, flat(b, index), flat(b, source), "add" if accumulate else None)
    return _shaped_as(b, written, x)


@rule("aten.masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    mask = b.Expand(as_bool(b, mask), b.shape(x))
    taken = b.CumSum(b.cast(flat(b, mask), DataType.INT64), 0)
    # The zero is read before the first true position.
    supply = b.Concat(filled(b, [1], 0, b.dtype(x)), flat(b, source), axis=0)
    return b.Where(mask, b.Reshape(b.Gather(supply, taken), b.shape(mask)), x)


@rule("aten.diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    cells = b.Reshape(arange(b, count(b, x)), b.shape(x))
    return put(b, x, rule.apply("aten.diagonal", b, [cells, offset, dim1, dim2], {}), b.cast(src, b.dtype(x)))


@rule("aten.fill_diagonal")
def fill_diagonal(b: Builder, x: Value, fill_value: Operand, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again one row below where it ends."""
    rank = b.rank(x)
    rows, *others = (arange(b, b.dim(x, axis), trailing=rank - 1 - axis) for axis in range(rank))
    if wrap and rank == 2:
        rows = b.Mod(rows, b.const(b.dim(x, 1) + 1))
    on_diagonal = functools.reduce(b.And, [b.Equal(rows, other) for other in others])
    return b.Where(on_diagonal, b.const(fill_value, b.dtype(x)), x)
