"""A TensorList or TensorArray, held as one tensor that is as large as its largest item on every axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import filled

from .slicing import require_indices

# The size recorded for an item that was never written. A Slice to this size takes the whole stored row.
_UNWRITTEN = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class TensorList:
    dtype: DataType
    element: Sequence[Int] | None  # the items' declared shape, with -1 where it is not known
    reserved: Int = 0  # the list's length while `items` is None
    grows: bool = False
    items: Value | None = None  # all items, stacked and padded; unwritten ones are zero
    sizes: Value | None = None  # each item's own shape, or None if all have the same

    @property
    def fixed_dims(self) -> list[int | None] | None:
        return None if self.element is None else [s if isinstance(s, int) and s >= 0 else None for s in self.element]

    @property
    def may_be_ragged(self) -> bool:
        return self.fixed_dims is None or None in self.fixed_dims

    def length(self, b: Builder) -> Int:
        return self.reserved if self.items is None else b.dim(self.items, 0)

    def declaring(self, element: Sequence[Int] | None) -> TensorList:
        """A copy whose unknown item sizes are filled in from the shape that another operator declares."""
        if element is None or self.items is not None:
            return self
        known = self.element or element
        return dataclasses.replace(self, element=[a if a != -1 else c for a, c in zip(known, element, strict=True)])

    def stacked(self, b: Builder) -> Value:
        if self.items is not None:
            return self.items
        if self.element is None:
            raise Refusal("it reads a list before anything is written to it, and the items' shape is not declared")
        return filled(b, [self.reserved, *(b.max(size, 0) for size in self.element)], 0, self.dtype)

    def item_sizes(self, b: Builder) -> Value:
        if self.sizes is not None:
            return self.sizes
        length, *dims = b.shape(self.stacked(b))
        return b.Expand(b.const([_UNWRITTEN] * len(dims) if self.items is None else dims), [length, len(dims)])

    def read(self, b: Builder, index: Value) -> Value:
        require_indices(b, index)
        item = b.Gather(self.stacked(b), index, axis=0)
        if self.sizes is None or not b.rank(item):
            return item
        item = b.Slice(item, [0] * b.rank(item), b.Gather(self.sizes, index, axis=0), list(range(b.rank(item))))
        return b.assume_shape(item, self.fixed_dims or [None] * b.rank(item))

    def written(self, b: Builder, indices: Value, new: Value, *, grow: bool = False) -> TensorList:
        """A copy with the rows of `new` written at these indices."""
        count, *dims = b.shape(new)
        before = self if self.element is not None else self.declaring([-1] * len(dims))
        indices = b.cast(indices, DataType.INT64)
        require_indices(b, indices)
        length = b.size(b.ReduceMax(b.Concat(indices, [-1], axis=0))) + 1 if grow or self.grows else self.length(b)
        items = enlarged(b, before.stacked(b), [length, *dims])
        places = b.Unsqueeze(indices, [1])
        items = b.ScatterND(items, places, enlarged(b, new, [count, *b.shape(items)[1:]]))
        if not self.may_be_ragged or not dims:
            return dataclasses.replace(self, items=items)
        sizes = enlarged(b, before.item_sizes(b), [length, len(dims)], _UNWRITTEN)
        sizes = b.ScatterND(sizes, places, b.Expand(b.const(dims), [count, len(dims)]))
        return dataclasses.replace(self, items=items, sizes=sizes)

    def resized(self, b: Builder, length: Int) -> TensorList:
        def fitted(x: Value | None, fill: int) -> Value | None:
            return x and b.Slice(enlarged(b, x, [length, *b.shape(x)[1:]], fill), [0], [length], [0])

        items, sizes = fitted(self.items, 0), fitted(self.sizes, _UNWRITTEN)
        return dataclasses.replace(self, reserved=length, items=items, sizes=sizes)


def enlarged(b: Builder, x: Value, dims: Sequence[Int], fill: int = 0) -> Value:
    """Pad `x` at the end of each axis that is smaller than in `dims`."""
    missing = [0 if want in (have, 0) else b.max(want - have, 0) for have, want in zip(b.shape(x), dims, strict=True)]
    return b.Pad(x, [0] * len(dims) + missing, fill or None) if any(size != 0 for size in missing) else x
