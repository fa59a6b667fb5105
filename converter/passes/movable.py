"""The operators that can work on transposed inputs, and how each must change to do so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, input_at, setting, static_dims
from converter.ops.normalization import standardize
from converter.passes.matching import (
    BROADCASTING,
    FUSED_TYPES,
    REDUCTIONS,
    axes_of,
    is_rewritable,
    operand,
    rank_of,
    settings_of,
)
from converter.passes.sweep import is_standard
from converter.passes.transposes import Order, without

_UNARY = frozenset({
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "Ceil", "Celu", "Clip", "Cos",
    "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log",
    "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh",
    "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu",
})  # fmt: skip
_ALL_INPUTS_ARE_DATA = frozenset({*BROADCASTING, "Min", "Max", "Sum", "Mean", "PRelu", "Concat"})
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_ARG_REDUCTIONS = ("ArgMax", "ArgMin")
_WITH_AXIS = ("Concat", "Split", "Gather", *_SOFTMAXES, *_ARG_REDUCTIONS)
_ONE_AXIS_SOFTMAX_OPSET = 13
# These run slower on any axis but the last, so they are moved only if that saves a Transpose.
SLOW_OFF_LAST_AXIS = frozenset(_SOFTMAXES)
# With the channels first, these must be written with other operators: MatMul becomes Conv, for example.
RESPELLED = frozenset({"LayerNormalization", "MatMul"})


def data_inputs(node: ir.Node) -> Sequence[ir.Value | None]:
    """The inputs that must be transposed if the node is moved. They are always its first inputs."""
    return node.inputs if node.op_type in _ALL_INPUTS_ARE_DATA else node.inputs[:1]


def working_rank(node: ir.Node) -> int | None:
    return rank_of(node.outputs[0] if node.op_type in _ALL_INPUTS_ARE_DATA else node.inputs[0])


def is_movable(node: ir.Node) -> bool:
    op_type = node.op_type
    if not is_standard(node) or not node.inputs or None in map(rank_of, (*data_inputs(node), *node.outputs)):
        return False
    if op_type in _UNARY or op_type in _ALL_INPUTS_ARE_DATA or op_type in ("Split", "Tile", *_ARG_REDUCTIONS):
        return True
    if op_type in REDUCTIONS:
        return axes_of(node) is not None
    if op_type in ("Slice", "Pad"):
        return _named_axes(node) is not None
    if op_type in ("QuantizeLinear", "DequantizeLinear"):
        return rank_of(node.inputs[1]) == 0
    if op_type in _SOFTMAXES:
        return (node.version or 0) >= _ONE_AXIS_SOFTMAX_OPSET
    if op_type == "Gather":
        return rank_of(node.inputs[1]) == 1
    if op_type == "Resize":
        return _resizes_channels_last(node)
    return op_type in RESPELLED and _can_be_respelled(node)


def _named_axes(node: ir.Node) -> Sequence[int] | None:
    """The axes of a Slice or Pad; empty for a Pad that lists them all."""
    if node.op_type == "Pad":
        return setting(node, "axes", ())  # type: ignore[no-any-return]
    count = (len(setting(node, "starts")),) if "starts" in node.attributes else static_dims(node.inputs[1])
    return setting(node, "axes", range(count[0]) if count else None)  # type: ignore[no-any-return]


def _resizes_channels_last(node: ir.Node) -> bool:
    before, after = dims_of(node.inputs[0]) or (), dims_of(node.outputs[0]) or ()
    cropping = setting(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return len(before) == 4 and before[::3] == after[::3] and before[1] != after[1] and not cropping


def _can_be_respelled(node: ir.Node) -> bool:
    x, rank = operand(node), working_rank(node) or 0
    if not 3 <= rank <= 5:
        return False
    if node.op_type == "MatMul":
        return x.dtype in FUSED_TYPES and is_rewritable(node.inputs[1]) and rank_of(node.inputs[1]) == 2
    vectors = all(rank_of(value) == 1 for value in node.inputs[1:] if value is not None)
    return (
        vectors and x.dtype == ir.DataType.FLOAT and len(node.outputs) == 1 and setting(node, "axis") % rank == rank - 1
    )


def accepts(node: ir.Node, order: Order) -> bool:
    if node.op_type in RESPELLED or node.op_type == "Resize":
        return order == (0, len(order) - 1, *range(1, len(order) - 1))
    return True


def result_order(node: ir.Node, order: Order) -> Order:
    """How the node's results are transposed when its inputs are transposed by `order`."""
    if rank_of(node.outputs[0]) == len(order):
        return order
    return without(order, axes_of(node) or [setting(node, "axis") % len(order)])


def moved(b: Builder, node: ir.Node, data: Sequence[ir.Value], order: Order) -> list[ir.Value]:
    """Rebuild the node to work on `data`, which are its inputs transposed by `order`."""
    if node.op_type == "MatMul":
        filters = b.Unsqueeze(b.Transpose(node.inputs[1], perm=[1, 0]), axes=list(range(2, len(order))))
        return [b.Conv(data[0], filters)]
    if node.op_type == "LayerNormalization":
        return [_normalized_channels(b, node, data[0])]
    inputs = [*data, *node.inputs[len(data) :]]
    return b.node(node.op_type, inputs, settings_of(node, **_changes(b, node, order)), len(node.outputs))


def _changes(b: Builder, node: ir.Node, order: Order) -> dict[str, Any]:
    op_type, rank = node.op_type, len(order)
    if op_type in _WITH_AXIS:
        return {"axis": order.index(setting(node, "axis") % rank)}
    if op_type in REDUCTIONS:
        return {"axes": sorted(map(order.index, axes_of(node) or ()))}
    axes = _named_axes(node) if op_type in ("Slice", "Pad") else setting(node, "axes") if op_type == "Resize" else None
    if axes:
        return {"axes": [order.index(axis % rank) for axis in axes]}
    if op_type == "Pad":
        return _reordered(b, node, "pads", 1, [*order, *(axis + rank for axis in order)])
    if op_type == "Tile":
        return _reordered(b, node, "repeats", 1, order)
    if op_type == "Resize":
        by_sizes = input_at(node, 3) is not None and static_dims(node.inputs[3]) != (0,)
        return _reordered(
            b, node, "sizes" if by_sizes else "scales", 3 if by_sizes else min(2, len(node.inputs) - 1), order
        )
    return {}


def _reordered(b: Builder, node: ir.Node, name: str, position: int, order: Sequence[int]) -> dict[str, Any]:
    known = setting(node, name)
    return {name: [known[index] for index in order] if known else b.Gather(node.inputs[position], list(order), axis=0)}


def _normalized_channels(b: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    spatial = list(range(1, b.rank(x) - 1))
    y = standardize(b, x, [1], setting(node, "epsilon"))
    y = b.Mul(y, b.Unsqueeze(node.inputs[1], axes=spatial))
    return y if input_at(node, 2) is None else b.Add(y, b.Unsqueeze(node.inputs[2], axes=spatial))
