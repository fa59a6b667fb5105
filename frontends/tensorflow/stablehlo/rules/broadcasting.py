"""StableHLO spells out every broadcast. ONNX's elementwise operators need none, so they read what was broadcast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from converter.ir.builder import Builder, Value
from converter.ir.evaluation import SMALL_ELEMENTS
from converter.ir.nodes import is_op
from converter.ir.weights import weight_of


def _before_broadcast(b: Builder, x: Value) -> tuple[Value, Any]:
    """A smaller tensor, and the shape that expands it to `x`. If there is none: `x` and `None`."""
    node, weight = x.producer(), weight_of(x)
    if node is not None and is_op(node, "Expand") and node.inputs[0] is not None:
        return node.inputs[0], node.inputs[1]
    if weight is None or not 1 < weight.size <= SMALL_ELEMENTS:
        return x, None
    array = weight.numpy()  # the builder has folded the broadcast of a small constant
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if first.repeat(array.shape[axis], axis).tobytes() == array.tobytes():
            array = first
    if array.size == weight.size:
        return x, None
    return b.const(array.reshape(()) if array.size == 1 else array), list(weight.dims)


def broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an elementwise rule. If all its operands are broadcast, its result is broadcast instead."""

    @functools.wraps(function)
    def lower(b: Builder, *inputs: Value, **attributes: Any) -> Any:
        pairs = [_before_broadcast(b, x) for x in inputs]
        y = function(b, *(x for x, _ in pairs), **attributes)
        shapes = [shape for _, shape in pairs if shape is not None]
        if not shapes or any(shape is None and b.rank(x) for x, shape in pairs):
            return y
        if not isinstance(y, Value):
            return function(b, *inputs, **attributes)
        return b.Expand(y, shapes[0])

    return lower
