"""Quantizes weights to integers and scales. The integers are computed only when the file is written."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.weights import Array, Weight, computed, constant
from converter.system.ort import quantization_tools

FULL_RANGE = 127
# The limit for weights that multiply uint8 activations. Without VNNI, x86 adds pairs of products in 16 bits, and larger
# weights would saturate the sum.
RANGE_WITH_UINT8 = 64
_SAMPLED_ROWS = 2048


class Integers(NamedTuple):
    values: ir.Value
    scale: ir.Value
    zero_point: ir.Value


def named(name: str | None, values: Weight, scale: Weight | Array, zero_point: Weight | Array) -> Integers:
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
    return named(
        name, computed(ir.DataType.INT8, weight.dims, rounded, weight), scale.ravel(), np.zeros(scale.size, np.int8)
    )


def by_column(matrix: Weight, name: str | None, channels: int, top: int) -> Integers:
    """Like `by_channel`, but transposed so that the channels are columns, as MatMul needs."""
    return by_channel(matrix.transposed([1 - channels, channels]), name, 1, top)


def balance(table: Weight, energy: Array) -> Array | None:
    """Factors for the columns of a table that is also an output layer, or `None` if they would gain little.

    A few of that layer's inputs can be a hundred times as strong as the others. Multiplying their columns and dividing
    the inputs, as AWQ does, gives those columns finer steps. `energy` holds each input's mean square.
    """
    rows = np.abs(table.numpy()[:: max(1, table.dims[0] // _SAMPLED_ROWS)])
    strength = np.sqrt(np.maximum(energy / np.median(energy), 1))
    choices = [(strength**power).astype(np.float32) for power in (0, 0.25, 0.5, 0.75, 1)]
    errors = [np.square((rows * x).max(1), dtype=np.float64).sum() * (energy / x**2).sum() for x in choices]
    return choices[np.argmin(errors)] if min(errors) < errors[0] / 2 else None
