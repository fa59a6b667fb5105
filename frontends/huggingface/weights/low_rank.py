"""The arithmetic of LoRA, on lazy weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.ir.weights import Array, Weight, computed

from .integers import QuantizedMatrix

FLOAT = DataType.FLOAT


class LowRank(NamedTuple):
    """A change of `up @ down * scale` to a layer's weight."""

    down: Weight  # [rank, inputs, kernel sizes...]
    up: Weight  # [outputs, rank, ones...]
    scale: float
    magnitude: Weight | None = None  # DoRA's: the length that each output's weights get afterwards

    def fits(self, base: Weight, *, inputs_first: bool) -> bool:
        dims, rank = base.dims[::-1] if inputs_first else base.dims, self.down.dims[0]
        has_lengths = self.magnitude is None or self.magnitude.size == dims[0]
        return dims == (self.up.dims[0], *self.down.dims[1:]) and self.up.size == dims[0] * rank and has_lengths

    def added_to(self, base: Weight, *, inputs_first: bool) -> Weight:
        """`inputs_first` is for an embedding or GPT-2's Conv1D, whose weight is the transpose of a linear layer's."""
        down = self.down.cast(FLOAT).reshaped([self.down.dims[0], -1])
        up = self.up.cast(FLOAT).reshaped([self.up.dims[0], -1]).scaled(self.scale)

        def merge(weight: Array, down: Array, up: Array, magnitude: Array | None = None) -> Array:
            merged: Array = down.T @ up.T if inputs_first else up @ down
            merged += weight.reshape(merged.shape)
            if magnitude is not None:
                lengths = np.linalg.norm(merged, axis=0 if inputs_first else 1, keepdims=True)
                merged *= magnitude.reshape(lengths.shape) / lengths
            return merged

        magnitude = [] if self.magnitude is None else [self.magnitude.cast(FLOAT)]
        floats = computed(FLOAT, base.dims, merge, base.cast(FLOAT), down, up, *magnitude)
        if isinstance(base, QuantizedMatrix) and not magnitude and base.inputs_first == inputs_first:
            return QuantizedMatrix(floats, base.integers, inputs_first, (*base.updates, (down, up)))
        return floats

    def fits_experts(self, base: Weight) -> bool:
        sizes = sorted([*self.down.dims[1:], self.up.dims[0]])
        return sizes == sorted(base.dims[1:]) and self.up.dims[1:] == self.down.dims[:1]

    def added_to_experts(self, base: Weight, *, inputs_first: bool) -> Weight:
        """`down` holds the experts one after the other, and `up` interleaves them."""
        experts = base.dims[0]
        if base.dims[1] != base.dims[2]:  # PEFT has changed which axis it takes for the inputs; the shapes tell
            inputs_first = base.dims[1] == self.down.dims[1]

        def merge(weight: Array, down: Array, up: Array) -> Array:
            ups = up.reshape(len(up), -1, experts).transpose(2, 0, 1) * np.float32(self.scale)
            change = ups @ down.reshape(experts, -1, down.shape[1])
            merged: Array = weight + (change.transpose(0, 2, 1) if inputs_first else change)
            return merged

        return computed(FLOAT, base.dims, merge, base.cast(FLOAT), self.down.cast(FLOAT), self.up.cast(FLOAT))
