"""Quantizes weights to integers and scales. The integers are computed only when the file is written."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.weights import Array, Weight, computed, constant
from converter.system.ort import quantization_tools

BLOCK = 32
FULL_RANGE = 127
# The limit for weights that multiply uint8 activations. Without VNNI, x86 adds pairs of products in 16 bits, and larger
# weights would saturate the sum.
RANGE_WITH_UINT8 = 64


class Integers(NamedTuple):
    values: ir.Value
    scale: ir.Value
    zero_point: ir.Value


def _named(name: str | None, values: Weight, scale: Array, zero_point: Array) -> Integers:
    stem = name or "weight"
    return Integers(
        constant(values, name), constant(scale, f"{stem}.scale"), constant(zero_point, f"{stem}.zero_point")
    )


def by_channel(weight: Weight, name: str | None, axis: int, top: int, smallest_scale: Array | float = 0) -> Integers:
    """int8 from `-top` to `top`, with a scale for each position along `axis`."""
    array, others = weight.numpy(), tuple(other for other in range(len(weight.dims)) if other != axis)
    largest = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    scale = np.maximum(largest / top, np.reshape(smallest_scale, (-1,) + (1,) * (array.ndim - axis - 1)))
    scale = np.where(scale < np.finfo(np.float32).tiny, 1, scale).astype(np.float32)
    rounded = functools.partial(
        quantization_tools().quantize_nparray, ir.DataType.INT8.value, scale=scale, zero_point=0
    )
    return _named(
        name, computed(ir.DataType.INT8, weight.dims, rounded, weight), scale.ravel(), np.zeros(scale.size, np.int8)
    )


def by_column(matrix: Weight, name: str | None, channels: int, top: int) -> Integers:
    """Like `by_channel`, but transposed so that the channels are columns, as MatMul needs."""
    return by_channel(matrix.transposed([1 - channels, channels]), name, 1, top)


def by_block(matrix: Weight, name: str | None, channels: int) -> Integers:
    """uint4, with the channels as columns. Each block of rows in a column has its own scale and zero point."""
    matrix = matrix.transposed([1 - channels, channels])
    rows, columns = matrix.dims

    def blocks(array: Array) -> Array:
        return np.pad(array, ((0, -rows % BLOCK), (0, 0))).reshape(-1, BLOCK, columns)

    grouped = blocks(matrix.numpy())
    low, high = grouped.min(1, keepdims=True, initial=0), grouped.max(1, keepdims=True, initial=0)
    scale = np.where(high - low < np.finfo(np.float32).tiny * 15, 1, (high - low) / 15).astype(np.float32)
    zero = np.round(-low / scale)

    def rounded(array: Array) -> Array:
        levels: Array = quantization_tools().quantize_nparray(
            ir.DataType.UINT8.value, blocks(array), scale, zero, high=15
        )
        return levels.reshape(-1, columns)[:rows]

    values = computed(ir.DataType.UINT4, matrix.dims, rounded, matrix)
    return _named(name, values, scale[:, 0], zero[:, 0].astype(np.uint8).astype(ir.DataType.UINT4.numpy()))
