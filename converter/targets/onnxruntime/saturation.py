"""Makes a quantized model's int8 tensors unsigned, so that onnxruntime's integer kernels do not saturate.

Without VNNI, x86 multiplies uint8 by int8 with an instruction that adds pairs of products in 16 bits, and clips the
sum. The kernel for two uint8 factors is exact. Adding 128 to a level and to its zero point keeps the number that it
stands for.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.evaluation import RESHAPING
from converter.ir.nodes import all_nodes, input_at, is_op, static_dims
from converter.ir.weights import weight_of
from converter.passes.matching import operand, producer_of, settings_of

_INT8, _UINT8 = ir.DataType.INT8, ir.DataType.UINT8
_SHIFT = 128
# The largest int8 weight that is safe beside uint8 activations: two products of it and 255 fit in 16 bits.
RANGE_WITH_UINT8 = 64
# onnxruntime moves a DequantizeLinear past these, to fuse it with a later layer.
_PASSED_THROUGH = ("MaxPool", "Slice", "Transpose", *RESHAPING)


def multiply_unsigned(graph: ir.Graph) -> bool:
    factors = {factor for node in all_nodes(graph) if (factor := _saturating_factor(node))}
    if not factors:
        return False
    shifted: dict[ir.Value, ir.Value] = {}
    # Activations change too, since onnxruntime has no kernel for int8 activations with uint8 weights.
    for node in [node for node in all_nodes(graph) if node in factors or _dequantizes_int8_activation(node)]:
        b, levels = Builder.before(node), operand(node)
        if levels not in shifted or shifted[levels].graph not in (None, node.graph):
            shifted[levels] = _unsigned(b, levels)
        replace_node(node, [b.DequantizeLinear(shifted[levels], *_unsigned_grid(b, node), **settings_of(node))])
    return True


def _saturating_factor(node: ir.Node) -> ir.Node | None:
    """The DequantizeLinear of a layer's second factor, if the layer's integer kernel could saturate."""
    if not is_op(node, "Conv", "Gemm", "MatMul"):
        return None
    first, second = _dequantizer(operand(node, 0)), _dequantizer(operand(node, 1))
    if not first or not second or operand(first).dtype not in (_INT8, _UINT8) or operand(second).dtype != _INT8:
        return None
    weight = weight_of(operand(second))
    is_small = weight is not None and all(
        part.min(initial=0) >= -RANGE_WITH_UINT8 and part.max(initial=0) <= RANGE_WITH_UINT8
        for part in (np.frombuffer(chunk, np.int8) for chunk in weight.chunks())
    )
    return None if is_small else second


def _dequantizer(value: ir.Value) -> ir.Node | None:
    while mover := producer_of(value, *_PASSED_THROUGH):
        value = operand(mover)
    return producer_of(value, "DequantizeLinear")


def _dequantizes_int8_activation(node: ir.Node) -> bool:
    return is_op(node, "DequantizeLinear") and operand(node).dtype == _INT8 and weight_of(operand(node)) is None


def _unsigned(b: Builder, levels: ir.Value) -> ir.Value:
    if (weight := weight_of(levels)) is not None:
        return b.const(weight.mapped(lambda part: part.astype(np.int16) + _SHIFT, _UINT8), name=levels.name)
    if quantizer := producer_of(levels, "QuantizeLinear"):
        settings = settings_of(quantizer, output_dtype=None)
        return b.QuantizeLinear(operand(quantizer), *_unsigned_grid(b, quantizer), **settings)
    return b.cast(b.Add(b.cast(levels, ir.DataType.INT32), _SHIFT), _UINT8)


def _unsigned_grid(b: Builder, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    """The scale and the shifted zero point of a QuantizeLinear or a DequantizeLinear."""
    scale, zero_point = operand(node, 1), input_at(node, 2)
    if zero_point is not None:
        return scale, _unsigned(b, zero_point)
    if (dims := static_dims(scale)) is not None:
        return scale, b.const(np.full(dims, _SHIFT, np.uint8))
    return scale, b.Expand(np.uint8(_SHIFT), b.Shape(scale))
