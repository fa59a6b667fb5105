"""Simplifies arithmetic on dynamic sizes, using the results that shape inference has proven."""

from __future__ import annotations

import itertools

import numpy as np
import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.nodes import is_op, setting, static_dims
from converter.ir.shapes.tracking import Contents, contents
from converter.ir.symbols import Dim
from converter.ir.weights import constant
from converter.passes.duplicate_nodes import Earlier
from converter.passes.matching import is_only_read_by, numbers_of, operand, producer_of, rank_of
from converter.passes.sweep import Replacement, Rewrite, rewrites
from converter.passes.transposes import permutation

_ON_SIZES = ("Shape", "Size", "Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Concat", "Cast", "Add", "Sub",
             "Mul", "Div", "ReduceProd", "Where")  # fmt: skip


def share_sizes(graph: ir.Graph) -> Rewrite:
    """Each size is read once, from the first Shape node that has it."""
    earlier = Earlier(graph)

    def shared(node: ir.Node) -> Replacement:
        output = node.outputs[0]
        sizes = _chosen(node) if node.op_type == "Where" else contents(output)
        if not sizes or None in sizes:
            return None
        if duplicate := earlier.find_or_add(node, (output.dtype, rank_of(output), sizes)):
            return duplicate.outputs[0]
        if node.op_type != "Shape":
            return _from_shapes(node, sizes, earlier) if output.dtype == ir.DataType.INT64 else None
        for size in sizes:
            earlier.find_or_add(node, size)
        return None

    return Rewrite(_ON_SIZES, shared)


def _chosen(where: ir.Node) -> Contents | None:
    first, second, blank = map(contents, (*where.inputs[1:], where.outputs[0]))
    if not first or not second or not blank or (condition := numbers_of(where.inputs[0])) is None:
        return None
    return tuple(
        first[n % len(first)] if condition.item(n % condition.size) else second[n % len(second)]
        for n in range(len(blank))
    )


def _from_shapes(node: ir.Node, sizes: Contents, earlier: Earlier) -> ir.Value | None:
    """Rebuild the node's result from constants and elements of earlier Shape nodes, if that takes fewer nodes."""
    entries: list[tuple[ir.Value | None, Dim | None]] = []
    for size in sizes:
        shape = earlier.find(node, size) if isinstance(size, str) else None
        known = (contents(shape.outputs[0]) or ()) if shape else ()
        if isinstance(size, str) and size not in known:
            return None
        entries.append((shape.outputs[0], known.index(size)) if shape else (None, size))
    runs = [(shape, [n for _, n in run]) for shape, run in itertools.groupby(entries, key=lambda entry: entry[0])]
    if len(runs) == 1:
        shorter = node.inputs[0] is not runs[0][0] or not is_op(node, "Gather", "Slice")
    else:
        shorter = is_op(node, "Cast", "Where") or (node.op_type == "Concat" and len(runs) < len(node.inputs))
    if not shorter:
        return None
    b, dims = Builder.before(node), -1 if rank_of(node.outputs[0]) else ()
    arrays = [(shape, np.array(numbers, np.int64).reshape(dims)) for shape, numbers in runs]
    parts = [b.const(numbers) if shape is None else b.Gather(shape, numbers, axis=0) for shape, numbers in arrays]
    return parts[0] if len(parts) == 1 else b.Concat(*parts, axis=0)


@rewrites("Equal", "Less")
def compare_sizes(node: ir.Node) -> Replacement:
    """Fold comparisons of sizes. Exporters often compare a size with -1, and a size is never negative."""
    left, right, dims = contents(node.inputs[0]), contents(node.inputs[1]), static_dims(node.outputs[0])
    if not left or not right or dims is None:
        return None
    pairs = itertools.islice(zip(itertools.cycle(left), itertools.cycle(right)), max(len(left), len(right)))
    answers = [_compared(node.op_type, *pair) for pair in pairs]
    return None if None in answers else constant(np.array(answers, bool).reshape(dims))


def _compared(op_type: str, left: Dim | None, right: Dim | None) -> bool | None:
    if left is None or right is None:
        return None
    gap = symbols.subtract(left, right)
    if isinstance(gap, int):
        return gap == 0 if op_type == "Equal" else gap < 0
    return False if isinstance(right, int) and right < (op_type == "Less") else None


@rewrites("Shape")
def measure_before_transpose(node: ir.Node) -> Replacement:
    """If only the shape of a Transpose is used, read it from the Transpose's input instead."""
    x = operand(node)
    transpose = producer_of(x, "Transpose")
    if transpose is None or (order := permutation(transpose)) is None or not is_only_read_by(x, "Shape"):
        return None
    b, wanted = Builder.before(node), order[setting(node, "start", 0) : setting(node, "end", len(order))]
    return b.Gather(b.Shape(operand(transpose)), np.array(wanted, np.int64), axis=0)


RULES = (compare_sizes, measure_before_transpose)
