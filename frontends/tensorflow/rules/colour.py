"""Colour spaces and adjustments of images whose last axis is red, green and blue."""

from __future__ import annotations

from converter.ir.builder import Builder, Value

from .table import rule
from .tensor_utils import stack, trailing


def _channels(b: Builder, x: Value) -> list[Value]:
    return [b.Gather(x, channel, axis=-1) for channel in range(3)]


def _fraction(b: Builder, x: Value) -> Value:
    return b.Sub(x, b.Floor(x))


def _describe(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """The hue, the largest channel, and the difference between the largest and the smallest channel."""
    red, green, blue = _channels(b, x)
    top = b.Max(red, green, blue)
    spread = b.Sub(top, b.Min(red, green, blue))

    def sixths(centre: int, rising: Value, falling: Value) -> Value:
        return b.Add(b.Div(b.Sub(rising, falling), spread), centre)

    hue = b.Where(b.Equal(green, top), sixths(2, blue, red), sixths(4, red, green))
    hue = b.Where(b.Equal(red, top), sixths(0, green, blue), hue)
    return b.Where(b.Greater(spread, 0), _fraction(b, b.Div(hue, 6)), 0), top, spread


def _saturation(b: Builder, top: Value, spread: Value) -> Value:
    return b.Where(b.Greater(top, 0), b.Div(spread, top), 0)


def _compose(b: Builder, hue: Value, top: Value, spread: Value) -> Value:
    distance = b.Abs(b.Sub(b.Mul(trailing(b, hue, 1), 6), [3, 2, 4]))
    level = b.Clip(b.Add(b.Mul(distance, [1, -1, -1]), [-1, 2, 2]), 0, 1)
    return b.Add(trailing(b, top, 1), b.Mul(trailing(b, spread, 1), b.Sub(level, 1)))


@rule("RGBToHSV")
def rgb_to_hsv(b: Builder, x: Value) -> Value:
    hue, top, spread = _describe(b, x)
    return stack(b, [hue, _saturation(b, top, spread), top])


@rule("HSVToRGB")
def hsv_to_rgb(b: Builder, x: Value) -> Value:
    hue, saturation, top = _channels(b, x)
    return _compose(b, hue, top, b.Mul(saturation, top))


@rule("AdjustHue")
def adjust_hue(b: Builder, x: Value, turn: Value) -> Value:
    hue, top, spread = _describe(b, x)
    return _compose(b, _fraction(b, b.Add(hue, b.cast(turn, b.dtype(x)))), top, spread)


@rule("AdjustSaturation")
def adjust_saturation(b: Builder, x: Value, factor: Value) -> Value:
    hue, top, spread = _describe(b, x)
    saturation = b.Clip(b.Mul(_saturation(b, top, spread), b.cast(factor, b.dtype(x))), 0, 1)
    return _compose(b, hue, top, b.Mul(saturation, top))


@rule("AdjustContrastv2")
def adjust_contrast(b: Builder, x: Value, factor: Value) -> Value:
    mean = b.ReduceMean(x, [b.rank(x) - 3, b.rank(x) - 2])
    return b.Add(b.Mul(b.Sub(x, mean), b.cast(factor, b.dtype(x))), mean)
