"""The integers in GGUF's quantized blocks. The gguf library gives only their floats."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from converter.ir.weights import Array, Weight, computed

from ..integers import Integers, filled

Field = Callable[[Array], Array]  # takes the bytes of the blocks, one block in each row


class _Layout(NamedTuple):
    bits: int
    group_size: int
    zero: int
    levels: Field
    scales: Field
    offsets: Field | None = None


def _planes(blocks: Array, start: int, stop: int, bits: int, run: int) -> Array:
    """The fields in these bytes. Each `run` of bytes holds consecutive values in its lowest bits, then in the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = (blocks[:, start:stop].reshape(len(blocks), -1, 1, run) >> shifts) & (2**bits - 1)
    return fields.reshape(len(blocks), -1)


def _half(start: int, blocks: Array) -> Array:
    return blocks[:, start : start + 2].copy().view(np.float16).astype(np.float32)


def _five_bits(start: int, blocks: Array) -> Array:
    return np.asarray(_planes(blocks, start + 4, start + 20, 4, 16) | _planes(blocks, start, start + 4, 1, 1) << 4)


def _six_bit_factors(blocks: Array, which: int) -> Array:
    """The eight factors of Q4_K and Q5_K: for the scales (0) or the offsets (1)."""
    first, shared = blocks[:, 4 + 4 * which : 8 + 4 * which], blocks[:, 12:16]
    return np.hstack([first & 63, (shared >> 4 * which) & 15 | (first >> 6) << 4])


def _k_scales(blocks: Array) -> Array:
    return _half(0, blocks) * _six_bit_factors(blocks, 0)


def _k_offsets(blocks: Array) -> Array:
    return -_half(2, blocks) * _six_bit_factors(blocks, 1)


def _q3_scales(blocks: Array) -> Array:
    factors = _planes(blocks, 96, 104, 4, 8) | _planes(blocks, 104, 108, 2, 4) << 4
    return np.asarray(_half(108, blocks) * (factors.astype(np.int8) - 32))


_FIRST_HALF, _SECOND_HALF = functools.partial(_half, 0), functools.partial(_half, 2)
_LAYOUTS = {
    "Q4_0": _Layout(4, 32, 8, lambda x: _planes(x, 2, 18, 4, 16), _FIRST_HALF),
    "Q4_1": _Layout(4, 32, 0, lambda x: _planes(x, 4, 20, 4, 16), _FIRST_HALF, _SECOND_HALF),
    "Q5_0": _Layout(5, 32, 16, functools.partial(_five_bits, 2), _FIRST_HALF),
    "Q5_1": _Layout(5, 32, 0, functools.partial(_five_bits, 4), _FIRST_HALF, _SECOND_HALF),
    "Q8_0": _Layout(8, 32, 128, lambda x: x[:, 2:] ^ 128, _FIRST_HALF),
    "Q2_K": _Layout(
        2, 16, 0, lambda x: _planes(x, 16, 80, 2, 32),
        lambda x: _half(80, x) * (x[:, :16] & 15), lambda x: -_half(82, x) * (x[:, :16] >> 4),
    ),
    "Q3_K": _Layout(3, 16, 4, lambda x: _planes(x, 32, 96, 2, 32) | _planes(x, 0, 32, 1, 32) << 2, _q3_scales),
    "Q4_K": _Layout(4, 32, 0, lambda x: _planes(x, 16, 144, 4, 32), _k_scales, _k_offsets),
    "Q5_K": _Layout(
        5, 32, 0, lambda x: _planes(x, 48, 176, 4, 32) | _planes(x, 16, 48, 1, 32) << 4, _k_scales, _k_offsets
    ),
    "Q6_K": _Layout(
        6, 16, 32, lambda x: _planes(x, 0, 128, 4, 64) | _planes(x, 128, 192, 2, 32) << 4,
        lambda x: _half(208, x) * x[:, 192:208].view(np.int8),
    ),
}  # fmt: skip


def integers_in(data: Weight, kind: str, block_bytes: int, dims: tuple[int, ...]) -> Integers | None:
    """`data` has the bytes of a tensor of the type `kind`. `None` unless that is a matrix of evenly spaced levels."""
    if (layout := _LAYOUTS.get(kind)) is None or len(dims) != 2:
        return None
    blocks, groups = data.reshaped([-1, block_bytes]), (dims[0], dims[1] // layout.group_size)
    return Integers(
        computed(DataType.UINT8, dims, layout.levels, blocks),
        filled(groups, layout.zero),
        computed(DataType.FLOAT, groups, layout.scales, blocks),
        layout.bits,
        layout.group_size,
        offsets=computed(DataType.FLOAT, groups, layout.offsets, blocks) if layout.offsets else None,
    )
