"""Merges chains of Slices or Concats into single nodes."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import dims_of, is_op, setting
from converter.ir.shapes.rules import slice_range
from converter.passes.matching import is_only_read_by, operand, producer_of, producer_with_one_reader, rank_of
from converter.passes.sweep import Replacement, Rewrite, rewrites

# Merging copies the list of inputs. Limit its length, so that a long chain takes linear time.
_MOST_PARTS = 16


class Cut(NamedTuple):
    start: int
    end: int
    step: int


def cuts_of(node: ir.Node) -> dict[int, Cut] | None:
    """What a Slice with constant settings takes, by axis."""
    starts, ends, rank = setting(node, "starts"), setting(node, "ends"), rank_of(node.inputs[0])
    if starts is None or ends is None or not rank:
        return None
    axes, steps = setting(node, "axes", range(len(starts))), setting(node, "steps", [1] * len(starts))
    if axes is None or steps is None:
        return None
    return {axis % rank: Cut(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}


@rewrites("Slice")
def join_slices(node: ir.Node) -> Replacement:
    inner = producer_of(node.inputs[0], "Slice")
    if inner is None or not is_only_read_by(operand(node), "Slice"):
        return None
    if not (first := cuts_of(inner)) or not (second := cuts_of(node)) or first.keys() & second.keys():
        return None
    starts, ends, steps = map(list, zip(*first.values(), *second.values(), strict=True))
    return Builder.before(node, inner).Slice(
        operand(inner), starts=starts, ends=ends, axes=[*first, *second], steps=steps if set(steps) != {1} else None
    )


@rewrites("Concat")
def join_concats(node: ir.Node) -> Replacement:
    """Merge nested Concats on the same axis, and drop empty inputs."""
    rank = rank_of(node.outputs[0])
    if not rank:
        return None
    axis = setting(node, "axis") % rank
    parts: list[ir.Value | None] = []
    joined = []
    for value in node.inputs:
        inner = producer_with_one_reader(node, value, "Concat")
        if inner is not None and setting(inner, "axis") % rank == axis and len(inner.inputs) < _MOST_PARTS:
            parts += inner.inputs
            joined.append(inner)
        elif (dims := dims_of(value)) is None or len(dims) != rank or dims[axis] != 0:
            parts.append(value)
    if not parts or parts == list(node.inputs):
        return None
    return Builder.before(node, *joined).Concat(*parts, axis=axis)


@rewrites("Concat")
def undo_split(node: ir.Node) -> Replacement:
    split, rank = producer_of(node.inputs[0], "Split"), rank_of(node.outputs[0])
    if split is None or not rank or tuple(split.outputs) != tuple(node.inputs):
        return None
    return operand(split) if setting(split, "axis") % rank == setting(node, "axis") % rank else None


def split_instead() -> Rewrite:
    """Replace Slices that exactly partition one axis with a Split, placed at the first of them."""
    passed: set[ir.Value] = set()

    def split(node: ir.Node) -> Replacement:
        x, dims, axes = operand(node), dims_of(node.inputs[0]), list(cuts_of(node) or ())
        first = x not in passed
        passed.add(x)
        if not first or not dims or len(axes) != 1 or not isinstance(size := dims[axes[0]], int):
            return None
        siblings = (
            user for user, index in x.uses() if is_op(user, "Slice") and index == 0 and user.graph is node.graph
        )
        taken = {
            user: slice_range(size, *cuts[axes[0]]) for user in siblings if list(cuts := cuts_of(user) or {}) == axes
        }
        slices = sorted(taken, key=lambda user: taken[user].start)
        lengths = [len(taken[user]) for user in slices]
        tiles = [range(*bounds) for bounds in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
        if len(slices) < 2 or 0 in lengths or sum(lengths) != size or tiles != [taken[user] for user in slices]:
            return None
        parts = Builder.before(node, *slices).node("Split", [x], {"axis": axes[0], "split": lengths}, len(slices))
        for user, part in zip(slices, parts, strict=True):
            if user is not node:
                replace_node(user, [part])
        return [parts[slices.index(node)]]

    return Rewrite(("Slice",), split)


RULES = (join_slices, join_concats, undo_split)
