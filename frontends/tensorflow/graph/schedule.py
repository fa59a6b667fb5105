"""The order in which TensorFlow runs a graph's nodes. It matters for nodes that have an effect besides their result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...common.order import needed_in_order
from .nodes import Node, Tensor


class Step(NamedTuple):
    node: Node
    bodies: list[list[Step]]  # for an If, a Case or a While: the steps of each of `node.bodies`


def schedule(outputs: Sequence[Tensor]) -> list[Step]:
    """The nodes that run for these outputs, each after all that it waits for. Function calls are inlined."""
    placed: set[Node] = set()

    def waiting(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node not in placed]

    def steps(ends: Iterable[Node]) -> list[Step]:
        order = needed_in_order(waiting(ends), lambda node: waiting(_waits_for(node)))
        placed.update(order)
        return [Step(node, [steps(_ends(node, index)) for index in range(len(node.bodies))]) for node in order]

    return steps(_producers(outputs))


def all_nodes(steps: Iterable[Step]) -> Iterator[Node]:
    """The nodes of these steps, and those inside their bodies."""
    for node, bodies in steps:
        yield node
        for body in bodies:
            yield from all_nodes(body)


def _producers(tensors: Iterable[Tensor]) -> list[Node]:
    return [node for node, port in tensors if port not in node.fed]


def _waits_for(node: Node) -> list[Node]:
    if node.op in ("Merge", "Exit"):  # the end of a branch or loop of TF1, which is now one If or While node
        return [*node.control, *_producers(node.aliases.values())]
    # A called function's nodes come last, since they wait for all that the call waits for.
    called = node.inner[0] if node.inner and not node.bodies else []
    return [*node.control, *_producers(node.inputs), *called]


def _ends(owner: Node, index: int) -> list[Node]:
    return owner.inner[index] if owner.inner else _producers(owner.bodies[index])
