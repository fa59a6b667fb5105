"""Expands a sparse weight.

Its values are the leaves of a tree, which has one level for each axis and one for each axis of a block. A dense level
has every child. A compressed level lists the children that each node has, as a CSR matrix lists its columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from converter.ir.weights import Array, Weight, computed
from converter.system import limits

from ..common.flatbuffer import Corrupt


class Level(NamedTuple):
    size: int  # of a dense level
    segments: Weight | None = None  # of a compressed level: where each node's children start in `indices`
    indices: Weight | None = None


class Layout(NamedTuple):
    dims: Sequence[int]
    order: Sequence[int]  # the axis of each level; those of a block are numbered after the tensor's
    blocked_axes: Sequence[int]  # for each axis of a block, the tensor's axis that it subdivides
    levels: Sequence[Level]


def densified(values: Weight, layout: Layout) -> Weight:
    def expand(stored: Array) -> Array:
        dense = np.zeros(math.prod(layout.dims), stored.dtype)
        dense[_positions(layout)] = stored
        return dense

    weight = computed(values.dtype, layout.dims, expand, values)
    limits.check("the size in bytes of a sparse weight", weight.nbytes, limits.PARSED_BYTES)
    if len(_positions(layout, values.size)) != values.size:
        raise Corrupt("a sparse tensor has more values than positions")
    return weight


def _axes(layout: Layout) -> list[tuple[int, int]]:
    """For each level: how many children a node can have, and how far apart they lie in the flat tensor."""
    rank, count = len(layout.dims), len(layout.dims) + len(layout.blocked_axes)
    valid_blocks = len(set(layout.blocked_axes) & set(range(rank))) == len(layout.blocked_axes)
    if sorted(layout.order) != list(range(count)) or len(layout.levels) != count or not valid_blocks:
        raise Corrupt("the levels of a sparse tensor do not match its axes")
    axes = [(size, math.prod(layout.dims[axis + 1 :])) for axis, size in enumerate(layout.dims)]
    for inner, axis in enumerate(layout.blocked_axes, start=rank):
        block, (size, stride) = layout.levels[layout.order.index(inner)].size, axes[axis]
        if block < 1 or size % block:
            raise Corrupt("the blocks of a sparse tensor do not fill it")
        axes[axis] = size // block, stride * block
        axes.append((block, stride))
    return [axes[axis] for axis in layout.order]


def _positions(layout: Layout, most: float = math.inf) -> Array:
    """Where each value lies in the flat tensor. A layout that needs more than `most` values is refused early."""
    positions = np.zeros(1, np.int64)
    for at, (level, (size, stride)) in enumerate(zip(layout.levels, _axes(layout), strict=True)):
        if level.segments is None or level.indices is None:
            # The next compressed level has a segment for each node, and after the last one each node has a value.
            later = next((x.segments.size for x in layout.levels[at:] if x.segments), most)
            if level.size != size or len(positions) * size > later:
                raise Corrupt("a sparse tensor has fewer values than its levels need")
            positions = (positions[:, None] + stride * np.arange(size)).reshape(-1)
            continue
        segments, indices = level.segments.numpy().astype(np.int64), level.indices.numpy().astype(np.int64)
        counts = np.diff(segments)
        fits = len(segments) == len(positions) + 1 and counts.sum() == len(indices) and (counts >= 0).all()
        if not fits or not ((indices >= 0) & (indices < size)).all():
            raise Corrupt("the positions of a sparse tensor are invalid")
        positions = np.repeat(positions, counts) + stride * indices
    return positions
