"""Makes a float32 copy of a half-precision model that rounds wherever the original would.

On a CPU, onnxruntime cannot run bfloat16. It runs float16 as float32 without rounding, which would hide overflow.
"""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.dtypes import HALVES
from converter.ir.editing import cast_node
from converter.ir.nodes import all_nodes, bodies, is_op

# These take their result's type from an attribute, or must keep their operands' type.
_LEFT_ALONE = ("Cast", "CastLike", "Constant", "ConstantOfShape", "Identity", "QuantizeLinear", "DequantizeLinear")


def round_explicitly(model: ir.Model) -> None:
    graph = model.graph
    for node in list(all_nodes(graph)):
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        tensors = all(isinstance(value.type, ir.TensorType) for value in values)
        typed = "dtype" in node.attributes or "output_datatype" in node.attributes or bodies(node)
        if tensors and not typed and node.domain == "" and not is_op(node, *_LEFT_ALONE):
            _compute_in_float32(node)
    # Make bfloat16 inputs and outputs float32, since onnxruntime cannot exchange bfloat16 with numpy.
    for index, value in enumerate(graph.inputs):
        if value.dtype == ir.DataType.BFLOAT16 and value.const_value is None and len(graph):
            wide = graph.inputs[index] = ir.Value(
                name=value.name, type=ir.TensorType(ir.DataType.FLOAT), shape=value.shape
            )
            cast = cast_node(wide, ir.DataType.BFLOAT16, graph[0])
            graph.insert_before(graph[0], cast)
            value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
    for index, value in enumerate(graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            graph.append(cast := cast_node(value, ir.DataType.FLOAT, graph[-1]))
            cast.outputs[0].name = value.name
            graph.outputs[index] = cast.outputs[0]


def _compute_in_float32(node: ir.Node) -> None:
    graph = node.graph
    assert graph is not None
    for index, value in enumerate(node.inputs):
        if value is not None and value.dtype in HALVES:
            graph.insert_before(node, cast := cast_node(value, ir.DataType.FLOAT, node))
            node.replace_input_with(index, cast.outputs[0])
    for value in node.outputs:
        if value.dtype is not None and value.dtype in HALVES:
            cast = cast_node(value, value.dtype, node)
            graph.insert_after(node, cast)
            cast.outputs[0].name = value.name
            value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
            cast.replace_input_with(0, value)
            value.type = ir.TensorType(ir.DataType.FLOAT)
            cast.outputs[0].metadata_props.update(value.metadata_props)
            value.metadata_props.clear()
