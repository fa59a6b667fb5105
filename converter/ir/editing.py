"""Local edits to a graph, for passes and the opset step."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from converter.ir.checks import is_check
from converter.ir.nodes import all_nodes, detach, dims_of, use_count, with_inner
from converter.ir.origins import SOURCE_TENSORS, origins_of, set_origins, set_source_tensors, source_tensors
from converter.ir.shapes import inference

_OUTPUT_POSITIONS = "convert.output_positions"


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Make all readers of `old`, a node's output, read the equal value `new`, which is defined no later.

    `new` inherits the type, shape and source tensors of `old`. A graph output keeps its name, if needed via Identity.
    """
    if old is new:
        return
    if new.producer() is not None:
        new.type = new.type or old.type
        inference.refine(new, dims_of(old))
        if SOURCE_TENSORS in old.metadata_props:
            set_source_tensors(new, [*source_tensors(new), *source_tensors(old)])
    for user, index in old.uses():
        user.replace_input_with(index, new)
    if not old.is_graph_output():
        return
    graph, producer, new_producer = old.graph, old.producer(), new.producer()
    assert graph is not None and producer is not None
    if new_producer is None or new_producer.graph is not graph or new.is_graph_output():
        copy = ir.Node("", "Identity", [new], version=producer.version)
        set_origins(copy, origins_of(producer))
        graph.insert_before(producer, copy)
        new = copy.outputs[0]
        set_source_tensors(new, source_tensors(old))
        new.type, new.shape = old.type, old.shape
    new.name, new.doc_string = old.name, old.doc_string
    new.metadata_props.update(old.metadata_props | new.metadata_props)
    if not isinstance(old.type, ir.TensorType):
        new.type, new.shape = old.type, old.shape
    while old.is_graph_output():
        _replace_output(graph, old, new)


def _replace_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    """Cache the outputs' positions: searching the list for each one would be quadratic in their number."""
    positions: dict[ir.Value, int] = graph.meta.get(_OUTPUT_POSITIONS, {})
    at = positions.pop(old, len(graph.outputs))
    if at >= len(graph.outputs) or graph.outputs[at] is not old:  # not cached, or the outputs have changed since
        positions = graph.meta[_OUTPUT_POSITIONS] = {value: index for index, value in enumerate(graph.outputs)}
        at = positions.pop(old)
    graph.outputs[at], positions[new] = new, at


def replace_node(node: ir.Node, results: Sequence[ir.Value | None]) -> None:
    """Replace a node's outputs by equal values (`None` for an unused one), and remove what that leaves unused."""
    for old, new in zip(node.outputs, results, strict=False):
        if new is not None:
            replace_value(old, new)
    remove_if_unused(node)


def remove_if_unused(node: ir.Node) -> bool:
    """Remove the node if nothing reads it, then any producers that become unused. Returns whether it was removed."""
    pending = [node]
    while pending:
        current = pending.pop()
        if current.graph is None or any(map(use_count, current.outputs)) or is_check(current):
            continue
        feeding = (value.producer() for reader in with_inner(current) for value in reader.inputs if value is not None)
        pending += [producer for producer in feeding if producer is not None]
        detach(current)
        current.graph._nodes.remove(current)  # `Graph.remove` walks the graph's outputs each time
        current.graph = None
    return node.graph is None


def remove_unused(graph: ir.Graph) -> bool:
    """Remove every node that no output needs."""
    return any([remove_if_unused(node) for node in reversed(list(all_nodes(graph))) if node.graph])  # noqa: C419


def cast_node(value: ir.Value, dtype: ir.DataType, on_behalf_of: ir.Node) -> ir.Node:
    """A Cast node that is not yet in a graph. Unlike `Builder.cast`, this never folds a constant."""
    result = ir.Value(type=ir.TensorType(dtype), shape=value.shape)
    cast = ir.Node(
        "", "Cast", [value], [ir.AttrInt64("to", dtype.value)], outputs=[result], version=on_behalf_of.version
    )
    set_origins(cast, origins_of(on_behalf_of))
    return cast
