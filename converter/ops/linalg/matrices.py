"""What the factorisations share. A row, a column or a single number of a matrix keeps both of its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import move_axis
from converter.ops.tensors import arange, filled


def wide(b: Builder, x: Value) -> Value:
    return b.cast(x, DataType.DOUBLE)


def transpose(b: Builder, x: Value) -> Value:
    return move_axis(b, x, -1, -2)


def identity(b: Builder, rows: Int, columns: Int, dtype: DataType = DataType.DOUBLE) -> Value:
    return b.cast(b.Equal(arange(b, rows, trailing=1), arange(b, columns)), dtype)


def mirrored(b: Builder, x: Value, *, upper: bool) -> Value:
    """The symmetric matrix that has this triangle of `x`."""
    return b.Where(b.Less(*positions(b, x)), *([x, transpose(b, x)] if upper else [transpose(b, x), x]))


def positions(b: Builder, x: Value) -> tuple[Value, Value]:
    """The row and the column of each element, ready to broadcast with `x`."""
    return arange(b, b.dim(x, -2), trailing=1), arange(b, b.dim(x, -1))


def shorter_side(b: Builder, x: Value) -> Int:
    rows, columns = b.shape(x)[-2:]
    return rows if rows == columns else b.min(rows, columns)


def row(b: Builder, x: Value, number: Value) -> Value:
    return b.Gather(x, b.Unsqueeze(number, [0]), axis=b.rank(x) - 2)


def column(b: Builder, x: Value, number: Value) -> Value:
    return b.Gather(x, b.Unsqueeze(number, [0]), axis=b.rank(x) - 1)


def leading(b: Builder, x: Value, axis: int, count: Int) -> Value:
    """The first rows or columns. There must be that many."""
    shape = b.shape(x)
    if shape[axis] == count:
        return x
    shape[axis] = count
    return b.assume_shape(b.Slice(x, [0], [count], [axis]), shape)


def diagonal(b: Builder, x: Value) -> Value:
    """As a row."""
    return b.ReduceSum(b.Where(b.Equal(*positions(b, x)), x, 0), [b.rank(x) - 2])


def for_each_matrix(b: Builder, x: Value, fill: float, dtype: DataType = DataType.DOUBLE) -> Value:
    return filled(b, [*b.shape(x)[:-2], 1, 1], fill, dtype)


def as_numbers(b: Builder, x: Value, dtype: DataType) -> Value:
    """Drop the two axes of size 1."""
    return b.cast(b.Squeeze(x, [-2, -1]), dtype)


def broadcast_batch(b: Builder, x: Value, other: Value) -> Value:
    """`x` with the batch axes of `other` too."""
    return x if b.dims(x)[:-2] == b.dims(other)[:-2] else b.Expand(x, [*b.shape(other)[:-2], 1, 1])


def first_failure(b: Builder, status: Value, fails: Value, step: Value) -> Value:
    return b.Where(b.And(fails, b.Equal(status, 0)), b.Add(step, 1), status)


def repeat(b: Builder, count: Any, initial: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """A Loop whose values keep their shapes. `step(number, *values)` returns the next values."""

    def shaped(values: Sequence[Value]) -> list[Value]:
        return [b.assume_shape(x, b.dims(first)) for x, first in zip(values, initial, strict=True)]

    return shaped(b.loop(count, None, initial, lambda *arguments: [True, *shaped(step(*arguments))]))
