"""Products in which each group of rows has its own matrix, as in a mixture of experts."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ir.nodes import is_op, setting

from .table import rule


@rule("aten._grouped_mm", "transformers.grouped_mm_fallback")
def grouped_mm(
    b: Builder, x: Value, matrices: Value, offs: Value | None = None, bias: Any = None, out_dtype: Any = None
) -> Value:
    """`offs` has the row at which each group ends. A loop visits only the groups that have rows."""
    if offs is None or bias is not None or (b.rank(x), b.rank(matrices)) != (2, 3):
        raise Refusal("only the form with groups of rows, one matrix for each and no bias can be converted")
    ends, width = b.cast(offs, DataType.INT64), b.dim(matrices, 2)
    starts = b.Slice(b.Pad(ends, [1, 0]), [0], [-1])
    used = b.Reshape(b.NonZero(b.Greater(ends, starts)), [-1])
    producer = matrices.producer()  # weights are large, so leave them as they are stored
    is_flipped = producer is not None and is_op(producer, "Transpose") and list(setting(producer, "perm")) == [0, 2, 1]
    stored = producer.inputs[0] if producer is not None and is_flipped else matrices

    def step(turn: Value, so_far: Value) -> list[Any]:
        group = b.Gather(used, turn)
        start, end = (b.Unsqueeze(b.Gather(rows, group), [0]) for rows in (starts, ends))
        product = b.Gemm(b.Slice(x, start, end), b.Gather(stored, group, axis=0), transB=int(is_flipped))
        return [b.const(np.array(True)), b.Concat(so_far, product, axis=0)]

    nothing = b.Expand(b.const(0, b.dtype(x)), [0, width])
    (y,) = b.loop(b.Size(used), None, [nothing], step)
    # Rows after the last group have no defined value.
    y = b.Pad(y, [0, 0, b.dim(x, 0) - b.dim(y, 0), 0])
    return b.assume_shape(y, [b.dim(x, 0), width])
