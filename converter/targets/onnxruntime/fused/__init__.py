"""The forms that onnxruntime runs fastest on a CPU, its own operators among them. See docs/fusions.md."""

from __future__ import annotations

import onnx_ir as ir

from converter.passes import simplify
from converter.passes.sweep import sweep
from converter.targets.onnxruntime import old_faults
from converter.targets.onnxruntime.fused.cached_attention import cached_attention
from converter.targets.onnxruntime.fused.heads import attention_on_joined_heads
from converter.targets.onnxruntime.fused.operators import declare_domain
from converter.targets.onnxruntime.fused.products import low_bit_product
from converter.targets.onnxruntime.fused.shared_cache import allow_shared_cache


def fuse_attention(graph: ir.Graph) -> bool:
    if old_faults.is_installed() or not sweep(graph, cached_attention(graph), attention_on_joined_heads):
        return False
    declare_domain(graph)
    # Each layer has undone its own transposes, and made its own copy of the mask. These cancel and merge.
    simplify(graph)
    simplify(graph)
    allow_shared_cache(graph)
    return True


def fuse_low_bit_products(graph: ir.Graph) -> bool:
    changed = sweep(graph, low_bit_product)
    declare_domain(graph)
    return changed
