"""Convolutions and the linear layer."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of

from .numeric import per_axis
from .table import rule
from .views import reshape

Each = Sequence[int]  # one number for each spatial axis, or one for all


@rule("aten.convolution", "aten._convolution")
def convolution(
    b: Builder,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Each,
    padding: Each | str,
    dilation: Each,
    transposed: bool,
    output_padding: Each,
    groups: int,
    *kernel_choices: bool,
) -> Value:
    kernel = b.shape(weight)[2:]
    each = functools.partial(per_axis, rank=len(kernel))
    if padding == "same":
        totals = [step * (int(size) - 1) for size, step in zip(kernel, each(dilation), strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = each([0] if isinstance(padding, str) else padding) * 2
    settings = {"strides": each(stride), "pads": pads, "dilations": each(dilation), "group": groups}
    if all(isinstance(size, int) for size in kernel):
        settings["kernel_shape"] = kernel
    batched = b.rank(input) == b.rank(weight)
    x = input if batched else b.Unsqueeze(input, [0])
    if transposed and any(output_padding):
        settings["output_padding"] = each(output_padding)
    (y,) = b.node("ConvTranspose" if transposed else "Conv", [x, weight, bias], settings)
    return y if batched else b.Squeeze(y, [0])


@rule("aten.conv1d", "aten.conv2d", "aten.conv3d", "aten._convolution_mode")
def conv(
    b: Builder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Each = (1,),
    padding: Each | str = (0,),
    dilation: Each = (1,),
    groups: int = 1,
) -> Value:
    return convolution(b, input, weight, bias, stride, padding, dilation, False, (0,), groups)


@rule("aten.conv_transpose1d", "aten.conv_transpose2d", "aten.conv_transpose3d")
def conv_transpose(
    b: Builder,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Each = (1,),
    padding: Each = (0,),
    output_padding: Each = (0,),
    groups: int = 1,
    dilation: Each = (1,),
) -> Value:
    return convolution(b, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


@rule("aten.linear")
def linear(b: Builder, input: Value, weight: Value, bias: Value | None = None) -> Value:
    # Gemm reads a weight that is tied to an embedding as it is. MatMul would need a second, transposed copy.
    tied = weight_of(weight) is not None and any(use.node.op_type == "Gather" for use in weight.uses())
    fits_gemm = b.rank(weight) == 2 and b.dtype(input).is_floating_point() and (bias is None or b.rank(bias) <= 1)
    if fits_gemm and (b.rank(input) == 2 or tied):
        *batch, features = b.shape(input)
        rows = b.Gemm(reshape(b, input, [math.prod(batch), features]), weight, bias, transB=1)
        return reshape(b, rows, [*batch, b.dim(weight, 0)])
    y = b.MatMul(input, b.Transpose(weight, perm=[1, 0]) if b.rank(weight) == 2 else weight)
    return y if bias is None else b.Add(y, bias)
