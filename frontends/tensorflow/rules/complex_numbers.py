"""Complex tensors, held as their two real parts, and the Fourier transforms that make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops import fourier
from converter.ops.arithmetic import atan2, hypot
from frontends.tensorflow.rules.table import rule
from frontends.tensorflow.rules.tensor_utils import Complex, product, sizes

PART_TYPES = {DataType.COMPLEX64: DataType.FLOAT, DataType.COMPLEX128: DataType.DOUBLE}

# These act on each part alone, and these on the shape.
_PARTWISE = {
    "Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "Identity", "ReadVariableOp", "StopGradient",
    "EnsureShape", "Reshape", "ExpandDims", "Squeeze", "Transpose", "ConcatV2", "Pack", "Unpack", "Split", "SplitV",
    "Slice", "StridedSlice", "GatherV2", "GatherNd", "ReverseV2", "Roll", "Tile", "BroadcastTo", "Pad", "PadV2",
    "MirrorPad", "Select", "SelectV2", "Fill", "ZerosLike",
}  # fmt: skip
_OF_SHAPE = {"Shape", "Size", "Rank"}
# These have another rule for real tensors.
_OVERLOADS: dict[str, Callable[..., Any]] = {
    "Mul": lambda b, x, y: _product(b, b.Mul, x, y),
    "Square": lambda b, x: _product(b, b.Mul, x, x),
    "RealDiv": lambda b, x, y: _quotient(b, x, y),
    "Div": lambda b, x, y: _quotient(b, x, y),
    "Exp": lambda b, x: Complex(b.Mul(b.Exp(x.real), b.Cos(x.imag)), b.Mul(b.Exp(x.real), b.Sin(x.imag))),
    "Cast": lambda b, x, *, DstT, Truncate=False: _cast(b, x, DstT),
}
_OWN: set[str] = set()


def apply_to_complex(operator: str, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Apply an operator, some of whose inputs are complex."""

    def on_part(part: int) -> Any:
        return rule.apply(operator, b, [x[part] if isinstance(x, Complex) else x for x in inputs], attributes)

    if operator in _OWN:
        return rule.apply(operator, b, inputs, attributes)
    if operator in _OVERLOADS:
        return _OVERLOADS[operator](b, *inputs, **attributes)
    if operator in _OF_SHAPE:
        return on_part(0)
    if operator in _PARTWISE:
        real, imag = on_part(0), on_part(1)
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)
    if operator == "MatMul":
        return _product(b, lambda x, y: rule.apply(operator, b, [x, y], attributes), *inputs)
    raise Refusal("it is supported for real tensors only")


def _complex_rule(operator: str, function: Callable[..., Any]) -> None:
    _OWN.add(operator)
    rule(operator)(function)


def _product(b: Builder, times: Callable[[Value, Value], Value], x: Complex, y: Complex) -> Complex:
    return Complex(
        b.Sub(times(x.real, y.real), times(x.imag, y.imag)), b.Add(times(x.real, y.imag), times(x.imag, y.real))
    )


def _conjugate(b: Builder, x: Complex) -> Complex:
    return Complex(x.real, b.Neg(x.imag))


def _quotient(b: Builder, x: Complex, y: Complex) -> Complex:
    norm = b.Add(b.Mul(y.real, y.real), b.Mul(y.imag, y.imag))
    return Complex(*(b.Div(part, norm) for part in _product(b, b.Mul, x, _conjugate(b, y))))


def _cast(b: Builder, x: Complex, dtype: DataType) -> Value | Complex:
    if dtype == DataType.BOOL:
        return b.Or(*(b.cast(part, dtype) for part in x))
    return Complex(*(b.cast(part, PART_TYPES[dtype]) for part in x)) if dtype in PART_TYPES else b.cast(x.real, dtype)


@rule("Complex")
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    if b.dims(real) == b.dims(imag):
        return Complex(real, imag)
    return Complex(b.Expand(real, b.Shape(imag)), b.Expand(imag, b.Shape(real)))


_complex_rule("Real", lambda b, x: x.real)
_complex_rule("Imag", lambda b, x: x.imag)
_complex_rule("Conj", _conjugate)
_complex_rule("ComplexAbs", lambda b, x: hypot(b, *x))
_complex_rule("Angle", lambda b, x: atan2(b, x.imag, x.real))


def _transformed(b: Builder, pairs: Value, axes: Sequence[int], lengths: Sequence[Int], inverse: bool) -> Value:
    for axis, length in zip(axes, lengths, strict=True):
        pairs = fourier.transform(b, pairs, axis, length, inverse=inverse)
    return pairs


def _last_axes(b: Builder, x: Value, count: int) -> range:
    return range(b.rank(x) - count, b.rank(x))


def _complex_transform(count: int, *, inverse: bool) -> Callable[..., Complex]:
    def transform(b: Builder, x: Complex) -> Complex:
        lengths = b.shape(x.real)[-count:]
        pairs = _transformed(b, fourier.pack(b, *x), _last_axes(b, x.real, count), lengths, inverse)
        return Complex(
            *fourier.unpack(b, b.Div(pairs, b.const(product(lengths), b.dtype(pairs))) if inverse else pairs)
        )

    return transform


def real_transform(b: Builder, x: Value, fft_length: Value) -> Complex:
    lengths = sizes(b, fft_length)
    axes = _last_axes(b, x, len(lengths))
    pairs = fourier.from_real(b, x, axes[-1], lengths[-1])
    return Complex(*fourier.unpack(b, _transformed(b, pairs, axes[:-1], lengths[:-1], False)))


def inverse_real_transform(b: Builder, x: Complex, fft_length: Value) -> Value:
    lengths = sizes(b, fft_length)
    axes = _last_axes(b, x.real, len(lengths))
    pairs = _transformed(b, fourier.pack(b, *x), axes[:-1], lengths[:-1], True)
    return b.Div(fourier.to_real(b, pairs, axes[-1], lengths[-1]), b.const(product(lengths), b.dtype(pairs)))


for _count, _suffix in enumerate(("", "2D", "3D"), start=1):
    _complex_rule(f"FFT{_suffix}", _complex_transform(_count, inverse=False))
    _complex_rule(f"IFFT{_suffix}", _complex_transform(_count, inverse=True))
    _complex_rule(f"RFFT{_suffix}", real_transform)
    _complex_rule(f"IRFFT{_suffix}", inverse_real_transform)
