"""Operators on TensorList and on TF1's TensorArray. An array's contents travel in its `flow` value."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.sizes import Int
from converter.ir.weights import array_of
from converter.ops.tensors import arange, filled

from ..files.protobuf import Shape
from .slicing import require_indices
from .table import rule
from .tensor_list import TensorList, enlarged
from .tensor_utils import int64, merge_leading, sizes, trailing


def _shape_from_input(b: Builder, element_shape: Value) -> Sequence[Int] | None:
    """A scalar -1 means that even the rank is unknown."""
    return sizes(b, element_shape) if b.rank(element_shape) else None


def _shape_from_attribute(element_shape: Shape) -> Sequence[Int] | None:
    return None if element_shape is None else [-1 if size is None else size for size in element_shape]


@rule("TensorListReserve")
def reserve(b: Builder, element_shape: Value, length: Value, *, element_dtype: DataType) -> TensorList:
    return TensorList(element_dtype, _shape_from_input(b, element_shape), b.size(length))


@rule("EmptyTensorList")
def empty_list(b: Builder, element_shape: Value, most: Value, *, element_dtype: DataType) -> TensorList:
    return TensorList(element_dtype, _shape_from_input(b, element_shape))


@rule("TensorListFromTensor")
def from_tensor(b: Builder, x: Value, element_shape: Value) -> TensorList:
    return TensorList(b.dtype(x), _shape_from_input(b, element_shape), items=x)


@rule("TensorListLength")
def length_of(b: Builder, items: TensorList) -> Value:
    return b.const(items.length(b), DataType.INT32)


@rule("TensorListElementShape")
def element_shape_of(b: Builder, items: TensorList, *, shape_type: DataType) -> Value:
    return b.const(-1 if items.element is None else list(items.element), shape_type)


@rule("TensorListResize")
def resize(b: Builder, items: TensorList, length: Value) -> TensorList:
    return items.resized(b, b.size(length))


@rule("TensorListGetItem")
def get_item(b: Builder, items: TensorList, index: Value, element_shape: Value) -> Value:
    return items.declaring(_shape_from_input(b, element_shape)).read(b, index)


@rule("TensorListSetItem")
def set_item(
    b: Builder, items: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return items.written(b, b.Reshape(index, [1]), b.Unsqueeze(item, [0]), grow=resize_if_index_out_of_bounds)


@rule("TensorListPushBack")
def push_back(b: Builder, items: TensorList, item: Value) -> TensorList:
    return set_item(b, items, b.const(items.length(b)), item, resize_if_index_out_of_bounds=True)


@rule("TensorListPopBack")
def pop_back(b: Builder, items: TensorList, element_shape: Value) -> tuple[TensorList, Value]:
    last = items.length(b) - 1
    return items.resized(b, last), get_item(b, items, b.const(last), element_shape)


@rule("TensorListStack")
def stack(b: Builder, items: TensorList, element_shape: Value, *, num_elements: int = -1) -> Value:
    items = items.declaring(_shape_from_input(b, element_shape))
    return _trimmed(b, items, items.stacked(b), items.sizes)


@rule("TensorListGather")
def gather(b: Builder, items: TensorList, indices: Value, element_shape: Value) -> Value:
    return _gathered(b, items.declaring(_shape_from_input(b, element_shape)), indices)


def _gathered(b: Builder, items: TensorList, indices: Value) -> Value:
    require_indices(b, indices)
    shapes = items.sizes and b.Gather(items.sizes, indices, axis=0)
    return _trimmed(b, items, b.Gather(items.stacked(b), indices, axis=0), shapes)


def _trimmed(b: Builder, items: TensorList, chosen: Value, shapes: Value | None) -> Value:
    """Cut the padding off the chosen items. They have one shape, but larger items may have widened the storage."""
    if shapes is None or b.rank(chosen) == 1:
        return chosen
    axes, largest = list(range(1, b.rank(chosen))), b.const(b.shape(chosen)[1:])
    ends = b.ReduceMin(b.Concat(shapes, b.Unsqueeze(largest, [0]), axis=0), [0], keepdims=0)
    dims = [b.dims(chosen)[0], *(items.fixed_dims or [None] * len(axes))]
    return b.assume_shape(b.Slice(chosen, [0] * len(axes), ends, axes), dims)


def _counts_up(indices: Value) -> bool:
    if (known := array_of(indices)) is not None:
        return np.array_equal(known, np.arange(known.size))
    node = indices.producer()
    return is_op(node, "Range") and array_of(node.inputs[0]) == 0 and array_of(node.inputs[2]) == 1


@rule("TensorListScatterIntoExistingList")
def scatter(b: Builder, items: TensorList, x: Value, indices: Value) -> TensorList:
    if items.items is None and _counts_up(indices):
        return dataclasses.replace(items, items=enlarged(b, x, [items.reserved, *b.shape(x)[1:]]))
    return items.written(b, indices, x, grow=True)


@rule("TensorListScatter", "TensorListScatterV2")
def scatter_into_new(
    b: Builder, x: Value, indices: Value, element_shape: Value, length: Value | None = None
) -> TensorList:
    reserved = 0 if length is None else b.max(b.size(length), 0)
    return scatter(b, TensorList(b.dtype(x), _shape_from_input(b, element_shape), reserved), x, indices)


def _joined(b: Builder, items: TensorList) -> tuple[Value, Value]:
    """The items end to end along their first axis, and their lengths."""
    stacked = items.stacked(b)
    count, longest = b.shape(stacked)[:2]
    if items.sizes is None:
        return merge_leading(b, stacked, 2), filled(b, [count], longest, DataType.INT64)
    lengths = b.Min(b.Gather(items.sizes, 0, axis=1), b.const(longest))
    inside = b.Less(arange(b, longest), trailing(b, lengths, 1))
    return b.Compress(merge_leading(b, stacked, 2), b.Reshape(inside, [-1]), axis=0), lengths


@rule("TensorListConcat")
def concat(b: Builder, items: TensorList, *, element_shape: Shape = None) -> tuple[Value, Value]:
    return _joined(b, items.declaring(_shape_from_attribute(element_shape)))


@rule("TensorListConcatV2")
def concat_v2(b: Builder, items: TensorList, element_shape: Value, leading_dims: Value) -> tuple[Value, Value]:
    return _joined(b, items.declaring(_shape_from_input(b, element_shape)))


@rule("TensorListSplit")
def split(b: Builder, x: Value, element_shape: Value, lengths: Value) -> TensorList:
    (total, *rest), lengths = b.shape(x), trailing(b, int64(b, lengths), 1)
    steps = arange(b, b.size(b.ReduceMax(lengths)))
    rows = b.Where(b.Less(steps, lengths), b.Add(b.CumSum(lengths, b.const(0), exclusive=1), steps), b.const(total))
    shapes = b.Concat(lengths, b.Expand(b.const(rest, DataType.INT64), [b.dim(lengths, 0), len(rest)]), axis=1)
    items = b.Gather(enlarged(b, x, [total + 1, *rest]), rows, axis=0)
    return TensorList(b.dtype(x), [-1, *rest], items=items, sizes=shapes)


@rule("TensorArrayV3")
def tensor_array(
    b: Builder,
    length: Value,
    *,
    dtype: DataType,
    element_shape: Shape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[TensorList, TensorList]:
    blank = TensorList(dtype, _shape_from_attribute(element_shape), b.size(length), dynamic_size)
    return blank, blank


rule("TensorArrayReadV3")(lambda b, handle, index, flow: flow.read(b, index))
rule("TensorArrayWriteV3")(lambda b, handle, index, item, flow: set_item(b, flow, index, item))
rule("TensorArrayScatterV3")(lambda b, handle, indices, x, flow: scatter(b, flow, x, indices))
rule("TensorArraySizeV3")(lambda b, handle, flow: length_of(b, flow))
rule("TensorArraySplitV3")(lambda b, handle, x, lengths, flow: split(b, x, lengths, lengths))


@rule("TensorArrayGatherV3")
def array_gather(
    b: Builder, handle: TensorList, indices: Value, flow: TensorList, *, element_shape: Shape = None
) -> Value:
    return _gathered(b, flow.declaring(_shape_from_attribute(element_shape)), indices)


@rule("TensorArrayConcatV3")
def array_concat(
    b: Builder, handle: TensorList, flow: TensorList, *, element_shape_except0: Shape = None
) -> tuple[Value, Value]:
    return concat(b, flow, element_shape=None if element_shape_except0 is None else (None, *element_shape_except0))
