"""Quantizes weights to integers and scales. The integers are computed only when the file is written."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.weights import Array, Weight, computed, constant
from converter.system.ort import quantization_tools

FULL_RANGE = 127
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


class Balance(NamedTuple):
    """A table is stored as `(table - offsets) / steps`, with one of each for each column."""

    offsets: Array
    steps: Array

    def applied(self, table: Weight) -> Weight:
        return computed(table.dtype, table.dims, lambda array: (array - self.offsets) / self.steps, table)


def balance(table: Weight, energy: Array) -> Balance | None:
    """For a table that is also an output layer. `None` if it would gain little.

    A few of that layer's inputs can be a hundred times as strong as the others. Enlarging their columns and shrinking
    the inputs, as AWQ does, makes those columns more precise. They often are nearly constant, so taking off the mean
    leaves much room for that. `energy` holds each input's mean square.
    """
    rows = table.numpy()[:: max(1, table.dims[0] // _SAMPLED_ROWS)].copy()
    strength = np.sqrt(np.maximum(energy / np.median(energy), 1))

    def error(choice: Balance) -> float:
        largest = np.abs((rows - choice.offsets) / choice.steps).max(1)
        return float(np.square(largest, dtype=np.float64).sum() * (energy * choice.steps**2).sum())

    choices = [Balance(rows.mean(0), (strength**-power).astype(np.float32)) for power in (0.25, 0.5, 0.75, 1)]
    best, unchanged = min(choices, key=error), Balance(np.zeros(1), np.ones(1))
    return best if error(best) < error(unchanged) / 2 else None
