"""Convolutions. MegEngine's grouped filters have a leading axis of groups, which ONNX merges with the second axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from ...common.checks import call_checked
from .elementwise import activate
from .shapes import flip, reshape
from .table import rule


def _prepared(
    b: Builder,
    filters: Value,
    *,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    grouped: bool,
    flipped: bool,
) -> tuple[Value, dict[str, Any]]:
    """The filters and the attributes as ONNX wants them."""
    groups = 1
    if grouped:
        count, size, *rest = b.shape(filters)
        groups, filters = int(count), reshape(b, filters, [count * size, *rest])
    if flipped:
        filters = flip(b, filters, range(2, b.rank(filters)))
    return filters, {"pads": [*pads, *pads], "strides": strides, "dilations": dilations, "group": groups}


def _with_bias(
    b: Builder, op_type: str, x: Value, filters: Value, bias: Value | None, settings: dict[str, Any]
) -> Value:
    if not b.dtype(x).is_floating_point():
        raise Refusal("a convolution of integers without a scale is not supported")
    channels = b.dim(filters, 0) if op_type == "Conv" else b.dim(filters, 1) * settings["group"]
    spatial, fused = b.rank(x) - 2, None
    if bias is not None and b.shape(bias) == [1, channels, *[1] * spatial]:
        fused, bias = reshape(b, b.cast(bias, b.dtype(x)), [channels]), None
    y = b.node(op_type, [x, filters, fused], settings)[0]
    y = b.assume_shape(y, [b.dims(x)[0], channels, *[None] * spatial])  # needed if the filter's size is dynamic
    return y if bias is None else b.Add(y, b.cast(bias, b.dtype(y)))


@rule("Convolution", "Convolution3D", "ConvBiasForward")
def convolution(
    b: Builder,
    x: Value,
    filters: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "IDENTITY",
    **geometry: Any,
) -> Value:
    filters, settings = call_checked(_prepared, b, filters, **geometry)
    y = _with_bias(b, "Conv", x, filters, bias, settings)
    return activate(b, y if residual is None else b.Add(y, residual), activation)


def deconvolution(
    b: Builder, x: Value, filters: Value, bias: Value | None, extra: Sequence[int], **geometry: Any
) -> Value:
    filters, settings = call_checked(_prepared, b, filters, **geometry)
    return _with_bias(
        b, "ConvTranspose", x, filters, bias, settings | {"output_padding": extra if any(extra) else None}
    )


@rule("ConvolutionBackwardData", "Convolution3DBackwardData")
def backward_data(b: Builder, filters: Value, x: Value, like: Value | None = None, **geometry: Any) -> Value:
    strides = geometry["strides"]
    if like is None:
        return deconvolution(b, x, filters, None, [], **geometry)
    kernel, wanted = b.shape(filters)[-len(strides) :], b.shape(like)[2:]
    axes = zip(wanted, b.shape(x)[2:], kernel, strides, geometry["pads"], geometry["dilations"], strict=True)
    extra: list[Int] = [
        out - ((size - 1) * stride - 2 * pad + dilation * (width - 1) + 1)
        for out, size, width, stride, pad, dilation in axes
    ]
    fixed = [amount for amount in extra if isinstance(amount, int)]
    if not all(0 <= amount < stride for amount, stride in zip(extra, strides, strict=True) if isinstance(amount, int)):
        raise Refusal("its requested output size is impossible for its input size")
    if len(fixed) == len(extra):
        return deconvolution(b, x, filters, None, fixed, **geometry)
    largest = deconvolution(b, x, filters, None, [stride - 1 for stride in strides], **geometry)
    return b.Slice(largest, [0] * len(wanted), wanted, list(range(2, b.rank(x))))


@rule("ConvolutionBackwardFilter")
def backward_filter(b: Builder, x: Value, gradient: Value, like: Value, **geometry: Any) -> Value:
    """The gradient of a filter: a convolution that sums over the batch, with strides and dilations swapped."""
    if geometry["grouped"]:
        raise Refusal("the gradient of a grouped filter is not supported")
    traded = {"strides": geometry["dilations"], "dilations": geometry["strides"], "flipped": False}
    swap = [1, 0, 2, 3]
    y = convolution(b, b.Transpose(x, perm=swap), b.Transpose(gradient, perm=swap), **geometry | traded)
    y = b.Slice(b.Transpose(y, perm=swap), [0, 0], b.shape(like)[2:], [2, 3])
    return flip(b, y, [2, 3]) if geometry["flipped"] else y


@rule("DeformableConvForward")
def deformable_convolution(b: Builder, x: Value, filters: Value, offsets: Value, mask: Value, **geometry: Any) -> Value:
    filters, settings = call_checked(_prepared, b, filters, **geometry)
    height, width = b.shape(filters)[2:]
    offsets, mask = b.cast(offsets, DataType.FLOAT), b.cast(mask, DataType.FLOAT)
    return b.DeformConv(
        x, filters, offsets, None, mask, offset_group=int(b.dim(mask, 1) // (height * width)), **settings
    )
