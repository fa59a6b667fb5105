"""Normalisations and softmax."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.normalization import deviation, scale_and_shift, standardize

from .shapes import reshape
from .table import choose, rule


def _normalized(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return b.cast(standardize(b, b.cast(x, DataType.FLOAT), axes, epsilon), b.dtype(x))


def _per_channel(b: Builder, x: Value, *parameters: Value | None) -> list[Value | None]:
    return [part and reshape(b, part, [-1, *[1] * (b.rank(x) - 2)]) for part in parameters]


def _parameter(b: Builder, given: Value | None, fill: float, x: Value, axes: slice) -> Value:
    """A scale or a bias in the shape of these axes of `x`. If none is given, it is filled with `fill`."""
    shape = b.shape(x)[axes]
    return b.Expand(b.const(fill, b.dtype(x)), shape) if given is None else reshape(b, b.cast(given, b.dtype(x)), shape)


@rule("BatchNorm")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None = None,
    variance: Value | None = None,
    *,
    inference: bool,
    epsilon: float,
    statistics: str = "PER_CHANNEL",
) -> Value:
    axis = choose({"PER_CHANNEL": 1, "PER_LAST_AXIS": b.rank(x) - 1}, statistics, "layout of statistics")
    if mean is None or variance is None:
        scale, bias = _per_channel(b, x, scale, bias) if axis == 1 else (scale, bias)
        others = [other for other in range(b.rank(x)) if other != axis]
        return scale_and_shift(b, _normalized(b, x, others, epsilon), scale, bias)
    if not inference:
        raise Refusal("it was traced in training mode", "call eval() on the module before tracing it")
    if axis != 1:
        centred = scale_and_shift(b, x, None, b.Neg(mean))
        return scale_and_shift(b, centred, b.Div(scale, deviation(b, variance, epsilon)), bias)
    wide = b.cast(x, b.dtype(mean))
    parameters = [_parameter(b, *pair, wide, slice(1, 2)) for pair in ((scale, 1), (bias, 0), (mean, 0), (variance, 1))]
    return b.cast(b.BatchNormalization(wide, *parameters, epsilon=epsilon), b.dtype(x))


@rule("LayerNorm")
def layer_norm(
    b: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: int, epsilon: float
) -> Value:
    last = slice(-axes, None)
    parameters = _parameter(b, scale, 1, x, last), bias and _parameter(b, bias, 0, x, last)
    return b.LayerNormalization(x, *parameters, axis=-axes, epsilon=epsilon)


def normalize_axes(
    b: Builder, x: Value, axes: Sequence[int], scale: Value | None = None, bias: Value | None = None, *, epsilon: float
) -> Value:
    """`scale` and `bias` span the same axes as the statistics."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(b.shape(x))]
    return scale_and_shift(
        b, _normalized(b, x, axes, epsilon), *(part and reshape(b, part, shape) for part in (scale, bias))
    )


@rule("GeneralNorm")
def general_norm(b: Builder, x: Value, *affine: Value, start: int, stop: int, epsilon: float) -> Value:
    return normalize_axes(b, x, range(b.rank(x))[start:stop], *affine, epsilon=epsilon)


@rule("InstanceNorm")
def instance_norm(
    b: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, epsilon: float, groups: int = 1
) -> Value:
    """InstanceNorm is saved with GroupNorm's settings, but MegEngine ignores `groups`."""
    channels = slice(1, 2)
    return b.InstanceNormalization(
        x, _parameter(b, scale, 1, x, channels), _parameter(b, bias, 0, x, channels), epsilon=epsilon
    )


@rule("GroupNorm")
def group_norm(
    b: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, groups: int, epsilon: float
) -> Value:
    y = instance_norm(b, b.Reshape(x, [0, groups, -1]), epsilon=epsilon)
    return scale_and_shift(b, b.Reshape(y, b.shape(x)), *_per_channel(b, x, scale, bias))


@rule("LRN")
def local_response_norm(b: Builder, x: Value, *, size: int, bias: float, alpha: float, beta: float) -> Value:
    size |= 1  # the window reaches size // 2 to both sides
    # ONNX divides alpha by the window size; MegEngine does not.
    return b.LRN(x, size=size, bias=bias, alpha=alpha * size, beta=beta)


@rule("Softmax")
def softmax(b: Builder, x: Value, *, axis: int) -> Value:
    return b.Softmax(x, axis=axis)
