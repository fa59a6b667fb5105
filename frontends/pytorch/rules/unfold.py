"""An image's sliding windows as columns, and back: `F.unfold` and `F.fold`."""

from __future__ import annotations

import math
from typing import Any

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ops.tensors import arange

from .numeric import by_parts, per_axis
from .table import rule


@rule("aten.im2col")
@by_parts
def im2col(b: Builder, x: Value, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    *batch, channels = b.shape(x)[:-2]
    kernel, pads, first = per_axis(kernel_size, 2), per_axis(padding, 2), b.rank(x) - 2
    x = x if pads == [0, 0] else b.Pad(x, ([0] * first + pads) * 2)
    counts = []
    for axis, taps, gap, step in zip(
        (first, first + 2), kernel, per_axis(dilation, 2), per_axis(stride, 2), strict=True
    ):
        counts.append((b.dim(x, axis) - gap * (taps - 1) - 1) // step + 1)
        offsets = b.Unsqueeze(b.Mul(arange(b, taps), gap), [1])
        x = b.Gather(x, b.Add(offsets, b.Mul(arange(b, counts[-1]), step)), axis=axis)
    taps_first = b.Transpose(x, perm=[*range(first), first, first + 2, first + 1, first + 3])
    return b.Reshape(taps_first, [*batch, channels * math.prod(kernel), math.prod(counts)])


@rule("aten.col2im")
@by_parts
def col2im(b: Builder, x: Value, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if b.rank(x) == 2:
        return b.Squeeze(col2im(b, b.Unsqueeze(x, [0]), output_size, kernel_size, dilation, padding, stride), [0])
    size, kernel, dilations, pads, strides = (
        per_axis(s, 2) for s in (output_size, kernel_size, dilation, padding, stride)
    )
    image = b.Col2Im(x, size, kernel, dilations=dilations, pads=pads * 2, strides=strides)
    return b.assume_shape(image, [b.dim(x, 0), b.dim(x, 1) // math.prod(kernel), *size])
