"""Convolution and its relatives, over any number of axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ..layer import Layer
from ..net import one_or_each
from ..settings import Natural, Positive
from .table import axis_of, require_same, rule

_LARGEST_PATCH = 4096


@dataclasses.dataclass(frozen=True)
class Settings:
    """The fields of `convolution_param`, which all these layers share."""

    num_output: Natural = 0
    bias_term: bool = True
    group: Positive = 1
    axis: int = 1
    kernel_size: Sequence[Positive] = ()
    kernel_h: Positive | None = None
    kernel_w: Positive | None = None
    stride: Sequence[Positive] = ()
    stride_h: Positive | None = None
    stride_w: Positive | None = None
    pad: Sequence[Natural] = ()
    pad_h: Natural | None = None
    pad_w: Natural | None = None
    dilation: Sequence[Positive] = ()

    def geometry(self, b: Builder, x: Value) -> dict[str, list[int]]:
        """The kernel shape, strides, padding and dilations, as ONNX attributes."""
        rank = b.rank(x) - axis_of(b, x, self.axis) - 1
        if not rank:
            raise Refusal("its bottom has no axis after the channels")
        return {
            "kernel_shape": _by_axis("kernel_size", self.kernel_size, self.kernel_h, self.kernel_w, rank, []),
            "strides": _by_axis("stride", self.stride, self.stride_h, self.stride_w, rank, [1]),
            "pads": _by_axis("pad", self.pad, self.pad_h, self.pad_w, rank, [0]) * 2,
            "dilations": one_or_each(self.dilation or [1], rank, "dilation"),
        }

    def channels_per_group(self, b: Builder, x: Value) -> tuple[int, int]:
        """The numbers of input and output channels in each group."""
        channels = int(b.dim(x, axis_of(b, x, self.axis)))
        if not self.num_output or channels % self.group or self.num_output % self.group:
            raise Refusal(
                f"{channels} channels and a 'num_output' of {self.num_output} do not make {self.group} groups"
            )
        return channels // self.group, self.num_output // self.group


def _by_axis(
    name: str, values: Sequence[int], height: int | None, width: int | None, rank: int, default: list[int]
) -> list[int]:
    if height is None and width is None:
        return one_or_each(values or default, rank, name)
    if values or rank != 2 or (name != "pad" and None in (height, width)):
        raise Refusal(f"give either '{name}' or both its _h and _w forms; those need two spatial axes")
    return [height or 0, width or 0]


@rule("Convolution", "DepthwiseConvolution")
def convolution(b: Builder, layer: Layer, first: Value, *others: Value, settings: Settings) -> list[Value]:
    return _convolved(b, layer, "Conv", [first, *others], settings)


@rule("ConvolutionDepthwise")
def depthwise(b: Builder, layer: Layer, x: Value, *, settings: Settings) -> list[Value]:
    channels = int(b.dim(x, axis_of(b, x, 1)))
    grouped = dataclasses.replace(settings, group=channels, num_output=settings.num_output or channels)
    return _convolved(b, layer, "Conv", [x], grouped)


@rule("Deconvolution")
def deconvolution(b: Builder, layer: Layer, first: Value, *others: Value, settings: Settings) -> list[Value]:
    return _convolved(b, layer, "ConvTranspose", [first, *others], settings)


def _convolved(b: Builder, layer: Layer, op_type: str, bottoms: Sequence[Value], settings: Settings) -> list[Value]:
    geometry, group = settings.geometry(b, bottoms[0]), settings.group
    inputs, outputs = settings.channels_per_group(b, bottoms[0])
    channels = [outputs * group, inputs] if op_type == "Conv" else [inputs * group, outputs]
    weights = layer.weights(channels + geometry["kernel_shape"], *[[settings.num_output]] * settings.bias_term)
    for x in bottoms:
        require_same(b.dims(bottoms[0]), b.dims(x))
        _require_large_enough(b, x, op_type, geometry)

    def convolve(x: Value) -> Value:
        return b.node(op_type, [x, *weights], {"group": group, **geometry})[0]

    return [_with_one_batch_axis(b, x, axis_of(b, x, settings.axis), convolve) for x in bottoms]


@rule("Im2col")
def image_to_columns(b: Builder, _: Layer, x: Value, *, settings: Settings) -> Value:
    geometry, axis = settings.geometry(b, x), axis_of(b, x, settings.axis)
    patch = math.prod(geometry["kernel_shape"])
    if patch > _LARGEST_PATCH:
        raise Refusal(f"its kernel has {patch} elements, and at most {_LARGEST_PATCH} are supported")
    _require_large_enough(b, x, "Conv", geometry)
    # Treat each channel as a separate image, and use one-hot filters that each copy one position of the patch.
    pickers = np.eye(patch, dtype=np.float32).reshape(patch, 1, *geometry["kernel_shape"])
    columns = b.Conv(b.Reshape(x, [-1, 1, *b.shape(x)[axis + 1 :]]), pickers, **geometry)
    return b.Reshape(columns, [*b.shape(x)[:axis], b.dim(x, axis) * patch, *b.shape(columns)[2:]])


def _require_large_enough(b: Builder, x: Value, op_type: str, geometry: dict[str, list[int]]) -> None:
    sizes = b.dims(x)[-len(geometry["strides"]) :]
    for size, kernel, stride, pad, dilation in zip(sizes, *geometry.values(), strict=False):
        reach = dilation * (kernel - 1) + 1
        if isinstance(size, int) and (
            size + 2 * pad < reach if op_type == "Conv" else stride * (size - 1) + reach <= 2 * pad
        ):
            raise Refusal(
                f"its bottom, of size {list(sizes)}, is too small to give a result", "give a larger --input-shape"
            )


def _with_one_batch_axis(b: Builder, x: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    if axis == 1:
        return function(x)
    y = function(b.Reshape(x, [-1, *b.shape(x)[axis:]]))
    return b.Reshape(y, [*b.shape(x)[:axis], *b.shape(y)[1:]])
