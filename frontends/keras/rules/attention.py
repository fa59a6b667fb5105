"""Attention layers."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from .. import versions
from ..model import Layer
from ..table import Tensor, keeps_mask, rule
from .activations import softmax, suppressed, zeroed
from .dense import biased
from .operands import axes_of, truth
from .shapes import repeat

# Settings to ignore: the weights' shapes already give them, or they matter only for training and building.
_REDUNDANT = {"num_heads", "key_dim", "value_dim", "output_shape", "head_dim", "num_query_heads", "num_key_value_heads",
              "query_shape", "key_shape", "value_shape", "flash_attention"}  # fmt: skip


class _Projection(NamedTuple):
    kernel: Value | None
    bias: Value | None

    def apply(self, b: Builder, x: Value, summed: int = 1) -> Value:
        """Contract the last `summed` axes of `x` with the first of the kernel."""
        assert self.kernel is not None
        sizes = [int(size) for size in b.shape(self.kernel)]
        kept = [0] * (b.rank(x) - summed)
        matrix = b.Reshape(self.kernel, [math.prod(sizes[:summed]), math.prod(sizes[summed:])])
        y = b.MatMul(x if summed == 1 else b.Reshape(x, [*kept, math.prod(sizes[:summed])]), matrix)
        y = biased(b, y, self.bias and b.Reshape(self.bias, [-1]))
        return y if len(sizes) == summed + 1 else b.Reshape(y, [*kept, *sizes[summed:]])


def _projections(b: Builder, layer: Layer, use_bias: bool, use_gate: bool) -> Iterator[_Projection]:
    present = {}
    for name in ("query", "key", "gate", "value", "output"):
        present[f"{name}_kernel"] = use_gate or name != "gate"
        present[f"{name}_bias"] = present[f"{name}_kernel"] and use_bias
    weights = layer.variables(b, **present)
    return map(_Projection, weights[::2], weights[1::2])


def _lags(b: Builder, query: Value, key: Value, axis: int) -> Value:
    """How far each query (rows) lies after each key (columns)."""
    rows, columns = (b.Range(0, b.const(b.dim(x, axis)), 1) for x in (query, key))
    return b.Sub(b.Unsqueeze(rows, [0, 2]), columns)


def _all(b: Builder, *masks: Value | None) -> Value | None:
    present = [truth(b, mask) for mask in masks if mask is not None]
    return functools.reduce(b.And, present) if present else None


def _scores(b: Builder, query: Value, key: Value, axes: Sequence[int]) -> Value:
    """Inputs are batch x ... x heads x features. The result has the unattended axes, the query's, then the key's."""
    if b.rank(query) == 4 and axes == [1]:
        return b.MatMul(b.Transpose(query, perm=[0, 2, 1, 3]), b.Transpose(key, perm=[0, 2, 3, 1]))
    return b.Einsum(query, key, equation="{},{}->{}".format(*_subscripts(b.rank(query), axes)))


def _weighted(b: Builder, weights: Value, value: Value, axes: Sequence[int]) -> Value:
    if b.rank(value) == 4 and axes == [1]:
        return b.Transpose(b.MatMul(weights, b.Transpose(value, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return b.Einsum(weights, value, equation="{2},{1}->{0}".format(*_subscripts(b.rank(value), axes)))


def _subscripts(rank: int, axes: Sequence[int]) -> tuple[str, str, str]:
    query = string.ascii_lowercase[:rank]
    key = "".join(string.ascii_lowercase[rank + axis] if axis in axes else query[axis] for axis in range(rank))
    others = [query[axis] for axis in range(rank - 1) if axis not in axes]
    return query, key, "".join([*others, *(query[axis] for axis in axes), *(key[axis] for axis in axes)])


@rule("MultiHeadAttention", "GroupedQueryAttention")
@keeps_mask
def multi_head_attention(
    b: Builder,
    layer: Layer,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    *,
    use_bias: bool,
    dropout: float,
    use_gate: bool = False,
    attention_axes: Sequence[int] | None = None,
    sliding_window: int | None = None,
    softmax_robust_masking: bool = False,
    **sizes: object,
) -> Value | list[Value]:
    for name in sorted(sizes.keys() - _REDUNDANT):
        raise Refusal(f"'{name}' is unknown or not supported")
    to_query, to_key, to_gate, to_value, to_output = _projections(b, layer, use_bias, use_gate)
    q, k, v = to_query.apply(b, query), to_key.apply(b, key or value), to_value.apply(b, value)
    if (groups := int(b.dim(q, -2)) // int(b.dim(k, -2))) > 1:
        k, v = repeat(b, k, groups, -2), repeat(b, v, groups, -2)
    axes = list(range(1, b.rank(query) - 1)) if attention_axes is None else axes_of(b, query, attention_axes)
    scores = _scores(b, b.Mul(q, 1 / math.sqrt(int(b.dim(q, -1)))), k, axes)

    mask = _all(
        b,
        attention_mask,
        query_mask and b.Unsqueeze(query_mask, [-1]),
        value_mask and b.Unsqueeze(value_mask, [-2]),
        key_mask and b.Unsqueeze(key_mask, [-2]),
        b.GreaterOrEqual(_lags(b, q, k, 1), 0) if use_causal_mask else None,
        b.Less(b.Abs(_lags(b, q, k, 1)), sliding_window) if sliding_window else None,
    )
    while mask is not None and b.rank(mask) < b.rank(scores):
        mask = b.Unsqueeze(mask, [-2 * len(axes) - 1])
    scores = suppressed(b, scores, mask, by_adding=layer.dialect == 2 and not softmax_robust_masking)
    weights = softmax(b, scores, range(-len(axes), 0))
    # A fully masked query averages all values, except in Keras 3's unfused attention, which gives zeros.
    if layer.version >= versions.SOFTMAX_ZEROES_MASKED and (dropout or return_attention_scores or b.rank(q) != 4):
        weights = zeroed(b, weights, mask)

    y = _weighted(b, weights, v, axes)
    y = to_output.apply(b, b.Mul(y, b.Sigmoid(to_gate.apply(b, query))) if use_gate else y, summed=2)
    return [y, weights] if return_attention_scores else y


@rule("ops.DotProductAttention")
def dot_product_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Any = None,
    mask: Any = None,
    scale: float | None = None,
    *,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Value:
    if attn_logits_soft_cap is not None:
        raise Refusal("Keras's backends do not agree on what 'attn_logits_soft_cap' does")
    if (groups := int(b.dim(query, -2)) // int(b.dim(key, -2))) > 1:
        key, value = repeat(b, key, groups, -2), repeat(b, value, groups, -2)
    scores = b.Mul(_scores(b, query, key, [1]), 1 / math.sqrt(int(b.dim(key, -1))) if scale is None else scale)
    scores = biased(b, scores, None if bias is None else b.const(bias, b.dtype(scores)))
    mask = _all(b, mask, b.GreaterOrEqual(_lags(b, query, key, 1), 0) if is_causal else None)
    return _weighted(b, b.Softmax(suppressed(b, scores, mask), axis=-1), value, [1])


@rule("Attention", "AdditiveAttention")
def attention(
    b: Builder,
    layer: Layer,
    inputs: Sequence[Value],
    mask: Sequence[Value | None],
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    *,
    use_scale: bool,
    score_mode: str = "dot",
    causal: bool = False,
    dropout: float = 0.0,
) -> list[Tensor]:
    (query, value), key, (query_mask, value_mask) = inputs[:2], inputs[-1], mask[:2]
    scale, total_scale = layer.variables(b, scale=use_scale, concat_score_weight=score_mode == "concat")

    def scaled(x: Value) -> Value:
        return x if scale is None else b.Mul(x, scale)

    if layer.kind == "Attention" and score_mode == "dot":
        rank = b.rank(key)
        scores = scaled(b.MatMul(query, b.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2])))
    else:
        sums = b.Add(b.Unsqueeze(query, [-2]), b.Unsqueeze(key, [-3]))
        terms = scaled(b.Tanh(sums)) if total_scale is None else b.Mul(b.Tanh(scaled(sums)), total_scale)
        scores = b.ReduceSum(terms, [-1], keepdims=0)
    in_past = b.GreaterOrEqual(_lags(b, query, key, -2), 0) if causal or use_causal_mask else None
    allowed = _all(b, value_mask and b.Unsqueeze(value_mask, [-2]), in_past)
    weights = b.Softmax(suppressed(b, scores, allowed, by_adding=layer.dialect == 2), axis=-1)
    weights = weights if layer.version < versions.ATTENTION_ZEROES_MASKED else zeroed(b, weights, allowed)
    y = zeroed(b, b.MatMul(weights, value), query_mask and b.Unsqueeze(query_mask, [-1]))
    return [Tensor(y, query_mask), Tensor(weights)][: 1 + return_attention_scores]
