"""Converts a graph one opset version at a time. A node that cannot be converted keeps its version, and is reported."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import NamedTuple

import onnx
import onnx_ir as ir

from converter.errors import BAD_VALUE_ERRORS, Refusal, first_line
from converter.ir.builder import Builder
from converter.ir.editing import remove_unused, replace_node
from converter.ir.nodes import all_nodes
from converter.opsets.check_node import fit
from converter.opsets.function_bodies import fold_small
from converter.opsets.tables import Results, mend, rule_for

# From this opset on, ONNX's checker accepts every node that the `mend` rules would rewrite.
_MENDED_OPSET = 22


class Obstacle(NamedTuple):
    nearest: int  # the opset closest to the target in which the node can be written
    reason: str


def step_through_versions(graph: ir.Graph, source: int, target: int) -> dict[ir.Node, Obstacle]:
    direction = 1 if target > source else -1
    obstacles: dict[ir.Node, Obstacle] = {}
    nodes = _standard_nodes(graph)
    for near in range(source, target, direction):
        far = near + direction
        newer = max(near, far)
        stuck: dict[ir.Node, Obstacle] = {}
        folded = False
        # Repeat, because the nodes that a rule or a function body adds may need the same step.
        while waiting := [
            node
            for node in nodes
            if _is_redefined(node.op_type, newer)
            and ((node.version or source) - far) * direction < 0
            and node not in obstacles
            and node not in stuck
        ]:
            for node in waiting:
                if node.graph is not None and (reason := _why_not(_step, node, near, far)):
                    stuck[node] = Obstacle(near, reason)
            if stuck and not folded:  # folding may produce the constant that a rule needs
                fold_small(all_nodes(graph))
                remove_unused(graph)
                stuck, folded = {}, True
            if folded or any(node.graph is None for node in waiting):
                nodes = _standard_nodes(graph)
        obstacles |= stuck
    return {node: obstacles[node] for node in nodes if node in obstacles}


def apply_final_rules(graph: ir.Graph, opset: int, skipped: Container[ir.Node]) -> dict[ir.Node, Obstacle]:
    """Set each node's opset, and rewrite the nodes that ONNX's checker would reject in that opset."""
    obstacles = {}
    for node in _standard_nodes(graph):
        node.version = opset
        if node.op_type in mend and node.graph is not None and node not in skipped:
            reason = _why_not(_apply, mend.rules[node.op_type], node, opset)
            obstacles.update({node: Obstacle(_MENDED_OPSET, reason)} if reason else {})
    return obstacles


def _standard_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in all_nodes(graph) if node.domain == ""]


def _why_not(action: Callable[..., object], *arguments: object) -> str | None:
    try:
        action(*arguments)
    except Refusal as refusal:
        return refusal.message
    except BAD_VALUE_ERRORS as error:
        return f"either it is invalid, or we have a bug: {type(error).__name__}: {first_line(error)}"
    return None


def _step(node: ir.Node, near: int, far: int) -> None:
    node.version = near
    rule = rule_for(node.op_type, near, far)
    if rule is None or not _apply(rule, node, far):
        fit(node, far)


def _apply(rule: Callable[..., Results], node: ir.Node, opset: int) -> bool:
    """Returns whether the rule replaced the node."""
    results = rule(Builder.before(node, opset=opset), node, *node.inputs)
    if results is None:
        return False
    replace_node(node, [results] if isinstance(results, ir.Value) else results)
    if node.graph is not None:
        raise Refusal(f"opset {opset} cannot give all its outputs")
    return True


@functools.cache
def _is_redefined(op_type: str, opset: int) -> bool:
    """Whether this opset has a new definition of the operator, or deprecates it."""
    try:
        return bool(onnx.defs.get_schema(op_type, opset).since_version == opset)
    except (onnx.defs.SchemaError, TypeError):
        return False
