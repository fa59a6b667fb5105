"""Activations and arithmetic that TensorFlow has no operator for, or defines in another way."""

from __future__ import annotations

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.indices import require_not_negative

from ...tensorflow.rules.elementwise import relu
from .table import rule

_RANGES = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_SMALLEST_NORM = 1e-6


def fused(b: Builder, x: Value, activation: str) -> Value:
    """The activation of an operator that is not recurrent. Its kernels can only clamp."""
    if activation in _RANGES:
        return b.Clip(x, *_RANGES[activation])
    if activation not in ("NONE", "RELU"):
        raise Refusal(f"it has the fused activation {activation}, which the interpreter does not apply")
    return relu(b, x) if activation == "RELU" else x


def activated(b: Builder, x: Value, activation: str) -> Value:
    """The activation of a recurrent operator."""
    if activation == "SIGN_BIT":
        return b.cast(b.Less(x, 0), b.dtype(x))
    return b.Tanh(x) if activation == "TANH" else fused(b, x, activation)


@rule("RELU_N1_TO_1")
def clip_to_unit(b: Builder, x: Value) -> Value:
    return b.Clip(x, -1, 1)


@rule("RELU_0_TO_1")
def clip_to_fraction(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 1)


@rule("HARD_SWISH")
def hard_swish(b: Builder, x: Value) -> Value:
    return b.HardSwish(x)


@rule("GELU")
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.Gelu(x, approximate="tanh" if approximate else None)


@rule("PRELU")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.PRelu(x, slope)


@rule("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float = 0.0) -> Value:
    return b.Softmax(x if beta == 1 else b.Mul(x, beta), axis=-1)


@rule("L2_NORMALIZATION")
def l2_normalization(b: Builder, x: Value) -> Value:
    return b.Div(x, b.Max(b.ReduceL2(x, [-1]), _SMALLEST_NORM))


@rule("POW")
def power(b: Builder, x: Value, exponent: Value) -> Value:
    if b.dtype(exponent).is_integer():
        require_not_negative(b, exponent, "the exponent of an integer is not negative")
    return b.Pow(x, exponent)
