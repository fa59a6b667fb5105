"""The fused `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`, which appear in traces under `no_grad`."""

from __future__ import annotations

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from .convolution import linear
from .table import rule
from .views import reshape

_PADDING_MASK = 1  # this kind of mask is batch x length; the other kinds broadcast as they are


@rule("aten._native_multi_head_attention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Value, Value | None]:
    if mask is not None and mask_type is None:
        raise Refusal("it has a mask but no mask_type")
    width = embed_dim // num_head

    def heads(x: Value, part: int, order: list[int]) -> Value:
        weight, bias = (b.Slice(y, [part * embed_dim], [(part + 1) * embed_dim], [0]) for y in (qkv_weight, qkv_bias))
        return b.Transpose(reshape(b, linear(b, x, weight, bias), [*b.shape(x)[:2], num_head, width]), perm=order)

    scores = b.MatMul(b.Mul(heads(query, 0, [0, 2, 1, 3]), width**-0.5), heads(key, 1, [0, 2, 3, 1]))
    if mask is not None:
        hidden = b.cast(mask, DataType.BOOL)  # PyTorch also reads a float mask as booleans here
        scores = b.Where(b.Unsqueeze(hidden, [1, 2]) if mask_type == _PADDING_MASK else hidden, -float("inf"), scores)
    weights = b.Softmax(scores, axis=-1)
    mixed = b.Transpose(b.MatMul(weights, heads(value, 2, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = linear(b, reshape(b, mixed, b.shape(query)), proj_weight, proj_bias)
    if not need_weights:
        return y, None
    return y, b.ReduceMean(weights, [1], keepdims=0) if average_attn_weights else weights


@rule("aten._transformer_encoder_layer_fwd")
def encoder_layer(
    b: Builder,
    src: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return multi_head_attention(b, x, x, x, embed_dim, num_heads, *weights, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = linear(b, x, ffn_weight_1, ffn_bias_1)
        return linear(b, b.Gelu(hidden) if use_gelu else b.Relu(hidden), ffn_weight_2, ffn_bias_2)

    x = src
    for block, *norm in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = b.Add(x, block(b.LayerNormalization(x, *norm, epsilon=eps)))
        else:
            x = b.LayerNormalization(b.Add(x, block(x)), *norm, epsilon=eps)
    return x
