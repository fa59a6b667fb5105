"""Reductions, sorting and products."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ..model import element_type
from ..table import rule
from .operands import Axes, alike, axes_of, floats, truth


def _reduce(b: Builder, operator: str, x: Value, axis: Axes, keepdims: bool | None) -> Value:
    axes = axes_of(b, x, axis)
    return b.node(operator, [x, axes], {"keepdims": bool(keepdims)})[0] if axes else x


def _widened(b: Builder, x: Value) -> Value:
    """`keras.ops` sums booleans and narrow integers in 32 bits."""
    dtype = b.dtype(x)
    if dtype.is_floating_point() or dtype.bitwidth >= 32:
        return x
    return b.cast(x, DataType.INT32 if dtype.is_signed() or dtype == DataType.BOOL else DataType.UINT32)


def _plain(operator: str, prepare: Callable[[Builder, Value], Value] = lambda _, x: x) -> Callable[..., Value]:
    def reduction(
        b: Builder, x: Value, axis: Axes = None, keepdims: bool = False, initial: Any = None, dtype: str | None = None
    ) -> Value:
        y = _reduce(b, operator, b.cast(x, element_type(dtype)) if dtype else prepare(b, x), axis, keepdims)
        return y if initial is None else b.node(operator.removeprefix("Reduce"), [y, initial])[0]

    return reduction


rule("ops.Sum")(_plain("ReduceSum", _widened))
rule("ops.Prod")(_plain("ReduceProd", _widened))
rule("ops.Mean")(_plain("ReduceMean", lambda b, x: floats(b, x)[0]))
rule("ops.Max", "ops.Amax", "tf.math.reduce_max")(_plain("ReduceMax"))
rule("ops.Min", "ops.Amin", "tf.math.reduce_min")(_plain("ReduceMin"))
rule("ops.Logsumexp", "tf.math.reduce_logsumexp")(_plain("ReduceLogSumExp"))
rule("tf.math.reduce_sum")(_plain("ReduceSum"))
rule("tf.math.reduce_prod")(_plain("ReduceProd"))
rule("tf.math.reduce_mean")(_plain("ReduceMean"))


@rule("ops.Any", "tf.math.reduce_any")
def reduce_any(b: Builder, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return b.Greater(_reduce(b, "ReduceSum", b.cast(truth(b, x), DataType.INT32), axis, keepdims), 0)


@rule("ops.All", "tf.math.reduce_all")
def reduce_all(b: Builder, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return b.Not(reduce_any(b, b.Not(truth(b, x)), axis, keepdims))


@rule("ops.CountNonzero")
def count_nonzero(b: Builder, x: Value, axis: Axes = None) -> Value:
    return _reduce(b, "ReduceSum", b.cast(truth(b, x), DataType.INT32), axis, False)


@rule("ops.Var", "tf.math.reduce_variance")
def variance_of(b: Builder, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    (x,) = floats(b, x)
    centred = b.Sub(x, _reduce(b, "ReduceMean", x, axis, True))
    return _reduce(b, "ReduceMean", b.Mul(centred, centred), axis, keepdims)


@rule("ops.Std", "tf.math.reduce_std")
def deviation(b: Builder, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return b.Sqrt(variance_of(b, x, axis, keepdims))


@rule("ops.Moments", "tf.nn.moments")
def moments(b: Builder, x: Value, axes: Axes, keepdims: bool = False, synchronized: bool = False) -> list[Value]:
    return [_reduce(b, "ReduceMean", x, axes, keepdims), variance_of(b, x, axes, keepdims)]


@rule("ops.Norm", "tf.norm", "tf.v1.norm")
def norm(b: Builder, x: Value, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Value:
    if ord in (None, "fro", "euclidean"):
        return _reduce(b, "ReduceL2", x, axis, keepdims)
    if len(axes_of(b, x, axis)) > 1 or not 0 < ord < float("inf"):
        raise Refusal(f"the order {ord} is not supported over these axes", "export a SavedModel and convert that")
    return b.Pow(_reduce(b, "ReduceSum", b.Pow(b.Abs(x), ord), axis, keepdims), 1 / ord)


def _position_rules(operator: str, operation: str, function: str) -> None:
    @rule(operation)
    def of_keras(b: Builder, x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        if axis is None:
            y = b.Reshape(of_keras(b, b.Reshape(x, [-1]), 0), [1] * b.rank(x) * keepdims)
            return b.cast(y, DataType.INT32)
        return b.cast(b.node(operator, [x], {"axis": axis, "keepdims": keepdims})[0], DataType.INT32)

    @rule(function)
    def of_tensorflow(b: Builder, x: Value, axis: int | None = None, output_type: str = "int64") -> Value:
        return b.cast(b.node(operator, [x], {"axis": axis or 0, "keepdims": False})[0], element_type(output_type))


_position_rules("ArgMax", "ops.Argmax", "tf.math.argmax")
_position_rules("ArgMin", "ops.Argmin", "tf.math.argmin")


@rule("ops.Cumsum")
def cumulative_sum(b: Builder, x: Value, axis: int | None = None, dtype: str | None = None) -> Value:
    x = b.cast(x, element_type(dtype) if dtype else DataType.INT32 if b.dtype(x) == DataType.BOOL else None)
    return b.CumSum(b.Reshape(x, [-1]) if axis is None else x, b.const(axis or 0))


@rule("tf.math.cumsum")
def cumsum(b: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    return b.CumSum(x, b.const(axis), exclusive=exclusive, reverse=reverse)


@rule("ops.TopK", "tf.math.top_k")
def top_k(b: Builder, x: Value, k: Any = 1, sorted: bool = True, is_stable: bool = True) -> list[Value]:
    values, positions = b.node("TopK", [x, [k]], outputs=2)
    return [values, b.cast(positions, DataType.INT32)]


def _sorted(b: Builder, x: Value, axis: int | None) -> list[Value]:
    x, axis = (b.Reshape(x, [-1]), 0) if axis is None else (x, axis)
    return b.node("TopK", [x, [b.dim(x, axis)]], {"axis": axis, "largest": False}, outputs=2)


@rule("ops.Sort")
def sort(b: Builder, x: Value, axis: int | None = -1) -> Value:
    return _sorted(b, x, axis)[0]


@rule("ops.Argsort")
def argsort(b: Builder, x: Value, axis: int | None = -1) -> Value:
    return b.cast(_sorted(b, x, axis)[1], DataType.INT32)


@rule("ops.Matmul")
def matmul(b: Builder, x: Any, y: Any) -> Value:
    return b.MatMul(*alike(b, x, y))


@rule("tf.linalg.matmul")
def matmul_of_tensorflow(
    builder: Builder, a: Any, /, b: Any, transpose_a: bool = False, transpose_b: bool = False, **adjoint: bool
) -> Value:
    def side(x: Value, transposed: bool) -> Value:
        rank = builder.rank(x)
        return builder.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2]) if transposed else x

    left, right = alike(builder, a, b)
    left, right = (
        side(left, transpose_a or adjoint.pop("adjoint_a", False)),
        side(right, transpose_b or adjoint.pop("adjoint_b", False)),
    )
    for name in sorted(name for name, value in adjoint.items() if value):
        raise Refusal(f"'{name}' is unknown or not supported")
    return builder.MatMul(left, right)


@rule("ops.Einsum")
def einsum(b: Builder, *operands: Any, subscripts: str) -> Value:
    return b.Einsum(*alike(b, *operands), equation=subscripts.replace(" ", ""))


@rule("ops.Tensordot")
def tensordot(b: Builder, x: Any, y: Any, axes: int | Sequence[Axes] = 2) -> Value:
    x, y = alike(b, x, y)
    sides = [range(-axes, 0), range(axes)] if isinstance(axes, int) else axes
    left, right = list(string.ascii_lowercase[: b.rank(x)]), list(string.ascii_lowercase[b.rank(x) :][: b.rank(y)])
    for first, second in zip(*([side] if isinstance(side, int) else side or () for side in sides), strict=True):
        right[second] = left[first]
    kept = [letter for letter in left + right if letter not in left or letter not in right]
    return b.Einsum(x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


@rule("ops.Dot")
def dot(b: Builder, x: Any, y: Any) -> Value:
    x, y = alike(b, x, y)
    if not b.rank(x) or not b.rank(y):
        return b.Mul(x, y)
    return b.MatMul(x, y) if b.rank(y) <= 2 else tensordot(b, x, y, [-1, -2])
