"""The tensors that rules take and return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from onnx_ir import DataType, Value

from converter.ir.builder import Builder

# The type of each part of a complex type.
COMPLEX_PARTS = {DataType.COMPLEX64: DataType.FLOAT, DataType.COMPLEX128: DataType.DOUBLE}


@dataclass(frozen=True)
class Complex:
    """A complex tensor, as two real ones of the same shape and type."""

    real: Value
    imag: Value


Tensor = Value | Complex


def map_parts(function: Callable[[Value], Value], x: Tensor) -> Tensor:
    """Apply a function that only moves elements, or is linear, to a tensor that may be complex."""
    return Complex(function(x.real), function(x.imag)) if isinstance(x, Complex) else function(x)


def real_part(x: Tensor) -> Value:
    """The value that stands for a tensor's shape."""
    return x.real if isinstance(x, Complex) else x


def as_complex(b: Builder, x: Tensor) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, b.Expand(b.const(0, x.dtype), b.shape(x)))


def zip_parts(b: Builder, function: Callable[..., Value], *tensors: Tensor) -> Tensor:
    """As `map_parts`, for several tensors. The result is complex where any of them is."""
    if not any(isinstance(x, Complex) for x in tensors):
        return function(*tensors)
    wholes = [as_complex(b, x) for x in tensors]
    return Complex(function(*(x.real for x in wholes)), function(*(x.imag for x in wholes)))


def type_of(b: Builder, x: Tensor) -> DataType:
    if not isinstance(x, Complex):
        return b.dtype(x)
    return DataType.COMPLEX128 if x.real.dtype == DataType.DOUBLE else DataType.COMPLEX64
