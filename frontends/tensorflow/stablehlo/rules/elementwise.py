"""Arithmetic, comparisons and conversions, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import array_of, weight_of
from converter.ops import arithmetic
from converter.ops import complex as complex_ops
from converter.ops.arithmetic import is_float, sign_bit
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.ops.tensors import filled

from ...rules import rule as tensorflow_rule
from ...rules.bits import cast
from ...rules.elementwise import reciprocal_root, same_as, square
from ..program import Body, Type
from .broadcasting import broadcasting
from .table import COMPLEX_RULES, rule

_SAME = {
    "abs": "Abs", "ceil": "Ceil", "cosine": "Cos", "exponential": "Exp", "floor": "Floor", "log": "Log",
    "logistic": "Sigmoid", "round_nearest_even": "Round", "select": "Where", "sign": "Sign", "sine": "Sin",
    "sqrt": "Sqrt", "subtract": "Sub", "tan": "Tan", "tanh": "Tanh",
}  # fmt: skip
_FORMULAS: dict[str, Callable[..., Value]] = {
    "atan2": arithmetic.atan2,
    "exponential_minus_one": arithmetic.expm1,
    "is_finite": arithmetic.is_finite,
    "log_plus_one": arithmetic.log1p,
    "round_nearest_afz": arithmetic.round_away_from_zero,
    "rsqrt": reciprocal_root,
    "chlo.erfc": arithmetic.erfc,
    "chlo.square": square,
}
# JAX writes these as custom calls or, in newer versions, as composites.
_EXTENDED = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan")
_COMPARISONS = {"EQ": "Equal", "LT": "Less", "LE": "LessOrEqual", "GT": "Greater", "GE": "GreaterOrEqual"}
_NARROWER_FLOATS = {(5, 10): DataType.FLOAT16, (8, 7): DataType.BFLOAT16, (8, 23): DataType.FLOAT}


def elementwise(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        rule(*kinds)(broadcasting(function))
        return function

    return register


for _kind, _op_type in _SAME.items():
    elementwise(_kind)(same_as(_op_type))
for _op_type in _EXTENDED:
    elementwise(f"mhlo.{_op_type.lower()}", f"chlo.{_op_type.lower()}")(same_as(_op_type))
for _kind, _formula in _FORMULAS.items():
    elementwise(_kind)(_formula)


def _on_numbers_or_truths(kind: str, on_numbers: str, on_truths: str) -> None:
    elementwise(kind)(lambda b, *xs: b.node(on_truths if b.dtype(xs[0]) == DataType.BOOL else on_numbers, xs)[0])


_on_numbers_or_truths("add", "Add", "Or")
_on_numbers_or_truths("multiply", "Mul", "And")
_on_numbers_or_truths("minimum", "Min", "And")
_on_numbers_or_truths("and", "BitwiseAnd", "And")
_on_numbers_or_truths("or", "BitwiseOr", "Or")
_on_numbers_or_truths("xor", "BitwiseXor", "Xor")
_on_numbers_or_truths("not", "BitwiseNot", "Not")


def is_scalar(x: Value, number: float) -> bool:
    weight = weight_of(x)
    return weight is not None and not weight.dims and bool(weight.numpy() == number)


@elementwise("maximum")
def maximum(b: Builder, x: Value, y: Value) -> Value:
    if b.dtype(x) == DataType.BOOL:
        return b.Or(x, y)
    if is_float(b, x) and (is_scalar(x, 0) or is_scalar(y, 0)):
        return b.Relu(y if is_scalar(x, 0) else x)
    return b.Max(x, y)


@elementwise("negate")
def negate(b: Builder, x: Value) -> Value:
    return b.Neg(x) if b.dtype(x).is_signed() else b.Sub(0, x)


@elementwise("clamp")
def clamp(b: Builder, low: Value, x: Value, high: Value) -> Value:
    return b.Min(b.Max(x, low), high)


@elementwise("cbrt")
def cube_root(b: Builder, x: Value) -> Value:
    return b.Mul(b.Sign(x), b.Pow(b.Abs(x), b.const(1 / 3, b.dtype(x))))


@elementwise("power")
def power(b: Builder, x: Value, exponent: Value) -> Value:
    return b.Pow(x, exponent)


def _may_be_zero(b: Builder, divisor: Value) -> bool:
    known = None if is_float(b, divisor) else array_of(divisor)
    return not is_float(b, divisor) and (known is None or not known.all())


@elementwise("divide")
def divide(b: Builder, x: Value, y: Value) -> Value:
    """An integer divided by zero has all its bits set, where onnxruntime would stop."""
    if not _may_be_zero(b, y):
        return b.Div(x, y)
    zero = b.Equal(y, 0)
    return b.Where(zero, b.const(np.int64(-1), b.dtype(x)), b.Div(x, b.Where(zero, 1, y)))


@elementwise("remainder")
def remainder(b: Builder, x: Value, y: Value) -> Value:
    if not _may_be_zero(b, y):
        return arithmetic.fmod(b, x, y)
    zero = b.Equal(y, 0)
    return b.Where(zero, x, arithmetic.fmod(b, x, b.Where(zero, 1, y)))


def _totally_less(b: Builder, x: Value, y: Value) -> Value:
    """-0 comes before 0, and NaN last. ONNX cannot see the sign of a NaN, so each counts as positive."""
    by_sign = b.And(b.Equal(x, y), b.And(sign_bit(b, x), b.Not(sign_bit(b, y))))
    return b.Or(b.Or(b.Less(x, y), by_sign), b.And(b.IsNaN(y), b.Not(b.IsNaN(x))))


@elementwise("compare")
def compare(b: Builder, x: Value, y: Value, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Value:
    if comparison_direction == "NE":
        return b.Not(compare(b, x, y, comparison_direction="EQ", compare_type=compare_type))
    if compare_type == "TOTALORDER" and is_float(b, x):
        less, greater = _totally_less(b, x, y), _totally_less(b, y, x)
        strict = {"LT": less, "GE": less, "GT": greater, "LE": greater, "EQ": b.Or(less, greater)}[comparison_direction]
        return strict if comparison_direction in ("LT", "GT") else b.Not(strict)
    if b.dtype(x) == DataType.BOOL:
        x, y = b.cast(x, DataType.INT32), b.cast(y, DataType.INT32)
    return b.node(_COMPARISONS[comparison_direction], [x, y])[0]


@elementwise("convert")
def convert(b: Builder, x: Value, *, result: Type) -> Value | Complex:
    dtype = result.dtype
    if not (is_float(b, x) and dtype.is_integer()):
        return cast(b, x, DstT=dtype)
    # XLA saturates, and turns NaN into 0. ONNX leaves both undefined.
    x = x if b.dtype(x).bitwidth >= 32 else b.cast(x, DataType.FLOAT)
    too_large = b.GreaterOrEqual(x, float(dtype.max))
    safe = b.Where(b.Or(b.IsNaN(x), too_large), 0, b.Max(x, float(dtype.min)))
    return b.Where(too_large, np.array(dtype.max, dtype.numpy()), b.cast(safe, dtype))


@elementwise("reduce_precision")
def reduce_precision(b: Builder, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    narrow = _NARROWER_FLOATS.get((exponent_bits, mantissa_bits))
    if narrow is None:
        raise Refusal(f"ONNX has no floats with {exponent_bits} bits of exponent and {mantissa_bits} of mantissa")
    return b.cast(b.cast(x, narrow), b.dtype(x))


@rule("map")
def map_elements(b: Builder, *inputs: Value, body: Body, dimensions: Sequence[int]) -> Value:
    return b.Expand(body.call(inputs)[0], b.Shape(inputs[0]))


@rule("shape_assertion")
def assert_shape(b: Builder, condition: Value, *sizes: Value, error_message: str) -> list[Value]:
    """JAX's message says what is wrong, in a sentence that starts with "Expected" or else in its second one."""
    sentences = error_message.split(". ")
    text = next((sentence for sentence in sentences if sentence.startswith("Expected")), sentences[:2][-1])
    b.require(condition, f"the sizes fit JAX's polymorphic shapes ({text.partition(', but found')[0]})")
    return []


# Complex numbers.

rule("complex")(lambda b, real, imag: Complex(real, imag))
rule("real")(lambda b, x: x)
rule("imag")(lambda b, x: filled(b, b.shape(x), 0, b.dtype(x)))


@rule("fft")
def fourier_transform(b: Builder, x: Any, *, fft_type: str, fft_length: Sequence[int]) -> Any:
    name = fft_type + {1: "", 2: "2D", 3: "3D"}[len(fft_length)]
    return tensorflow_rule.apply(name, b, [x, b.const(fft_length)] if "RFFT" in name else [x], {})


def _convert_complex(b: Builder, x: Complex, *, result: Type) -> Any:
    return (
        complex_ops.cast_complex(b, x, result.dtype) if result.dtype in COMPLEX_PARTS else b.cast(x.real, result.dtype)
    )


COMPLEX_RULES.update(
    abs=complex_ops.magnitude,
    convert=_convert_complex,
    divide=complex_ops.quotient,
    exponential=complex_ops.exp,
    fft=fourier_transform,
    imag=lambda b, x: x.imag,
    multiply=lambda b, x, y: complex_ops.product(b, x, y, b.Mul),
    real=lambda b, x: x.real,
)
