"""The factorisations and solvers of `keras.ops` and `tf.linalg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from converter.ir.builder import Builder, Value
from converter.ops import linalg

from ...tensorflow.rules import factorisations
from ..table import rule
from .operands import floats


@rule("ops.Inv", "tf.linalg.inv")
def inverse(b: Builder, x: Value, adjoint: bool = False) -> Value:
    return factorisations.inverse(b, x, adjoint=adjoint)


@rule("ops.Det", "tf.linalg.det")
def determinant(b: Builder, x: Value) -> Value:
    return b.Det(x)


@rule("ops.Slogdet", "tf.linalg.slogdet")
def signed_log_determinant(b: Builder, x: Value) -> list[Value]:
    return list(linalg.signed_log_determinant(b, x))


@rule("tf.linalg.cholesky")
def cholesky_of_tensorflow(b: Builder, x: Value) -> Value:
    return factorisations.cholesky(b, x)


@rule("ops.Cholesky")
def cholesky(b: Builder, x: Value, upper: bool = False) -> Value:
    lower, status = linalg.cholesky(b, x)
    b.require(b.Equal(status, 0), "a positive definite matrix for keras.ops.cholesky")
    return linalg.transpose(b, lower) if upper else lower


def _solved(b: Builder, solver: Callable[..., Value], matrix: Any, right: Any, **settings: bool) -> Value:
    """Keras also takes one vector for each matrix."""
    matrix, right = floats(b, matrix, right)
    if b.rank(right) == b.rank(matrix) - 1:
        return b.Squeeze(solver(b, matrix, b.Unsqueeze(right, [-1]), **settings), [-1])
    return solver(b, matrix, right, **settings)


@rule("ops.Solve")
def solve(b: Builder, matrix: Any, right: Any) -> Value:
    return _solved(b, factorisations.solve, matrix, right)


@rule("tf.linalg.solve")
def solve_of_tensorflow(b: Builder, matrix: Any, rhs: Any, adjoint: bool = False) -> Value:
    return factorisations.solve(b, *floats(b, matrix, rhs), adjoint=adjoint)


@rule("ops.SolveTriangular")
def solve_triangular(b: Builder, matrix: Any, right: Any, lower: bool = False) -> Value:
    return _solved(b, factorisations.solve_triangular, matrix, right, lower=lower)


@rule("ops.Qr")
def qr(b: Builder, x: Value, mode: str = "reduced") -> list[Value]:
    return list(linalg.qr(b, x, complete=mode == "complete"))


@rule("ops.SVD")
def svd(b: Builder, x: Value, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    values, u, v = factorisations.svd(b, x, compute_uv=compute_uv, full_matrices=full_matrices)
    return [u, values, linalg.transpose(b, v)] if compute_uv else values


@rule("ops.Eigh", "tf.linalg.eigh")
def symmetric_eigen(b: Builder, x: Value) -> list[Value]:
    return list(factorisations.symmetric_eigen(b, x))
