"""Normalization by mean and variance, written in plain arithmetic.

Reductions keep their axes with size 1, so the statistics broadcast with the input. `axes=None` means all axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from converter.ir.builder import Builder, Value


class Moments(NamedTuple):
    mean: Value
    centred: Value  # the input minus its mean
    variance: Value  # biased: divided by the number of elements


def mean_square(b: Builder, x: Value, axes: Sequence[int] | None, *, with_pow: bool = False) -> Value:
    """`with_pow` squares with Pow in place of Mul, which is the form that runtimes recognize and fuse."""
    return _mean(b, b.Pow(x, 2) if with_pow else b.Mul(x, x), axes)


def moments(b: Builder, x: Value, axes: Sequence[int] | None, *, with_pow: bool = False) -> Moments:
    """Subtracts the mean before squaring, because `mean(x * x) - mean(x) ** 2` loses digits."""
    mean = _mean(b, x, axes)
    centred = b.Sub(x, mean)
    return Moments(mean, centred, mean_square(b, centred, axes, with_pow=with_pow))


def deviation(b: Builder, variance: Value, epsilon: float) -> Value:
    return b.Sqrt(b.Add(variance, epsilon))


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float, *, with_pow: bool = False) -> Value:
    """`(x - mean) / sqrt(variance + epsilon)`."""
    _, centred, variance = moments(b, x, axes, with_pow=with_pow)
    return b.Div(centred, deviation(b, variance, epsilon))


def divide_by_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float, *, with_pow: bool = False) -> Value:
    """`x / sqrt(mean(x * x) + epsilon)`."""
    return b.Div(x, deviation(b, mean_square(b, x, axes, with_pow=with_pow), epsilon))


def scale_and_shift(b: Builder, x: Value, scale: Value | None, bias: Value | None) -> Value:
    """`x * scale + bias` in the type of `x`. Either parameter may be missing."""
    x = x if scale is None else b.Mul(x, b.cast(scale, x.dtype))
    return x if bias is None else b.Add(x, b.cast(bias, x.dtype))


def _mean(b: Builder, x: Value, axes: Sequence[int] | None) -> Value:
    return b.ReduceMean(x, None if axes is None else list(axes))
