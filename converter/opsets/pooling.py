"""Pooling: ceil mode, and dilations."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, setting
from converter.ops.padding import pad_spatial, reach
from converter.ops.pooling import overhang, pad_with_lowest, pads_fit_kernel
from converter.opsets.tables import Results, down, is_used, mend, rebuilt


@mend("MaxPool", "AveragePool", "LpPool")
def miscounted_windows(b: Builder, node: ir.Node, x: Value) -> Results:
    """Below opset 22, shape inference counts a last window that starts in the end padding, but runtimes do not."""
    if b.opset >= 22 or not setting(node, "ceil_mode") or _overhangs(node, x) == _overhangs(node, x, drop_empty=False):
        return None
    return in_floor_mode(b, node, x)


@down(19)("AveragePool")
@down(18)("LpPool")
def without_dilations(b: Builder, node: ir.Node, x: Value) -> Results:
    if set(setting(node, "dilations", [1])) != {1}:
        raise Refusal(f"opset {b.opset} does not support dilations for this operator")
    node.attributes.pop("dilations", None)
    return in_floor_mode(b, node, x) if node.op_type == "LpPool" and setting(node, "ceil_mode") else None


def _overhangs(node: ir.Node, x: Value, *, drop_empty: bool = True) -> list[int]:
    """The `overhang` of each spatial axis of a node in ceil mode."""
    kernel = setting(node, "kernel_shape")
    rank = len(kernel)
    if setting(node, "auto_pad").startswith("SAME"):
        return [0] * rank
    pads, sizes = setting(node, "pads", [0] * 2 * rank), (dims_of(x) or [None] * (rank + 2))[2:]
    strides, dilations = setting(node, "strides", [1] * rank), setting(node, "dilations", [1] * rank)
    axes = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [
        overhang(size, reach(taps, dilation), stride, before, after, drop_empty=drop_empty)
        for size, taps, stride, dilation, before, after in axes
    ]


def in_floor_mode(b: Builder, node: ir.Node, x: Value) -> list[Value]:
    kernel, extra = setting(node, "kernel_shape"), _overhangs(node, x)
    if not any(extra):
        return rebuilt(b, node, ceil_mode=None)
    rank = len(kernel)
    own = setting(node, "pads", [0] * 2 * rank)
    changed = {"ceil_mode": None, "auto_pad": None}
    if setting(node, "count_include_pad", 0):  # the divisor counts the padding, and never the overhang
        x = pad_spatial(b, x, own)
        own, changed = [0] * 2 * rank, changed | {"count_include_pad": None}
    pads = [*own[:rank], *(pad + more for pad, more in zip(own[rank:], extra, strict=True))]
    if not pads_fit_kernel(pads, kernel):
        if node.op_type == "AveragePool" or is_used(node, 1):
            raise Refusal(f"opset {b.opset} cannot express this combination of ceil mode and dilations")
        x = pad_with_lowest(b, x, pads) if node.op_type == "MaxPool" else pad_spatial(b, x, pads)
        pads = [0] * 2 * rank
    return rebuilt(b, node, [x], pads=pads, **changed)
