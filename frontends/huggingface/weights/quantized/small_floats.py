"""Floats of 8 and 4 bits, with a scale for each block. They become float32, which onnxruntime can multiply by."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx_ir import DataType

from converter.ir.weights import Array, Weight, computed

from ..integers import unpacked
from .layer import Layer

FLOAT, UINT8 = DataType.FLOAT, DataType.UINT8
FLOAT8 = (DataType.FLOAT8E4M3FN, DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2, DataType.FLOAT8E5M2FNUZ)
_FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def float4(packed: Weight) -> Weight:
    """Two values in each byte, the first in the low bits."""
    width = 2 * packed.dims[-1]
    return computed(FLOAT, (*packed.dims[:-1], width), lambda data: _FLOAT4[unpacked(data, 4, width)], packed)


def scaled(layer: Layer, values: Weight, scales: Weight, stated: Sequence[Sequence[int]], factor: float = 1) -> Weight:
    """Multiply each block by its scale. `stated` has the sizes of blocks that the config names, as [rows, columns]."""
    rank = len(values.dims)
    layer.require(rank >= 2 and len(scales.dims) <= rank)
    if scales.dtype == UINT8:  # only the exponent is stored
        scales = scales.mapped(lambda exponent: np.ldexp(np.float32(1), exponent.astype(np.int32) - 127), FLOAT)
    scales = scales.cast(FLOAT).reshaped([*scales.dims, *[1] * (rank - len(scales.dims))])
    sizes = [
        layer.block_size(size, blocks, [block[axis] for block in stated if axis >= -2])
        for axis, size, blocks in zip(range(-rank, 0), values.dims, scales.dims, strict=True)
    ]

    def multiply(values: Array, scales: Array) -> Array:
        scales = scales * np.float32(factor)
        for axis, size in enumerate(sizes):
            if 1 < size < values.shape[axis]:
                scales = scales.take(np.arange(values.shape[axis]) // size, axis)
        product: Array = values * scales
        return product

    return computed(FLOAT, values.dims, multiply, values.cast(FLOAT), scales)


def mxfp4_experts(layer: Layer) -> Weight:
    """The experts of gpt-oss, as [experts, inputs, outputs]."""
    blocks, scales = layer.take("_blocks"), layer.take("_scales")
    layer.require(blocks.dtype == scales.dtype == UINT8 and len(scales.dims) == 3 and blocks.dims == (*scales.dims, 16))
    experts, outputs, _ = scales.dims

    def expert(index: int) -> Weight:
        packed, exponents = (x.sliced(0, index, index + 1).reshaped([outputs, -1]) for x in (blocks, scales))
        return scaled(layer, float4(packed), exponents, ()).transposed([1, 0])

    return _Stacked(list(map(expert, range(experts))))


def bitsandbytes4(layer: Layer, kind: str) -> Weight:
    """NF4 or FP4, as QLoRA uses them: each value is an index into a table, the first in a byte's high bits."""
    state = json.loads(layer.take(f".quant_state.bitsandbytes__{kind}").tobytes())
    packed, table, scales = layer.take(""), layer.take(".quant_map"), layer.take(".absmax")
    count, block = math.prod(state["shape"]), state["blocksize"]
    layer.require(packed.nbytes == (count + 1) // 2 and table.size == 16 and scales.size == math.ceil(count / block))
    if nested := state.get("nested_blocksize"):  # the scales are quantized too

        def unnest(indices: Array, table: Array, scales: Array) -> Array:
            return np.asarray(table[indices] * scales.repeat(nested)[: indices.size] + state["nested_offset"])

        tables = layer.take(".nested_quant_map"), layer.take(".nested_absmax")
        scales = computed(FLOAT, scales.dims, unnest, scales, *tables)

    def floats(packed: Array, table: Array, scales: Array) -> Array:
        indices = unpacked(packed.view(np.uint8).reshape(-1, 1), 4, 2)[:, ::-1].ravel()[:count]
        return np.asarray(table[indices] * scales.repeat(block)[:count])

    return computed(FLOAT, state["shape"], floats, packed, table, scales)


class _Stacked(Weight):
    """Weights of one shape along a new first axis. Writing it holds only one of them in memory."""

    def __init__(self, parts: Sequence[Weight]) -> None:
        super().__init__(parts[0].dtype, (len(parts), *parts[0].dims), parts)

    def numpy(self) -> Array:
        return np.stack([part.numpy() for part in self._operands])

    def chunks(self) -> Iterator[memoryview]:
        for part in self._operands:
            yield from part.chunks()
