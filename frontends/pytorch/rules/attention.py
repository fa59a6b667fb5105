"""Scaled dot-product attention, as one ONNX `Attention`."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.promotion import Operand

from .table import rule
from .views import broadcast_shape, expand, reshape


@rule("aten.scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Operand | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise Refusal("it drops elements at random, as in training", "pass dropout_p=0 in eval mode")
    if scale is not None and not (isinstance(scale, int | float) and scale > 0):
        query, scale = b.Mul(query, b.const(scale, query.dtype)), 1.0  # ONNX needs a constant, positive scale
    tensors = [query, key, value]
    rank = max(map(b.rank, tensors))
    shapes = [[1] * (max(rank, 4) - b.rank(x)) + b.shape(x) for x in tensors]
    # The axes before the last two broadcast, and the query's heads may be a multiple of the others'.
    batch, heads = broadcast_shape(b, *(shape[:-3] for shape in shapes)), shapes[0][-3]
    (kv_heads,) = broadcast_shape(b, *(shape[-3:-2] for shape in shapes[1:]))
    if not enable_gqa:
        (heads,) = broadcast_shape(b, [heads], [kv_heads])
        kv_heads = 1 if kv_heads == 1 else heads
    query, key, value = (
        _as_batch(b, x, shape, batch, count)
        for x, shape, count in zip(tensors, shapes, (heads, kv_heads, kv_heads), strict=True)
    )
    if attn_mask is not None:
        # onnxruntime broadcasts a mask only over the batch and the heads.
        mask = attn_mask if attn_mask.dtype == DataType.BOOL else _bias(b, b.cast(attn_mask, query.dtype))
        attn_mask = expand(b, mask, [*[-1] * (b.rank(mask) - 2), b.dim(query, 2), b.dim(key, 2)])
        if len(batch) > 1 and b.rank(attn_mask) > 3:
            shape = [1] * (rank - b.rank(attn_mask)) + b.shape(attn_mask)
            attn_mask = _as_batch(b, attn_mask, shape, batch, shape[-3])
    y = b.Attention(query, key, value, attn_mask, is_causal=is_causal or None, scale=scale)
    b.assume_shape(y, [*b.dims(query)[:3], b.dims(value)[3]])
    return reshape(b, y, [*batch, *b.shape(y)[1:]][-rank:])


def _bias(b: Builder, mask: Value) -> Value:
    """Raise the lowest finite number by one step. onnxruntime treats it as -inf, which changes a row full of it."""
    dtype = b.dtype(mask).numpy()
    if dtype.itemsize >= 4:  # the other numbers change only in their last bit, and a Mul needs less memory
        return b.Mul(mask, np.nextafter(np.ones((), dtype), np.zeros((), dtype)))
    lowest = np.nextafter(np.array(-np.inf, dtype), np.zeros((), dtype))
    return b.Where(b.Equal(mask, np.array(lowest)), np.array(np.nextafter(lowest, np.zeros((), dtype))), mask)


def _as_batch(b: Builder, x: Value, shape: list[Int], batch: list[Int], heads: Int) -> Value:
    """Reshape `x` to batch x heads x length x features. `shape` is its shape, padded with leading ones."""
    wanted = [*batch, heads]
    return reshape(b, expand(b, x, [*wanted, -1, -1]), [math.prod(wanted[:-1]), wanted[-1], *shape[-2:]])
