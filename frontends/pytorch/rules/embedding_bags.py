"""Embeddings that are summed, averaged or maximised over bags of indices."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.tensors import arange, filled

from .assertions import checked_indices, located
from .numeric import flat, part
from .scatter import for_slices, index_fill, reduce_at
from .searching import searchsorted
from .statistics import vector_norm
from .table import rule

_MODES = ("sum", "mean", "amax")


@rule("aten.embedding_bag")
def embedding_bag(
    b: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Value, None, None, None]:
    """The other three results are needed only for gradients."""
    bags = b.dim(offsets, 0) - int(include_last_offset)
    first = b.Equal(part(b, offsets, 0, 0, 1), 0)
    inside = b.LessOrEqual(b.cast(offsets, DataType.INT64), b.dim(indices, 0))
    b.require(b.And(first, inside), located(b, "offsets that start at 0 and stay within the input"))
    bag = b.Sub(searchsorted(b, offsets, arange(b, b.dim(indices, 0)), right=True), 1)
    if padding_idx is not None:  # padding goes into an extra bag, which is dropped
        bag = b.Where(b.Equal(indices, padding_idx % b.dim(weight, 0)), bags, bag)
    rows = b.Gather(weight, checked_indices(b, indices))
    if per_sample_weights is not None:
        rows = b.Mul(rows, b.Unsqueeze(per_sample_weights, [1]))
    blank = filled(b, [bags + 1, b.dim(weight, 1)], 0, b.dtype(weight))
    joined = reduce_at(b, blank, 0, for_slices(b, blank, 0, bag), rows, _MODES[mode], include_self=mode == 0)
    return part(b, joined, 0, 0, bags), None, None, None


@rule("aten._embedding_bag", "aten._embedding_bag_forward_only")
def embedding_bag_kernel(b: Builder, *arguments: Any, **settings: Any) -> tuple[Value, None, None, None]:
    """In these overloads, a `padding_idx` of -1 means no padding, not the last row."""
    padding_idx = arguments[8] if len(arguments) > 8 else settings.pop("padding_idx", -1)
    settings["padding_idx"] = None if padding_idx == -1 else padding_idx
    return embedding_bag(b, *arguments[:8], **settings)


@rule("aten.embedding_renorm")
def embedding_renorm(b: Builder, weight: Value, indices: Value, max_norm: float, norm_type: float) -> Value:
    rows = b.Gather(weight, flat(b, indices))
    norms = vector_norm(b, rows, norm_type, 1, True)
    shrunk = b.Where(b.Greater(norms, max_norm), b.Mul(rows, b.Div(max_norm, b.Add(norms, 1e-7))), rows)
    return index_fill(b, weight, 0, indices, shrunk)
