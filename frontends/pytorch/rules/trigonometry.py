"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import floating

from .numeric import in_floats
from .table import rule

rule("aten.atan2", "aten.arctan2", "prims.atan2")(in_floats(2)(arithmetic.atan2))


def _register(name: str, *aliases: str) -> None:
    @rule(f"aten.{name}", f"prims.{name}", *aliases)
    def function(b: Builder, x: Value) -> Value:
        return b.node(name.capitalize(), [floating(b, x)])[0]


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(_name)
    _register(f"a{_name}", f"aten.arc{_name}")
