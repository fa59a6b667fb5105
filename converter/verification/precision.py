"""How closely a model must match its source. This follows from the source and the flags, never from the result."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from converter.ir.nodes import QUANTIZING, all_nodes, is_op
from converter.ir.weights import weight_of
from converter.options import CompressionOptions


class Precision(NamedTuple):
    tolerance: float  # the largest relative error
    # The rest applies to arithmetic that is coarser than float32.
    least_cosine: float | None = None  # the mean over an output's rows
    most_changed: float = 0  # the share of rows whose best class may change, or of integers that may differ

    @property
    def is_coarse(self) -> bool:
        return self.least_cosine is not None

    @property
    def is_quantized(self) -> bool:
        return self in (_INT8, _INT4)


FULL = Precision(1e-3)
_FP16, _BF16 = Precision(2e-2, 0.99, 0.1), Precision(0.1, 0.95, 0.2)
_INT8, _INT4 = Precision(0.3, 0.9, 0.25), Precision(0.6, 0.8, 0.4)
_BY_FLAG = {"fp16": _FP16, "bf16": _BF16, "dynamic": _INT8, "static": _INT8, "int4": _INT4}


def precision_of(source: ir.Graph, *, rounds_differently: bool = False) -> Precision:
    if rounds_differently:
        return _INT8
    nodes = list(all_nodes(source))
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    if ir.DataType.BFLOAT16 in types:
        return _BF16
    # In a source that quantizes its activations, a few values may round differently. Quantized weights are exact.
    rounds = any(is_op(node, *QUANTIZING) and weight_of(node.inputs[0]) is None for node in nodes)
    return _FP16 if ir.DataType.FLOAT16 in types or rounds else FULL


def precision_after(own: Precision, options: CompressionOptions) -> Precision:
    asked = _BY_FLAG.get(options.quantize or options.precision or "", FULL)
    return max(own, asked, key=lambda precision: precision.tolerance)
