"""Tensors made from sizes and numbers."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from .shapes import one_size, sizes
from .table import rule


@rule("Alloc")
def allocate(b: Builder, shape: Value, *, kind: str) -> Value:
    return b.Expand(b.const(0, dtypes.from_framework("megengine", kind)), sizes(b, shape))


@rule("Linspace")
def linspace(b: Builder, start: Any, stop: Any, count: Any, *, endpoint: bool = True) -> Value:
    length = one_size(b, count)
    # MegEngine saves `arange` as a Linspace and a cast. Use float64, so that integers stay exact.
    first, last = (b.Reshape(b.const(end, DataType.DOUBLE), [1]) for end in (start, stop))
    step = b.Div(b.Sub(last, first), b.const([b.max(length - int(endpoint), 1)], DataType.DOUBLE))
    return b.cast(b.Add(first, b.Mul(b.cast(b.Range(0, length, 1), DataType.DOUBLE), step)), DataType.FLOAT)


def on_diagonal(b: Builder, rows: Int, columns: Int, k: int) -> Value:
    return b.Equal(b.Unsqueeze(b.Range(k, rows + k, 1), [1]), b.Range(0, columns, 1))


@rule("Eye")
def eye(b: Builder, shape: Value, *, k: int, kind: str) -> Value:
    size = sizes(b, shape)
    return b.cast(on_diagonal(b, size[0], size[-1], k), dtypes.from_framework("megengine", kind))


@rule("Diag")
def diagonal(b: Builder, x: Value, k: int = 0) -> Value:
    if b.rank(x) == 1:
        size = b.dim(x, 0) + abs(k)
        return b.Where(on_diagonal(b, size, size, k), b.Pad(x, [max(k, 0), max(-k, 0)]), 0)
    rows, columns = b.shape(x)
    length = b.min(rows - max(-k, 0), columns - max(k, 0))
    if k:  # for a diagonal outside the matrix, MegEngine stops or reads past the tensor
        b.require(b.Greater(b.const([length]), 0), f"a matrix that has the diagonal {k}")
    steps = b.Range(0, length, 1)
    return b.GatherND(x, b.Add(b.Unsqueeze(steps, [1]), [max(-k, 0), max(k, 0)]))
