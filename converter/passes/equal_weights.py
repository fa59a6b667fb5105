"""Merges constants that have the same type, shape and bytes."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import onnx_ir as ir

from converter.ir.nodes import all_nodes
from converter.ir.weights import LARGE_BYTES, Weight, weight_of

_Group = dict[ir.Value, Weight]


def merge_equal_weights(graph: ir.Graph) -> bool:
    return _merge(graph, large=True)


def merge_small_constants(graph: ir.Graph) -> bool:
    return _merge(graph, large=False)


def _merge(graph: ir.Graph, *, large: bool) -> bool:
    weights = {
        value: weight
        for node in all_nodes(graph)
        # If this node's inputs are shared, onnxruntime no longer fuses it, or cannot load the subgraph that contains
        # it.
        if node.op_type != "DequantizeLinear"
        for value in node.inputs
        if value is not None and (weight := weight_of(value)) is not None
        if (weight.nbytes >= LARGE_BYTES) == large and weight.dtype != ir.DataType.STRING
    }
    # Compare from cheapest to dearest. Each comparison sees only the weights that still look equal.
    groups = _alike([weights], lambda weight: (weight.dtype, weight.dims))
    groups = _alike(groups, lambda weight: weight.head())
    changed = False
    for first, *copies in _alike(groups, _digest):
        for copy in copies:
            for user, index in copy.uses():
                user.replace_input_with(index, first)
        changed = True
    return changed


def _alike(groups: Iterable[_Group], key: Callable[[Weight], Hashable]) -> Iterator[_Group]:
    for group in groups:
        parts: defaultdict[Hashable, _Group] = defaultdict(dict)
        for value, weight in group.items():
            parts[key(weight)][value] = weight
        yield from (part for part in parts.values() if len(part) > 1)


def _digest(weight: Weight) -> bytes:
    digest = hashlib.sha256()
    for chunk in weight.chunks():
        digest.update(chunk)
    return digest.digest()
