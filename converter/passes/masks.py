"""Attention masks, in operators that GPUs and accelerators run."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, setting
from converter.ir.weights import Array
from converter.passes.matching import (
    is_only_read_by,
    numbers_of,
    operand,
    producer_of,
    rank_of,
    same_shape,
    scalar_of,
)
from converter.passes.sweep import Replacement, rewrites

_LONGEST_CHAIN = 8


@rewrites("Where")
def select_twice(node: ir.Node) -> Replacement:
    """`Where(And(a, b), x, fill)` becomes `Where(a, Where(b, x, fill), fill)`, if `x` and `fill` are single numbers."""
    both, x, fill = producer_of(node.inputs[0], "And"), operand(node, 1), operand(node, 2)
    if both is None or None in (scalar_of(x), scalar_of(fill)) or not is_only_read_by(both.outputs[0], "Where"):
        return None
    # The inner result has the size of its condition, so give it the one with more axes of size 1.
    outer, inner = sorted((operand(both, 0), operand(both, 1)), key=lambda mask: (dims_of(mask) or ()).count(1))
    b = Builder.before(node, both)
    return b.Where(outer, b.Where(inner, x, fill), fill)


@rewrites("GatherND")
def gather_at_own_positions(node: ir.Node) -> Replacement:
    """`mask[arange(batch)[:, None, None, None], arange(length)]` only adds axes to the mask, or to its first part."""
    x, indices = operand(node, 0), operand(node, 1)
    sizes, grid = dims_of(x), (dims_of(indices) or ())[:-1]
    if sizes is None or not grid or setting(node, "batch_dims", 0):
        return None
    axes: list[int] = []  # for each axis of `x` that is indexed, the axis of the grid along which its index counts
    for choices in _counting_axes_by_component(indices):
        if not (later := [axis for axis in choices if not axes or axis > axes[-1]]):
            return None
        axes.append(later[0])
    added = [axis for axis in range(len(grid)) if axis not in axes]
    if not axes or any(grid[axis] != 1 for axis in added):
        return None
    # Where the grid may be shorter than `x`, the Range that it was made from still selects the first part.
    shorter = {at: _range_under(indices, at) for at, axis in enumerate(axes) if grid[axis] != sizes[at]}
    if any(positions is None and isinstance(grid[axes[at]], str) for at, positions in shorter.items()):
        return None
    b = Builder.before(node)
    for at, positions in shorter.items():
        x = b.Gather(x, positions or np.arange(int(grid[axes[at]])), axis=at)
    return b.Unsqueeze(x, added) if added else x


def _counting_axes_by_component(indices: ir.Value) -> list[list[int]]:
    """For each component of the index tuples, the axes along which it is 0, 1, 2 and so on, and otherwise constant."""
    if (known := numbers_of(indices)) is not None:
        return [_counting_axes_of_array(known[..., component]) for component in range(known.shape[-1])]
    concat = producer_of(indices, "Concat")
    if concat is None or setting(concat, "axis") not in (-1, (rank_of(indices) or 0) - 1):
        return []
    parts = [operand(concat, position) for position in range(len(concat.inputs))]
    if any((dims_of(part) or ())[-1:] != (1,) or not same_shape(part, parts[0]) for part in parts):
        return []
    return [_counting_axes(part) for part in parts]


def _counting_axes_of_array(array: Array) -> list[int]:
    grids: tuple[Array, ...] = np.indices(array.shape, sparse=True)
    return [axis for axis, grid in enumerate(grids) if np.all(array == grid)]


def _counting_axes(part: ir.Value) -> list[int]:
    chain = _chain_to_source(part)
    source, dims = chain.pop(), dims_of(part) or ()
    known, counter = numbers_of(source), producer_of(source, "Range")
    if known is not None and not known.any():
        return [axis for axis, size in enumerate(dims[:-1]) if size == 1]
    if known is not None and (found := _counting_axes_of_array(known)):
        axis = found[0]
    elif counter is not None and (scalar_of(counter.inputs[0]), scalar_of(counter.inputs[2])) == (0, 1):
        axis = 0
    else:
        return []
    if (source_dims := dims_of(source)) is None:
        return []
    length, rank = source_dims[axis], len(source_dims)
    for value in reversed(chain):
        if (new_rank := rank_of(value)) is None:
            return []
        if unsqueeze := producer_of(value, "Unsqueeze"):
            if (added := setting(unsqueeze, "axes")) is None:
                return []
            axis = sorted(set(range(new_rank)) - {new % new_rank for new in added})[axis]
        else:
            axis += new_rank - rank
        rank = new_rank
    return [axis] if axis < rank - 1 and dims[axis] == length else []


def _chain_to_source(value: ir.Value) -> list[ir.Value]:
    """The value, and those that it was unsqueezed or expanded from."""
    chain = [value]
    while len(chain) < _LONGEST_CHAIN and (node := producer_of(chain[-1], "Unsqueeze", "Expand")):
        chain.append(operand(node))
    return chain


def _range_under(indices: ir.Value, component: int) -> ir.Value | None:
    concat = producer_of(indices, "Concat")
    source = _chain_to_source(operand(concat, component))[-1] if concat else None
    return source if producer_of(source, "Range") else None
