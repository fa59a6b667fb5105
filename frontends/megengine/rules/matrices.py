"""Matrix products."""

from __future__ import annotations

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis

from .table import rule


@rule("MatrixMul", "BatchedMatrixMul", "Dot")
def matmul(
    b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False, packing: int = 0
) -> Value:
    if packing:
        raise Refusal("a product of packed matrices is not supported", "dump the model without layout options")
    if b.dtype(x) in (DataType.INT8, DataType.INT16):
        x, y = b.cast(x, DataType.INT32), b.cast(y, DataType.INT32)
    if b.rank(x) == b.rank(y) == 2 and b.dtype(x).is_floating_point() and (transpose_a or transpose_b):
        return b.Gemm(x, y, transA=int(transpose_a), transB=int(transpose_b))
    x = move_axis(b, x, -1, -2) if transpose_a and b.rank(x) > 1 else x
    return b.MatMul(x, move_axis(b, y, -1, -2) if transpose_b and b.rank(y) > 1 else y)
