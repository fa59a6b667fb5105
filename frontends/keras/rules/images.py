"""Resizing, cropping and other work on images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import channels_first, channels_last

from ...common.checks import call_checked
from ...tensorflow.rules import pooling as pools
from ...tensorflow.rules import resizing as resizes
from ..model import Layer
from ..table import keeps_mask, rule
from .convolution import Sizes, convolve, from_onnx_layout, to_onnx_layout
from .operands import each, floats, spatial_axes

_PLAIN: dict[str, Callable[..., Value]] = {
    "nearest": resizes.resize_nearest,
    "bilinear": resizes.resize_bilinear,
    "bicubic": resizes.resize_bicubic,
}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}


def _resized(b: Builder, x: Value, size: Sequence[Int], interpolation: str, antialias: bool) -> Value:
    """Chooses among TensorFlow's operators as `tf.image.resize` does."""
    wanted = b.const(list(size))
    if interpolation == "area":
        return resizes.resize_area(b, x, wanted)
    if interpolation == "nearest" or (interpolation in _PLAIN and not antialias):
        return _PLAIN[interpolation](b, x, wanted, half_pixel_centers=True)
    scale = b.Div(b.cast(wanted, DataType.FLOAT), b.const(b.shape(x)[1:3], DataType.FLOAT))
    kernel = _KERNELS.get(interpolation, interpolation)
    return resizes.scale_and_translate(
        b, x, wanted, scale, b.const([0.0, 0.0]), kernel_type=kernel, antialias=antialias
    )


def _centre(b: Builder, x: Value, size: Sequence[Int], axes: Sequence[int]) -> Value:
    starts = [(b.dim(x, axis) - length) // 2 for axis, length in zip(axes, size, strict=True)]
    y = b.Slice(x, starts, [start + length for start, length in zip(starts, size, strict=True)], list(axes))
    return b.assume_shape(y, [size[axes.index(axis)] if axis in axes else None for axis in range(b.rank(x))])


@rule("ops.Resize")
def resize(
    b: Builder,
    x: Value,
    *,
    size: Sequence[Int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    x = channels_last(b, batched(b, x)) if data_format == "channels_first" else batched(b, x)
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        height, width = b.shape(x)[1:3]
        # For each side: its length, and the length that would give the wanted aspect ratio with the other side.
        sides = [(height, width * size[0] // size[1]), (width, height * size[1] // size[0])]
        if crop_to_aspect_ratio:
            x = _centre(b, x, [b.max(b.min(*side), 1) for side in sides], [1, 2])
        else:
            x = b.Pad(x, [0, *(b.max(fitting - side, 0) // 2 for side, fitting in sides), 0] * 2, fill_value)
    y = _resized(b, x, size, interpolation, antialias)
    return channels_first(b, y) if data_format == "channels_first" else y


def batched(b: Builder, x: Value) -> Value:
    if b.rank(x) != 4:
        raise Refusal(f"it takes a batch of images, and its input has {b.rank(x)} axes")
    return x


@rule("tf.image.resize")
def resize_of_tensorflow(
    b: Builder,
    x: Value,
    size: Any,
    method: str = "bilinear",
    antialias: bool = False,
    preserve_aspect_ratio: bool = False,
) -> Value:
    if preserve_aspect_ratio:
        raise Refusal("'preserve_aspect_ratio' is not supported", "export a SavedModel and convert that")
    lengths = [b.size(b.Gather(b.const(size, DataType.INT64), index)) for index in range(2)]
    return resize(b, x, size=lengths, interpolation=method, antialias=antialias)


@rule("Resizing")
def resizing(b: Builder, layer: Layer, x: Value, *, height: int, width: int, **settings: Any) -> Value:
    return b.cast(call_checked(resize, b, b.cast(x, layer.dtype), size=[height, width], **settings), layer.dtype)


@rule("UpSampling1D", "UpSampling2D", "UpSampling3D")
def upsampling(
    b: Builder, layer: Layer, x: Value, *, size: Sizes, data_format: str | None = None, interpolation: str = "nearest"
) -> Value:
    factors = each(size, b.rank(x) - 2)
    if interpolation != "nearest":
        lengths = [
            b.dim(x, axis) * factor for axis, factor in zip(spatial_axes(b, x, data_format), factors, strict=True)
        ]
        return b.cast(resize(b, x, size=lengths, interpolation=interpolation, data_format=data_format), b.dtype(x))
    # With an integer factor no position lies halfway between pixels, so Resize's rounding cannot differ.
    y = b.Resize(to_onnx_layout(b, x, data_format), scales=np.array([1, 1, *factors], np.float32), mode="nearest")
    return from_onnx_layout(b, y, data_format)


@rule("CenterCrop")
def center_crop(
    b: Builder, layer: Layer, x: Value, *, height: int, width: int, data_format: str | None = None
) -> Value:
    x, size = b.cast(batched(b, x), layer.dtype), [height, width]
    axes = spatial_axes(b, x, data_format)
    spare = b.min(*(b.dim(x, axis) - length for axis, length in zip(axes, size, strict=True)))
    return b.if_(
        b.GreaterOrEqual(b.const(spare), 0),
        lambda: [_centre(b, x, size, axes)],
        lambda: [b.cast(resize(b, x, size=size, crop_to_aspect_ratio=True, data_format=data_format), layer.dtype)],
    )[0]


@rule("RandomCrop")
def random_crop(
    b: Builder, layer: Layer, x: Value, *, height: int, width: int, data_format: str | None = None
) -> Value:
    # At inference Keras 2 resizes, and Keras 3 does nothing.
    return resizing(b, layer, x, height=height, width=width, crop_to_aspect_ratio=True) if layer.dialect == 2 else x


_RANDOM = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur Grayscale
    Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation Width Zoom"""


@rule(*(f"Random{name}" for name in _RANDOM.split()), "AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment",
      "Equalization", "Solarization", "MaxNumBoundingBoxes")  # fmt: skip
def augmentation(b: Builder, layer: Layer, x: Value, **for_training: object) -> Value:
    return b.cast(x, layer.dtype)


@rule("Rescaling")
@keeps_mask
def rescaling(b: Builder, layer: Layer, x: Value, *, scale: Any, offset: Any) -> Value:
    y = b.Mul(b.cast(x, layer.dtype), b.const(scale, layer.dtype))
    return b.Add(y, b.const(offset, layer.dtype)) if np.any(offset) or np.ndim(offset) else y


@rule("ops.RGBToGrayscale")
def grayscale(b: Builder, x: Value, *, data_format: str | None = None) -> Value:
    luma = np.reshape([0.2989, 0.587, 0.114], (1, 1, 3, 1))
    return convolve(b, floats(b, x)[0], luma, data_format=data_format)


@rule("ops.ExtractPatches")
def extract_patches(
    b: Builder,
    x: Value,
    *,
    size: Sizes,
    strides: Sizes | None = None,
    dilation_rate: Sizes = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    sizes, steps, rates = ([1, *each(value, b.rank(x) - 2), 1] for value in (size, strides or size, dilation_rate))
    x = channels_last(b, x) if data_format == "channels_first" else x
    y = pools.extract_patches(b, x, ksizes=sizes, strides=steps, rates=rates, padding=padding.upper())
    return channels_first(b, y) if data_format == "channels_first" else y


@rule("ops.DepthToSpace", "tf.nn.depth_to_space")
def depth_to_space(b: Builder, x: Value, block_size: int, data_format: str = "channels_last") -> Value:
    layout = "channels_first" if data_format == "NCHW" else data_format
    mode = "CRD" if data_format == "channels_first" else "DCR"
    return from_onnx_layout(b, b.DepthToSpace(to_onnx_layout(b, x, layout), blocksize=block_size, mode=mode), layout)


@rule("ops.SpaceToDepth", "tf.nn.space_to_depth")
def space_to_depth(b: Builder, x: Value, block_size: int, data_format: str = "channels_last") -> Value:
    if data_format not in ("channels_last", "NHWC"):
        raise Refusal("it is supported only with the channels last", "export a SavedModel and convert that")
    return from_onnx_layout(b, b.SpaceToDepth(to_onnx_layout(b, x, None), blocksize=block_size), None)
