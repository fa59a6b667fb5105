"""Layers that merge several inputs, and their masks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis
from converter.ops.tensors import filled

from .. import versions
from ..model import Layer
from ..table import Tensor, rule
from .normalization import l2_normalize
from .operands import alike, each
from .reductions import reduce_all, reduce_any

Masks = Sequence[Value | None]

_OPERATORS = {"Add": "Add", "Average": "Add", "Subtract": "Sub", "Multiply": "Mul", "Maximum": "Max", "Minimum": "Min"}


@rule(*_OPERATORS)
def merge(b: Builder, layer: Layer, inputs: Sequence[Value], mask: Masks) -> Tensor:
    operator, rank = _OPERATORS[layer.kind], max(map(b.rank, inputs))
    # Unlike numpy, Keras keeps the batch in front and adds the missing axes after it.
    terms = [x if b.rank(x) == rank else b.Unsqueeze(x, list(range(1, 1 + rank - b.rank(x)))) for x in inputs]
    merged_mask = _merged_mask(b, layer, mask)
    if layer.version >= versions.LISTS_KEEP_MASKS and operator in ("Mul", "Max", "Min") and any(mask):
        spread = [
            b.Unsqueeze(on, [-1]) if on and b.rank(x) == rank else None for x, on in zip(inputs, mask, strict=True)
        ]
        return Tensor(_merge_unmasked_steps(b, operator, alike(b, *terms), spread), merged_mask)
    y = functools.reduce(getattr(b, operator), alike(b, *terms))
    return Tensor(b.Div(y, len(inputs)) if layer.kind == "Average" else y, merged_mask)


def _merged_mask(b: Builder, layer: Layer, masks: Masks) -> Value | None:
    """In Keras 2 a step is unmasked if it is so in all inputs. In Keras 3, one input is enough."""
    present = [mask for mask in masks if mask is not None]
    if not present or (layer.dialect == 3 and len(present) < len(masks)):
        return None
    return functools.reduce(b.And if layer.dialect == 2 else b.Or, present)


def _merge_unmasked_steps(b: Builder, operator: str, terms: Sequence[Value], masks: Masks) -> Value:
    y, seen = terms[0], masks[0]
    for x, mask in zip(terms[1:], masks[1:], strict=True):
        merged = b.node(operator, [y, x])[0]
        merged = merged if seen is None else b.Where(seen, merged, x)
        y = merged if mask is None else b.Where(mask, merged, y)
        seen = seen and mask and b.Or(seen, mask)
    return b.Where(seen, y, 0) if operator == "Mul" and seen is not None else y


@rule("Concatenate")
def concatenate(b: Builder, layer: Layer, inputs: Sequence[Value], mask: Masks, *, axis: int) -> Tensor:
    y = b.Concat(*alike(b, *inputs), axis=axis)
    if not any(mask):
        return Tensor(y)
    reduce = reduce_all if layer.dialect == 2 else reduce_any
    masks = [
        filled(b, b.shape(x)[:-1], True, DataType.BOOL)
        if on is None
        else on
        if b.rank(on) < b.rank(x)
        else reduce(b, on, -1)
        for x, on in zip(inputs, mask, strict=True)
    ]
    axis %= b.rank(y)
    return Tensor(y, _merged_mask(b, layer, masks) if axis == b.rank(y) - 1 else b.Concat(*masks, axis=axis))


@rule("Dot")
def dot(b: Builder, layer: Layer, inputs: Sequence[Value], *, axes: int | Sequence[int], normalize: bool) -> Value:
    x, y = (move_axis(b, term, axis, -1) for term, axis in zip(inputs, each(axes, 2), strict=True))
    if normalize:
        x, y = (l2_normalize(b, term, -1, 1e-12 if layer.dialect == 2 else 1e-14) for term in (x, y))
    if b.rank(x) == b.rank(y) == 2:
        return b.ReduceSum(b.Mul(x, y), [1])
    if b.rank(x) == b.rank(y) == 3:
        return b.MatMul(x, b.Transpose(y, perm=[0, 2, 1]))
    left, right = "cdefgh"[: b.rank(x) - 2], "stuvwx"[: b.rank(y) - 2]
    return b.Einsum(x, y, equation=f"b{left}k,b{right}k->b{left}{right}")
