"""From one opset to another."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import UnsupportedModelError
from converter.ir import runtime
from converter.ir.nodes import all_nodes, schema_for


def convert_opset(model: ir.Model, opset: int) -> None:
    """Rewrite the model, whose shapes are inferred, for this opset; stamps each node with it."""
    for node in all_nodes(model.graph):
        if node.domain == "":
            if schema_for(node.op_type, opset) is None:
                raise UnsupportedModelError(f"opset {opset} has no {node.op_type}", "choose another --opset")
            node.version = opset
    model.opset_imports[""] = opset
    model.ir_version = runtime.ir_version_for(opset)
