"""Converts channels-last and packed (NCHW44, NCHW88) tensors to and from NCHW, the only layout that rules handle.

A packed value remembers the NCHW value that it came from. Consecutive packed operators therefore stay in NCHW, and the
unused packing nodes between them are removed as dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import static_dims
from converter.ops.layout import channels_first, channels_last

from ..rules.shapes import reshape, transpose

Restore = Callable[[Value], Value]

_BLOCKS = {"NCHW44": 4, "NCHW44_DOT": 4, "NCHW88": 8}
_PLAIN = "megengine.plain"
_CONVOLUTIONS = ("Convolution", "ConvBiasForward", "Convolution3D")
_ONE_IMAGE = ("Pooling", "AdaptivePooling", "Resize", "Resize3D", "WarpPerspective", "WarpAffine", "Remap")
_ELEMENTWISE = ("Elemwise", "ElemwiseMultiType", "PowC", "TypeCvt")


def in_plain_layout(
    b: Builder, operator: str, layout: str, inputs: Sequence[Value], settings: dict[str, Any]
) -> tuple[list[Value], Restore]:
    """The operator's inputs in NCHW, and how to bring its result back to the layout of the file."""
    if layout == "NCHW":
        block = _common_block(b, operator, inputs, settings)
        if block is None:
            return list(inputs), lambda y: y
        return [_unpacked(b, x) for x in inputs], lambda y: _packed(b, y, block)
    if layout not in ("NHWC", *_BLOCKS) or operator not in (*_CONVOLUTIONS, *_ONE_IMAGE):
        raise Refusal(f"the layout {layout} is not supported", "dump the model without the option that chose it")
    plain = channels_first if layout == "NHWC" else _unpacked
    x, *others = inputs
    if operator in _CONVOLUTIONS:
        filters = _plain_filters(b, others[0], layout, grouped=bool(settings["grouped"]))
        others = [filters, *(plain(b, addend) for addend in others[1:])]
    if layout == "NHWC":
        return [plain(b, x), *others], lambda y: channels_last(b, y)
    return [plain(b, x), *others], lambda y: _packed(b, y, _BLOCKS[layout])


def _common_block(b: Builder, operator: str, inputs: Sequence[Value], settings: dict[str, Any]) -> int | None:
    """The block size of the packed inputs, if this operator gives the same result on their unpacked forms."""
    packed = next((x for x in inputs if _PLAIN in x.meta), None)
    if packed is None or not (operator in _ELEMENTWISE or (operator == "Concat" and 0 <= settings["axis"] < 4)):
        return None
    _, blocks, _, _, block = b.dims(packed)
    alike = all(
        static_dims(x) == (1,) or (b.dims(x)[4:] == (block,) and (operator == "Concat" or b.dims(x)[1] == blocks))
        for x in inputs
    )
    return block if alike and isinstance(block, int) else None


def _packed(b: Builder, x: Value, block: int) -> Value:
    batch, channels, height, width = b.shape(x)
    packed = b.Transpose(b.Reshape(x, [batch, channels // block, block, height, width]), perm=[0, 1, 3, 4, 2])
    packed.meta[_PLAIN] = x
    return packed


def _unpacked(b: Builder, x: Value) -> Value:
    if _PLAIN in x.meta:
        plain: Value = x.meta[_PLAIN]
        return plain
    if b.rank(x) != 5:  # the first layer of a packed network reads plain NCHW
        return x
    batch, blocks, height, width, block = b.shape(x)
    return reshape(b, transpose(b, x, [0, 1, 4, 2, 3]), [batch, blocks * block, height, width])


def _plain_filters(b: Builder, filters: Value, layout: str, *, grouped: bool) -> Value:
    """The filters as [O, I, H, W], or as [groups, O, I, H, W] if they are grouped."""
    rank, first = b.rank(filters), int(grouped)
    if layout == "NHWC":
        return transpose(b, filters, [*range(first + 1), rank - 1, *range(first + 1, rank - 1)])
    if rank == 5 and not grouped:
        blocks, height, width, inputs, block = b.shape(filters)
        return reshape(b, transpose(b, filters, [0, 4, 3, 1, 2]), [blocks * block, inputs, height, width])
    if rank == 6 and grouped:  # depthwise
        blocks, _, _, height, width, block = b.shape(filters)
        return reshape(b, transpose(b, filters, [0, 5, 1, 2, 3, 4]), [blocks * block, 1, 1, height, width])
    *groups, outputs, inputs, height, width, block, _ = b.shape(filters)
    order = (0, 4, 1, 5, 2, 3) if layout == "NCHW44_DOT" else (0, 5, 1, 4, 2, 3)
    moved = transpose(b, filters, [*range(first), *(first + axis for axis in order)])
    return reshape(b, moved, [*groups, outputs * block, inputs * block, height, width])
