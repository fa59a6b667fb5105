"""Keeps onnxruntime from fusing a residual Add with the LayerNormalization that follows.

On a CPU, its SkipLayerNormalization takes several times as long as the two nodes that it replaces. It fuses only an Add
of two rank-3 tensors of one shape.
"""

from __future__ import annotations

import functools

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, use_count
from converter.ir.weights import weight_of
from converter.passes.matching import either_order, is_rewritable, operand, producer_with_one_reader, rank_of
from converter.passes.sweep import Replacement, Rewrite, sweep

# The readers of a normalized value: LayerNormalization, or below opset 17 the first nodes of its expansion.
_NORMALIZING = (["LayerNormalization"], ["ReduceMean", "Sub"])


def keep_residuals_unfused(graph: ir.Graph) -> bool:
    return sweep(graph, Rewrite(["Add"], functools.partial(_unfused, move_biases=True)))


def residuals_as_sums(graph: ir.Graph) -> bool:
    """For a model that will be quantized. Its biases stay, since onnxruntime adds them inside its integer products."""
    return sweep(graph, Rewrite(["Add"], functools.partial(_unfused, move_biases=False)))


def _unfused(node: ir.Node, move_biases: bool) -> Replacement:
    y = node.outputs[0]
    if y.dtype != ir.DataType.FLOAT or use_count(y) > 2 or rank_of(y) != 3:
        return None
    if sorted(user.op_type for user, _ in y.uses()) not in _NORMALIZING:
        return None
    if not _may_have_one_shape(operand(node, 0), operand(node, 1)):
        return None
    # Sum is the last resort, since WebGPU, WebNN and CoreML lack it.
    as_add = _constant_of_rank_2(node) or (_bias_last(node) if move_biases else None)
    if as_add or node.version == 7:  # Sum broadcasts only from opset 8, and a dynamic size may be 1
        return as_add
    return Builder.before(node).Sum(*node.inputs)


def _may_have_one_shape(x: ir.Value, y: ir.Value) -> bool:
    """onnxruntime takes two sizes with one name as equal, although we have no proof that they are."""
    first, second = dims_of(x) or (), dims_of(y) or ()
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or (isinstance(a, str) and isinstance(b, str)) for a, b in pairs)


def _constant_of_rank_2(node: ir.Node) -> ir.Value | None:
    """A table of positions that is added to a batch of one needs no batch axis."""
    for x, table in either_order(node):
        if (weight := weight_of(table)) is not None and weight.dims[0] == 1 and is_rewritable(table):
            b = Builder.before(node)
            return b.Add(x, b.const(weight.reshaped(weight.dims[1:]), name=table.name))
    return None


def _bias_last(node: ir.Node) -> ir.Value | None:
    """`(x + bias) + residual` becomes `(x + residual) + bias`."""
    for biased, residual in either_order(node):
        add = producer_with_one_reader(node, biased, "Add")
        for x, bias in either_order(add) if add else ():
            if add and bias.const_value is not None and rank_of(bias) == 1:
                return Builder.before(node, add).Add(Builder.before(node).Add(x, residual), bias)
    return None
