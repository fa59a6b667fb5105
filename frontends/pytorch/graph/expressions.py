"""Writes a graph's arithmetic on sizes as Python text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .nodes import Graph, Ref

_SIGNS = {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
    "gt": ">", "ge": ">=", "and_": "and", "or_": "or",
}  # fmt: skip
_DEEPEST = 5


class Expressions:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._producers = {name: node for node in graph.nodes for name in node.outputs}

    def text(self, argument: Any, leaf: Callable[[str], str], depth: int = 0) -> str:
        """`leaf` gives the text for a number that is not the result of arithmetic, from its name in the graph."""
        if not isinstance(argument, Ref):
            return str(argument)
        node = self._producers.get(argument.name)
        sign = node and _SIGNS.get(node.operator.removeprefix("python."))
        if node is None or sign is None or depth == _DEEPEST:
            return leaf(argument.name)
        text = f" {sign} ".join(self.text(operand, leaf, depth + 1) for operand in node.args)
        return f"({text})" if depth else text

    def declared_size(self, name: str) -> str:
        """As a `leaf`: the symbolic size that a `sym_size` node reads. Any other number keeps its name."""
        match self._producers.get(name):
            case node if node and node.family == "aten.sym_size":
                match node.args:
                    case [Ref(tensor), int(axis)] if tensor in self._graph.declared:
                        return f"({self._graph.declared[tensor].sizes[axis]})"
        return name
