"""Layers that have no bottoms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.system import limits

from ..layer import Layer
from ..net import one_or_each
from ..settings import Positive, Shape, one
from ..text import Message
from .table import rule


@rule("Parameter")
def parameter(b: Builder, layer: Layer, *, shape: Shape) -> list[Value]:
    return layer.weights(shape.dim)


@rule("DummyData")
def constants(
    b: Builder, layer: Layer, *, data_filler: Sequence[Message] = (), shape: Sequence[Shape] = (),
    num: Sequence[Positive] = (), channels: Sequence[Positive] = (), height: Sequence[Positive] = (),
    width: Sequence[Positive] = (),
) -> list[Value]:  # fmt: skip
    legacy = {"num": num, "channels": channels, "height": height, "width": width}
    if shape and any(legacy.values()):
        raise Refusal("it has both 'shape' and 'num', 'channels', 'height' or 'width'")
    if shape:
        shapes = one_or_each([each.dim for each in shape], layer.tops, "shape")
    else:
        shapes = list(zip(*(one_or_each(sizes, layer.tops, name) for name, sizes in legacy.items()), strict=True))
    for dims in shapes:
        limits.check("the size of a DummyData top in bytes", 4 * math.prod(dims), limits.PARSED_BYTES)
    values = one_or_each(
        [one(filler, "value", float, 0.0) for filler in data_filler] or [0.0], layer.tops, "data_filler"
    )
    return [b.Expand(b.const(value), list(dims)) for value, dims in zip(values, shapes, strict=True)]
