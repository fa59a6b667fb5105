"""MaxRoiPool in plain operators: onnxruntime has no kernel for it from opset 22."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ir.sizes import Int


def max_roi_pool(b: Builder, node: ir.Node, x: Value, rois: Value) -> Value:
    """Loops over the positions of the largest bin, for all bins at once. Smaller bins reread their last one."""
    _, channels, height, width = b.shape(x)
    rows, columns = setting(node, "pooled_shape")
    rois = b.cast(rois, ir.DataType.FLOAT)
    scaled = b.Mul(rois, setting(node, "spatial_scale"))
    corners = b.Mul(b.Sign(scaled), b.Floor(b.Add(b.Abs(scaled), 0.5)))
    top, bottom = (b.Unsqueeze(edge, [2]) for edge in _bin_edges(b, corners, 2, rows, height))
    left, right = (b.Unsqueeze(edge, [1]) for edge in _bin_edges(b, corners, 1, columns, width))
    first_row = b.Mul(b.Unsqueeze(b.cast(b.Gather(rois, 0, axis=1), ir.DataType.INT64), [1, 2]), height)
    last_row, last_column = (b.Max(b.Sub(end, 1), 0) for end in (bottom, right))
    pixels = b.Flatten(b.Transpose(x, perm=[0, 2, 3, 1]), axis=3)

    def at(down: Value | int, across: Value | int) -> Value:
        row, column = b.Min(b.Add(top, down), last_row), b.Min(b.Add(left, across), last_column)
        return b.Gather(pixels, b.Add(b.Mul(b.Add(first_row, row), width), column), axis=0)

    def step(place: Value, largest: Value) -> list[Value | bool]:
        return [True, b.Max(largest, at(b.Div(place, widest), b.Mod(place, widest)))]

    tallest, widest = (b.ReduceMax(b.Pad(b.Reshape(extent, [-1]), [0, 1], 1), keepdims=0)
                       for extent in (b.Sub(bottom, top), b.Sub(right, left)))  # fmt: skip
    (largest,) = b.loop(b.Mul(tallest, widest), None, [at(0, 0)], step)
    is_filled = b.Unsqueeze(b.And(b.Less(top, bottom), b.Less(left, right)), [3])
    pooled = b.Transpose(b.Where(is_filled, largest, 0), perm=[0, 3, 1, 2])
    return b.assume_shape(pooled, [b.dim(rois, 0), channels, rows, columns])


def _bin_edges(b: Builder, corners: Value, column: int, bins: int, size: Int) -> list[Value]:
    """The starts and the ends of each region's bins on one axis, clipped to the image."""
    start, end = (b.Gather(corners, [index], axis=1) for index in (column, column + 2))
    pitch, index = b.Div(b.Max(b.Add(b.Sub(end, start), 1), 1), bins), b.cast(b.Range(0, bins, 1), ir.DataType.FLOAT)
    edges = b.Floor(b.Mul(index, pitch)), b.Ceil(b.Mul(b.Add(index, 1), pitch))
    return [b.Min(b.Max(b.cast(b.Add(edge, start), ir.DataType.INT64), 0), size) for edge in edges]
