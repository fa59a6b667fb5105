"""The functions of `megengine.functional.nn`: convolutions, pooling and normalisation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ....common.checks import call_checked
from ...rules import convolution, normalization, pooling
from ...rules.shapes import sizes
from .arithmetic import promoted
from .table import rule

PerAxis = int | Sequence[int]


def per_axis(b: Builder, amount: PerAxis, axes: int = 2) -> list[int]:
    amounts = [int(size) for size in sizes(b, amount)]
    return amounts * axes if len(amounts) == 1 else amounts


def _geometry(
    b: Builder,
    x: Value,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: Any = None,
) -> dict[str, Any]:
    """The convolution settings, from the trailing arguments that all convolution functions share."""
    strides, pads, dilations = (per_axis(b, amount, b.rank(x) - 2) for amount in (stride, padding, dilation))
    flipped = conv_mode.lower() == "convolution"
    return {"strides": strides, "pads": pads, "dilations": dilations, "grouped": groups != 1, "flipped": flipped}


@rule("F.conv1d", "F.conv2d", "F.conv3d")
def conv(b: Builder, inp: Value, weight: Value, bias: Value | None = None, *rest: Any, **named: Any) -> Value:
    x, filters = promoted(b, inp, weight)
    return convolution.convolution(b, x, filters, bias, **call_checked(_geometry, b, x, *rest, **named))


@rule("F.conv_transpose2d", "F.conv_transpose3d")
def conv_transpose(
    b: Builder, inp: Value, weight: Value, bias: Value | None = None, stride: PerAxis = 1, padding: PerAxis = 0,
    output_padding: PerAxis = 0, *rest: Any, **named: Any,
) -> Value:  # fmt: skip
    extra = per_axis(b, output_padding, b.rank(inp) - 2)
    if len(extra) == 2 and not extra[0]:  # MegEngine ignores the width's output padding if the height's is 0
        extra = []
    x, filters = promoted(b, inp, weight)
    return convolution.deconvolution(
        b, x, filters, bias, extra, **call_checked(_geometry, b, x, stride, padding, *rest, **named)
    )


@rule("F.deformable_conv2d")
def deformable_conv(
    b: Builder, inp: Value, weight: Value, offset: Value, mask: Value, bias: Any = None, *rest: Any, **named: Any
) -> Value:
    y = convolution.deformable_convolution(
        b, inp, weight, offset, mask, **call_checked(_geometry, b, inp, *rest, **named)
    )
    return y if bias is None else b.Add(y, bias)


@rule("F.avg_pool2d")
def pool(
    b: Builder,
    inp: Value,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    mode: str = "average_count_exclude_padding",
) -> Value:
    window, strides, pads = (per_axis(b, amount) for amount in (kernel_size, stride or kernel_size, padding))
    return pooling.pool(b, inp, mode=mode.upper(), window=window, strides=strides, pads=pads)


rule("F.max_pool2d")(functools.partial(pool, mode="max"))


@rule("F.adaptive_max_pool2d")
def adaptive_max_pool(b: Builder, inp: Value, oshp: Any) -> Value:
    return pooling.adaptive_pool(b, inp, oshp, mode="MAX")


@rule("F.adaptive_avg_pool2d")
def adaptive_average_pool(b: Builder, inp: Value, oshp: Any) -> Value:
    return pooling.adaptive_pool(b, inp, oshp, mode="AVERAGE")


@rule("F.sliding_window")
def sliding_window(
    b: Builder, inp: Value, kernel_size: PerAxis, padding: PerAxis = 0, stride: PerAxis = 1, dilation: PerAxis = 1
) -> Value:
    window, pads, strides, dilations = (per_axis(b, amount) for amount in (kernel_size, padding, stride, dilation))
    return pooling.patches(b, inp, window=window, pads=pads, strides=strides, dilations=dilations)


@rule("F.batch_norm")
def batch_norm(
    b: Builder,
    inp: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
    inplace: bool = True,
) -> Value:
    return normalization.batch_norm(
        b, inp, weight, bias, running_mean, running_var, inference=not training, epsilon=eps
    )


@rule("F.layer_norm")
def layer_norm(
    b: Builder, inp: Value, normalized_shape: Any, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    axes = len(sizes(b, normalized_shape))
    return normalization.layer_norm(b, inp, *[weight, bias] * affine, axes=axes, epsilon=eps)


@rule("F.group_norm")
def group_norm(
    b: Builder, inp: Value, num_groups: int, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    return normalization.group_norm(b, inp, *[weight, bias] * affine, groups=num_groups, epsilon=eps)


@rule("F.instance_norm")
def instance_norm(
    b: Builder, inp: Value, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    return normalization.instance_norm(b, inp, *[weight, bias] * affine, epsilon=eps)


@rule("F.general_norm")
def general_norm(
    b: Builder,
    inp: Value,
    normalized_axis: Any,
    affine: bool = True,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Value:
    axes = [int(axis) % b.rank(inp) for axis in sizes(b, normalized_axis)]
    if axes != sorted(axes):
        raise Refusal("its axes are not in order")
    return normalization.normalize_axes(b, inp, axes, *[weight, bias] * affine, epsilon=eps)


@rule("F.local_response_norm")
def local_response_norm(
    b: Builder, inp: Value, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Value:
    return normalization.local_response_norm(b, inp, size=kernel_size, bias=k, alpha=alpha, beta=beta)


@rule("F.dropout")
def dropout(b: Builder, inp: Value, drop_prob: float, training: bool = True) -> Value:
    if training and drop_prob:
        raise Refusal("it drops values at random, as in training", "call eval() on the module before tracing it")
    return inp
