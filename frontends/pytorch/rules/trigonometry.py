"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import floating
from frontends.pytorch.rules.numeric import in_floats
from frontends.pytorch.rules.table import rule

rule("aten.atan2", "aten.arctan2", "prims.atan2")(in_floats(2)(arithmetic.atan2))


def _other_leg(b: Builder, x: Value) -> Value:
    return b.Sqrt(b.Mul(b.Sub(1, x), b.Add(1, x)))


def _asinh(b: Builder, x: Value) -> Value:
    size, root = b.Abs(x), arithmetic.hypot(b, x, b.const(1, b.dtype(x)))
    excess = b.Where(b.Equal(size, math.inf), size, b.Mul(size, b.Div(size, b.Add(root, 1))))
    return b.Mul(b.Sign(x), arithmetic.log1p(b, b.Add(size, excess)))


# onnxruntime has these only for float32.
_IN_FLOAT64: dict[str, Callable[[Builder, Value], Value]] = {
    "asin": lambda b, x: arithmetic.atan2(b, x, _other_leg(b, x)),
    "acos": lambda b, x: arithmetic.atan2(b, _other_leg(b, x), x),
    "atan": arithmetic.atan,
    "sinh": arithmetic.sinh,
    "cosh": arithmetic.cosh,
    "asinh": _asinh,
    "acosh": lambda b, x: _asinh(b, b.Mul(b.Sqrt(b.Sub(x, 1)), b.Sqrt(b.Add(x, 1)))),
    "atanh": lambda b, x: b.Mul(b.Sub(arithmetic.log1p(b, x), arithmetic.log1p(b, b.Neg(x))), 0.5),
}


def _register(name: str, *aliases: str) -> None:
    @rule(f"aten.{name}", f"prims.{name}", *aliases)
    def function(b: Builder, x: Value) -> Value:
        if b.dtype(x) == DataType.DOUBLE and name in _IN_FLOAT64:
            return _IN_FLOAT64[name](b, x)
        return b.node(name.capitalize(), [floating(b, x)])[0]


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(_name)
    _register(f"a{_name}", f"aten.arc{_name}")
