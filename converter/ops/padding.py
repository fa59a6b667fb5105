"""SAME padding, which gives `ceil(size / stride)` windows, on fixed and on dynamic sizes."""

from __future__ import annotations

from collections.abc import Sequence

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int


def reach(kernel: int, dilation: int) -> int:
    """How many positions a dilated window spans."""
    return (kernel - 1) * dilation + 1


def same_pads(
    b: Builder, x: Value, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Int]:
    """For a channels-first `x`: the pads before each spatial axis, then those after. Odd totals pad more after.

    An amount is an `int` unless the size is dynamic and both the stride and the window are above 1.
    """
    totals: list[Int] = []
    for axis, (size, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True), start=2):
        span = reach(size, dilation)
        if stride == 1 or span == 1:
            totals.append(span - 1)
        else:
            total = span - 1 - (b.dim(x, axis) + (stride - 1)) % stride
            totals.append(total if span >= stride else b.max(total, 0))
    before = [total // 2 for total in totals]
    return [*before, *(total - half for total, half in zip(totals, before, strict=True))]


def fixed(amounts: Sequence[Int]) -> list[int] | None:
    """The amounts as plain ints if all are fixed, so that they can be an attribute. Otherwise `None`."""
    known = [amount for amount in amounts if isinstance(amount, int)]
    return known if len(known) == len(amounts) else None


def pad_spatial(
    b: Builder, x: Value, pads: Sequence[Int], value: float | None = None, mode: str | None = None
) -> Value:
    """Pad the spatial axes of a channels-first `x` by amounts in the order of `same_pads`."""
    if all(amount == 0 for amount in pads):
        return x
    half = len(pads) // 2
    return b.Pad(x, [0, 0, *pads[:half], 0, 0, *pads[half:]], value, mode=mode)
