"""torchvision's operators. The second result of the RoI operators is needed only for gradients."""

from __future__ import annotations

import math

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.tensors import along, arange

from .numeric import flat, in_floats, part
from .table import rule


@rule("torchvision.nms")
def nms(b: Builder, dets: Value, scores: Value, iou_threshold: float) -> Value:
    if not isinstance(iou_threshold, int | float) or iou_threshold < 0:
        raise Refusal("its threshold must be a constant, and not negative")
    dets, scores = b.cast(dets, DataType.FLOAT), b.cast(scores, DataType.FLOAT)
    # In torchvision a box with swapped corners overlaps nothing. ONNX would swap them back, so make it empty.
    starts = part(b, dets, 1, 0, 2)
    boxes = b.Concat(starts, b.Max(starts, part(b, dets, 1, 2)), axis=1)
    limits = [2**31 - 1], b.const([min(iou_threshold, 1)], DataType.FLOAT)
    return b.Gather(b.NonMaxSuppression(b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1]), *limits), 2, axis=1)


def _images(b: Builder, rois: Value) -> Value:
    return b.cast(b.Gather(rois, 0, axis=1), DataType.INT64)


@rule("torchvision.roi_align")
@in_floats(2)
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    spatial_scale: float | Value,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    boxes = part(b, rois, 1, 1)
    if isinstance(spatial_scale, Value):  # computed from dynamic sizes, and ONNX takes it as an attribute
        boxes, spatial_scale = b.Mul(boxes, b.cast(spatial_scale, boxes.dtype)), 1.0
    return b.RoiAlign(
        x,
        boxes,
        _images(b, rois),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=spatial_scale,
    )


@rule("torchvision.roi_pool")
def roi_pool(b: Builder, x: Value, rois: Value, spatial_scale: float, height: int, width: int) -> tuple[Value, None]:
    return b.MaxRoiPool(x, rois, pooled_shape=[height, width], spatial_scale=spatial_scale), None


@rule("torchvision.ps_roi_align")
def ps_roi_align(
    b: Builder, x: Value, rois: Value, spatial_scale: float, height: int, width: int, sampling_ratio: int
) -> tuple[Value, None]:
    """Position-sensitive RoiAlign: each output bin reads a different input channel."""
    bins, regions = height * width, b.dim(rois, 0)
    channels = b.dim(x, 1) // bins
    pooled = roi_align(b, x, rois, spatial_scale, height, width, sampling_ratio, True)
    if sampling_ratio <= 0:  # torchvision then averages no samples for a box without area, which gives NaN
        extents = b.Mul(b.Sub(part(b, rois, 1, 3), part(b, rois, 1, 1, 3)), spatial_scale)
        samples = b.ReduceProd(b.Ceil(b.Div(extents, [width, height])), [1])
        pooled = b.Where(along(b, b.Equal(samples, 0), 0, 4), math.nan, pooled)
    own = b.Gather(b.Reshape(pooled, [-1, channels, bins * bins]), b.Mul(arange(b, bins), bins + 1), axis=2)
    return b.assume_shape(b.Reshape(own, [-1, channels, height, width]), [regions, channels, height, width]), None


def _bin_edges(b: Builder, corners: Value, column: int, bins: int, size: Value) -> list[Value]:
    start, end = (b.Gather(corners, [index], axis=1) for index in (column, column + 2))
    step, index = b.Div(b.Max(b.Sub(end, start), 1), bins), arange(b, bins, b.dtype(corners))
    edges = b.Floor(b.Mul(index, step)), b.Ceil(b.Mul(b.Add(index, 1), step))
    return [b.Min(b.Max(b.cast(b.Add(edge, start), DataType.INT64), 0), b.Sub(size, 1)) for edge in edges]


@rule("torchvision.ps_roi_pool")
def ps_roi_pool(b: Builder, x: Value, rois: Value, spatial_scale: float, height: int, width: int) -> tuple[Value, None]:
    """Each bin's sum is computed from its four corners in a summed-area table."""
    _, channels, rows, columns = b.shape(x)
    corners = b.Mul(part(b, rois, 1, 1), spatial_scale)
    corners = b.Mul(b.Sign(corners), b.Floor(b.Add(b.Abs(corners), 0.5)))
    top, bottom = (b.Unsqueeze(edge, [1, 3]) for edge in _bin_edges(b, corners, 1, height, b.const(rows)))
    left, right = (b.Unsqueeze(edge, [1, 2]) for edge in _bin_edges(b, corners, 0, width, b.const(columns)))
    table = flat(b, b.CumSum(b.CumSum(b.cast(x, DataType.DOUBLE), 2, exclusive=1), 3, exclusive=1))
    own = b.Reshape(arange(b, channels), [-1, height, width])
    planes = b.Mul(b.Add(along(b, b.Mul(_images(b, rois), channels), 0, 4), own), rows)

    def strip(row: Value) -> Value:
        start = b.Mul(b.Add(planes, row), columns)
        return b.Sub(b.Gather(table, b.Add(start, right)), b.Gather(table, b.Add(start, left)))

    area = b.cast(b.Max(b.Mul(b.Sub(bottom, top), b.Sub(right, left)), 1), DataType.DOUBLE)
    return b.cast(b.Div(b.Sub(strip(bottom), strip(top)), area), b.dtype(x)), None


@rule("torchvision.deform_conv2d")
def deform_conv2d(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Value:
    geometry = {"strides": [stride_h, stride_w], "pads": [pad_h, pad_w] * 2, "dilations": [dilation_h, dilation_w]}
    inputs = x, weight, offset, bias, mask if use_mask else None
    return b.DeformConv(*inputs, group=groups, offset_group=offset_groups, **geometry)
