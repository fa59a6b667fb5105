"""Pooling over windows, whole planes, pyramids and regions."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.pooling import Window, average_pool, max_pool, max_pool_with_positions, overhangs

from ..layer import Layer
from ..settings import Natural, Positive
from .table import height_and_width, require_images, rule

_LOWEST = float(np.finfo(np.float32).min)
_MOST_LEVELS = 16


class Method(enum.Enum):
    MAX = 0
    AVE = 1
    STOCHASTIC = 2


class Rounding(enum.Enum):
    CEIL = 0
    FLOOR = 1


@rule("Pooling")
def pooling(
    b: Builder, layer: Layer, x: Value, *, pool: Method = Method.MAX, global_pooling: bool = False,
    kernel_size: Positive | None = None, kernel_h: Positive | None = None, kernel_w: Positive | None = None,
    stride: Positive | None = None, stride_h: Positive | None = None, stride_w: Positive | None = None,
    pad: Natural | None = None, pad_h: Natural | None = None, pad_w: Natural | None = None,
    round_mode: Rounding = Rounding.CEIL, ceil_mode: bool = True,
) -> list[Value]:  # fmt: skip
    require_images(b, x)
    strides = height_and_width("stride", stride, stride_h, stride_w, 1)
    pads = height_and_width("pad", pad, pad_h, pad_w, 0)
    with_mask = layer.tops == 2 and pool is Method.MAX
    if global_pooling:
        if kernel_size or kernel_h or kernel_w or any(pads) or strides != [1, 1]:
            raise Refusal(
                "'global_pooling' cannot be combined with a kernel, padding or stride", "correct the prototxt"
            )
        return [_pooled(b, x, pool, None), *([_position_of_largest(b, x)] if with_mask else [])]
    kernel = height_and_width("kernel", kernel_size, kernel_h, kernel_w, None)
    window = _checked(b, x, Window(kernel, strides, pads, ceil_mode and round_mode is Rounding.CEIL))
    if with_mask:
        maxima, positions = max_pool_with_positions(b, x, window)
        tops = [maxima, b.cast(positions, ir.DataType.FLOAT)]
    else:
        tops = [_pooled(b, x, pool, window)]
    empty = _empty_windows(b, x, window, tops[0])
    if empty == [0, 0]:
        return tops
    if pool is not Method.MAX:
        raise Refusal(
            "its stride exceeds its kernel, so that a last window can lie outside the image, where Caffe divides by 0",
            "give a fixed --input-shape at which it does not, or add 'round_mode: FLOOR'",
        )
    return [b.Pad(top, [*[0] * 6, *empty], filler) for top, filler in zip(tops, [_LOWEST, -1.0], strict=False)]


def _checked(b: Builder, x: Value, window: Window) -> Window:
    sizes = b.dims(x)[2:]
    for size, kernel, pad, extra in zip(sizes, window.kernel, window.pads, overhangs(b, x, window), strict=True):
        if pad >= kernel:
            raise Refusal(f"its padding, {pad}, must be less than its kernel, {kernel}")
        if isinstance(size, int) and size + 2 * pad + extra < kernel:
            raise Refusal(
                f"its bottom, of size {list(sizes)}, is too small for its kernel", "give a larger --input-shape"
            )
    return window


def _pooled(b: Builder, x: Value, method: Method, window: Window | None) -> Value:
    def average(y: Value) -> Value:
        return average_pool(b, y, window, count_padding=True) if window else b.GlobalAveragePool(y)

    if method is Method.MAX:
        return max_pool(b, x, window) if window else b.GlobalMaxPool(x)
    mean = average(x)
    if method is Method.AVE:
        return mean
    # At test time, stochastic pooling is a mean in which each element is weighted by its own value.
    return b.Where(b.Greater(mean, 0.0), b.Div(average(b.Mul(x, x)), mean), 0.0)


def _position_of_largest(b: Builder, x: Value) -> Value:
    return b.cast(b.ArgMax(b.Reshape(x, [0, 0, -1, 1]), axis=2), ir.DataType.FLOAT)


def _empty_windows(b: Builder, x: Value, window: Window, pooled: Value) -> Sequence[Int]:
    """For each axis, 1 if Caffe's last window lies entirely outside the input, and otherwise 0.

    Caffe drops such a window only if the layer has padding.
    """
    if any(window.pads) or not window.ceil:
        return [0, 0]
    return [
        (b.dim(x, axis) + (stride - 1 - kernel)) // stride + 1 - b.dim(pooled, axis) if stride > kernel else 0
        for axis, kernel, stride in zip((2, 3), window.kernel, window.strides, strict=True)
    ]


@rule("SPP")
def spatial_pyramid(b: Builder, _: Layer, x: Value, *, pyramid_height: Positive, pool: Method = Method.MAX) -> Value:
    require_images(b, x)
    if pyramid_height > _MOST_LEVELS:
        raise Refusal(f"'pyramid_height' is {pyramid_height}, and no image has that many levels")
    levels = [
        _pooled(b, _as_tiles(b, x, 2**level, pool) if level else x, pool, None) for level in range(pyramid_height)
    ]
    return b.Concat(*(b.Flatten(level, axis=1) for level in levels), axis=1) if len(levels) > 1 else levels[0]


def _as_tiles(b: Builder, x: Value, bins: int, method: Method) -> Value:
    """Pad each plane evenly and cut it into bins x bins planes. Unlike a pooling window, a tile may be dynamic."""
    batch, channels, *sizes = b.shape(x)
    tile = [(size + (bins - 1)) // bins for size in sizes]
    spare = [side * bins - size for side, size in zip(tile, sizes, strict=True)]
    before, after = [(amount + 1) // 2 for amount in spare], [amount // 2 for amount in spare]
    for pad, side in zip(before, tile, strict=True):
        if isinstance(pad, int) and pad >= int(side):
            raise Refusal(f"its bottom is too small for {bins} bins an axis", "give a larger --input-shape")
    padded = b.Pad(x, [0, 0, *before, 0, 0, *after], _LOWEST if method is Method.MAX else 0.0)
    tiles = b.Transpose(b.Reshape(padded, [batch, channels * bins, tile[0], bins, tile[1]]), perm=[0, 1, 3, 2, 4])
    return b.Reshape(tiles, [batch, channels * bins * bins, *tile])


@rule("ROIPooling")
def region_pooling(
    b: Builder,
    _: Layer,
    x: Value,
    regions: Value,
    *,
    pooled_h: Positive,
    pooled_w: Positive,
    spatial_scale: float = 1.0,
) -> Value:
    require_images(b, x)
    rows = regions if b.dims(regions)[1:] == (5,) else b.Reshape(regions, [0, 5])
    return b.MaxRoiPool(x, rows, pooled_shape=[pooled_h, pooled_w], spatial_scale=spatial_scale)
