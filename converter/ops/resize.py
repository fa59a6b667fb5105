"""Interpolation filters, for the cases that ONNX's Resize does not compute as the source does.

A filter maps the distance between an input pixel and the sampling point, in pixels, to that pixel's weight. Each
frontend computes the sampling points itself, because each framework rounds them differently.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.arithmetic import polynomial
from converter.ops.tensors import along

Filter = Callable[[Builder, Value], Value]


def triangle(b: Builder, distance: Value) -> Value:
    """The filter of linear interpolation."""
    return b.Relu(b.Sub(1, distance))


def piecewise_cubic(near: Sequence[float], far: Sequence[float]) -> Filter:
    """A filter with one polynomial below a distance of 1 and another below 2. Constant terms come first."""

    def weight(b: Builder, distance: Value) -> Value:
        curve = b.Where(b.Less(distance, 1), polynomial(b, distance, near), polynomial(b, distance, far))
        return b.Where(b.Less(distance, 2), curve, 0)

    return weight


def keys_cubic(a: float) -> Filter:
    """The usual bicubic filter. `a` is its slope at a distance of 1."""
    return piecewise_cubic([1, 0, -a - 3, a + 2], [-4 * a, 8 * a, -5 * a, a])


def lanczos(radius: int, *, flat_within: float) -> Filter:
    """The formula is 0 / 0 at the centre, so the weight is 1 up to a distance of `flat_within`."""

    def weight(b: Builder, distance: Value) -> Value:
        angle = b.Mul(distance, math.pi)
        curve = b.Div(b.Mul(b.Mul(b.Sin(angle), b.Sin(b.Div(angle, radius))), radius), b.Mul(angle, angle))
        return b.Where(b.Greater(distance, radius), 0, b.Where(b.Greater(distance, flat_within), curve, 1))

    return weight


def clamp_to_edge(b: Builder, pixels: Value, size: Int) -> Value:
    """Replace each index outside an axis of this size by the nearest index inside."""
    return b.Min(b.Max(pixels, 0), size - 1)


def weighted_gather(b: Builder, x: Value, axis: int, pixels: Value, weights: Value) -> Value:
    """Resample one axis: output pixel `i` is the sum over `j` of `weights[i, j] * x[pixels[i, j]]`.

    `axis` counts from the front. An index outside the image reads the pixel at the edge.
    """
    read = b.Gather(x, clamp_to_edge(b, pixels, b.dim(x, axis)), axis=axis)
    return b.ReduceSum(b.Mul(read, along(b, weights, axis, b.rank(read))), [axis + 1], keepdims=0)
