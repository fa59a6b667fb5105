"""Layers that stretch an image's contrast, also at inference."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.layout import channels_first, channels_last
from converter.ops.tensors import arange, filled

from ...tensorflow.rules.tensor_utils import int64, trailing
from ..model import Layer
from ..table import rule
from .images import batched

_LEVELS = 256


@rule("AutoContrast")
def auto_contrast(b: Builder, layer: Layer, x: Value, *, value_range: Sequence[float], **for_boxes: object) -> Value:
    x = b.cast(batched(b, x), layer.dtype)
    low, high = b.ReduceMin(x, [1, 2]), b.ReduceMax(x, [1, 2])
    stretched = b.Add(b.Mul(b.Div(b.Sub(x, low), b.Sub(high, low)), value_range[1] - value_range[0]), value_range[0])
    return b.Where(b.Equal(low, high), x, stretched)


@rule("ContrastLimitedAdaptiveHistogramEqualization")
def equalize_by_tiles(
    b: Builder,
    layer: Layer,
    images: Value,
    *,
    value_range: Sequence[float],
    clip_limit: float,
    tile_grid_size: Sequence[int],
    data_format: str,
    **for_boxes: object,
) -> Value:
    """Each tile and channel gets a lookup table of levels. A pixel blends the tables of its four nearest tiles."""
    x = channels_last(b, images) if data_format == "channels_first" else batched(b, images)
    (batch, *sides, channels), (rows, columns), (low, high) = b.shape(x), tile_grid_size, value_range
    x = b.cast(x, DataType.FLOAT)
    x = x if (low, high) == (0, 255) else b.Mul(b.Div(b.Sub(x, low), high - low), 255)
    levels = int64(b, b.Clip(x, 0, 255))
    tile = [(side + count - 1) // count for side, count in zip(sides, tile_grid_size, strict=True)]

    def entries(pixels: Value, row: Value, column: Value) -> Value:
        """The index of each pixel's level in the flat tables, given a tile for each row and each column."""
        tiles = b.Add(
            b.Mul(b.Add(trailing(b, b.Mul(arange(b, batch), rows), 3), trailing(b, row, 2)), columns),
            trailing(b, column, 1),
        )
        return b.Add(b.Mul(b.Add(b.Mul(tiles, b.const(channels)), arange(b, channels)), _LEVELS), pixels)

    padded, owners = levels, []
    for axis, (side, length, count) in enumerate(zip(sides, tile, tile_grid_size, strict=True), start=1):
        positions = arange(b, length * count)  # past the edge, the image is mirrored
        padded = b.Gather(padded, b.Min(positions, b.Sub(b.const(2 * side - 1), positions)), axis=axis)
        owners.append(b.Div(positions, b.const(length)))
    hits = b.Reshape(entries(padded, *owners), [-1])
    empty = filled(b, [batch * (rows * columns * _LEVELS) * channels], 0, DataType.FLOAT)
    counts = b.ScatterElements(empty, hits, filled(b, b.Shape(hits), 1, DataType.FLOAT), reduction="add")
    tables = _tables(b, b.Reshape(counts, [-1, _LEVELS]), b.const(tile[0] * tile[1], DataType.FLOAT), clip_limit)

    down, across = (
        _neighbours(b, arange(b, side, DataType.FLOAT), b.const(length, DataType.FLOAT), count)
        for side, length, count in zip(sides, tile, tile_grid_size, strict=True)
    )
    terms = []
    for (row, row_share), (column, column_share) in itertools.product(down, across):
        share = b.Mul(trailing(b, row_share, 2), trailing(b, column_share, 1))
        terms.append(b.Mul(b.Gather(tables, entries(levels, row, column)), share))
    y = b.Sum(*terms)
    y = b.cast(b.assume_shape(b.Add(b.Mul(y, high - low), low), b.dims(x)), b.dtype(images))
    return channels_first(b, y) if data_format == "channels_first" else y


def _tables(b: Builder, histograms: Value, area: Value, clip_limit: float) -> Value:
    """Turn each row's histogram into a table from level to output in [0, 1], and flatten the tables."""
    if clip_limit > 0:
        clipped = b.Min(histograms, b.Mul(area, clip_limit / _LEVELS))
        histograms = b.Add(clipped, b.ReduceMean(b.Sub(histograms, clipped), [1]))
    totals = b.CumSum(histograms, b.const(1))
    first = b.Slice(totals, [0], [1], [1])
    span = b.Sub(area, first)
    return b.Reshape(b.Clip(b.Div(b.Sub(totals, first), b.Where(b.Equal(span, 0), 1, span)), 0, 1), [-1])


def _neighbours(b: Builder, positions: Value, length: Value, count: int) -> list[tuple[Value, Value]]:
    """For each position, the tiles whose centres lie before and after it, each with its interpolation weight."""
    place = b.Sub(b.Div(positions, length), 0.5)
    before = b.Floor(place)
    share = b.Sub(place, before)
    return [(int64(b, b.Max(before, 0)), b.Sub(1, share)), (int64(b, b.Min(b.Add(before, 1), count - 1)), share)]
