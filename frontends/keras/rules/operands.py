"""Reads the operands and axes that Keras's operations and TensorFlow's functions are given."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.promotion import common_type
from converter.ops.tensors import checked_axis

EPSILON = 1e-7  # Keras's own
_LARGEST_TABLE = 1 << 24
Axes = int | Sequence[int] | None


def alike(b: Builder, *operands: Any) -> list[Value]:
    """Cast the operands to one type. A Python number counts only if its kind (bool, int, float) is the highest."""
    literals = [x for x in operands if not isinstance(x, Value | np.ndarray)]
    if any(leaf is None or isinstance(leaf, dict) for x in literals for leaf in np.asarray(x, object).flat):
        raise Refusal("an operand is missing or is not a number", "the model is invalid or damaged: save it again")
    tensors = [b.dtype(b.const(x)) for x in operands if isinstance(x, Value | np.ndarray)]
    kinds = {np.asarray(x).dtype.kind for x in literals}
    dtype = functools.reduce(common_type, tensors) if tensors else DataType.BOOL
    if "f" in kinds and not dtype.is_floating_point():
        dtype = DataType.FLOAT
    if "i" in kinds and dtype == DataType.BOOL:
        dtype = DataType.INT32
    return [b.const(x, dtype) for x in operands]


def floats(b: Builder, *operands: Any) -> list[Value]:
    return alike(b, *operands, 0.0)[:-1]


def truth(b: Builder, x: Any) -> Value:
    return b.const(x, DataType.BOOL)


def axes_of(b: Builder, x: Value, axis: Axes) -> list[int]:
    """The axes, sorted and counted from the front. `None` means all."""
    rank = b.rank(x)
    axes = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
    return sorted(checked_axis(each, rank) for each in axes)


def each(value: int | Sequence[int], count: int) -> list[int]:
    """A setting that is given once or for each spatial axis."""
    return [value] * count if isinstance(value, int) else list(value)


def table_size(count: Int) -> int:
    """Checks the number of elements of an array that a rule makes from a layer's settings."""
    if not 0 <= int(count) <= _LARGEST_TABLE:
        raise Refusal(f"its settings need a table of {count} elements, and the limit is {_LARGEST_TABLE}")
    return int(count)


def spatial_axes(b: Builder, x: Value, data_format: str | None) -> list[int]:
    first = 2 if data_format == "channels_first" else 1
    return list(range(first, first + b.rank(x) - 2))


def reversed_along(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    count = len(axes)
    return b.assume_shape(b.Slice(x, [-1] * count, [-(2**63)] * count, list(axes), [-1] * count), b.dims(x))
