"""Finds the values of a graph at which an edge of arithmetic can change the answer.

Each question is one walk over the graph: upstream from the operators that are sensitive to the edge, or downstream from
the constants that put an infinity in. Most walks stop at layers that mix many values, such as Conv and MatMul.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import all_nodes, bodies, is_op, setting
from converter.ir.origins import origins_of
from converter.ir.weights import weight_of

_MOVING = frozenset({
    "Cast", "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
    "Identity", "If", "Loop", "Pad", "Reshape", "Scan", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth",
    "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
})  # fmt: skip
_SCALING = frozenset({"Abs", "Div", "Mul", "Neg", "Pow"})
_COMBINING = frozenset({
    "Add", "AveragePool", "Clip", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "Max", "MaxPool", "Mean", "Min",
    "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Resize", "Sub",
    "Sum", "TopK",
})  # fmt: skip
_NEARBY = _MOVING | _SCALING | _COMBINING
_BOUNDED_DOMAIN = ("Acos", "Acosh", "Asin", "Atanh", "Log", "Sqrt")
_RANKING = ("ArgMax", "ArgMin", "NonMaxSuppression", "TopK")
_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# Tells the model's own tests, such as `isnan` and `nan_to_num`, from those inside the rules for `argmax` and `sort`.
_ASKS_IF_FINITE = re.compile("nan|isinf|neginf|posinf|finite|numerics", re.IGNORECASE)
_READABLE_ELEMENTS = 1 << 20
_NEAR_A_LIMIT = 1e-3


class Edges:
    def __init__(self, graph: ir.Graph) -> None:
        self._outputs = list(graph.outputs)
        self._nodes = list(all_nodes(graph))
        self._owners = {body: node for node in self._nodes for body in bodies(node)}

    @functools.cached_property
    def magnified(self) -> set[ir.Value]:
        """Values whose tiny errors grow large: they reach a logarithm, a division, a root or a ranking."""
        return self._upstream((x for node in self._nodes for x in _magnified_inputs(node)), _is_nearby)

    @functools.cached_property
    def near_end_of_domain(self) -> set[ir.Value]:
        """Values that must not overshoot their range, such as `t` in `sqrt(1 - t * t)`."""
        bounded = (node.inputs[0] for node in self._nodes if is_op(node, *_BOUNDED_DOMAIN) or _is_root(node))
        return self._upstream(bounded, _scales_or_shifts)

    @functools.cached_property
    def truncated(self) -> set[ir.Value]:
        """Values that are cut to whole numbers, so that falling just short of 1 gives 0."""
        casts = (node for node in self._nodes if is_op(node, "Cast") and ir.DataType(setting(node, "to")).is_integer())
        cuts = [*casts, *(node for node in self._nodes if is_op(node, "Floor", "Ceil"))]
        return self._upstream((node.inputs[0] for node in cuts), _is_nearby)

    @functools.cached_property
    def tested(self) -> set[ir.Value]:
        """Values that the model tests for NaN or infinity. Those spread through any layer, so this walk never stops."""
        tests = (node for node in self._nodes if _tests_for_non_finite(node))
        return self._upstream((x for node in tests for x in node.inputs), lambda node: not is_op(node, "Shape", "Size"))

    @functools.cached_property
    def returned(self) -> set[ir.Value]:
        """Values that reach an output with no layer in between."""
        return self._upstream(self._outputs, _is_nearby)

    def is_fed_infinities(self, node: ir.Node) -> bool:
        """Whether the model puts NaN or infinity into this node's data on purpose, as a mask does."""
        source = self._infinite.get(node.inputs[0])
        # The rule for a pooling may itself pad with -inf, but never a whole window.
        return source is not None and not (is_op(source, "Pad") and origins_of(source) == origins_of(node))

    @functools.cached_property
    def _infinite(self) -> dict[ir.Value | None, ir.Node]:
        """The values downstream of a constant that is not finite, each with the first node that reads the constant."""
        found: dict[ir.Value | None, ir.Node] = {}
        for node in filter(_is_nearby, self._nodes):
            source = next((found[x] for x in node.inputs if x in found), None)
            if source is not None or any(map(_has_non_finite, node.inputs)):
                found.update(dict.fromkeys(node.outputs, source or node))
        return found

    def _upstream(self, starts: Iterable[ir.Value | None], passes: Callable[[ir.Node], bool]) -> set[ir.Value]:
        found: set[ir.Value] = set()
        expanded: set[ir.Node] = set()
        pending = list(starts)
        while pending:
            value = pending.pop()
            if value is None or value in found or not _is_float(value):
                continue
            found.add(value)
            # A body's input comes from the inputs of its Loop or Scan, and from the body's own outputs.
            node = value.producer() or (self._owners.get(value.graph) if value.graph is not None else None)
            if node is not None and node not in expanded and passes(node):
                expanded.add(node)
                pending += [*node.inputs, *(y for body in bodies(node) for y in body.outputs)]
        return found


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def _is_nearby(node: ir.Node) -> bool:
    return node.op_type in _NEARBY


def _scales_or_shifts(node: ir.Node) -> bool:
    shifts = is_op(node, "Add", "Sub") and any(map(_is_constant, node.inputs))
    return shifts or node.op_type in _MOVING or node.op_type in _SCALING


def _scalar(value: ir.Value | None) -> float | None:
    weight = weight_of(value)
    return (
        float(weight.numpy().item()) if weight is not None and weight.size == 1 and value and _is_float(value) else None
    )


def _is_root(node: ir.Node) -> bool:
    """A power whose exponent may be negative or a fraction."""
    if not is_op(node, "Pow"):
        return False
    exponent = _scalar(node.inputs[1])
    return exponent is None or exponent < 0 or not exponent.is_integer()


def _magnified_inputs(node: ir.Node) -> Iterator[ir.Value | None]:
    if is_op(node, *_BOUNDED_DOMAIN, *_RANKING, "Reciprocal", "LpNormalization") or _is_root(node):
        yield node.inputs[1 if node.op_type == "NonMaxSuppression" else 0]
    elif is_op(node, "Div") and not _is_constant(node.inputs[1]):
        yield from node.inputs
    elif is_op(node, *_COMPARING):  # a probability against a threshold at or near 0 or 1
        limits = [limit for limit in map(_scalar, node.inputs) if limit is not None]
        if any(min(abs(limit), abs(limit - 1)) < _NEAR_A_LIMIT for limit in limits):
            yield from node.inputs


def _tests_for_non_finite(node: ir.Node) -> bool:
    if is_op(node, "IsNaN", "IsInf"):
        return any(_ASKS_IF_FINITE.search(origin.operator) for origin in origins_of(node))
    return is_op(node, *_COMPARING) and (node.inputs[0] is node.inputs[1] or any(map(_has_non_finite, node.inputs)))


def _has_non_finite(value: ir.Value | None) -> bool:
    """Masks are small or built in memory. A file's large weights are not read for this."""
    weight = weight_of(value)
    if value is None or weight is None or not _is_float(value):
        return False
    return weight.size <= (4096 if weight.files() else _READABLE_ELEMENTS) and not np.isfinite(weight.numpy()).all()
