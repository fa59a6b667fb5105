"""Matrix products and convolutions."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.ops.complex import product as complex_product
from converter.ops.padding import fixed, pad_spatial, reach
from converter.ops.tensors import flipped, transposed

from ....common.checks import call_checked
from ...rules.linear_algebra import einsum
from ...rules.tensor_utils import reshape, sizes
from ..program import Type
from .shapes import pad
from .table import COMPLEX_RULES, rule


@rule("dot_general")
def dot(
    b: Builder,
    x: Value,
    y: Value,
    *,
    lhs_batching_dimensions: Sequence[int],
    rhs_batching_dimensions: Sequence[int],
    lhs_contracting_dimensions: Sequence[int],
    rhs_contracting_dimensions: Sequence[int],
    result: Type,
) -> Value:
    dtype = COMPLEX_PARTS.get(result.dtype, result.dtype)
    x, y = (b.cast(operand, DataType.INT32 if dtype == DataType.BOOL else dtype) for operand in (x, y))
    ours, theirs = (
        [*lhs_batching_dimensions, *lhs_contracting_dimensions],
        [*rhs_batching_dimensions, *rhs_contracting_dimensions],
    )
    if not lhs_batching_dimensions and (ours, theirs, b.rank(y)) == ([b.rank(x) - 1], [0], 2):
        return b.cast(b.MatMul(x, y), dtype)
    letters = iter(string.ascii_letters)
    left = [next(letters) for _ in range(b.rank(x))]
    right = [left[ours[theirs.index(axis)]] if axis in theirs else next(letters) for axis in range(b.rank(y))]
    kept = [
        *(left[axis] for axis in lhs_batching_dimensions),
        *(c for c in left + right if (left + right).count(c) == 1),
    ]
    return b.cast(einsum(b, x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}"), dtype)


def _complex_dot(b: Builder, x: Complex, y: Complex, *, result: Type, **numbers: Any) -> Complex:
    return complex_product(b, x, y, lambda left, right: dot(b, left, right, result=result, **numbers))


COMPLEX_RULES["dot_general"] = _complex_dot


@rule("convolution")
def convolution(
    b: Builder,
    x: Value,
    filters: Value,
    *,
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Sequence[int],
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Sequence[int],
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Sequence[int],
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Sequence[int] = (),
    padding: Sequence[Int] = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
    result: Type,
) -> Value:
    """`padding` has the amounts before and after the first axis, then those of the second, and so on."""
    dtype = result.dtype if result.dtype.is_floating_point() else DataType.DOUBLE
    x = transposed(b, b.cast(x, dtype), [input_batch_dimension, input_feature_dimension, *input_spatial_dimensions])
    order = [kernel_output_feature_dimension, kernel_input_feature_dimension, *kernel_spatial_dimensions]
    filters = transposed(b, b.cast(filters, dtype), order)
    filters = flipped(b, filters, [axis for axis, reverse in enumerate(window_reversal, start=2) if reverse])
    if batch_group_count != 1:  # each group of filters reads its own part of the batch
        batch, channels, *image = b.shape(x)
        parts = reshape(b, x, [batch_group_count, batch // batch_group_count, channels, *image])
        parts = transposed(b, parts, [1, 0, *range(2, b.rank(parts))])
        x = reshape(b, parts, [batch // batch_group_count, batch_group_count * channels, *image])
    ones = [1] * len(input_spatial_dimensions)
    pads: list[Int] = [*padding[::2], *padding[1::2]] or [0 for _ in ones * 2]
    steps = (list(given or ones) for given in (window_strides, lhs_dilation, rhs_dilation))
    y = _convolve(b, x, filters, pads, feature_group_count * batch_group_count, *steps)
    places = [output_batch_dimension, output_feature_dimension, *output_spatial_dimensions]
    return b.cast(transposed(b, y, [places.index(axis) for axis in range(len(places))]), result.dtype)


def _convolve(
    b: Builder,
    x: Value,
    filters: Value,
    pads: list[Int],
    group: int,
    strides: list[int],
    spacing: list[int],
    dilations: list[int],
) -> Value:
    """With the channels first. `spacing` spreads the input out, which makes it a transposed convolution."""
    count = len(strides)
    if set(spacing) != {1}:
        if set(strides) == {1} and group == 1:
            spans = [reach(int(size), dilation) for size, dilation in zip(b.shape(filters)[2:], dilations, strict=True)]
            crops = [span - 1 - amount for span, amount in zip(spans * 2, pads, strict=True)]
            filters = transposed(b, flipped(b, filters, range(2, 2 + count)), [1, 0, *range(2, 2 + count)])
            known = fixed(crops)
            if known is not None and min(known) >= 0:
                return b.ConvTranspose(x, filters, strides=spacing, dilations=dilations, pads=known)
            y = b.ConvTranspose(x, filters, strides=spacing, dilations=dilations)
            return pad_spatial(b, y, [-amount for amount in crops])
        none, gaps = [0] * (2 + count), [0, 0, *(step - 1 for step in spacing)]
        x = pad(b, x, b.const(0, b.dtype(x)), edge_padding_low=none, edge_padding_high=none, interior_padding=gaps)
    known = fixed(pads)
    if known is None or min(known) < 0:
        x, known = pad_spatial(b, x, pads), None
    return b.Conv(x, filters, strides=strides, dilations=dilations, pads=known, group=group)


@rule("dynamic_conv")
def padded_at_run_time(b: Builder, x: Value, filters: Value, amounts: Value, *, result: Type, **settings: Any) -> Value:
    return call_checked(convolution, b, x, filters, result=result, **settings | {"padding": sizes(b, amounts)})
