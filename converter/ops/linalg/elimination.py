"""Gaussian elimination with row pivoting: solving, inverses, determinants and LU."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.linalg import matrices as m
from converter.ops.tensors import TO_THE_END, arange, filled


class Solved(NamedTuple):
    solution: Value  # NaN for a singular matrix
    status: Value


class LU(NamedTuple):
    packed: Value  # U, with L below the diagonal; L's diagonal is 1
    swaps: Value  # int64: the row that step k swapped with row k
    order: Value  # int64: row k of L times U is row `order[k]` of the matrix
    status: Value


def solve(b: Builder, matrix: Value, right: Value) -> Solved:
    """The X for which `matrix @ X == right`. Batch axes broadcast."""
    solution, _, _, status = _gauss_jordan(b, m.broadcast_batch(b, matrix, right), m.broadcast_batch(b, right, matrix))
    return Solved(b.cast(solution, b.dtype(matrix)), m.as_numbers(b, status, DataType.INT32))


def inverse(b: Builder, x: Value) -> Solved:
    return solve(b, x, m.identity(b, b.dim(x, -1), b.dim(x, -1)))


def signed_log_determinant(b: Builder, x: Value) -> tuple[Value, Value]:
    """The sign, and the logarithm of the magnitude. They are 0 and -inf for a singular matrix."""
    _, sign, logarithm, _ = _gauss_jordan(b, x, filled(b, [*b.shape(x)[:-1], 1], 0, DataType.DOUBLE))
    return m.as_numbers(b, sign, b.dtype(x)), m.as_numbers(b, logarithm, b.dtype(x))


def lu(b: Builder, x: Value) -> LU:
    """As LAPACK's getrf. The matrix need not be square."""
    (rows, columns), steps = m.positions(b, x), m.shorter_side(b, x)
    each_step = arange(b, steps)

    def clear_column(k: Value, work: Value, swaps: Value, order: Value, status: Value) -> list[Value]:
        best = _pivot_row(b, work, rows, k)
        work, order = (_swapped(b, y, rows, k, best) for y in (work, order))
        row = m.row(b, work, k)
        pivot = m.column(b, row, k)
        factors = b.Div(m.column(b, work, k), b.Where(b.Equal(pivot, 0), 1, pivot))
        below = b.Where(b.Equal(columns, k), factors, b.Sub(work, b.Mul(factors, row)))
        work = b.Where(b.And(b.Greater(rows, k), b.GreaterOrEqual(columns, k)), below, work)
        swaps = b.Where(b.Equal(each_step, k), best, swaps)
        return [work, swaps, order, m.first_failure(b, status, b.Equal(pivot, 0), k)]

    swaps = filled(b, [*b.shape(x)[:-2], 1, steps], 0, DataType.INT64)
    start = [m.wide(b, x), swaps, m.broadcast_batch(b, rows, x), m.for_each_matrix(b, x, 0, DataType.INT64)]
    work, swaps, order, status = m.repeat(b, steps, start, clear_column)
    packed, status = b.cast(work, b.dtype(x)), m.as_numbers(b, status, DataType.INT32)
    return LU(packed, b.Squeeze(swaps, [-2]), b.Squeeze(order, [-1]), status)


def _gauss_jordan(b: Builder, matrix: Value, right: Value) -> tuple[Value, Value, Value, Value]:
    """The solution, the determinant's sign and logarithm, and the status."""
    size = b.dim(matrix, -1)
    rows = arange(b, size, trailing=1)

    def clear_column(k: Value, work: Value, sign: Value, logarithm: Value, status: Value) -> list[Value]:
        best = _pivot_row(b, work, rows, k)
        work = _swapped(b, work, rows, k, best)
        row = m.row(b, work, k)
        pivot = m.column(b, row, k)
        row = b.Div(row, b.Where(b.Equal(pivot, 0), 1, pivot))
        work = b.Where(b.Equal(rows, k), row, b.Sub(work, b.Mul(m.column(b, work, k), row)))
        sign = b.Mul(b.Where(b.Equal(best, k), sign, b.Neg(sign)), b.Sign(pivot))
        return [work, sign, b.Add(logarithm, b.Log(b.Abs(pivot))), m.first_failure(b, status, b.Equal(pivot, 0), k)]

    work = b.Concat(m.wide(b, matrix), m.wide(b, right), axis=-1)
    start = [work, *(m.for_each_matrix(b, matrix, fill) for fill in (1, 0))]
    status = m.for_each_matrix(b, matrix, 0, DataType.INT64)
    work, sign, logarithm, status = m.repeat(b, size, [*start, status], clear_column)
    solution = b.Where(b.Equal(status, 0), b.Slice(work, [size], [TO_THE_END], [-1]), math.nan)
    return b.assume_shape(solution, b.dims(right)), sign, logarithm, status


def _pivot_row(b: Builder, work: Value, rows: Value, k: Value) -> Value:
    """The row, from k on, that has the largest element in column k."""
    return b.ArgMax(b.Where(b.Less(rows, k), -1, b.Abs(m.column(b, work, k))), axis=b.rank(work) - 2)


def _swapped(b: Builder, x: Value, rows: Value, first: Value, second: Value) -> Value:
    order = b.Where(b.Equal(rows, first), second, b.Where(b.Equal(rows, second), first, rows))
    return b.assume_shape(b.GatherElements(x, b.Expand(order, b.shape(x)), axis=b.rank(x) - 2), b.dims(x))
