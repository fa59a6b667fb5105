"""Attention, its rotary embeddings and its caches."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from converter.ir import dtypes
from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ir.sizes import Int
from converter.ir.weights import array_of
from converter.opsets.tables import Results, down, is_used, rebuilt


@down(25)("Attention")
def without_windows(b: Builder, node: ir.Node, *inputs: Value) -> Results:
    windowed = max(setting(node, "left_window_size"), setting(node, "right_window_size")) >= 0
    return attention(b, node, *inputs) if windowed else None


@down(24)("Attention")
def without_padded_keys(b: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    q, k, v, mask, past_k, past_v, lengths = (*inputs, None, None, None, None)[:7]
    assert q is not None and k is not None and v is not None
    if lengths is not None:
        return attention(b, node, q, k, v, mask, past_k, past_v, lengths)
    if mask is None:
        return None
    whole = _to_all_keys(b, mask, b.dim(k, -2) + (0 if past_k is None else b.dim(past_k, 2)))
    return None if whole is mask else rebuilt(b, node, [q, k, v, whole, past_k, past_v])


@down(23)("Attention")
def attention(
    b: Builder,
    node: ir.Node,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
) -> Results:
    dtype, packed = b.dtype(q), b.rank(q) == 3
    if packed:
        q = _split_heads(b, q, setting(node, "q_num_heads"))
        k, v = (_split_heads(b, x, setting(node, "kv_num_heads")) for x in (k, v))
    if past_k is not None and past_v is not None:
        k, v = b.Concat(past_k, k, axis=2), b.Concat(past_v, v, axis=2)
    if mask is not None and (node.version or 0) >= 24:
        mask = _to_all_keys(b, mask, b.dim(k, 2))

    scores = capped = _by_groups(b, _scaled(b, q, setting(node, "scale")), b.Transpose(k, perm=[0, 1, 3, 2]))
    if (cap := setting(node, "softcap")) > 0:
        capped = b.Mul(b.Tanh(b.Div(scores, cap)), cap)
    bias = _bias(b, dtype, mask, _visible(b, node, q, k, past_k, lengths))
    masked = logits = capped if bias is None else b.Add(capped, bias)
    alive = None
    if bias is not None and _may_hide_a_row(node, bias, mask, lengths):
        # A fully masked row must give zeros. onnxruntime treats the lowest finite number as masked, like minus
        # infinity.
        seeing = b.Greater(b.ReduceMax(bias, [-1]), float(dtype.min))
        logits, alive = b.Add(capped, b.Where(seeing, bias, 0)), b.cast(seeing, dtype)
    precision = ir.DataType(setting(node, "softmax_precision") or dtype)
    weights = b.cast(b.Softmax(b.cast(logits, precision), axis=-1), dtype)
    y = _by_groups(b, weights, b.cast(v, dtype))
    if alive is not None:
        y, weights = b.Mul(y, alive), b.Mul(weights, alive) if is_used(node, 3) else weights
    if packed:
        y = b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
    stage = (scores, capped, masked, weights)[setting(node, "qk_matmul_output_mode")]
    return [y, k, v, stage if is_used(node, 3) else None]


def _split_heads(b: Builder, x: Value, heads: int) -> Value:
    return b.Transpose(b.Reshape(x, [0, 0, heads, b.dim(x, 2) // heads]), perm=[0, 2, 1, 3])


def _scaled(b: Builder, q: Value, scale: float | None) -> Value:
    if scale is None:
        size = b.dim(q, 3)
        if not isinstance(size, int):
            return b.Div(q, b.cast(b.Sqrt(b.const(size, ir.DataType.FLOAT)), b.dtype(q)))
        scale = 1 / math.sqrt(size)
    return q if scale == 1 else b.Mul(q, scale)


def _by_groups(b: Builder, rows: Value, shared: Value) -> Value:
    """Multiply by the keys or values. Query heads that share them are stacked, which avoids copying the cache."""
    if b.dims(shared)[1] in (1, b.dims(rows)[1]):
        return b.MatMul(rows, shared)
    stacked = b.MatMul(b.Reshape(rows, [0, b.dim(shared, 1), -1, 0]), shared)
    return b.Reshape(stacked, [0, b.dim(rows, 1), -1, 0])


def _to_all_keys(b: Builder, mask: Value, keys: Int) -> Value:
    """From opset 24, a mask that is too short hides the keys past its end."""
    if b.dim(mask, -1) == keys:
        return mask
    hidden = False if b.dtype(mask) == ir.DataType.BOOL else -np.inf
    return b.Pad(mask, [0] * (2 * b.rank(mask) - 1) + [keys - b.dim(mask, -1)], hidden)


def _visible(b: Builder, node: ir.Node, q: Value, k: Value, past: Value | None, lengths: Value | None) -> Value | None:
    """Which keys each query may see, by position alone."""
    left = setting(node, "left_window_size", -1)
    right = 0 if setting(node, "is_causal") else setting(node, "right_window_size", -1)
    if max(left, right) < 0 and lengths is None:
        return None
    first = 0 if past is None else b.dim(past, 2)
    keys = b.Range(0, b.dim(k, 2), 1)
    queries = b.Unsqueeze(b.Range(first, first + b.dim(q, 2), 1), [1])
    conditions = []
    if lengths is not None:
        lengths = b.Reshape(lengths, [-1, 1, 1, 1])
        conditions.append(b.Less(keys, lengths))
        queries = queries if past is not None else b.Add(queries, b.Sub(lengths, b.dim(q, 2)))
    if right >= 0:
        conditions.append(b.LessOrEqual(keys, b.Add(queries, right) if right else queries))
    if left >= 0:
        conditions.append(b.GreaterOrEqual(keys, b.Sub(queries, left)))
    return functools.reduce(b.And, conditions)


def _bias(b: Builder, dtype: ir.DataType, mask: Value | None, visible: Value | None) -> Value | None:
    if mask is not None and b.dtype(mask) == ir.DataType.BOOL:
        mask, visible = None, mask if visible is None else b.And(mask, visible)
    bias = None if mask is None else b.cast(mask, dtype)
    return bias if visible is None else b.Where(visible, b.const(0, dtype) if bias is None else bias, -np.inf)


def _may_hide_a_row(node: ir.Node, bias: Value, mask: Value | None, lengths: Value | None) -> bool:
    if (known := array_of(bias)) is not None:
        return not np.all(np.any(np.atleast_1d(known) > dtypes.from_numpy(known.dtype).min, axis=-1))
    return mask is not None or lengths is not None or setting(node, "left_window_size", -1) >= 0


@down(23)("RotaryEmbedding")
def rotary_embedding(
    b: Builder, node: ir.Node, x: Value, cos: Value, sin: Value, positions: Value | None = None
) -> Results:
    packed = b.rank(x) == 3
    if packed:
        heads = setting(node, "num_heads")
        x = b.Reshape(x, [0, 0, heads, b.dim(x, 2) // heads])
    if positions is not None:
        cos, sin = b.Gather(cos, positions), b.Gather(sin, positions)
    cos, sin = (b.Unsqueeze(table, [2 if packed else 1]) for table in (cos, sin))
    size, rest = setting(node, "rotary_embedding_dim") or b.dim(x, 3), None
    if size != b.dim(x, 3):
        x, rest = b.node("Split", [x, [size, b.dim(x, 3) - size]], {"axis": 3}, 2)
    # Widen the tables, which all layers share, so that each rotation is just x * cos + swapped * sin.
    cos, sin = b.Concat(cos, cos, axis=3), b.Concat(b.Neg(sin), sin, axis=3)
    if setting(node, "interleaved"):
        places = b.Range(0, size, 1)
        odd = b.Mod(places, 2)
        pairs = b.Add(b.Div(places, 2), b.Mul(odd, size // 2))
        cos, sin = b.Gather(cos, pairs, axis=3), b.Gather(sin, pairs, axis=3)
        swapped = b.Gather(x, b.Sub(b.Add(places, 1), b.Mul(odd, 2)), axis=3)
    else:
        swapped = b.Concat(*reversed(b.node("Split", [x, [size // 2] * 2], {"axis": 3}, 2)), axis=3)
    y = b.Add(b.Mul(x, cos), b.Mul(swapped, sin))
    y = y if rest is None else b.Concat(y, rest, axis=3)
    return b.Reshape(y, [0, 0, -1]) if packed else y


@down(24)("TensorScatter")
def tensor_scatter(b: Builder, node: ir.Node, cache: Value, update: Value, starts: Value | None = None) -> Results:
    rank = b.rank(cache)
    axis = setting(node, "axis") % rank
    places = b.Reshape(b.Range(0, b.dim(update, axis), 1), [-1] + [1] * (rank - 1 - axis))
    if starts is not None:
        places = b.Add(places, b.Reshape(starts, [-1] + [1] * (rank - 1)))
    if setting(node, "mode") == "circular":
        places = b.Mod(places, b.dim(cache, axis))
    return b.ScatterElements(cache, b.Expand(places, b.Shape(update)), update, axis=axis)
