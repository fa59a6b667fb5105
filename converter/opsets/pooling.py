"""Pooling: ceil mode, and dilations."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of, setting
from converter.opsets.tables import Results, down, is_used, mend, rebuilt


@mend("MaxPool", "AveragePool", "LpPool")
def miscounted_windows(b: Builder, node: ir.Node, x: Value) -> Results:
    """Below opset 22, shape inference counts a last window that starts in the end padding, and runtimes do not."""
    if b.opset >= 22 or not setting(node, "ceil_mode") or _overhangs(node, x) == _overhangs(node, x, bounded=False):
        return None
    return _in_floor_mode(b, node, x)


@down(19)("AveragePool")
@down(18)("LpPool")
def without_dilations(b: Builder, node: ir.Node, x: Value) -> Results:
    if set(setting(node, "dilations", [1])) != {1}:
        raise Refusal(f"opset {b.opset} has no dilations for it")
    node.attributes.pop("dilations", None)
    return _in_floor_mode(b, node, x) if node.op_type == "LpPool" and setting(node, "ceil_mode") else None


def _overhangs(node: ir.Node, x: Value, *, bounded: bool = True) -> list[int]:
    """The end padding to add so that rounding down counts the same windows, for any size that an axis may have."""
    kernel = setting(node, "kernel_shape")
    rank = len(kernel)
    if setting(node, "auto_pad").startswith("SAME"):
        return [0] * rank
    pads, sizes = setting(node, "pads", [0] * 2 * rank), (dims_of(x) or [None] * (rank + 2))[2:]
    steps = zip(setting(node, "strides", [1] * rank), setting(node, "dilations", [1] * rank), strict=True)
    found = []
    for axis, (stride, dilation) in enumerate(steps):
        reach, size = dilation * (kernel[axis] - 1) + 1, sizes[axis]
        most = max(0, min(stride - 1, reach - 1 - pads[rank + axis])) if bounded else stride - 1
        needed = (reach - size - pads[axis] - pads[rank + axis]) % stride if isinstance(size, int) else most
        found.append(needed if needed <= most else 0)
    return found


def _in_floor_mode(b: Builder, node: ir.Node, x: Value) -> list[Value]:
    kernel, extra = setting(node, "kernel_shape"), _overhangs(node, x)
    if not any(extra):
        return rebuilt(b, node, ceil_mode=None)
    rank = len(kernel)
    own = setting(node, "pads", [0] * 2 * rank)
    changed = {"ceil_mode": None, "auto_pad": None}
    if setting(node, "count_include_pad", 0):  # the divisor counts the padding, and never the overhang
        x = b.Pad(x, [0, 0, *own[:rank], 0, 0, *own[rank:]]) if any(own) else x
        own, changed = [0] * 2 * rank, changed | {"count_include_pad": None}
    pads = [*own[:rank], *(pad + more for pad, more in zip(own[rank:], extra, strict=True))]
    if any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True)):
        # onnxruntime wants pads below the kernel's size, even where it is dilated.
        if node.op_type == "AveragePool" or is_used(node, 1):
            raise Refusal(f"opset {b.opset} miscounts the windows of this dilated ceil mode")
        dtype = b.dtype(x)
        lowest = -np.inf if dtype.is_floating_point() else np.iinfo(dtype.numpy()).min
        spread = [0, 0, *pads[:rank], 0, 0, *pads[rank:]]
        x, pads = b.Pad(x, spread, lowest if node.op_type == "MaxPool" else None), [0] * 2 * rank
    return rebuilt(b, node, [x], pads=pads, **changed)
