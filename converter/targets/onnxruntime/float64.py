"""Elementwise functions that onnxruntime has no float64 kernel for, written with operators that do have one."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops import arithmetic


def _atan(b: Builder, x: Value) -> Value:
    """Computes the angle in float32, then adds the remaining angle, which is small enough to equal its tangent."""
    x = b.Clip(x, -1e30, 1e30)
    rough = b.cast(b.Atan(b.cast(x, DataType.FLOAT)), DataType.DOUBLE)
    sine, cosine = b.Sin(rough), b.Cos(rough)
    return b.Add(rough, b.Div(b.Sub(b.Mul(x, cosine), sine), b.Add(cosine, b.Mul(x, sine))))


def _cos(b: Builder, x: Value) -> Value:
    sine = b.Sin(b.Mul(x, 0.5))
    return b.Sub(1, b.Mul(b.Mul(sine, sine), 2))


def _other_leg(b: Builder, x: Value) -> Value:
    """`sqrt(1 - x * x)`, factored so that it stays precise near 1."""
    return b.Sqrt(b.Mul(b.Sub(1, x), b.Add(1, x)))


def _asinh(b: Builder, x: Value) -> Value:
    size, root = b.Abs(x), arithmetic.hypot(b, x, b.const(1, b.dtype(x)))
    excess = b.Where(b.Equal(size, math.inf), size, b.Mul(size, b.Div(size, b.Add(root, 1))))
    return b.Mul(b.Sign(x), arithmetic.log1p(b, b.Add(size, excess)))


def _erf(b: Builder, x: Value) -> Value:
    """Near zero `1 - erfc(x)` loses digits, so the Taylor series is used there."""
    near_zero = b.Div(arithmetic.polynomial(b, x, [0, 1, 0, -1 / 3, 0, 1 / 10]), math.sqrt(math.pi) / 2)
    return b.Where(b.Less(b.Abs(x), 0.01), near_zero, b.Sub(1, arithmetic.erfc(b, x)))


def _softplus(b: Builder, x: Value) -> Value:
    """ONNX's own definition, `log(exp(x) + 1)`, overflows for large inputs."""
    return b.Add(b.Relu(x), b.Log(b.Add(b.Exp(b.Neg(b.Abs(x))), 1)))


FORMULAS: dict[str, Callable[[Builder, Value], Value]] = {
    "Cos": _cos,  # for onnxruntime 1.23
    "Tan": lambda b, x: b.Div(b.Sin(x), b.Cos(x)),
    "Asin": lambda b, x: arithmetic.atan2(b, x, _other_leg(b, x)),
    "Acos": lambda b, x: arithmetic.atan2(b, _other_leg(b, x), x),
    "Atan": _atan,
    "Sinh": arithmetic.sinh,
    "Cosh": arithmetic.cosh,
    "Asinh": _asinh,
    "Acosh": lambda b, x: _asinh(b, b.Mul(b.Sqrt(b.Sub(x, 1)), b.Sqrt(b.Add(x, 1)))),
    "Atanh": lambda b, x: b.Mul(b.Sub(arithmetic.log1p(b, x), arithmetic.log1p(b, b.Neg(x))), 0.5),
    "Erf": _erf,
    "Softplus": _softplus,
}
