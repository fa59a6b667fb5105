"""Helpers that read nodes and values of any opset. A node's `version` is the opset of its model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import onnx
import onnx_ir as ir

from converter.ir import symbols
from converter.ir.proven_shape import ProvenShape, proven_shape, sizes_of
from converter.ir.symbols import Dim
from converter.ir.weights import array_of

RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
NESTED = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


@functools.cache
def schema_for(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """The operator's schema in that opset, or `None` if the opset does not have it."""
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    return None if schema.deprecated else schema


@functools.cache
def signature(op_type: str, opset: int, domain: str = "") -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of an operator's inputs, and its attributes' definitions by name."""
    schema = schema_for(op_type, opset, domain)
    return (tuple(formal.name for formal in schema.inputs), schema.attributes) if schema else ((), {})


def is_op(node: ir.Node | None, *op_types: str) -> TypeGuard[ir.Node]:
    return node is not None and node.op_type in op_types and node.domain == ""


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def draws_random_numbers(node: ir.Node) -> bool:
    if is_op(node, "Dropout"):
        training = input_at(node, 2)
        return training is not None and ((known := array_of(training)) is None or bool(known.any()))
    return is_op(node, *RANDOM)


def setting(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute or a small constant input (`axes`, `pads`), whichever this opset makes it, as plain Python.

    If it is absent, returns `default`, or else the operator's default. If it is computed at run time, returns `None`.
    """
    if name in node.attributes:
        value = node.attributes[name].value
        return list(value) if isinstance(value, tuple) else value
    inputs, attributes = signature(node.op_type, node.version or 0, node.domain)
    if name in inputs and (given := input_at(node, inputs.index(name))) is not None:
        array = array_of(given)
        return None if array is None else array.tolist()
    if default is None and name in attributes and attributes[name].default_value.type:
        value = onnx.helper.get_attribute_value(attributes[name].default_value)
        return value.decode() if isinstance(value, bytes) else value
    return default


def dims_of(value: ir.Value | None) -> tuple[Dim, ...] | None:
    """A tensor's proven shape, or `None` if even its rank is unknown."""
    if value is None or (shape := value.shape) is None or not isinstance(value.type, ir.TensorType):
        return None
    return shape.sizes if type(shape) is ProvenShape else sizes_of(shape)


def static_dims(value: ir.Value | None) -> tuple[int, ...] | None:
    dims = dims_of(value)
    return dims if dims is not None and all(isinstance(dim, int) for dim in dims) else None  # type: ignore[return-value]


def set_dims(value: ir.Value, dims: Sequence[Dim | None] | None) -> None:
    value.shape = None if dims is None else proven_shape(tuple(symbols.unknown() if d is None else d for d in dims))


def use_count(value: ir.Value) -> int:
    """How often the value is read, by nodes and as a graph's output."""
    return len(value._uses) + value.is_graph_output()  # `uses()` copies, which is quadratic for a shared constant


def bodies(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():  # this runs very often, and the plain dict is much faster
        if attribute.type in NESTED and not attribute.is_ref():
            found += [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value
    return found


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph, then those nested in it, outer before inner."""
    yield graph
    for node in graph:
        for body in bodies(node):
            yield from all_graphs(body)


def all_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """All nodes in order, each before the nodes of its subgraphs. The graph may be edited during the iteration."""
    for node in graph:
        yield node
        if node.attributes.data and node.graph is not None:
            for body in bodies(node):
                yield from all_nodes(body)


def with_inner(node: ir.Node) -> list[ir.Node]:
    """The node and all the nodes in its subgraphs."""
    return [node, *(inner for body in bodies(node) for inner in all_nodes(body))]


def captured_values(body: ir.Graph) -> list[ir.Value]:
    """The values that a subgraph takes from outer scopes, each once, in order of use."""
    own: set[ir.Value] = set()
    used: dict[ir.Value | None, None] = {}
    for graph in all_graphs(body):
        own.update(graph.inputs, graph.initializers.values())
    for node in all_nodes(body):
        used.update(dict.fromkeys(node.inputs))
        own.update(node.outputs)
    for graph in all_graphs(body):
        used.update(dict.fromkeys(graph.outputs))
    return [value for value in used if value is not None and value not in own]


def operands(node: ir.Node) -> list[ir.Value]:
    """Every value that a node reads: its inputs, and the outer values that its subgraphs use."""
    inputs = [value for value in node.inputs if value is not None]
    return inputs + [value for body in bodies(node) for value in captured_values(body)]


def count_nodes(graph: ir.Graph) -> int:
    return sum(node.op_type != "Constant" for node in all_nodes(graph))


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that a caller must feed: those without a default."""
    return [value for value in graph.inputs if value.const_value is None]


def detach(node: ir.Node) -> None:
    """Disconnect a discarded node from its inputs, so that it no longer counts as their user."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    for body in bodies(node):
        for inner in body:
            detach(inner)
