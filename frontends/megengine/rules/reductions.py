"""Reductions, scans and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from .shapes import flip, one_size, sizes
from .table import choose, rule

ALL_AXES = 2**31 - 1
_OPERATORS = {
    "SUM": "ReduceSum", "SUM_SQR": "ReduceSumSquare", "PRODUCT": "ReduceProd", "MIN": "ReduceMin", "MAX": "ReduceMax",
    "MEAN": "ReduceMean",
}  # fmt: skip
_RESULT_TYPES = {"SAME": None, "HALF_THROUGHOUT": DataType.FLOAT16, "FLOAT": DataType.FLOAT, "HALF": DataType.FLOAT16}


def _widened(b: Builder, x: Value) -> Value:
    """ONNX has few operators for small integers."""
    return x if b.dtype(x).is_floating_point() else b.cast(x, DataType.INT32)


def reduce_axes(b: Builder, x: Value, mode: str, axes: Sequence[int] | None, *, keep: bool) -> Value:
    if axes is not None and not axes:
        return b.Mul(x, x) if mode == "SUM_SQR" else x
    op_type = choose(_OPERATORS, mode, "reduction")
    return b.cast(b.node(op_type, [_widened(b, x), axes and list(axes)], {"keepdims": int(keep)})[0], b.dtype(x))


@rule("Reduce")
def reduce(b: Builder, x: Value, shape: Value | None = None, *, mode: str, axis: int, result: str) -> Value:
    dtype = choose(_RESULT_TYPES, result, "result type")
    x = x if dtype is None else b.cast(x, DataType.FLOAT)
    if shape is None and axis != ALL_AXES:
        return b.cast(reduce_axes(b, x, mode, [axis], keep=True), dtype)
    target = [1] if shape is None else sizes(b, shape, x)
    if target == [1]:
        return b.cast(reduce_axes(b, x, mode, None, keep=False), dtype)
    padded = [*[1] * (b.rank(x) - len(target)), *target]
    axes = [at for at, (size, wanted) in enumerate(zip(b.shape(x), padded, strict=True)) if size != wanted]
    if any(padded[at] != 1 for at in axes):
        raise Refusal("it reduces to a shape that is not proven to fit its input", "fix the sizes with --input-shape")
    return b.cast(b.Reshape(reduce_axes(b, x, mode, axes, keep=True), target), dtype)


@rule("Argmax")
def argmax(b: Builder, x: Value, *, axis: int, keep: bool = True) -> Value:
    return b.cast(b.ArgMax(_widened(b, x), axis=axis, keepdims=int(keep)), DataType.INT32)


@rule("Argmin")
def argmin(b: Builder, x: Value, *, axis: int, keep: bool = True) -> Value:
    return b.cast(b.ArgMin(_widened(b, x), axis=axis, keepdims=int(keep)), DataType.INT32)


@rule("Cumsum")
def cumsum(b: Builder, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return b.cast(b.CumSum(_widened(b, x), axis, exclusive=int(exclusive), reverse=int(reverse)), b.dtype(x))


def _sorted_prefix(b: Builder, x: Value, count: Int, *, descending: bool) -> list[Value]:
    """The first `count` values and indices, sorted along the last axis.

    In descending order, MegEngine puts the last of equal values first.
    """
    source = _widened(b, flip(b, x, [-1]) if descending else x)
    values, indices = b.node("TopK", [source, [count]], {"axis": -1, "largest": int(descending)}, 2)
    indices = b.Sub(b.dim(x, -1) - 1, indices) if descending else indices
    return [b.cast(values, b.dtype(x)), b.cast(indices, DataType.INT32)]


@rule("Argsort")
def sort(b: Builder, x: Value, descending: bool = False) -> list[Value]:
    return _sorted_prefix(b, x, b.dim(x, -1), descending=descending)


@rule("TopK")
def top_k(b: Builder, x: Value, k: Any, *, mode: str) -> list[Value]:
    """A negative `k` selects the largest values. We sort the result even in modes that leave the order unspecified."""
    count = one_size(b, k)
    length = b.min(b.max(count, -count), b.dim(x, -1))
    if isinstance(count, int):
        results = _sorted_prefix(b, x, length, descending=count < 0)
    else:
        pairs = zip(
            _sorted_prefix(b, x, length, descending=True), _sorted_prefix(b, x, length, descending=False), strict=True
        )
        results = [b.Where(b.Less(count, 0), largest, smallest) for largest, smallest in pairs]
    return [b.Gather(part, -1, axis=-1) for part in results] if mode == "KTH_ONLY" else results
