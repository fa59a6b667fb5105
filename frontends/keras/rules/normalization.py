"""Normalization, as layers and as operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis
from converter.ops.normalization import deviation, divide_by_rms, moments

from ..calls import call_layer
from ..model import Layer
from ..table import Tensor, keeps_mask, rule
from .operands import EPSILON, Axes, axes_of, table_size, truth
from .reductions import variance_of


def _parameter(b: Builder, given: Any, default: float, x: Value, axes: Sequence[int]) -> Value:
    """A scale or an offset with the sizes of `x` along these axes. If none is given, it is filled with `default`."""
    dims = [int(b.dim(x, axis)) for axis in axes]
    if given is None:
        return b.const(np.full(table_size(math.prod(dims)), default).reshape(dims), b.dtype(x))
    values = b.const(given, b.dtype(x))
    return values if list(b.dims(values)) == dims else b.Reshape(values, dims)


def _spread(b: Builder, values: Value, x: Value, axes: Sequence[int]) -> Value:
    return b.Reshape(values, [b.dim(x, axis) if axis in axes else 1 for axis in range(b.rank(x))])


@rule("ops.BatchNorm")
def batch_norm(
    b: Builder,
    x: Value,
    mean: Any,
    variance: Any,
    offset: Any = None,
    scale: Any = None,
    *,
    axis: Axes,
    epsilon: float = 1e-3,
) -> Value:
    axes = axes_of(b, x, axis)
    given = [(scale, 1), (offset, 0), (mean, 0), (variance, 1)]
    statistics = [_parameter(b, values, default, x, axes) for values, default in given]
    if len(axes) == 1:
        y = b.BatchNormalization(move_axis(b, x, axes[0], 1), *statistics, epsilon=epsilon)
        return move_axis(b, y, 1, axes[0])
    scale, offset, mean, variance = (_spread(b, values, x, axes) for values in statistics)
    return b.Add(b.Mul(b.Sub(x, mean), b.Div(scale, deviation(b, variance, epsilon))), offset)


@rule("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization")
@keeps_mask
def batch_normalization(
    b: Builder,
    layer: Layer,
    x: Value,
    mask: Value | None = None,
    training: bool = False,
    *,
    axis: Axes,
    epsilon: float,
    center: bool,
    scale: bool,
    renorm: bool = False,
    **for_training: object,
) -> Value:
    for_renorm = dict.fromkeys(["moving_stddev", "renorm_mean", "renorm_stddev"], renorm)
    gamma, beta, mean, variance, *_ = layer.variables(
        b, gamma=scale, beta=center, mean=True, variance=True, **for_renorm
    )
    layer.training_flags.add(training and layer.trainable)
    if True not in layer.training_flags:
        return batch_norm(b, x, mean, variance, beta, gamma, axis=axis, epsilon=epsilon)
    if renorm or False in layer.training_flags or for_training.get("virtual_batch_size"):
        raise Refusal(
            "it is called with training=True, and has virtual batches or reads the averages that this changes",
            "export a SavedModel and convert that",
        )
    axes = axes_of(b, x, axis)
    # Keras 2 ignores the mask before 2.12, and for images.
    mask = mask if layer.dialect == 3 or (layer.version >= (2, 12) and b.rank(x) < 4) else None
    centred, variance = _batch_moments(b, x, [other for other in range(b.rank(x)) if other not in axes], mask)
    gamma, beta = (_spread(b, _parameter(b, *given, x, axes), x, axes) for given in ((gamma, 1), (beta, 0)))
    return b.Add(b.Mul(centred, b.Div(gamma, deviation(b, variance, epsilon))), beta)


def _batch_moments(b: Builder, x: Value, axes: list[int], mask: Value | None) -> tuple[Value, Value]:
    """`x` less its mean, and its variance, over the unmasked positions."""
    if mask is None:
        return moments(b, x, axes)[1:]
    shown = b.Expand(b.Unsqueeze(truth(b, mask), [-1]), b.shape(x))
    count = b.Add(b.ReduceSum(b.cast(shown, b.dtype(x)), axes), EPSILON)
    centred = b.Sub(x, b.Div(b.ReduceSum(b.Where(shown, x, 0), axes), count))
    return centred, b.Div(b.ReduceSumSquare(b.Where(shown, centred, 0), axes), count)


@rule("ops.LayerNorm")
def layer_norm(
    b: Builder,
    x: Value,
    gamma: Any = None,
    beta: Any = None,
    *,
    axis: Axes = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Value:
    axes, epsilon = axes_of(b, x, axis), EPSILON if epsilon is None else epsilon
    gamma, beta = _parameter(b, gamma, 1, x, axes), None if beta is None else _parameter(b, beta, 0, x, axes)
    if rms_scaling:  # despite its name, Keras divides by the standard deviation here
        return b.Mul(b.Div(x, deviation(b, variance_of(b, x, axes, True), epsilon)), _spread(b, gamma, x, axes))
    order = [*(other for other in range(b.rank(x)) if other not in axes), *axes]
    if order == sorted(order):
        return b.LayerNormalization(x, gamma, beta, axis=-len(axes), epsilon=epsilon)
    y = b.LayerNormalization(b.Transpose(x, perm=order), gamma, beta, axis=-len(axes), epsilon=epsilon)
    return b.Transpose(y, perm=np.argsort(order))


@rule("LayerNormalization")
@keeps_mask
def layer_normalization(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    axis: Axes,
    epsilon: float,
    center: bool,
    scale: bool,
    rms_scaling: bool = False,
) -> Value:
    gamma, beta = layer.variables(b, gamma=scale or rms_scaling, beta=center and not rms_scaling)
    return layer_norm(b, x, gamma, beta, axis=axis, epsilon=epsilon, rms_scaling=rms_scaling)


@rule("ops.RMSNorm")
def rms_norm(b: Builder, x: Value, scale: Any = None, *, axis: Axes = -1, epsilon: float | None = None) -> Value:
    axes, epsilon = axes_of(b, x, axis), EPSILON if epsilon is None else epsilon
    scale = b.const(1.0 if scale is None else scale, b.dtype(x))
    if axes == [b.rank(x) - 1] and b.dims(scale) == b.dims(x)[-1:]:
        return b.RMSNormalization(x, scale, axis=-1, epsilon=epsilon)
    return b.Mul(divide_by_rms(b, x, axes, epsilon), scale)


@rule("RMSNormalization")
def rms_normalization(b: Builder, layer: Layer, x: Value, *, axis: Axes, epsilon: float) -> Value:
    return rms_norm(b, x, *layer.variables(b, scale=True), axis=axis, epsilon=epsilon)


@rule("GroupNormalization")
@keeps_mask
def group_normalization(
    b: Builder,
    layer: Layer,
    x: Value,
    mask: Value | None = None,
    *,
    groups: int,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
) -> Value:
    if mask is not None and layer.dialect == 2:
        raise Refusal(
            "its input has a mask, and Keras 2's masked statistics are not supported", "export a SavedModel instead"
        )
    gamma, beta = layer.variables(b, gamma=scale, beta=center)
    gamma, beta = _parameter(b, gamma, 1, x, [axis]), _parameter(b, beta, 0, x, [axis])
    groups = int(b.dim(x, axis)) if groups == -1 else groups
    y = b.GroupNormalization(move_axis(b, x, axis, 1), gamma, beta, num_groups=groups, epsilon=epsilon)
    return move_axis(b, y, 1, axis)


@rule("tf.math.l2_normalize")
def l2_normalize(b: Builder, x: Value, axis: Axes = None, epsilon: float = 1e-12, dim: Axes = None) -> Value:
    squares = b.ReduceSumSquare(x, axes_of(b, x, dim if axis is None else axis))
    return b.Div(x, b.Sqrt(b.Max(squares, epsilon)))


@rule("ops.Normalize")
def normalize(b: Builder, x: Value, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Value:
    epsilon = EPSILON if epsilon is None else epsilon
    if order == 2:
        return l2_normalize(b, x, axis, epsilon * epsilon)
    return b.Div(x, b.Max(b.Pow(b.ReduceSum(b.Pow(b.Abs(x), order), axes_of(b, x, axis)), 1 / order), epsilon))


@rule("UnitNormalization")
@keeps_mask
def unit_normalization(b: Builder, layer: Layer, x: Value, *, axis: Axes) -> Value:
    return l2_normalize(b, b.cast(x, layer.dtype), axis, 1e-12 if layer.dialect == 2 else 1e-24)


@rule("SpectralNormalization")
def spectral_normalization(
    b: Builder, wrapper: Layer, x: Value, mask: Value | None, *, layer: Layer, power_iterations: int
) -> Any:
    # Training has already normalized the kernel, in place.
    return call_layer(b, layer, [Tensor(x, mask)])


@rule("Normalization")
@keeps_mask
def standardization(
    b: Builder, layer: Layer, x: Value, *, axis: Axes, mean: Any = None, variance: Any = None, invert: bool = False
) -> Value:
    axes = axes_of(b, x, [] if axis is None else axis)
    sizes = [int(b.dim(x, each)) for each in axes]
    table_size(math.prod(sizes))
    if mean is None:
        mean, variance, _ = (b.array(each, "mean") for each in layer.variables(b, mean=True, variance=True, count=True))
    shape = [sizes[axes.index(each)] if each in axes else 1 for each in range(min(axes, default=b.rank(x)), b.rank(x))]

    def spread(values: Any) -> Value:
        values = np.squeeze(values) if np.ndim(values) > len(sizes) else values
        return b.const(np.broadcast_to(values, sizes).reshape(shape), layer.dtype)

    x, divisor = b.cast(x, layer.dtype), spread(np.maximum(np.sqrt(variance), EPSILON))
    return b.Add(b.Mul(x, divisor), spread(mean)) if invert else b.Div(b.Sub(x, spread(mean)), divisor)
