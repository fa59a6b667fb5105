"""Discrete Fourier transforms along one axis, of complex tensors held with a last axis of two.

`axis` counts from the front. A length crops the signal or pads it with zeros. Nothing is normalised.
"""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int

# Up to this length a transform is a matrix product, which every opset and runtime has.
_LONGEST_PRODUCT = 512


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
    dims = b.shape(x)
    dims[axis] = length
    pads = list[Int]([0] * 2 * len(dims))
    pads[len(dims) + axis] = length - size  # a negative pad crops
    return b.assume_shape(b.Pad(x, pads), dims)


def transform(b: Builder, pairs: Value, axis: int, length: Int, *, inverse: bool = False) -> Value:
    """A transform along `axis`. The last axis has size 2 for a complex signal, and size 1 for a real one."""
    signal = with_length(b, pairs, axis, length)
    if isinstance(length, int) and length <= _LONGEST_PRODUCT:
        return _by_product(b, signal, axis, length, inverse)
    # Conjugating before and after gives the inverse, without the division by the length that ONNX's makes.
    if inverse and b.dim(signal, -1) == 2:
        signal = conjugate(b, signal)
    # Except at powers of two, onnxruntime's float32 transform keeps only three or four digits.
    precise = None if isinstance(length, int) and length.bit_count() == 1 else DataType.DOUBLE
    spectrum = b.assume_shape(b.DFT(b.cast(signal, precise), axis=axis), [*b.dims(signal)[:-1], 2])
    return b.cast(conjugate(b, spectrum) if inverse else spectrum, b.dtype(signal))


def _by_product(b: Builder, signal: Value, axis: int, length: int, inverse: bool) -> Value:
    turns = np.outer(np.arange(length), np.arange(length)) % length / length
    waves = np.exp((2j if inverse else -2j) * np.pi * turns)
    parts = int(b.dim(signal, -1))
    basis = np.stack([waves, 1j * waves][:parts], axis=1).view(np.float64).reshape(parts * length, 2 * length)
    order = [*range(axis), *range(axis + 1, b.rank(signal) - 1), axis, b.rank(signal) - 1]
    rows = b.Transpose(signal, perm=order)
    product = b.MatMul(b.Reshape(rows, [-1, parts * length]), b.const(basis, b.dtype(signal)))
    return b.Transpose(b.Reshape(product, [*b.shape(rows)[:-1], 2], allowzero=1), perm=np.argsort(order))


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
