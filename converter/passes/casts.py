"""Removes Casts that change nothing, and lossless Casts that are followed by another Cast."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir.builder import Builder
from converter.passes.matching import FLOAT_TYPES, operand, producer_of
from converter.passes.sweep import Replacement, rewrites

_FLOATS = (*FLOAT_TYPES, ir.DataType.BFLOAT16)


@rewrites("Cast", "CastLike")
def shorten_casts(node: ir.Node) -> Replacement:
    x, target = operand(node), node.outputs[0].dtype
    if target is None or x.dtype is None:
        return None
    if x.dtype == target:
        return x
    if not _is_plain(target):
        return None
    inner = producer_of(x, "Cast")
    if inner is not None and _holds_all(x.dtype, operand(inner).dtype):
        return Builder.before(node, inner).cast(operand(inner), target)
    return Builder.before(node).cast(x, target) if node.op_type == "CastLike" else None


def _is_plain(dtype: ir.DataType) -> bool:
    return dtype in _FLOATS or dtype == ir.DataType.BOOL or (dtype.is_integer() and dtype.bitwidth >= 8)


def _holds_all(wide: ir.DataType, narrow: ir.DataType | None) -> bool:
    """Whether `wide` holds every value of `narrow`.

    Integers never count as held by floats, which do not wrap on overflow.
    """
    if narrow is None or not _is_plain(wide) or not _is_plain(narrow):
        return False
    if narrow.is_integer() and wide.is_integer():
        return bool(wide.min <= narrow.min and narrow.max <= wide.max)
    return narrow == ir.DataType.BOOL or (narrow in _FLOATS and wide in _FLOATS and wide.bitwidth > narrow.bitwidth)
