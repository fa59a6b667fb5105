"""Padding in all its modes. PyTorch lists the amounts from the last axis backwards, and a negative one crops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.complex import Complex, Tensor, map_parts
from converter.ops.promotion import Operand

from .assertions import require_at_most, size_name
from .slices import take_range
from .table import rule

_MODES = {"reflect": "reflect", "replicate": "edge"}


def _pad(b: Builder, x: Value, amounts: Sequence[Int], value: Value | None = None, mode: str | None = None) -> Value:
    if all(amount == 0 for amount in amounts):
        return x
    untouched = [0] * (b.rank(x) - len(amounts) // 2)
    return b.Pad(x, [*untouched, *amounts[::2][::-1], *untouched, *amounts[1::2][::-1]], value, mode=mode)


def _grown_and_cropped(b: Builder, amounts: Sequence[Int]) -> tuple[list[Int], list[Int]]:
    if all(amount >= 0 if isinstance(amount, int) else amount.symbol for amount in amounts):
        return list(amounts), [0] * len(amounts)
    return [b.max(amount, 0) for amount in amounts], [b.min(amount, 0) for amount in amounts]


@rule("aten.constant_pad_nd")
def constant_pad(b: Builder, self: Tensor, pad: Sequence[Int], value: Operand | None = 0) -> Tensor:
    if isinstance(self, Complex):
        return Complex(_pad(b, self.real, pad, b.const(value or 0, self.real.dtype)), _pad(b, self.imag, pad))
    return _pad(b, self, pad, None if value is None or value == 0 else b.const(value, self.dtype))


@rule("aten.pad")
def pad_in_mode(
    b: Builder, self: Tensor, pad: Sequence[Int], mode: str = "constant", value: Operand | None = None
) -> Tensor:
    if mode == "constant":
        return constant_pad(b, self, pad, value)
    grown, cropped = _grown_and_cropped(b, pad)
    if mode == "circular":
        return map_parts(lambda x: _wrapped(b, _pad(b, x, cropped), grown), self)
    if mode not in _MODES:
        raise Refusal(f"the mode '{mode}' is not known")
    return map_parts(lambda x: _pad(b, _pad(b, x, grown, mode=_MODES[mode]), cropped), self)


def _wrapped(b: Builder, x: Value, amounts: Sequence[Int]) -> Value:
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        axis = b.rank(x) - back
        for amount in (before, after):
            require_at_most(b, amount, b.dim(x, axis), f"circular padding no longer than {size_name(b, x, axis)}")
        start = -before if isinstance(before, int) else b.dim(x, axis) - before
        head = [take_range(b, x, axis, start, None)] if before != 0 else []
        tail = [take_range(b, x, axis, 0, after)] if after != 0 else []
        x = b.Concat(*head, x, *tail, axis=axis) if head or tail else x
    return x


rule(*(f"aten.reflection_pad{rank}d" for rank in (1, 2, 3)))(functools.partial(pad_in_mode, mode="reflect"))
rule(*(f"aten.replication_pad{rank}d" for rank in (1, 2, 3)))(functools.partial(pad_in_mode, mode="replicate"))
rule("aten._pad_circular")(functools.partial(pad_in_mode, mode="circular"))
