"""Exact forms of the floating-point operators whose onnxruntime kernels are wrong at an edge."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.dtypes import HALVES
from converter.ir.nodes import setting

Results = Sequence[Value]

_MINUS_INFINITY, _NUMBER, _NAN = 0, 1, 2  # kinds of value in a pooling window


def reduced_axes(b: Builder, node: ir.Node, x: Value) -> list[int]:
    if node.op_type.startswith("Global"):
        return list(range(2, b.rank(x)))
    return [axis % b.rank(x) for axis in setting(node, "axes", []) or range(b.rank(x))]


def sigmoid(b: Builder, node: ir.Node, x: Value) -> Results:
    """The kernel is a rational approximation. It reaches 0 at -16, and passes 1 near 18."""
    wide = b.cast(x, ir.DataType.FLOAT) if x.dtype in HALVES else x
    return [b.cast(b.Reciprocal(b.Add(b.Exp(b.Neg(wide)), 1)), x.dtype)]


def tanh(b: Builder, node: ir.Node, x: Value) -> Results:
    """The kernel overshoots 1 by a rounding error."""
    return [b.Clip(b.Tanh(x), -1, 1)]


def rounded_tanh(b: Builder, node: ir.Node, x: Value) -> Results:
    """The kernel reaches 1 at other inputs than the true value does, when that is rounded to float32."""
    return [b.cast(b.Tanh(b.cast(x, ir.DataType.DOUBLE)), x.dtype)]


def clip(b: Builder, node: ir.Node, x: Value, low: Value | None = None, high: Value | None = None) -> Results:
    """A bound that is left out is the largest finite number, so Clip would make an infinity finite."""
    x = x if low is None else b.Max(x, low)
    return [x if high is None else b.Min(x, high)]


def mean(b: Builder, node: ir.Node, x: Value, *_: Value | None) -> Results:
    """The kernel's mean of no elements is 0, not NaN."""
    axes = reduced_axes(b, node, x)
    count = b.const(math.prod(b.dim(x, axis) for axis in axes))
    return [b.Where(b.Equal(count, 0), math.nan, b.ReduceMean(x, axes, keepdims=setting(node, "keepdims", 1)))]


def extreme(b: Builder, node: ir.Node, x: Value, *_: Value | None) -> Results:
    """The kernels skip some NaNs. A sum of absolute values is NaN exactly if there is one, even among infinities."""
    axes, keepdims = reduced_axes(b, node, x), setting(node, "keepdims", 1)
    reduce = b.ReduceMin if node.op_type == "ReduceMin" else b.ReduceMax
    return [b.Where(b.IsNaN(b.ReduceL1(x, axes, keepdims=keepdims)), math.nan, reduce(x, axes, keepdims=keepdims))]


def max_pool(b: Builder, node: ir.Node, x: Value) -> Results:
    """The kernel skips some NaNs, and makes -inf finite. A second pooling finds what kind of value each window has."""
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    kinds = b.Where(b.IsNaN(x), _NAN, b.Cast(b.Greater(x, -math.inf), to=ir.DataType.FLOAT))
    largest, *position = b.node("MaxPool", [x], settings, len(node.outputs))
    kind, *position_of_kind = b.node("MaxPool", [kinds], settings, len(node.outputs))
    has_nan = b.Equal(kind, _NAN)
    exact = b.Where(has_nan, math.nan, b.Where(b.Equal(kind, _MINUS_INFINITY), -math.inf, largest))
    pairs = zip(position, position_of_kind, strict=True)
    return [exact, *(b.Where(b.Equal(kind, _NUMBER), *pair) for pair in pairs)]


def max_pool_skipping_nan(b: Builder, node: ir.Node, x: Value) -> Results:
    """The kernel returns some NaNs, depending on their place in the window."""
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    return b.node("MaxPool", [b.Where(b.IsNaN(x), b.dtype(x).min, x)], settings, len(node.outputs))


def top_k(b: Builder, node: ir.Node, x: Value, k: Value) -> Results:
    """The kernel does not order NaN. It ranks above infinity."""
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    keys = b.Where(b.IsNaN(x), math.inf, b.Min(b.cast(x, ir.DataType.DOUBLE), ir.DataType.DOUBLE.max))
    order = b.node("TopK", [keys, k], settings, 2)[1]
    return [b.GatherElements(x, order, axis=setting(node, "axis")), order]
