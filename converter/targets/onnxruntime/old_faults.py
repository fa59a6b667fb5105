"""Kernels that an older onnxruntime has, but gets wrong. Where one is installed, safe forms take their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.editing import replace_node
from converter.ir.nodes import dims_of, is_op, setting
from converter.ops.padding import pad_spatial
from converter.opsets.attention import attention
from converter.opsets.pooling import in_floor_mode
from converter.opsets.tables import rebuilt
from converter.passes.matching import operand
from converter.system import ort

# These faults are in 1.23. This is the oldest release that is known to be free of them.
MENDED_IN = (1, 32)
_PADDED = "convert.has_spare_row"


def is_installed() -> bool:
    return ort.release() < MENDED_IN


def is_faulty(node: ir.Node) -> bool:
    """Attention misreads some masks, AveragePool miscounts unequal pads, and TopK crashes if there are no rows."""
    return (
        bool(is_op(node, "Attention") or _counts_unequal_pads(node) or _axes_that_may_be_empty(node)) and is_installed()
    )


def replace(node: ir.Node) -> None:
    safe_form = _SAFE_FORMS[node.op_type]
    replace_node(node, safe_form(Builder.before(node), node, *node.inputs))


def _counts_unequal_pads(node: ir.Node) -> bool:
    is_counting = is_op(node, "AveragePool") and setting(node, "count_include_pad", 0)
    return bool(is_counting) and len(set(setting(node, "pads", []))) > 1


def _average_of_padded(b: Builder, node: ir.Node, x: Value) -> Sequence[Value]:
    if setting(node, "ceil_mode", 0):
        return in_floor_mode(b, node, x)
    return rebuilt(b, node, [pad_spatial(b, x, setting(node, "pads"))], pads=None, count_include_pad=None)


def _axes_that_may_be_empty(node: ir.Node) -> list[int]:
    """The other axes of a TopK whose size is not fixed."""
    if not is_op(node, "TopK") or _PADDED in node.metadata_props or not (dims := dims_of(operand(node))):
        return []
    sorted_axis = setting(node, "axis") % len(dims)
    return [axis for axis, size in enumerate(dims) if axis != sorted_axis and isinstance(size, str)]


def _top_with_spare_row(b: Builder, node: ir.Node, x: Value, *k: Value) -> Sequence[Value]:
    axes = _axes_that_may_be_empty(node)
    padded = b.Pad(x, [0] * b.rank(x) + [int(axis in axes) for axis in range(b.rank(x))])
    results = rebuilt(b, node, [padded, *k])
    if top := results[0].producer():
        top.metadata_props[_PADDED] = ""
    return [b.Slice(y, [0] * len(axes), [-1] * len(axes), axes) for y in results]


_SAFE_FORMS: dict[str, Callable[..., Any]] = {
    "Attention": attention,
    "AveragePool": _average_of_padded,
    "TopK": _top_with_spare_row,
}
