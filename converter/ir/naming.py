"""Names nodes and values. Names depend only on origins and node order, so equal graphs get equal names."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from converter.ir.checks import CHECK
from converter.ir.nodes import all_graphs, all_nodes
from converter.ir.origins import origins_of, source_tensors

# In a .cir file, this name marks a constant that had no name.
UNNAMED = "~"


class Names:
    """Makes names unique by appending a number."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next = dict.fromkeys(taken, 1)

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._next:
            name = f"{wanted}_{self._next[wanted]}"
            self._next[wanted] += 1
        self._next[name] = 1
        return name


def make_weight_names_unique(graph: ir.Graph) -> None:
    """Rename weights as writing a .cir file does, so that the output is the same with or without that step."""
    interface = {*graph.inputs, *graph.outputs}
    names = Names(value.name or "" for value in interface)
    for value in {x: None for node in all_nodes(graph) for x in node.inputs if x and x.const_value is not None}:
        if value.name and value not in interface:
            value.name = names.take(value.name)


def fresh_names(graph: ir.Graph, *, mark_unnamed: bool = False) -> dict[ir.Value | ir.Node, str]:
    """Inputs, outputs and weights keep their names. Every other node and value is named after its origin."""
    names: dict[ir.Value | ir.Node, str] = {value: value.name or "" for value in (*graph.inputs, *graph.outputs)}
    for_values, for_nodes = Names(names.values()), Names()

    def name(value: ir.Value | None, wanted: str) -> None:
        if value is not None and value not in names:
            names[value] = for_values.take(wanted)

    nodes = list(all_nodes(graph))
    for node in nodes:
        for value in node.inputs:
            if value is not None and value.const_value is not None and value.name:
                name(value, value.name)
    for node in nodes:
        origin = next(iter(origins_of(node)), None)
        if origin is None or not origin.name:
            names[node] = for_nodes.take(node.op_type)
        elif origin.operator == CHECK:
            # A runtime that stops names the failing node, so the name states the condition.
            suffix = "" if node.op_type == "Gather" else f"/{node.op_type}"
            names[node] = for_nodes.take(f"{CHECK}: {origin.name}{suffix}")
        else:
            same = origin.operator == node.op_type
            names[node] = for_nodes.take(origin.name if same else f"{origin.name}/{node.op_type}")
        for index, value in enumerate(node.inputs):
            name(value, UNNAMED if mark_unnamed else f"{names[node]}:in{index}")
        for index, value in enumerate(node.outputs):
            tensor = next((tensor for tensor in source_tensors(value) if tensor.permutation is None), None)
            if value.name == "" and not value.uses():  # an optional output that is left out
                names[value] = ""
            name(value, tensor.key if tensor else f"{names[node]}:{index}")
    for scope in all_graphs(graph):
        for value in (*scope.inputs, *scope.initializers.values(), *scope.outputs):
            name(value, UNNAMED if mark_unnamed else "value")
    return names
