"""Attention and RotaryEmbedding can split the heads themselves, which saves four transposes in each layer."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting, use_count
from converter.passes.matching import operand, producer_of, producer_with_one_reader, settings_of
from converter.passes.sweep import Replacement, rewrites

_SWAP = [0, 2, 1, 3]


@rewrites("Attention")
def attention_on_joined_heads(node: ir.Node) -> Replacement:
    q, k, v = operand(node, 0), operand(node, 1), operand(node, 2)
    if not is_plain(node) or not all(heads_of(x) and _was_split(x) for x in (q, k, v)):
        return None
    b, (heads, _), (shared, size) = Builder.before(node), _heads(q), _heads(v)
    settings = settings_of(node, q_num_heads=heads, kv_num_heads=shared)
    y = b.Attention(*(joined(b, node, x) for x in (q, k, v)), *node.inputs[3:], **settings)
    return split(b, y, heads, size)


def is_plain(attention: ir.Node) -> bool:
    """Whether it is in float32, reads no cache of its own, and gives only its main result."""
    extras = any(x is not None for x in attention.inputs[4:]) or any(map(use_count, attention.outputs[1:]))
    return not extras and all(operand(attention, index).dtype == ir.DataType.FLOAT for index in range(3))


def heads_of(x: ir.Value) -> tuple[int, int] | None:
    """The number of heads and their size, if `x` is [batch, heads, tokens, size] and both are fixed."""
    match dims_of(x):
        case (_, int(heads), _, int(size)):
            return heads, size
    return None


def _heads(x: ir.Value) -> tuple[int, int]:
    found = heads_of(x)
    assert found is not None
    return found


def joined(b: Builder, reader: ir.Node, x: ir.Value) -> ir.Value:
    """[batch, heads, tokens, size] as [batch, tokens, heads * size]."""
    heads, size = _heads(x)
    if rotary := producer_with_one_reader(reader, x, "RotaryEmbedding"):
        settings = settings_of(rotary, num_heads=heads)
        return Builder.before(reader, rotary).RotaryEmbedding(
            joined(b, reader, operand(rotary)), *rotary.inputs[1:], **settings
        )
    return b.Reshape(_swapped(b, x), [0, 0, heads * size])


def split(b: Builder, y: ir.Value, heads: int, size: int) -> ir.Value:
    return b.Transpose(b.Reshape(y, [0, 0, heads, size]), perm=_SWAP)


def _swapped(b: Builder, x: ir.Value) -> ir.Value:
    transpose = producer_of(x, "Transpose")
    return operand(transpose) if transpose and setting(transpose, "perm") == _SWAP else b.Transpose(x, perm=_SWAP)


def _was_split(x: ir.Value) -> bool:
    """Whether joining its heads removes a Transpose."""
    rotary = producer_of(x, "RotaryEmbedding")
    transpose = producer_of(operand(rotary) if rotary else x, "Transpose")
    return transpose is not None and setting(transpose, "perm") == _SWAP
