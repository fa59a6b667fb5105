"""Layers that reshape, pad, crop or repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from converter.ir.builder import Builder, Value
from converter.ops.layout import channels_last
from converter.ops.tensors import TO_THE_END

from ..model import Layer
from ..table import rule
from .operands import spatial_axes

Margins = Sequence[int] | Sequence[Sequence[int]]


@rule("Reshape")
def reshape(b: Builder, layer: Layer, x: Value, *, target_shape: Sequence[int]) -> Value:
    sizes = b.dims(x)[1:]
    if -1 in target_shape and all(isinstance(size, int) for size in sizes):
        missing = math.prod(map(int, sizes)) // -math.prod(target_shape)
        target_shape = [missing if size == -1 else size for size in target_shape]
    return b.Reshape(x, [0, *target_shape])


@rule("Flatten")
def flatten(b: Builder, layer: Layer, x: Value, *, data_format: str | None = None) -> Value:
    return b.Flatten(channels_last(b, x) if data_format == "channels_first" and b.rank(x) > 2 else x, axis=1)


@rule("Permute")
def permute(b: Builder, layer: Layer, x: Value, *, dims: Sequence[int]) -> Value:
    return b.Transpose(x, perm=[0, *dims])


@rule("RepeatVector")
def repeat_vector(b: Builder, layer: Layer, x: Value, *, n: int) -> Value:
    return b.Expand(b.Unsqueeze(x, [1]), [1, n, 1])


@rule("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(b: Builder, layer: Layer, x: Value, *, padding: Margins, data_format: str | None = None) -> Value:
    pads = np.zeros((b.rank(x), 2), np.int64)
    pads[spatial_axes(b, x, data_format)] = padding
    return b.Pad(x, pads.T.reshape(-1))


@rule("Cropping1D", "Cropping2D", "Cropping3D")
def cropping(b: Builder, layer: Layer, x: Value, *, cropping: Margins, data_format: str | None = None) -> Value:
    before, after = np.reshape(cropping, (-1, 2)).T.tolist()
    return b.Slice(x, before, [-amount or TO_THE_END for amount in after], spatial_axes(b, x, data_format))
