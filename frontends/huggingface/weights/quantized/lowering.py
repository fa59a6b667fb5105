"""Makes a lowered graph read a quantized matrix's own integers, in the form that onnxruntime fuses."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import all_nodes, input_at, is_op, setting
from converter.ir.weights import Array, Weight, computed, constant, weight_of

from ..integers import Integers, QuantizedMatrix

# onnxruntime fuses blocks whose size is a power of two in this range.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 128


def keep_integers(model: ir.Model) -> int:
    """Rewrite the products and lookups. Returns how many quantized weights other nodes still read as floats."""
    stored = functools.cache(_Stored)
    for node in list(all_nodes(model.graph)):
        if found := _product_with_matrix(node):
            b, bias = Builder.before(node), input_at(node, 2)
            # onnxruntime cannot load a subgraph whose DequantizeLinear reads weights from outside it.
            y = stored(*found, id(node.graph)).multiply(b, b.const(node.inputs[0]))
            replace_node(node, [y if bias is None else b.Add(y, bias)])
        elif table := _looked_up_table(node):
            b = Builder.before(node)
            replace_node(node, [_look_up(b, *table, b.const(node.inputs[1]))])
    read = {weight_of(value) for node in all_nodes(model.graph) for value in node.inputs}
    return sum(weight.size for weight in read if isinstance(weight, QuantizedMatrix))


def _product_with_matrix(node: ir.Node) -> tuple[QuantizedMatrix, str | None] | None:
    """The matrix and its name, if the node multiplies its first input by that matrix along the matrix's inputs."""
    if not is_op(node, "MatMul", "Gemm") or (value := node.inputs[1]) is None:
        return None
    if (setting(node, "transA", 0), setting(node, "alpha", 1), setting(node, "beta", 1)) != (0, 1, 1):
        return None
    transposed, producer = bool(setting(node, "transB", 0)), value.producer()
    if producer is not None and is_op(producer, "Transpose") and list(setting(producer, "perm") or ()) == [1, 0]:
        value, transposed = producer.inputs[0], not transposed
    matrix = weight_of(value)
    if value is None or not isinstance(matrix, QuantizedMatrix) or len(matrix.dims) != 2:
        return None
    return None if transposed == matrix.inputs_first else (matrix, value.name)


def _looked_up_table(node: ir.Node) -> tuple[Integers, str | None] | None:
    if not is_op(node, "Gather") or setting(node, "axis") != 0 or (value := node.inputs[0]) is None:
        return None
    table = weight_of(value)
    if not isinstance(table, QuantizedMatrix) or table.inputs_first or table.updates:
        return None
    has_even_groups = table.integers.groups is None and table.dims[-1] % table.integers.group_size == 0
    return (table.integers, value.name) if has_even_groups else None


class _Stored:
    """The constants of one matrix, with its inputs as rows, and in the order of their groups."""

    def __init__(self, matrix: QuantizedMatrix, name: str | None, _graph: int) -> None:
        integers, inputs = matrix.integers, matrix.integers.levels.dims[1]
        groups = np.arange(inputs) // integers.group_size if integers.groups is None else integers.groups
        order = np.argsort(groups, kind="stable")
        self._order = None if integers.groups is None else constant(order, f"{name}.order")
        self._block = _block_size(groups[order])
        blocks = groups[order][:: self._block]
        dtype = ir.DataType.UINT4 if integers.bits <= 4 else ir.DataType.UINT8
        self._operands = (
            constant(_columns(integers.levels, None if self._order is None else order, dtype), name),
            constant(_columns(integers.scales, blocks, ir.DataType.FLOAT), f"{name}.scale"),
            constant(_columns(integers.zeros, blocks, dtype), f"{name}.zero_point"),
        )
        self._offsets = constant(integers.offsets.transposed([1, 0]), f"{name}.offset") if integers.offsets else None
        self._updates = [
            (constant(down.transposed([1, 0]), f"{name}.lora_A"), constant(up.transposed([1, 0]), f"{name}.lora_B"))
            for down, up in matrix.updates
        ]

    def multiply(self, b: Builder, x: ir.Value) -> ir.Value:
        ordered = x if self._order is None else b.Gather(x, self._order, axis=-1)
        y = b.MatMul(ordered, b.DequantizeLinear(*self._operands, axis=0, block_size=self._block))
        if self._offsets is not None:  # ONNX's zero points are integers, so each group's offset multiplies its sum
            groups, inputs = b.dim(self._offsets, 0), b.dim(self._operands[0], 0)
            grouped = b.Reshape(ordered, [*b.shape(x)[:-1], groups, inputs // groups])
            y = b.Add(y, b.MatMul(b.ReduceSum(grouped, [-1], keepdims=0), self._offsets))
        for down, up in self._updates:  # merging an adapter would need new integers
            y = b.Add(y, b.MatMul(b.MatMul(x, down), up))
        return y


def _block_size(groups: Array) -> int:
    """A size of blocks that each lie within one group. `groups` is each input's group, in ascending order."""
    common = math.gcd(*(np.flatnonzero(np.diff(groups)) + 1))  # 0 if there is only one group
    fused = math.gcd(common, _LARGEST_BLOCK)
    return fused if fused >= _SMALLEST_BLOCK else common


def _columns(matrix: Weight, chosen: Array | None, dtype: ir.DataType) -> Weight:
    """These columns of the matrix, or all of them, as rows."""
    dims = (matrix.dims[1] if chosen is None else len(chosen), matrix.dims[0])
    return computed(dtype, dims, lambda array: array.T if chosen is None else array.T[chosen], matrix)


def _look_up(b: Builder, integers: Integers, name: str | None, indices: ir.Value) -> ir.Value:
    """Dequantize only the tokens or experts that are asked for."""
    (count, *dims), size = integers.levels.dims, integers.group_size
    groups = math.prod(dims) // size

    def picked(table: Weight, suffix: str) -> ir.Value:
        return b.Gather(constant(table.reshaped([count, groups, -1]), f"{name}{suffix}"), indices)

    if integers.bits <= 4 and size % 2 == 0:  # Gather cannot read 4 bits, so each byte holds two levels
        pack = functools.partial(_paired, size)
        pairs = picked(computed(ir.DataType.UINT8, (count, groups, size // 2), pack, integers.levels), "")
        high = b.BitShift(pairs, np.uint8(4), direction="RIGHT")
        levels = b.Concat(b.BitwiseAnd(pairs, np.uint8(15)), high, axis=-1)
    else:
        levels = picked(integers.levels, "")
    y = b.Sub(b.cast(levels, ir.DataType.FLOAT), b.cast(picked(integers.zeros, ".zero_point"), ir.DataType.FLOAT))
    y = b.Mul(y, picked(integers.scales, ".scale"))
    y = b.Add(y, picked(integers.offsets, ".offset")) if integers.offsets else y
    return b.Reshape(y, [*b.shape(indices), *dims])


def _paired(size: int, levels: Array) -> Array:
    """The first half of each group in the low bits, and the second in the high bits."""
    first, second = levels.reshape(-1, 2, size // 2).swapaxes(0, 1)
    return np.asarray(first | second << 4)
