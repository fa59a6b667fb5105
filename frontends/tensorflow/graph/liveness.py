"""Finds the tensors that a model's outputs need, through branches and loops too."""

from __future__ import annotations

from collections.abc import Iterable

from .nodes import Node, Tensor, resolved

Users = dict[Tensor, list[Node | None]]  # `None` means that the tensor is a model output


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
