"""Small helpers that create tensors, reorder their elements and check axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

# As the end of a Slice, this reaches the end of an axis of any size.
TO_THE_END = 2**63 - 1


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from the front. Refuses an axis that a tensor of this rank does not have."""
    if not -rank <= axis < rank:
        raise Refusal(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def filled(b: Builder, shape: Sequence[Int] | Value, fill: Any, dtype: DataType) -> Value:
    """A tensor whose elements all equal `fill`. For strings, 0 means the empty string."""
    fill = b.const(b"" if dtype == DataType.STRING and fill == 0 else fill, dtype)
    return b.Expand(fill, b.const(shape, DataType.INT64))


def arange(b: Builder, length: Int, dtype: DataType = DataType.INT64, *, trailing: int = 0) -> Value:
    """The numbers 0 to `length - 1`, with `trailing` more axes of size 1 after theirs."""
    numbers = b.assume_shape(b.Range(0, b.const(length), 1), [length])
    return along(b, b.cast(numbers, dtype), 0, trailing + 1)


def along(b: Builder, x: Value, axis: int, rank: int) -> Value:
    """Append axes of size 1, so that the first axis of `x` broadcasts against `axis` of a tensor of this rank."""
    added = list(range(b.rank(x), rank - axis % rank))
    return b.Unsqueeze(x, added) if added else x


def transposed(b: Builder, x: Value, order: Sequence[int]) -> Value:
    """A Transpose, or `x` itself if the order changes nothing."""
    return x if list(order) == list(range(b.rank(x))) else b.Transpose(x, perm=order)


def flipped(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """`x` with its elements in reverse order along these axes."""
    count = len(axes)
    return b.Slice(x, [-1] * count, [-TO_THE_END] * count, list(axes), [-1] * count) if axes else x
