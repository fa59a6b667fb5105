"""The integer layouts of GPTQ, AWQ and compressed-tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from converter.ir.weights import Array, Weight, computed

from ..integers import Integers, filled, unpacked
from .layer import Layer

FLOAT, UINT8, INT32 = DataType.FLOAT, DataType.UINT8, DataType.INT32
_AWQ_FIELDS = np.argsort([0, 2, 4, 6, 1, 3, 5, 7])  # the field of a word that holds each of its eight columns


def gptq(layer: Layer, group_size: int | None, *, zeros_too_low: bool) -> Integers:
    """The shapes tell the number of bits, which may differ between layers."""
    words, zero_words, scales = layer.take("qweight"), layer.take("qzeros"), layer.take("scales")
    layer.require(words.dtype == zero_words.dtype == INT32 and all(map(_is_matrix, (words, zero_words, scales))))
    groups, outputs = scales.dims
    bits = zero_words.dims[1] * 32 // outputs
    layer.require(1 <= bits <= 8 and (zero_words.dims[0], words.dims[1]) == scales.dims)
    inputs = words.dims[0] * 32 // bits
    size = layer.block_size(inputs, groups, [group_size])

    def zeros(words: Array) -> Array:
        return np.asarray((unpacked(words, bits, outputs).T + np.uint8(zeros_too_low)) & (2**bits - 1))

    return Integers(
        computed(UINT8, (outputs, inputs), lambda words: unpacked(words.T, bits, inputs), words),
        computed(UINT8, (outputs, groups), zeros, zero_words),
        scales.cast(FLOAT).transposed([1, 0]),
        bits,
        size,
        layer.input_groups("g_idx", inputs, groups, size),
    )


def awq(layer: Layer, group_size: int | None) -> Integers:
    words, zero_words, scales = layer.take("qweight"), layer.take("qzeros"), layer.take("scales")
    layer.require(words.dtype == zero_words.dtype == INT32 and all(map(_is_matrix, (words, zero_words, scales))))
    (groups, outputs), inputs = scales.dims, words.dims[0]
    layer.require(zero_words.dims == (groups, words.dims[1]) and outputs == 8 * words.dims[1])

    def fields(words: Array) -> Array:
        return unpacked(words, 4, outputs).reshape(-1, 8).take(_AWQ_FIELDS, 1).reshape(-1, outputs).T

    return Integers(
        computed(UINT8, (outputs, inputs), fields, words),
        computed(UINT8, (outputs, groups), fields, zero_words),
        scales.cast(FLOAT).transposed([1, 0]),
        4,
        layer.block_size(inputs, groups, [group_size]),
    )


def compressed_words(layer: Layer, bit_widths: Sequence[int], group_sizes: Sequence[int | None]) -> Integers:
    """compressed-tensors' `pack-quantized`. The config states the bits and group sizes that occur in the model."""
    words, shape = layer.take("weight_packed"), layer.take("weight_shape")
    layer.require(_is_matrix(words) and shape.dims == (2,))
    outputs, inputs = map(int, shape.numpy())
    bits = next((bits for bits in bit_widths if words.dims == (outputs, math.ceil(inputs * bits / 32))), 0)
    layer.require(1 <= bits <= 8)
    scales = _scales(layer, outputs)
    groups = scales.dims[1]
    if (saved := layer.optional("weight_zero_point")) is None:
        zeros = filled(scales.dims, 2 ** (bits - 1))
    elif saved.dtype == INT32:
        layer.require(saved.dims == (math.ceil(outputs * bits / 32), groups))
        zeros = computed(UINT8, scales.dims, lambda words: unpacked(words.T, bits, outputs).T, saved)
    else:
        zeros = _unsigned(layer, saved, scales.dims, bits)
    levels = computed(UINT8, (outputs, inputs), lambda words: unpacked(words, bits, inputs), words)
    size = layer.block_size(inputs, groups, group_sizes)
    return Integers(levels, zeros, scales, bits, size, layer.input_groups("weight_g_idx", inputs, groups, size))


def compressed_bytes(layer: Layer, group_sizes: Sequence[int | None]) -> Integers:
    """compressed-tensors' `int-quantized`: one signed byte for each weight."""
    signed, saved_zeros = layer.take("weight"), layer.optional("weight_zero_point")
    layer.require(_is_matrix(signed))
    outputs, inputs = signed.dims
    scales = _scales(layer, outputs)
    groups = scales.dims[1]
    zeros = filled(scales.dims, 128) if saved_zeros is None else _unsigned(layer, saved_zeros, scales.dims, 8)
    size = layer.block_size(inputs, groups, group_sizes)
    levels = _unsigned(layer, signed, signed.dims, 8)
    return Integers(levels, zeros, scales, 8, size, layer.input_groups("weight_g_idx", inputs, groups, size))


def _scales(layer: Layer, outputs: int) -> Weight:
    """As [outputs, groups], also if there is only one for the whole matrix."""
    saved = layer.take("weight_scale").cast(FLOAT)
    if saved.size == 1:
        return computed(FLOAT, (outputs, 1), lambda scale: np.full(outputs, scale.item()), saved)
    layer.require(saved.size > 0 and saved.dims[0] == outputs)
    return saved.reshaped([outputs, -1])


def _unsigned(layer: Layer, signed: Weight, dims: Sequence[int], bits: int) -> Weight:
    layer.require(signed.dtype == DataType.INT8 and signed.size in (1, math.prod(dims)))
    middle = np.uint8(2 ** (bits - 1))
    return computed(UINT8, dims, lambda x: np.broadcast_to(x.ravel().view(np.uint8) + middle, math.prod(dims)), signed)


def _is_matrix(weight: Weight) -> bool:
    return len(weight.dims) == 2 and weight.size > 0
