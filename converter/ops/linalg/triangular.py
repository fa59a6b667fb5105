"""Triangular systems, and the Cholesky factorisation."""

from __future__ import annotations

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.linalg import matrices as m


def solve_triangular(b: Builder, matrix: Value, right: Value, *, upper: bool, unit_diagonal: bool = False) -> Value:
    """Reads only one triangle of `matrix`. A zero on its diagonal gives infinities or NaN. Batch axes broadcast."""
    size, triangle, rows = b.dim(matrix, -1), m.wide(b, matrix), m.positions(b, matrix)[0]
    last = b.const(size - 1)

    def substitute(step: Value, work: Value) -> list[Value]:
        k = b.Sub(last, step) if upper else step
        column, solved = m.column(b, triangle, k), m.row(b, work, k)
        solved = solved if unit_diagonal else b.Div(solved, m.row(b, column, k))
        work = b.Where((b.Less if upper else b.Greater)(rows, k), b.Sub(work, b.Mul(column, solved)), work)
        return [b.Where(b.Equal(rows, k), solved, work)]

    (solution,) = m.repeat(b, size, [m.broadcast_batch(b, m.wide(b, right), matrix)], substitute)
    return b.cast(solution, b.dtype(matrix))


def cholesky(b: Builder, x: Value) -> tuple[Value, Value]:
    """The lower factor, from the lower triangle of `x`, and a status that is 0 if `x` is positive definite."""
    columns = m.positions(b, x)[1]

    def factor_column(k: Value, work: Value, status: Value) -> list[Value]:
        column = m.column(b, work, k)
        pivot = m.row(b, column, k)
        column = b.Div(column, b.Sqrt(pivot))
        work = b.Where(b.Greater(columns, k), b.Sub(work, b.Mul(column, m.transpose(b, column))), work)
        return [b.Where(b.Equal(columns, k), column, work), m.first_failure(b, status, b.Not(b.Greater(pivot, 0)), k)]

    work, status = m.repeat(b, b.dim(x, -1), [m.wide(b, x), m.for_each_matrix(b, x, 0, DataType.INT64)], factor_column)
    return b.cast(b.Trilu(work, upper=0), b.dtype(x)), m.as_numbers(b, status, DataType.INT32)


def cholesky_solve(b: Builder, lower: Value, right: Value) -> Value:
    """Solve a system from the lower Cholesky factor of its matrix."""
    halfway = solve_triangular(b, m.wide(b, lower), right, upper=False)
    return solve_triangular(b, m.transpose(b, lower), halfway, upper=True)
