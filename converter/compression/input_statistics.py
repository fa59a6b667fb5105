"""How strong a layer's inputs are, and how they move together. A weight matters as much as its input does."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import input_at, is_op
from converter.ir.weights import Array, weight_of

# Language models give a few tokens huge activations. Those count only as much as a row of this many median lengths.
_LONGEST_ROW = 4
_FLOOR = 0.01  # no input counts for less than this share of the median one


def guessed_energy(x: ir.Value | None, width: int) -> Array:
    """Each input's mean square, as far as the graph shows it: from the gain and offset of a normalization."""
    node, factors = None if x is None else x.producer(), []
    while is_op(node, "Reshape", "Flatten", "Slice", "Gather", "Cast") and (source := node.inputs[0]) is not None:
        node = source.producer()
    if is_op(node, "LayerNormalization", "RMSNormalization", "Mul"):
        factors = [weight_of(input_at(node, index)) for index in range(node.op_type != "Mul", 3)]
    vectors = [x.numpy().astype(np.float64).ravel() for x in factors if x is not None and x.dims[-1:] == (x.size,)]
    energy = sum((vector**2 for vector in vectors if len(vector) == width), np.zeros(width))
    return _with_floor(energy) if np.isfinite(energy).all() else np.ones(width, np.float32)


def measured_moments(batches: Callable[[], Iterable[Array]], width: int, pairs: bool) -> Array:
    """The mean product of each pair of inputs, or without `pairs` each input's mean square. Only ratios count."""

    def rows_and_lengths() -> Iterable[tuple[Array, Array]]:
        for batch in batches():
            rows = batch.reshape(-1, width)
            rows = rows[np.isfinite(rows).all(1)]
            yield rows, np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))

    lengths = np.concatenate([own[own > 0] for _, own in rows_and_lengths()])
    if not lengths.size:
        return np.ones(width, np.float32)
    longest = _LONGEST_ROW * np.median(lengths)
    sums = np.zeros((width, width) if pairs else width, np.float32)
    for rows, own in rows_and_lengths():
        scaled = (rows / np.maximum(own, longest)[:, None]).astype(np.float32)
        sums += scaled.T @ scaled if pairs else np.square(scaled).sum(0)
    if not pairs:
        return _with_floor(sums)
    # Few rows show chance correlations, so the fewer there are, the more the diagonal counts.
    np.fill_diagonal(sums, _with_floor(sums.diagonal(), 1) * (1.01 + 0.25 * width / lengths.size))
    return sums


def _with_floor(energy: Array, unit: float | None = None) -> Array:
    if not energy.any():
        return np.ones(len(energy), np.float32)
    floored: Array = (energy + _FLOOR * np.median(energy[energy > 0])) / (unit or energy.max())
    return floored.astype(np.float32)
