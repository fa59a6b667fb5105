"""Finds the first layer of the source whose result differs though its inputs agree."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import operands
from converter.ir.origins import Origin, origins_of, source_tensors
from converter.ir.program import Arrays
from converter.report import Comparison, Problem
from converter.samples.npz import plain
from converter.verification.comparison import compare


class Layer(NamedTuple):
    origins: list[Origin]  # more than one if layers were fused
    comparison: Comparison


def compare_layers(got: Mapping[ir.Value, Any], expected: Arrays, tolerance: float) -> dict[ir.Value, Layer]:
    """Compare each value of the converted model with the source tensor that it is marked as equal to."""
    layers = {}
    for value, array in got.items():
        tensor = next((tensor for tensor in source_tensors(value) if tensor.key in expected), None)
        if tensor is None:
            continue
        want = plain(expected[tensor.key])
        if tensor.permutation and len(tensor.permutation) == want.ndim:
            want = want.transpose(tensor.permutation)
        if want.size == np.size(array) and [d for d in want.shape if d != 1] == [d for d in np.shape(array) if d != 1]:
            want = want.reshape(np.shape(array))  # some frameworks store a scalar with shape [1]
        origins = _fused_with(tensor.layer, value)
        comparison = compare(origins[0].name or tensor.name, array, want, tolerance)
        comparison.operator = origins[0].operator
        layers[value] = Layer(origins, comparison)
    return layers


def _fused_with(layer: Origin, result: ir.Value) -> list[Origin]:
    """The layer and the layers fused with it, earliest first. Those have no result of their own to compare."""
    nodes: dict[ir.Node, None] = {}
    pending = [result]
    while pending:
        node = pending.pop().producer()
        if node is not None and node not in nodes and layer in origins_of(node):
            nodes[node] = None
            pending += [value for value in node.inputs if value is not None and not source_tensors(value)]
    fused = [node for node in reversed(nodes) if len(origins_of(node)) > 1]
    return origins_of(*fused) or [layer]


def first_divergence(graph: ir.Graph, layers: Mapping[ir.Value, Layer], wrong: Collection[ir.Value]) -> Problem | None:
    """The first differing layer that the `wrong` outputs depend on.

    Prefers a layer whose error spreads to one whose error vanishes in the next layer.
    """
    differing = {value for value, layer in layers.items() if not layer.comparison.agrees}
    # Walk backwards. `needed` collects all that the wrong outputs depend on. `spreading` collects the values that lead
    # to a difference without passing through a layer that agrees.
    needed, spreading = set(wrong), set(wrong)
    for node in reversed(graph):
        if needed.intersection(node.outputs):
            needed.update(operands(node))
            if any(y in differing or (y in spreading and y not in layers) for y in node.outputs):
                spreading.update(operands(node))
    candidates = [value for value in layers if value in differing and value in needed]
    first = next((value for value in candidates if value in spreading), next(iter(candidates), None))
    if first is None:
        return None
    origins, comparison = layers[first]
    others = ", ".join(dict.fromkeys(f"'{origin.name}'" for origin in origins if origin.name != origins[0].name))
    fused = f" (fused with {others})" if others else ""
    message = f"the first layer whose result differs{fused}: {comparison.message}"
    return Problem(comparison.name, comparison.operator or "", message)
