"""Layers that add noise. They do nothing unless a call was saved with `training=True`, as in Monte Carlo dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import filled

from ..model import Layer
from ..table import keeps_mask, rule
from .operands import spatial_axes


@rule("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
@keeps_mask
def dropout(
    b: Builder,
    layer: Layer,
    x: Value,
    training: bool = False,
    *,
    rate: float,
    noise_shape: Sequence[int | None] | None = None,
    data_format: str | None = None,
    **for_training: object,
) -> Value:
    if not training or not rate:
        return x
    shape: list[Int] = b.shape(x)
    if layer.kind.startswith("Spatial"):
        shape = [1 if axis in spatial_axes(b, x, data_format) else size for axis, size in enumerate(shape)]
    elif noise_shape:
        shape = [
            own if size is None else size for size, own in zip(noise_shape, shape[-len(noise_shape) :], strict=True)
        ]
    kept = b.GreaterOrEqual(b.RandomUniformLike(filled(b, shape, 0, b.dtype(x))), rate)
    return b.Where(kept, b.Div(x, 1 - rate), 0)


@rule("GaussianNoise")
@keeps_mask
def gaussian_noise(b: Builder, layer: Layer, x: Value, training: bool = False, *, stddev: float) -> Value:
    return b.Add(x, b.RandomNormalLike(x, scale=float(stddev))) if training and stddev else x


@rule("GaussianDropout")
@keeps_mask
def gaussian_dropout(b: Builder, layer: Layer, x: Value, training: bool = False, *, rate: float) -> Value:
    if not training or not 0 < rate < 1:
        return x
    return b.Mul(x, b.RandomNormalLike(x, mean=1.0, scale=math.sqrt(rate / (1 - rate))))
