"""Pad becomes the padding of the Conv or pooling that follows it, where that gives the same numbers."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import input_at, setting
from converter.passes.matching import maker, operand, rank_of, scalar_of, settings_of
from converter.passes.sweep import Replacement, rewrites


@rewrites("Conv", "AveragePool", "MaxPool")
def absorb_padding(node: ir.Node) -> Replacement:
    pad = maker(node.inputs[0], "Pad")
    if pad is None or len(node.outputs) > 1 or setting(node, "auto_pad") not in ("NOTSET", "VALID"):
        return None
    added = _spatial_pads(pad)
    if added is None or not _fills_as(node, pad):
        return None
    own = setting(node, "pads", [0] * len(added))
    pads = [first + second for first, second in zip(own, added, strict=True)]
    settings = settings_of(node, pads=pads, auto_pad=None)
    if node.op_type != "Conv" and not _pools_alike(node, pads):
        return None
    if node.op_type == "AveragePool":
        if any(own) and not setting(node, "count_include_pad"):
            return None
        settings["count_include_pad"] = 1
    return Builder.before(node, pad).node(node.op_type, [operand(pad), *node.inputs[1:]], settings)[0]


def _spatial_pads(pad: ir.Node) -> list[int] | None:
    """Its amounts as a Conv lists them, where it neither crops nor touches the batch and channels."""
    rank, amounts = rank_of(pad.inputs[0]), setting(pad, "pads")
    axes = setting(pad, "axes", range(rank or 0))
    if not rank or amounts is None or axes is None or setting(pad, "mode") != "constant":
        return None
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = amounts[index], amounts[index + len(axes)]
    return None if any(before[:2] + after[:2]) or min(before + after) < 0 else before[2:] + after[2:]


def _fills_as(node: ir.Node, pad: ir.Node) -> bool:
    fill = setting(pad, "value", 0.0) if input_at(pad, 2) is None else scalar_of(pad.inputs[2])
    if node.op_type != "MaxPool":
        return fill == 0
    # Zeros never win against the result of a Relu.
    return fill == -math.inf or (fill == 0 and maker(pad.inputs[0], "Relu") is not None)


def _pools_alike(node: ir.Node, pads: list[int]) -> bool:
    """Every window must hold some of the input, and ceil mode drops windows that start in padding."""
    kernel = setting(node, "kernel_shape")
    plain = not setting(node, "ceil_mode", 0) and set(setting(node, "dilations", [1])) == {1}
    return plain and all(amount < size for amount, size in zip(pads, kernel * 2, strict=True))
