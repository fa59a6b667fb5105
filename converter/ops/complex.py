"""Complex tensors. ONNX has no complex arithmetic, so each is held as two real tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import atan2, hypot
from converter.ops.tensors import filled

# For each complex type, the type of its real and imaginary parts.
COMPLEX_PARTS = {DataType.COMPLEX64: DataType.FLOAT, DataType.COMPLEX128: DataType.DOUBLE}


@dataclass(frozen=True)
class Complex:
    """Both parts have the same shape and type. This is not a tuple, since rules return tuples for several outputs."""

    real: Value
    imag: Value

    def __iter__(self) -> Iterator[Value]:
        return iter((self.real, self.imag))


Tensor = Value | Complex


def real_part(x: Tensor) -> Value:
    """The real part, or `x` itself if it is real. Use it to ask for the shape of either kind of tensor."""
    return x.real if isinstance(x, Complex) else x


def type_of(b: Builder, x: Tensor) -> DataType:
    if not isinstance(x, Complex):
        return b.dtype(x)
    return DataType.COMPLEX128 if x.real.dtype == DataType.DOUBLE else DataType.COMPLEX64


def as_complex(b: Builder, x: Tensor) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, filled(b, b.shape(x), 0, b.dtype(x)))


def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    """The parts are broadcast to one shape."""
    if b.dims(real) == b.dims(imag):
        return Complex(real, imag)
    return Complex(b.Expand(real, b.shape(imag)), b.Expand(imag, b.shape(real)))


def map_parts(function: Callable[[Value], Value], x: Tensor) -> Tensor:
    """Apply a function that only moves elements, or is linear, to a tensor that may be complex."""
    return Complex(function(x.real), function(x.imag)) if isinstance(x, Complex) else function(x)


def zip_parts(b: Builder, function: Callable[..., Value], *tensors: Tensor) -> Tensor:
    """Like `map_parts`, for a function of several tensors. The result is complex if any of them is."""
    if not any(isinstance(x, Complex) for x in tensors):
        return function(*tensors)
    operands = [as_complex(b, x) for x in tensors]
    return Complex(function(*(x.real for x in operands)), function(*(x.imag for x in operands)))


def cast_complex(b: Builder, x: Complex, dtype: DataType) -> Tensor:
    """A cast to a real type drops the imaginary part. A cast to bool is true if either part is nonzero."""
    if dtype == DataType.BOOL:
        return b.Or(b.cast(x.real, dtype), b.cast(x.imag, dtype))
    if dtype in COMPLEX_PARTS:
        return Complex(*(b.cast(part, COMPLEX_PARTS[dtype]) for part in x))
    return b.cast(x.real, dtype)


def conjugate(b: Builder, x: Complex) -> Complex:
    return Complex(x.real, b.Neg(x.imag))


def magnitude(b: Builder, x: Complex) -> Value:
    return hypot(b, x.real, x.imag)


def phase(b: Builder, x: Complex) -> Value:
    return atan2(b, x.imag, x.real)


def polar(b: Builder, magnitude: Value, angle: Value) -> Complex:
    return Complex(b.Mul(magnitude, b.Cos(angle)), b.Mul(magnitude, b.Sin(angle)))


def exp(b: Builder, x: Complex) -> Complex:
    return polar(b, b.Exp(x.real), x.imag)


def product(b: Builder, x: Tensor, y: Tensor, times: Callable[[Value, Value], Value]) -> Complex:
    """`times` is any bilinear product of real tensors, such as Mul or MatMul. At least one operand is complex."""
    left, right = (list(operand) if isinstance(operand, Complex) else [operand] for operand in (x, y))
    terms = [times(first, second) for first in left for second in right]
    return Complex(*terms) if len(terms) == 2 else Complex(b.Sub(terms[0], terms[3]), b.Add(terms[1], terms[2]))


def quotient(b: Builder, x: Complex, y: Tensor) -> Complex:
    if not isinstance(y, Complex):
        return Complex(b.Div(x.real, y), b.Div(x.imag, y))
    size = magnitude(b, y)  # divide by it twice, because its square may overflow
    return quotient(b, product(b, x, conjugate(b, quotient(b, y, size)), b.Mul), size)
