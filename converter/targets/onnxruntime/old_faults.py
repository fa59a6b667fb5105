"""Kernels that an older onnxruntime has, but gets wrong. Where one is installed, safe forms take their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.editing import replace_node
from converter.ir.nodes import dims_of, setting
from converter.ops.padding import pad_spatial
from converter.opsets.attention import attention
from converter.opsets.pooling import in_floor_mode
from converter.opsets.tables import rebuilt
from converter.passes.matching import operand
from converter.system import ort

# These faults are in 1.23. This is the oldest release that is known to be free of them.
_MENDED_IN = (1, 32)
_SAFE = "convert.safe_in_old_onnxruntime"  # marks a node that is inside its own safe form


def is_installed() -> bool:
    return ort.release() < _MENDED_IN


def is_faulty(node: ir.Node) -> bool:
    if node.domain or node.op_type not in _FAULTS or _SAFE in node.metadata_props or not is_installed():
        return False
    applies, _ = _FAULTS[node.op_type]
    return bool(applies(node))


def replace(node: ir.Node) -> None:
    _, safe_form = _FAULTS[node.op_type]
    replace_node(node, safe_form(Builder.before(node), node, *node.inputs))


def _on_safe_inputs(b: Builder, node: ir.Node, *inputs: Value) -> Sequence[Value]:
    results = rebuilt(b, node, inputs)
    if again := results[0].producer():
        again.metadata_props.update({**node.metadata_props, _SAFE: ""})
    return results


def _counts_unequal_pads(node: ir.Node) -> bool:
    return bool(setting(node, "count_include_pad", 0)) and len(set(setting(node, "pads", []))) > 1


def _average_of_padded(b: Builder, node: ir.Node, x: Value) -> Sequence[Value]:
    """The kernel divides the last window by a wrong count."""
    if setting(node, "ceil_mode", 0):
        return in_floor_mode(b, node, x)
    return rebuilt(b, node, [pad_spatial(b, x, setting(node, "pads"))], pads=None, count_include_pad=None)


def _reverse_at_least_one(b: Builder, node: ir.Node, x: Value, lengths: Value) -> Sequence[Value]:
    """The kernel leaves a row of length 0 unwritten. Reversing one element changes nothing either."""
    one = b.min(b.dim(x, setting(node, "time_axis")), 1)
    return _on_safe_inputs(b, node, x, b.Where(b.Equal(lengths, 0), b.const(one), lengths))


def _axes_that_may_be_empty(node: ir.Node) -> list[int]:
    dims = dims_of(operand(node)) or ()
    return [at for at, size in enumerate(dims) if isinstance(size, str) and at != setting(node, "axis") % len(dims)]


def _top_with_spare_row(b: Builder, node: ir.Node, x: Value, *k: Value) -> Sequence[Value]:
    """The kernel crashes the process if there are no rows."""
    axes = _axes_that_may_be_empty(node)
    padded = b.Pad(x, [0] * b.rank(x) + [int(axis in axes) for axis in range(b.rank(x))])
    results = _on_safe_inputs(b, node, padded, *k)
    for axis in axes:  # OpenVINO would drop a Slice here
        results = [b.Gather(y, b.Range(0, b.dim(x, axis), 1), axis=axis) for y in results]
    return results


# For each operator: whether a node may meet the fault, and its safe form.
_FAULTS: dict[str, tuple[Callable[[ir.Node], object], Callable[..., Any]]] = {
    "Attention": (lambda node: True, attention),  # NaN for a masked row, and wrong answers with some masks
    "AveragePool": (_counts_unequal_pads, _average_of_padded),
    "ReverseSequence": (lambda node: True, _reverse_at_least_one),
    "TopK": (_axes_that_may_be_empty, _top_with_spare_row),
}
