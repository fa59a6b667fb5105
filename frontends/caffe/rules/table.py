"""The rule table, and checks that many layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.rule_table import RuleTable
from converter.ir.symbols import Dim

T = TypeVar("T")

rule = RuleTable("caffe", "layer type")


def axis_of(b: Builder, x: Value, axis: int) -> int:
    """Check the axis, and return it as a non-negative index."""
    if not -b.rank(x) <= axis < b.rank(x):
        raise Refusal(f"its bottom has {b.rank(x)} axes, and so no axis {axis}")
    return axis % b.rank(x)


def require_images(b: Builder, *bottoms: Value) -> None:
    for x in bottoms:
        if b.rank(x) != 4:
            raise Refusal(f"its bottom must have 4 axes, and has {b.rank(x)}")


def require_same(first: Sequence[Dim], second: Sequence[Dim]) -> None:
    """Refuse shapes that differ. ONNX would broadcast them, but Caffe never does."""
    differ = any(isinstance(p, int) and isinstance(q, int) and p != q for p, q in zip(first, second, strict=False))
    if differ or len(first) != len(second):
        raise Refusal(
            f"the shapes {list(first)} and {list(second)} must be the same", "check the input's shape, and the prototxt"
        )


def height_and_width(name: str, both: T | None, height: T | None, width: T | None, default: T | None) -> list[T]:
    """A setting that is given once for both axes, or as `_h` and `_w`."""
    size = default if both is None else both
    if height is None and width is None and size is not None:
        return [size, size]
    if both is not None or height is None or width is None:
        raise Refusal(f"it needs either one {name}, or both {name}_h and {name}_w", "correct the prototxt")
    return [height, width]
