"""Convolutions and their transposes. Filters are stored as [*window, in, out]."""

from __future__ import annotations

from collections.abc import Sequence

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.padding import fixed, pad_spatial, reach

from .fake_quantization import rearranged
from .resizing import resize_bilinear
from .shapes import mirror_pad
from .table import rule
from .tensor_utils import reshape, sizes
from .windows import Layout, Window


def _onnx_filter(b: Builder, filters: Value) -> Value:
    rank = b.rank(filters)
    return rearranged(b, filters, lambda x: b.Transpose(x, perm=[rank - 1, rank - 2, *range(rank - 2)]), 0)


def as_grouped(b: Builder, filters: Value) -> Value:
    """Reshape a depthwise filter to that of a grouped convolution with one group for each channel."""
    *window, channels, multiplier = b.shape(filters)
    return rearranged(b, filters, lambda x: reshape(b, x, [*window, 1, channels * multiplier]), -1)


def _groups(channels: Int, filter_channels: Int) -> int:
    return channels // filter_channels if isinstance(channels, int) and isinstance(filter_channels, int) else 1


@rule("Conv2D", "Conv3D", "Conv")
def convolution(
    b: Builder,
    x: Value,
    filters: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Value:
    if batch_dims != 1:
        raise Refusal("only one batch axis is supported")
    layout = Layout(data_format)
    window = Window.of(layout, b.shape(filters)[:-2], strides, dilations, padding, explicit_paddings)
    x = layout.enter(b, x)
    group = max(groups, _groups(b.dim(x, 1), b.dim(filters, -2)))
    x, settings = window.settings(b, x)
    return layout.leave(b, b.Conv(x, _onnx_filter(b, filters), group=group, dilations=window.dilations, **settings))


@rule("FusedPadConv2D")
def padded_convolution(
    b: Builder, x: Value, paddings: Value, filters: Value, *, mode: str, strides: Sequence[int], padding: str
) -> Value:
    if b.dim(x, 0) != 1:
        reason = "for a batch of several images, TensorFlow's fused kernel differs from the operators that it fuses"
        raise Refusal(reason, "fix the batch at 1 with --input-shape")
    return convolution(b, mirror_pad(b, x, paddings, mode=mode), filters, strides=strides, padding=padding)


@rule("FusedResizeAndPadConv2D")
def resized_convolution(
    b: Builder,
    x: Value,
    size: Value,
    paddings: Value,
    filters: Value,
    *,
    mode: str,
    strides: Sequence[int],
    padding: str,
    resize_align_corners: bool = False,
) -> Value:
    x = b.cast(resize_bilinear(b, x, size, align_corners=resize_align_corners), b.dtype(x))
    return padded_convolution(b, x, paddings, filters, mode=mode, strides=strides, padding=padding)


@rule("DepthwiseConv2dNative")
def depthwise_convolution(
    b: Builder,
    x: Value,
    filters: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Value:
    return convolution(
        b, x, as_grouped(b, filters), strides=strides, padding=padding, explicit_paddings=explicit_paddings,
        data_format=data_format, dilations=dilations, groups=int(b.dim(filters, 2)),
    )  # fmt: skip


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(
    b: Builder,
    shape: Value,
    filters: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Value:
    layout = Layout(data_format)
    window = Window.of(layout, b.shape(filters)[:-2], strides, dilations, padding, explicit_paddings)
    x, wanted, group = layout.enter(b, x), sizes(b, shape), 1
    if len(wanted) == b.rank(x):
        group, wanted = _groups(wanted[layout.channel_axis], b.dim(filters, -2)), layout.spatial(wanted)
    # How much longer the full result is than the wanted size. If negative, rows that no window reaches are added.
    spare = [
        size * stride - target + (reach(kernel, dilation) - stride)
        for size, target, kernel, stride, dilation in zip(
            b.shape(x)[2:], wanted, window.kernel, window.strides, window.dilations, strict=True
        )
    ]
    before = [b.max(total, 0) // 2 for total in spare] if window.pads is None else window.pads[: len(spare)]
    crops = [*before, *(total - first for total, first in zip(spare, before, strict=True))]
    settings = {"strides": window.strides, "dilations": window.dilations, "group": group}
    if (known := fixed(crops)) is not None:
        extra = [max(-amount, 0) for amount in known[len(spare) :]]
        pads = [max(amount, 0) for amount in known]
        y = b.ConvTranspose(x, _onnx_filter(b, filters), pads=pads, output_padding=extra, **settings)
    else:
        y = pad_spatial(b, b.ConvTranspose(x, _onnx_filter(b, filters), **settings), [-amount for amount in crops])
    return layout.leave(b, b.assume_shape(y, [b.dims(x)[0], None, *wanted]))


@rule("DepthwiseConv2dNativeBackpropInput")
def transposed_depthwise_convolution(
    b: Builder,
    shape: Value,
    filters: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Value:
    wanted = sizes(b, shape)
    wanted[Layout(data_format).channel_axis] = int(b.dim(filters, 2))
    return transposed_convolution(
        b, b.const(wanted), as_grouped(b, filters), x, strides=strides, padding=padding,
        explicit_paddings=explicit_paddings, data_format=data_format, dilations=dilations,
    )  # fmt: skip


@rule("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return b.Add(x, Layout(data_format).per_channel(b, bias, x))
