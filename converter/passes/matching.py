"""Questions that rewrites ask about the nodes around them."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import dims_of, is_op, schema_for, setting, use_count
from converter.ir.weights import LARGE_BYTES, Array, weight_of

# Fuse operators only in these types. Runtimes seldom have a float64 kernel for a fused operator.
FUSED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
FLOAT_TYPES = (*FUSED_TYPES, ir.DataType.DOUBLE)
REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
              "ReduceProd", "ReduceSum", "ReduceSumSquare")  # fmt: skip
BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Mod", "And", "Or", "Xor", "Equal", "Less", "Greater", "LessOrEqual",
                "GreaterOrEqual", "Where", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor")  # fmt: skip
FEW_READERS = 16
# Larger weights are not read to match a pattern. This is enough for one number for each channel.
_READABLE_ELEMENTS = 1 << 16
# A per-channel vector up to this length is small enough to be stored twice.
_MOST_CHANNELS = 4096
_FILL = "convert.fill"


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def either_order(node: ir.Node) -> tuple[tuple[ir.Value, ir.Value], ...]:
    left, right = operand(node, 0), operand(node, 1)
    return (left, right), (right, left)


def producer_of(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The value's producer if it is one of these operators, or else `None`."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def producer_with_one_reader(node: ir.Node, value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Like `producer_of`, if `node` is the only reader and is in the same graph, so no work moves into a loop."""
    found = producer_of(value, *op_types)
    if found is None or found.graph is not node.graph or found.outputs[0] is not value:
        return None
    return found if sum(map(use_count, found.outputs)) == 1 else None


def is_only_read_by(value: ir.Value, op_type: str) -> bool:
    """Whether all readers are this operator. False if there are many, since checking them all would be quadratic."""
    few = use_count(value) <= FEW_READERS and not value.is_graph_output()
    return few and all(is_op(user, op_type) for user, _ in value.uses())


def available(op_type: str, node: ir.Node) -> bool:
    return schema_for(op_type, node.version or 0) is not None


def rank_of(value: ir.Value | None) -> int | None:
    return (
        None if value is None or value.shape is None or not isinstance(value.type, ir.TensorType) else len(value.shape)
    )


def same_shape(first: ir.Value, second: ir.Value) -> bool:
    dims = dims_of(first)
    return dims is not None and dims == dims_of(second)


def axes_of(node: ir.Node) -> list[int] | None:
    """A reduction's axes, sorted and counted from the front. `None` if it lists none or they are not constant."""
    axes, rank = setting(node, "axes"), rank_of(node.inputs[0])
    return sorted({axis % rank for axis in axes}) if isinstance(axes, list) and axes and rank else None


def settings_of(node: ir.Node, **changes: Any) -> dict[str, Any]:
    """A node's attributes, for the builder, with these changed."""
    return {**node.attributes, **changes}


def numbers_of(value: ir.Value | None) -> Array | None:
    """A constant's numbers, or `None` if the value is not a constant or is too large to read."""
    weight = weight_of(value)
    if weight is None or not 0 < weight.size <= _READABLE_ELEMENTS or weight.dtype == ir.DataType.STRING:
        return None
    return weight.numpy()


def scalar_of(value: ir.Value | None) -> float | None:
    """The number in a constant of one element, whatever its rank."""
    weight = weight_of(value)
    numbers = numbers_of(value) if weight is not None and weight.size == 1 else None
    return None if numbers is None else float(numbers.item())


def is_all(value: ir.Value | None, number: float) -> bool:
    if (weight := weight_of(value)) is None:
        return False
    if _FILL not in weight.meta:  # cached: every sweep asks, and the weight may have to be read or computed
        numbers = numbers_of(value)
        weight.meta[_FILL] = numbers.item(0) if numbers is not None and np.all(numbers == numbers.flat[0]) else None
    return bool(weight.meta[_FILL] == number)


def is_rewritable(value: ir.Value | None) -> bool:
    """Whether this is a constant that one reader can replace by a changed copy without doubling a large weight."""
    weight = weight_of(value)
    if value is None or weight is None:
        return False
    per_channel = weight.size in weight.dims and weight.size <= _MOST_CHANNELS
    return weight.nbytes < LARGE_BYTES or per_channel or use_count(value) == 1
