"""Covariance and correlation matrices. Each row is a variable, and each column an observation."""

from __future__ import annotations

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ops.linalg.matrices import diagonal, transpose
from converter.ops.tensors import filled

from .assertions import located
from .numeric import flat, in_floats, reduce
from .table import rule
from .views import squeeze


@rule("aten.cov")
@in_floats()
def cov(
    b: Builder, x: Value, *, correction: int = 1, fweights: Value | None = None, aweights: Value | None = None
) -> Value:
    x = x if b.rank(x) == 2 else b.Reshape(x, [1, -1])
    weights = filled(b, [b.dim(x, 1)], 1, b.dtype(x))
    for given in (fweights, aweights):
        if given is not None:
            b.require(b.Not(b.Less(given, 0)), located(b, "weights >= 0"))
            weights = b.Mul(weights, b.cast(flat(b, given), b.dtype(x)))
    total = reduce(b, "ReduceSum", weights)
    if fweights is not None or aweights is not None:
        b.require(b.Not(b.Equal(total, 0)), located(b, "weights that are not all 0"))
    centred = b.Sub(x, b.Div(reduce(b, "ReduceSum", b.Mul(x, weights), 1, True), total))
    lost = b.const(correction, b.dtype(x))
    if aweights is not None:
        lost = b.Mul(lost, b.Div(reduce(b, "ReduceSum", b.Mul(weights, b.cast(aweights, b.dtype(x)))), total))
    products = b.MatMul(centred, transpose(b, b.Mul(centred, weights)))
    result = squeeze(b, b.Div(products, b.Max(b.Sub(total, lost), 0)))
    assert isinstance(result, Value)
    return result


@rule("aten.corrcoef")
@in_floats()
def corrcoef(b: Builder, x: Value) -> Value:
    covariance = cov(b, x)
    if not b.rank(covariance):
        return b.Div(covariance, covariance)
    deviations = b.Sqrt(diagonal(b, covariance))
    return b.Clip(b.Div(b.Div(covariance, deviations), transpose(b, deviations)), -1, 1)
