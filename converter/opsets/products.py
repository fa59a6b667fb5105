"""Gemm, which takes an input of any rank from opset 29."""

from __future__ import annotations

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.opsets.tables import Results, down


@down(29)("Gemm")
def of_matrices_only(b: Builder, node: ir.Node, x: Value, y: Value, bias: Value | None = None) -> Results:
    return None if b.rank(x) == 2 else as_matmul(b, node, x, y, bias)


def as_matmul(b: Builder, node: ir.Node, x: Value, y: Value, bias: Value | None = None) -> Value:
    def times(value: Value, name: str) -> Value:
        factor = setting(node, name)
        if b.dtype(x).is_integer() and not factor.is_integer():
            raise Refusal(f"it has integer inputs, and {name}={factor}")
        return value if factor == 1 else b.Mul(value, factor)

    if setting(node, "transA") and (rank := b.rank(x)) > 1:
        x = b.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])
    product = times(b.MatMul(x, b.Transpose(y) if setting(node, "transB") else y), "alpha")
    return product if bias is None or setting(node, "beta") == 0 else b.Add(product, times(bias, "beta"))
