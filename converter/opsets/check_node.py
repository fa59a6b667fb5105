"""The generic part of an opset step: a node's attributes, inputs and types must be valid in the new opset."""

from __future__ import annotations

import functools

import onnx
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir import dtypes
from converter.ir.nodes import schema_for, signature
from converter.opsets.function_bodies import expand
from converter.opsets.tables import is_used
from converter.opsets.widening import binding_of, type_name, typed_values, widen


def fit(node: ir.Node, opset: int) -> None:
    """Move a node whose meaning is unchanged to that opset.

    If it is invalid there, widen its types, expand it or refuse.
    """
    why = _misfit(node, opset)
    if why is None:
        for name in node.attributes.keys() - signature(node.op_type, opset)[1].keys():
            del node.attributes[name]
        inputs, outputs = _most_operands(node.op_type, opset)
        node.resize_inputs(min(len(node.inputs), inputs))
        node.resize_outputs(min(len(node.outputs), outputs))
        why = _type_misfit(node, opset)
        allowed = _allowed_types(node.op_type, opset)
        if why is None or widen(
            node, opset, lambda wide: all(type_name(ir.TensorType(wide[name])) in allowed[name] for name in wide)
        ):
            node.version = opset
            return
    if not expand(node):
        raise Refusal(why)


def _misfit(node: ir.Node, opset: int) -> str | None:
    if schema_for(node.op_type, opset) is None:
        return f"opset {opset} has no such operator"
    names, before = signature(node.op_type, node.version or 0)
    for name, attribute in node.attributes.items():
        if name not in signature(node.op_type, opset)[1] and name != "consumed_inputs":  # an obsolete memory hint
            default = before[name].default_value if name in before else onnx.AttributeProto()
            if not default.type or ir.serde.deserialize_attribute(default).value != attribute.value:
                return f"opset {opset} has no {name}={attribute.value!r}"
    inputs, outputs = _most_operands(node.op_type, opset)
    for index in range(inputs, len(node.inputs)):
        if node.inputs[index] is not None:
            return f"opset {opset} has no input '{names[index] if index < len(names) else index}'"
    if any(is_used(node, index) for index in range(outputs, len(node.outputs))):
        return f"it has more outputs than opset {opset} gives it"
    return None


def _type_misfit(node: ir.Node, opset: int) -> str | None:
    allowed = _allowed_types(node.op_type, opset)
    for variable, value in typed_values(node, opset):
        assert value.type is not None
        if (name := type_name(value.type)) not in allowed[variable] and "other" not in name:
            shown = dtypes.name_of(value.type.dtype) if isinstance(value.type, ir.TensorType) else name
            return f"it does not take {shown} at opset {opset}"
    if binding_of(node, opset) is None and binding_of(node, node.version or 0) is not None:
        return f"it does not take mixed element types at opset {opset}"
    return None


@functools.cache
def _most_operands(op_type: str, opset: int) -> tuple[int, int]:
    schema = schema_for(op_type, opset)
    assert schema is not None
    return schema.max_input, schema.max_output


@functools.cache
def _allowed_types(op_type: str, opset: int) -> dict[str, frozenset[str]]:
    schema = schema_for(op_type, opset)
    assert schema is not None
    return {formal.type_str: frozenset(formal.types) for formal in (*schema.inputs, *schema.outputs)}
