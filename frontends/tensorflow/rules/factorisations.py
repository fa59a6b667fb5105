"""Factorisations of matrices, and solutions of linear systems."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops import linalg
from converter.ops.tensors import filled

from .table import rule
from .tensor_utils import here, trailing


def _require_invertible(b: Builder, status: Value) -> None:
    b.require(b.Equal(status, 0), f"an invertible matrix{here(b)}")


def _adjoint_if(b: Builder, x: Value, adjoint: bool) -> Value:
    return linalg.transpose(b, x) if adjoint else x


@rule("MatrixSolve")
def solve(b: Builder, matrix: Value, right: Value, *, adjoint: bool = False) -> Value:
    solution, status = linalg.solve(b, _adjoint_if(b, matrix, adjoint), right)
    _require_invertible(b, status)
    return solution


@rule("MatrixInverse")
def inverse(b: Builder, x: Value, *, adjoint: bool = False) -> Value:
    return solve(b, x, linalg.identity(b, b.dim(x, -1), b.dim(x, -1)), adjoint=adjoint)


@rule("MatrixTriangularSolve")
def solve_triangular(b: Builder, matrix: Value, right: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    return linalg.solve_triangular(b, _adjoint_if(b, matrix, adjoint), right, upper=lower == adjoint)


@rule("Cholesky")
def cholesky(b: Builder, x: Value) -> Value:
    """TensorFlow answers NaN for a matrix that is not positive definite."""
    lower, status = linalg.cholesky(b, x)
    return b.Trilu(b.Where(trailing(b, b.Equal(status, 0), 2), lower, math.nan), upper=0)


@rule("MatrixSolveLs")
def least_squares(b: Builder, matrix: Value, right: Value, penalty: Value, *, fast: bool = True) -> Value:
    dtype, (rows, columns) = b.dtype(matrix), b.shape(matrix)[-2:]
    rounding = b.Mul(b.const(b.min(rows, columns), DataType.DOUBLE), float(np.finfo(dtype.numpy()).eps))
    if not fast:  # which ignores the penalty
        return linalg.least_squares(b, matrix, right, rounding)
    u, values, v = linalg.svd(b, b.cast(matrix, DataType.DOUBLE))
    damped = b.Div(values, b.Add(b.Mul(values, values), b.cast(penalty, DataType.DOUBLE)))
    pseudo_inverse = b.MatMul(b.Mul(v, b.Unsqueeze(damped, [-2])), linalg.transpose(b, u))
    return b.cast(b.MatMul(pseudo_inverse, b.cast(right, DataType.DOUBLE)), dtype)


@rule("Lu")
def lu(b: Builder, x: Value, *, output_idx_type: DataType = DataType.INT32) -> tuple[Value, Value]:
    found = linalg.lu(b, x)
    _require_invertible(b, found.status)
    return found.packed, b.cast(found.order, output_idx_type)


@rule("Qr")
def qr(b: Builder, x: Value, *, full_matrices: bool = False) -> tuple[Value, Value]:
    return linalg.qr(b, x, complete=full_matrices)


@rule("Svd")
def svd(b: Builder, x: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Value, Value, Value]:
    if not compute_uv:
        return linalg.singular_values(b, x), filled(b, [0], 0, b.dtype(x)), filled(b, [0], 0, b.dtype(x))
    u, values, v = linalg.svd(b, x, complete=full_matrices)
    return values, u, v


@rule("SelfAdjointEigV2")
def symmetric_eigen(b: Builder, x: Value, *, compute_v: bool = True) -> tuple[Value, Value]:
    values, vectors = linalg.symmetric_eigen(b, linalg.mirrored(b, x, upper=False))
    return values, vectors if compute_v else filled(b, [0], 0, b.dtype(x))


rule("LogMatrixDeterminant")(linalg.signed_log_determinant)
rule("MatrixExponential")(linalg.matrix_exp)
