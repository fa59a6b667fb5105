"""The functions of `megengine.functional.vision`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import channels_first, channels_last

from ...rules import detection, reductions, resizing
from ...rules.shapes import one_size, sizes
from ...rules.table import choose
from .networks import PerAxis, per_axis
from .table import rule

_INTERPOLATIONS = {
    "nearest": "NEAREST",
    "bicubic": "CUBIC",
    "linear": "LINEAR",
    "bilinear": "LINEAR",
    "trilinear": "LINEAR",
}


def _scaled(b: Builder, size: Int, factor: float) -> Int:
    if float(factor).is_integer():
        return size * int(factor)
    return one_size(b, b.Floor(b.Mul(b.const([size], DataType.FLOAT), factor)))


def _single_precision(b: Builder, x: Value) -> Value:
    return b.cast(x, DataType.FLOAT) if b.dtype(x) == DataType.FLOAT16 else x


@rule("F.interpolate")
def interpolate(
    b: Builder,
    inp: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "bilinear",
    align_corners: Any = None,
) -> Value:
    lengths = b.shape(inp)[2:]
    if size is None:
        factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * len(lengths)
        size = [_scaled(b, length, factor) for length, factor in zip(lengths, factors, strict=True)]
    elif isinstance(size, int):  # in MegEngine, a single number sets only the first axis
        size = [size, *[1] * (len(lengths) - 1)]
    interpolation = choose(_INTERPOLATIONS, mode.lower(), "mode")
    x = _single_precision(b, inp)
    if len(lengths) > 1:
        return resizing.resize(b, x, size, interpolation=interpolation, align_corners=bool(align_corners))
    return b.Squeeze(interpolate(b, b.Unsqueeze(x, [3]), [*sizes(b, size), 1], None, mode, align_corners), [3])


def _warped(
    b: Builder, warp: Callable[..., Value], x: Value, *operands: Any, border: str, fill: float, layout: str, mode: str
) -> Value:
    last = choose({"NCHW": False, "NHWC": True}, layout.upper(), "format")
    apply = functools.partial(warp, interpolation=mode.upper(), border=border.upper(), fill=fill)
    if not last:
        return apply(b, x, *operands)
    return channels_last(b, apply(b, channels_first(b, x), *operands, channels_last=True))


@rule("F.warp_perspective")
def warp_perspective(
    b: Builder,
    inp: Value,
    mat: Value,
    out_shape: Any,
    mat_idx: Any = None,
    border_mode: str = "replicate",
    border_val: float = 0.0,
    format: str = "NCHW",
    interp_mode: str = "linear",
) -> Value:
    operands = [_single_precision(b, inp), mat, *([] if mat_idx is None else [b.const(mat_idx)]), out_shape]
    warp = resizing.warp_perspective
    return _warped(b, warp, *operands, border=border_mode, fill=border_val, layout=format, mode=interp_mode)


@rule("F.warp_affine")
def warp_affine(
    b: Builder,
    inp: Value,
    mat: Value,
    out_shape: Any,
    border_mode: str = "replicate",
    border_val: float = 0.0,
    format: str = "NHWC",
    interp_mode: str = "linear",
) -> Value:
    warp = resizing.warp_affine
    return _warped(b, warp, inp, mat, out_shape, border=border_mode, fill=border_val, layout=format, mode=interp_mode)


@rule("F.remap")
def remap(
    b: Builder,
    inp: Value,
    map_xy: Value,
    border_mode: str = "replicate",
    scalar: float = 0.0,
    interp_mode: str = "linear",
) -> Value:
    return resizing.remap(b, inp, map_xy, interpolation=interp_mode.upper(), border=border_mode.upper(), fill=scalar)


@rule("F.roi_align")
def roi_align(
    b: Builder,
    inp: Value,
    rois: Value,
    output_shape: PerAxis,
    mode: str = "average",
    spatial_scale: float = 1.0,
    sample_points: PerAxis = 2,
    aligned: bool = True,
) -> Value:
    x, size, samples = b.cast(inp, DataType.FLOAT), per_axis(b, output_shape), per_axis(b, sample_points)
    offset = 0.5 * aligned
    return detection.roi_align(
        b, x, rois, mode=mode.upper(), scale=spatial_scale, offset=offset, size=size, samples=samples
    )


@rule("F.roi_pooling")
def roi_pool(b: Builder, inp: Value, rois: Value, output_shape: PerAxis, mode: str = "max", scale: float = 1) -> Value:
    return detection.roi_pool(b, inp, rois, per_axis(b, output_shape), mode=mode.upper(), scale=float(scale))


@rule("F.nms")
def nms(b: Builder, boxes: Value, scores: Value, iou_thresh: float, max_output: int | None = None) -> Value:
    _, order = reductions.sort(b, scores, descending=True)
    ordered = b.Unsqueeze(b.Gather(boxes, order), [0])
    return b.Gather(order, detection.surviving(b, ordered, iou_thresh, max_output or b.dim(boxes, 0)))
