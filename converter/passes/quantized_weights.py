"""Transposes and reshapes the integers of a quantized weight, so that its DequantizeLinear stands next to its layer.

Runtimes fuse the two only there.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import is_op, setting, static_dims
from converter.ir.weights import Weight, weight_of
from converter.passes.derived_weights import can_derive, derived
from converter.passes.matching import is_rewritable, operand, producer_with_one_reader, rank_of, settings_of
from converter.passes.reshapes import RESHAPES
from converter.passes.sweep import Replacement, rewrites
from converter.passes.transposes import permutation


@rewrites("Transpose", *RESHAPES)
def rearrange_before_dequantizing(node: ir.Node) -> Replacement:
    inner = producer_with_one_reader(node, node.inputs[0], "DequantizeLinear")
    if inner is None or not is_rewritable(inner.inputs[0]) or not can_derive(*inner.inputs):
        return None
    before, after = static_dims(operand(inner)), static_dims(node.outputs[0])
    order = permutation(node) if is_op(node, "Transpose") else None
    if not before or after is None:
        return None
    axis: int | None = None
    in_blocks = bool(setting(inner, "block_size", 0))
    if rank_of(inner.inputs[1]) != 0:
        old = setting(inner, "axis") % len(before)
        same = (
            at
            for at, size in enumerate(after)
            if (size, math.prod(after[:at])) == (before[old], math.prod(before[:old]))
        )
        axis = order.index(old) if order else next(same, None)
        if axis is None or (in_blocks and not (order and all(map(weight_of, filter(None, inner.inputs))))):
            return None

    def change(weight: Weight) -> Weight:
        return weight.transposed(order) if order else weight.reshaped(after)

    # The scales of blocks have the weight's rank, and move with it.
    inputs = [_changed(x, change) if index == 0 or in_blocks else x for index, x in enumerate(inner.inputs)]
    return Builder.before(node, inner).DequantizeLinear(*inputs, **settings_of(inner, axis=axis))


def _changed(x: ir.Value | None, change: Callable[[Weight], Weight]) -> ir.Value | None:
    weight = weight_of(x)
    return None if weight is None else derived(change(weight), x)
