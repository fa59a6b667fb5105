"""Subscripts, and functions that pick or place elements."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.indices import require_in_range

from ...rules import indexing
from ...rules.shapes import one_size
from .table import rule


def _subscript(b: Builder, x: Value, subscript: Any) -> tuple[Value, indexing.Index]:
    """Returns `x` with a new axis for each `None` in the subscript, and the index to apply to it."""
    items: list[Any] = []
    for item in subscript if isinstance(subscript, tuple) else [subscript]:
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            items.append(slice(*(None if bound is None else one_size(b, bound, x) for bound in bounds)))
        elif item is None or item is Ellipsis:
            items.append(item)
        elif b.dtype(positions := b.const(item)) == DataType.BOOL:
            items.extend(indexing.true_positions(b, positions))
        else:
            items.append(positions if b.dtype(positions) == DataType.INT64 else b.cast(positions, DataType.INT32))
    skipped = b.rank(x) - sum(item is not None and item is not Ellipsis for item in items)
    if skipped < 0:
        raise Refusal(f"it has too many indices for {b.rank(x)} axes")
    items = [part for item in items for part in ([slice(None)] * skipped if item is Ellipsis else [item])]
    added = [axis for axis, item in enumerate(items) if item is None]
    return b.Unsqueeze(x, added) if added else x, {axis: item for axis, item in enumerate(items) if item is not None}


@rule("Tensor.__getitem__")
def get_item(b: Builder, x: Value, index: Any) -> Value:
    return indexing.take(b, *_subscript(b, x, index))


@rule("Tensor.__setitem__")
def set_item(b: Builder, x: Value, index: Any, value: Any) -> Value:
    if index is Ellipsis:  # MegEngine replaces the tensor, and does not broadcast
        return b.const(value)
    expanded, items = _subscript(b, x, index)
    y = indexing.put(b, expanded, items, b.const(value, b.dtype(x)))
    return y if expanded is x else b.Reshape(y, b.shape(x))


@rule("F.gather")
def gather(b: Builder, inp: Value, axis: int, index: Value) -> Value:
    return b.GatherElements(inp, index, axis=axis)


@rule("F.scatter")
def scatter(b: Builder, inp: Value, axis: int, index: Value, source: Value) -> Value:
    return b.ScatterElements(inp, index, source, axis=axis)


@rule("F.cond_take")
def take_where(b: Builder, mask: Value, x: Value) -> list[Value]:
    return indexing.take_where(b, x, mask)


@rule("F.indexing_one_hot")
def take_one_each(b: Builder, src: Value, index: Any, axis: int = 1, keepdims: bool = False) -> Value:
    y = indexing.take_one_each(b, src, b.const(index, DataType.INT32), axis=axis)
    return y if keepdims else b.Squeeze(y, [axis])


@rule("F.one_hot")
def one_hot(b: Builder, inp: Value, num_classes: Any) -> Value:
    require_in_range(b, inp, one_size(b, num_classes), "indices below num_classes in F.one_hot, and none negative")
    classes = b.cast(b.Range(0, one_size(b, num_classes), 1), b.dtype(inp))
    return b.cast(b.Equal(b.Unsqueeze(inp, [-1]), classes), b.dtype(inp))


@rule("F.embedding")
def embedding(
    b: Builder, inp: Value, weight: Value, padding_idx: None = None, max_norm: None = None, norm_type: None = None
) -> Value:
    """MegEngine accepts the last three only as `None`."""
    return b.Gather(weight, b.cast(inp, DataType.INT32), axis=0)
