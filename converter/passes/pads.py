"""Folds a Pad into the Conv or pooling that follows it, if that gives the same result."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import input_at, setting
from converter.passes.matching import operand, producer_of, rank_of, scalar_of, settings_of
from converter.passes.sweep import Replacement, rewrites


@rewrites("Conv", "AveragePool", "MaxPool")
def absorb_padding(node: ir.Node) -> Replacement:
    pad = producer_of(node.inputs[0], "Pad")
    if pad is None or len(node.outputs) > 1 or setting(node, "auto_pad") not in ("NOTSET", "VALID"):
        return None
    added = _spatial_pads(pad)
    if added is None or not _fill_matches(node, pad):
        return None
    own = setting(node, "pads", [0] * len(added))
    pads = [first + second for first, second in zip(own, added, strict=True)]
    settings = settings_of(node, pads=pads, auto_pad=None)
    if node.op_type != "Conv" and not _pool_accepts(node, pads):
        return None
    if node.op_type == "AveragePool":
        if any(own) and not setting(node, "count_include_pad"):
            return None
        if pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
            return None  # onnxruntime 1.23 counts unequal pads wrongly in the last window
        settings["count_include_pad"] = 1
    return Builder.before(node, pad).node(node.op_type, [operand(pad), *node.inputs[1:]], settings)[0]


def _spatial_pads(pad: ir.Node) -> list[int] | None:
    """The Pad's amounts in the order of Conv's `pads`. `None` if it crops, or pads the batch or channel axis."""
    rank, amounts = rank_of(pad.inputs[0]), setting(pad, "pads")
    axes = setting(pad, "axes", range(rank or 0))
    if not rank or amounts is None or axes is None or setting(pad, "mode") != "constant":
        return None
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = amounts[index], amounts[index + len(axes)]
    return None if any(before[:2] + after[:2]) or min(before + after) < 0 else before[2:] + after[2:]


def _fill_matches(node: ir.Node, pad: ir.Node) -> bool:
    fill = setting(pad, "value", 0.0) if input_at(pad, 2) is None else scalar_of(pad.inputs[2])
    if node.op_type != "MaxPool":
        return fill == 0
    # After a Relu no value is negative, so padding with zeros does not change a maximum.
    return fill == -math.inf or (fill == 0 and producer_of(pad.inputs[0], "Relu") is not None)


def _pool_accepts(node: ir.Node, pads: list[int]) -> bool:
    """Whether pooling can take these pads.

    Each window must overlap the input, and ceil mode would drop some windows.
    """
    kernel = setting(node, "kernel_shape")
    plain = not setting(node, "ceil_mode", 0) and set(setting(node, "dilations", [1])) == {1}
    return plain and all(amount < size for amount, size in zip(pads, kernel * 2, strict=True))
