"""The rank, the pseudo-inverse and least squares, from singular values.

A singular value counts as zero unless it is above both `absolute` and `relative` times the largest one. Each of these
is a number, or a tensor with one number for each matrix.
"""

from __future__ import annotations

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.linalg import matrices as m
from converter.ops.linalg.jacobi import singular_values, svd

Tolerance = Value | float


def rank(b: Builder, x: Value, relative: Tolerance, absolute: Tolerance = 0) -> Value:
    """As int64."""
    counted = _counts(b, singular_values(b, m.wide(b, x)), relative, absolute)
    return b.cast(b.ReduceSum(b.cast(counted, DataType.FLOAT), [b.rank(counted) - 1], keepdims=0), DataType.INT64)


def pseudo_inverse(b: Builder, x: Value, relative: Tolerance, absolute: Tolerance = 0) -> Value:
    u, values, v = svd(b, m.wide(b, x))
    inverted = b.Where(_counts(b, values, relative, absolute), b.Div(1, values), 0)
    return b.cast(b.MatMul(b.Mul(v, b.Unsqueeze(inverted, [-2])), m.transpose(b, u)), b.dtype(x))


def least_squares(b: Builder, matrix: Value, right: Value, relative: Tolerance) -> Value:
    """The shortest X among those that bring `matrix @ X` closest to `right`. Batch axes broadcast."""
    return b.cast(b.MatMul(pseudo_inverse(b, m.wide(b, matrix), relative), m.wide(b, right)), b.dtype(matrix))


def _counts(b: Builder, values: Value, relative: Tolerance, absolute: Tolerance) -> Value:
    share, floor = (b.Unsqueeze(b.const(limit, DataType.DOUBLE), [-1]) for limit in (relative, absolute))
    return b.Greater(values, b.Max(floor, b.Mul(share, b.Slice(values, [0], [1], [-1]))))
