"""Constants, filled tensors, ranges and random numbers."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.weights import Weight, array_of, computed
from converter.ops.complex import COMPLEX_PARTS, Complex
from converter.ops.indices import require_not_negative
from converter.ops.tensors import arange, filled

from .table import rule
from .tensor_utils import constant, here, int64, trailing

# Smaller constants are mostly axes and sizes, which need no name and can be shared.
_NAMED_ELEMENTS = 9


def stored_tensor(b: Builder, weight: Weight, name: str) -> Value | Complex:
    if weight.dtype in COMPLEX_PARTS:
        parts = (computed(COMPLEX_PARTS[weight.dtype], weight.dims, part, weight) for part in (np.real, np.imag))
        return Complex(*map(b.const, parts))
    return b.const(weight, name=name) if weight.size >= _NAMED_ELEMENTS else b.const(weight.numpy())


@rule("Const", "HostConst")
def const(b: Builder, *, value: Weight, node_name: str = "") -> Value | Complex:
    return stored_tensor(b, value, node_name)


@rule("Fill")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.Expand(value, int64(b, shape))


@rule("Empty")
def empty(b: Builder, shape: Value, *, dtype: DataType, init: bool = False) -> Value:
    return filled(b, shape, 0, dtype)


@rule("ZerosLike")
def zeros_like(b: Builder, x: Value) -> Value:
    return filled(b, b.Shape(x), 0, b.dtype(x))


@rule("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return filled(b, b.Shape(x), 1, b.dtype(x))


@rule("Range")
def range_(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    dtype, step = b.dtype(start), array_of(delta)
    text = f"a range whose step leads towards its limit{here(b)}"  # ONNX would give an empty one
    if step is not None and step > 0 and dtype.is_integer():
        require_not_negative(b, limit if array_of(start) == 0 else b.Sub(limit, start), text)
    else:
        b.require(b.Not(b.Less(b.Mul(b.Sub(limit, start), b.Sign(delta)), 0)), text)
    if not dtype.is_floating_point():
        return b.Range(start, limit, delta)
    wide = dtype if dtype.bitwidth >= 32 else DataType.FLOAT
    # onnxruntime's Range adds the step repeatedly, so rounding errors build up. Multiply instead.
    start, limit, delta = (b.cast(x, wide) for x in (start, limit, delta))
    count = b.size(int64(b, b.Ceil(b.Div(b.Sub(limit, start), delta))))
    return b.cast(b.Add(start, b.Mul(arange(b, count, wide), delta)), dtype)


@rule("LinSpace")
def lin_space(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    step = b.Div(b.Sub(stop, start), b.Max(b.Sub(b.cast(count, b.dtype(start)), 1), 1))
    return b.Add(start, b.Mul(arange(b, b.size(count), b.dtype(start)), step))


@rule("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    # ONNX's OneHot counts a negative index from the end. In TensorFlow it gives a row of `off`.
    axis %= b.rank(indices) + 1
    classes = trailing(b, arange(b, b.size(depth)), b.rank(indices) - axis)
    return b.Where(b.Equal(b.Unsqueeze(int64(b, indices), [axis]), classes), on, off)


# The numbers follow the same distributions as TensorFlow's, but no seed makes them the same numbers.


def _uniform(b: Builder, shape: Value | list[Int], dtype: DataType) -> Value:
    return b.RandomUniformLike(filled(b, shape, 0, dtype))


@rule("RandomUniform")
def random_uniform(b: Builder, shape: Value, *, dtype: DataType, seed: int = 0, seed2: int = 0) -> Value:
    return _uniform(b, shape, dtype)


@rule("RandomStandardNormal")
def random_normal(b: Builder, shape: Value, *, dtype: DataType, seed: int = 0, seed2: int = 0) -> Value:
    return b.RandomNormalLike(filled(b, shape, 0, dtype))


@rule("RandomUniformInt")
def random_integers(b: Builder, shape: Value, low: Value, high: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    scaled = b.Mul(_uniform(b, shape, DataType.DOUBLE), b.cast(b.Sub(high, low), DataType.DOUBLE))
    return b.Add(b.cast(scaled, b.dtype(low)), low)


@rule("RandomShuffle")
def random_shuffle(b: Builder, x: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    count = [b.dim(x, 0)]
    return b.Gather(x, b.node("TopK", [_uniform(b, count, DataType.DOUBLE), count], outputs=2)[1], axis=0)


@rule("Multinomial")
def multinomial(
    b: Builder, logits: Value, count: Value, *, output_dtype: DataType = DataType.INT64, seed: int = 0, seed2: int = 0
) -> Value:
    return b.Multinomial(
        b.cast(logits, DataType.FLOAT), sample_size=constant(b, count, "num_samples"), dtype=output_dtype
    )
