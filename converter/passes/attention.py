"""Fuses `softmax(q @ k.T * scale + mask) @ v` into Attention, if the heads are already split."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting
from converter.passes.matching import (
    available,
    either_order,
    operand,
    producer_of,
    producer_with_one_reader,
    rank_of,
    scalar_of,
)
from converter.passes.sweep import Replacement, rewrites
from converter.passes.transposes import transposed

# onnxruntime's Attention treats the lowest float as minus infinity: a row of them gives zeros, but Softmax gives equal
# weights. Scaling the mask by this factor keeps Softmax's behaviour.
_JUST_BELOW_ONE = np.float32(1 - 2**-23)


@rewrites("MatMul")
def attention(node: ir.Node) -> Replacement:
    softmax, v = producer_with_one_reader(node, node.inputs[0], "Softmax"), operand(node, 1)
    if softmax is None or v.dtype != ir.DataType.FLOAT or not available("Attention", node):
        return None
    if setting(softmax, "axis") not in (-1, 3):
        return None
    add = producer_with_one_reader(node, softmax.inputs[0], "Add")
    for logits, mask in either_order(add) if add else [(operand(softmax), None)]:
        scores, scale = _unscaled(logits)
        if (product := producer_with_one_reader(node, scores, "MatMul")) is None:
            continue
        (q, q_scale), (keys, k_scale) = _unscaled(operand(product)), _unscaled(operand(product, 1))
        scale *= q_scale * k_scale
        if not (0 < scale < math.inf and producer_of(keys, "Transpose") and _fit(q, keys, v, mask)):
            continue
        b = Builder.before(node, product, softmax)
        k = transposed(b, keys, (0, 1, 3, 2))
        if mask is not None:
            mask = b.Mul(mask, _JUST_BELOW_ONE)
            if b.dims(mask)[-2:] != (b.dims(q)[2], b.dims(v)[2]):
                mask = b.Expand(mask, [b.dim(q, 2), b.dim(v, 2)])
        return b.Attention(q, k, v, mask, scale=scale)
    return None


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    if node := producer_of(value, "Mul", "Div"):
        for x, factor in either_order(node)[: 2 if node.op_type == "Mul" else 1]:
            if (number := scalar_of(factor)) and rank_of(x) == rank_of(value):
                return x, number if node.op_type == "Mul" else 1 / number
    return value, 1.0


def _fit(q: ir.Value, keys: ir.Value, v: ir.Value, mask: ir.Value | None) -> bool:
    """Whether the shapes suit Attention, which broadcasts only its mask."""
    shapes = [dims_of(x) or () for x in (q, keys, v)]
    if any(len(dims) != 4 or dims[:2] != shapes[0][:2] for dims in shapes):
        return False
    dims = () if mask is None else dims_of(mask)
    if dims is None or len(dims) > 4:
        return False
    return all(size in (1, wanted) for size, wanted in zip(reversed(dims[:-1]), reversed(shapes[0][:3]), strict=False))
