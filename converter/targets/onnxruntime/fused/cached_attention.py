"""Fuses Attention, and the Concats that append its keys and values to a cache, into GroupQueryAttention.

That operator is always causal, so the mask must be proven to be. It also gets the mask itself, as a bias, and so
honours any padding and any window. Rotary embedding stays outside it, where it takes any positions.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder
from converter.ir.editing import remove_if_unused, replace_value
from converter.ir.nodes import dims_of, input_at, setting
from converter.ir.symbols import Dim
from converter.passes.matching import operand, producer_of
from converter.passes.sweep import Replacement, Rewrite
from converter.targets.onnxruntime.fused.causality import is_causal
from converter.targets.onnxruntime.fused.heads import heads_of, is_plain, joined, split
from converter.targets.onnxruntime.fused.lengths import checked_sizes
from converter.targets.onnxruntime.fused.operators import own_operator

_HEAD_SIZE_STEP = 8  # the kernel takes only multiples of this
_HIDDEN = np.float32(-1e30)  # finite, because a row of minus infinity gives NaN
_INT32 = ir.DataType.INT32


def cached_attention(graph: ir.Graph) -> Rewrite:
    names = {size: name for size, (name, _) in checked_sizes(graph).items()}
    order = {node: index for index, node in enumerate(graph)}
    return Rewrite(["Attention"], functools.partial(_fused, names=names, order=order))


def _fused(node: ir.Node, names: Mapping[Dim, str], order: Mapping[ir.Node, int]) -> Replacement:
    q, mask = operand(node), input_at(node, 3)
    keys, values = (_appending(operand(node, index), node, order) for index in (1, 2))
    if keys is None or values is None or keys is values or mask is None or mask.dtype != ir.DataType.BOOL:
        return None
    (past_k, k), (past_v, v) = ((operand(concat, 0), operand(concat, 1)) for concat in (keys, values))
    own, shared, mask_dims = heads_of(q), heads_of(k), dims_of(mask)
    if not (own and shared and mask_dims and is_plain(node)) or node.attributes.keys() - {"scale"}:
        return None
    b, (heads, size) = Builder.before(node), own
    (batch, _, new, _), cached = b.dims(q), b.dims(past_k)[2]
    fitting = [(batch, shared[0], length, size) for length in (new, new, cached, cached)]
    if [dims_of(x) for x in (k, v, past_k, past_v)] != fitting or size % _HEAD_SIZE_STEP or heads % shared[0]:
        return None
    total = symbols.add(cached, new)
    if mask_dims[-3:-2] not in ((), (1,)) or not is_causal(mask, cached, new, {total, names.get(total, total)}):
        return None
    if setting(node, "scale") == 0:  # GroupQueryAttention would take that for its default
        return None

    q, k, v = (joined(b, node, x) for x in (q, k, v))
    rows, length = [b.dim(q, 0)], b.dim(q, 1)
    all_keys = b.dim(past_k, 2) + length
    bias = b.Expand(b.Where(mask, np.float32(0), _HIDDEN), [1, 1, length, all_keys])
    inputs = [
        q, k, v, past_k, past_v,
        b.Expand(b.const([all_keys - 1], _INT32), rows), b.const(all_keys, _INT32),
        None, None, None, bias, None, None, None, None, None,
        b.Expand(b.const([length], _INT32), rows),  # without it, only a batch of one may add several tokens to a cache
    ]  # fmt: skip
    shapes = [(batch, new, heads * size), dims_of(keys.outputs[0]), dims_of(values.outputs[0])]
    settings = {"num_heads": heads, "kv_num_heads": shared[0], "scale": setting(node, "scale", size**-0.5)}
    y, *presents = own_operator(node, "GroupQueryAttention", inputs, shapes, **settings)
    for concat, present in zip((keys, values), presents, strict=True):
        replace_value(concat.outputs[0], present)
        remove_if_unused(concat)
    # Attention gives zeros for a query that sees no key, such as padding on the left.
    sees_a_key = b.cast(b.Greater(b.ReduceMax(b.Squeeze(bias, [1]), [-1]), _HIDDEN), ir.DataType.FLOAT)
    return split(b, b.Mul(y, sees_a_key), heads, size)


def _appending(x: ir.Value, attention: ir.Node, order: Mapping[ir.Node, int]) -> ir.Node | None:
    """The Concat along the tokens that gives `x`, if the fused node can make its result in time for all readers."""
    concat = producer_of(x, "Concat")
    if concat is None or len(concat.inputs) != 2 or setting(concat, "axis") not in (2, -2):
        return None
    if concat not in order or attention not in order or dims_of(concat.inputs[0]) is None:
        return None
    return concat if all(order.get(reader, -1) >= order[attention] for reader in x.consumers()) else None
