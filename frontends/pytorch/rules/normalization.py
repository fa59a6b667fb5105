"""Batch, instance, group, layer, RMS and weight normalization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.normalization import deviation, divide_by_rms, moments, scale_and_shift
from converter.ops.promotion import working_type

from .table import rule
from .views import expand, reshape

Optional = Value | None


def _normalized(b: Builder, x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """`x` normalized over these axes, its mean, and the reciprocal of its standard deviation."""
    mean, centred, variance = moments(b, b.cast(x, working_type(b.dtype(x))), axes)
    scale = b.Reciprocal(deviation(b, variance, eps))
    return b.cast(b.Mul(centred, scale), x.dtype), mean, scale


def _affine(b: Builder, x: Value, weight: Optional, bias: Optional, trailing: int = 0) -> Value:
    """`trailing` is the number of axes of `x` after those that the parameters span."""
    weight, bias = (given and reshape(b, given, b.shape(given) + [1] * trailing) for given in (weight, bias))
    return scale_and_shift(b, x, weight, bias)


def _parameter(b: Builder, given: Optional, default: float, x: Value, shape: Sequence[Int]) -> Value:
    return expand(b, b.const(default, x.dtype), shape) if given is None else b.cast(given, x.dtype)


@rule("aten.batch_norm")
def batch_norm(
    b: Builder,
    input: Value,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    rank, channels = b.rank(input), [b.dim(input, 1)]
    if training:
        return _affine(b, _normalized(b, input, [0, *range(2, rank)], eps)[0], weight, bias, rank - 2)
    given = zip((weight, bias, running_mean, running_var), (1, 0, 0, 1), strict=True)
    return b.BatchNormalization(input, *(_parameter(b, *pair, input, channels) for pair in given), epsilon=eps)


@rule("aten._native_batch_norm_legit_no_training")
def batch_norm_no_training(
    b: Builder,
    input: Value,
    weight: Optional,
    bias: Optional,
    running_mean: Value,
    running_var: Value,
    momentum: float,
    eps: float,
) -> tuple[Value, Value, Value]:
    nothing = b.const(np.zeros(0, np.float32))
    return batch_norm(b, input, weight, bias, running_mean, running_var, False, momentum, eps), nothing, nothing


@rule("aten.instance_norm")
def instance_norm(
    b: Builder,
    input: Value,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if not use_input_stats:
        return batch_norm(b, input, weight, bias, running_mean, running_var, False, momentum, eps)
    rank, channels = b.rank(input), [b.dim(input, 1)]
    if input.dtype == DataType.DOUBLE:
        return _affine(b, _normalized(b, input, range(2, rank), eps)[0], weight, bias, rank - 2)
    scale, shift = _parameter(b, weight, 1, input, channels), _parameter(b, bias, 0, input, channels)
    return b.InstanceNormalization(input, scale, shift, epsilon=eps)


@rule("aten.group_norm")
def group_norm(
    b: Builder,
    input: Value,
    num_groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    # Use InstanceNormalization: runtimes have it at every opset, and recognize this pattern as a group norm.
    groups = instance_norm(b, b.Reshape(input, [0, num_groups, -1]), None, None, None, None, True, 0, eps)
    return _affine(b, reshape(b, groups, b.shape(input)), weight, bias, b.rank(input) - 2)


@rule("aten.native_group_norm")
def native_group_norm(
    b: Builder, input: Value, weight: Optional, bias: Optional, N: Int, C: Int, HxW: Int, group: int, eps: float
) -> list[Value]:
    _, *statistics = _normalized(b, b.Reshape(input, [0, group, -1]), [2], eps)
    return [group_norm(b, input, group, weight, bias, eps), *(b.Squeeze(x, [2]) for x in statistics)]


@rule("aten.layer_norm")
def layer_norm(
    b: Builder,
    input: Value,
    normalized_shape: Sequence[Int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    first = -len(normalized_shape)
    if input.dtype == DataType.DOUBLE:  # ONNX's operator keeps its statistics in float32
        return _affine(b, _normalized(b, input, range(first, 0), eps)[0], weight, bias)
    scale = _parameter(b, weight, 1, input, normalized_shape)
    return b.LayerNormalization(input, scale, bias and b.cast(bias, input.dtype), axis=first, epsilon=eps)


@rule("aten.native_layer_norm")
def native_layer_norm(
    b: Builder, input: Value, normalized_shape: Sequence[Int], weight: Optional, bias: Optional, eps: float
) -> list[Value]:
    _, *statistics = _normalized(b, input, range(-len(normalized_shape), 0), eps)
    return [layer_norm(b, input, normalized_shape, weight, bias, eps), *statistics]


@rule("aten.rms_norm")
def rms_norm(
    b: Builder, input: Value, normalized_shape: Sequence[Int], weight: Optional = None, eps: float | None = None
) -> Value:
    first = -len(normalized_shape)
    eps = float(np.finfo(working_type(b.dtype(input)).numpy()).eps) if eps is None else eps
    if input.dtype == DataType.DOUBLE:
        return scale_and_shift(b, divide_by_rms(b, input, range(first, 0), eps), weight, None)
    return b.RMSNormalization(input, _parameter(b, weight, 1, input, normalized_shape), axis=first, epsilon=eps)


@rule("aten._weight_norm")
def weight_norm(b: Builder, v: Value, g: Value, dim: int = 0) -> Value:
    """A `dim` of -1 means the norm of the whole tensor."""
    others = [axis for axis in range(b.rank(v)) if dim == -1 or axis != dim % b.rank(v)]
    return b.Mul(v, b.Div(g, b.ReduceL2(v, others) if others else b.Abs(v)))
