"""Fuses the formulas of LayerNormalization and RMSNormalization. A later pass folds in a following scale or bias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting, static_dims
from converter.passes.matching import (
    FUSED_TYPES,
    available,
    axes_of,
    either_order,
    operand,
    producer_of,
    producer_with_one_reader,
    rank_of,
    same_shape,
    scalar_of,
)
from converter.passes.polynomials import Polynomial, Term, expanded, feeding, term, times
from converter.passes.reshapes import RESHAPES
from converter.passes.sweep import Replacement, rewrites


class _Spread(NamedTuple):
    """`sqrt(mean(x * x) + epsilon)` over the last axes of `x`."""

    x: ir.Value
    mean: ir.Node
    sizes: tuple[int, ...]
    epsilon: float
    reciprocal: Term


@rewrites("Div", "Mul", "Add", "Sub")
def normalization(node: ir.Node) -> Replacement:
    y = node.outputs[0]
    if y.dtype not in FUSED_TYPES or not available("LayerNormalization", node):
        return None
    for root in feeding(node, ("Sqrt", "Pow"), 3):
        if (spread := _spread(root)) is None or not same_shape(spread.x, y):
            continue
        for op_type, x, mean in _candidates(spread):
            deviation = {term(x): 1.0} if mean is None else {term(x): 1.0, term(mean): -1.0}
            parameters = _scale_and_bias(expanded(y, {x}.__contains__), deviation, spread)
            if parameters is None or not available(op_type, node) or (mean is None and parameters[1] is not None):
                continue
            b = Builder.before(node, spread.mean, root)
            scale = parameters[0] or b.const(np.ones(spread.sizes), y.dtype)
            settings = {"axis": -len(spread.sizes), "epsilon": spread.epsilon}
            return b.node(op_type, [x, scale, parameters[1]], settings)[0]
    return None


@rewrites(*RESHAPES)
def normalize_in_place(node: ir.Node) -> Replacement:
    """Remove the Reshapes that Keras puts before and after a LayerNormalization."""
    norm = producer_with_one_reader(node, node.inputs[0], "LayerNormalization")
    reshape = None if norm is None else producer_of(norm.inputs[0], *RESHAPES)
    if norm is None or reshape is None or not same_shape(x := operand(reshape), node.outputs[0]):
        return None
    sizes = (dims_of(norm.inputs[0]) or ())[setting(norm, "axis") :]
    last = (dims_of(x) or ())[-1:]
    if (
        not last
        or tuple(size for size in sizes if size != 1) != last
        or any(dims_of(p) != sizes for p in norm.inputs[1:])
    ):
        return None
    b = Builder.before(node, reshape, norm)
    return b.LayerNormalization(x, *(b.Reshape(p, [-1]) for p in norm.inputs[1:]), epsilon=setting(norm, "epsilon"))


def _spread(root: ir.Node) -> _Spread | None:
    power = 0.5 if root.op_type == "Sqrt" else scalar_of(root.inputs[1])
    add = producer_of(root.inputs[0], "Add")
    if add is None or power not in (0.5, -0.5):
        return None
    for variance, small in either_order(add):
        mean, epsilon = producer_of(variance, "ReduceMean"), scalar_of(small)
        if mean is None or epsilon is None or epsilon < 0 or (x := _squared(operand(mean))) is None:
            continue
        if (sizes := _last_sizes(mean)) and rank_of(x) == rank_of(variance):
            return _Spread(x, mean, sizes, epsilon, frozenset({(root.outputs[0], -1 if power > 0 else 1)}))
    return None


def _squared(value: ir.Value) -> ir.Value | None:
    if (power := producer_of(value, "Pow")) and scalar_of(power.inputs[1]) == 2:
        return operand(power)
    product = producer_of(value, "Mul")
    return operand(product) if product and product.inputs[0] is product.inputs[1] else None


def _last_sizes(mean: ir.Node) -> tuple[int, ...] | None:
    """The sizes of the axes that a ReduceMean averages, if they are the last axes, fixed, and kept with keepdims."""
    axes, dims = axes_of(mean), dims_of(mean.inputs[0]) or ()
    if axes is None or not setting(mean, "keepdims"):
        return None
    # Whether an axis of 1 is averaged makes no difference.
    first = next((axis for axis in axes if dims[axis] != 1), axes[-1])
    sizes = tuple(size for size in dims[first:] if isinstance(size, int) and size)
    whole = all(axis in axes or dims[axis] == 1 for axis in range(first, len(dims)))
    return sizes if whole and len(sizes) == len(dims) - first else None


def _candidates(spread: _Spread) -> list[tuple[str, ir.Value, ir.Value | None]]:
    """The operators that could have this denominator, each with its input and the mean that it subtracts."""
    found: list[tuple[str, ir.Value, ir.Value | None]] = []
    if difference := producer_of(spread.x, "Sub"):
        for x, centre in either_order(difference):
            mean = producer_of(centre, "ReduceMean")
            if mean and mean.inputs[0] is x and _last_sizes(mean) == spread.sizes:
                found.append(("LayerNormalization", x, centre))
    return found or [("RMSNormalization", spread.x, None)]


def _scale_and_bias(
    found: Polynomial, deviation: Polynomial, spread: _Spread
) -> tuple[ir.Value | None, ir.Value | None] | None:
    """Match `deviation / spread * scale + bias`. The scale and the bias are optional."""
    vectors = {value for key in found for value, _ in key if static_dims(value) == spread.sizes}
    for scale in (None, *vectors):
        factor = times(spread.reciprocal, term(scale)) if scale else spread.reciprocal
        scaled = {times(key, factor): sign for key, sign in deviation.items()}
        for bias in (None, *vectors):
            if found == (scaled | {term(bias): 1.0} if bias else scaled):
                return scale, bias
    return None
