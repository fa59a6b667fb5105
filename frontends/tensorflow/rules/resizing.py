"""Resizing of [batch, height, width, channels] images. Positions are computed in float32, as TensorFlow does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_ir import DataType

from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ops.layout import channels_first, channels_last
from converter.ops.resize import Filter, keys_cubic, lanczos, piecewise_cubic, triangle, weighted_gather
from converter.ops.tensors import arange

from .slicing import require_indices
from .table import rule
from .tensor_utils import int64, merge_leading, sizes, trailing, unstack, within

FLOAT = DataType.FLOAT
_CUBIC_TABLE_STEPS = 1024


def _step(b: Builder, old: Int, new: Int, align_corners: bool) -> Value:
    """The distance in the input between neighbours in the output."""
    before, after = b.const(old, FLOAT), b.const(new, FLOAT)
    if align_corners:
        corner = b.cast(b.Greater(after, 1), FLOAT)
        before, after = b.Sub(before, corner), b.Sub(after, corner)
    return b.Div(before, after)


def _whole_factor(old: Int, new: Int) -> int | None:
    before, after = (size.symbol if isinstance(size, Size) else size for size in (old, new))
    if not before or not after:
        return None
    factor = symbols.floor_divide(after, before)
    return factor if isinstance(factor, int) and symbols.multiply(before, factor) == after else None


def _resize(b: Builder, x: Value, wanted: Sequence[Int], **settings: str) -> Value:
    x = channels_first(b, x)
    factors = [_whole_factor(old, new) for old, new in zip(b.shape(x)[2:], wanted, strict=True)]
    if None in factors:
        return channels_last(b, b.Resize(x, sizes=[*b.shape(x)[:2], *wanted], **settings))
    return channels_last(b, b.Resize(x, scales=b.const([1, 1, *factors], FLOAT), **settings))


@rule("ResizeBilinear")
def resize_bilinear(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    return _resize(b, b.cast(x, FLOAT), sizes(b, size), mode="linear", coordinate_transformation_mode=coordinates)


@rule("ResizeNearestNeighbor")
def resize_nearest(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    wanted = sizes(b, size)
    factors = [_whole_factor(old, new) for old, new in zip(b.shape(x)[1:3], wanted, strict=True)]
    # In other cases a position may fall exactly between two pixels, and ONNX's Resize may pick the other one.
    exact = not align_corners and all(factor and (half_pixel_centers or factor.bit_count() == 1) for factor in factors)
    if exact:
        return _resize(b, x, wanted, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, new in enumerate(wanted, start=1):
        old = b.dim(x, axis)
        positions = b.Mul(b.Add(arange(b, new, FLOAT), 0.5 * half_pixel_centers), _step(b, old, new, align_corners))
        nearest = int64(b, b.Floor(b.Add(positions, 0.5 * align_corners)))
        x = b.Gather(x, b.Min(nearest, b.const(old - 1)), axis=axis)
    return x


def _without_outside(b: Builder, taps: Value, weights: Value, size: Int) -> Value:
    weights = b.Where(within(b, taps, 0, b.const(size - 1, FLOAT)), weights, 0)
    total = b.ReduceSum(weights, [1])
    return b.Div(weights, b.Where(b.Equal(total, 0), 1, total))


@rule("ResizeBicubic")
def resize_bicubic(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """TensorFlow takes its weights from a table, so ONNX's cubic Resize would agree to three digits only."""
    x, shift = b.cast(x, FLOAT), 0.5 * half_pixel_centers
    offsets = b.const([-1, 0, 1, 2], FLOAT)
    for axis, new in enumerate(sizes(b, size), start=1):
        old = b.dim(x, axis)
        positions = b.Sub(b.Mul(b.Add(arange(b, new, FLOAT), shift), _step(b, old, new, align_corners)), shift)
        left = b.Floor(positions := trailing(b, positions, 1))
        fraction = b.Div(b.Round(b.Mul(b.Sub(positions, left), _CUBIC_TABLE_STEPS)), _CUBIC_TABLE_STEPS)
        taps = b.Add(left, offsets)
        weights = keys_cubic(-0.5 if half_pixel_centers else -0.75)(b, b.Abs(b.Sub(offsets, fraction)))
        weights = _without_outside(b, taps, weights, old) if half_pixel_centers else weights
        x = weighted_gather(b, x, axis, int64(b, taps), weights)
    return x


def _taps(b: Builder, first: Value, span: Value) -> Value:
    """For each start in `first`, enough consecutive pixel positions to cover the span."""
    return b.Add(first, arange(b, b.size(int64(b, b.Ceil(span))) + 1, FLOAT))


@rule("ResizeArea")
def resize_area(b: Builder, x: Value, size: Value, *, align_corners: bool = False) -> Value:
    x = b.cast(x, FLOAT)
    for axis, new in enumerate(sizes(b, size), start=1):
        step, index = _step(b, b.dim(x, axis), new, align_corners), trailing(b, arange(b, new, FLOAT), 1)
        start, end = b.Mul(index, step), b.Mul(b.Add(index, 1), step)
        taps = _taps(b, b.Floor(start), step)
        overlap = b.Relu(b.Sub(b.Min(b.Add(taps, 1), end), b.Max(taps, start)))
        weights = b.Div(overlap, step)
        x = weighted_gather(b, x, axis, int64(b, taps), weights)
    return x


# Each kernel's radius, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Filter]] = {
    **{f"lanczos{radius}": (radius, lanczos(radius, flat_within=1e-3)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda b, d: b.Where(b.Less(d, 1.5), b.Exp(b.Mul(b.Mul(d, d), -2)), 0)),
    "box": (1, lambda b, d: b.Mul(b.Sub(1, b.Sign(b.Sub(d, 0.5))), 0.5)),
    "triangle": (1, triangle),
    "keyscubic": (2, keys_cubic(-0.5)),
    "mitchellcubic": (2, piecewise_cubic([8 / 9, 0, -2, 7 / 6], [16 / 9, -10 / 3, 2, -7 / 18])),
}


@rule("ScaleAndTranslate")
def scale_and_translate(
    b: Builder,
    x: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    x, (radius, kernel) = b.cast(x, FLOAT), _KERNELS[kernel_type.lower()]
    per_axis = zip(sizes(b, size), unstack(b, b.Reciprocal(scale)), unstack(b, translation), strict=True)
    for axis, (new, step, shift) in enumerate(per_axis, start=1):
        old, width = b.dim(x, axis), b.Max(step, 1) if antialias else b.const(1.0)
        centres = trailing(b, b.Sub(b.Mul(b.Add(arange(b, new, FLOAT), 0.5), step), b.Mul(step, shift)), 1)
        taps = _taps(b, b.Ceil(b.Sub(b.Sub(centres, b.Mul(width, radius)), 0.5)), b.Mul(width, 2 * radius))
        weights = kernel(b, b.Abs(b.Mul(b.Sub(b.Add(taps, 0.5), centres), b.Reciprocal(width))))
        weights = b.Where(within(b, centres, 0, b.const(old, FLOAT)), _without_outside(b, taps, weights, old), 0)
        x = weighted_gather(b, x, axis, int64(b, taps), weights)
    return x


def _crop_positions(b: Builder, start: Value, end: Value, old: Int, new: Int) -> Value:
    """The sampling positions on one axis, as [boxes, new]. The boxes' edges are fractions of the image."""
    last, gaps = b.const(old - 1, FLOAT), b.const(new - 1, FLOAT)
    start, end = trailing(b, start, 1), trailing(b, end, 1)
    step = b.Div(b.Mul(b.Sub(end, start), last), b.Max(gaps, 1))
    spread = b.Add(b.Mul(start, last), b.Mul(arange(b, new, FLOAT), step))
    return b.Where(b.Greater(gaps, 0), spread, b.Mul(b.Mul(b.Add(start, end), 0.5), last))


@rule("CropAndResize")
def crop_and_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    (_, height, width, _), (rows, columns) = b.shape(x), sizes(b, size)
    require_indices(b, images)
    top, left, bottom, right = (b.Gather(boxes, corner, axis=1) for corner in range(4))
    ys = b.Unsqueeze(_crop_positions(b, top, bottom, height, rows), [2])
    xs = b.Unsqueeze(_crop_positions(b, left, right, width, columns), [1])
    last_y, last_x = b.const(height - 1, FLOAT), b.const(width - 1, FLOAT)
    inside = b.And(within(b, ys, 0, last_y), within(b, xs, 0, last_x))
    ys, xs = b.Clip(ys, 0, last_y), b.Clip(xs, 0, last_x)
    pixels, first_rows = merge_leading(b, x, 3), trailing(b, b.Mul(int64(b, images), b.const(height)), 2)

    def pixel(y: Value, x: Value) -> Value:
        position = b.Add(b.Mul(b.Add(first_rows, int64(b, y)), b.const(width)), int64(b, x))
        return b.cast(b.Gather(pixels, position, axis=0), FLOAT)

    def between(position: Value, at: Callable[[Value], Value]) -> Value:
        low, high = at(b.Floor(position)), at(b.Ceil(position))
        return b.Add(low, b.Mul(b.Sub(high, low), trailing(b, b.Sub(position, b.Floor(position)), 1)))

    if method == "nearest":
        crops = pixel(b.Floor(b.Add(ys, 0.5)), b.Floor(b.Add(xs, 0.5)))
    else:
        crops = between(ys, lambda y: between(xs, lambda x: pixel(y, x)))
    return b.Where(trailing(b, inside, 1), crops, extrapolation_value)
