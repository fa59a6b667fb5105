"""Sinks and cancels Transposes.

A region is a connected set of nodes that can work in any layout. It is transposed as a whole if that leaves fewer
Transposes on its border, so branches and skip connections need no special case, and the work is linear.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.checks import is_check
from converter.ir.editing import remove_if_unused, replace_node, replace_value
from converter.ir.nodes import all_graphs, dims_of, is_op, use_count
from converter.ir.origins import origins_of
from converter.ir.weights import weight_of
from converter.passes import movable
from converter.passes.matching import FEW_READERS, is_rewritable, operand, producer_of, rank_of
from converter.passes.transposes import (
    Order,
    composed,
    hand_over_records,
    inverse,
    is_identity,
    join_transposes,
    moves_data,
    permutation,
    transposed,
    untransposed,
)

# Costs. Of two equally good layouts, the one with no Transpose next to a Conv lets more fold into that Conv.
_TRANSPOSE = 1000
_RESHAPE = 10
_BESIDE_CONV = 15
_OFF_THE_LAST_AXIS = {"Softmax": 100, "LogSoftmax": 100, "Hardmax": 100, "MatMul": 100, "LayerNormalization": 600}

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "BatchNormalization", "MaxPool", "AveragePool")
_MOST_CANDIDATES = 4


def sink_transposes(graph: ir.Graph) -> bool:
    changed = False
    for inner in list(all_graphs(graph)):
        if not any(is_op(node, "Transpose") for node in inner):
            continue
        # Some operators need extra nodes to change layout. Accept that only if a frontend put Transposes around each
        # Conv.
        fixed = frozenset() if any(map(_wraps_a_conv, inner)) else movable.RESPELLED
        changed |= _transpose_regions(inner, movable.SLOW_OFF_LAST_AXIS | movable.RESPELLED)
        changed |= _transpose_regions(inner, fixed)
    return changed


def _wraps_a_conv(node: ir.Node) -> bool:
    """Whether this is a Transpose that was lowered from the same layer as a Conv next to it."""
    if not is_op(node, "Transpose"):
        return False
    neighbours = (operand(node).producer(), *node.outputs[0].consumers())
    return any(is_op(conv, "Conv") and set(origins_of(conv)) & set(origins_of(node)) for conv in neighbours)


def _transpose_regions(graph: ir.Graph, fixed: frozenset[str]) -> bool:
    changed = False
    for nodes in list(
        _regions(graph, lambda node: node.op_type not in fixed and movable.is_movable(node) and not is_check(node))
    ):
        region = _Region(nodes)
        costs = {order: region.cost(order) for order in region.candidates()}
        if costs and min(costs.values()) < 0:
            region.transpose(min(costs, key=costs.__getitem__))
            changed = True
    return changed


def _regions(graph: ir.Graph, may_move: Callable[[ir.Node], bool]) -> Iterator[list[ir.Node]]:
    """The regions that touch a Transpose, each in the graph's order."""
    positions = {node: position for position, node in enumerate(graph)}
    is_member = functools.cache(lambda node: node in positions and may_move(node))
    seen: set[ir.Value] = set()
    for start in (value for node in graph if is_op(node, "Transpose") for value in (operand(node), node.outputs[0])):
        rank, pending, members = rank_of(start), [start], set()
        while pending:
            value = pending.pop()
            if rank_of(value) != rank or value in seen or weight_of(value) is not None:
                continue
            seen.add(value)
            readers = [user for user, index in value.uses() if index < len(movable.data_inputs(user))]
            for node in (value.producer(), *readers):
                if node is not None and node not in members and is_member(node) and movable.working_rank(node) == rank:
                    members.add(node)
                    pending += [x for x in (*movable.data_inputs(node), *node.outputs) if x is not None]
        if members:
            yield sorted(members, key=positions.__getitem__)


class _Region:
    def __init__(self, nodes: list[ir.Node]) -> None:
        self._nodes = nodes
        self._members = set(nodes)
        self._rank = movable.working_rank(nodes[0]) or 0
        inner = {output for node in nodes for output in node.outputs if rank_of(output) == self._rank}
        read = (x for node in nodes for x in movable.data_inputs(node) if x is not None and x not in inner)
        # How often the region reads each outside value. Single numbers are left out: they broadcast in any layout.
        self._sources = Counter(x for x in read if rank_of(x) == self._rank or set(dims_of(x) or ()) - {1})
        self._readers = {output: self._outside_readers(output) for node in nodes for output in node.outputs}

    def _outside_readers(self, value: ir.Value) -> list[ir.Node]:
        inner = rank_of(value) == self._rank
        return [
            user
            for user, index in value.uses()
            if not (inner and user in self._members and index < len(movable.data_inputs(user)))
        ]

    def candidates(self) -> list[Order]:
        """The orders that would cancel a Transpose on the border, the commonest first."""
        before = (inverse(_order(node)) for x in self._sources if (node := producer_of(x, "Transpose")))
        after = (_order(user) for users in self._readers.values() for user in users if is_op(user, "Transpose"))
        counts = Counter(order for order in (*before, *after) if len(order) == self._rank and not is_identity(order))
        ranked = sorted(counts, key=lambda order: (-counts[order], order))[:_MOST_CANDIDATES]
        return [order for order in ranked if all(movable.accepts(node, order) for node in self._nodes)]

    def cost(self, order: Order) -> int:
        """The change in cost if the region is transposed. A negative number is an improvement."""
        total = sum(self._cost_of_source(x, reads, order) for x, reads in self._sources.items())
        for node in self._nodes:
            total += _OFF_THE_LAST_AXIS.get(node.op_type, 0)
            for output in node.outputs:
                if self._readers[output] or output.is_graph_output():
                    total += self._cost_of_result(output, movable.result_order(node, order))
        return total

    def _cost_of_source(self, x: ir.Value, reads: int, order: Order) -> int:
        if weight_of(x) is not None:
            return 0 if is_rewritable(x) or use_count(x) == reads else _price(x, order)
        if rank_of(x) != self._rank:
            return _RESHAPE + _price(x, order)
        users = [user for user, _ in x.uses()] if use_count(x) <= reads + FEW_READERS else None
        base, whole = untransposed(x, order)
        if base is x and any(is_op(user, "Transpose") and permutation(user) == order for user in users or ()):
            return 0
        cost, transpose = _price(base, whole), producer_of(x, "Transpose")
        if transpose and users and not x.is_graph_output() and sum(user.op_type != "Shape" for user in users) == reads:
            cost -= _price(base, _order(transpose))
            cost -= _BESIDE_CONV if is_identity(whole) and producer_of(base, *_CHANNELS_FIRST) else 0
        return cost

    def _cost_of_result(self, value: ir.Value, order: Order) -> int:
        cost, needed_as_it_is = 0, value.is_graph_output()
        for user in self._readers[value]:
            if not is_op(user, "Transpose"):
                needed_as_it_is |= not is_op(user, "Shape")
            elif _order(user) == order:
                beside_conv = any(is_op(reader, *_CHANNELS_FIRST) for reader, _ in user.outputs[0].uses())
                cost -= _price(value, order) + _BESIDE_CONV * beside_conv
            else:
                cost += _price(user.outputs[0], composed(inverse(_order(user)), order)) - _price(value, _order(user))
        return cost + _price(value, order) * needed_as_it_is

    def transpose(self, order: Order) -> None:
        new_values: dict[ir.Value, ir.Value] = {}
        restored = []
        for node in self._nodes:
            b = Builder.before(node)
            data = [operand(node, index) for index in range(len(movable.data_inputs(node)))]
            new_values.update({x: _transposed_operand(b, x, order) for x in data if x not in new_values})
            results = movable.moved(b, node, [new_values[x] for x in data], order)
            result_order = movable.result_order(node, order)
            for old, new in zip(node.outputs, results, strict=True):
                b.assume_shape(new, [b.dims(old)[axis] for axis in result_order])
                hand_over_records(old, new, result_order)
                if rank_of(old) == self._rank:
                    new_values[old] = new
                if self._readers[old] or old.is_graph_output():
                    restored.append(new if is_identity(result_order) else b.Transpose(new, perm=inverse(result_order)))
                    replace_value(old, restored[-1])
        for node in reversed(self._nodes):
            remove_if_unused(node)
        for value in restored:
            for user in sorted((user for user, _ in value.uses() if is_op(user, "Transpose")), key=_order):
                if isinstance(joined := join_transposes.matcher(user), ir.Value):
                    replace_node(user, [joined])


def _order(transpose: ir.Node) -> Order:
    return permutation(transpose) or ()


def _price(x: ir.Value, order: Order) -> int:
    dims = dims_of(x) or ()
    if is_identity(order):
        return 0
    return _TRANSPOSE if moves_data((1,) * (len(order) - len(dims)) + dims, order) else _RESHAPE


def _transposed_operand(b: Builder, x: ir.Value, order: Order) -> ir.Value:
    dims = b.dims(x)
    if len(dims) == len(order):
        return transposed(b, x, order)
    if all(size == 1 for size in dims):
        return x
    return transposed(b, b.Unsqueeze(x, axes=list(range(len(order) - len(dims)))), order)
