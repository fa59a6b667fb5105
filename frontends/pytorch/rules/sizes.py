"""Sizes and other Python numbers that are known only when the model runs, and Python's arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int, Size
from converter.ir.weights import array_of
from converter.ops import arithmetic
from converter.ops.complex import Tensor, real_part
from converter.ops.promotion import Operand, as_number, result_type

from .assertions import proven_at_most
from .table import rule
from .views import reshape, shape_of


@rule("aten.sym_size", "aten.size")
def size(b: Builder, self: Tensor, dim: int | None = None) -> Int | list[Int]:
    return shape_of(b, self) if dim is None else b.dim(real_part(self), dim)


@rule("aten.sym_numel", "aten.numel")
def numel(b: Builder, self: Tensor) -> Int:
    return math.prod(shape_of(b, self))


@rule("aten.item", "aten._local_scalar_dense")
def item(b: Builder, self: Value) -> Operand:
    """A constant becomes a Python number. Otherwise an integer becomes a `Size`, and anything else a 0-d value."""
    if (known := array_of(self)) is not None:
        return known.item()  # type: ignore[no-any-return]
    return b.size(self) if b.dtype(self).is_integer() else as_number(b, reshape(b, self, []))


@rule("aten.is_nonzero")
def is_nonzero(b: Builder, self: Value) -> Operand:
    return item(b, b.cast(self, DataType.BOOL))


def _values(b: Builder, numbers: Sequence[Operand], dtype: DataType | None = None) -> list[Value]:
    """The numbers as tensors of one type, by default int64 or float64 as in Python."""
    dtype = dtype or (DataType.DOUBLE if result_type(b, *numbers).is_floating_point() else DataType.INT64)
    return [b.const(number, dtype) for number in numbers]


def _on_numbers(
    formula: str | Callable[..., Value], on_sizes: Callable[..., Any] | None = None, dtype: DataType | None = None
) -> Callable[..., Operand]:
    """Make a rule from an ONNX operator or a formula. Integers use `on_sizes`, which keeps symbolic sizes."""

    def apply(b: Builder, *numbers: Operand) -> Operand:
        if on_sizes and all(isinstance(number, int | Size) for number in numbers):
            return on_sizes(*numbers)  # type: ignore[no-any-return]
        values = _values(b, numbers, dtype)
        return item(b, b.node(formula, values)[0] if isinstance(formula, str) else formula(b, *values))

    return apply


def _to_integer(rounding: str | None) -> Callable[..., Operand]:
    def apply(b: Builder, number: Operand) -> Operand:
        (x,) = _values(b, [number])
        return b.size(b.node(rounding, [x])[0] if rounding and arithmetic.is_float(b, x) else x)

    return apply


def _bitwise(op_type: str) -> Callable[..., Operand]:
    def apply(b: Builder, left: Operand, right: Operand) -> Operand:
        if result_type(b, left, right) == DataType.BOOL:
            return _on_numbers(op_type, dtype=DataType.BOOL)(b, left, right)
        return _on_numbers(f"Bitwise{op_type}")(b, left, right)

    return apply


def _at_most(b: Builder, left: Operand, right: Operand) -> Operand:
    if isinstance(left, int | Size) and isinstance(right, int | Size) and proven_at_most(left, right):
        return True
    return _on_numbers("LessOrEqual")(b, left, right)


_PYTHON = {
    "add": _on_numbers("Add", operator.add),
    "sub": _on_numbers("Sub", operator.sub),
    "mul": _on_numbers("Mul", operator.mul),
    "neg": _on_numbers("Neg", operator.neg),
    "pos": _on_numbers("Identity"),
    "abs": _on_numbers("Abs"),
    "floordiv": _on_numbers(arithmetic.floor_divide, operator.floordiv),
    "mod": _on_numbers(arithmetic.remainder, operator.mod),
    "truediv": _on_numbers("Div", dtype=DataType.DOUBLE),
    "sym_float": _on_numbers("Identity", dtype=DataType.DOUBLE),
    "sym_max": _on_numbers("Max"),
    "sym_min": _on_numbers("Min"),
    "eq": _on_numbers("Equal"),
    "ne": _on_numbers(lambda b, left, right: b.Not(b.Equal(left, right))),
    "lt": _on_numbers("Less"),
    "le": _at_most,
    "gt": _on_numbers("Greater"),
    "ge": lambda b, left, right: _at_most(b, right, left),
    "sym_not": _on_numbers("Not", dtype=DataType.BOOL),
    "and_": _bitwise("And"),
    "or_": _bitwise("Or"),
    "xor": _bitwise("Xor"),
    "floor": _to_integer("Floor"),
    "ceil": _to_integer("Ceil"),
    "trunc": _to_integer(None),
    "sym_int": _to_integer(None),
    "sym_log2": _on_numbers(lambda b, x: arithmetic.logarithm(b, x, 2), dtype=DataType.DOUBLE),
    **{
        f"sym_{name.lower()}": _on_numbers(name, dtype=DataType.DOUBLE)
        for name in ("Sqrt", "Sin", "Cos", "Tanh", "Log", "Exp")
    },
}
_BINARY = "add sub mul floordiv mod truediv sym_max sym_min eq ne lt le gt ge and_ or_ xor"


def _register(name: str, function: Callable[..., Operand]) -> None:
    """The rule table checks a call against the signature, so a damaged file with too few arguments is refused."""

    def unary(b: Builder, number: Operand) -> Operand:
        return function(b, number)

    def binary(b: Builder, left: Operand, right: Operand) -> Operand:
        return function(b, left, right)

    rule(f"python.{name}")(binary if name in _BINARY.split() else unary)


for _name, _function in _PYTHON.items():
    _register(_name, _function)


@rule("python.pow")
def power(b: Builder, base: Operand, exponent: Operand) -> Operand:
    if isinstance(base, int | Size) and isinstance(exponent, int) and 0 <= exponent <= 8:
        return math.prod([base] * exponent)
    negative = isinstance(exponent, int) and exponent < 0
    return _on_numbers("Pow", dtype=DataType.DOUBLE if negative else None)(b, base, exponent)


@rule("python.round")
def round_(b: Builder, number: Operand, ndigits: int | None = None) -> Operand:
    if ndigits is not None:
        raise Refusal("rounding a number to decimal places is not supported", "round a tensor, with torch.round")
    return _to_integer("Round")(b, number)


@rule("python.sym_sum")
def total(b: Builder, sizes: Sequence[Int]) -> Int:
    return sum(sizes)


@rule("python.sym_ite")
def choose(b: Builder, condition: Operand, then: Operand, otherwise: Operand) -> Operand:
    return item(b, b.Where(b.const(condition, DataType.BOOL), *_values(b, [then, otherwise])))


@rule("aten.sym_stride", "aten.sym_storage_offset")
def stride(b: Builder, self: Tensor, dim: int | None = None) -> Int:
    raise Refusal(
        "it reads the strides or the storage offset of a tensor of dynamic size", "fix the sizes with --input-shape"
    )
