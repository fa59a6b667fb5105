"""Normalizations, Softmax and Dropout."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, setting
from converter.ops.normalization import deviation, divide_by_rms, moments, scale_and_shift, standardize
from converter.opsets.tables import Results, down, is_used, mend, rebuilt, up


def _in_stash_type(b: Builder, node: ir.Node, x: Value) -> Value:
    """Cast `x` to `stash_type`, the type of the statistics. Like onnxruntime, never narrow float64."""
    wanted = ir.DataType(setting(node, "stash_type", ir.DataType.FLOAT))
    return b.cast(x, wanted) if wanted.bitwidth > b.dtype(x).bitwidth else x


def _axes_from(b: Builder, x: Value, axis: int) -> list[int]:
    return list(range(axis if axis < 0 else axis - b.rank(x), 0))


def _safe_to_fuse(x: Value, axes: list[int]) -> bool:
    """onnxruntime fuses a normalization that squares with Pow, but wrongly if it spans all axes or a single number."""
    dims = dims_of(x) or ()
    return len(dims) > len(axes) and dims[-1] != 1


@down(29)("MeanVarianceNormalization")
def from_centred_squares(b: Builder, node: ir.Node, x: Value) -> Results:
    """Below opset 29 the variance is defined as `mean(x * x) - mean(x) ** 2`, which loses digits."""
    _, centred, variance = moments(b, _in_stash_type(b, node, x), setting(node, "axes") or None)
    return b.cast(b.Div(centred, b.Add(b.Sqrt(variance), setting(node, "epsilon"))), b.dtype(x))


@down(23)("RMSNormalization")
def rms_normalization(b: Builder, node: ir.Node, x: Value, scale: Value) -> Results:
    axes = _axes_from(b, x, setting(node, "axis"))
    y = divide_by_rms(b, _in_stash_type(b, node, x), axes, setting(node, "epsilon"), with_pow=_safe_to_fuse(x, axes))
    return b.Mul(b.cast(y, b.dtype(scale)), scale)


@down(17)("LayerNormalization")
def layer_normalization(b: Builder, node: ir.Node, x: Value, scale: Value, bias: Value | None = None) -> Results:
    axes = _axes_from(b, x, setting(node, "axis"))
    mean, centred, variance = moments(b, _in_stash_type(b, node, x), axes, with_pow=_safe_to_fuse(x, axes))
    divisor = deviation(b, variance, setting(node, "epsilon"))
    y = b.cast(b.Div(centred, divisor), b.dtype(x))
    stash = ir.DataType(setting(node, "stash_type"))
    return [
        scale_and_shift(b, y, scale, bias),
        b.cast(mean, stash) if is_used(node, 1) else None,
        b.cast(b.Reciprocal(divisor), stash) if is_used(node, 2) else None,
    ]


@down(21)("GroupNormalization")
def group_normalization(b: Builder, node: ir.Node, x: Value, scale: Value, bias: Value) -> Results:
    per_channel = [-1] + [1] * (b.rank(x) - 2)
    y = b.Reshape(_by_group(b, node, x), b.Shape(x))
    return b.Add(b.Mul(y, b.Reshape(scale, per_channel)), b.Reshape(bias, per_channel))


@up(21)("GroupNormalization")
def scaled_by_group(b: Builder, node: ir.Node, x: Value, scale: Value, bias: Value) -> Value:
    """In opset 18, the scale and the bias have one number for each group, not for each channel."""
    y = b.Add(b.Mul(_by_group(b, node, x), b.Reshape(scale, [-1, 1])), b.Reshape(bias, [-1, 1]))
    return b.Reshape(y, b.Shape(x))


@mend("GroupNormalization")
def deprecated(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    return scaled_by_group(b, node, *inputs) if b.opset < 21 else None


def _by_group(b: Builder, node: ir.Node, x: Value) -> Value:
    groups, epsilon = setting(node, "num_groups"), setting(node, "epsilon", 1e-5)
    grouped = _in_stash_type(b, node, b.Reshape(x, [0, groups, -1]))
    if b.dtype(grouped) == ir.DataType.DOUBLE:  # onnxruntime has no float64 InstanceNormalization
        return b.cast(standardize(b, grouped, [-1], epsilon, with_pow=_safe_to_fuse(grouped, [-1])), b.dtype(x))
    return b.cast(b.InstanceNormalization(grouped, [1] * groups, [0] * groups, epsilon=epsilon), b.dtype(x))


@up(14)("BatchNormalization")
def without_statistics(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    """Below opset 14 there is no `training_mode`: a node is in training mode if it outputs the statistics."""
    if not any(value.name != "" for value in node.outputs[1:]):
        return b.node(node.op_type, inputs, dict(node.attributes)) if len(node.outputs) > 1 else None
    return b.node(node.op_type, inputs, {**node.attributes, "training_mode": 1}, 3)


@down(15)("BatchNormalization")
def in_one_type(b: Builder, node: ir.Node, x: Value, *parameters: Value) -> Results:
    if all(parameter.dtype == x.dtype for parameter in parameters):
        return None
    wide = max((ir.DataType.FLOAT, *map(b.dtype, (x, *parameters))), key=lambda dtype: dtype.bitwidth)
    results = rebuilt(b, node, [b.cast(value, wide) for value in (x, *parameters)])
    return [b.cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)]


@up(13)("Softmax", "LogSoftmax", "Hardmax")
def along_one_axis(b: Builder, node: ir.Node, x: Value) -> Results:
    """Below opset 13, these operators work on `axis` and all later axes together."""
    axis, dims = setting(node, "axis"), dims_of(x)
    if axis == -1 or (dims is not None and all(size == 1 for size in dims[axis:][1:])):
        return rebuilt(b, node, axis=axis)
    return b.Reshape(rebuilt(b, node, [b.Flatten(x, axis=axis)], axis=-1)[0], b.Shape(x))


@up(10)("Dropout")
def with_boolean_mask(b: Builder, node: ir.Node, x: Value) -> Results:
    if len(node.outputs) == 1:
        return None
    y, mask = rebuilt(b, node)
    return [y, b.cast(mask, b.dtype(x)) if is_used(node, 1) else None]


@up(12)("Dropout")
def with_ratio_as_input(b: Builder, node: ir.Node, x: Value) -> Results:
    return rebuilt(b, node)
