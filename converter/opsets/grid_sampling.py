"""GridSample. Opset 16 added it for images, and opset 20 extended it to any rank."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ir.sizes import Int
from converter.opsets.tables import Results, down, rebuilt, up

_CUBIC = -0.75


@up(20)("GridSample")
def with_renamed_modes(b: Builder, node: ir.Node, x: Value, grid: Value) -> Results:
    return rebuilt(b, node, mode=setting(node, "mode").removeprefix("bi"))


@down(20)("GridSample")
def for_images_only(b: Builder, node: ir.Node, x: Value, grid: Value) -> Results:
    if b.rank(x) != 4:
        return by_gathering(b, node, x, grid)
    mode = setting(node, "mode")
    return rebuilt(b, node, mode=mode if mode == "nearest" else f"bi{mode}")


@down(16)("GridSample")
def by_gathering(b: Builder, node: ir.Node, x: Value, grid: Value) -> Results:
    """Gathers the pixels around each point along a new axis, and sums them by weight."""
    dtype, sizes = b.dtype(x), b.shape(x)[2:]
    rank = len(sizes)
    grid = b.cast(grid, ir.DataType.FLOAT) if b.dtype(grid).bitwidth < 32 else grid
    if setting(node, "padding_mode") == "zeros":  # outside points are clamped to this border of zeros
        x = b.Pad(x, ([0, 0] + [1] * rank) * 2)
    places, weights = b.const(0), b.const(1, b.dtype(grid))
    for axis, size in enumerate(sizes):
        coordinate = b.Unsqueeze(b.Gather(grid, rank - 1 - axis, axis=-1), list(range(-rank, 0)))
        taps, shares = _taps(b, node, _in_pixels(b, node, coordinate, size), [-1] + [1] * (rank - 1 - axis))
        places = b.Add(b.Mul(places, b.dim(x, 2 + axis)), _inside(b, node, b.cast(taps, ir.DataType.INT64), size))
        weights = b.Mul(weights, shares)
    by_point = [0] * (1 + rank) + [-1, 1]
    pixels = b.GatherND(
        b.Transpose(b.Reshape(x, [0, 0, -1]), perm=[0, 2, 1]), b.Reshape(places, by_point), batch_dims=1
    )
    if setting(node, "mode") == "nearest":
        y = b.Squeeze(pixels, [-2])
    else:
        y = b.ReduceSum(b.Mul(pixels, b.cast(b.Reshape(weights, by_point), dtype)), [-2], keepdims=0)
    return b.Transpose(y, perm=[0, 1 + rank, *range(1, 1 + rank)])


def _in_pixels(b: Builder, node: ir.Node, coordinate: Value, size: Int) -> Value:
    if setting(node, "align_corners"):
        return b.Mul(b.Div(b.Add(coordinate, 1), 2), size - 1)
    return b.Div(b.Sub(b.Mul(b.Add(coordinate, 1), size), 1), 2)


def _taps(b: Builder, node: ir.Node, position: Value, shape: list[int]) -> tuple[Value, Value]:
    """The integer positions that contribute to a point, reshaped to `shape`, and their weights."""
    mode = setting(node, "mode").removeprefix("bi")
    if mode == "nearest":
        return b.Round(position), b.const(1, b.dtype(position))
    offsets = b.const([0, 1] if mode == "linear" else [-1, 0, 1, 2], b.dtype(position))
    taps = b.Add(b.Floor(position), b.Reshape(offsets, shape))
    gap = b.Abs(b.Sub(position, taps))
    if mode == "linear":
        return taps, b.Sub(1, gap)
    near = b.Add(b.Mul(b.Sub(b.Mul(gap, _CUBIC + 2), _CUBIC + 3), b.Mul(gap, gap)), 1)
    far = b.Mul(b.Sub(b.Mul(b.Add(b.Mul(b.Sub(gap, 5), gap), 8), gap), 4), _CUBIC)
    return taps, b.Where(b.Less(gap, 1), near, far)


def _inside(b: Builder, node: ir.Node, taps: Value, size: Int) -> Value:
    padding = setting(node, "padding_mode")
    if padding == "zeros":
        return b.Clip(b.Add(taps, 1), 0, size + 1)
    if padding == "border":
        return b.Clip(taps, 0, size - 1)
    # With align_corners, reflect about the centres of the outermost pixels. Otherwise reflect about their edges.
    aligned = setting(node, "align_corners")
    period = b.max(2 * (size - aligned), 1)
    folded = b.Mod(taps, period)
    return b.Min(folded, b.Sub(period - (1 - aligned), folded))
