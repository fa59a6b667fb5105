"""Elementwise operators. `Elemwise` names a mode, and each mode has a rule of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.shapes.tracking import contents
from converter.ir.weights import weight_of
from converter.ops import arithmetic

from .table import mode, rule

_SAME_AS_ONNX = {
    "ABS": "Abs", "ACOS": "Acos", "ACOSH": "Acosh", "AND": "And", "ASIN": "Asin", "ASINH": "Asinh",
    "ATANH": "Atanh", "CEIL": "Ceil", "COS": "Cos", "COSH": "Cosh", "EQ": "Equal", "ERF": "Erf", "EXP": "Exp",
    "FLOOR": "Floor", "GELU": "Gelu", "H_SWISH": "HardSwish", "ISINF": "IsInf", "ISNAN": "IsNaN", "LEQ": "LessOrEqual",
    "LOG": "Log", "LT": "Less", "MAX": "Max", "MIN": "Min", "MUL": "Mul", "NEGATE": "Neg", "NOT": "Not", "OR": "Or",
    "POW": "Pow", "RELU": "Relu", "SIGMOID": "Sigmoid", "SIGN": "Sign", "SIN": "Sin", "SINH": "Sinh",
    "SOFTPLUS": "Softplus", "SQRT": "Sqrt", "SUB": "Sub", "TAN": "Tan", "TANH": "Tanh", "TRUE_DIV": "Div", "XOR": "Xor",
}  # fmt: skip
_FLOAT_RESULTS = {
    "FUSE_MUL_ADD3_INT16_FLOAT": "FUSE_MUL_ADD3",
    "FUSE_MUL_ADD3_UINT8_FLOAT": "FUSE_MUL_ADD3",
    "MUL_INT16_FLOAT": "MUL",
}


def compute(b: Builder, name: str, *operands: Value) -> Value:
    """The mode `name`, on operands of one type. Comparisons give bool."""
    if name not in mode:
        raise Refusal(f"no rule for the elementwise mode {name}")
    if any(b.rank(x) and weight_of(x) is None for x in operands):
        # Turn one-element constants into scalars, since the optimiser's patterns match only scalars.
        operands = tuple(b.Reshape(x, []) if weight_of(x) and b.dims(x) == (1,) else x for x in operands)
    if name in ("LT", "LEQ") and b.dtype(operands[0]) == DataType.BOOL:
        operands = tuple(b.cast(x, DataType.INT32) for x in operands)
    result: Value = mode.apply(name, b, operands, {})
    return result


def activate(b: Builder, x: Value, activation: str) -> Value:
    return x if activation == "IDENTITY" else compute(b, activation, x)


@rule("Elemwise")
def elemwise(b: Builder, *operands: Value, mode: str) -> Value:
    return b.cast(compute(b, mode, *operands), b.dtype(operands[0]))


@rule("ElemwiseMultiType")
def elemwise_multi_type(b: Builder, *operands: Value, mode: str) -> Value:
    if mode in _FLOAT_RESULTS:
        return compute(b, _FLOAT_RESULTS[mode], *(b.cast(x, DataType.FLOAT) for x in operands))
    return elemwise(b, *operands, mode=mode[1:]) if mode.startswith("Q") else compute(b, mode, *operands)


@rule("PowC")
def power(b: Builder, x: Value, *, exponent: float) -> Value:
    if exponent in (0.5, -1):
        return b.Sqrt(x) if exponent == 0.5 else b.Reciprocal(x)
    return b.Pow(x, b.const(exponent, b.dtype(x)))


@rule("Where")
def where(b: Builder, mask: Value, x: Value, y: Value) -> Value:
    return b.Where(mask, x, y)


def _same_as_onnx(op_type: str, b: Builder, *operands: Value) -> Value:
    return b.node(op_type, operands)[0]


def _add_then(activation: str, b: Builder, x: Value, y: Value) -> Value:
    return compute(b, activation, add(b, x, y))


for _name, _op_type in _SAME_AS_ONNX.items():
    mode(_name)(functools.partial(_same_as_onnx, _op_type))
for _name in ("RELU", "SIGMOID", "TANH", "H_SWISH"):
    mode(f"FUSE_ADD_{_name}")(functools.partial(_add_then, _name))

_FORMULAS: dict[str, Callable[..., Value]] = {
    "ATAN2": arithmetic.atan2,
    "COND_LEQ_MOV": lambda b, x, y, z: b.Where(b.LessOrEqual(x, y), z, 0),
    "COND_LT_MOV": lambda b, x, y, z: b.Where(b.Less(x, y), z, 0),
    "ERFC": arithmetic.erfc,
    "EXPM1": arithmetic.expm1,
    "FUSE_MUL_ADD3": lambda b, x, y, z: b.Add(b.Mul(x, y), z),
    "FUSE_MUL_ADD4": lambda b, x, y, z, w: b.Add(b.Mul(x, y), b.Mul(z, w)),
    "HSIGMOID": lambda b, x: b.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "LOG1P": arithmetic.log1p,
    "LOG_SUM_EXP": arithmetic.log_add_exp,
    "LOGSIGMOID": lambda b, x: b.Neg(b.Softplus(b.Neg(x))),
    "NEQ": lambda b, x, y: b.Not(b.Equal(x, y)),
    "RELU6": lambda b, x: b.Clip(x, 0, 6),
    "SHL": lambda b, x, bits: b.Mul(x, _power_of_two(b, bits)),
    "SHR": lambda b, x, bits: arithmetic.floor_divide(b, x, _power_of_two(b, bits)),
    "SILU": lambda b, x: b.Mul(x, b.Sigmoid(x)),
    "SQUARE": lambda b, x: b.Mul(x, x),
    "SWITCH_GT0": lambda b, x, y: b.Where(b.Greater(x, 0), y, 0),
}
mode.rules.update(_FORMULAS)


def _power_of_two(b: Builder, bits: Value) -> Value:
    """ONNX shifts only unsigned integers."""
    return b.cast(
        b.BitShift(b.const(1, DataType.UINT32), b.cast(bits, DataType.UINT32), direction="LEFT"), b.dtype(bits)
    )


@mode("ADD")
def add(b: Builder, x: Value, y: Value) -> Value:
    """Dumping moves a convolution's bias after the residual Add. Move it back, so that it can fuse with the Conv."""
    bias, total = (x, y) if weight_of(x) else (y, x)
    inner = total.producer()
    if weight_of(bias) and b.rank(bias) == 4 and is_op(inner, "Add"):
        for term, other in (inner.inputs, inner.inputs[::-1]):
            if term and is_op(term.producer(), "Conv") and b.dims(bias) == (1, b.dims(term)[1], 1, 1):
                return b.Add(b.Add(term, bias), other)
    return b.Add(x, y)


mode("ROUND")(arithmetic.round_away_from_zero)


@mode("FLOOR_DIV")
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    if arithmetic.is_float(b, x):
        return b.Floor(b.Div(x, y))
    known = [entry for operand in (x, y) for entry in contents(operand) or [None]]
    are_sizes = all(entry is not None and symbols.never_negative(entry) for entry in known)
    return b.Div(x, y) if are_sizes else arithmetic.floor_divide(b, x, y)


@mode("MOD")
def modulo(b: Builder, x: Value, y: Value) -> Value:
    return (arithmetic.fmod if arithmetic.is_float(b, x) else arithmetic.remainder)(b, x, y)


@mode("FAST_TANH")
def fast_tanh(b: Builder, x: Value) -> Value:
    square = b.Mul(x, x)
    return b.Div(b.Mul(x, b.Add(square, 27)), b.Add(b.Mul(square, 9), 27))


@mode("PRELU")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    if weight_of(slope) and not b.rank(slope) and arithmetic.is_float(b, x):
        return b.LeakyRelu(x, alpha=float(b.array(slope, "slope")))
    product = b.Mul(x, slope)
    return b.PRelu(x, slope) if b.dims(product) == b.dims(x) else b.Where(b.Greater(x, 0), x, product)


@mode("CLIP")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    """If low > high, MegEngine returns `low` for values up to `low`, while ONNX's Clip always returns `high`."""
    scalars = all(weight_of(bound) and not b.rank(bound) for bound in (low, high))
    if scalars and b.array(low, "low") <= b.array(high, "high"):
        return b.Clip(x, low, high)
    return b.Where(b.LessOrEqual(x, low), low, b.Min(x, high))


@mode("ERFINV")
def inverse_erf(b: Builder, x: Value) -> Value:
    return _inverse_erf(b, x, b.Sub(1, b.Abs(x)))


@mode("ERFCINV")
def inverse_erfc(b: Builder, x: Value) -> Value:
    return _inverse_erf(b, b.Sub(1, x), b.Min(x, b.Sub(2, x)))


def _inverse_erf(b: Builder, x: Value, tail: Value) -> Value:
    """Winitzki's approximation (within 0.4%), refined by Newton's method.

    `tail` is `1 - |x|`, computed without cancellation.
    """
    a = 0.147
    log = b.Log(b.Mul(tail, b.Sub(2, tail)))
    middle = b.Add(b.Mul(log, 0.5), 2 / (math.pi * a))
    y = b.Sqrt(b.Abs(b.Sub(b.Sqrt(b.Sub(b.Mul(middle, middle), b.Div(log, a))), middle)))
    for _ in range(3):
        excess = b.Where(b.Less(tail, 0.5), b.Sub(tail, arithmetic.erfc(b, y)), b.Sub(b.Erf(y), b.Abs(x)))
        y = b.Sub(y, b.Mul(excess, b.Mul(b.Exp(b.Mul(y, y)), math.sqrt(math.pi) / 2)))
    return b.Mul(b.Sign(x), b.Where(b.Equal(tail, 0), math.inf, y))
