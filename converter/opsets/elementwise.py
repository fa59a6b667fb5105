"""Activations, arithmetic and casts. Those that ONNX defines by a function body need no rule."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down, up


@down(29)("Log1p")
def log_of_one_plus(b: Builder, node: ir.Node, x: Value) -> Results:
    """For small x, computing 1 + x loses digits of x. One Newton step after the logarithm restores them."""
    total = b.Add(x, 1)
    lost = b.Div(b.Sub(x, b.Sub(total, 1)), total)
    return b.Add(b.Log(total), b.Where(b.Less(b.Abs(x), 0.5), lost, 0))


@down(29)("Expm1")
def exp_minus_one(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Mul(b.Add(b.Exp(x), 1), b.Tanh(b.Div(x, 2)))


@down(29)("HammingWindow")
def with_own_coefficients(b: Builder, node: ir.Node, size: Value) -> Results:
    """The older HammingWindow has different coefficients, so build this one from a Hann window."""
    alpha, beta = setting(node, "alpha"), setting(node, "beta")
    hann = b.HannWindow(size, periodic=setting(node, "periodic"))
    return b.cast(b.Add(b.Mul(hann, 2 * beta), alpha - beta), ir.DataType(setting(node, "output_datatype")))


@down(28)("Mod")
def floored_remainder(b: Builder, node: ir.Node, x: Value, y: Value) -> Results:
    if setting(node, "fmod") or not b.dtype(x).is_floating_point():
        return None
    rest = b.Mod(x, y, fmod=1)
    return b.Where(b.Less(b.Mul(b.Sign(rest), b.Sign(y)), 0), b.Add(rest, y), rest)


@down(24)("Swish")
def swish(b: Builder, node: ir.Node, x: Value) -> Results:
    alpha = setting(node, "alpha")
    return b.Mul(x, b.Sigmoid(x if alpha == 1 else b.Mul(x, b.const(alpha, b.dtype(x)))))


@down(20)("Gelu")
def gelu(b: Builder, node: ir.Node, x: Value) -> Results:
    half = b.Mul(x, b.const(0.5, b.dtype(x)))
    if setting(node, "approximate") == "tanh":
        cubic = b.Add(x, b.Mul(b.Pow(x, 3), 0.044715))
        return b.Mul(half, b.Add(b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi))), 1))
    return b.Mul(half, b.Add(b.Erf(b.Div(x, math.sqrt(2))), 1))


@down(15)("CastLike")
def cast_like(b: Builder, node: ir.Node, x: Value, like: Value) -> Results:
    return b.cast(x, b.dtype(like))


@down(14)("Relu")
def integer_relu(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Max(x, 0) if x.dtype is not None and x.dtype.is_integer() else None


@down(18)("BitwiseNot")
def bitwise_not(b: Builder, node: ir.Node, x: Value) -> Results:
    return b.Sub(~np.zeros((), b.dtype(x).numpy()), x)


@down(18)("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Builder, node: ir.Node, x: Value, y: Value) -> Results:
    """Unpack the bits along a new last axis, combine them as booleans, and pack them again."""
    dtype = b.dtype(x)
    places = np.arange(dtype.bitwidth, dtype=np.uint64)

    def bits(value: Value) -> Value:
        shifted = b.BitShift(b.Unsqueeze(b.cast(value, ir.DataType.UINT64), [-1]), places, direction="RIGHT")
        return b.cast(b.BitShift(shifted, np.array(63, np.uint64), direction="LEFT"), ir.DataType.BOOL)

    combined = b.node(node.op_type.removeprefix("Bitwise"), [bits(x), bits(y)])[0]
    # Unlike ReduceSum, MatMul is exact for all 64 bits.
    return b.cast(b.MatMul(b.cast(combined, ir.DataType.INT64), (np.uint64(1) << places).view(np.int64)), dtype)


@up(11)("Clip")
def with_bounds_as_inputs(b: Builder, node: ir.Node, x: Value) -> Results:
    bounds = {name: b.const(bound.value, b.dtype(x)) for name, bound in node.attributes.items()}
    return b.Clip(x, **bounds)
