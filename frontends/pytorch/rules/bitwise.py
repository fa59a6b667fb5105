"""Logic, bits and divisors."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import Operand, promote

from .numeric import as_bool, is_bool
from .table import rule


def _connective(name: str) -> None:
    op_type = name.capitalize()

    @rule(f"aten.logical_{name}")
    def logical(b: Builder, x: Value, other: Value) -> Value:
        return b.node(op_type, [as_bool(b, x), as_bool(b, other)])[0]

    @rule(f"aten.bitwise_{name}", f"aten.__{name}__", f"prims.bitwise_{name}")
    def bitwise(b: Builder, x: Operand, other: Operand) -> Value:
        left, right = promote(b, x, other)
        return b.node(op_type if is_bool(b, left) else f"Bitwise{op_type}", [left, right])[0]


for _name in ("and", "or", "xor"):
    _connective(_name)


@rule("aten.logical_not")
def logical_not(b: Builder, x: Value) -> Value:
    return b.Not(as_bool(b, x))


@rule("aten.bitwise_not", "prims.bitwise_not")
def bitwise_not(b: Builder, x: Value) -> Value:
    return b.Not(x) if is_bool(b, x) else b.Sub(-1, x)


# ONNX shifts only unsigned integers, so multiply or divide instead. A count out of range shifts all bits out.


def _shift_count(b: Builder, count: Value) -> Value:
    wide = b.cast(count, DataType.INT64)
    return b.Where(b.Or(b.Less(wide, 0), b.Greater(wide, 64)), 64, wide)


def _power_of_two(b: Builder, exponent: Value) -> Value:
    """`2 ** exponent` for exponents up to 64, wrapping around as int64 does."""
    return b.Gather(np.array([*(1 << bit for bit in range(63)), -(1 << 63), 0], np.int64), exponent)


@rule("aten.bitwise_left_shift", "aten.__lshift__", "prims.shift_left")
def left_shift(b: Builder, x: Operand, other: Operand) -> Value:
    value, count = promote(b, x, other)
    return b.Mul(value, b.cast(_power_of_two(b, _shift_count(b, count)), b.dtype(value)))


@rule("aten.bitwise_right_shift", "aten.__rshift__", "prims.shift_right_arithmetic")
def right_shift(b: Builder, x: Operand, other: Operand) -> Value:
    value, count = promote(b, x, other)
    wide, count = b.cast(value, DataType.INT64), _shift_count(b, count)
    if isinstance(other, int) and 0 <= other < 63:
        return b.cast(arithmetic.floor_divide(b, wide, _power_of_two(b, count)), b.dtype(value))
    half = b.Div(count, 2)  # in two steps, since int64 cannot hold 2 ** 63
    for bits in (half, b.Sub(count, half)):
        wide = arithmetic.floor_divide(b, wide, _power_of_two(b, bits))
    return b.cast(wide, b.dtype(value))


@rule("aten.gcd", "prims.gcd")
def gcd(b: Builder, x: Value, other: Value) -> Value:
    def euclid(_: Value, larger: Value, smaller: Value) -> list[Any]:
        done = b.Equal(smaller, 0)
        rest = b.Mod(larger, b.Where(done, 1, smaller))
        return [b.Greater(b.ReduceMax(rest, keepdims=0), 0), b.Where(done, larger, smaller), rest]

    x, other = promote(b, x, other)
    shape = b.shape(b.Add(x, other))
    pair = [b.Expand(b.Abs(b.cast(operand, DataType.INT64)), shape) for operand in (x, other)]
    return b.cast(b.assume_shape(b.loop(None, True, pair, euclid)[0], shape), b.dtype(x))


@rule("aten.lcm")
def lcm(b: Builder, x: Value, other: Value) -> Value:
    x, other = promote(b, x, other)
    divisor = gcd(b, x, other)
    return b.Abs(b.Mul(b.Div(x, b.Where(b.Equal(divisor, 0), 1, divisor)), other))
