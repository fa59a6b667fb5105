"""Interpolating to another size.

ONNX's Resize rounds coordinates and output sizes differently from PyTorch, so it is used only if it provably reads the
same pixels. Otherwise each axis is gathered at coordinates that are computed as PyTorch computes them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.promotion import working_type
from converter.ops.resize import Filter, clamp_to_edge, keys_cubic, lanczos, triangle, weighted_gather
from converter.ops.tensors import arange

from .assertions import located
from .numeric import choose, per_axis, reduce
from .table import rule


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Int
    wanted: Int
    scale: float | None  # if given, pixel positions follow it, not the rounded output size

    def whole_factor(self) -> int | None:
        factors = [1, 2, 4, 8] if self.scale is None else [int(self.scale)] * (self.scale % 1 == 0)
        return next((factor for factor in factors if self.size * factor == self.wanted), None)

    def follows_sizes(self) -> bool:
        fixed = isinstance(self.size, int) and self.size * (self.scale or 0) == self.wanted
        return self.scale is None or fixed or self.whole_factor() is not None

    def step(self, b: Builder, dtype: DataType, align_corners: bool = False) -> Value:
        """The distance between neighbouring output pixels, measured in input pixels."""
        if align_corners:
            gaps = b.const(self.wanted - 1, dtype)
            return b.Where(b.Greater(gaps, 0), b.Div(b.const(self.size - 1, dtype), b.Max(gaps, 1)), 0)
        if self.scale is not None:
            return b.const(1 / self.scale, dtype)
        return b.Div(b.const(self.size, dtype), b.const(self.wanted, dtype))


def _axes(
    b: Builder, x: Value, output_size: Sequence[Int] | None, scales: Sequence[float | None] | None
) -> list[_Axis]:
    sizes = b.shape(x)[2:]
    factors = per_axis(scales, len(sizes))
    if any(isinstance(factor, Value) for factor in factors):
        raise Refusal("its scale is computed at run time", "pass size, or recompute_scale_factor=True")
    wanted = (
        per_axis(output_size, len(sizes)) if output_size else [*map(_scaled_size, [b] * len(sizes), sizes, factors)]
    )
    return [_Axis(index, *fields) for index, fields in enumerate(zip(sizes, wanted, factors, strict=True), 2)]


def _scaled_size(b: Builder, size: Int, scale: float) -> Int:
    if isinstance(size, int):
        return math.floor(size * scale)
    return size * int(scale) if scale % 1 == 0 else b.size(b.Floor(b.Mul(b.const(size, DataType.DOUBLE), scale)))


def _resize(b: Builder, x: Value, axes: Sequence[_Axis], **settings: Any) -> Value:
    factors = [axis.whole_factor() for axis in axes]
    if all(factors):
        return b.Resize(x, None, [1.0, 1.0, *map(float, filter(None, factors))], **settings)
    return b.Resize(x, None, None, [*b.shape(x)[:2], *(axis.wanted for axis in axes)], **settings)


def _step_in_small_image(b: Builder, axes: Sequence[_Axis], axis: _Axis, step: Value) -> Value:
    """PyTorch's kernel for small images disregards the scale of an axis that keeps its size or doubles."""
    small = b.LessOrEqual(b.const(axes[0].wanted + axes[1].wanted), 128)
    cases = ((b.And(small, b.Equal(b.const(axis.size * factor), axis.wanted)), 1 / factor) for factor in (1, 2))
    return choose(b, *cases, otherwise=step)


def _nearest(b: Builder, x: Value, axes: Sequence[_Axis], offset: float) -> Value:
    # Above a factor of 32, PyTorch's float32 rounding may pick the neighbouring pixel.
    if all((axis.whole_factor() or math.inf) <= 32 for axis in axes):
        return _resize(b, x, axes, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis in axes:
        centres = b.Add(arange(b, axis.wanted, DataType.FLOAT), offset)
        step = axis.step(b, DataType.FLOAT)
        if axis.scale is not None and offset == 0 and len(axes) == 2:
            step = _step_in_small_image(b, axes, axis, step)
        sources = b.cast(b.Floor(b.Mul(centres, step)), DataType.INT64)
        x = b.Gather(x, b.Min(sources, axis.size - 1), axis=axis.index)
    return x


@dataclass(frozen=True)
class _Kernel:
    radius: int
    weight: Filter
    mode: str | None  # Resize's name for it; `None` for the antialiased filters, which widen when shrinking


def _taps(b: Builder, axis: _Axis, kernel: _Kernel, dtype: DataType, align_corners: bool) -> tuple[Value, Value]:
    """For each output pixel, a row with the input pixels that it reads, and a row with their weights.

    The pixels may lie outside the image, and then stand for the nearest one inside.
    """
    step, antialias = axis.step(b, dtype, align_corners), kernel.mode is None
    if kernel.mode != "cubic":  # PyTorch copies an axis that keeps its size, whatever the scale
        step = b.Where(b.Equal(b.const(axis.size), axis.wanted), 1, step)
    pixels = arange(b, axis.wanted, dtype, trailing=1)
    centres = b.Mul(pixels, step) if align_corners and not antialias else b.Sub(b.Mul(b.Add(pixels, 0.5), step), 0.5)
    width = b.Max(step, 1) if antialias else b.const(1, dtype)
    reach = b.Ceil(b.Mul(width, kernel.radius))
    sources = b.Add(b.Sub(b.Floor(centres), b.Sub(reach, 1)), arange(b, 2 * b.size(reach), dtype))
    weights = kernel.weight(b, b.Div(b.Abs(b.Sub(sources, centres)), width))
    sources = b.cast(sources, DataType.INT64)
    if antialias:
        weights = b.Where(b.Equal(clamp_to_edge(b, sources, axis.size), sources), weights, 0)
        weights = b.Div(weights, reduce(b, "ReduceSum", weights, 1, True))
    return sources, weights


def _in_fixed_point(b: Builder, x: Value, axes: Sequence[_Axis], kernel: _Kernel, align_corners: bool) -> Value:
    """For uint8, PyTorch uses int16 weights with as many fraction bits as fit, and rounds after each axis."""
    x = b.cast(x, DataType.INT32)
    for axis in reversed(axes):
        sources, weights = _taps(b, axis, kernel, DataType.DOUBLE, align_corners)
        if kernel.mode:  # add the weights of pixels outside the image to the edge pixel before rounding
            same = b.Equal(b.Unsqueeze(sources, [2]), b.Unsqueeze(clamp_to_edge(b, sources, axis.size), [1]))
            weights = reduce(b, "ReduceSum", b.Where(same, b.Unsqueeze(weights, [1]), 0), 2)
        units = b.const([2**bits for bits in range(23)], DataType.DOUBLE)
        fits = b.Less(b.Mul(units, reduce(b, "ReduceMax", weights)), 2**15 - 0.5)
        unit = reduce(b, "ReduceMax", b.Where(fits, units, 1))
        weights = b.cast(b.Add(b.Mul(weights, unit), b.Mul(b.Sign(weights), 0.5)), DataType.INT32)
        unit = b.cast(unit, DataType.INT32)
        x = b.Clip(b.Div(b.Add(weighted_gather(b, x, axis.index, sources, weights), b.Div(unit, 2)), unit), 0, 255)
    return b.cast(x, DataType.UINT8)


def _exclude_single_column(b: Builder, height: _Axis, width: _Axis) -> None:
    """When it antialiases to a width of 1, PyTorch's CPU kernel repeats the first row, and its GPU kernel does not."""
    if isinstance(width.wanted, int) and width.wanted != 1:
        return
    no_rows_to_mix = b.Or(b.Equal(b.const([height.wanted]), 1), b.Equal(b.const([height.wanted]), [height.size]))
    b.require(b.Or(b.Greater(b.const([width.wanted]), 1), no_rows_to_mix), located(b, "an antialiased width above 1"))


def _interpolate(b: Builder, x: Value, axes: Sequence[_Axis], kernel: _Kernel, align_corners: bool) -> Value:
    dtype = b.dtype(x)
    if kernel.mode is None:
        _exclude_single_column(b, *axes)
    if dtype == DataType.UINT8:
        return _in_fixed_point(b, x, axes, kernel, align_corners)
    if kernel.mode and dtype != DataType.DOUBLE and (align_corners or all(axis.follows_sizes() for axis in axes)):
        coordinates = "align_corners" if align_corners else "half_pixel"
        return _resize(b, x, axes, mode=kernel.mode, coordinate_transformation_mode=coordinates)
    x = b.cast(x, working_type(dtype))
    for axis in reversed(axes):
        x = weighted_gather(b, x, axis.index, *_taps(b, axis, kernel, b.dtype(x), align_corners))
    return b.cast(x, dtype)


def _listed_scales(b: Builder, x: Value, given: Sequence[float | None], named: dict[str, float]) -> list[float | None]:
    """The plain overloads take a scale for each axis, by position or by name."""
    names = ["scales"] if b.rank(x) == 3 else ["scales_d", "scales_h", "scales_w"][5 - b.rank(x) :]
    return [*given, *(named.get(name) for name in names[len(given) :])]


def _register_nearest(name: str, offset: float) -> None:
    @rule(f"aten.{name}.vec")
    def by_size_or_scale(b: Builder, x: Value, output_size: Any, scale_factors: Any) -> Value:
        return _nearest(b, x, _axes(b, x, output_size, scale_factors), offset)

    @rule(f"aten.{name}.default")
    def by_size(b: Builder, x: Value, output_size: Any, *scales: float | None, **named: float) -> Value:
        return by_size_or_scale(b, x, output_size, _listed_scales(b, x, scales, named))


def _register_filter(name: str, kernel: _Kernel) -> None:
    @rule(f"aten.{name}.vec")
    def by_size_or_scale(b: Builder, x: Value, output_size: Any, align_corners: bool, scale_factors: Any) -> Value:
        return _interpolate(b, x, _axes(b, x, output_size, scale_factors), kernel, align_corners)

    @rule(f"aten.{name}.default")
    def by_size(
        b: Builder, x: Value, output_size: Any, align_corners: bool, *scales: float | None, **named: float
    ) -> Value:
        return by_size_or_scale(b, x, output_size, align_corners, _listed_scales(b, x, scales, named))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register_nearest(f"upsample_nearest{_rank}d", 0)
    _register_nearest(f"_upsample_nearest_exact{_rank}d", 0.5)
    _register_filter(f"upsample_{_linear}{_rank}d", _Kernel(1, triangle, "linear"))
_register_filter("upsample_bicubic2d", _Kernel(2, keys_cubic(-0.75), "cubic"))
_register_filter("_upsample_bilinear2d_aa", _Kernel(1, triangle, None))
_register_filter("_upsample_bicubic2d_aa", _Kernel(2, keys_cubic(-0.5), None))
_register_filter("_upsample_lanczos2d_aa", _Kernel(3, lanczos(3, flat_within=1e-6), None))
