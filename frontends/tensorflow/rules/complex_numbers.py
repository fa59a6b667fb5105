"""Complex tensors, held as their two real parts, and the Fourier transforms that make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops import complex as complex_ops
from converter.ops import fourier
from converter.ops.complex import Complex

from .table import rule
from .tensor_utils import product, sizes

# These operators are applied to the real and the imaginary part separately.
_PARTWISE = {
    "Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "Identity", "ReadVariableOp", "StopGradient",
    "EnsureShape", "Reshape", "ExpandDims", "Squeeze", "Transpose", "ConcatV2", "Pack", "Unpack", "Split", "SplitV",
    "Slice", "StridedSlice", "GatherV2", "GatherNd", "ReverseV2", "Roll", "Tile", "BroadcastTo", "Pad", "PadV2",
    "MirrorPad", "Select", "SelectV2", "Fill", "ZerosLike",
}  # fmt: skip
_READ_ONLY_THE_SHAPE = {"Shape", "Size", "Rank"}
# The complex versions of operators whose rule in the table takes only real tensors.
_OVERLOADS: dict[str, Callable[..., Any]] = {
    "Mul": lambda b, x, y: complex_ops.product(b, x, y, b.Mul),
    "Square": lambda b, x: complex_ops.product(b, x, x, b.Mul),
    "RealDiv": complex_ops.quotient,
    "Div": complex_ops.quotient,
    "Exp": complex_ops.exp,
    "Cast": lambda b, x, *, DstT, Truncate=False: complex_ops.cast_complex(b, x, DstT),
}
_TAKES_COMPLEX: set[str] = set()


def apply_to_complex(operator: str, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Apply an operator, some of whose inputs are complex."""

    def on_part(part: str) -> Any:
        return rule.apply(operator, b, [getattr(x, part) if isinstance(x, Complex) else x for x in inputs], attributes)

    if operator in _TAKES_COMPLEX:
        return rule.apply(operator, b, inputs, attributes)
    if operator in _OVERLOADS:
        return _OVERLOADS[operator](b, *inputs, **attributes)
    if operator in _READ_ONLY_THE_SHAPE:
        return on_part("real")
    if operator in _PARTWISE:
        real, imag = on_part("real"), on_part("imag")
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)
    if operator == "MatMul":
        return complex_ops.product(b, inputs[0], inputs[1], lambda x, y: rule.apply(operator, b, [x, y], attributes))
    raise Refusal("it is supported for real tensors only")


def _complex_rule(operator: str, function: Callable[..., Any]) -> None:
    _TAKES_COMPLEX.add(operator)
    rule(operator)(function)


rule("Complex")(complex_ops.from_parts)
_complex_rule("Real", lambda b, x: x.real)
_complex_rule("Imag", lambda b, x: x.imag)
_complex_rule("Conj", complex_ops.conjugate)
_complex_rule("ComplexAbs", complex_ops.magnitude)
_complex_rule("Angle", complex_ops.phase)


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
