"""Replaces a node whose inputs are constants by its result, unless the model would grow much."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from converter.ir.evaluation import RESHAPING, SMALL_ELEMENTS, evaluate, is_foldable, small_results
from converter.ir.nodes import all_nodes, is_op, setting, static_dims, use_count
from converter.ir.shapes.rules import slice_range
from converter.ir.weights import LARGE_BYTES, Weight, computed, concatenated, constant, weight_of
from converter.passes.derived_weights import HELD_BYTES, READ_BYTES, can_derive, derived, name_after
from converter.passes.matching import FLOAT_TYPES, is_rewritable, numbers_of
from converter.passes.sweep import Replacement, Rewrite
from converter.passes.transposes import permutation

# One sweep may grow the model by `_FREE_BYTES`, plus the fraction `_GROWTH` of its weights' size.
_FREE_BYTES = 16 << 10
_GROWTH = 0.02
_MOST_PIECES = 64
_SIZE_TYPES = (ir.DataType.INT64, ir.DataType.INT32)
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative}


def fold_constants(graph: ir.Graph) -> Rewrite:
    return Rewrite((), _Folder(graph).fold)


class _Folder:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._grown = 0

    @functools.cached_property
    def _allowance(self) -> float:
        read = {value for node in all_nodes(self._graph) for value in node.inputs}
        return _FREE_BYTES + _GROWTH * sum(weight.nbytes for weight in map(weight_of, read) if weight is not None)

    def fold(self, node: ir.Node) -> Replacement:
        computed_input = any(value is not None and value.const_value is None for value in node.inputs)
        if computed_input and node.outputs[0].dtype not in _SIZE_TYPES:
            return None
        if _unpacks_or_copies_a_weight(node):
            return None
        if (arrays := small_results(node)) is not None:
            return [constant(array, None if computed_input else name_after(*node.inputs)) for array in arrays]
        if not is_foldable(node) or not can_derive(*node.inputs) or (size := _result_bytes(node)) is None:
            return None
        growth = max(0, size - _freed_bytes(node))
        if growth > SMALL_ELEMENTS and self._grown + growth > self._allowance:
            return None
        results = _large_results(node, size)
        self._grown += growth if results else 0
        return results


def _unpacks_or_copies_a_weight(node: ir.Node) -> bool:
    """Such nodes are not folded: a widening Cast would undo compression, and a shared weight would be stored twice."""
    if node.op_type not in ("Cast", "Transpose", *RESHAPING) or (x := node.inputs[0]) is None:
        return False
    weight, dtype = weight_of(x), node.outputs[0].dtype
    if weight is None or dtype is None or weight.nbytes < LARGE_BYTES:
        return False
    widens = dtype.is_floating_point() and (
        weight.dtype == ir.DataType.STRING or dtype.bitwidth > weight.dtype.bitwidth
    )
    return widens or not is_rewritable(x)


def _result_bytes(node: ir.Node) -> int | None:
    total = 0
    for output in node.outputs:
        dims = static_dims(output)
        if dims is None or output.dtype is None or output.dtype == ir.DataType.STRING:
            return None
        total += math.prod(dims) * output.dtype.bitwidth // 8
    return total


def _freed_bytes(node: ir.Node) -> int:
    return sum(
        weight.nbytes
        for value, reads in Counter(node.inputs).items()
        if value is not None and (weight := weight_of(value)) is not None and weight.nbytes >= LARGE_BYTES
        if use_count(value) == reads or _is_only_sliced(value, weight)
    )


def _is_only_sliced(value: ir.Value, weight: Weight) -> bool:
    """Whether the weight is only sliced, into parts that total no more than its size, as packed QKV weights are."""
    if use_count(value) > _MOST_PIECES or value.is_graph_output():
        return False
    sizes = [
        _result_bytes(user) if is_op(user, "Slice", "Gather") and is_foldable(user) else None
        for user, _ in value.uses()
    ]
    return None not in sizes and sum(filter(None, sizes)) <= weight.nbytes


def _large_results(node: ir.Node, size: int) -> list[ir.Value] | None:
    weights = [weight for weight in map(weight_of, node.inputs) if weight is not None]
    if weights and (lazy_results := _lazy_results(node, weights)) is not None:
        return [derived(lazy, *node.inputs) for lazy in lazy_results]
    if size > HELD_BYTES or sum(weight.nbytes for weight in weights) > READ_BYTES:
        return None
    arrays = evaluate(node, [None if weight is None else weight.numpy() for weight in map(weight_of, node.inputs)])
    return None if arrays is None else [constant(array, name_after(*node.inputs)) for array in arrays]


def _lazy_results(node: ir.Node, weights: Sequence[Weight]) -> list[Weight] | None:
    x, dims, dtype = weights[0], static_dims(node.outputs[0]) or (), node.outputs[0].dtype
    if node.op_type in RESHAPING:
        return [x.reshaped(dims)]
    if node.op_type == "Transpose":
        return [x.transposed(permutation(node) or ())]
    if node.op_type == "Concat":
        return [concatenated(weights, setting(node, "axis"))]
    if node.op_type == "Split":
        axis = setting(node, "axis")
        ends = itertools.accumulate(((static_dims(output) or ())[axis] for output in node.outputs), initial=0)
        return [x.sliced(axis, start, end) for start, end in itertools.pairwise(ends)]
    if node.op_type == "Slice":
        return _sliced(node, x)
    if node.op_type == "Gather":
        return _gathered(node, x, dims)
    if x.dtype not in FLOAT_TYPES or dtype is None or dtype not in FLOAT_TYPES:
        return None
    if node.op_type == "Cast":
        return [x.cast(dtype)]
    return [computed(dtype, dims, _ARITHMETIC[node.op_type], *weights)] if node.op_type in _ARITHMETIC else None


def _sliced(node: ir.Node, x: Weight) -> list[Weight] | None:
    starts, ends = setting(node, "starts"), setting(node, "ends")
    axes, steps = setting(node, "axes", range(len(starts))), setting(node, "steps", [1] * len(starts))
    if any(step < 0 for step in steps):
        return None
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        taken = slice_range(x.dims[axis], *bounds)
        x = x.sliced(axis, taken.start, taken.stop, taken.step)
    return [x]


def _gathered(node: ir.Node, x: Weight, dims: Sequence[int]) -> list[Weight] | None:
    axis, indices = setting(node, "axis"), numbers_of(node.inputs[1])
    if indices is None or indices.min() < -x.dims[axis] or indices.max() >= x.dims[axis]:
        return None
    return [computed(x.dtype, dims, lambda array: np.take(array, indices, axis), x)]
