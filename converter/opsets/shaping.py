"""Operators that reshape, split and pad."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, setting
from converter.ir.shapes.tracking import contents
from converter.ir.sizes import Int
from converter.opsets.tables import Results, down, integers, mend, rebuilt, up

_TO_THE_END = 2**63 - 1


@up(10)("Slice", "TopK")
@up(13)("Squeeze", "Unsqueeze", "Split")
def with_settings_as_inputs(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node, k=None, K=[setting(node, "k")]) if node.op_type == "TopK" else rebuilt(b, node)


@mend("Range")
def from_scalars(b: Builder, node: ir.Node, *bounds: Value) -> Results:
    """onnxruntime accepts one-element vectors as bounds, but ONNX's checker rejects them if they are constant."""
    if all(dims_of(bound) == () for bound in bounds):
        return None
    return rebuilt(b, node, [bound if dims_of(bound) == () else b.Reshape(bound, []) for bound in bounds])


@down(15)("Shape")
def whole_shape(b: Builder, node: ir.Node, x: Value) -> Results:
    if setting(node, "start") == 0 and "end" not in node.attributes:
        return None
    return b.Slice(b.Shape(x), [setting(node, "start")], [setting(node, "end", _TO_THE_END)])


@down(14)("Reshape")
def without_allowzero(b: Builder, node: ir.Node, x: Value, shape: Value) -> Results:
    """Below opset 14, a 0 in the shape always copies the input's size at that place."""
    if not setting(node, "allowzero"):
        return None
    target, dims = contents(shape), dims_of(x) or ()
    if target is not None:
        unsure = [axis for axis, size in enumerate(target) if not isinstance(size, int) or size == 0]
        if -1 in target or all(target[axis] in dims[axis : axis + 1] for axis in unsure):  # -1 rules out any 0
            return b.Reshape(x, shape)
        if len(unsure) == 1:
            return b.Reshape(x, [-1 if axis in unsure else size for axis, size in enumerate(target)])
    # If the tensor is empty, first make every axis 0, so that a 0 in the shape copies a 0.
    ones = b.ConstantOfShape(b.Shape(shape), value=np.ones(1, np.int64))
    column = b.Reshape(x, b.Concat([-1], b.Slice(ones, [1], [_TO_THE_END]), axis=0))
    return b.Reshape(b.Expand(column, b.Min(ones, b.Size(x))), shape)


@down(18)("Split")
def with_sizes(b: Builder, node: ir.Node, x: Value, sizes: Value | None = None) -> Results:
    """Below opset 18, a Split without sizes must divide evenly, so state the sizes."""
    if "num_outputs" not in node.attributes:
        return None
    parts, axis = len(node.outputs), setting(node, "axis")
    size = b.size(b.Gather(b.Shape(x), [axis]))
    most = (size + (parts - 1)) // parts
    return rebuilt(b, node, [x, [most] * (parts - 1) + [size - most * (parts - 1)]], num_outputs=None)


@up(18)("Split")
def with_num_outputs(b: Builder, node: ir.Node, x: Value, sizes: Value | None = None) -> Results:
    return rebuilt(b, node, num_outputs=len(node.outputs)) if sizes is None else None


@up(11)("Pad")
def with_pads_as_input(b: Builder, node: ir.Node, x: Value) -> Results:
    fill = b.const(setting(node, "value"), b.dtype(x)) if "value" in node.attributes else None
    return rebuilt(b, node, value=None, constant_value=fill)


@down(18)("Pad")
def on_all_axes(
    b: Builder, node: ir.Node, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None
) -> Results:
    if axes is None:
        return None
    rank = b.rank(x)
    places = b.Mod(b.cast(axes, ir.DataType.INT64), rank)
    spread = b.ScatterElements(np.zeros(2 * rank, np.int64), b.Concat(places, b.Add(places, rank), axis=0), pads)
    return rebuilt(b, node, [x, spread, fill])


@down(19)("Pad")
def wrapped(
    b: Builder, node: ir.Node, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None
) -> Results:
    if setting(node, "mode") != "wrap":
        return None
    padded = range(b.rank(x)) if axes is None else integers(b, axes, "axes")
    for index, axis in enumerate(padded):
        before, after = (b.size(b.Gather(pads, [at])) for at in (index, index + len(padded)))
        if (before, after) != (0, 0):
            # Negative pads crop first, and the rest wraps around.
            first: Int = b.max(-before, 0)
            size = b.dim(x, axis) - first - b.max(-after, 0)
            places = b.Mod(b.Range(-b.max(before, 0), size + b.max(after, 0), 1), size)
            x = b.Gather(x, b.Add(places, first), axis=axis)
    return x


@down(20)("ConstantOfShape")
def filled_in_newer_types(b: Builder, node: ir.Node, shape: Value) -> Results:
    if node.outputs[0].dtype != ir.DataType.BFLOAT16:
        return None
    return b.Expand(setting(node, "value").numpy().reshape(()), shape)


@down(14)("Trilu")
def triangle(b: Builder, node: ir.Node, x: Value, diagonal: Value | None = None) -> Results:
    rows, columns = (b.Range(0, b.size(b.Gather(b.Shape(x), [axis])), 1) for axis in (-2, -1))
    edge = b.Unsqueeze(rows if diagonal is None else b.Add(rows, diagonal), [1])
    kept = b.GreaterOrEqual(columns, edge) if setting(node, "upper") else b.LessOrEqual(columns, edge)
    dtype = b.dtype(x)
    if dtype == ir.DataType.BFLOAT16:  # Where does not accept it in this opset
        return b.cast(b.Where(kept, b.cast(x, ir.DataType.FLOAT), 0), dtype)
    return b.And(kept, x) if dtype == ir.DataType.BOOL else b.Where(kept, x, "" if dtype == ir.DataType.STRING else 0)
