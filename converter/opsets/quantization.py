"""Quantization. Newer opsets name types in attributes; older ones take them from the scale or the zero point."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down, rebuilt


@down(23)("DequantizeLinear", "QuantizeLinear")
def in_the_type_of_the_scale(b: Builder, node: ir.Node, x: Value, scale: Value, zero: Value | None = None) -> Results:
    name = "precision" if node.op_type == "QuantizeLinear" else "output_dtype"
    dtype = ir.DataType(setting(node, name) or b.dtype(scale))
    operand = b.cast(x, dtype) if node.op_type == "QuantizeLinear" else x
    if operand is x and dtype == scale.dtype:
        node.attributes.pop(name, None)
        return None
    return rebuilt(b, node, [operand, b.cast(scale, dtype), zero], **{name: None})


@down(21)("QuantizeLinear")
def with_zero_point(b: Builder, node: ir.Node, x: Value, scale: Value, zero: Value | None = None) -> Results:
    dtype = ir.DataType(setting(node, "output_dtype"))
    if dtype == ir.DataType.UNDEFINED or setting(node, "block_size"):
        return None
    zero = zero or b.Expand(np.zeros((), dtype.numpy()), b.Shape(scale))
    return rebuilt(b, node, [x, scale, zero], output_dtype=None, block_size=None)
