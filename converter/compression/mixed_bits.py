"""`--quantize int4`: rounds each matrix to 4 bits, and chooses the few that get 8 instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from converter.compression import four_bits
from converter.compression.input_statistics import guessed_energy, measured_moments
from converter.compression.scratch import Scratch
from converter.compression.sites import Site
from converter.compression.stepwise import observed
from converter.ir.nodes import is_op
from converter.ir.ports import Interface
from converter.ir.weights import Array, Weight

# Levels, scales and zero points.
Blocks = tuple[Weight, Weight, Weight]

# For each weight, with scales and zero points. The usual 4-bit form, blocks of 32 with a float32 scale, takes as much.
_MEAN_BITS = 5
# The moments of all pairs of inputs are a square matrix. It may have this many rows, or be this many times the weight.
_ALWAYS_PAIRS, _PAIRS_OVER_WEIGHT = 4096, 4


def input_moments(
    model: ir.Model, sites: Sequence[Site], interface: Interface, calibration: Path | None, tables: set[ir.Value]
) -> Iterator[tuple[Site, Array]]:
    """For each site the mean squares of its inputs, or if they were measured, the mean products of all pairs."""
    readers = Counter(site.value for site in sites)
    # Values in a subgraph cannot be observed, and a shared weight must suit the inputs of all its readers.
    measured = {x.node: x for x in sites if calibration and x.node.graph is model.graph and readers[x.value] == 1}
    yield from ((x, guessed_energy(x.node.inputs[0], x.inputs)) for x in sites if x.node not in measured)
    latest: dict[tuple[ir.Value | None, bool], Array] = {}  # queries, keys and values have one input
    for node, batches in observed(model, list(measured), interface, calibration) if calibration else ():
        site = measured[node]
        fits = site.inputs <= max(_ALWAYS_PAIRS, _PAIRS_OVER_WEIGHT * site.weight.dims[site.channels])
        key = node.inputs[0], fits and site.value not in tables
        if key not in latest:
            latest.clear()
            latest[key] = measured_moments(batches, site.inputs, pairs=key[1])
        yield site, latest[key]


class FourBitMatrices:
    """Takes all matrices, and then says which are better stored in 8 bits."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._rounded: dict[tuple[ir.Value, int], tuple[Site, float, Blocks]] = {}

    def add(self, site: Site, moments: Array) -> None:
        if (key := (site.value, site.channels)) in self._rounded:
            return
        matrix = site.weight.numpy() if site.channels else site.weight.numpy().T
        rounding = four_bits.round_with_feedback if moments.ndim == 2 else four_bits.round_to_nearest
        levels, scale, zero_point, error = rounding(matrix, moments)
        blocks = (
            self._scratch.weight(levels, ir.DataType.UINT4),
            self._scratch.weight(scale, ir.DataType.FLOAT),
            self._scratch.weight(zero_point, ir.DataType.UINT4),
        )
        self._rounded[key] = site, error, blocks

    def chosen(self) -> dict[tuple[ir.Value, int], Blocks]:
        """Those that stay at 4 bits, by weight and axis of outputs.

        The room below `_MEAN_BITS` goes first to output layers, whose error no later layer averages out, and then to
        the matrices that lose the most for their size.
        """
        sizes = {key: 8 * sum(x.nbytes for x in blocks) for key, (_, _, blocks) in self._rounded.items()}
        room = sum(_MEAN_BITS * site.weight.size - sizes[key] for key, (site, _, _) in self._rounded.items())
        chosen = {}
        for key, (site, _, blocks) in sorted(self._rounded.items(), key=lambda item: _need(*item[1][:2])):
            extra = 8 * site.weight.size + 40 * site.weight.dims[site.channels] - sizes[key]
            if extra <= room:
                room -= extra
            else:
                chosen[key] = blocks
        return chosen


def _need(site: Site, error: float) -> tuple[bool, float]:
    """Sorts the neediest first."""
    y = site.node.outputs[0]
    results = [y, *(user.outputs[0] for user in y.consumers() if is_op(user, "Add", "Reshape"))]
    return not any(result.is_graph_output() for result in results), -error / site.weight.size
