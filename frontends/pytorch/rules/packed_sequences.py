"""Packed sequences: the steps of a batch without its padding, time by time, and how many rows each time has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import arange, filled

from .assertions import located
from .recurrent import KINDS, stacked_layers
from .slices import take_range
from .table import rule
from .views import reshape, transpose


def _count(b: Builder, mask: Value, axis: int) -> Value:
    return b.ReduceSum(b.cast(mask, DataType.INT64), [axis], keepdims=0)


def _is_step(b: Builder, batch_sizes: Value) -> Value:
    """Time x batch: which positions are not padding."""
    return b.Less(arange(b, b.size(b.Gather(batch_sizes, 0))), b.Unsqueeze(batch_sizes, [1]))


def _packed(b: Builder, x: Value, is_step: Value) -> Value:
    time, batch, *features = b.shape(x)
    return b.Compress(reshape(b, x, [time * batch, *features]), b.Reshape(is_step, [-1]), axis=0)


def _padded(b: Builder, data: Value, batch_sizes: Value, is_step: Value, padding: float = 0) -> Value:
    starts = b.Unsqueeze(b.CumSum(batch_sizes, 0, exclusive=1), [1])
    rows = b.Where(is_step, b.Add(starts, arange(b, b.dim(is_step, 1))), -1)
    blank = filled(b, [1, *b.shape(data)[1:]], padding, b.dtype(data))
    return b.Gather(b.Concat(data, blank, axis=0), rows, axis=0)


@rule("aten._pack_padded_sequence")
def pack(b: Builder, input: Value, lengths: Value, batch_first: bool) -> list[Any]:
    x: Any = transpose(b, input, 0, 1) if batch_first else input
    fits = b.And(b.Greater(lengths, 0), b.LessOrEqual(lengths, b.const(b.dim(x, 0))))
    b.require(fits, located(b, "lengths between 1 and the padded length"))
    in_order = b.GreaterOrEqual(take_range(b, lengths, 0, 0, -1), take_range(b, lengths, 0, 1, None))
    b.require(in_order, located(b, "lengths in decreasing order"))
    is_step = b.Less(arange(b, b.dim(x, 0), trailing=1), lengths)
    return [_packed(b, x, is_step), take_range(b, _count(b, is_step, 1), 0, 0, b.size(b.Gather(lengths, 0)))]


@rule("aten._pad_packed_sequence")
def pad(
    b: Builder, data: Value, batch_sizes: Value, batch_first: bool, padding_value: float, total_length: Int
) -> list[Any]:
    if total_length != b.dim(batch_sizes, 0):
        batch_sizes = b.Pad(batch_sizes, [0, b.max(total_length - b.dim(batch_sizes, 0), 0)])
    is_step = _is_step(b, batch_sizes)
    x = _padded(b, data, batch_sizes, is_step, padding_value)
    return [transpose(b, x, 0, 1) if batch_first else x, _count(b, is_step, 0)]


def _register(name: str) -> None:
    @rule(f"aten.{name}.data")
    def layers(b: Builder, data: Value, batch_sizes: Value, hx: Value | Sequence[Value], *settings: Any) -> list[Value]:
        is_step = _is_step(b, batch_sizes)
        lengths = b.cast(_count(b, is_step, 0), DataType.INT32)
        x = _padded(b, data, batch_sizes, is_step)
        y, *states = stacked_layers(KINDS[name])(b, x, hx, *settings, batch_first=False, lengths=lengths)
        return [b.assume_shape(_packed(b, y, is_step), [b.dims(data)[0], None]), *states]


for _name in KINDS:
    _register(_name)
