"""Fuses `x * cos + concat(-second_half, first_half) * sin` into RotaryEmbedding."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting
from converter.ir.shapes.rules import slice_range
from converter.ir.weights import weight_of
from converter.passes.derived_weights import READ_BYTES
from converter.passes.matching import FUSED_TYPES, available, either_order, operand, producer_of, rank_of, same_shape
from converter.passes.reshapes import RESHAPES
from converter.passes.slices import cuts_of
from converter.passes.sweep import Replacement, rewrites

_LONGEST_TRAIL = 8


@rewrites("Add")
def rotary_embedding(node: ir.Node) -> Replacement:
    y = node.outputs[0]
    if not available("RotaryEmbedding", node) or y.dtype not in FUSED_TYPES or rank_of(y) != 4:
        return None
    for left, right in either_order(node):
        straight, turned = producer_of(left, "Mul"), producer_of(right, "Mul")
        if straight is None or turned is None:
            return None
        for rotated, sin in either_order(turned):
            x = _before_rotation(rotated)
            cos = next((other for one, other in either_order(straight) if one is x), None)
            if x and cos and same_shape(x, y) and _is_table(cos, x) and _is_table(sin, x):
                b = Builder.before(node, straight, turned)
                return b.RotaryEmbedding(x, _first_half(b, cos, x), _first_half(b, sin, x))
    return None


def _before_rotation(value: ir.Value) -> ir.Value | None:
    concat = producer_of(value, "Concat")
    if concat is None or len(concat.inputs) != 2 or rank_of(value) != 4 or setting(concat, "axis") not in (-1, 3):
        return None
    negation = producer_of(concat.inputs[0], "Neg")
    x = _halved(concat.inputs[1], 0)
    return x if negation is not None and _halved(negation.inputs[0], 1) is x else None


def _halved(value: ir.Value | None, which: int) -> ir.Value | None:
    """The tensor that `value` is half of, along the last axis. `which` is 0 for the first half and 1 for the second."""
    node = producer_of(value, "Slice", "Split")
    dims = None if node is None else dims_of(node.inputs[0])
    if node is None or not dims or not isinstance(size := dims[-1], int) or size % 2:
        return None
    half = size // 2
    if node.op_type == "Split":
        fits = len(node.outputs) == 2 and node.outputs[which] is value and dims_of(value) == (*dims[:-1], half)
    else:
        cuts = cuts_of(node) or {}
        fits = cuts.keys() == {3} and slice_range(size, *cuts[3]) == range(which * half, which * half + half)
    return operand(node) if fits else None


def _is_table(value: ir.Value, x: ir.Value) -> bool:
    """Whether `value` is a cos or sin table: one row per position, shared by all heads, with two equal halves."""
    dims, wanted = dims_of(value), dims_of(x)
    if dims is None or wanted is None or dims[-2:] != wanted[-2:] or dims[-3:-2] not in ((), (1,)):
        return False
    for _ in range(_LONGEST_TRAIL):
        if (weight := weight_of(value)) is not None:
            halves = np.split(weight.numpy(), 2, -1) if weight.nbytes <= READ_BYTES else None
            return halves is not None and np.array_equal(halves[0], halves[1])
        if concat := producer_of(value, "Concat"):
            last = setting(concat, "axis") in (-1, (rank_of(value) or 0) - 1)
            return last and len(concat.inputs) == 2 and concat.inputs[0] is concat.inputs[1]
        source = _same_columns(value)
        if source is None or (dims_of(source) or ())[-1:] != wanted[-1:]:
            return False
        value = source
    return False


def _same_columns(value: ir.Value) -> ir.Value | None:
    """The input of `value`'s producer, if that node treats all columns alike and keeps their order."""
    if node := producer_of(value, "Cos", "Sin", "Cast", "Expand", *RESHAPES):
        return operand(node)
    if node := producer_of(value, "Mul"):
        return next((x for x, factor in either_order(node) if dims_of(factor) == ()), None)
    node = producer_of(value, "Gather", "Slice")
    if node is None or (rank := rank_of(node.inputs[0])) is None:
        return None
    axes = [setting(node, "axis")] if node.op_type == "Gather" else setting(node, "axes")
    return operand(node) if axes and all(axis % rank != rank - 1 for axis in axes) else None


def _first_half(b: Builder, table: ir.Value, x: ir.Value) -> ir.Value:
    """The first half of a table, in the shape that RotaryEmbedding needs: batch, position, column."""
    half = b.Slice(table, starts=[0], ends=[int(b.dims(x)[3]) // 2], axes=[-1])
    if b.rank(half) == 4:
        half = b.Squeeze(half, axes=[1])
    return half if b.dims(half)[:-2] == b.dims(x)[:1] else b.Expand(half, [b.dim(x, 0), 1, 1])
