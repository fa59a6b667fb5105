"""Operators on complex tensors, and the complex versions of arithmetic rules with PyTorch's type promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Size
from converter.ops import complex as complex_ops
from converter.ops import fourier
from converter.ops.complex import Complex, Tensor, exp, from_parts, magnitude, phase, polar, quotient, real_part
from converter.ops.promotion import Operand, float_type, floating
from converter.ops.tensors import filled

from .numeric import scaled
from .table import rule

AnyOperand = Operand | Complex | complex


def _parts(x: AnyOperand) -> tuple[Operand, ...]:
    if isinstance(x, Complex | complex):
        return x.real, x.imag
    return (x,)


def promoted(b: Builder, *operands: AnyOperand) -> list[Complex]:
    """The operands as complex tensors of one type."""
    dtype = float_type(b, *(_parts(x)[0] for x in operands))
    parts = [[b.const(part, dtype) for part in _parts(x)] for x in operands]
    return [Complex(real, imag[0] if imag else filled(b, b.shape(real), 0, dtype)) for real, *imag in parts]


rule("aten.complex")(from_parts)
rule("aten.polar")(polar)


@rule("aten.view_as_complex", "aten.view_as_complex_copy")
def view_as_complex(b: Builder, x: Value) -> Complex:
    return Complex(*fourier.unpack(b, x))


@rule("aten.view_as_real", "aten.view_as_real_copy")
def view_as_real(b: Builder, x: Complex) -> Value:
    return fourier.pack(b, x.real, x.imag)


@rule("aten.real", "prims.real")
def real(b: Builder, x: Tensor) -> Value:
    return real_part(x)


@rule("aten.imag", "prims.imag")
def imag(b: Builder, x: Complex) -> Value:
    return x.imag


@rule("aten.conj", "aten._conj", "aten.conj_physical", "aten._conj_physical", "prims.conj", "prims.conj_physical")
def conjugate(b: Builder, x: Tensor) -> Tensor:
    return complex_ops.conjugate(b, x) if isinstance(x, Complex) else x


@rule("aten.isreal")
def is_real(b: Builder, x: Tensor) -> Value:
    return b.Equal(x.imag, 0) if isinstance(x, Complex) else filled(b, b.shape(x), True, DataType.BOOL)


@rule("aten.angle")
def angle(b: Builder, x: Tensor) -> Value:
    if isinstance(x, Complex):
        return phase(b, x)
    x = floating(b, x)
    return b.Where(b.IsNaN(x), x, b.Mul(b.cast(b.Less(x, 0), b.dtype(x)), math.pi))


def add(b: Builder, x: AnyOperand, other: AnyOperand, alpha: Any = 1) -> Complex:
    left, right = promoted(b, x, other if alpha == 1 else multiply(b, other, alpha))
    return Complex(b.Add(left.real, right.real), b.Add(left.imag, right.imag))


def subtract(b: Builder, x: AnyOperand, other: AnyOperand, alpha: Any = 1) -> Complex:
    left, right = promoted(b, x, other if alpha == 1 else multiply(b, other, alpha))
    return Complex(b.Sub(left.real, right.real), b.Sub(left.imag, right.imag))


def product(b: Builder, x: AnyOperand, other: AnyOperand, times: Callable[[Value, Value], Value]) -> Complex:
    """Promote the operands, of which at least one is complex, and multiply them with `times`."""
    dtype = float_type(b, _parts(x)[0], _parts(other)[0])

    def typed(operand: AnyOperand) -> Tensor:
        parts = [b.const(part, dtype) for part in _parts(operand)]
        return Complex(*parts) if len(parts) == 2 else parts[0]

    return complex_ops.product(b, typed(x), typed(other), times)


def multiply(b: Builder, x: AnyOperand, other: AnyOperand) -> Complex:
    return product(b, promoted(b, x)[0] if len(_parts(x) + _parts(other)) == 2 else x, other, b.Mul)


def divide(b: Builder, x: AnyOperand, other: AnyOperand) -> Complex:
    top, bottom = promoted(b, x, other)
    return quotient(b, top, bottom if isinstance(other, Complex | complex) else bottom.real)


def sign(b: Builder, x: Complex) -> Complex:
    size = magnitude(b, x)
    return divide(b, x, b.Where(b.Equal(size, 0), 1, size))


def log(b: Builder, x: Complex) -> Complex:
    return Complex(b.Log(magnitude(b, x)), angle(b, x))


def power(b: Builder, x: AnyOperand, exponent: AnyOperand) -> Complex:
    base, raised = promoted(b, x, exponent)
    if isinstance(exponent, int | float | Size):
        return polar(b, b.Pow(magnitude(b, base), raised.real), scaled(b, angle(b, base), exponent))
    result = exp(b, multiply(b, log(b, base), raised))
    vanishes = b.And(b.Equal(magnitude(b, base), 0), b.Greater(raised.real, 0))
    return where(b, vanishes, 0, result)


def equal(b: Builder, x: AnyOperand, other: AnyOperand) -> Value:
    left, right = promoted(b, x, other)
    return b.And(b.Equal(left.real, right.real), b.Equal(left.imag, right.imag))


def where(b: Builder, condition: Value, x: AnyOperand, other: AnyOperand) -> Complex:
    left, right = promoted(b, x, other)
    return Complex(b.Where(condition, left.real, right.real), b.Where(condition, left.imag, right.imag))
