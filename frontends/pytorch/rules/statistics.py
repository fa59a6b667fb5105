"""Variance and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.complex import Complex, Tensor
from converter.ops.layout import move_axis
from converter.ops.tensors import arange

from .elementwise import absolute, sub
from .numeric import Axes, count, flat, in_floats, reduce
from .reductions import amax, amin, mean
from .table import rule


@in_floats()
def _variance(b: Builder, x: Value, dim: Axes, correction: float, keepdim: bool, root: bool) -> Value:
    centred = b.Sub(x, mean(b, x, dim, True))
    squares = b.Mul(centred, centred)
    if correction == 0:
        variance = mean(b, squares, dim, keepdim)
    else:
        freedom = b.Max(b.Sub(b.const(count(b, x, dim), b.dtype(x)), correction), 0)
        variance = b.Div(reduce(b, "ReduceSum", squares, dim, keepdim), freedom)
    return b.Sqrt(variance) if root else variance


def _spread(name: str, *, root: bool, with_mean: bool) -> None:
    @rule(f"aten.{name}.correction")
    def corrected(
        b: Builder, x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False
    ) -> Any:
        spread = _variance(b, x, dim, 1 if correction is None else correction, keepdim, root)
        return (spread, mean(b, x, dim, keepdim)) if with_mean else spread

    @rule(f"aten.{name}.dim")
    def over_axes(b: Builder, x: Value, dim: Axes, unbiased: bool = True, keepdim: bool = False) -> Any:
        return corrected(b, x, dim, int(unbiased), keepdim)

    @rule(f"aten.{name}.default")
    def over_all(b: Builder, x: Value, unbiased: bool = True) -> Any:
        return corrected(b, x, None, int(unbiased))


_spread("var", root=False, with_mean=False)
_spread("std", root=True, with_mean=False)
_spread("var_mean", root=False, with_mean=True)
_spread("std_mean", root=True, with_mean=True)


@rule("prims.var")
def primitive_variance(b: Builder, x: Value, dims: Sequence[int] | None, correction: float = 1) -> Value:
    return _variance(b, x, dims, correction, False, False)


@in_floats()
def _norm(b: Builder, x: Value, order: float, dim: Axes, keepdim: bool) -> Value:
    if order == 2 and b.rank(x):
        return reduce(b, "ReduceL2", x, dim, keepdim)
    if order == 0:
        return reduce(b, "ReduceSum", b.cast(b.Not(b.Equal(x, 0)), b.dtype(x)), dim, keepdim)
    if order == 1:
        return reduce(b, "ReduceSum", b.Abs(x), dim, keepdim)
    if math.isinf(order):
        return (amax if order > 0 else amin)(b, b.Abs(x), dim, keepdim)
    return b.Pow(reduce(b, "ReduceSum", b.Pow(b.Abs(x), order), dim, keepdim), 1 / order)


@rule("aten.linalg_vector_norm")
def vector_norm(
    b: Builder, x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None
) -> Value:
    return _norm(b, b.cast(absolute(b, x) if isinstance(x, Complex) else x, dtype), ord, dim, keepdim)


@rule("aten.norm")
def norm(
    b: Builder, x: Tensor, p: float | None = 2, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None
) -> Value:
    return vector_norm(b, x, 2 if p is None else p, dim, keepdim, dtype)


@rule("aten.frobenius_norm")
def frobenius_norm(b: Builder, x: Tensor, dim: Axes, keepdim: bool = False) -> Value:
    return vector_norm(b, x, 2, dim, keepdim)


@rule("aten.dist")
def dist(b: Builder, x: Value, other: Value, p: float = 2) -> Value:
    return vector_norm(b, sub(b, x, other), p)


@rule("aten.pairwise_distance")
def pairwise_distance(
    b: Builder, x1: Value, x2: Value, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return vector_norm(b, sub(b, sub(b, x1, x2), -eps), p, -1, keepdim)


@rule("aten.cosine_similarity")
@in_floats(2)
def cosine_similarity(b: Builder, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    def unit(x: Value, other: Value) -> Value:
        if b.rank(x) != b.rank(other) or (b.rank(x) and b.dims(x)[dim] != b.dims(other)[dim]):
            x = b.Expand(x, b.shape(other))
        return b.Div(x, b.Max(vector_norm(b, x, 2, dim, True), eps))

    return reduce(b, "ReduceSum", b.Mul(unit(x1, x2), unit(x2, x1)), dim)


def _distances(b: Builder, x1: Value, x2: Value, p: float) -> Value:
    return vector_norm(b, b.Sub(b.Unsqueeze(x1, [-2]), b.Unsqueeze(x2, [-3])), p, -1)


_ALWAYS_BY_PRODUCT, _NEVER_BY_PRODUCT = 1, 2
_FEW_POINTS = 25


@rule("aten.cdist", "aten._cdist_forward")
@in_floats(2)
def cdist(b: Builder, x1: Value, x2: Value, p: float = 2.0, compute_mode: int | None = None) -> Value:
    few = all(isinstance(rows := b.dims(x)[-2], int) and rows <= _FEW_POINTS for x in (x1, x2))
    if p != 2 or compute_mode == _NEVER_BY_PRODUCT or (few and compute_mode != _ALWAYS_BY_PRODUCT):
        return _distances(b, x1, x2, p)
    # A matrix product avoids a tensor of all differences. float64 keeps it precise for points that are close.
    left, right = b.cast(x1, DataType.DOUBLE), move_axis(b, b.cast(x2, DataType.DOUBLE), -1, -2)
    squares = b.Add(reduce(b, "ReduceSumSquare", left, -1, True), reduce(b, "ReduceSumSquare", right, -2, True))
    return b.Sqrt(b.Max(b.Sub(squares, b.Mul(b.MatMul(left, right), 2)), 0))


@rule("aten.pdist", "aten._pdist_forward")
def pdist(b: Builder, x: Value, p: float = 2.0) -> Value:
    rows = b.dim(x, 0)
    above = b.Less(arange(b, rows, trailing=1), arange(b, rows))
    pairs = b.Compress(flat(b, _distances(b, x, x, p)), flat(b, above), axis=0)
    return b.assume_shape(pairs, [rows * (rows - 1) // 2])
