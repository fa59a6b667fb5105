"""Reductions, norms and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ...rules import reductions
from ...rules.shapes import one_size
from .arithmetic import apply_mode, promoted
from .table import rule

Axes = int | Sequence[int] | None


def reduce(mode: str, b: Builder, inp: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    if mode == "MEAN":
        # MegEngine's mean is float32 whatever it is given.
        inp = b.cast(inp, DataType.FLOAT)
    elif mode in ("SUM", "PRODUCT") and b.dtype(inp) == DataType.BOOL:
        inp = b.cast(inp, DataType.INT32)
    axes = [axis] if isinstance(axis, int) else axis
    return reductions.reduce_axes(b, inp, mode, axes, keep=keepdims and axis is not None)


def _position(find: Callable[..., Value], b: Builder, inp: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    if isinstance(axis, list | tuple):
        raise Refusal("it takes several axes, which MegEngine computes wrongly (it compares indices, not values)")
    return find(b, b.Reshape(inp, [-1]) if axis is None else inp, axis=axis or 0, keep=keepdims)


for _name, _mode in {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "mean": "MEAN"}.items():
    rule(f"F.{_name}", f"Tensor.{_name}")(functools.partial(reduce, _mode))
rule("F.argmax")(functools.partial(_position, reductions.argmax))
rule("F.argmin")(functools.partial(_position, reductions.argmin))
rule("F.cumsum")(reductions.cumsum)
rule("F.sort")(reductions.sort)


@rule("F.var")
def variance(b: Builder, inp: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    centred = apply_mode("SUB", b, inp, reduce("MEAN", b, inp, axis, keepdims=True))
    return reduce("MEAN", b, b.Mul(centred, centred), axis, keepdims)


@rule("F.std")
def deviation(b: Builder, inp: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return b.Sqrt(variance(b, inp, axis, keepdims))


@rule("F.norm")
def norm(b: Builder, inp: Value, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Value:
    if ord == 0:
        return reduce("SUM", b, apply_mode("NEQ", b, inp, 0), axis, keepdims)
    if ord in (math.inf, -math.inf):  # over all elements, whatever the axis
        return reduce("MAX" if ord == math.inf else "MIN", b, b.Abs(inp))
    (x,) = promoted(b, inp, floating=True)
    if ord is None or ord == 2:
        return b.Sqrt(reduce("SUM_SQR", b, x, axis, keepdims))
    return apply_mode("POW", b, reduce("SUM", b, apply_mode("POW", b, b.Abs(x), ord), axis, keepdims), 1 / ord)


@rule("F.normalize")
def normalize(b: Builder, inp: Value, ord: float | None = None, axis: Axes = None, eps: float = 1e-12) -> Value:
    return apply_mode("TRUE_DIV", b, inp, apply_mode("MAX", b, norm(b, inp, ord, axis, keepdims=True), eps))


@rule("F.logsumexp")
def log_sum_exp(b: Builder, inp: Value, axis: Axes, keepdims: bool = False) -> Value:
    peak = reduce("MAX", b, inp, axis, keepdims=True)
    rest = b.Log(reduce("SUM", b, b.Exp(b.Sub(inp, peak)), axis, keepdims))
    # MegEngine drops every axis of size 1 from the peak, not only the reduced ones.
    ones = [at for at, size in enumerate(b.dims(peak)) if size == 1]
    return b.Add(peak if keepdims or not ones else b.Squeeze(peak, ones), rest)


@rule("F.logsoftmax")
def log_softmax(b: Builder, inp: Value, axis: Axes) -> Value:
    if isinstance(axis, int):
        return b.LogSoftmax(inp, axis=axis)
    return b.Sub(inp, log_sum_exp(b, inp, axis, keepdims=True))


@rule("F.softmax")
def softmax(b: Builder, inp: Value, axis: Axes = None) -> Value:
    if isinstance(axis, list | tuple):
        return b.Exp(log_softmax(b, inp, axis))
    return b.Softmax(inp, axis=int(b.rank(inp) not in (0, 1, 3)) if axis is None else axis)


@rule("F.argsort")
def argsort(b: Builder, inp: Value, descending: bool = False) -> Value:
    return reductions.sort(b, inp, descending)[1]


@rule("F.topk")
def top_k(
    b: Builder, inp: Value, k: Any, descending: bool = True, kth_only: bool = False, no_sort: bool = False
) -> list[Value]:
    count = one_size(b, k)
    values, indices = reductions.top_k(
        b, inp, -count if descending else count, mode="KTH_ONLY" if kth_only else "SORTED"
    )
    if kth_only:  # MegEngine returns the index of the first element with this value
        indices = reductions.argmax(b, b.Equal(inp, b.Unsqueeze(values, [-1])), axis=-1, keep=False)
    return [values, indices]
