"""Gives Reshapes constant targets, and joins those that follow one another."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.evaluation import RESHAPING
from converter.ir.nodes import dims_of, setting
from converter.ir.shapes.tracking import contents
from converter.ir.symbols import Dim
from converter.ir.weights import weight_of
from converter.passes.matching import operand, producer_of, producer_with_one_reader, settings_of
from converter.passes.sweep import Replacement, rewrites

RESHAPES = tuple(op_type for op_type in RESHAPING if op_type != "Identity")


def constant_target(source: Sequence[Dim], result: Sequence[Dim], inferred: int | None = None) -> list[int] | None:
    """A target for Reshape that takes `source` to `result` at every size: 0 copies a size, and -1 stands for the rest.

    Using both fails if the copied size is 0, so that is allowed only if the model already had -1 at axis `inferred`.
    """
    target = [
        size if isinstance(size, int) else 0 if axis < len(source) and source[axis] == size else -1
        for axis, size in enumerate(result)
    ]
    ambiguous = target.count(-1) > 1 or (-1 in target and 0 in target and target.index(-1) != inferred)
    return None if ambiguous or 0 in result else target


def added_axes(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """The axes at which to unsqueeze `short` to get `long`, if that is all that tells them apart."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        position = axis - len(axes)
        if position < len(short) and short[position] == size:
            continue
        if size != 1:
            return None
        axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def axis_groups(short: Sequence[Dim], long: Sequence[Dim]) -> list[range] | None:
    """For each axis of `short`, the axes of `long` into which it is split, if that is all that tells them apart."""
    groups: list[range] = []
    for size in short:
        start = groups[-1].stop if groups else 0
        stop = next((n for n in range(start + 1, len(long) + 1) if symbols.product(long[start:n]) == size), None)
        if stop is None:
            return None
        groups.append(range(start, stop))
    return groups if groups and groups[-1].stop == len(long) else None


def reshaped(b: Builder, x: ir.Value, result: Sequence[Dim], inferred: int | None = None) -> ir.Value | None:
    """Reshape `x` to `result`, if one node with constant settings can do it."""
    source = dims_of(x)
    if source is not None:
        if tuple(result) == source:
            return x
        if axes := added_axes(source, result):
            return b.Unsqueeze(x, axes=axes)
        if axes := added_axes(result, source):
            return b.Squeeze(x, axes=axes)
    target = constant_target(source or (), result, inferred)
    return None if target is None else b.Reshape(x, target)


def inferred_axis(node: ir.Node) -> int | None:
    target = contents(node.inputs[1]) if node.op_type == "Reshape" else None
    return target.index(-1) if target and -1 in target else None


@rewrites("Reshape")
def fix_target(node: ir.Node) -> Replacement:
    result = dims_of(node.outputs[0])
    if result is None or weight_of(node.inputs[1]) is not None:
        return None
    target = constant_target(dims_of(node.inputs[0]) or (), result, inferred_axis(node))
    return None if target is None else Builder.before(node).Reshape(operand(node), target)


@rewrites(*RESHAPES)
def join_reshapes(node: ir.Node) -> Replacement:
    inner, result = producer_of(node.inputs[0], *RESHAPES), dims_of(node.outputs[0])
    if inner is None or result is None:
        return None
    x = operand(inner)
    if dims_of(x) == result:
        return x
    if not producer_with_one_reader(node, node.inputs[0], *RESHAPES):
        return None
    b = Builder.before(node, inner)
    if (joined := reshaped(b, x, result, inferred_axis(node))) is not None:
        return joined
    # With `allowzero`, the target does not refer to the intermediate shape, so it can be applied to `x` directly.
    return b.Reshape(x, node.inputs[1], **settings_of(node)) if setting(node, "allowzero", 0) else None


RULES = (fix_target, join_reshapes)
