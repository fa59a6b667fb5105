"""Activation functions and softmax."""

from __future__ import annotations

import math
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import floating
from converter.ops.tensors import along

from .comparison import clamp
from .numeric import flat, in_floats, part, reduce, scaled
from .table import rule


@rule("aten.relu")
def relu(b: Builder, x: Value) -> Value:
    return b.Relu(x) if arithmetic.is_float(b, x) else b.Max(x, 0)


@rule("aten.hardtanh")
def hardtanh(b: Builder, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return b.cast(clamp(b, x, min_val, max_val), b.dtype(x))


@rule("aten.relu6")
def relu6(b: Builder, x: Value) -> Value:
    return hardtanh(b, x, 0, 6)


@rule("aten.leaky_relu")
def leaky_relu(b: Builder, x: Value, negative_slope: float = 0.01) -> Value:
    if b.dtype(x) == DataType.DOUBLE:  # the `alpha` attribute is only a float32
        return b.Where(b.Less(x, 0), b.Mul(x, negative_slope), x)
    return b.LeakyRelu(x, alpha=negative_slope)


@rule("aten.rrelu")
def rrelu(
    b: Builder, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Value:
    if training:
        raise Refusal("in training mode its slopes are random", "call it with training=False")
    return leaky_relu(b, x, (lower + upper) / 2)


@rule("aten.prelu")
def prelu(b: Builder, x: Value, weight: Value) -> Value:
    slopes = along(b, flat(b, weight), 1, b.rank(x)) if b.rank(x) > 1 else b.Reshape(weight, [])
    return b.PRelu(x, slopes)


@rule("aten.elu")
def elu(b: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1 and b.dtype(x) != DataType.DOUBLE:
        return b.Elu(x, alpha=alpha) if scale == 1 else b.Selu(x, alpha=alpha, gamma=scale)
    below = scaled(b, arithmetic.expm1(b, scaled(b, x, input_scale)), alpha)
    return scaled(b, b.Where(b.Greater(x, 0), x, below), scale)


@rule("aten.selu")
def selu(b: Builder, x: Value) -> Value:
    return elu(b, x, 1.6732632423543772, 1.0507009873554805)


@rule("aten.celu")
def celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return elu(b, x, alpha, 1, 1 / alpha)


@rule("aten.gelu")
def gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    if b.dtype(x) != DataType.DOUBLE:
        return b.Gelu(x, approximate=None if approximate == "none" else approximate)
    if approximate == "none":  # onnxruntime has no float64 Erf
        return b.Mul(b.Mul(x, 0.5), arithmetic.erfc(b, b.Mul(x, -math.sqrt(0.5))))
    inner = b.Mul(arithmetic.polynomial(b, x, [0, 1, 0, 0.044715]), math.sqrt(2 / math.pi))
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1))


@rule("aten.sigmoid", "aten.special_expit")
def sigmoid(b: Builder, x: Value) -> Value:
    return b.Sigmoid(floating(b, x))


@rule("aten.silu")
def silu(b: Builder, x: Value) -> Value:
    return b.Mul(x, b.Sigmoid(x))


@rule("aten.hardsigmoid")
def hardsigmoid(b: Builder, x: Value) -> Value:
    if b.dtype(x) == DataType.DOUBLE:
        return b.Div(relu6(b, b.Add(x, 3)), 6)
    return b.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("aten.hardswish")
def hardswish(b: Builder, x: Value) -> Value:
    return b.Mul(x, hardsigmoid(b, x)) if b.dtype(x) == DataType.DOUBLE else b.HardSwish(x)


def _softplus(b: Builder, x: Value) -> Value:
    if b.dtype(x) == DataType.DOUBLE:
        return arithmetic.log_add_exp(b, x, b.const(0, DataType.DOUBLE))
    return b.Softplus(x)


@rule("aten.softplus")
def softplus(b: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    inner = scaled(b, x, beta)
    smooth = scaled(b, _softplus(b, inner), 1 / beta)
    if threshold >= 20 and b.dtype(x) != DataType.DOUBLE:  # above 20, softplus(x) equals x in float32
        return smooth
    return b.Where(b.Greater(inner, threshold), x, smooth)


@rule("aten.mish")
def mish(b: Builder, x: Value) -> Value:
    return b.Mul(x, b.Tanh(_softplus(b, x))) if b.dtype(x) == DataType.DOUBLE else b.Mish(x)


@rule("aten.log_sigmoid")
def log_sigmoid(b: Builder, x: Value) -> Value:
    return b.Neg(_softplus(b, b.Neg(x)))


@rule("aten.threshold")
def threshold_(b: Builder, x: Value, threshold: Any, value: Any) -> Value:
    return b.Where(b.LessOrEqual(x, b.const(threshold, b.dtype(x))), b.const(value, b.dtype(x)), x)


@rule("aten.hardshrink")
def hardshrink(b: Builder, x: Value, lambd: float = 0.5) -> Value:
    return b.Where(b.LessOrEqual(b.Abs(x), lambd), 0, x)


@rule("aten.softshrink")
def softshrink(b: Builder, x: Value, lambd: float = 0.5) -> Value:
    return b.Sub(x, b.Clip(x, -lambd, lambd))


@rule("aten.glu")
def glu(b: Builder, x: Value, dim: int = -1) -> Value:
    half = b.dim(x, dim) // 2
    return b.Mul(part(b, x, dim, 0, half), b.Sigmoid(part(b, x, dim, half)))


def _normalised(b: Builder, op_type: str, x: Value, dim: int) -> Value:
    if b.rank(x) == 0:
        return b.Squeeze(_normalised(b, op_type, flat(b, x), 0), [0])
    return b.node(op_type, [x], {"axis": dim})[0]


@rule("aten.softmax", "aten.special_softmax")
def softmax(b: Builder, x: Value, dim: int, dtype: DataType | None = None) -> Value:
    return _normalised(b, "Softmax", b.cast(x, dtype), dim)


@rule("aten.log_softmax", "aten.special_log_softmax")
def log_softmax(b: Builder, x: Value, dim: int, dtype: DataType | None = None) -> Value:
    return _normalised(b, "LogSoftmax", b.cast(x, dtype), dim)


@rule("aten._softmax")
def softmax_kernel(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    return softmax(b, x, dim, DataType.FLOAT if half_to_float else None)


@rule("aten._log_softmax")
def log_softmax_kernel(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    return log_softmax(b, x, dim, DataType.FLOAT if half_to_float else None)


@rule("aten._safe_softmax")
def safe_softmax(b: Builder, x: Value, dim: int, dtype: DataType | None = None) -> Value:
    """A fully masked row gives zeros, not NaN."""
    x = b.cast(x, dtype)
    return b.Where(b.Equal(reduce(b, "ReduceMax", x, dim, True), -math.inf), 0, softmax(b, x, dim))


@rule("aten.logit", "aten.special_logit")
@in_floats()
def logit(b: Builder, x: Value, eps: float | None = None) -> Value:
    if eps is not None and eps >= 0:
        x = b.Where(b.Less(x, eps), eps, b.Min(x, 1 - eps))
    return b.Log(b.Div(x, b.Sub(1, x)))
