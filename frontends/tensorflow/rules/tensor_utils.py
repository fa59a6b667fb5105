"""Helpers that TensorFlow's rules share, mostly for reading sizes and axes that arrive as tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.indices import require_not_negative
from converter.ops.tensors import checked_axis

from .matrix_tracking import fixed_elements

_LONGEST_VECTOR = 1 << 16


def int64(b: Builder, x: Value) -> Value:
    return b.cast(x, DataType.INT64)


def bounded(count: Int, what: str) -> int:
    """Check a count of things that a rule makes one by one, so that a damaged file cannot exhaust memory."""
    if not 0 <= int(count) <= _LONGEST_VECTOR:
        raise Refusal(f"it has {count} {what}, and only 0 to {_LONGEST_VECTOR} are supported")
    return int(count)


def sizes(b: Builder, x: Value) -> list[Int]:
    """The elements of a short integer tensor, to compute with: each is an `int` where it is known."""
    if x.const_value is not None:
        return list(constants(b, x, "sizes"))
    count = bounded(product(b.shape(x)), "sizes")
    flat = int64(b, x if b.rank(x) == 1 else b.Reshape(x, [count]))
    known = fixed_elements(x) if b.rank(x) > 1 else [None] * count
    return [b.size(b.Gather(flat, [at], axis=0)) if size is None else size for at, size in enumerate(known)]


def constants(b: Builder, x: Value, what: str) -> list[int]:
    bounded(product(b.shape(x)), f"values of '{what}'")
    return [int(number) for number in b.array(x, what).flat]


def constant(b: Builder, x: Value, what: str) -> int:
    (number,) = constants(b, x, what)
    return number


def require_size(b: Builder, found: Int, wanted: Int, text: str) -> None:
    """Make the model stop unless two sizes are equal. Adds nothing if they are proven to be."""
    if found != wanted:
        b.require(b.Equal(b.const([found]), b.const([wanted])), text)


def require_at_most(b: Builder, size: Int, most: Int, text: str) -> None:
    if size != most:
        require_not_negative(b, b.const([most - size]), text)


def here(b: Builder) -> str:
    """The source's node that is being lowered, for the wording of a check."""
    return f" at '{b.origins[0].name}'" if b.origins else ""


def axis_of(b: Builder, x: Value, axis: Value | int) -> int:
    """The axis counted from the front."""
    return checked_axis(axis if isinstance(axis, int) else constant(b, axis, "axis"), b.rank(x))


def product(dims: Iterable[Int]) -> Int:
    return math.prod(dims)


def reshape(b: Builder, x: Value, dims: Sequence[Int]) -> Value:
    """A Reshape in which a size of 0 means 0, as in TensorFlow, and not "copy the input's size"."""
    positive = all(isinstance(size, int) and size != 0 for size in dims)
    return b.Reshape(x, b.const(list(dims), DataType.INT64), allowzero=None if positive else 1)


def merge_leading(b: Builder, x: Value, count: int) -> Value:
    """Merge the first `count` axes into one."""
    dims = b.shape(x)
    return x if count == 1 else reshape(b, x, [product(dims[:count]), *dims[count:]])


def trailing(b: Builder, x: Value, count: int) -> Value:
    """Append `count` axes of size 1, so that `x` broadcasts against another tensor's leading axes."""
    return b.Unsqueeze(x, list(range(-count, 0))) if count else x


def within(b: Builder, x: Value, low: Any, high: Any) -> Value:
    """Whether `low <= x <= high`."""
    return b.And(b.GreaterOrEqual(x, low), b.LessOrEqual(x, high))


def unstack(b: Builder, x: Value, axis: int = -1) -> list[Value]:
    return [b.Gather(x, index, axis=axis) for index in range(bounded(b.dim(x, axis), "results"))]


def stack(b: Builder, parts: Sequence[Value], axis: int = -1) -> Value:
    parts = [b.Unsqueeze(part, [axis]) for part in parts]
    return parts[0] if len(parts) == 1 else b.Concat(*parts, axis=axis)
