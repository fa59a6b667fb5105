"""Inverses, determinants and matrix norms. ONNX has no factorisation, so the graph eliminates a column at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.layout import move_axis
from converter.ops.tensors import arange, filled
from frontends.pytorch.rules.assertions import check_status
from frontends.pytorch.rules.numeric import Axes, axes_of, part
from frontends.pytorch.rules.reductions import amax, amin
from frontends.pytorch.rules.statistics import vector_norm
from frontends.pytorch.rules.table import rule


class _Eliminated(NamedTuple):
    solution: Value
    sign: Value  # of the determinant
    logarithm: Value  # of its magnitude
    status: Value  # as in LAPACK: 0, or for a singular matrix the first column without a pivot, counted from 1


def _eliminate(b: Builder, matrix: Value, right: Value) -> _Eliminated:
    """Gauss-Jordan elimination with row pivoting, in float64."""
    size, last = b.dim(matrix, -1), b.rank(matrix) - 1
    rows = arange(b, size, trailing=1)

    def clear_column(k: Value, work: Value, sign: Value, logarithm: Value, pivots: Value) -> list[Any]:
        at, here = b.Unsqueeze(k, [0]), b.Equal(rows, k)
        best = b.ArgMax(b.Where(b.Less(rows, k), -1, b.Abs(b.Gather(work, at, axis=last))), axis=last - 1)
        order = b.Where(here, best, b.Where(b.Equal(rows, best), k, rows))
        swapped = b.GatherElements(work, b.Expand(order, b.shape(work)), axis=last - 1)
        row = b.Gather(swapped, at, axis=last - 1)
        pivot = b.Gather(row, at, axis=last)
        row = b.Div(row, b.Where(b.Equal(pivot, 0), 1, pivot))
        cleared = b.Where(here, row, b.Sub(swapped, b.Mul(b.Gather(swapped, at, axis=last), row)))
        sign = b.Mul(b.Where(b.Equal(best, k), sign, b.Neg(sign)), b.Sign(pivot))
        logarithm, pivots = b.Add(logarithm, b.Log(b.Abs(pivot))), b.Add(pivots, b.Abs(sign))
        return [True, b.assume_shape(cleared, b.dims(work)), sign, logarithm, pivots]

    batch = b.shape(matrix)[:-2]
    work = b.Concat(b.cast(matrix, DataType.DOUBLE), b.Expand(b.cast(right, DataType.DOUBLE), [*batch, 1, 1]), axis=-1)
    start = [filled(b, [*batch, 1, 1], value, DataType.DOUBLE) for value in (1, 0, 0)]
    work, sign, logarithm, pivots = b.loop(size, None, [work, *start], clear_column)
    status = b.cast(b.Where(b.Equal(sign, 0), b.Add(pivots, 1), 0), DataType.INT32)
    solution = b.Where(b.Equal(sign, 0), math.nan, part(b, work, last, size))
    solution = b.assume_shape(solution, [*batch, size, b.dim(right, -1)])
    return _Eliminated(solution, *(b.Squeeze(y, [-2, -1]) for y in (sign, logarithm, status)))


def _identity(b: Builder, x: Value) -> Value:
    index = arange(b, b.dim(x, -1))
    return b.cast(b.Equal(b.Unsqueeze(index, [1]), index), b.dtype(x))


@rule("aten.linalg_inv", "aten.inverse")
def inverse(b: Builder, x: Value) -> Value:
    return inverse_with_status(b, x, check_errors=True)[0]


@rule("aten.linalg_inv_ex")
def inverse_with_status(b: Builder, x: Value, check_errors: bool = False) -> tuple[Value, Value]:
    found = _eliminate(b, x, _identity(b, x))
    if check_errors:
        check_status(b, found.status)
    return b.cast(found.solution, b.dtype(x)), found.status


@rule("aten.linalg_solve")
def solve(b: Builder, matrix: Value, right: Value, left: bool = True) -> Value:
    if b.rank(right) == 1 or b.dims(right) == b.dims(matrix)[:-1]:
        return b.Squeeze(_solve(b, matrix, b.Unsqueeze(right, [-1]), left), [-1])
    return _solve(b, matrix, right, left)


def _solve(b: Builder, matrix: Value, right: Value, left: bool) -> Value:
    if not left:
        return move_axis(b, _solve(b, move_axis(b, matrix, -1, -2), move_axis(b, right, -1, -2), True), -1, -2)
    matrix = b.Expand(matrix, [*b.shape(right)[:-2], 1, 1])
    found = _eliminate(b, matrix, right)
    check_status(b, found.status)
    return b.cast(found.solution, b.dtype(matrix))


@rule("aten.linalg_solve_triangular")
def solve_triangular(
    b: Builder, matrix: Value, right: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    triangle = b.Trilu(matrix, int(unitriangular) * (1 if upper else -1), upper=upper)
    return _solve(b, b.Add(triangle, _identity(b, matrix)) if unitriangular else triangle, right, left)


def _signed_logarithm(b: Builder, x: Value) -> tuple[Value, Value]:
    return _eliminate(b, x, filled(b, [b.dim(x, -1), 1], 0, b.dtype(x)))[1:3]


@rule("aten.linalg_slogdet", "aten.slogdet")
def slogdet(b: Builder, x: Value) -> list[Value]:
    return [b.cast(result, b.dtype(x)) for result in _signed_logarithm(b, x)]


@rule("aten.logdet")
def logdet(b: Builder, x: Value) -> Value:
    sign, logarithm = slogdet(b, x)
    return b.Where(b.Less(sign, 0), math.nan, logarithm)


@rule("aten.linalg_det", "aten.det")
def det(b: Builder, x: Value) -> Value:
    if b.dtype(x) != DataType.DOUBLE:
        return b.Det(x)
    sign, logarithm = _signed_logarithm(b, x)  # onnxruntime has no float64 Det
    return b.Mul(sign, b.Exp(logarithm))


@rule("aten.linalg_matrix_power", "aten.matrix_power")
def matrix_power(b: Builder, x: Value, n: int) -> Value:
    if n <= 0:
        return matrix_power(b, inverse(b, x), -n) if n else b.Expand(_identity(b, x), b.shape(x))
    if n == 1:
        return x
    even = matrix_power(b, b.MatMul(x, x), n // 2)
    return b.MatMul(even, x) if n % 2 else even


@rule("aten.linalg_matrix_norm")
def matrix_norm(
    b: Builder,
    x: Value,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> Value:
    if ord == "fro":
        return vector_norm(b, x, 2, dim, keepdim, dtype)
    if isinstance(ord, str) or abs(ord) == 2:
        raise Refusal(f"the norm of order {ord} needs singular values, which ONNX cannot compute")
    sums = vector_norm(b, x, 1, dim[abs(ord) != 1], True, dtype)
    return (amax if ord > 0 else amin)(b, sums, dim, keepdim)


@rule("aten.linalg_norm")
def any_norm(
    b: Builder, x: Value, ord: Any = None, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None
) -> Value:
    if ord is not None and len(axes := axes_of(b, x, dim)) == 2:
        return matrix_norm(b, x, ord, axes, keepdim, dtype)
    return vector_norm(b, x, 2 if ord is None else ord, dim, keepdim, dtype)
