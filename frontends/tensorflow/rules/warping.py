"""Projective transforms of [batch, height, width, channels] images, which also rotate, shear and shift them."""

from __future__ import annotations

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.arithmetic import round_away_from_zero
from converter.ops.tensors import arange

from .table import rule
from .tensor_utils import int64, merge_leading, sizes, trailing, unstack, within

FLOAT = DataType.FLOAT


@rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    b: Builder,
    images: Value,
    transforms: Value,
    size: Value,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """Gathers the pixels, since GridSample neither wraps nor fills with another value than 0."""
    (batch, height, width, _), (rows, columns) = b.shape(images), sizes(b, size)
    fill = b.cast(b.const(0 if fill is None else fill, b.dtype(images)), FLOAT)
    t = [trailing(b, entry, 2) for entry in unstack(b, b.assume_shape(b.Reshape(transforms, [-1, 8]), [None, 8]))]
    across, down = arange(b, columns, FLOAT), arange(b, rows, FLOAT, trailing=1)

    def line(first: Value, second: Value, third: Value | int) -> Value:
        return b.Add(b.Add(b.Mul(first, across), b.Mul(second, down)), third)

    depth = line(t[6], t[7], 1)
    x = _folded(b, b.Div(line(*t[:3]), depth), width, fill_mode.upper())
    y = _folded(b, b.Div(line(*t[3:6]), depth), height, fill_mode.upper())
    pixels, first_rows = merge_leading(b, images, 3), b.Mul(arange(b, batch, trailing=2), b.const(height))

    def pixel(y: Value, x: Value) -> Value:
        inside = b.And(within(b, y, 0, b.const(height - 1, FLOAT)), within(b, x, 0, b.const(width - 1, FLOAT)))
        y, x = (int64(b, b.Where(inside, each, 0)) for each in (y, x))
        found = b.Gather(pixels, b.Add(b.Mul(b.Add(first_rows, y), b.const(width)), x), axis=0)
        return b.Where(trailing(b, inside, 1), b.cast(found, FLOAT), fill)

    def blend(position: Value, low: Value, high: Value) -> Value:
        before = b.Floor(position := trailing(b, position, 1))
        return b.Add(b.Mul(b.Sub(b.Add(before, 1), position), low), b.Mul(b.Sub(position, before), high))

    if interpolation.upper() == "NEAREST":
        warped = pixel(round_away_from_zero(b, y), round_away_from_zero(b, x))
    else:
        top, left = b.Floor(y), b.Floor(x)
        warped = blend(y, *(blend(x, pixel(row, left), pixel(row, b.Add(left, 1))) for row in (top, b.Add(top, 1))))
    warped = b.Where(trailing(b, b.Equal(depth, 0), 1), fill, warped)
    return b.assume_shape(b.cast(warped, b.dtype(images)), [batch, rows, columns, b.dims(images)[3]])


def _folded(b: Builder, position: Value, length: Int, mode: str) -> Value:
    """Move a position that is outside the image into it, as the fill mode says."""
    if mode == "CONSTANT":
        return position
    size, last = b.const(length, FLOAT), b.const(length - 1, FLOAT)
    distance, is_before = b.Abs(position), b.Less(position, 0)
    if mode == "REFLECT":  # about the image's edge, which is half a pixel outside the first and last positions
        period = b.Add(size, size)
        turned = b.Sub(distance, b.Mul(period, b.Floor(b.Div(distance, period))))
        before = b.Where(b.Greater(turned, size), b.Sub(period, turned), b.Sub(turned, 1))
        after = b.Where(b.Less(turned, size), turned, b.Sub(b.Sub(period, turned), 1))
    elif mode == "WRAP":  # TensorFlow counts the turns by the last position, and then moves by the whole size
        turns = b.Floor(b.Div(distance, b.Max(last, 1)))
        before, after = b.Add(position, b.Mul(size, b.Add(turns, 1))), b.Sub(position, b.Mul(size, turns))
    elif mode == "NEAREST":
        before = after = position
    else:
        raise ValueError(f"unknown fill mode '{mode}'")
    return b.Clip(b.Where(is_before, before, b.Where(b.Greater(position, last), after, position)), 0, last)
