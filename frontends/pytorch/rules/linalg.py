"""Solving linear systems; inverses, determinants, powers and norms of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import linalg
from converter.ops.tensors import transposed

from .assertions import check_status
from .factorisations import row_order, svdvals
from .numeric import Axes, axes_of, reduce
from .reductions import amax, amin
from .statistics import vector_norm
from .table import rule
from .views import reshape


@rule("aten.linalg_inv", "aten.inverse")
def inverse(b: Builder, x: Value) -> Value:
    return inverse_with_status(b, x, check_errors=True)[0]


@rule("aten.linalg_inv_ex")
def inverse_with_status(b: Builder, x: Value, check_errors: bool = False) -> tuple[Value, Value]:
    solution, status = linalg.inverse(b, x)
    if check_errors:
        check_status(b, status)
    return solution, status


@rule("aten.linalg_solve")
def solve(b: Builder, matrix: Value, right: Value, left: bool = True) -> Value:
    return solve_with_status(b, matrix, right, left, check_errors=True)[0]


@rule("aten.linalg_solve_ex")
def solve_with_status(
    b: Builder, matrix: Value, right: Value, left: bool = True, check_errors: bool = False
) -> tuple[Value, Value]:
    is_vector = b.rank(right) == 1 or b.dims(right) == b.dims(matrix)[:-1]
    right = b.Unsqueeze(right, [-1]) if is_vector else right
    turned = _turning(b, not left)
    solution, status = linalg.solve(b, turned(matrix), turned(right))
    if b.dims(status) != b.dims(matrix)[:-2]:  # PyTorch does not broadcast it
        status = linalg.lu(b, matrix).status
    if check_errors:
        check_status(b, status)
    return b.Squeeze(turned(solution), [-1]) if is_vector else turned(solution), status


@rule("aten._linalg_solve_ex")
def solve_with_factors(
    b: Builder, matrix: Value, right: Value, left: bool = True, check_errors: bool = False
) -> list[Value | None]:
    """The factors are needed only for gradients."""
    solution, status = solve_with_status(b, matrix, right, left, check_errors)
    return [solution, None, None, status]


def _turning(b: Builder, wanted: bool) -> Callable[[Value], Value]:
    """A function that transposes if wanted. `X @ A == B` is solved as `A.T @ X.T == B.T`."""
    return lambda x: linalg.transpose(b, x) if wanted else x


@rule("aten.linalg_solve_triangular")
def solve_triangular(
    b: Builder, matrix: Value, right: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    turned = _turning(b, not left)
    return turned(
        linalg.solve_triangular(b, turned(matrix), turned(right), upper=upper == left, unit_diagonal=unitriangular)
    )


@rule("aten.triangular_solve")
def triangular_solve(
    b: Builder, right: Value, matrix: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Value, Value]:
    turned = _turning(b, transpose)(matrix)
    solution = linalg.solve_triangular(b, turned, right, upper=upper != transpose, unit_diagonal=unitriangular)
    return solution, linalg.broadcast_batch(b, matrix, right)


@rule("aten.cholesky_solve", "aten._cholesky_solve_helper")
def cholesky_solve(b: Builder, right: Value, factor: Value, upper: bool = False) -> Value:
    return linalg.cholesky_solve(b, _turning(b, upper)(factor), right)


@rule("aten.cholesky_inverse")
def cholesky_inverse(b: Builder, factor: Value, upper: bool = False) -> Value:
    unit = linalg.identity(b, b.dim(factor, -1), b.dim(factor, -1), b.dtype(factor))
    check_status(b, b.cast(b.Equal(b.Where(b.Equal(unit, 1), factor, 1), 0), DataType.INT32))
    return cholesky_solve(b, unit, factor, upper)


@rule("aten.linalg_lu_solve")
def lu_solve(
    b: Builder, packed: Value, pivots: Value, right: Value, *, left: bool = True, adjoint: bool = False
) -> Value:
    dtype, turned = b.dtype(packed), _turning(b, not left)
    packed, x = b.cast(packed, DataType.DOUBLE), turned(b.cast(right, DataType.DOUBLE))
    permutation = row_order(b, packed, pivots)
    if adjoint == left:
        packed = linalg.transpose(b, packed)
        x = linalg.solve_triangular(b, packed, x, upper=False)
        x = b.MatMul(permutation, linalg.solve_triangular(b, packed, x, upper=True, unit_diagonal=True))
    else:
        x = b.MatMul(linalg.transpose(b, permutation), x)
        x = linalg.solve_triangular(b, packed, x, upper=False, unit_diagonal=True)
        x = linalg.solve_triangular(b, packed, x, upper=True)
    return b.cast(turned(x), dtype)


@rule("aten.lu_solve")
def older_lu_solve(b: Builder, right: Value, packed: Value, pivots: Value) -> Value:
    return lu_solve(b, packed, pivots, right)


@rule("aten.linalg_tensorinv")
def tensorinv(b: Builder, x: Value, ind: int = 2) -> Value:
    shape = b.shape(x)
    return reshape(b, inverse(b, reshape(b, x, [math.prod(shape[ind:])] * 2)), shape[ind:] + shape[:ind])


@rule("aten.linalg_tensorsolve")
def tensorsolve(b: Builder, x: Value, other: Value, dims: Sequence[int] | None = None) -> Value:
    last = axes_of(b, x, dims) if dims else []
    x = transposed(b, x, [axis for axis in range(b.rank(x)) if axis not in last] + last)
    shape = b.shape(x)[b.rank(other) :]
    size = math.prod(shape)
    return reshape(b, solve(b, reshape(b, x, [size, size]), reshape(b, other, [size])), shape)


@rule("aten.linalg_slogdet", "aten.slogdet", "aten._linalg_slogdet")
def slogdet(b: Builder, x: Value) -> tuple[Value, Value]:
    return linalg.signed_log_determinant(b, x)


@rule("aten.logdet")
def logdet(b: Builder, x: Value) -> Value:
    sign, logarithm = slogdet(b, x)
    return b.Where(b.Less(sign, 0), math.nan, logarithm)


@rule("aten.linalg_det", "aten.det", "aten._linalg_det")
def det(b: Builder, x: Value) -> Value:
    if b.dtype(x) != DataType.DOUBLE:
        return b.Det(x)
    sign, logarithm = slogdet(b, x)  # onnxruntime has no float64 Det
    return b.Mul(sign, b.Exp(logarithm))


@rule("aten.linalg_matrix_exp", "aten.matrix_exp")
def matrix_exp(b: Builder, x: Value) -> Value:
    return linalg.matrix_exp(b, x)


@rule("aten.linalg_matrix_power", "aten.matrix_power")
def matrix_power(b: Builder, x: Value, n: int) -> Value:
    if n <= 0:
        return (
            matrix_power(b, inverse(b, x), -n)
            if n
            else b.Expand(linalg.identity(b, b.dim(x, -1), b.dim(x, -1), b.dtype(x)), b.shape(x))
        )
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
        axes = axes_of(b, x, dim)
        matrices = transposed(b, b.cast(x, dtype), [axis for axis in range(b.rank(x)) if axis not in axes] + axes)
        values = svdvals(b, matrices)
        norms = reduce(b, "ReduceSum", values, -1) if ord == "nuc" else b.Gather(values, 0 if ord == 2 else -1, axis=-1)
        return b.Unsqueeze(norms, sorted(axes)) if keepdim else norms
    sums = vector_norm(b, x, 1, dim[abs(ord) != 1], True, dtype)
    return (amax if ord > 0 else amin)(b, sums, dim, keepdim)


@rule("aten.linalg_norm")
def any_norm(
    b: Builder, x: Value, ord: Any = None, dim: Axes = None, keepdim: bool = False, dtype: DataType | None = None
) -> Value:
    if ord is not None and len(axes := axes_of(b, x, dim)) == 2:
        return matrix_norm(b, x, ord, axes, keepdim, dtype)
    return vector_norm(b, x, 2 if ord is None else ord, dim, keepdim, dtype)


@rule("aten.nuclear_norm.dim")
def nuclear_norm_along(b: Builder, x: Value, dim: Sequence[int], keepdim: bool = False) -> Value:
    return matrix_norm(b, x, "nuc", dim, keepdim)


@rule("aten.nuclear_norm.default")
def nuclear_norm(b: Builder, x: Value, keepdim: bool = False) -> Value:
    return matrix_norm(b, x, "nuc", keepdim=keepdim)


@rule("aten.linalg_cond")
def condition_number(b: Builder, x: Value, p: float | str | None = None) -> Value:
    if p is None or p in (2, -2):
        return b.Div(matrix_norm(b, x, -2 if p == -2 else 2), matrix_norm(b, x, 2 if p == -2 else -2))
    inverted, status = inverse_with_status(b, x, check_errors=p == "nuc")
    return b.Where(b.Equal(status, 0), b.Mul(matrix_norm(b, x, p), matrix_norm(b, inverted, p)), math.inf)
