"""Proves that a mask hides from each query all keys that come after it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir import symbols
from converter.ir.nodes import dims_of, setting
from converter.ir.shapes.tracking import contents
from converter.ir.symbols import Dim
from converter.passes.matching import either_order, numbers_of, operand, producer_of
from converter.passes.reshapes import RESHAPES

_DEEPEST = 12
# Each comparison as `inputs[smaller] + gap <= inputs[1 - smaller]`.
_COMPARISONS = {"LessOrEqual": (0, 0), "Less": (0, 1), "GreaterOrEqual": (1, 0), "Greater": (1, 1)}


class _Counter(NamedTuple):
    """The integers from `first` on, along one axis, which is counted from the back. All other axes repeat them."""

    first: Dim
    length: Dim
    axis: int


def is_causal(mask: ir.Value, cached: Dim, new: Dim, totals: Collection[Dim]) -> bool:
    """Query i is at position `cached + i`. Each of `totals` is known to equal `cached + new`."""
    for node in filter(None, (producer_of(part, *_COMPARISONS) for part in _conjuncts(mask, _DEEPEST))):
        smaller, gap = _COMPARISONS[node.op_type]
        keys, queries = _counter(operand(node, smaller), _DEEPEST), _counter(operand(node, 1 - smaller), _DEEPEST)
        if keys is None or queries is None or keys.axis != -1 or keys.length not in totals or queries.length != new:
            continue
        lead = symbols.subtract(queries.first, symbols.add(keys.first, gap, cached))
        if (queries.axis == -2 or new == 1) and isinstance(lead, int) and lead <= 0:
            return True
    return False


def _conjuncts(mask: ir.Value, depth: int) -> Iterator[ir.Value]:
    """Masks that are all true wherever this one is, when broadcast against it."""
    node = producer_of(mask, "And", "Expand", "Unsqueeze", "Reshape") if depth else None
    if node is not None and node.op_type == "And":
        for index in (0, 1):
            yield from _conjuncts(operand(node, index), depth - 1)
    elif node is not None and (node.op_type == "Expand" or _only_adds_leading_axes(node)):
        yield from _conjuncts(operand(node), depth - 1)
    else:
        yield mask


def _only_adds_leading_axes(node: ir.Node) -> bool:
    before, after = dims_of(node.inputs[0]), dims_of(node.outputs[0])
    return before is not None and after == (1,) * (len(after or ()) - len(before)) + before


def _counter(value: ir.Value, depth: int) -> _Counter | None:
    node, dims = producer_of(value, "Range", "Add", "Sub", "Expand", *RESHAPES), dims_of(value)
    if value.dtype != ir.DataType.INT64 or dims is None or not depth:
        return None
    if (only := _single(value)) is not None:
        return _Counter(only, 1, -1)
    if (known := numbers_of(value)) is not None:
        counts = np.array_equal(known.ravel(), known.item(0) + np.arange(known.size))
        return _along_its_long_axis(known.item(0), known.size, dims) if counts else None
    if node is None:
        return None
    if node.op_type == "Range":
        first, limit = _single(operand(node, 0)), _single(operand(node, 1))
        if first is None or limit is None or setting(node, "delta") != 1:
            return None
        return _Counter(first, symbols.subtract(limit, first), -1)
    if node.op_type in ("Add", "Sub"):
        for x, other in either_order(node)[: 2 if node.op_type == "Add" else 1]:
            if (shift := _single(other)) is not None and (inner := _counter(x, depth - 1)):
                move = symbols.add if node.op_type == "Add" else symbols.subtract
                return inner._replace(first=move(inner.first, shift))
        return None
    inner = _counter(operand(node), depth - 1)
    if inner is None or node.op_type == "Expand":
        return inner
    not_repeated = sum(size != 1 for size in dims_of(node.inputs[0]) or ()) == (inner.length != 1)
    return _along_its_long_axis(inner.first, inner.length, dims) if not_repeated else None


def _along_its_long_axis(first: Dim, length: Dim, dims: tuple[Dim, ...]) -> _Counter | None:
    long = [axis - len(dims) for axis, size in enumerate(dims) if size != 1] or [-1]
    return _Counter(first, length, long[0]) if len(long) == 1 else None


def _single(value: ir.Value) -> Dim | None:
    """The number or size that a value of one element holds."""
    known = contents(value)
    return known[0] if known is not None and len(known) == 1 else None
