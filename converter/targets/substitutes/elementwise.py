"""Substitutes for arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ops import arithmetic
from converter.opsets.tables import Results, rebuilt
from converter.passes.matching import numbers_of
from converter.targets.substitutes.table import substitute

_FLOAT = ir.DataType.FLOAT


@substitute("Sum", "Mean")
def _sum(b: Builder, node: ir.Node, *terms: Value) -> Value:
    total = functools.reduce(b.Add, terms)
    return total if node.op_type == "Sum" else b.Div(total, len(terms))


@substitute("Max", "Min")
def _extreme(b: Builder, node: ir.Node, *inputs: Value) -> Value:
    largest = node.op_type == "Max"

    def pick(x: Value, y: Value) -> Value:
        if not arithmetic.is_float(b, x):
            return b.Where((b.Greater if largest else b.Less)(x, y), x, y)
        for other, bound in ((x, y), (y, x)):
            if (known := numbers_of(bound)) is not None and known.ndim == 0 and not math.isnan(known):
                return b.Clip(other, *((bound, math.inf) if largest else (-math.inf, bound)))
        high, low = (x, y) if largest else (y, x)
        # Neither comparison holds for a NaN, and the sum passes it on.
        return b.Where(b.GreaterOrEqual(x, y), high, b.Where(b.Less(x, y), low, b.Add(x, y)))

    return functools.reduce(pick, inputs)


@substitute("And", "Or", "Xor")
def _logic(b: Builder, node: ir.Node, x: Value, y: Value) -> Value:
    x, y = b.cast(x, _FLOAT), b.cast(y, _FLOAT)
    if node.op_type == "Xor":
        return b.Not(b.Equal(x, y))
    return b.Greater(b.Add(x, y), 1.5 if node.op_type == "And" else 0.5)


@substitute("IsNaN")
def is_nan(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.Not(b.Equal(x, x))


@substitute("IsInf")
def is_infinite(b: Builder, node: ir.Node, x: Value) -> Results:
    above, below = setting(node, "detect_positive"), setting(node, "detect_negative")
    return b.Equal(b.Abs(x) if above and below else x, math.inf if above else -math.inf) if above or below else None


@substitute("Sign")
def _sign(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Where(b.Greater(x, 0), 1, b.Where(b.Less(x, 0), -1, x)) if b.dtype(x).is_signed() else None


@substitute("Neg")
def _negative(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.Mul(x, -1)


@substitute("Abs")
def _absolute(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.Max(x, b.Neg(x)) if b.dtype(x).is_signed() else x


@substitute("Floor")
def _floor(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.Neg(b.Ceil(b.Neg(x)))


@substitute("Round")
def round_to_even(b: Builder, node: ir.Node, x: Value) -> Value:
    below = b.Floor(x)
    rest, odd = b.Sub(x, below), b.Sub(below, b.Mul(b.Floor(b.Mul(below, 0.5)), 2))
    return b.Add(below, b.Where(b.Equal(rest, 0.5), odd, b.cast(b.Greater(rest, 0.5), b.dtype(x))))


@substitute("PRelu")
def _parametric_relu(b: Builder, node: ir.Node, x: Value, slope: Value) -> Value:
    return b.Where(b.Less(x, 0), b.Mul(x, slope), x)


@substitute("Softplus")
def softplus(b: Builder, node: ir.Node, x: Value) -> Value:
    """A form that neither overflows for large inputs nor rounds to 0 for very negative ones."""
    return b.Add(b.Relu(x), arithmetic.log1p(b, b.Exp(b.Neg(b.Abs(x)))))


def tanh_near_zero(b: Builder, node: ir.Node, x: Value) -> Value:
    """For a kernel that subtracts two exponentials, and so keeps no digits of a tiny result."""
    plain = b.Sub(b.Mul(b.Sigmoid(b.Add(x, x)), 2), 1)
    return b.Where(b.Less(b.Abs(x), 0.05), arithmetic.polynomial(b, x, [0, 1, 0, -1 / 3]), plain)


def wrapping_around(b: Builder, node: ir.Node, *inputs: Value) -> Value:
    """For a kernel that saturates where a short integer must wrap around."""
    dtype = b.dtype(node.outputs[0])
    (wide,) = rebuilt(b, node, [b.cast(x, ir.DataType.INT32) for x in inputs])
    lowest = int(dtype.min)
    rest = b.BitwiseAnd(b.Sub(wide, lowest) if lowest else wide, (1 << dtype.bitwidth) - 1)
    return b.cast(b.Add(rest, lowest) if lowest else rest, dtype)
