"""Leaves out attributes that have their default value.

Runtimes are tested mostly on files that omit them. OpenCV, for one, takes any HardSigmoid that states its `beta` and
feeds a Mul for a HardSwish.
"""

from __future__ import annotations

import functools

import onnx
import onnx_ir as ir

from converter.ir.nodes import all_nodes, signature

# The default axis of several operators has changed between opsets, and OpenCV cannot load a Resize without its mode.
# onnx 1.23 infers the shape of an STFT as if `onesided` were off by default.
_ALWAYS_STATED = ("axis", "mode", "onesided")
_SCALARS = (onnx.AttributeProto.INT, onnx.AttributeProto.FLOAT, onnx.AttributeProto.STRING)


def drop_default_attributes(graph: ir.Graph) -> None:
    for node in all_nodes(graph):
        if node.domain == "" and node.attributes:
            for name, default in _defaults(node.op_type, node.version or 0).items():
                if name in node.attributes and node.attributes[name].value == default:
                    del node.attributes[name]


@functools.cache
def _defaults(op_type: str, opset: int) -> dict[str, int | float | str]:
    values = {
        name: onnx.helper.get_attribute_value(definition.default_value)
        for name, definition in signature(op_type, opset)[1].items()
        if definition.default_value.type in _SCALARS and name not in _ALWAYS_STATED
    }
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
