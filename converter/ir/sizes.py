"""An integer that is computed at run time, such as a dynamic size. It supports Python's arithmetic operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.shapes.tracking import contents
from converter.ir.symbols import Dim


class SizeBuilder(Protocol):
    """The part of `Builder` that `Size` uses."""

    def node(self, op_type: str, inputs: Sequence[Any]) -> list[ir.Value]: ...

    def size(self, x: ir.Value) -> Int: ...


class Size:
    """The builder accepts a `Size` wherever it accepts an integer. Arithmetic with a known result returns an `int`."""

    def __init__(self, b: SizeBuilder, vector: ir.Value) -> None:
        self._b = b
        self.vector = vector  # int64, of shape [1]

    @property
    def symbol(self) -> Dim | None:
        """The dimension that this is proven to equal."""
        return (contents(self.vector) or (None,))[0]

    def scalar(self) -> ir.Value:
        return self._b.node("Squeeze", [self.vector, [0]])[0]

    def __eq__(self, other: object) -> bool:
        """Whether the two are proven equal; unequal ones may still agree at run time."""
        return isinstance(other, Size) and (self.symbol or self.vector) == (other.symbol or other.vector)

    def __hash__(self) -> int:
        return hash(self.symbol or self.vector)

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __index__(self) -> int:
        raise Refusal("it needs a size that is not known until the model runs", "fix that size with --input-shape")

    def __add__(self, other: Int) -> Int:
        return self if other == 0 else self._apply("Add", self, other)

    def __sub__(self, other: Int) -> Int:
        return self if other == 0 else self._apply("Sub", self, other)

    def __rsub__(self, other: Int) -> Int:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Int) -> Int:
        return self if other == 1 else self._apply("Mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Int:
        return 0 - self

    def __mod__(self, other: Int) -> Int:
        return 0 if other == 1 else self._apply("Mod", self, other)

    def __rmod__(self, other: Int) -> Int:
        return self._apply("Mod", other, self)

    def __floordiv__(self, other: Int) -> Int:
        return self if other == 1 else self._floor_divide(self, other)

    def __rfloordiv__(self, other: Int) -> Int:
        return self._floor_divide(other, self)

    def _floor_divide(self, left: Int, right: Int) -> Int:
        # ONNX's Div rounds towards zero, which differs from floor division only for negative numbers.
        never_negative = all(x.symbol is not None if isinstance(x, Size) else x >= 0 for x in (left, right))
        return self._apply("Div", left if never_negative else left - left % right, right)

    def _apply(self, op_type: str, left: Int, right: Int) -> Int:
        if not all(isinstance(x, int | Size) or hasattr(x, "__index__") for x in (left, right)):
            raise TypeError(f"a size takes integers, not {left!r} and {right!r}")
        return self._b.size(self._b.node(op_type, [[left], [right]])[0])


Int = int | Size
