"""Sums, products, extremes and truth over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.shapes.tracking import contents
from converter.ir.sizes import Int
from converter.ops import arithmetic
from converter.ops.arithmetic import is_float
from converter.ops.promotion import working_type

from .assertions import require_at_most, size_name
from .numeric import (
    Axes,
    as_bool,
    axes_of,
    by_parts,
    countable,
    flat,
    in_floats,
    reduce,
    type_before_cast,
)
from .scans import accumulated, cumprod, cumsum
from .table import rule


def _reduce_by_scan(b: Builder, scan: Callable[..., Value], neutral: int, x: Value, dim: Axes, keepdim: bool) -> Value:
    """Reduce by taking the last result of a scan. onnxruntime reduces integers in float64, which loses digits."""
    for axis in sorted(axes_of(b, x, dim), reverse=True):
        if not isinstance(size := b.dims(x)[axis], int) or size == 0:
            x = b.Pad(x, [int(index == axis) for index in range(2 * b.rank(x))], neutral)
        x = b.Gather(scan(b, x, axis), [-1] if keepdim else -1, axis=axis)
    return x


@rule("aten.sum")
@by_parts
def sum_(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None) -> Value:
    large = type_before_cast(b, x).bitwidth == 64
    x, dtype = accumulated(b, x, dtype)
    if large and dtype.is_integer():
        return b.cast(_reduce_by_scan(b, cumsum, 0, x, dim, keepdim), dtype)
    return b.cast(reduce(b, "ReduceSum", x, dim, keepdim), dtype)


@rule("aten.nansum")
def nansum(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None) -> Value:
    total: Value = sum_(b, b.Where(b.IsNaN(x), 0, x) if is_float(b, x) else x, dim, keepdim, dtype)
    return total


@rule("aten.sum_to_size")
def sum_to_size(b: Builder, x: Value, size: Sequence[Int]) -> Value:
    extra = b.rank(x) - len(size)
    axes = [axis for axis in range(b.rank(x)) if axis < extra or size[axis - extra] == 1]
    return b.Reshape(sum_(b, x, axes, True), list(size)) if axes else b.cast(*accumulated(b, x, None))


@rule("aten.prod")
def prod(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None) -> Value:
    x, dtype = accumulated(b, x, dtype)
    if dtype.is_integer() and contents(x) is None:  # keep ReduceProd for sizes: shape inference follows it
        return b.cast(_reduce_by_scan(b, cumprod, 1, x, dim, keepdim), dtype)
    return b.cast(reduce(b, "ReduceProd", x, dim, keepdim), dtype)


@rule("aten.mean")
@by_parts
def mean(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None) -> Value:
    return reduce(b, "ReduceMean", b.cast(x, dtype), dim, keepdim)


@rule("aten.nanmean")
def nanmean(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None) -> Value:
    dtype = dtype or b.dtype(x)
    present = sum_(b, b.Not(b.IsNaN(x)), dim, keepdim, working_type(dtype))
    return b.cast(b.Div(nansum(b, x, dim, keepdim, working_type(dtype)), present), dtype)


@rule("aten.count_nonzero")
def count_nonzero(b: Builder, x: Value, dim: Axes = None) -> Value:
    return reduce(b, "ReduceSum", b.cast(as_bool(b, x), DataType.INT64), dim)


@rule("aten.logsumexp", "aten.special_logsumexp")
@in_floats()
def logsumexp(b: Builder, x: Value, dim: Axes, keepdim: bool = False) -> Value:
    # ReduceLogSumExp mishandles infinities in onnxruntime.
    peak = reduce(b, "ReduceMax", x, dim, True)
    peak = b.Where(arithmetic.is_finite(b, peak), peak, 0)
    total = b.Add(b.Log(reduce(b, "ReduceSum", b.Exp(b.Sub(x, peak)), dim, True)), peak)
    axes = axes_of(b, x, dim)
    return b.Squeeze(total, axes) if axes and not keepdim else total


@rule("aten.any")
def any_(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _as_truth(b, _some(b, as_bool(b, x), dim, keepdim), x)


@rule("aten.all")
def all_(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _as_truth(b, b.Not(_some(b, b.Not(as_bool(b, x)), dim, keepdim)), x)


def _some(b: Builder, mask: Value, dim: Axes, keepdim: bool) -> Value:
    if isinstance(dim, Sequence) and not dim:  # for `any` and `all`, an empty list means no axes
        return mask
    return b.Greater(reduce(b, "ReduceMax", countable(b, mask), dim, keepdim), 0)


def _as_truth(b: Builder, truth: Value, x: Value) -> Value:
    return b.cast(truth, DataType.UINT8) if b.dtype(x) == DataType.UINT8 else truth


def _require_elements(b: Builder, x: Value, dim: Axes) -> None:
    """PyTorch has no largest or smallest of nothing. ONNX answers with an infinity."""
    for axis in axes_of(b, x, dim):
        require_at_most(b, 1, b.dim(x, axis), f"{size_name(b, x, axis)} > 0")


def _extreme(b: Builder, op_type: str, x: Value, dim: Axes, keepdim: bool) -> Value:
    _require_elements(b, x, dim)
    found = b.cast(reduce(b, op_type, countable(b, x), dim, keepdim), b.dtype(x))
    if not is_float(b, x):
        return found
    # onnxruntime may skip a NaN. The sum of absolute values is NaN exactly if there is one, even among infinities.
    return b.Where(b.IsNaN(reduce(b, "ReduceL1", x, dim, keepdim)), math.nan, found)


@rule("aten.amax", "aten.max.default")
def amax(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _extreme(b, "ReduceMax", x, dim, keepdim)


@rule("aten.amin", "aten.min.default")
def amin(b: Builder, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _extreme(b, "ReduceMin", x, dim, keepdim)


@rule("aten.aminmax")
def aminmax(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    return amin(b, x, dim, keepdim), amax(b, x, dim, keepdim)


def _position(b: Builder, op_type: str, x: Value, dim: int | None, keepdim: bool) -> Value:
    _require_elements(b, x, dim)
    if dim is None or b.rank(x) == 0:
        position = _position(b, op_type, flat(b, x), 0, False)
        return b.Reshape(position, [1] * b.rank(x)) if keepdim else position
    if not is_float(b, x):
        return b.node(op_type, [countable(b, x)], {"axis": dim, "keepdims": keepdim})[0]
    # In PyTorch the first NaN wins.
    first = b.ArgMax(countable(b, b.IsNaN(x)), axis=dim)
    position = b.Where(b.IsNaN(b.GatherElements(x, first, axis=dim)), first, b.node(op_type, [x], {"axis": dim})[0])
    return position if keepdim else b.Squeeze(position, [dim])


@rule("aten.argmax")
def argmax(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _position(b, "ArgMax", x, dim, keepdim)


@rule("aten.argmin")
def argmin(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _position(b, "ArgMin", x, dim, keepdim)


@rule("aten.max.dim")
def max_along(b: Builder, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return amax(b, x, dim, keepdim), argmax(b, x, dim, keepdim)


@rule("aten.min.dim")
def min_along(b: Builder, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return amin(b, x, dim, keepdim), argmin(b, x, dim, keepdim)


def _primitive(name: str, reduction: Callable[..., Value]) -> None:
    @rule(f"prims.{name}")
    def primitive(b: Builder, x: Value, dims: Sequence[int] | None, output_dtype: DataType | None = None) -> Value:
        return b.cast(x if dims is not None and not dims else reduction(b, x, dims), output_dtype or b.dtype(x))


_primitive("sum", sum_)
_primitive("prod", prod)
_primitive("amax", amax)
_primitive("amin", amin)
