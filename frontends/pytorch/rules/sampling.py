"""Reading an image at a grid of coordinates, and making such a grid."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.tensors import along, arange, filled

from .numeric import in_floats
from .table import rule

_MODES = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")


@rule("aten.grid_sampler", "aten.grid_sampler_2d", "aten.grid_sampler_3d")
@in_floats(2)
def grid_sample(
    b: Builder, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode, padding = _MODES[interpolation_mode], _PADDINGS[padding_mode]
    if mode == "nearest" and padding == "reflection":  # onnxruntime rounds first, and so breaks ties the other way
        mirrored = b.Sub(b.Abs(b.Sub(b.Mod(b.Add(b.Abs(grid), 3), 4, fmod=1), 2)), 1)
        grid, padding = b.Where(b.Greater(b.Abs(grid), 1), b.Mul(mirrored, b.Sign(grid)), grid), "border"
    return b.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@rule("aten.affine_grid_generator")
@in_floats()
def affine_grid(b: Builder, theta: Value, size: Sequence[Int], align_corners: bool) -> Value:
    """Written as a matrix product, because AffineGrid divides by zero on an axis of one pixel."""
    spatial, dtype = list(size[2:]), b.dtype(theta)
    columns = [filled(b, [*spatial, 1], 1, dtype)]
    for axis, length in enumerate(spatial):
        span = b.Max(b.const(length - int(align_corners), dtype), 1)
        steps = b.Div(b.Sub(b.Mul(arange(b, length, dtype), 2), b.const(length - 1, dtype)), span)
        columns.insert(0, b.Expand(along(b, steps, axis, len(spatial) + 1), [*spatial, 1]))
    points = b.Reshape(b.Concat(*columns, axis=-1), [-1, len(columns)])
    return b.Reshape(b.MatMul(points, b.Transpose(theta, perm=[0, 2, 1])), [size[0], *spatial, len(spatial)])
