"""Arithmetic, rounding and the elementary functions."""

from __future__ import annotations

import math
from typing import Any

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops import complex as complex_ops
from converter.ops.arithmetic import is_float
from converter.ops.promotion import Operand, float_type, floating, promote, result_type, working_type

from . import complex_numbers
from .numeric import by_parts, choose, in_floats, is_bool, or_complex, scaled
from .table import rule


def _arithmetic(b: Builder, op_type: str, dtype: DataType, *operands: Operand) -> Value:
    """PyTorch combines a half tensor and a Python number in float32. That matters if float16 cannot hold it."""
    extreme = any(isinstance(x, int | float) and 0 < abs(x) < math.inf and not 1e-4 < abs(x) < 6e4 for x in operands)
    inner = DataType.FLOAT if dtype == DataType.FLOAT16 and extreme else dtype
    return b.cast(b.node(op_type, [b.const(x, inner) for x in operands])[0], dtype)


def _weighted(b: Builder, dtype: DataType, x: Operand, alpha: Any) -> Operand:
    return x if alpha == 1 else scaled(b, b.const(x, dtype), alpha)


@rule("aten.add", "prims.add")
@or_complex(complex_numbers.add)
def add(b: Builder, x: Operand, other: Operand, alpha: Any = 1) -> Value:
    dtype = result_type(b, x, other)
    if dtype == DataType.BOOL:
        return b.Or(x, other if alpha else b.And(other, False))
    return _arithmetic(b, "Add", dtype, x, _weighted(b, dtype, other, alpha))


@rule("aten.sub", "aten.subtract", "prims.sub")
@or_complex(complex_numbers.subtract)
def sub(b: Builder, x: Operand, other: Operand, alpha: Any = 1) -> Value:
    dtype = result_type(b, x, other)
    return _arithmetic(b, "Sub", dtype, x, _weighted(b, dtype, other, alpha))


@rule("aten.rsub")
def rsub(b: Builder, x: Operand, other: Operand, alpha: Any = 1) -> Any:
    return sub(b, other, x, alpha)


@rule("aten.mul", "aten.multiply", "prims.mul")
@or_complex(complex_numbers.multiply)
def mul(b: Builder, x: Operand, other: Operand) -> Value:
    dtype = result_type(b, x, other)
    return _arithmetic(b, "And" if dtype == DataType.BOOL else "Mul", dtype, x, other)


@rule("aten.div", "aten.divide", "aten.true_divide")
@or_complex(complex_numbers.divide)
def div(b: Builder, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _arithmetic(b, "Div", float_type(b, x, other), x, other)
    if rounding_mode == "trunc":
        return arithmetic.truncate_divide(b, *promote(b, x, other))
    if rounding_mode == "floor":
        return floor_divide(b, x, other)
    raise Refusal(f"there is no rounding mode '{rounding_mode}'")


@rule("prims.div")
def divide_in_kind(b: Builder, x: Operand, other: Operand) -> Value:
    return b.Div(*promote(b, x, other))


@rule("aten.floor_divide")
def floor_divide(b: Builder, x: Operand, other: Operand) -> Value:
    dtype = result_type(b, x, other)
    return b.cast(arithmetic.floor_divide(b, *(b.const(y, working_type(dtype)) for y in (x, other))), dtype)


@rule("aten.remainder", "prims.remainder")
def remainder(b: Builder, x: Operand, other: Operand) -> Value:
    return arithmetic.remainder(b, *promote(b, x, other))


@rule("aten.fmod", "prims.fmod")
def fmod(b: Builder, x: Operand, other: Operand) -> Value:
    return arithmetic.fmod(b, *promote(b, x, other))


@rule("aten.addcmul")
def addcmul(b: Builder, x: Value, tensor1: Value, tensor2: Value, value: Any = 1) -> Any:
    return add(b, x, mul(b, tensor1, tensor2), value)


@rule("aten.addcdiv")
def addcdiv(b: Builder, x: Value, tensor1: Value, tensor2: Value, value: Any = 1) -> Any:
    return add(b, x, div(b, tensor1, tensor2), value)


@rule("aten.lerp")
@in_floats(3)
def lerp(b: Builder, x: Value, end: Value, weight: Value) -> Value:
    # Interpolate from the nearer end, so that the weights 0 and 1 give exact results.
    near = b.Less(b.Abs(weight), 0.5)
    return b.Add(b.Where(near, x, end), b.Mul(b.Where(near, weight, b.Sub(weight, 1)), b.Sub(end, x)))


@rule("aten.pow", "prims.pow")
@or_complex(complex_numbers.power)
def power(b: Builder, x: Operand, exponent: Operand) -> Value:
    base, raised = promote(b, x, exponent)
    if is_float(b, base):
        return b.Pow(base, raised)
    # onnxruntime's Pow goes through float64, and neither wraps around nor keeps an int64's last digits.
    if isinstance(exponent, int) and 0 < exponent < 5:
        return b.Mul(power(b, base, exponent - 1), base) if exponent > 1 else base
    exact = _integer_power(b, b.cast(base, DataType.INT64), b.cast(raised, DataType.INT64))
    return b.cast(exact, b.dtype(base))


def _integer_power(b: Builder, base: Value, exponent: Value) -> Value:
    def step(_: Value, result: Value, square: Value, bits: Value) -> list[Any]:
        result = b.Where(b.Equal(b.Mod(bits, 2), 1), b.Mul(result, square), result)
        bits = b.Div(bits, 2)
        return [b.Greater(b.ReduceMax(bits, keepdims=0), 0), result, b.Mul(square, square), bits]

    ones = b.Expand(b.const(1), b.shape(b.Mul(base, exponent)))
    result = b.loop(None, True, [ones, base, b.Abs(exponent)], step)[0]
    return b.Where(b.And(b.Less(exponent, 0), b.Greater(b.Abs(base), 1)), 0, result)


@rule("aten.float_power")
def float_power(b: Builder, x: Operand, exponent: Operand) -> Value:
    return b.Pow(b.const(x, DataType.DOUBLE), b.const(exponent, DataType.DOUBLE))


@rule("aten.square")
def square(b: Builder, x: Value) -> Any:
    return mul(b, x, x) if not isinstance(x, Value) or not is_bool(b, x) else b.cast(x, DataType.INT64)


@rule("aten.neg", "aten.negative", "prims.neg")
@by_parts
def neg(b: Builder, x: Value) -> Value:
    return b.Neg(x) if b.dtype(x).is_signed() else b.Sub(0, x)


@rule("aten.abs", "aten.absolute", "prims.abs")
@or_complex(complex_ops.magnitude)
def absolute(b: Builder, x: Value) -> Value:
    return x if is_bool(b, x) else b.Abs(x)


@rule("aten.sign", "aten.sgn", "prims.sign")
@or_complex(complex_numbers.sign)
def sign(b: Builder, x: Value) -> Value:
    if is_float(b, x):
        return b.Where(b.IsNaN(x), 0, b.Sign(x))
    return x if is_bool(b, x) else b.Sign(x)


@rule("aten.reciprocal", "prims.reciprocal")
@or_complex(lambda b, x: complex_numbers.divide(b, 1, x))
def reciprocal(b: Builder, x: Value) -> Value:
    return b.Reciprocal(floating(b, x))


@rule("aten.sqrt", "prims.sqrt")
@or_complex(lambda b, x: complex_numbers.power(b, x, 0.5))
def sqrt(b: Builder, x: Value) -> Value:
    return b.Sqrt(floating(b, x))


@rule("aten.rsqrt", "prims.rsqrt")
def rsqrt(b: Builder, x: Value) -> Any:
    return reciprocal(b, sqrt(b, x))


@rule("aten.exp", "prims.exp")
@or_complex(complex_ops.exp)
def exp(b: Builder, x: Value) -> Value:
    return b.Exp(floating(b, x))


@rule("aten.log", "prims.log")
@or_complex(complex_numbers.log)
def log(b: Builder, x: Value) -> Value:
    return b.Log(floating(b, x))


rule("aten.log1p", "aten.special_log1p", "prims.log1p")(in_floats()(arithmetic.log1p))
rule("aten.expm1", "aten.special_expm1", "prims.expm1")(in_floats()(arithmetic.expm1))
rule("aten.hypot", "prims.hypot")(in_floats(2)(arithmetic.hypot))
rule("aten.copysign")(in_floats(2)(arithmetic.copy_sign))
rule("aten.logaddexp")(in_floats(2)(arithmetic.log_add_exp))
rule("aten.trunc", "aten.fix", "prims.trunc")(arithmetic.truncate)


@rule("aten.logaddexp2")
@in_floats(2)
def logaddexp2(b: Builder, x: Value, other: Value) -> Value:
    return b.Div(arithmetic.log_add_exp(b, b.Mul(x, math.log(2)), b.Mul(other, math.log(2))), math.log(2))


@rule("aten.log2", "prims.log2")
@in_floats()
def log2(b: Builder, x: Value) -> Value:
    return arithmetic.logarithm(b, x, 2)


@rule("aten.log10", "prims.log10")
@in_floats()
def log10(b: Builder, x: Value) -> Value:
    return arithmetic.logarithm(b, x, 10)


@rule("aten.exp2", "aten.special_exp2", "prims.exp2")
@in_floats()
def exp2(b: Builder, x: Value) -> Value:
    return b.Pow(b.const(2, b.dtype(x)), x)


@rule("aten.ldexp")
def ldexp(b: Builder, x: Value, other: Value) -> Value:
    product = b.Mul(b.cast(x, DataType.DOUBLE), exp2(b, b.cast(other, DataType.DOUBLE)))
    return b.cast(product, float_type(b, x, other))


@rule("aten.frexp", "prims.frexp")
def frexp(b: Builder, x: Value) -> tuple[Value, Value]:
    wide = b.cast(x, DataType.DOUBLE)
    guess = b.Round(b.Div(b.Log(b.Abs(wide)), math.log(2)))
    exponent = b.Add(guess, b.cast(b.GreaterOrEqual(b.Abs(wide), exp2(b, guess)), DataType.DOUBLE))
    exponent = b.Where(arithmetic.is_finite(b, guess), exponent, 0)
    mantissa = b.Mul(b.Div(wide, exp2(b, b.Sub(exponent, 1))), 0.5)
    return b.cast(mantissa, b.dtype(x)), b.cast(exponent, DataType.INT32)


@rule("aten.nextafter", "prims.nextafter")
def nextafter(b: Builder, x: Value, other: Value) -> Value:
    x, other = promote(b, x, other)
    if b.dtype(x) != DataType.FLOAT:
        raise Refusal("only float32 is supported")
    wide = b.cast(b.Clip(x, DataType.FLOAT.min, DataType.FLOAT.max), DataType.DOUBLE)
    # Adding just over half the gap between floats rounds to the next one, even below a power of two.
    step = b.Max(b.Mul(b.Abs(wide), 2.0**-24 * (1 + 2.0**-24)), 2.0**-149)
    stepped = b.cast(b.Add(wide, b.Mul(step, b.cast(b.Sign(b.Sub(other, x)), DataType.DOUBLE))), DataType.FLOAT)
    cases = (b.Or(b.Equal(x, other), b.IsNaN(other)), other), (b.IsInf(x), b.cast(wide, DataType.FLOAT))
    return choose(b, *cases, otherwise=stepped)


@rule("aten.deg2rad")
def deg2rad(b: Builder, x: Value) -> Any:
    return mul(b, x, math.pi / 180)


@rule("aten.rad2deg")
def rad2deg(b: Builder, x: Value) -> Any:
    return mul(b, x, 180 / math.pi)


@rule("aten.floor", "prims.floor")
def floor(b: Builder, x: Value) -> Value:
    return b.Floor(x) if is_float(b, x) else x


@rule("aten.ceil", "prims.ceil")
def ceil(b: Builder, x: Value) -> Value:
    return b.Ceil(x) if is_float(b, x) else x


@rule("aten.round", "aten.special_round", "prims.round")
def round_(b: Builder, x: Value, decimals: int = 0) -> Value:
    if decimals == 0:
        return b.Round(x) if is_float(b, x) else x
    wide, unit = b.cast(x, working_type(b.dtype(x))), 10.0 ** abs(decimals)
    rounded = b.Div(b.Round(b.Mul(wide, unit)), unit) if decimals > 0 else b.Mul(b.Round(b.Div(wide, unit)), unit)
    return b.cast(rounded, b.dtype(x))


@rule("aten.frac")
def frac(b: Builder, x: Value) -> Value:
    return b.Sub(x, arithmetic.truncate(b, x))
