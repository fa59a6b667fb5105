"""Keeps onnxruntime from fusing a residual Add with the LayerNormalization that follows.

On a CPU, its SkipLayerNormalization takes several times as long as the two nodes that it replaces.
"""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import use_count
from converter.passes.matching import rank_of
from converter.passes.sweep import Replacement, rewrites, sweep

# The readers of a normalized value: LayerNormalization, or below opset 17 the first nodes of its expansion.
_NORMALIZING = (["LayerNormalization"], ["ReduceMean", "Sub"])


def keep_residuals_unfused(graph: ir.Graph) -> bool:
    return sweep(graph, _residual_as_sum)


@rewrites("Add")
def _residual_as_sum(node: ir.Node) -> Replacement:
    y = node.outputs[0]
    if y.dtype != ir.DataType.FLOAT or use_count(y) > 2 or any(rank_of(x) != 3 for x in node.inputs):
        return None
    # Sum broadcasts only from opset 8.
    if sorted(user.op_type for user, _ in y.uses()) not in _NORMALIZING or node.version == 7:
        return None
    return Builder.before(node).Sum(*node.inputs)
