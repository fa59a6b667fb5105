"""Resizing and warping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.weights import array_of
from converter.ops.arithmetic import round_away_from_zero
from converter.ops.indices import require_not_negative

from ...common.checks import call_checked
from .shapes import sizes
from .table import choose, rule

_RESIZES = {
    "NEAREST": {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "LINEAR": {"mode": "linear"},
    "CUBIC": {"mode": "cubic"},
}
# For each border mode: GridSample's `padding_mode`, and the `align_corners` that reflects at the same line.
_BORDERS = {
    "REPLICATE": ("border", 0),
    "CONSTANT": ("zeros", 0),
    "REFLECT": ("reflection", 0),
    "REFLECT_101": ("reflection", 1),
}
# The steps per pixel in OpenCV's fixed-point arithmetic: for positions, and for the terms of an affine map.
_STEPS, _FINE_STEPS = 32, 1024


def _in_type_of(b: Builder, y: Value, x: Value) -> Value:
    if not b.dtype(x).is_floating_point():
        bounds = np.iinfo(b.dtype(x).numpy())
        y = b.Clip(round_away_from_zero(b, y), bounds.min, bounds.max)
    return b.cast(y, b.dtype(x))


@rule("Resize", "Resize3D")
def resize(b: Builder, x: Value, size: Any, *, interpolation: str, align_corners: bool = False) -> Value:
    settings = choose(_RESIZES, interpolation, "interpolation")
    if align_corners:
        settings = settings | {"coordinate_transformation_mode": "align_corners"}
    target = [*b.shape(x)[:2], *sizes(b, size)]
    if interpolation == "NEAREST" or b.dtype(x).is_floating_point():
        return b.Resize(x, None, None, target, **settings)
    return _in_type_of(b, b.Resize(b.cast(x, DataType.FLOAT), None, None, target, **settings), x)


@rule("Remap")
def remap(b: Builder, x: Value, points: Value, *, interpolation: str, border: str, fill: float) -> Value:
    """`points` holds, for each pixel of the result, the column and the row to read."""
    mode = choose({"LINEAR": "linear", "NEAREST": "nearest"}, interpolation, "interpolation")
    padding, aligned = choose(_BORDERS, border, "border mode")
    batches = b.dims(x)[0], b.dims(points)[0]
    if all(isinstance(size, int) for size in batches) and batches[0] != batches[1]:
        raise Refusal(f"it has {batches[0]} images and {batches[1]} maps")
    points = b.cast(points, DataType.FLOAT)
    points = b.Round(points) if mode == "nearest" else points  # round now, since scaling could move an exact half
    extent = b.const([b.max(size - aligned, 1) for size in b.shape(x)[:1:-1]], DataType.FLOAT)
    grid = b.Sub(b.Div(b.Add(b.Mul(points, 2), 1 - aligned), extent), 1)
    settings = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    image = b.cast(x, DataType.FLOAT)
    if border == "CONSTANT" and fill:
        return _in_type_of(b, b.Add(b.GridSample(b.Sub(image, fill), grid, **settings), fill), x)
    return _in_type_of(b, b.GridSample(image, grid, **settings), x)


def _mapped_pixels(b: Builder, matrices: Value, size: Sequence[Int]) -> tuple[Value, Value]:
    """Each matrix times (column, row, 1), as two terms whose sum has the shape [N, H, W, matrix rows]."""
    rows, columns = (b.cast(b.Range(0, length, 1), DataType.FLOAT) for length in size)
    matrices = b.Unsqueeze(b.cast(matrices, DataType.FLOAT), [1, 2])
    by_column, by_row, shift = (b.Gather(matrices, part, axis=-1) for part in range(3))
    return b.Mul(by_column, b.Unsqueeze(columns, [1])), b.Add(b.Mul(by_row, b.Unsqueeze(rows, [1, 2])), shift)


def _uses_fixed_point(b: Builder, x: Value, channels_last: bool) -> bool:
    """Whether MegEngine warps this input as OpenCV does, with fixed-point positions."""
    return channels_last and b.dims(x)[1] in (1, 2, 3) and b.dtype(x) in (DataType.FLOAT, DataType.UINT8)


def _aligns_corners(b: Builder, x: Value, matrices: Value, size: Sequence[Int]) -> bool:
    """Whether the warp is how MegEngine spells `interpolate(..., align_corners=True)`."""
    known, lengths = array_of(matrices), [*b.shape(x)[2:], *size]
    if known is None or len(known) != b.dims(x)[0] or not all(isinstance(length, int) for length in lengths):
        return False
    height, width, rows, columns = map(int, lengths)
    scales = [(width - 1) / max(columns - 1, 1), (height - 1) / max(rows - 1, 1), 1]
    return np.allclose(known, np.diag(scales), rtol=1e-6, atol=0)


@rule("WarpPerspective")
def warp_perspective(
    b: Builder, x: Value, matrices: Value, *operands: Any, channels_last: bool = False, **settings: Any
) -> Value:
    choose({"LINEAR": None}, settings["interpolation"], "interpolation")
    if len(operands) == 2:  # the first says which image each matrix warps
        require_not_negative(b, operands[0], "no negative mat_idx in warp_perspective")
        x = b.Gather(x, operands[0], axis=0)
    size, coarse = sizes(b, operands[-1]), _uses_fixed_point(b, x, channels_last)
    if not coarse and _aligns_corners(b, x, matrices, size):
        return resize(b, x, size, interpolation="LINEAR", align_corners=True)
    points, depth = b.node("Split", [b.Add(*_mapped_pixels(b, matrices, size)), [2, 1]], {"axis": -1}, 2)
    points = b.Div(points, depth)
    return call_checked(remap, b, x, b.Div(b.Round(b.Mul(points, _STEPS)), _STEPS) if coarse else points, **settings)


@rule("WarpAffine")
def warp_affine(
    b: Builder, x: Value, matrices: Value, size: Any, *, channels_last: bool = False, **settings: Any
) -> Value:
    terms = _mapped_pixels(b, matrices, sizes(b, size))
    if not _uses_fixed_point(b, x, channels_last):
        choose({"LINEAR": None}, settings["interpolation"], "interpolation")
        return call_checked(remap, b, x, b.Add(*terms), **settings)
    steps = 1 if settings["interpolation"] == "NEAREST" else _STEPS
    fine = b.Add(*(b.Round(b.Mul(term, _FINE_STEPS)) for term in terms))
    return call_checked(remap, b, x, b.Div(b.Floor(b.Add(b.Mul(fine, steps / _FINE_STEPS), 0.5)), steps), **settings)
