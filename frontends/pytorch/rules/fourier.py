"""`torch.fft`, and the short-time transform with its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx_ir import Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops import fourier
from converter.ops.complex import Complex, Tensor, map_parts, real_part
from converter.ops.layout import move_axis
from converter.ops.promotion import floating
from converter.ops.tensors import arange, filled

from . import complex_numbers
from .elementwise import mul
from .numeric import Axes, axes_of, by_parts, flat, part, per_axis
from .scatter import index_add
from .table import rule

Lengths = Sequence[tuple[int, Int]]  # the signal's length along each transformed axis


def _pairs(b: Builder, x: Tensor) -> Value:
    return complex_numbers.view_as_real(b, complex_numbers.promoted(b, x)[0])


def _normalised(b: Builder, x: Value, lengths: Lengths, norm: str | None, inverse: bool) -> Value:
    points = b.const(math.prod(length for _, length in lengths), b.dtype(x))
    if norm == "ortho":
        return b.Div(x, b.Sqrt(points))
    return b.Div(x, points) if (norm == "forward") != inverse else x


def _full(b: Builder, pairs: Value, lengths: Lengths, inverse: bool) -> Value:
    for axis, length in lengths:
        pairs = fourier.transform(b, pairs, axis, length, inverse=inverse)
    return pairs


def _transform(b: Builder, kind: str, x: Tensor, lengths: Lengths, norm: str | None) -> Tensor:
    """`kind` is the function's name in `torch.fft`. A transform from or to real numbers halves the last axis."""
    inverse = kind.startswith("i")
    if kind in ("irfft", "hfft"):
        signal = fourier.to_real(b, _full(b, _pairs(b, x), lengths[:-1], inverse), *lengths[-1], inverse=inverse)
        return _normalised(b, signal, lengths, norm, inverse)
    if kind in ("rfft", "ihfft"):
        halved = fourier.from_real(b, floating(b, real_part(x)), *lengths[-1], inverse=inverse)
        pairs = _full(b, halved, lengths[:-1], inverse)
    else:
        pairs = _full(b, _pairs(b, x), lengths, inverse)
    return complex_numbers.view_as_complex(b, _normalised(b, pairs, lengths, norm, inverse))


def _register(kind: str) -> None:
    @rule(f"aten.fft_{kind}n")
    def over_any(b: Builder, x: Tensor, s: Any = None, dim: Axes = None, norm: str | None = None) -> Tensor:
        values = real_part(x)
        axes = axes_of(b, values, range(-len(s), 0) if s and dim is None else dim)
        natural = [b.dim(values, axis) for axis in axes]
        if kind in ("irfft", "hfft"):
            natural[-1] = 2 * (natural[-1] - 1)
        asked = per_axis(s, len(axes))
        lengths = [size if wanted in (None, -1) else wanted for size, wanted in zip(natural, asked, strict=True)]
        return _transform(b, kind, x, list(zip(axes, lengths, strict=True)), norm)

    @rule(f"aten.fft_{kind}2")
    def over_two(b: Builder, x: Tensor, s: Any = None, dim: Axes = (-2, -1), norm: str | None = None) -> Tensor:
        return over_any(b, x, s, dim, norm)

    @rule(f"aten.fft_{kind}")
    def over_one(b: Builder, x: Tensor, n: Int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return over_any(b, x, [n], dim, norm)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_kind)


def _rotated(b: Builder, x: Value, dim: Axes, rounding: int) -> Value:
    for axis in axes_of(b, x, dim):
        middle = (b.dim(x, axis) + rounding) // 2
        x = b.assume_shape(b.Concat(part(b, x, axis, middle), part(b, x, axis, 0, middle), axis=axis), b.dims(x))
    return x


@rule("aten.fft_fftshift")
@by_parts
def fftshift(b: Builder, x: Value, dim: Axes = None) -> Value:
    return _rotated(b, x, dim, 1)


@rule("aten.fft_ifftshift")
@by_parts
def ifftshift(b: Builder, x: Value, dim: Axes = None) -> Value:
    return _rotated(b, x, dim, 0)


def _centred_window(b: Builder, window: Tensor | None, like: Value, n_fft: Int, win_length: Int | None) -> Tensor:
    length = n_fft if win_length is None else win_length
    window = filled(b, [length], 1, b.dtype(like)) if window is None else window
    before = (n_fft - length) // 2
    return window if length == n_fft else map_parts(lambda w: b.Pad(w, [before, n_fft - length - before]), window)


def _frame_indices(b: Builder, frames: Int, n_fft: Int, hop: Int) -> Value:
    return b.Add(b.Unsqueeze(b.Mul(arange(b, frames), hop), [1]), arange(b, n_fft))


@rule("aten.stft.default")
def stft(
    b: Builder,
    x: Tensor,
    n_fft: Int,
    hop_length: Int | None = None,
    win_length: Int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    if align_to_window:
        raise Refusal("align_to_window is not supported", "pad the signal by (n_fft - win_length) // 2 instead")
    values, hop = real_part(x), n_fft // 4 if hop_length is None else hop_length
    indices = _frame_indices(b, (b.dim(values, -1) - n_fft) // hop + 1, n_fft, hop)
    frames = map_parts(lambda signal: b.Gather(signal, indices, axis=-1), x)
    frames = mul(b, frames, _centred_window(b, window, values, n_fft, win_length))
    kind = "fft" if isinstance(frames, Complex) or onesided is False else "rfft"
    spectrum = _transform(b, kind, frames, [(b.rank(values), n_fft)], "ortho" if normalized else None)
    spectrum = map_parts(lambda bins: move_axis(b, bins, -1, -2), spectrum)
    return (
        spectrum if return_complex or (return_complex is None and isinstance(frames, Complex)) else _pairs(b, spectrum)
    )


@rule("aten.istft")
def istft(
    b: Builder,
    x: Complex,
    n_fft: Int,
    hop_length: Int | None = None,
    win_length: Int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """`onesided` is not needed: a real signal is rebuilt from the first half of the frequencies either way."""
    taper = _centred_window(b, window, x.real, n_fft, win_length)
    if isinstance(taper, Complex):
        raise Refusal("a complex window is not supported")
    hop, frames, last = n_fft // 4 if hop_length is None else hop_length, b.dim(x.real, -1), b.rank(x.real) - 1
    total, indices = n_fft + hop * (frames - 1), flat(b, _frame_indices(b, frames, n_fft, hop))
    start = n_fft // 2 if center else 0

    def overlapped(pieces: Value) -> Value:
        leading = b.shape(pieces)[:-2]
        blank = filled(b, [*leading, total], 0, b.dtype(pieces))
        joined = index_add(b, blank, -1, indices, b.Reshape(pieces, [*leading, frames * n_fft]))
        return part(b, joined, -1, start, total - start if length is None else start + length)

    def restored(pieces: Value) -> Value:
        signal = b.Div(overlapped(b.Mul(pieces, taper)), overlapped(b.Expand(b.Mul(taper, taper), [frames, n_fft])))
        return signal if length is None else fourier.with_length(b, signal, last - 1, length)

    spectra = map_parts(lambda bins: move_axis(b, bins, -1, -2), x)
    kind, norm = "ifft" if return_complex else "irfft", "ortho" if normalized else None
    return map_parts(restored, _transform(b, kind, spectra, [(last, n_fft)], norm))
