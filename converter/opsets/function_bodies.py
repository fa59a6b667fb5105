"""Replaces an operator with its function body, if ONNX defines one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import onnx
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.editing import replace_node
from converter.ir.evaluation import small_results
from converter.ir.functions import copy_body
from converter.ir.nodes import dims_of, is_op, schema_for
from converter.ir.shapes.inference import infer_node, infer_nodes
from converter.ir.weights import constant


def expand(node: ir.Node) -> bool:
    """Replace the node with its function body, in the same opset. Returns `False` if it has none."""
    function = _function_for(node)
    if function is None:
        return False
    nodes, results = copy_body(node, function)
    infer_nodes(nodes, {"": node.version or 0})
    replace_node(node, results)
    fold_small(nodes)
    return True


def fold_small(nodes: Iterable[ir.Node]) -> None:
    """Fold the nodes that produce small constants, so that computed axes and shapes become constants."""
    for node in list(nodes):
        if node.graph is None or node.domain != "":
            continue
        with contextlib.suppress(Refusal):
            infer_node(node)
        if not is_op(node, "Identity") and (arrays := small_results(node)) is not None:
            replace_node(node, [constant(array) for array in arrays])


@functools.cache
def has_outdated_body(op_type: str, opset: int) -> bool:
    """Whether the function body has operators that were redefined between its own opset and this one."""
    schema: Any = schema_for(op_type, opset)
    written = max((version for version in schema.function_opset_versions if version <= opset), default=None)
    if written is None:
        return False
    body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(written))
    return any(onnx.defs.get_schema(node.op_type, opset).since_version > written for node in body.node)


def _function_for(node: ir.Node) -> ir.Function | None:
    opset = node.version or 0
    schema: Any = schema_for(node.op_type, opset)  # onnx's type stubs omit the function methods
    if schema is None:
        return None
    if fixed := [version for version in schema.function_opset_versions if version <= opset]:
        encoded = schema.get_function_with_opset_version(max(fixed))
    elif made := [version for version in schema.context_dependent_function_opset_versions if version <= opset]:
        if any(value is not None and value.type is None for value in node.inputs):
            return None
        types = [_type_of(value).SerializeToString() for value in node.inputs]
        encoded = schema.get_context_dependent_function_with_opset_version(max(made), _call(node), types)
    else:
        return None
    proto = onnx.FunctionProto.FromString(encoded)
    proto.ClearField("attribute")
    proto.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
    return ir.serde.deserialize_function(proto) if proto.node else None


def _call(node: ir.Node) -> bytes:
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    outputs = ["" if value.name == "" else f"out{index}" for index, value in enumerate(node.outputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto.SerializeToString()


def _type_of(value: ir.Value | None) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    if value is not None and isinstance(value.type, ir.TensorType):
        dims = dims_of(value)
        return onnx.helper.make_tensor_type_proto(
            value.type.dtype.value, dims and [None if symbols.is_ours(size) else size for size in dims]
        )
    if value is not None and value.type is not None:
        ir.serde.serialize_type_into(proto, value.type)
    return proto
