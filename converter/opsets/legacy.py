"""Upgrades from the opsets before 7. Opset 7 added numpy-style broadcasting and dropped the training flags."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, integers, rebuilt, up


@up(2)("Pad")
def with_renamed_pads(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node, paddings=None, pads=setting(node, "paddings"))


@up(2)("Split")
def with_sizes_as_attribute(b: Builder, node: ir.Node, x: Value, sizes: Value | None = None) -> Results:
    return None if sizes is None else rebuilt(b, node, [x], split=integers(b, sizes, "split"))


@up(2)("LpPool", "GlobalLpPool")
def with_integer_power(b: Builder, node: ir.Node, x: Value) -> Results:
    if not setting(node, "p").is_integer():
        raise Refusal(f"opset {b.opset} has no p={setting(node, 'p')}")
    return rebuilt(b, node)


@up(4)("Concat")
def with_stated_axis(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    return rebuilt(b, node, axis=setting(node, "axis", 1))


@up(5)("Reshape")
def with_shape_as_input(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node, consumed_inputs=None)


@up(6)("Cast")
def with_numbered_type(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Cast(x, to=ir.DataType[setting(node, "to")])


@up(6)("Selu")
def with_first_defaults(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Selu(x, alpha=setting(node, "alpha"), gamma=setting(node, "gamma"))


@up(6)("Tile")
def with_repeats(b: Builder, node: ir.Node, x: Value, times: Value, axis: Value) -> Results:
    repeats = [1] * b.rank(x)
    repeats[integers(b, axis, "axis")[0]] = integers(b, times, "tiles")[0]
    return b.Tile(x, repeats)


def _aligned_at(b: Builder, x: Value, y: Value, axis: int) -> Value:
    missing = b.rank(x) - axis % b.rank(x) - b.rank(y)
    return b.Unsqueeze(y, axes=range(b.rank(y), b.rank(y) + missing)) if missing > 0 else y


@up(7)("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
def broadcast_from_the_end(b: Builder, node: ir.Node, x: Value, y: Value) -> Results:
    if setting(node, "broadcast") and "axis" in node.attributes:
        y = _aligned_at(b, x, y, setting(node, "axis"))
    return b.node(node.op_type, [x, y])


@up(7)("PRelu")
def with_broadcast_slope(b: Builder, node: ir.Node, x: Value, slope: Value) -> Results:
    """Before opset 7, a vector of slopes held one slope for each channel."""
    return b.PRelu(x, _aligned_at(b, x, slope, 1)) if b.rank(slope) == 1 and b.rank(x) > 2 else None


@up(7)("Gemm", "GRU", "LSTM", "RNN")
def without_hints(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    return rebuilt(b, node, broadcast=None, output_sequence=None)


@up(7)("BatchNormalization", "Dropout")
def for_inference(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    if not setting(node, "is_test"):
        raise Refusal(f"it is in training mode, which opset {b.opset} leaves to the runtime")
    return rebuilt(b, node, is_test=None)


@up(7)("Upsample")
def with_scales(b: Builder, node: ir.Node, x: Value) -> Results:
    scales = [1, 1, setting(node, "height_scale"), setting(node, "width_scale")]
    return b.Upsample(x, mode=setting(node, "mode").removeprefix("bi"), scales=scales)
