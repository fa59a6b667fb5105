"""Removes the Transpose from Transpose, Flatten, dense layer, by reordering the layer's weights instead."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import dims_of, input_at, is_op, setting, use_count
from converter.ir.weights import Weight, weight_of
from converter.passes.derived_weights import can_derive, derived
from converter.passes.matching import (
    FEW_READERS,
    is_rewritable,
    operand,
    producer_with_one_reader,
    rank_of,
    settings_of,
)
from converter.passes.sweep import Replacement, rewrites
from converter.passes.transposes import Order, inverse, permutation


class _Rows(NamedTuple):
    """How a layer's features are laid out."""

    order: Order
    image: tuple[int, ...]  # the image's shape after the Transpose
    are_columns: bool

    def reordered(self, weight: Weight) -> Weight:
        if self.are_columns:
            moved = weight.reshaped([-1, *self.image]).transposed(inverse(self.order))
        else:
            moved = weight.reshaped([*self.image, -1]).transposed([*inverse(self.order[1:]), len(self.image)])
        return moved.reshaped(weight.dims)


class _Dense(NamedTuple):
    transpose: ir.Node
    flatten: ir.Node
    rows: _Rows


@rewrites("MatMul", "Gemm")
def reorder_rows(node: ir.Node) -> Replacement:
    matrix = _stored(node)
    weight = weight_of(matrix)
    if matrix is None or weight is None or len(weight.dims) != 2 or not weight.size or (own := _dense(node)) is None:
        return None
    if not can_derive(matrix) or (not is_rewritable(matrix) and use_count(matrix) > FEW_READERS):
        return None
    # To keep a shared weight stored once, rewrite either all its readers or none.
    readers = [node] if is_rewritable(matrix) else [user for user, _ in matrix.uses()]
    layers = {user: dense for user in readers if _stored(user) is matrix and (dense := _dense(user))}
    if len(layers) < len(readers) or any(dense.rows != own.rows for dense in layers.values()):
        return None
    moved = derived(own.rows.reordered(weight), matrix)
    for user, dense in layers.items():
        if user is not node:
            replace_node(user, [_rebuilt(user, dense, moved)])
    return _rebuilt(node, own, moved)


def _widening(node: ir.Node, index: int) -> ir.Node | None:
    """The Cast or DequantizeLinear that makes this input of a layer, if it treats all features alike."""
    inner = producer_with_one_reader(node, input_at(node, index), "Cast", "DequantizeLinear")
    if inner is None or is_op(inner, "Cast") or rank_of(inner.inputs[1]) == 0:
        return inner
    by_output = index == 1 and setting(inner, "axis") % 2 != setting(node, "transB", 0)
    return inner if by_output and not setting(inner, "block_size", 0) else None


def _stored(node: ir.Node) -> ir.Value | None:
    inner = _widening(node, 1)
    return input_at(node, 1) if inner is None else inner.inputs[0]


def _dense(node: ir.Node) -> _Dense | None:
    reader = _widening(node, 0) or node
    flatten = producer_with_one_reader(reader, reader.inputs[0], "Reshape", "Flatten")
    transpose = None if flatten is None else producer_with_one_reader(flatten, flatten.inputs[0], "Transpose")
    if flatten is None or transpose is None or not is_op(node, "MatMul", "Gemm") or setting(node, "transA", 0):
        return None
    order, dims, flat = permutation(transpose), dims_of(flatten.inputs[0]), dims_of(node.inputs[0])
    if not order or not dims or not flat or order[0] != 0 or flat[:-1] != dims[:1]:
        return None
    image = tuple(size for size in dims[1:] if isinstance(size, int))
    rows = _Rows(order, image, bool(setting(node, "transB", 0)))
    return _Dense(transpose, flatten, rows) if len(image) == len(dims) - 1 else None


def _rebuilt(node: ir.Node, dense: _Dense, matrix: ir.Value) -> ir.Value:
    b = Builder.before(node, dense.transpose, dense.flatten)
    inputs = [b.Flatten(operand(dense.transpose), axis=1), matrix, *node.inputs[2:]]
    for index in (0, 1):
        if inner := _widening(node, index):
            inputs[index] = b.node(inner.op_type, [inputs[index], *inner.inputs[1:]], settings_of(inner))[0]
    return b.node(node.op_type, inputs, settings_of(node))[0]
