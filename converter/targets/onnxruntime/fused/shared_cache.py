"""Lets a caller bind each `past` and its `present` to one buffer, so that no token copies the cache.

Such a buffer is longer than the tokens in it. So the model must count the cached tokens from its mask, and never from
the cache's shape.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from converter.ir import checks, symbols
from converter.ir.builder import Builder
from converter.ir.editing import remove_if_unused, replace_node
from converter.ir.nodes import dims_of, fed_inputs, is_op, setting
from converter.ir.sizes import Int
from converter.ir.symbols import Dim
from converter.passes.matching import operand
from converter.targets.onnxruntime.fused.lengths import checked_sizes
from converter.targets.onnxruntime.fused.operators import is_cached_attention

# The key of the graph's metadata that says so.
SHARES_BUFFER = "past_present_share_buffer"


def allow_shared_cache(graph: ir.Graph) -> None:
    layers = list(filter(is_cached_attention, graph))
    lengths = {(dims_of(node.inputs[3]) or ())[2:3] + (dims_of(node.inputs[0]) or ())[1:2] for node in layers}
    if len(lengths) != 1 or len(both := lengths.pop()) != 2:
        return
    cached, new = both
    if (known := checked_sizes(graph).get(symbols.add(cached, new))) is None:
        return
    total, check = known
    pasts = [operand(node, index) for node in layers for index in (3, 4)]
    presents = [y for node in layers for y in node.outputs[1:]]
    with_length = {size: [x for x in fed_inputs(graph) if size in (dims_of(x) or ())] for size in (cached, new, total)}
    if not all(with_length.values()) or len(pasts) != len(with_length[cached]) or {*pasts} != {*with_length[cached]}:
        return
    shapes = [reader for x in (*pasts, *presents) for reader in x.consumers() if is_op(reader, "Shape")]
    if sum(len(x.uses()) for x in (*pasts, *presents)) != len(pasts) + len(shapes):
        return

    b = Builder.before(graph[0])
    sizes = {size: b.dim(found[0], b.dims(found[0]).index(size)) for size, found in with_length.items()}
    _require_cache_or_buffer(b, graph, sizes[cached], sizes[new], sizes[total], (cached, new, total))
    replacements = {}
    for shape in shapes:
        x = operand(shape)
        tokens = sizes[total] - sizes[new] if x.is_graph_input() else sizes[total]
        dims = [b.dim(pasts[0], 0), b.dims(x)[1], tokens, b.dims(x)[3]]
        replacements[shape] = b.const(dims[setting(shape, "start", 0) : setting(shape, "end", 4)])
    for shape, replacement in replacements.items():  # only now, since the builder may be inserting before one of them
        replace_node(shape, [replacement])
    checks.unmark(check)
    remove_if_unused(check)
    graph.metadata_props[SHARES_BUFFER] = "true"


def _require_cache_or_buffer(
    b: Builder, graph: ir.Graph, room: Int, new: Int, total: Int, names: Sequence[Dim]
) -> None:
    cached_name, new_name, total_name = names
    is_cache = b.Equal([total], [room + new])
    is_buffer = b.And(b.LessOrEqual([new], [total]), b.LessOrEqual([total], [room]))
    text = f"{total_name} == {cached_name} + {new_name} or {new_name} <= {total_name} <= {cached_name}"
    b.require(b.Or(is_cache, is_buffer), text)
    # A mask that covers only the new tokens is a common slip, and would make a cache look like an empty buffer.
    for positions in (x for x in fed_inputs(graph) if x.name == "position_ids"):
        below = b.Less(b.cast(b.ReduceMax(positions, keepdims=0), ir.DataType.INT64), [total])
        b.require(b.Or(is_cache, below), f"position_ids < {total_name}, if the cache is a buffer")
