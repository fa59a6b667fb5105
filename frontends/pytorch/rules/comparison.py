"""Comparing, and choosing between values."""

from __future__ import annotations

import math
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops import complex as complex_ops
from converter.ops.arithmetic import is_float
from converter.ops.complex import Complex
from converter.ops.promotion import Operand, float_type, promote
from converter.ops.tensors import filled

from . import complex_numbers
from .numeric import as_bool, by_parts, choose, countable, flat, is_bool, or_complex
from .reductions import all_, any_
from .table import rule


@rule("aten.eq", "prims.eq")
@or_complex(complex_numbers.equal)
def eq(b: Builder, x: Operand, other: Operand) -> Value:
    return b.Equal(*promote(b, x, other))


@rule("aten.ne", "aten.not_equal", "prims.ne")
def ne(b: Builder, x: Operand, other: Operand) -> Value:
    return b.Not(eq(b, x, other))


def _ordering(op_type: str, name: str, alias: str) -> None:
    @rule(f"aten.{name}", f"prims.{name}", f"aten.{alias}")
    def compare(b: Builder, x: Operand, other: Operand) -> Value:
        return b.node(op_type, [countable(b, operand) for operand in promote(b, x, other)])[0]


_ordering("Less", "lt", "less")
_ordering("LessOrEqual", "le", "less_equal")
_ordering("Greater", "gt", "greater")
_ordering("GreaterOrEqual", "ge", "greater_equal")


@rule("aten.isclose")
def isclose(
    b: Builder, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    same = eq(b, x, other)
    dtype = float_type(b, x, other)
    x, other = b.cast(x, dtype), b.cast(other, dtype)
    error = b.Abs(b.Sub(x, other))
    close = b.Or(
        same, b.And(arithmetic.is_finite(b, error), b.LessOrEqual(error, b.Add(b.Abs(b.Mul(other, rtol)), atol)))
    )
    return b.Or(close, b.And(b.IsNaN(x), b.IsNaN(other))) if equal_nan else close


@rule("aten.allclose")
def allclose(
    b: Builder, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    return all_(b, isclose(b, x, other, rtol, atol, equal_nan))


@rule("aten.isin")
def isin(b: Builder, x: Operand, candidates: Operand, assume_unique: bool = False, invert: bool = False) -> Value:
    elements, tests = promote(b, x, candidates)
    found = any_(b, b.Equal(b.Unsqueeze(elements, [-1]), flat(b, tests)), -1)
    return b.Not(found) if invert else found


def _never(b: Builder, x: Value) -> Value:
    return filled(b, b.shape(x), False, DataType.BOOL)


@rule("aten.isnan")
@or_complex(lambda b, x: b.Or(b.IsNaN(x.real), b.IsNaN(x.imag)))
def isnan(b: Builder, x: Value) -> Value:
    return b.IsNaN(x) if is_float(b, x) else _never(b, x)


@rule("aten.isinf")
@or_complex(lambda b, x: b.Equal(complex_ops.magnitude(b, x), math.inf))
def isinf(b: Builder, x: Value) -> Value:
    return b.Equal(b.Abs(x), math.inf) if is_float(b, x) else _never(b, x)


@rule("aten.isposinf")
def isposinf(b: Builder, x: Value) -> Value:
    return b.Equal(x, math.inf) if is_float(b, x) else _never(b, x)


@rule("aten.isneginf")
def isneginf(b: Builder, x: Value) -> Value:
    return b.Equal(x, -math.inf) if is_float(b, x) else _never(b, x)


@rule("aten.isfinite", "prims.isfinite")
@or_complex(lambda b, x: b.And(arithmetic.is_finite(b, x.real), arithmetic.is_finite(b, x.imag)))
def isfinite(b: Builder, x: Value) -> Value:
    return arithmetic.is_finite(b, x) if is_float(b, x) else b.Not(_never(b, x))


@rule("aten.signbit", "prims.signbit")
def signbit(b: Builder, x: Value) -> Value:
    return arithmetic.sign_bit(b, x) if is_float(b, x) else b.Less(countable(b, x), 0)


@rule("aten.where", "prims.where")
@or_complex(complex_numbers.where)
def where(b: Builder, condition: Value, x: Operand, other: Operand) -> Value:
    return b.Where(as_bool(b, condition), *promote(b, x, other))


@rule("aten.masked_fill")
def masked_fill(b: Builder, x: Value | Complex, mask: Value, value: Any) -> Value | Complex:
    if isinstance(x, Complex):
        return complex_numbers.where(b, as_bool(b, mask), value, x)
    return b.Where(as_bool(b, mask), b.const(value, b.dtype(x)), x)


@rule("aten.nan_to_num")
@by_parts
def nan_to_num(
    b: Builder, x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not is_float(b, x):
        return x
    largest = float(b.dtype(x).max)
    return choose(
        b,
        (b.IsNaN(x), nan or 0.0),
        (b.Equal(x, math.inf), largest if posinf is None else posinf),
        (b.Equal(x, -math.inf), -largest if neginf is None else neginf),
        otherwise=x,
    )


@rule("aten.heaviside")
def heaviside(b: Builder, x: Value, values: Value) -> Value:
    number = countable(b, x)
    return b.Where(b.Equal(number, 0), values, b.cast(b.Greater(number, 0), b.dtype(x)))


@rule("aten.maximum", "aten.max.other", "prims.maximum")
def maximum(b: Builder, x: Operand, other: Operand) -> Value:
    left, right = promote(b, x, other)
    return b.Or(left, right) if is_bool(b, left) else b.Max(left, right)


@rule("aten.minimum", "aten.min.other", "prims.minimum")
def minimum(b: Builder, x: Operand, other: Operand) -> Value:
    left, right = promote(b, x, other)
    return b.And(left, right) if is_bool(b, left) else b.Min(left, right)


def _without_nan(b: Builder, x: Value, other: Value) -> tuple[Value, Value]:
    x, other = promote(b, x, other)
    return (b.Where(b.IsNaN(x), other, x), b.Where(b.IsNaN(other), x, other)) if is_float(b, x) else (x, other)


@rule("aten.fmax", "prims.fmax")
def fmax(b: Builder, x: Value, other: Value) -> Value:
    return maximum(b, *_without_nan(b, x, other))


@rule("aten.fmin", "prims.fmin")
def fmin(b: Builder, x: Value, other: Value) -> Value:
    return minimum(b, *_without_nan(b, x, other))


@rule("aten.clamp", "aten.clip")
def clamp(b: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x, *bounds = promote(b, x, *(bound for bound in (min, max) if bound is not None))
    low, high = None if min is None else bounds[0], None if max is None else bounds[-1]
    # Use Clip only with both bounds: a missing one defaults to the largest finite number, and would clip infinity.
    if isinstance(min, int | float) and isinstance(max, int | float) and min <= max and not is_bool(b, x):
        return b.Clip(x, low, high)
    x = x if low is None else maximum(b, x, low)
    return x if high is None else minimum(b, x, high)


@rule("aten.clamp_min")
def clamp_min(b: Builder, x: Value, min: Operand) -> Value:
    return maximum(b, x, min)


@rule("aten.clamp_max")
def clamp_max(b: Builder, x: Value, max: Operand) -> Value:
    return minimum(b, x, max)
