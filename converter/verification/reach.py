"""Which outputs of a graph depend on certain values, such as random numbers."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.nodes import dims_of, draws_random_numbers, is_op, operands, with_inner


def reached_from(graph: ir.Graph, start: Iterable[ir.Value]) -> set[ir.Value]:
    reached = set(start)
    for node in graph if reached else ():
        if reached.intersection(operands(node)) and not _reads_a_known_shape(node):
            reached.update(node.outputs)
    return reached


def _reads_a_known_shape(node: ir.Node) -> bool:
    dims = dims_of(node.inputs[0]) if is_op(node, "Shape", "Size") else None
    return dims is not None and not any(map(symbols.is_ours, dims))


def random_values_in(graph: ir.Graph) -> set[ir.Value]:
    drawing = (node for node in graph if any(map(draws_random_numbers, with_inner(node))))
    return reached_from(graph, (value for node in drawing for value in node.outputs))
