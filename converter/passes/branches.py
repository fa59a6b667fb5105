"""Replaces an If whose condition is constant with the branch that it takes."""

from __future__ import annotations

import onnx_ir as ir

from converter.passes.matching import scalar_of
from converter.passes.sweep import Replacement, rewrites


@rewrites("If")
def inline_branch(node: ir.Node) -> Replacement:
    condition = scalar_of(node.inputs[0])
    if condition is None or node.graph is None:
        return None
    branch = node.attributes["then_branch" if condition else "else_branch"].as_graph()
    results, nodes = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    node.graph.insert_before(node, nodes)
    return results
