"""Replaces an If with one of its branches: the one that it always takes, or the only one that can run."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.shapes.inference import infer_node
from converter.ir.validation import schema_violation
from converter.passes.matching import scalar_of
from converter.passes.sweep import Replacement, rewrites


@rewrites("If")
def inline_branch(node: ir.Node) -> Replacement:
    condition = scalar_of(node.inputs[0])
    if condition is None:
        condition = _require_possible_branch(node)
    if condition is None or node.graph is None:
        return None
    branch = node.attributes["then_branch" if condition else "else_branch"].as_graph()
    results, nodes = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    node.graph.insert_before(node, nodes)
    return results


def _require_possible_branch(node: ir.Node) -> bool | None:
    """If just one branch fits the shapes, add a check that it is the one taken, and return its condition.

    This happens when the user fixes a size, and the other branch was built for another size.
    """
    then, otherwise = (all(map(_fits, node.attributes[key].as_graph())) for key in ("then_branch", "else_branch"))
    condition = node.inputs[0]
    if then == otherwise or condition is None:
        return None
    b = Builder.before(node)
    text = f"{condition.name or 'a condition'} == {then}, since the other branch does not fit the input shapes"
    b.require(condition if then else b.Not(condition), text)
    return then


def _fits(node: ir.Node) -> bool:
    try:
        infer_node(node)
    except Refusal:
        return schema_violation(node) is not None  # an invalid node is left for ONNX's checker to report
    return True
