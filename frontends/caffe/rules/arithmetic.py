"""Products, sums and reductions."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.indices import require_not_negative

from ..layer import Layer
from ..settings import Positive
from .activations import affine
from .table import axis_of, require_images, require_same, rule


class Combination(enum.Enum):
    PROD = 0
    SUM = 1
    MAX = 2


class Reduction(enum.Enum):
    SUM = 1
    ASUM = 2
    SUMSQ = 3
    MEAN = 4


@rule("InnerProduct")
def inner_product(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    num_output: Positive,
    bias_term: bool = True,
    axis: int = 1,
    transpose: bool = False,
) -> Value:
    axis = axis_of(b, x, axis)
    features = features_from(b, x, axis)
    shape = [features, num_output] if transpose else [num_output, features]
    return project(b, x, axis, *layer.weights(shape, *[[num_output]] * bias_term), transposed=transpose)


def features_from(b: Builder, x: Value, axis: int) -> int:
    sizes = b.dims(x)[axis:]
    if not all(isinstance(size, int) for size in sizes):
        raise Refusal(
            "its weights need a fixed number of features, but its bottom has a dynamic size",
            "fix the sizes that reach it with --input-shape; the batch may stay dynamic",
        )
    return math.prod(map(int, sizes))


def project(
    b: Builder, x: Value, axis: int, matrix: Value, bias: Value | None = None, *, transposed: bool = False
) -> Value:
    """Flatten the axes from `axis` on, and multiply by a matrix of shape [outputs, features]."""
    rows = x if (axis, b.rank(x)) == (1, 2) else b.Flatten(x, axis=axis)
    y = b.Gemm(rows, matrix, bias, transB=None if transposed else 1)
    return y if axis == 1 else b.Reshape(y, [*b.shape(x)[:axis], b.dim(y, 1)])


@rule("Embed")
def embed(
    b: Builder, layer: Layer, ids: Value, *, num_output: Positive, input_dim: Positive, bias_term: bool = True
) -> Value:
    table, *bias = layer.weights([input_dim, num_output], *[[num_output]] * bias_term)
    require_not_negative(b, ids := b.cast(ids, ir.DataType.INT64), f"no negative id at '{layer.name}'")
    rows = b.Gather(table, ids, axis=0)
    return b.Add(rows, *bias) if bias else rows


@rule("Eltwise")
def eltwise(
    b: Builder,
    layer: Layer,
    first: Value,
    *others: Value,
    operation: Combination = Combination.SUM,
    coeff: Sequence[float] = (),
) -> Value:
    bottoms = [first, *others]
    for other in others:
        require_same(b.dims(first), b.dims(other))
        if b.dims(first) != b.dims(other):  # ONNX would broadcast a dynamic size of 1
            b.require(b.Equal(b.const(b.shape(first)), b.const(b.shape(other))), f"equal shapes at '{layer.name}'")
    if coeff and (len(coeff) != len(bottoms) or operation is Combination.PROD):
        raise Refusal("'coeff' needs one value for each bottom, and the operation SUM")
    if operation is Combination.MAX:
        return b.Max(*bottoms)
    terms = [affine(b, x, factor) for x, factor in zip(bottoms, coeff, strict=True)] if coeff else bottoms
    return functools.reduce(b.Add if operation is Combination.SUM else b.Mul, terms)


@rule("Scale")
def scale(
    b: Builder,
    layer: Layer,
    x: Value,
    factor: Value | None = None,
    *,
    axis: int = 1,
    num_axes: int = 1,
    bias_term: bool = False,
) -> Value:
    if factor is None:
        factor, *shift = layer.weights(*[_span(b, x, axis, num_axes)] * (1 + bias_term))
    else:
        shift = layer.weights(b.shape(factor)) if bias_term else []
    y = b.Mul(x, _aligned(b, factor, x, axis))
    return b.Add(y, _aligned(b, shift[0], x, axis)) if shift else y


@rule("Bias")
def add_bias(
    b: Builder, layer: Layer, x: Value, shift: Value | None = None, *, axis: int = 1, num_axes: int = 1
) -> Value:
    if shift is None:
        (shift,) = layer.weights(_span(b, x, axis, num_axes))
    return b.Add(x, _aligned(b, shift, x, axis))


def _span(b: Builder, x: Value, axis: int, num_axes: int) -> list[Int]:
    rest = b.shape(x)[axis_of(b, x, axis) :] if num_axes else []
    if not -1 <= num_axes <= len(rest):
        raise Refusal(f"'num_axes' is {num_axes}, and its bottom has {len(rest)} axes from axis {axis} on")
    return rest if num_axes == -1 else rest[:num_axes]


def _aligned(b: Builder, operand: Value, x: Value, axis: int) -> Value:
    """Reshape an operand for broadcasting: Caffe aligns it at `axis`, and ONNX at the last axis."""
    rank = b.rank(operand)
    if rank == 0:
        return operand
    rest = b.dims(x)[axis_of(b, x, axis) :]
    require_same(rest[:rank], b.dims(operand))
    return b.Unsqueeze(operand, list(range(rank, len(rest)))) if len(rest) > rank else operand


@rule("Axpy")
def axpy(b: Builder, _: Layer, gate: Value, x: Value, y: Value) -> Value:
    require_images(b, x)
    require_same(b.dims(x), b.dims(y))
    gate = b.Unsqueeze(gate, [2, 3]) if b.rank(gate) == 2 else gate
    require_same(b.dims(gate), [*b.dims(x)[:2], 1, 1])
    return b.Add(b.Mul(gate, x), y)


@rule("Reduction")
def reduction(
    b: Builder, _: Layer, x: Value, *, operation: Reduction = Reduction.SUM, axis: int = 0, coeff: float = 1.0
) -> Value:
    reduce = {
        Reduction.SUM: b.ReduceSum,
        Reduction.ASUM: b.ReduceL1,
        Reduction.SUMSQ: b.ReduceSumSquare,
        Reduction.MEAN: b.ReduceMean,
    }[operation]
    return affine(b, reduce(x, list(range(axis_of(b, x, axis), b.rank(x))), keepdims=0), coeff)


@rule("ArgMax")
def argmax(
    b: Builder, _: Layer, x: Value, *, out_max_val: bool = False, top_k: Positive = 1, axis: int | None = None
) -> Value:
    if axis is not None:
        positions, values = _largest(b, x, axis_of(b, x, axis), top_k)
        return values if out_max_val else positions
    positions, values = _largest(b, b.Flatten(x, axis=1), 1, top_k)
    rows = b.Concat(positions, values, axis=1) if out_max_val else positions
    return b.Reshape(rows, [0, 1 + out_max_val, top_k] + [1] * (b.rank(x) - 3))


def _largest(b: Builder, x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """The indices (as floats) and values of the largest elements. On ties, Caffe takes the last and TopK the first."""
    if count == 1:
        positions, values = b.ArgMax(x, axis=axis, select_last_index=1), b.ReduceMax(x, [axis])
    else:
        backwards = b.Slice(x, [-1], [-(2**63)], [axis], [-1])
        values, from_the_end = b.node("TopK", [backwards, [count]], {"axis": axis}, 2)
        positions = b.Sub(b.dim(x, axis) - 1, from_the_end)
    return b.cast(positions, ir.DataType.FLOAT), values
