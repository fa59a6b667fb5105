"""Finds the tensors that a model's outputs need, through branches and loops too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from frontends.tensorflow.graph import dilated_conv, gelu, tf1_control_flow
from frontends.tensorflow.graph.nodes import IDENTITIES, Graph, Node, Tensor, origin, resolved

Users = dict[Tensor, list[Node | None]]  # `None` means that the tensor is a model output


def prepare(graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
    """Link the nodes that run for these outputs, apply the graph rewrites to them, and return them."""
    executed = graph.executed(outputs)
    for loop in (*reversed(executed), *tf1_control_flow.structure(executed)):  # inner loops first
        if loop.op == "While":
            _alias_invariants(loop)
    for node in executed:
        if node.op == "BatchToSpaceND":
            dilated_conv.restore_dilation(node)
        elif node.op == "Mul":
            gelu.use_erf(node)
        # Skipped early, since they are a third of a SavedModel's nodes.
        elif node.op in IDENTITIES and len(node.inputs) == 1:
            node.aliases[0] = node.inputs[0]
    return executed


def _alias_invariants(loop: Node) -> None:
    """Replace each loop variable that never changes with its initial value. TF2 passes weights into a loop this way."""
    for position, variable in enumerate(loop.parameters):
        if origin(loop.bodies[1][position]).node is variable:
            variable.aliases[0] = loop.aliases[position] = loop.inputs[position]


def needed_tensors(outputs: Iterable[Tensor]) -> Users:
    """Each needed tensor, with the nodes that read it."""
    users: Users = {}
    opened: set[Node] = set()
    pending: list[tuple[Tensor, Node | None]] = [(tensor, None) for tensor in outputs]
    while pending:
        given, user = pending.pop()
        node, port = tensor = resolved(given)
        if tensor not in users:
            users[tensor] = []
            reads = _variable_reads(node.stands_for) if node.stands_for else _result_reads(node, port)
            loop = node.stands_for.node if node.stands_for else node
            pending += [(read, loop) for read in reads]
            if not node.bodies and node not in opened:
                opened.add(node)
                pending += [(read, node) for read in node.inputs]
        users[tensor].append(user)
    return users


def _variable_reads(variable: Tensor) -> list[Tensor]:
    loop, position = variable
    return [loop.inputs[position], loop.bodies[1][position]]


def _result_reads(node: Node, port: int) -> list[Tensor]:
    if not node.bodies:
        return []
    if port >= len(node.bodies[-1]):
        raise node.scope.graph.damaged(f"'{node.name}' has no result {port}")
    if node.op == "While":
        return [node.bodies[0][0], Tensor(node.parameters[port], 0)]
    return [node.inputs[0], *(results[port] for results in node.bodies)]
