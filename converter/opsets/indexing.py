"""Scattering, and the reductions that it gained in opsets 16 and 18."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.changes import Results, down, up


@up(11)("Scatter")
def renamed(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    return b.ScatterElements(*inputs, **node.attributes)


@down(18)("ScatterElements", "ScatterND")
def without_max_and_min(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    if (reduction := setting(node, "reduction")) in ("max", "min"):
        raise Refusal(f"opset {b.opset} has no reduction='{reduction}'")
    return None
