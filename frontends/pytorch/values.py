"""The tensors that rules take and return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from onnx_ir import Value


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
