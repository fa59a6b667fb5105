"""Resizing layers, which exist only in forks of Caffe."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.indices import require_not_negative

from ..layer import Layer
from ..settings import Positive
from .table import height_and_width, require_images, require_same, rule


@rule("Interp")
def interpolate(
    b: Builder, _: Layer, x: Value, like: Value | None = None, *, height: Positive | None = None,
    width: Positive | None = None, zoom_factor: Positive | None = None, shrink_factor: Positive | None = None,
    pad_beg: int = 0, pad_end: int = 0,
) -> Value:  # fmt: skip
    require_images(b, x, like or x)
    if pad_beg > 0 or pad_end > 0:
        raise Refusal("'pad_beg' and 'pad_end' can only crop, and so cannot be positive")
    if pad_beg or pad_end:
        x = b.Slice(x, [-pad_beg] * 2, [size + pad_end for size in b.shape(x)[2:]], [2, 3])
    # Forks disagree on which of these takes priority, so accept only one.
    if [like is not None, bool(height or width), bool(zoom_factor or shrink_factor)].count(True) != 1:
        raise Refusal("it needs just one of: a second bottom, 'height' and 'width', or factors to zoom and shrink by")
    sizes: list[Int]
    if like is not None:
        sizes = b.shape(like)[2:]
    elif height and width:
        sizes = [height, width]
    elif height or width:
        raise Refusal("it needs both 'height' and 'width'")
    else:
        sizes = [(size - 1) // (shrink_factor or 1) * (zoom_factor or 1) + 1 for size in b.shape(x)[2:]]
    return b.Resize(x, sizes=[*b.shape(x)[:2], *sizes], mode="linear", coordinate_transformation_mode="align_corners")


@rule("Upsample")
def upsample(
    b: Builder, _: Layer, x: Value, mask: Value | None = None, *, scale: float | None = None,
    scale_h: Positive | None = None, scale_w: Positive | None = None, pad_out_h: bool = False, pad_out_w: bool = False,
    upsample_h: Positive | None = None, upsample_w: Positive | None = None,
) -> Value:  # fmt: skip
    """With one bottom, this is nearest-neighbour upsampling (YOLO ports).

    With a pooling mask, it is unpooling (SegNet).
    """
    require_images(b, x)
    if scale is not None and not (scale >= 1 and scale.is_integer()):
        raise Refusal(f"'scale' must be a whole number, and is {scale}")
    factors = height_and_width("scale", None if scale is None else int(scale), scale_h, scale_w, 2)
    if mask is None:
        if pad_out_h or pad_out_w or upsample_h or upsample_w or not (scale or scale_h):
            raise Refusal("with one bottom, it takes a 'scale' and nothing else")
        scales = [1.0, 1.0, *map(float, factors)]
        return b.Resize(
            x, scales=scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    if upsample_h or upsample_w:
        return _unpooled(b, x, mask, [*height_and_width("upsample", None, upsample_h, upsample_w, None)])
    sizes = zip(b.shape(x)[2:], factors, (pad_out_h, pad_out_w), strict=True)
    return _unpooled(b, x, mask, [size * factor - int(less) for size, factor, less in sizes])


def _unpooled(b: Builder, x: Value, mask: Value, sizes: list[Int]) -> Value:
    require_same(b.dims(x), b.dims(mask))
    zeros = b.Expand(b.const(0.0), [*b.shape(x)[:2], math.prod(sizes)])
    positions = b.cast(b.Reshape(mask, [0, 0, -1]), ir.DataType.INT64)
    require_not_negative(b, positions, "no negative position in a pooling mask")
    return b.Reshape(b.ScatterElements(zeros, positions, b.Reshape(x, [0, 0, -1]), axis=2), [0, 0, *sizes])
