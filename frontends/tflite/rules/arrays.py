"""Operators on arrays whose inputs or options differ from TensorFlow's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.complex import Complex

from ...tensorflow.rules.tensor_utils import here, int64
from .table import apply_tensorflow, rule


@rule("RESHAPE")
def reshape(b: Builder, x: Value | Complex, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Any:
    if shape is None or b.rank(shape) != 1 or b.dtype(shape) != DataType.INT32:
        shape = b.const([] if new_shape == [0] else new_shape, DataType.INT32)  # old files write a scalar as [0]
    return apply_tensorflow(b, "Reshape", [x, shape])


@rule("CONCATENATION")
def concatenate(b: Builder, *parts: Value | Complex, axis: int = 0) -> Any:
    return apply_tensorflow(b, "ConcatV2", [*parts, b.const(axis)])


@rule("STRIDED_SLICE")
def strided_slice(
    b: Builder, x: Value | Complex, begin: Value, end: Value, strides: Value, *, offset: bool = False, **masks: int
) -> Any:
    """With `offset`, `end` counts from `begin`."""
    return apply_tensorflow(b, "StridedSlice", [x, begin, b.Add(begin, end) if offset else end, strides], masks)


@rule("GATHER")
def gather(b: Builder, x: Value | Complex, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Any:
    if isinstance(x, Value) and b.dtype(x) == DataType.INT4:
        x = b.cast(x, DataType.INT8)
    return apply_tensorflow(b, "GatherV2", [x, indices, b.const(axis)], {"batch_dims": batch_dims})


def _unsorted_segments(name: str) -> Callable[..., Any]:
    def reduce(b: Builder, x: Value, ids: Value, count: Value) -> Any:
        below = b.Less(int64(b, ids), int64(b, count))
        b.require(below, f"segment ids below the number of segments{here(b)}")
        return apply_tensorflow(b, name, [x, ids, count])

    return reduce


for _name in ("Max", "Min", "Prod", "Sum"):
    rule(f"UNSORTED_SEGMENT_{_name.upper()}")(_unsorted_segments(f"UnsortedSegment{_name}"))
