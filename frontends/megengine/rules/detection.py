"""Operators on boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from .pooling import pool
from .shapes import sizes
from .table import choose, rule


@rule("ROIAlign")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    *,
    mode: str,
    scale: float,
    offset: float,
    size: Sequence[int],
    samples: Sequence[int],
) -> Value:
    """MegEngine reads zeros outside the image, while ONNX repeats the edge. So pad the image with zeros first."""
    image, start, end = b.node("Split", [rois, [1, 2, 2]], {"axis": 1}, 3)
    # Shift by one pixel for the padding, and by the half pixel that RoiAlign subtracts.
    boxes = b.Add(b.Mul(b.Concat(start, b.Max(start, end), axis=1), scale), 1.5 - offset)
    operands = b.Pad(x, [0, 0, 1, 1] * 2), boxes, b.cast(b.Squeeze(image, [1]), DataType.INT64)
    if mode == "AVERAGE" and samples[0] == samples[1]:
        return b.RoiAlign(*operands, output_height=size[0], output_width=size[1], sampling_ratio=samples[0])
    # RoiAlign's max mode does not take the maximum of the interpolated samples, so sample first and then pool.
    rows, columns = (count * each for count, each in zip(size, samples, strict=True))
    sampled = b.RoiAlign(*operands, output_height=rows, output_width=columns, sampling_ratio=1)
    return pool(b, sampled, mode=mode, window=samples, strides=samples, pads=[0, 0])


@rule("ROIPooling")
def roi_pool(b: Builder, x: Value, rois: Value, size: Any, *, mode: str, scale: float) -> Value:
    choose({"MAX": None}, mode, "pooling mode")
    return b.MaxRoiPool(x, rois, pooled_shape=[int(count) for count in sizes(b, size)], spatial_scale=scale)


def surviving(b: Builder, boxes: Value, threshold: float, most: Int) -> Value:
    """The indices of the boxes that survive suppression. `boxes` is [1, count, 4], sorted by descending score."""
    ranks = b.cast(b.Range(b.dim(boxes, 1), 0, -1), DataType.FLOAT)
    kept = b.NonMaxSuppression(boxes, b.Unsqueeze(ranks, [0, 1]), [most], b.const([threshold], DataType.FLOAT))
    return b.cast(b.Gather(kept, 2, axis=1), DataType.INT32)


@rule("NMSKeepMGB")
def nms_keep(b: Builder, boxes: Value, *, threshold: float, most: int) -> list[Value]:
    """Returns the surviving indices, padded to `most` by repeating the last, and the number of survivors."""
    if b.dims(boxes)[0] != 1:
        raise Refusal("it takes the boxes of several images at once")
    kept = surviving(b, boxes, threshold, most)
    count = b.dim(kept, 0)
    filled = b.Gather(b.Concat([0], kept, axis=0), b.Min(b.Range(1, most + 1, 1), count))
    return [b.Unsqueeze(filled, [0]), b.const([count], DataType.INT32)]
