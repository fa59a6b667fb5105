"""Checks that a node has the inputs, outputs and attributes that its operator's schema asks for."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from converter.ir.nodes import input_at, is_op, schema_for, setting, signature

_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single


def schema_violation(node: ir.Node) -> str | None:
    """What is wrong with the node, if anything. Unlike ONNX's inference, this needs no types and skips subgraphs."""
    opset = node.version or 0
    schema = schema_for(node.op_type, opset, node.domain)
    if schema is None:
        return None
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        return f"{node.op_type} cannot have {len(node.inputs)} inputs"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        return f"{node.op_type} cannot have {len(node.outputs)} outputs"
    for index, formal in enumerate(schema.inputs):
        if formal.option == _REQUIRED and input_at(node, index) is None:
            return f"{node.op_type} needs the input '{formal.name}'"
    for name, definition in signature(node.op_type, opset, node.domain)[1].items():
        attribute = node.attributes.get(name)
        if attribute is None and definition.required:
            return f"{node.op_type} needs the attribute '{name}'"
        if attribute is not None and (attribute.is_ref() or attribute.type != int(definition.type)):
            return f"the attribute '{name}' of {node.op_type} must be of type {definition.type.name}"
    if is_op(node, "Scan") and not 0 < (scanned := setting(node, "num_scan_inputs")) <= len(node.inputs):
        return f"Scan cannot scan {scanned} of its {len(node.inputs)} inputs"
    return None
