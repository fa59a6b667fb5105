"""Elementwise functions, operators and matrix products. Unlike in a dumped graph, type promotion is implicit here."""

from __future__ import annotations

import functools
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.promotion import common_type

from ....common.checks import expect
from ...rules import elementwise, matrices
from .table import rule

_FUNCTIONS = {
    "abs": "ABS", "acos": "ACOS", "acosh": "ACOSH", "add": "ADD", "asin": "ASIN", "asinh": "ASINH", "atan2": "ATAN2",
    "atanh": "ATANH", "ceil": "CEIL", "cos": "COS", "cosh": "COSH", "div": "TRUE_DIV", "equal": "EQ", "exp": "EXP",
    "expm1": "EXPM1", "floor": "FLOOR", "floor_div": "FLOOR_DIV", "gelu": "GELU", "hsigmoid": "HSIGMOID",
    "hswish": "H_SWISH", "isinf": "ISINF", "isnan": "ISNAN", "left_shift": "SHL", "less": "LT", "less_equal": "LEQ",
    "log": "LOG", "log1p": "LOG1P", "logaddexp": "LOG_SUM_EXP", "logical_and": "AND", "logical_not": "NOT",
    "logical_or": "OR", "logical_xor": "XOR", "logsigmoid": "LOGSIGMOID", "maximum": "MAX", "minimum": "MIN",
    "mod": "MOD", "mul": "MUL", "neg": "NEGATE", "not_equal": "NEQ", "pow": "POW", "prelu": "PRELU", "relu": "RELU",
    "relu6": "RELU6", "right_shift": "SHR", "round": "ROUND", "sigmoid": "SIGMOID", "sign": "SIGN", "silu": "SILU",
    "sin": "SIN", "sinh": "SINH", "softplus": "SOFTPLUS", "sqrt": "SQRT", "square": "SQUARE", "sub": "SUB",
    "tan": "TAN", "tanh": "TANH",
}  # fmt: skip
_METHODS = {
    "abs": "ABS", "ceil": "CEIL", "eq": "EQ", "floor": "FLOOR", "invert": "NOT", "le": "LEQ", "lt": "LT", "ne": "NEQ",
    "neg": "NEGATE", "round": "ROUND",
}  # fmt: skip
# These also have a reflected and an in-place form.
_BINARY_METHODS = {
    "add": "ADD", "and": "AND", "floordiv": "FLOOR_DIV", "lshift": "SHL", "mod": "MOD", "mul": "MUL", "or": "OR",
    "pow": "POW", "rshift": "SHR", "sub": "SUB", "truediv": "TRUE_DIV", "xor": "XOR",
}  # fmt: skip
_KEEP_INTEGERS = {
    "ABS", "ADD", "AND", "CLIP", "COND_LEQ_MOV", "COND_LT_MOV", "EQ", "FLOOR_DIV", "FUSE_ADD_RELU", "FUSE_MUL_ADD3",
    "LEQ", "LT", "MAX", "MIN", "MOD", "MUL", "NEGATE", "NEQ", "NOT", "OR", "PRELU", "RELU", "RELU6", "SHL", "SHR",
    "SIGN", "SQUARE", "SUB", "SWITCH_GT0", "XOR",
}  # fmt: skip


def promoted(b: Builder, *operands: Any, floating: bool = False) -> list[Value]:
    """Cast the operands to a common type, as MegEngine does.

    Mixing bool, integer and float tensors gives float32. A Python number affects the type only if its kind is higher
    than the tensors' (bool < integer < float).
    """
    values = [
        x if isinstance(x, Value | int | float) else b.const(expect(x, list | tuple, "an operand")) for x in operands
    ]
    types = [b.dtype(x) for x in values if isinstance(x, Value)] or [DataType.INT32]
    dtype = functools.reduce(common_type, types)
    mixed = len({(kind.is_floating_point(), kind == DataType.BOOL) for kind in types}) > 1
    higher = any(isinstance(x, float) or (type(x) is int and dtype == DataType.BOOL) for x in values)
    if mixed or ((floating or higher) and not dtype.is_floating_point()):
        dtype = DataType.FLOAT
    return [b.const(x, DataType.INT32 if dtype == DataType.INT64 else dtype) for x in values]


def apply_mode(mode: str, b: Builder, *operands: Any) -> Value:
    if mode in ("CEIL", "FLOOR", "ROUND") and not b.dtype(whole := promoted(b, *operands)[0]).is_floating_point():
        return whole
    return elementwise.compute(b, mode, *promoted(b, *operands, floating=mode not in _KEEP_INTEGERS))


def _reflected(mode: str, b: Builder, x: Any, y: Any) -> Value:
    return apply_mode(mode, b, y, x)


for _name, _mode in _FUNCTIONS.items():
    rule(f"F.{_name}")(functools.partial(apply_mode, _mode))
for _name, _mode in _METHODS.items():
    rule(f"Tensor.__{_name}__")(functools.partial(apply_mode, _mode))
for _name, _mode in _BINARY_METHODS.items():
    rule(f"Tensor.__{_name}__", f"Tensor.__i{_name}__")(functools.partial(apply_mode, _mode))
    rule(f"Tensor.__r{_name}__")(functools.partial(_reflected, _mode))
rule("F.greater", "Tensor.__gt__")(functools.partial(_reflected, "LT"))
rule("F.greater_equal", "Tensor.__ge__")(functools.partial(_reflected, "LEQ"))


@rule("builtin.Elemwise", "F._elwise")
def elemwise(b: Builder, *operands: Any, mode: str) -> Value:
    result = apply_mode(mode.upper(), b, *operands)
    return b.cast(result, b.dtype(promoted(b, *operands)[0])) if b.dtype(result) == DataType.BOOL else result


@rule("F.atan")
def atan(b: Builder, x: Any) -> Value:
    return b.Atan(*promoted(b, x, floating=True))


@rule("F.leaky_relu")
def leaky_relu(b: Builder, inp: Value, negative_slope: float = 0.01) -> Value:
    return apply_mode("PRELU", b, inp, negative_slope)


@rule("F.clip")
def clip(b: Builder, x: Value, lower: Any = None, upper: Any = None) -> Value:
    if lower is None or upper is None:
        return apply_mode("MIN", b, x, upper) if lower is None else apply_mode("MAX", b, x, lower)
    return apply_mode("CLIP", b, x, lower, upper)


@rule("F.where")
def where(b: Builder, mask: Value, x: Value, y: Value) -> Value:
    return elementwise.where(b, mask, *promoted(b, x, y))


@rule("F.matmul", "F.dot", "Tensor.__matmul__", "Tensor.__imatmul__")
def matmul(
    b: Builder, inp1: Value, inp2: Value, transpose_a: bool = False, transpose_b: bool = False, compute_mode: Any = None
) -> Value:
    return matrices.matmul(b, *promoted(b, inp1, inp2), transpose_a=transpose_a, transpose_b=transpose_b)


@rule("Tensor.__rmatmul__")
def reflected_matmul(b: Builder, x: Value, y: Value) -> Value:
    return matmul(b, y, x)


@rule("F.linear")
def linear(b: Builder, inp: Value, weight: Value, bias: Value | None = None, compute_mode: Any = None) -> Value:
    y = matmul(b, inp, weight, transpose_b=True)
    return y if bias is None else apply_mode("ADD", b, y, bias)
