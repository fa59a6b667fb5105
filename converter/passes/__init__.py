"""The optimiser. Each file holds one kind of rewrite, and `PASSES` gives their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from converter.ir.editing import remove_unused
from converter.ir.nodes import all_nodes
from converter.passes import activations, attention, gemms, masks, no_ops, reshapes, scales, sizes, slices, transposes
from converter.passes.branches import inline_branch
from converter.passes.casts import shorten_casts
from converter.passes.constants import fold_constants
from converter.passes.dense_after_flatten import reorder_rows
from converter.passes.duplicate_nodes import merge_duplicate_nodes
from converter.passes.equal_weights import merge_equal_weights, merge_small_constants
from converter.passes.layout import sink_transposes
from converter.passes.normalizations import normalization, normalize_in_place
from converter.passes.pads import absorb_padding
from converter.passes.quantized_weights import rearrange_before_dequantizing
from converter.passes.reductions import choose_keepdims, mean_as_pooling
from converter.passes.rotary import rotary_embedding
from converter.passes.sweep import sweep

# A pass rewrites the main graph and its subgraphs, and returns whether it changed anything.
Pass = Callable[[ir.Graph], bool]

# Fusions match at arithmetic nodes, which are very common. To save time, each is tried only if the model contains one
# of the rarer operators listed beside it.
_FUSIONS = (
    (activations.gelu, ("Erf", "Tanh")),
    (activations.hard_sigmoid, ("Clip",)),
    (activations.hard_swish, ("Clip", "HardSigmoid")),
    (activations.mish, ("Softplus",)),
    (normalization, ("ReduceMean",)),
    (normalize_in_place, ("ReduceMean", "LayerNormalization")),
    (rotary_embedding, ("Neg",)),
    (attention.attention, ("Softmax",)),
)


def simplify(graph: ir.Graph) -> bool:
    """Rewrites that compute the same with fewer nodes. They share one sweep, because each can enable the others."""
    return sweep(
        graph,
        *no_ops.RULES,
        fold_constants(graph),
        merge_duplicate_nodes(graph),
        sizes.share_sizes(graph),
        *sizes.RULES,
        inline_branch,
        shorten_casts,
        choose_keepdims,
        *reshapes.RULES,
        *transposes.RULES,
        rearrange_before_dequantizing,
        *slices.RULES,
        masks.gather_at_own_positions,
        gemms.keep_leading_axes,
        gemms.swap_factors,
    )


def fuse_operators(graph: ir.Graph) -> bool:
    present = {node.op_type for node in all_nodes(graph)}
    return sweep(graph, *(rule for rule, parts in _FUSIONS if present.intersection(parts)))


def absorb_into_layers(graph: ir.Graph) -> bool:
    return sweep(graph, absorb_padding, reorder_rows, *gemms.RULES, *scales.RULES)


def choose_cheaper_operators(graph: ir.Graph) -> bool:
    return sweep(graph, transposes.transpose_as_reshape, mean_as_pooling, slices.split_instead(), masks.select_twice)


PASSES: Sequence[Pass] = (
    remove_unused,
    merge_equal_weights,  # while most weights are still ranges of a file, and cheap to compare
    simplify,
    simplify,  # once duplicate nodes are merged, a weight that they shared can be folded
    fuse_operators,  # before a change of layout hides the patterns
    sink_transposes,
    simplify,
    absorb_into_layers,
    choose_cheaper_operators,  # late, since other rewrites look for the plain forms
    simplify,
    simplify,
    merge_small_constants,
)


def optimize(model: ir.Model, after_pass: Callable[[str], None] | None = None) -> None:
    """Run the passes.

    After each one that changes the model, `after_pass` is called with its name. The model is valid then.
    """
    idle: set[Pass] = set()  # passes that found nothing to do since the last change
    for rewrite in PASSES:
        if rewrite in idle or not rewrite(model.graph):
            idle.add(rewrite)
            continue
        idle.clear()
        if after_pass:
            after_pass(rewrite.__name__)
