"""Arithmetic and activations, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops import arithmetic
from converter.ops.arithmetic import is_float

from ..files.protobuf import Shape
from .table import rule
from .windows import Layout


def same_as(op_type: str) -> Callable[..., Value]:
    return lambda b, *inputs: b.node(op_type, inputs)[0]


for _name in (
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Div", "Elu", "Erf", "Exp",
    "Floor", "Log", "Mul", "Neg", "Pow", "Reciprocal", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus",
    "Softsign", "Sqrt", "Sub", "Tan", "Tanh",
):  # fmt: skip
    rule(_name)(same_as(_name))
rule("Inv")(same_as("Reciprocal"))
rule("RealDiv")(same_as("Div"))
rule("Maximum")(same_as("Max"))
rule("Minimum")(same_as("Min"))
rule("Atan2")(arithmetic.atan2)
rule("Erfc")(arithmetic.erfc)
rule("Expm1")(arithmetic.expm1)
rule("Log1p")(arithmetic.log1p)
rule("FloorMod")(arithmetic.remainder)
rule("Mod", "TruncateMod")(arithmetic.fmod)
rule("TruncateDiv")(arithmetic.truncate_divide)


@rule("Add", "AddV2")
def add(b: Builder, x: Value, y: Value) -> Value:
    return b.StringConcat(x, y) if b.dtype(x) == DataType.STRING else b.Add(x, y)


@rule("AddN", "AccumulateNV2")
def add_all(b: Builder, *terms: Value, shape: Shape = None) -> Value:
    return functools.reduce(b.Add, terms)


@rule("FloorDiv")
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    return b.Floor(b.Div(x, y)) if is_float(b, x) else arithmetic.floor_divide(b, x, y)


@rule("Round", "Rint")
def round_(b: Builder, x: Value) -> Value:
    return b.Round(x) if is_float(b, x) else x


@rule("Rsqrt")
def reciprocal_root(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Sqrt(x))


@rule("Square")
def square(b: Builder, x: Value) -> Value:
    return b.Mul(x, x)


@rule("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return square(b, b.Sub(x, y))


def _zero_with(b: Builder, zero: Value, result: Value) -> Value:
    return b.Where(b.Equal(zero, 0), 0, result)


rule("DivNoNan")(lambda b, x, y: _zero_with(b, y, b.Div(x, y)))
rule("MulNoNan")(lambda b, x, y: _zero_with(b, y, b.Mul(x, y)))
rule("Xdivy")(lambda b, x, y: _zero_with(b, x, b.Div(x, y)))
rule("Xlogy")(lambda b, x, y: _zero_with(b, x, b.Mul(x, b.Log(y))))
rule("Xlog1py")(lambda b, x, y: _zero_with(b, x, b.Mul(x, arithmetic.log1p(b, y))))


@rule("ClipByValue")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.Max(b.Min(x, high), low)


@rule("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.Relu(x) if b.dtype(x).is_signed() else x


@rule("Relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@rule("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.2) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


# Gradients, for graphs whose results include a backward pass.

rule("ReluGrad")(lambda b, dy, x: b.Where(b.Greater(x, 0), dy, 0))
rule("Relu6Grad")(lambda b, dy, x: b.Where(b.And(b.Greater(x, 0), b.Less(x, 6)), dy, 0))
rule("SigmoidGrad")(lambda b, y, dy: b.Mul(b.Mul(dy, y), b.Sub(1, y)))
rule("TanhGrad")(lambda b, y, dy: b.Mul(dy, b.Sub(1, b.Mul(y, y))))


@rule("BiasAddGrad")
def bias_gradient(b: Builder, dy: Value, *, data_format: str = "NHWC") -> Value:
    channels = Layout(data_format).channel_axis % b.rank(dy)
    return b.ReduceSum(dy, [axis for axis in range(b.rank(dy)) if axis != channels], keepdims=0)
