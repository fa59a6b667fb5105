"""Lists of tensors whose length is known only when the model runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ir.symbols import Dim

from ...graph.nodes import Ref
from ...rules.views import axis_of
from .heap import Heap, Items, Place

Dims = tuple[Dim | None, ...]


def common_dims(first: Dims, second: Dims) -> Dims:
    if len(first) != len(second):
        raise Refusal(
            f"a tensor has {len(first)} axes on one path and {len(second)} on another",
            "give it one rank; if the branch depends on a size, fix that size with --input-shape",
        )
    return tuple(size if size == other else None for size, other in zip(first, second, strict=True))


def new_items(heap: Heap, sequence: Value, dtype: Any, dims: Dims, sources: Iterable[Ref | Place]) -> Items:
    items = Items(sequence, dtype, dims, heap.box(None))
    heap.entangle(items.memory, *sources)
    return items


def sequence_of(heap: Heap, items: Items) -> Value:
    heap.read(items.memory)  # raises if a write may have changed one of the tensors
    return items.sequence


def appended(b: Builder, heap: Heap, items: Items, tensor: Ref) -> Items:
    x = heap.read(tensor)
    if not isinstance(x, Value) or x.dtype != items.dtype:
        raise Refusal("a list whose length is not known must hold real tensors of one type")
    sequence = b.SequenceInsert(sequence_of(heap, items), x)
    return new_items(heap, sequence, items.dtype, common_dims(items.dims, b.dims(x)), [items.memory, tensor])


def as_items(b: Builder, heap: Heap, tensors: Sequence[Ref]) -> Items:
    first = heap.read(tensors[0])
    items = new_items(heap, b.SequenceConstruct(first), b.dtype(first), b.dims(first), tensors[:1])
    for tensor in tensors[1:]:
        items = appended(b, heap, items, tensor)
    return items


def item_at(b: Builder, heap: Heap, items: Items, index: Int) -> Ref:
    tensor = heap.tensor(b.assume_shape(b.SequenceAt(sequence_of(heap, items), b.const(index)), items.dims))
    heap.entangle(tensor, items.memory)
    return tensor


def sliced(b: Builder, heap: Heap, items: Items, start: Int | None, stop: Int | None, step: int) -> Items:
    sequence, far = sequence_of(heap, items), 2**62 if step > 0 else -(2**62)
    if step < 0 and start is not None:  # ONNX's Slice would wrongly keep the first item if `start` is before the list
        raise Refusal("it slices a list of unknown length backwards from a position", "torch.stack it first")
    bounds = [-far if start is None else start], [far if stop is None else stop]
    positions = b.Slice(b.Range(b.const(0), b.SequenceLength(sequence), 1), *bounds, [0], [step])

    def take(number: Value, taken: Value) -> list[Any]:
        return [True, b.SequenceInsert(taken, b.SequenceAt(sequence, b.Gather(positions, number)))]

    (taken,) = b.loop(b.dim(positions, 0), None, [b.SequenceEmpty(dtype=items.dtype)], take)
    return new_items(heap, taken, items.dtype, items.dims, [items.memory])


def joined(b: Builder, heap: Heap, items: Items, dim: int, *, stack: bool) -> Ref:
    axis = axis_of(dim, len(items.dims) + stack)
    y = b.ConcatFromSequence(sequence_of(heap, items), axis=axis, new_axis=int(stack))
    return heap.tensor(b.assume_shape(y, [*items.dims[:axis], None, *items.dims[axis + (not stack) :]]))


def split(b: Builder, heap: Heap, tensor: Ref, dim: int, size: Int | None) -> Items:
    """Split a tensor along an axis into parts of `size`, or unbind it if `size` is `None`."""
    x = heap.read(tensor)
    dims, axis = b.dims(x), axis_of(dim, b.rank(x))
    if size is None:
        sequence, kept = b.SplitToSequence(x, axis=axis, keepdims=0), []
    else:
        sequence, kept = b.SplitToSequence(x, b.const(size), axis=axis), [None]
    return new_items(heap, sequence, b.dtype(x), (*dims[:axis], *kept, *dims[axis + 1 :]), [tensor])
