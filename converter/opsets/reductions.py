"""Reductions, whose axes moved from an attribute to an input."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting, static_dims
from converter.ir.weights import weight_of
from converter.opsets.tables import Results, down, integers, rebuilt, up

# ONNX defines these by ReduceSum, which takes computed axes from opset 13 on.
_SUMS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
_OTHERS = ("ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")


@up(13)("ReduceSum")
@up(18)(*_SUMS, *_OTHERS)
def with_axes_as_input(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node) if "axes" in node.attributes else None


@down(18)(*_SUMS, *_OTHERS)
def with_axes_as_attribute(b: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Results:
    if axes is None or static_dims(axes) == (0,):
        given = []
    elif weight_of(axes) is None and node.op_type in _SUMS:
        return None
    elif weight_of(axes) is None and node.op_type == "ReduceMean":
        return _mean_by_sum(b, node, x, axes)
    else:
        given = integers(b, axes, "axes")
    if not given and setting(node, "noop_with_empty_axes"):  # reduce each element on its own
        return b.node(node.op_type, [b.Unsqueeze(x, [0])], {"axes": [0], "keepdims": 0})
    return rebuilt(b, node, [x], axes=given or None, noop_with_empty_axes=None)


def _mean_by_sum(b: Builder, node: ir.Node, x: Value, axes: Value) -> Value:
    wide = b.cast(x, ir.DataType.FLOAT) if b.dtype(x).bitwidth == 16 else x
    total = b.ReduceSum(wide, axes, **node.attributes)
    count = b.Div(b.Size(x), b.Max(b.Size(total), 1))
    return b.cast(b.Div(total, b.cast(count, b.dtype(total))), b.dtype(x))


@down(20)("ReduceMax", "ReduceMin")
def any_and_all(b: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Results:
    """Reduce booleans by counting them. This is also correct for an empty tensor."""
    if x.dtype != ir.DataType.BOOL:
        return None
    counted = b.cast(x if node.op_type == "ReduceMax" else b.Not(x), ir.DataType.INT64)
    count = b.ReduceSum(counted, axes, **node.attributes)
    return b.Greater(count, 0) if node.op_type == "ReduceMax" else b.Equal(count, 0)
