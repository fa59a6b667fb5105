"""Adds nodes of onnxruntime's own domain, for which ONNX has no schemas to infer from."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from converter.ir.nodes import all_nodes, set_dims
from converter.ir.origins import origins_of, set_origins
from converter.ir.symbols import Dim

DOMAIN = "com.microsoft"


def own_operator(
    replaced: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    shapes: Sequence[Sequence[Dim] | None],
    **settings: float,
) -> Sequence[ir.Value]:
    """Insert a node before the one that it replaces. It has a float32 result for each of `shapes`."""
    assert replaced.graph is not None
    results = [ir.Value(type=ir.TensorType(ir.DataType.FLOAT)) for _ in shapes]
    for result, dims in zip(results, shapes, strict=True):
        set_dims(result, dims)
    node = ir.Node(DOMAIN, op_type, inputs, ir.convenience.convert_attributes(settings), outputs=results, version=1)
    set_origins(node, origins_of(replaced))
    replaced.graph.insert_before(replaced, node)
    return results


def declare_domain(graph: ir.Graph) -> None:
    if any(node.domain == DOMAIN for node in all_nodes(graph)):
        graph.opset_imports.setdefault(DOMAIN, 1)


def is_cached_attention(node: ir.Node | None) -> bool:
    return node is not None and (node.domain, node.op_type) == (DOMAIN, "GroupQueryAttention")
