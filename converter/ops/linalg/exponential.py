"""The matrix exponential, by scaling and squaring."""

from __future__ import annotations

import math

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.linalg import matrices as m

_TERMS = 18  # of the Taylor series; enough for float64 if the norm is at most 1
_LARGEST_NORM = 1e300


def matrix_exp(b: Builder, x: Value) -> Value:
    work = m.wide(b, x)
    norm = b.ReduceSum(b.Abs(work), [b.rank(x) - 2, b.rank(x) - 1])
    is_large = b.And(b.Greater(norm, 1), b.Less(norm, _LARGEST_NORM))  # NaN and infinity would never be halved enough
    halvings = b.Ceil(b.Div(b.Log(b.Where(is_large, norm, 1)), math.log(2)))
    small, unit = b.Div(work, b.Pow(b.const(2, DataType.DOUBLE), halvings)), m.identity(b, b.dim(x, -1), b.dim(x, -1))

    def add_term(step: Value, total: Value) -> list[Value]:
        return [b.Add(unit, b.Div(b.MatMul(small, total), b.Sub(_TERMS, m.wide(b, step))))]

    def square(step: Value, power: Value) -> list[Value]:
        return [b.Where(b.Less(m.wide(b, step), halvings), b.MatMul(power, power), power)]

    series = m.repeat(b, _TERMS, [m.broadcast_batch(b, unit, x)], add_term)
    most = b.ReduceMax(b.Concat(b.Reshape(halvings, [-1]), [0.0], axis=0), keepdims=0)
    return b.cast(m.repeat(b, b.cast(most, DataType.INT64), series, square)[0], b.dtype(x))
