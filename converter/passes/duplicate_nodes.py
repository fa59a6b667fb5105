"""Merges nodes that have the same operator, inputs and attributes (common subexpression elimination)."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from converter.ir.nodes import RANDOM
from converter.ir.weights import LARGE_BYTES, weight_of
from converter.passes.sweep import Replacement, Rewrite

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")
_IDENTITY = "convert.identity"
_PLAIN = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS)


class Earlier:
    """The nodes that a sweep has visited, by key. A lookup sees the node's own graph and the main graph."""

    def __init__(self, main: ir.Graph) -> None:
        self._main = main
        self._nodes: dict[tuple[int, Hashable], ir.Node] = {}

    def find(self, node: ir.Node, key: Hashable) -> ir.Node | None:
        for graph in (self._main,) if node.graph is self._main else (self._main, node.graph):
            found = self._nodes.get((id(graph), key))
            if found is not None and found is not node and found.graph is graph:
                return found
        return None

    def find_or_add(self, node: ir.Node, key: Hashable) -> ir.Node | None:
        found = self.find(node, key)
        if found is None:
            self._nodes[id(node.graph), key] = node
        return found


def merge_duplicate_nodes(graph: ir.Graph) -> Rewrite:
    earlier = Earlier(graph)

    def first_equal(node: ir.Node) -> Replacement:
        key = None if node.op_type in RANDOM else _computation(node)
        first = None if key is None else earlier.find_or_add(node, key)
        return None if first is None else first.outputs

    return Rewrite((), first_equal)


def _computation(node: ir.Node) -> Hashable:
    """A key that is equal for nodes with equal results, or `None` if the node cannot be compared."""
    attributes = []
    for name, attribute in node.attributes.data.items():
        # `repr` distinguishes 0.0 from -0.0.
        if attribute.type in _PLAIN:
            attributes.append((name, repr(attribute.value)))
        elif attribute.type in _LISTS:
            attributes.append((name, repr(tuple(attribute.value))))
        elif node.op_type == "ConstantOfShape":
            attributes.append((name, repr((attribute.value.dtype, attribute.value.tobytes()))))
        else:
            return None
    inputs = map(_identity, node.inputs)
    omitted = tuple(output.name == "" for output in node.outputs)
    return (
        node.op_type,
        frozenset(inputs) if node.op_type in _COMMUTATIVE else tuple(inputs),
        frozenset(attributes),
        omitted,
    )


def _identity(value: ir.Value | None) -> Hashable:
    weight = weight_of(value)
    if weight is None or weight.nbytes >= LARGE_BYTES:
        return value
    if _IDENTITY not in weight.meta:
        numbers = weight.numpy()
        data = tuple(numbers.flat) if weight.dtype == ir.DataType.STRING else numbers.tobytes()
        weight.meta[_IDENTITY] = weight.dtype, weight.dims, data
    identity: Hashable = weight.meta[_IDENTITY]
    return identity
