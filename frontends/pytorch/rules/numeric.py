"""Helpers and decorators that the rule files share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.nodes import is_op
from converter.ir.sizes import Int
from converter.ops.complex import Complex
from converter.ops.promotion import float_type, working_type
from converter.ops.tensors import TO_THE_END, along, arange, checked_axis

Axes = int | Sequence[int] | None
Formula = Callable[..., Value]


def in_floats(operands: int = 1, *, precise: bool = False) -> Callable[[Formula], Formula]:
    """Decorator: cast the rule's first `operands` to one float type, at least float32, or float64 if `precise`.

    The result is cast to the type that PyTorch would return.
    """

    def decorate(formula: Formula) -> Formula:
        @functools.wraps(formula)
        def promoted(b: Builder, *arguments: Any, **settings: Any) -> Value:
            dtype = float_type(b, *arguments[:operands])
            widened = [b.const(x, DataType.DOUBLE if precise else working_type(dtype)) for x in arguments[:operands]]
            return b.cast(formula(b, *widened, *arguments[operands:], **settings), dtype)

        return promoted

    return decorate


def or_complex(alternative: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: call `alternative` in place of the rule if an operand is complex."""

    def decorate(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def either(b: Builder, *arguments: Any, **settings: Any) -> Any:
            chosen = alternative if any(isinstance(x, Complex | complex) for x in arguments) else real
            return chosen(b, *arguments, **settings)

        return either

    return decorate


def by_parts(linear: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator for a rule that is linear in its first operand: apply it to each part of a complex tensor."""

    def both(b: Builder, x: Complex, *arguments: Any, **settings: Any) -> Complex:
        return Complex(linear(b, x.real, *arguments, **settings), linear(b, x.imag, *arguments, **settings))

    return or_complex(both)(linear)


def is_bool(b: Builder, x: Value) -> bool:
    return b.dtype(x) == DataType.BOOL


def as_bool(b: Builder, x: Value) -> Value:
    return b.cast(x, DataType.BOOL)


def countable(b: Builder, x: Value) -> Value:
    """Cast booleans and int16 to int32, for the operators that accept neither."""
    return b.cast(x, DataType.INT32) if b.dtype(x) in (DataType.BOOL, DataType.INT16) else x


def scaled(b: Builder, x: Value, factor: Any) -> Value:
    return x if factor == 1 else b.Mul(x, b.const(factor, b.dtype(x)))


def choose(b: Builder, *cases: tuple[Value, Value | float], otherwise: Value) -> Value:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = b.Where(condition, value, otherwise)
    return otherwise


def flat(b: Builder, x: Value) -> Value:
    return x if b.rank(x) == 1 else b.Reshape(x, [-1])


def positions(b: Builder, x: Value, axis: int) -> Value:
    """Each element's index along an axis, ready to broadcast with `x`."""
    return along(b, arange(b, b.dim(x, axis)), axis, b.rank(x))


def part(b: Builder, x: Value, axis: int, start: Int, end: Int = TO_THE_END) -> Value:
    return b.Slice(x, [start], [end], [axis])


def axes_of(b: Builder, x: Value, dim: Axes) -> list[int]:
    """The axes counted from the front. In ATen an empty list means all axes, and a 0-d tensor accepts axis 0."""
    rank = b.rank(x)
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    return [checked_axis(axis, rank) for axis in listed] if rank else []


def reduce(b: Builder, op_type: str, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    axes = axes_of(b, x, dim)
    if not axes:
        return x
    (y,) = b.node(op_type, [x], {"axes": axes, "keepdims": keepdim})
    # onnxruntime's mean of no elements is 0, not NaN. Only sizes that depend on the data are checked for this.
    sizes = [b.dims(x)[axis] for axis in axes]
    if op_type == "ReduceMean" and any(size == 0 or symbols.UNKNOWN.search(str(size)) for size in sizes):
        return b.Where(b.Equal(b.const(count(b, x, axes)), 0), math.nan, y)
    return y


def count(b: Builder, x: Value, dim: Axes = None) -> Int:
    """How many input elements a reduction combines into each result."""
    return math.prod(b.dim(x, axis) for axis in axes_of(b, x, dim))


def extreme(dtype: DataType, *, highest: bool) -> float:
    if dtype.is_floating_point():
        return math.inf if highest else -math.inf
    return int(dtype.max if highest else dtype.min)


def per_axis(setting: Any, rank: int) -> list[Any]:
    """A window's setting for each spatial axis. ATen allows one number for all axes."""
    listed = list(setting) if isinstance(setting, Sequence) else [setting]
    return listed * rank if len(listed) == 1 else listed


def type_before_cast(b: Builder, x: Value) -> DataType:
    """The type of `x` before a Cast, if it comes from one. It shows, for example, that `x` holds only 0 and 1."""
    producer = x.producer()
    source = producer.inputs[0] if is_op(producer, "Cast") else None
    return b.dtype(x if source is None else source)
