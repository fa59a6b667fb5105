"""Folds a Reshape into a reduction's keepdims, and replaces a mean over an image with global pooling."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting
from converter.passes.matching import (
    FUSED_TYPES,
    REDUCTIONS,
    axes_of,
    operand,
    producer_with_one_reader,
    rank_of,
    settings_of,
)
from converter.passes.reshapes import RESHAPES
from converter.passes.sweep import Replacement, rewrites


@rewrites(*RESHAPES)
def choose_keepdims(node: ir.Node) -> Replacement:
    inner = producer_with_one_reader(node, node.inputs[0], *REDUCTIONS)
    if inner is None or (axes := axes_of(inner)) is None:
        return None
    keep, dims = not setting(inner, "keepdims"), dims_of(inner.inputs[0]) or ()
    other = tuple(1 if axis in axes else size for axis, size in enumerate(dims) if keep or axis not in axes)
    if other != dims_of(node.outputs[0]):
        return None
    return Builder.before(node, inner).node(inner.op_type, inner.inputs, settings_of(inner, keepdims=keep))[0]


@rewrites("ReduceMean")
def mean_as_pooling(node: ir.Node) -> Replacement:
    """Pooling is faster: runtimes keep their blocked memory layout for it, but convert back for a ReduceMean."""
    x = operand(node)
    if rank_of(x) != 4 or x.dtype not in FUSED_TYPES or axes_of(node) != [2, 3] or not setting(node, "keepdims"):
        return None
    return Builder.before(node).GlobalAveragePool(x)
