"""The QR factorisation by Householder reflections. Its signs are those of LAPACK and Eigen."""

from __future__ import annotations

from typing import NamedTuple

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.linalg import matrices as m
from converter.ops.tensors import arange, filled


class Reflections(NamedTuple):
    """As LAPACK's geqrf gives them. Q is the product of the reflections `I - scale * v * v.T`."""

    packed: Value  # R, with each v below the diagonal of its column; v is 1 on the diagonal and 0 above it
    scales: Value


def reflections(b: Builder, x: Value) -> Reflections:
    (rows, columns), steps = m.positions(b, x), m.shorter_side(b, x)
    each_step = arange(b, steps)

    def clear_column(k: Value, work: Value, scales: Value) -> list[Value]:
        column, is_below = m.column(b, work, k), b.Greater(rows, k)
        head, tail = m.row(b, column, k), b.Where(is_below, column, 0)
        tail_squared = b.ReduceSum(b.Mul(tail, tail), [b.rank(x) - 2])
        is_clear = b.Equal(tail_squared, 0)
        length = b.Sqrt(b.Add(b.Mul(head, head), tail_squared))
        new_head = b.Where(is_clear, head, b.Where(b.Less(head, 0), length, b.Neg(length)))
        scale = b.Where(is_clear, 0, b.Div(b.Sub(new_head, head), new_head))
        vector = b.Where(b.Equal(rows, k), 1, b.Div(tail, b.Where(is_clear, 1, b.Sub(head, new_head))))
        column = b.Where(is_below, vector, b.Where(b.Equal(rows, k), new_head, column))
        work = b.Where(b.Greater(columns, k), _reflected(b, work, vector, scale), work)
        return [b.Where(b.Equal(columns, k), column, work), b.Where(b.Equal(each_step, k), scale, scales)]

    start = [m.wide(b, x), filled(b, [*b.shape(x)[:-2], 1, steps], 0, DataType.DOUBLE)]
    packed, scales = m.repeat(b, steps, start, clear_column)
    return Reflections(b.cast(packed, b.dtype(x)), b.cast(b.Squeeze(scales, [-2]), b.dtype(x)))


def reflect(b: Builder, q: Reflections, x: Value, *, transposed: bool = False) -> Value:
    """Q times `x`, or the transpose of Q times `x`."""
    packed, scales = m.wide(b, q.packed), b.Unsqueeze(m.wide(b, q.scales), [-2])
    rows, steps = m.positions(b, packed)[0], b.dim(scales, -1)
    last = b.const(steps - 1)

    def apply(step: Value, work: Value) -> list[Value]:
        k = step if transposed else b.Sub(last, step)
        vector = b.Where(b.Greater(rows, k), m.column(b, packed, k), b.cast(b.Equal(rows, k), DataType.DOUBLE))
        return [_reflected(b, work, vector, m.column(b, scales, k))]

    return b.cast(m.repeat(b, steps, [m.broadcast_batch(b, m.wide(b, x), packed)], apply)[0], b.dtype(q.packed))


def qr(b: Builder, x: Value, *, complete: bool = False) -> tuple[Value, Value]:
    """If `complete`, Q is square. Otherwise R is, or is wide."""
    found = reflections(b, m.wide(b, x))
    inner = b.dim(x, -2) if complete else m.shorter_side(b, x)
    q, r = reflect(b, found, m.identity(b, b.dim(x, -2), inner)), b.Trilu(m.leading(b, found.packed, -2, inner))
    return b.cast(q, b.dtype(x)), b.cast(r, b.dtype(x))


def _reflected(b: Builder, x: Value, vector: Value, scale: Value) -> Value:
    return b.Sub(x, b.Mul(b.Mul(vector, scale), b.ReduceSum(b.Mul(vector, x), [b.rank(x) - 2])))
