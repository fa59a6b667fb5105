"""`linear_cross_entropy` in chunks. The chunks only save memory in training, so the graph computes it whole."""

from __future__ import annotations

from typing import Any

from onnx_ir import Value

from converter.ir.builder import Builder

from .convolution import linear
from .losses import cross_entropy
from .table import rule


@rule("torch_nn._linear_cross_entropy_batch_chunked_no_reduction")
def unreduced(
    b: Builder,
    x: Value,
    linear_weight: Value,
    target: Value,
    linear_bias: Value | None,
    weight: Value | None,
    ignore_index: int,
    *chunking: Any,
) -> Value:
    return cross_entropy(b, linear(b, x, linear_weight, linear_bias), target, weight, 0, ignore_index)


@rule("torch_nn._linear_cross_entropy_batch_chunked")
def reduced(
    b: Builder,
    x: Value,
    linear_weight: Value,
    target: Value,
    linear_bias: Value | None,
    weight: Value | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    *chunking: Any,
) -> Value:
    """The operator's other results are gradients."""
    scores, mode = linear(b, x, linear_weight, linear_bias), ("none", "mean", "sum").index(reduction)
    return cross_entropy(b, scores, target, weight, mode, ignore_index, label_smoothing)
