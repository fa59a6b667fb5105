"""Shapes, and operators that only move elements. MegEngine computes shapes as int32 tensors, or even as floats."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.shapes.tracking import contents
from converter.ir.sizes import Int
from converter.ir.weights import Weight, weight_of
from converter.system import limits

from .table import choose, rule

NO_AXIS = 7


def sizes(b: Builder, shape: Any, like: Value | None = None) -> list[Int]:
    """The entries of a shape given as a tensor, a number or a sequence of those.

    A dynamic size that `like` also has is read from `like`.
    """
    if isinstance(shape, list | tuple):
        return [size for part in shape for size in sizes(b, part, like)]
    if not isinstance(shape, Value):
        return [int(shape) if isinstance(shape, float) else shape]
    vector = b.cast(shape if b.rank(shape) == 1 else b.Reshape(shape, [-1]), DataType.INT64)
    known = contents(vector)
    if known is None:
        raise Refusal("it takes a shape whose length is not known")
    dims = b.dims(like) if like else ()
    return [
        size if isinstance(size, int)
        else b.dim(like, dims.index(size)) if like and size in dims
        else b.size(b.Gather(vector, [index]))
        for index, size in enumerate(known)
    ]  # fmt: skip


def one_size(b: Builder, size: Any, like: Value | None = None) -> Int:
    (only,) = sizes(b, size, like)
    return only


def _rearranged(b: Builder, x: Value, change: Callable[[Weight], Weight]) -> Value | None:
    """Apply `change` to a constant now, keeping any DequantizeLinear after it.

    Returns `None` if `x` is not constant.
    """
    if (weight := weight_of(x)) is not None:
        return b.const(change(weight), name=x.name)
    producer = x.producer()
    if is_op(producer, "DequantizeLinear") and (weight := weight_of(stored := producer.inputs[0])) and stored:
        return b.DequantizeLinear(b.const(change(weight), name=stored.name), *producer.inputs[1:])
    return None


def reshape(b: Builder, x: Value, shape: Sequence[Int]) -> Value:
    fixed = [size for size in shape if isinstance(size, int)]
    if len(fixed) == len(shape) and (constant := _rearranged(b, x, lambda weight: weight.reshaped(fixed))):
        return constant
    return b.Reshape(x, list(shape), allowzero=0 in fixed or None)


def transpose(b: Builder, x: Value, order: Sequence[int]) -> Value:
    if sorted(order) != list(range(b.rank(x))):
        raise Refusal(f"{list(order)} is not a permutation of {b.rank(x)} axes")
    if list(order) == sorted(order):
        return x
    return _rearranged(b, x, lambda weight: weight.transposed(order)) or b.Transpose(x, perm=order)


def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.Slice(x, [-1] * len(axes), [-(2**62)] * len(axes), list(axes), [-1] * len(axes))


def broadcast_sizes(b: Builder, *tensors: Value) -> list[Int]:
    found: list[Int] = []
    for axis in range(-max(map(b.rank, tensors)), 0):
        candidates = list(dict.fromkeys(b.dim(x, axis) for x in tensors if b.rank(x) >= -axis and b.dims(x)[axis] != 1))
        found.append(b.max(*candidates) if len(candidates) > 1 else next(iter(candidates), 1))
    return found


@rule("Identity", "Copy", "MarkDynamicVar", "MarkNoBroadcastElemwise", "TypeCvt")
def identity(b: Builder, x: Value) -> Value:
    """TypeCvt needs no work here either, since lowering casts every result to the type that the file states."""
    return x


@rule("VirtualDep")
def after(b: Builder, x: Value, *awaited: Value) -> Value:
    return x


@rule("AssertEqual")
def assert_equal(b: Builder, expected: Value, x: Value, error: Value | None = None) -> Value:
    return x


@rule("GetVarShape")
def shape_of(b: Builder, *tensors: Value, axis: int = NO_AXIS) -> Value:
    shape = broadcast_sizes(b, *tensors)
    return b.const(shape if axis == NO_AXIS else [shape[axis]], DataType.INT32)


@rule("Reshape")
def reshape_to(b: Builder, x: Value, shape: Any, *, axis: int = NO_AXIS) -> Value:
    target = sizes(b, shape, x)
    if axis != NO_AXIS:
        target[axis] = -1
    return reshape(b, x, target)


@rule("Broadcast")
def broadcast(b: Builder, x: Value, shape: Any) -> Value:
    target = sizes(b, shape, x)
    if b.rank(x) > len(target):
        x = reshape(b, x, b.shape(x)[b.rank(x) - len(target) :])
    for size, wanted in zip(reversed(b.dims(x)), reversed(target), strict=False):
        # Expand broadcasts both ways, so it would accept a 1 in the target.
        if isinstance(size, int) and isinstance(wanted, int) and size not in (1, wanted):
            raise Refusal(f"a size of {size} cannot be broadcast to {wanted}")
    return x if b.shape(x) == target else b.Expand(x, target)


@rule("Dimshuffle")
def shuffle_axes(b: Builder, x: Value, *, pattern: Sequence[int]) -> Value:
    """In the pattern, -1 adds an axis. An axis that it leaves out is dropped."""
    limits.check("a tensor's rank", len(pattern), limits.RANK)
    kept = [axis for axis in pattern if axis >= 0]
    if dropped := [axis for axis in range(b.rank(x)) if axis not in kept]:
        x = b.Squeeze(x, dropped)
    x = transpose(b, x, [sorted(kept).index(axis) for axis in kept])
    added = [position for position, axis in enumerate(pattern) if axis < 0]
    return b.Unsqueeze(x, added) if added else x


@rule("AxisAddRemove")
def add_and_remove_axes(b: Builder, x: Value, *, changes: Sequence[Mapping[str, int]]) -> Value:
    for change in changes:
        if not change["remove"]:
            x = b.Unsqueeze(x, [change["axis"]])
        elif b.rank(x) > 1:
            x = b.Squeeze(x, [change["axis"]])
    return x


@rule("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    return b.Concat(*parts, axis=axis)


@rule("Split")
def split(b: Builder, x: Value, *lengths: Any, axis: int) -> list[Value]:
    parts = sizes(b, lengths, x)
    if all(isinstance(length, int) for length in parts):
        return b.node("Split", [x, parts], {"axis": axis}, len(parts))
    bounds = itertools.pairwise(itertools.accumulate(parts, initial=0))
    return [b.Slice(x, [start], [stop], [axis]) for start, stop in bounds]


@rule("Padding")
def pad(b: Builder, x: Value, *, before: Sequence[int], after: Sequence[int], fill: float, mode: str) -> Value:
    rank = b.rank(x)
    amounts = [amount for side in (before, after) for amount in [*side, *[0] * rank][:rank]]
    how = choose({"CONSTANT": "constant", "REFLECT": "reflect", "REPLICATE": "edge"}, mode, "padding mode")
    return b.Pad(x, amounts, fill if how == "constant" else None, mode=how)
