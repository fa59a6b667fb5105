"""Elementwise operations of `keras.ops`, and TensorFlow's functions as Keras 2 records them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops import arithmetic
from converter.ops.layout import move_axis

from ..model import element_type
from ..table import rule
from .operands import alike, floats, truth

Formula = Callable[..., Value]
Coercion = Callable[..., list[Value]]


def _truths(b: Builder, *operands: Any) -> list[Value]:
    return [truth(b, x) for x in operands]


def _whole(operator: str) -> Formula:
    return lambda b, x: b.node(operator, [x])[0] if arithmetic.is_float(b, x) else x


def _divide_no_nan(b: Builder, x: Value, y: Value) -> Value:
    return b.Where(b.Equal(y, 0), 0, b.Div(x, y))


def _squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return b.Mul(b.Sub(x, y), b.Sub(x, y))


# Each key lists the rule's names, separated by spaces. Each value is an ONNX operator or a formula.
_OF_ONE_FLOAT: dict[str, str | Formula] = {
    "ops.Exp tf.math.exp activations.exponential": "Exp",
    "ops.Fabs": "Abs",
    "ops.Log tf.math.log": "Log",
    "ops.Sqrt tf.math.sqrt": "Sqrt",
    "ops.Reciprocal tf.math.reciprocal": "Reciprocal",
    "ops.Erf tf.math.erf": "Erf",
    "ops.Sin tf.math.sin": "Sin",
    "ops.Cos tf.math.cos": "Cos",
    "ops.Tan tf.math.tan": "Tan",
    "ops.Sinh tf.math.sinh": "Sinh",
    "ops.Cosh tf.math.cosh": "Cosh",
    "ops.Tanh tf.math.tanh activations.tanh": "Tanh",
    "ops.Arcsin tf.math.asin": "Asin",
    "ops.Arccos tf.math.acos": "Acos",
    "ops.Arctan tf.math.atan": "Atan",
    "ops.Arcsinh tf.math.asinh": "Asinh",
    "ops.Arccosh tf.math.acosh": "Acosh",
    "ops.Arctanh tf.math.atanh": "Atanh",
    "ops.Isnan tf.math.is_nan": "IsNaN",
    "ops.Isinf tf.math.is_inf": "IsInf",
    "ops.Sigmoid tf.math.sigmoid activations.sigmoid": "Sigmoid",
    "ops.Softplus tf.math.softplus activations.softplus": "Softplus",
    "ops.Softsign tf.nn.softsign activations.softsign": "Softsign",
    "ops.Selu tf.nn.selu activations.selu": "Selu",
    "ops.Mish activations.mish": "Mish",
    "ops.HardSilu activations.hard_silu activations.hard_swish": "HardSwish",
    "ops.Isfinite tf.math.is_finite": arithmetic.is_finite,
    "ops.Log1p tf.math.log1p": arithmetic.log1p,
    "ops.Expm1 tf.math.expm1": arithmetic.expm1,
    "ops.Erfc tf.math.erfc": arithmetic.erfc,
    "ops.Signbit": arithmetic.sign_bit,
    "ops.Rsqrt tf.math.rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "ops.Exp2": lambda b, x: b.Pow(b.const(2, b.dtype(x)), x),
    "ops.Log2": lambda b, x: b.Div(b.Log(x), math.log(2)),
    "ops.Log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    "ops.Deg2rad": lambda b, x: b.Mul(x, math.pi / 180),
    "ops.Rad2deg": lambda b, x: b.Mul(x, 180 / math.pi),
    "ops.Cbrt": lambda b, x: b.Mul(b.Sign(x), b.Pow(b.Abs(x), 1 / 3)),
    "ops.Floor tf.math.floor": "Floor",
    "ops.Ceil tf.math.ceil": "Ceil",
}
_OF_ONE_NUMBER: dict[str, str | Formula] = {
    "ops.Absolute ops.Abs tf.math.abs": "Abs",
    "ops.Negative tf.math.negative": "Neg",
    "ops.Sign tf.math.sign": "Sign",
    "ops.Square tf.math.square": lambda b, x: b.Mul(x, x),
    "ops.Trunc": arithmetic.truncate,
    "tf.math.round tf.math.rint": _whole("Round"),
}
_OF_TWO_NUMBERS: dict[str, str | Formula] = {
    "ops.Add tf.math.add tf.__operators__.add": "Add",
    "ops.Subtract tf.math.subtract": "Sub",
    "ops.Multiply tf.math.multiply": "Mul",
    "ops.Power tf.math.pow": "Pow",
    "ops.Maximum tf.math.maximum": "Max",
    "ops.Minimum tf.math.minimum": "Min",
    "ops.Equal tf.math.equal tf.__operators__.eq": "Equal",
    "ops.Less tf.math.less": "Less",
    "ops.LessEqual tf.math.less_equal": "LessOrEqual",
    "ops.Greater tf.math.greater": "Greater",
    "ops.GreaterEqual tf.math.greater_equal": "GreaterOrEqual",
    "ops.BitwiseAnd tf.bitwise.bitwise_and": "BitwiseAnd",
    "ops.BitwiseOr tf.bitwise.bitwise_or": "BitwiseOr",
    "ops.BitwiseXor tf.bitwise.bitwise_xor": "BitwiseXor",
    "ops.NotEqual tf.math.not_equal tf.__operators__.ne": lambda b, x, y: b.Not(b.Equal(x, y)),
    "ops.FloorDivide tf.math.floordiv tf.v1.floor_div": arithmetic.floor_divide,
    "ops.Mod tf.math.floormod": arithmetic.remainder,
    "ops.Fmod": arithmetic.fmod,
    "tf.math.squared_difference": _squared_difference,
}
_OF_TWO_FLOATS: dict[str, str | Formula] = {
    "ops.Divide ops.TrueDivide tf.realdiv": "Div",
    "ops.DivideNoNan tf.math.divide_no_nan": _divide_no_nan,
    "ops.Arctan2 tf.math.atan2": arithmetic.atan2,
    "ops.Hypot": arithmetic.hypot,
    "ops.Logaddexp": arithmetic.log_add_exp,
    "ops.Copysign": arithmetic.copy_sign,
}
_OF_TWO_TRUTHS: dict[str, str | Formula] = {
    "ops.LogicalAnd tf.math.logical_and": "And",
    "ops.LogicalOr tf.math.logical_or": "Or",
    "ops.LogicalXor tf.math.logical_xor": "Xor",
}


def _apply(b: Builder, formula: str | Formula, operands: Sequence[Value]) -> Value:
    return b.node(formula, operands)[0] if isinstance(formula, str) else formula(b, *operands)


def _unary(coerce: Coercion, formula: str | Formula) -> Formula:
    return lambda b, x: _apply(b, formula, coerce(b, x))


def _binary(coerce: Coercion, formula: str | Formula) -> Formula:
    def binary(b: Builder, x: Any, y: Any = None, other: Any = None) -> Value:  # `==` calls its second operand `other`
        if y is None and other is None:
            raise Refusal(
                "its second operand is not in the model: Keras 2 does not save that of == and !=",
                "use tf.equal or tf.not_equal and save the model again, or export a SavedModel",
            )
        return _apply(b, formula, coerce(b, x, other if y is None else y))

    return binary


for _make, _coerce, _formulas in (
    (_unary, floats, _OF_ONE_FLOAT),
    (_unary, alike, _OF_ONE_NUMBER),
    (_binary, alike, _OF_TWO_NUMBERS),
    (_binary, floats, _OF_TWO_FLOATS),
    (_binary, _truths, _OF_TWO_TRUTHS),
):
    for _names, _formula in _formulas.items():
        rule(*_names.split())(_make(_coerce, _formula))


@rule("ops.LogicalNot", "tf.math.logical_not")
def logical_not(b: Builder, x: Value) -> Value:
    return b.Not(truth(b, x))


@rule("tf.math.truediv", "tf.math.divide")
def true_divide(b: Builder, x: Any, y: Any) -> Value:
    x, y = alike(b, x, y)
    dtype = b.dtype(x)
    if not dtype.is_floating_point():
        dtype = DataType.DOUBLE if dtype.bitwidth > 16 else DataType.FLOAT
    return b.Div(b.cast(x, dtype), b.cast(y, dtype))


@rule("ops.Round")
def round_to(b: Builder, x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return _whole("Round")(b, x)
    return b.cast(b.Div(b.Round(b.Mul(*floats(b, x, 10.0**decimals))), 10.0**decimals), b.dtype(x))


@rule("ops.Clip")
def clip(b: Builder, x: Value, x_min: Any, x_max: Any) -> Value:
    x, low, high = alike(b, x, x_min, x_max)
    return b.Clip(x, low, high) if b.rank(low) == b.rank(high) == 0 else b.Max(b.Min(x, high), low)


@rule("tf.clip_by_value")
def clip_by_value(b: Builder, x: Value, clip_value_min: Any, clip_value_max: Any) -> Value:
    return clip(b, x, clip_value_min, clip_value_max)


@rule("ops.Where")
def where(b: Builder, condition: Any, x1: Any = None, x2: Any = None) -> Value:
    if x1 is None or x2 is None:
        raise Refusal("with one argument it is not supported", "export a SavedModel and convert that")
    return b.Where(truth(b, condition), *alike(b, x1, x2))


@rule("tf.where")
def where_of_tensorflow(b: Builder, condition: Any, x: Any = None, y: Any = None) -> Value:
    return b.Transpose(b.NonZero(condition), perm=[1, 0]) if x is None and y is None else where(b, condition, x, y)


@rule("ops.NanToNum")
def nan_to_num(
    b: Builder, x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not arithmetic.is_float(b, x):
        return x
    largest = float(np.finfo(b.dtype(x).numpy()).max)
    y = b.Where(b.Equal(x, math.inf), largest if posinf is None else posinf, b.Where(b.IsNaN(x), nan, x))
    return b.Where(b.Equal(x, -math.inf), -largest if neginf is None else neginf, y)


@rule("ops.Cast", "ops.ConvertToTensor", "ops.Array", "tf.cast", "tf.convert_to_tensor")
def cast(
    b: Builder, x: Any, dtype: str | None = None, dtype_hint: None = None, sparse: None = None, ragged: None = None
) -> Value:
    return b.const(x, element_type(dtype) if dtype else None)


@rule("tf.math.add_n")
def add_all(b: Builder, terms: Sequence[Value]) -> Value:
    return functools.reduce(b.Add, alike(b, *terms))


@rule("tf.nn.bias_add")
def bias_add(b: Builder, x: Value, bias: Any, data_format: str | None = None) -> Value:
    axis = 1 if data_format and data_format.startswith("NC") else -1
    return move_axis(b, b.Add(*alike(b, move_axis(b, x, axis, -1), bias)), -1, axis)
