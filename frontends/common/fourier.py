"""Discrete Fourier transforms along one axis, of complex tensors held with a last axis of two.

`axis` counts from the front. A length crops the signal or pads it with zeros. Nothing is normalised.
"""

from __future__ import annotations

import numpy as np
from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int


def pack(b: Builder, real: Value, imag: Value) -> Value:
    return b.Concat(b.Unsqueeze(real, [-1]), b.Unsqueeze(imag, [-1]), axis=-1)


def unpack(b: Builder, pairs: Value) -> tuple[Value, Value]:
    return b.Gather(pairs, 0, axis=-1), b.Gather(pairs, 1, axis=-1)


def conjugate(b: Builder, pairs: Value) -> Value:
    return b.Mul(pairs, np.array([1, -1], b.dtype(pairs).numpy()))


def with_length(b: Builder, x: Value, axis: int, length: Int) -> Value:
    size = b.dim(x, axis)
    if size == length:
        return x
    dims = list[Int](b.shape(x))
    dims[axis] = length
    pads: list[Int] = [0] * 2 * len(dims)
    pads[len(dims) + axis] = length - size  # a negative one crops
    return b.assume_shape(b.Pad(x, pads), dims)


def transform(b: Builder, pairs: Value, axis: int, length: Int, *, inverse: bool = False) -> Value:
    """The last axis may also have one element, for a real signal."""
    signal = with_length(b, pairs, axis, length)
    # Conjugating on both sides inverts without the division that ONNX's own inverse makes.
    if inverse and b.dim(signal, -1) == 2:
        signal = conjugate(b, signal)
    spectrum = b.assume_shape(b.DFT(signal, axis=axis), [*b.dims(signal)[:-1], 2])
    return conjugate(b, spectrum) if inverse else spectrum


def from_real(b: Builder, x: Value, axis: int, length: Int, *, inverse: bool = False) -> Value:
    """The `length // 2 + 1` frequencies that determine a real signal's spectrum."""
    spectrum = transform(b, b.Unsqueeze(x, [-1]), axis, length, inverse=inverse)
    return with_length(b, spectrum, axis, length // 2 + 1)


def to_real(b: Builder, pairs: Value, axis: int, length: Int, *, inverse: bool = True) -> Value:
    """The real signal of this length, from the first half of its spectrum."""
    half = with_length(b, pairs, axis, length // 2 + 1)
    # Each frequency stands for its mirror image too, except zero and the middle of an even length.
    mirrored = b.Mod(b.Range(0, b.const(2 * (length // 2) + 2), 2), b.const(length))
    counts = b.Add(b.cast(b.Greater(mirrored, 0), b.dtype(half)), 1)
    weighted = b.Mul(half, b.Unsqueeze(counts, list(range(1, b.rank(half) - axis))))
    weighted = b.assume_shape(weighted, b.dims(half))
    return b.Gather(transform(b, weighted, axis, length, inverse=inverse), 0, axis=-1)
