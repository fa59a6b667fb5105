"""Finds the nodes whose weights can be quantized."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import is_op, setting
from converter.ir.weights import LARGE_BYTES, Weight, weight_of

FLOAT = ir.DataType.FLOAT


class Site(NamedTuple):
    """A node that reads a large float weight."""

    node: ir.Node
    value: ir.Value
    weight: Weight
    channels: int  # the weight's axis of output channels, or a table's axis of rows

    @property
    def inputs(self) -> int:
        """How many inputs a matrix has."""
        return self.weight.dims[1 - self.channels]


def site_at(node: ir.Node) -> Site | None:
    if not is_op(node, "Conv", "ConvTranspose", "Gemm", "MatMul", "Gather"):
        return None
    value = node.inputs[0 if node.op_type == "Gather" else 1]
    weight = weight_of(value)
    if value is None or weight is None or weight.dtype != FLOAT or weight.nbytes < LARGE_BYTES:
        return None
    if not all(np.isfinite(np.frombuffer(chunk, np.float32)).all() for chunk in weight.chunks()):
        return None
    if node.op_type.startswith("Conv"):
        return Site(node, value, weight, int(node.op_type == "ConvTranspose"))
    if len(weight.dims) != 2 or (node.op_type == "Gather" and setting(node, "axis") != 0):
        return None
    return Site(node, value, weight, 0 if node.op_type == "Gather" or setting(node, "transB", 0) else 1)


def is_plain_product(node: ir.Node) -> bool:
    plain = (setting(node, "transA", 0), setting(node, "alpha", 1), setting(node, "beta", 1)) == (0, 1, 1)
    return plain and node.op_type in ("Gemm", "MatMul")
