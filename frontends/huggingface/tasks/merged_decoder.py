"""Makes one graph serve both the first step and later steps of a decoder that attends to an encoder.

The captured graph takes the decoder's cache as input, and projects the encoder's states to keys and values. We put one
`If` in front that supplies both caches. On later steps it passes the inputs through. On the first step it gives an
empty decoder cache and computes the projections. The decoder's layers stay outside it, so they are not duplicated.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from onnx_ir import DataType

from converter.options import Dims

from ...pytorch.graph.aliasing import needed_nodes
from ...pytorch.graph.input_sizes import Interface
from ...pytorch.graph.nodes import Declared, Export, Graph, Node, Ref
from .state import present_name

FLAG = "use_cache_branch"


def merge_first_step(cached: Mapping[str, Dims], export: Export, interface: Interface) -> None:
    """Edit the captured graph in place. `cached` has the shape of each input of both caches."""
    graph = export.graph
    own = {name: key for key, name in export.inputs.items() if name in cached}
    results = dict(zip(export.output_names, graph.outputs, strict=True))
    # For each cache input, the value that the layers read. The `If` now produces these values, and the graph's inputs
    # are keyed by their own names.
    read = [own.get(name) or results[present_name(name)].name for name in cached]
    for (name, dims), key in zip(cached.items(), read, strict=True):
        sizes = graph.declared[key].sizes
        graph.declared[name] = Declared(graph.declared[key].dtype, (*sizes[:2], dims[2], sizes[3]))
    graph.declared[FLAG] = Declared(DataType.BOOL, (1,))
    graph.inputs = [key for key in graph.inputs if key not in read] + [*cached, FLAG]
    export.inputs = {key: name for key, name in export.inputs.items() if name not in cached}
    export.inputs |= {name: name for name in (*cached, FLAG)}
    interface.shapes |= {**cached, FLAG: (1,)}

    emptied = [Node("aten.slice.Tensor", [Ref(name), 2, 0, 0], {}, [key]) for name, key in own.items()]
    first = Graph(graph.inputs, emptied + graph.nodes, list(map(Ref, read)))
    first.nodes = list(needed_nodes(first))
    used = {*cached, *(name for node in first.nodes for name in node.reads())}
    first.inputs = [key for key in graph.inputs if key in used]
    later = Graph(first.inputs, [], list(map(Ref, cached)))
    choice = Node("higher_order.cond", [Ref(FLAG), later, first, list(map(Ref, first.inputs))], {}, [*read], "cache")
    graph.nodes = [choice, *(_without_results(node, read) for node in graph.nodes if not _gives_only(node, read))]


def _gives_only(node: Node, names: Sequence[str]) -> bool:
    return bool(node.outputs) and set(node.outputs) <= set(names)


def _without_results(node: Node, names: Sequence[str]) -> Node:
    """A branch may give a projection among other results."""
    return dataclasses.replace(node, outputs=[None if name in names else name for name in node.outputs])
