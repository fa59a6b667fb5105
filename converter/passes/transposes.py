"""Merges Transposes, and moves them past Squeeze, Unsqueeze and Reshape so that more of them can merge."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting
from converter.ir.origins import set_source_tensors, source_tensors
from converter.ir.symbols import Dim
from converter.passes.matching import operand, producer_of, producer_with_one_reader, rank_of
from converter.passes.reshapes import RESHAPES, added_axes, axis_groups, constant_target, reshaped
from converter.passes.sweep import Replacement, rewrites

Order = tuple[int, ...]


def permutation(node: ir.Node) -> Order | None:
    """A Transpose's permutation, or `None` if it has no `perm` and its input's rank is unknown."""
    if "perm" in node.attributes:
        return tuple(setting(node, "perm"))
    rank = rank_of(node.inputs[0])
    return None if rank is None else tuple(reversed(range(rank)))


def composed(first: Sequence[int], second: Sequence[int]) -> Order:
    return tuple(first[axis] for axis in second)


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def is_identity(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def without(order: Sequence[int], dropped: Sequence[int]) -> Order:
    """The permutation that remains when the `dropped` axes are removed from the input."""
    return inverse(inverse([axis for axis in order if axis not in dropped]))


def moves_data(dims: Sequence[Dim], order: Sequence[int]) -> bool:
    return not is_identity([axis for axis in order if dims[axis] != 1])


def untransposed(x: ir.Value, order: Sequence[int]) -> tuple[ir.Value, Order]:
    """A value and a permutation that together equal `x` transposed.

    If a Transpose produced `x`, start from its input.
    """
    inner = producer_of(x, "Transpose")
    first = None if inner is None else permutation(inner)
    return (x, tuple(order)) if inner is None or first is None else (operand(inner), composed(first, order))


def transposed(b: Builder, x: ir.Value, order: Sequence[int]) -> ir.Value:
    base, whole = untransposed(x, order)
    if base is not x:
        hand_over_records(x, base, composed(order, inverse(whole)))
    return base if is_identity(whole) else b.Transpose(base, perm=whole)


def hand_over_records(old: ir.Value, new: ir.Value, order: Sequence[int]) -> None:
    """Move the source tensor records from `old` to `new`, which is `old` transposed by `order`."""
    if new.producer() is None or not (tensors := source_tensors(old)):
        return
    orders = (composed(tensor.permutation or range(len(order)), order) for tensor in tensors)
    moved = [t._replace(permutation=None if is_identity(o) else o) for t, o in zip(tensors, orders, strict=True)]
    set_source_tensors(new, [*source_tensors(new), *moved])
    set_source_tensors(old, [])


@rewrites("Transpose")
def join_transposes(node: ir.Node) -> Replacement:
    x, order = operand(node), permutation(node)
    if order is None:
        return None
    if is_identity(order):
        return x
    inner = producer_of(x, "Transpose")
    if inner is None or permutation(inner) is None:
        return None
    return transposed(Builder.before(node, inner), x, order)


@rewrites(*RESHAPES)
def squeeze_first(node: ir.Node) -> Replacement:
    inner = producer_with_one_reader(node, node.inputs[0], "Transpose")
    if inner is None or (order := permutation(inner)) is None or not (axes := _added(node.outputs[0], operand(node))):
        return None
    b, dropped = Builder.before(node, inner), sorted(composed(order, axes))
    hand_over_records(operand(node), operand(inner), inverse(order))
    return transposed(b, b.Squeeze(operand(inner), axes=dropped), without(order, dropped))


@rewrites("Transpose")
def unsqueeze_last(node: ir.Node) -> Replacement:
    inner = producer_with_one_reader(node, node.inputs[0], *RESHAPES)
    if inner is None or (order := permutation(node)) is None or not (axes := _added(operand(inner), operand(node))):
        return None
    b = Builder.before(node, inner)
    return b.Unsqueeze(transposed(b, operand(inner), without(order, axes)), axes=sorted(map(order.index, axes)))


@rewrites("Transpose")
def join_across_reshape(node: ir.Node) -> Replacement:
    """Merge two Transposes across a Reshape that only splits or merges axes, by transposing the split axes once."""
    reshape = producer_with_one_reader(node, node.inputs[0], "Reshape")
    inner = None if reshape is None else producer_with_one_reader(reshape, reshape.inputs[0], "Transpose")
    if reshape is None or inner is None or not (first := permutation(inner)) or not (second := permutation(node)):
        return None
    x, before, after = operand(inner), dims_of(reshape.inputs[0]) or (), dims_of(node.inputs[0]) or ()
    if groups := axis_groups(before, after):
        fine = [axis for coarse in inverse(first) for axis in groups[coarse]]
        if target := constant_target(dims_of(x) or (), [after[axis] for axis in fine]):
            b = Builder.before(node, inner, reshape)
            return transposed(b, b.Reshape(x, target), composed(inverse(fine), second))
    elif groups := axis_groups(after, before):
        fine = [axis for coarse in second for axis in groups[coarse]]
        if target := constant_target([before[axis] for axis in fine], [after[axis] for axis in second]):
            b = Builder.before(node, inner, reshape)
            return b.Reshape(transposed(b, x, composed(first, fine)), target)
    return None


def _added(short: ir.Value, long: ir.Value) -> list[int] | None:
    few, many = dims_of(short), dims_of(long)
    return None if few is None or many is None else added_axes(few, many)


@rewrites("Transpose")
def transpose_as_reshape(node: ir.Node) -> Replacement:
    """Moving only axes of size 1 needs no copy."""
    dims, order = dims_of(node.inputs[0]), permutation(node)
    if dims is None or order is None or moves_data(dims, order):
        return None
    return reshaped(Builder.before(node), operand(node), [dims[axis] for axis in order])


RULES = (join_transposes, squeeze_first, unsqueeze_last, join_across_reshape)
