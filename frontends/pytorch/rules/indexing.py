"""Reading and writing through index tensors and masks, as `x[i, :, j]` does."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.complex import Tensor, map_parts, real_part, zip_parts
from converter.ops.indices import never_negative, require_in_range
from converter.ops.tensors import transposed

from .assertions import checked_indices, located
from .scatter import reduce_at
from .table import rule
from .views import axis_of, broadcast_shape, expand, rank_of, reshape

_MASKS = (DataType.BOOL, DataType.UINT8)


class _Selection:
    """Index tensors by axis, with each mask turned into the positions that it marks."""

    def __init__(self, b: Builder, x: Value, indices: Sequence[Value | None]) -> None:
        self._b, rank = b, b.rank(x)
        each: list[Value | None] = []
        for index in indices:
            if index is not None and index.dtype in _MASKS:
                _require_mask_fits(b, x, len(each), index)
                found = b.NonZero(b.cast(index, DataType.BOOL))
                each += [b.Gather(found, axis) for axis in range(b.rank(index))]
            else:
                each.append(index and b.cast(index, DataType.INT64))
        self.indices = {axis: index for axis, index in enumerate(each) if index is not None}
        axes = list(self.indices)
        # GatherND and ScatterND need the indexed axes first.
        self.order = axes + [axis for axis in range(rank) if axis not in axes]
        self.shape = broadcast_shape(b, *map(b.shape, self.indices.values()))
        # As in numpy: if the indexed axes are adjacent, the indices' axes replace them. Otherwise they come first.
        at, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, len(self.shape)
        self.result_order = [*range(count, count + at), *range(count), *range(count + at, count + rank - len(axes))]

    def coordinates(self) -> Value:
        b = self._b
        return b.Concat(*(b.Unsqueeze(expand(b, x, self.shape), [-1]) for x in self.indices.values()), axis=-1)

    def flat(self, sizes: Sequence[Int]) -> Value:
        b, total = self._b, self._b.const(0)
        for index, size in zip(self.indices.values(), sizes, strict=True):
            position = index if never_negative(index) else b.Where(b.Less(index, 0), b.Add(index, b.const(size)), index)
            require_in_range(b, position, size, located(b, "indices in range"))
            total = b.Add(b.Mul(total, b.const(size)), position)
        return total


def _require_mask_fits(b: Builder, x: Value, first_axis: int, mask: Value) -> None:
    for axis, size in enumerate(b.dims(mask)):
        if size != b.dims(x)[first_axis + axis]:
            fits = b.Equal(b.const([b.dim(mask, axis)]), b.const([b.dim(x, first_axis + axis)]))
            b.require(fits, located(b, "a mask of the tensor's shape"))


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


@rule("aten.index", "aten._unsafe_index")
def index(b: Builder, self: Tensor, indices: Sequence[Value | None]) -> Tensor:
    chosen = _Selection(b, real_part(self), indices)
    if len(chosen.indices) == 1:
        ((axis, only),) = chosen.indices.items()
        return map_parts(lambda x: b.Gather(x, only, axis=axis), self)
    cells = chosen.coordinates()
    return map_parts(
        lambda x: transposed(b, b.GatherND(transposed(b, x, chosen.order), cells), chosen.result_order), self
    )


@rule("aten.index_put", "aten._unsafe_index_put")
def index_put(
    b: Builder, self: Tensor, indices: Sequence[Value | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return zip_parts(b, lambda x, new: _put(b, x, indices, b.cast(new, x.dtype), accumulate), self, values)


def _put(b: Builder, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == DataType.BOOL and set(b.dims(new)) <= {1} and not accumulate:
        ((axis, mask),) = given
        _require_mask_fits(b, x, axis, mask)
        mask = reshape(b, mask, b.shape(mask) + [1] * (b.rank(x) - axis - b.rank(mask)))
        return b.assume_shape(b.Where(mask, reshape(b, new, []), x), b.dims(x))
    chosen = _Selection(b, x, indices)
    data = transposed(b, x, chosen.order)
    indexed, rest = b.shape(data)[: len(chosen.indices)], b.shape(data)[len(chosen.indices) :]
    shape = [*chosen.shape, *rest]
    new = reshape(b, new, b.shape(new)[max(b.rank(new) - len(shape), 0) :])
    new = transposed(b, expand(b, new, [shape[axis] for axis in chosen.result_order]), _inverse(chosen.result_order))
    if not accumulate:
        return transposed(b, b.ScatterND(data, chosen.coordinates(), new), _inverse(chosen.order))
    # onnxruntime's ScatterND splits its rows among threads, so it loses terms if an index repeats.
    rows = [math.prod(chosen.shape), *rest]
    cells = expand(b, reshape(b, chosen.flat(indexed), [rows[0]] + [1] * len(rest)), rows)
    summed = reduce_at(b, reshape(b, data, [math.prod(indexed), *rest]), 0, cells, reshape(b, new, rows), "sum")
    return transposed(b, reshape(b, summed, b.shape(data)), _inverse(chosen.order))


@rule("aten.index_select")
def index_select(b: Builder, self: Tensor, dim: int, index: Value) -> Tensor:
    rank = rank_of(b, self)
    checked_indices(b, index)
    line = index if b.rank(index) else b.Unsqueeze(index, [0])
    return map_parts(lambda x: b.Gather(x, line, axis=axis_of(dim, rank)), self) if rank else self


@rule("aten.embedding")
def embedding(
    b: Builder,
    weight: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    """The settings affect only gradients."""
    return b.Gather(weight, checked_indices(b, indices))
