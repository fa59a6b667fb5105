"""A matrix that a checkpoint stores as integers. It acts as a float weight, and remembers its integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.ir.weights import Array, Weight, computed


class Integers(NamedTuple):
    """The weights are `(levels - zeros) * scales + offsets`. The last three have one value for each group of inputs.

    For a layer of experts, each tensor has a further axis in front.
    """

    levels: Weight  # uint8 [outputs, inputs]
    zeros: Weight  # uint8 [outputs, groups]
    scales: Weight  # float32 [outputs, groups]
    bits: int
    group_size: int
    groups: Array | None = None  # each input's group, if the inputs are not in the order of their groups
    offsets: Weight | None = None  # float32 [outputs, groups]

    def dequantized(self) -> Weight:
        groups = np.arange(self.levels.dims[1]) // self.group_size if self.groups is None else self.groups

        def floats(levels: Array, zeros: Array, scales: Array, offsets: Array | None = None) -> Array:
            values: Array = np.subtract(levels, zeros.take(groups, 1), dtype=np.float32)
            values *= scales.take(groups, 1)
            return values if offsets is None else values + offsets.take(groups, 1)

        operands = filter(None, (self.levels, self.zeros, self.scales, self.offsets))
        return computed(DataType.FLOAT, self.levels.dims, floats, *operands)


class QuantizedMatrix(Weight):
    def __init__(
        self,
        floats: Weight,
        integers: Integers,
        inputs_first: bool = False,
        updates: Sequence[tuple[Weight, Weight]] = (),
    ) -> None:
        """`floats` is the value of `integers`, plus `up @ down` for each of `updates`, transposed if `inputs_first`."""
        super().__init__(floats.dtype, floats.dims, [floats])
        self._floats, self.integers, self.inputs_first, self.updates = floats, integers, inputs_first, updates

    def numpy(self) -> Array:
        return self._floats.numpy()


def quantized_matrix(integers: Integers, *, inputs_first: bool = False) -> QuantizedMatrix:
    floats = integers.dequantized()
    return QuantizedMatrix(floats.transposed([1, 0]) if inputs_first else floats, integers, inputs_first)


def are_alike(weights: Sequence[Weight]) -> bool:
    """Whether these are plain integer matrices whose rows could be those of one matrix."""
    kinds = {
        (x.integers.bits, x.integers.group_size, x.integers.offsets is None)
        if isinstance(x, QuantizedMatrix) and not x.inputs_first and not x.updates and x.integers.groups is None
        else None
        for x in weights
    }
    return len(kinds) == 1 and None not in kinds


def filled(dims: Sequence[int], level: int) -> Weight:
    return computed(DataType.UINT8, dims, lambda: np.full(dims, level, np.uint8))


def unpacked(words: Array, bits: int, count: int) -> Array:
    """The first `count` fields of each row, as uint8. Fields start at the lowest bit, and may span two words."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits == 0:
        fields = np.stack([(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1)
        return fields.reshape(*data.shape[:-1], -1)[..., :count]
    stream = np.unpackbits(data, -1, count * bits, "little").reshape(*data.shape[:-1], count, bits)
    return np.packbits(stream, -1, "little")[..., 0]
