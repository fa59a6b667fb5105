"""Applies the graph rewrites, in order, to the nodes that a model's outputs need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import dilated_conv, gelu, tf1_control_flow
from .assertions import ASSERTIONS, assertions
from .assignments import WRITERS, Change, thread_assignments
from .nodes import IDENTITIES, Graph, Node, Tensor, new_node, origin
from .schedule import schedule


class Prepared(NamedTuple):
    """All that one call of the model does, as tensors."""

    outputs: list[Tensor]
    assertions: list[Tensor]
    changes: list[Change]


def prepare(graph: Graph, outputs: Sequence[Tensor]) -> Prepared:
    executed = graph.executed(outputs)
    for loop in (*reversed(executed), *tf1_control_flow.structure(executed)):  # inner loops first
        if loop.op == "While":
            _alias_invariants(loop)
    prepared = Prepared(list(outputs), [], [])
    if any(op in ASSERTIONS or WRITERS.fullmatch(op) for op in {node.op for node in executed}):
        steps = schedule(outputs)
        results, changes = thread_assignments(steps, outputs)
        prepared = Prepared(results, assertions(steps), changes)
    for node in executed:
        if node.op == "BatchToSpaceND":
            dilated_conv.restore_dilation(node)
        elif node.op == "Mul":
            gelu.use_erf(node)
        elif node.op.startswith("FusedBatchNorm") and node.attribute("is_training", True):
            _separate_averages(node)
        # Skipped early, since they are a third of a SavedModel's nodes.
        elif node.op in IDENTITIES and len(node.inputs) == 1:
            node.aliases[0] = node.inputs[0]
    return prepared


def _alias_invariants(loop: Node) -> None:
    """Replace each loop variable that never changes with its initial value. TF2 passes weights into a loop this way."""
    for position, variable in enumerate(loop.parameters):
        if origin(loop.bodies[1][position]).node is variable:
            variable.aliases[0] = loop.aliases[position] = loop.inputs[position]


def _separate_averages(norm: Node) -> None:
    """In training, only the new moving averages depend on the old ones. Give them a node of their own."""
    averages = new_node(norm, norm.op, *norm.inputs, definition=norm.definition).node
    norm.aliases = {port: Tensor(averages, port) for port in (1, 2)}
    norm.inputs[3:] = norm.inputs[1:3]  # any vectors of the same length will do
