"""The window functions of signal processing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.arithmetic import polynomial
from converter.ops.tensors import arange

from .table import rule


def _window_rule(name: str) -> Callable[[Callable[..., Value]], None]:
    """Register a window. Its formula takes float64 positions from -1 to 1, then the window's own settings."""

    def register(formula: Callable[..., Value]) -> None:
        @rule(f"aten.{name}_window")
        def window(
            b: Builder, window_length: Int, periodic: bool = True, *settings: Any, dtype: DataType | None = None
        ) -> Value:
            span = b.const(b.max(window_length - int(not periodic), 1), DataType.DOUBLE)
            places = b.Sub(b.Div(b.Mul(arange(b, window_length, DataType.DOUBLE), 2), span), 1)
            heights = b.Where(b.Equal(b.const(window_length), 1), 1, formula(b, places, *settings))
            return b.cast(heights, dtype or DataType.FLOAT)

    return register


def _of_cosine(b: Builder, x: Value, *coefficients: float) -> Value:
    return polynomial(b, b.Cos(b.Mul(x, math.pi)), coefficients)


_window_rule("hann")(lambda b, x: _of_cosine(b, x, 0.5, 0.5))
_window_rule("hamming")(lambda b, x, alpha=0.54, beta=0.46: _of_cosine(b, x, alpha, beta))
_window_rule("blackman")(lambda b, x: _of_cosine(b, x, 0.34, 0.5, 0.16))
_window_rule("bartlett")(lambda b, x: b.Sub(1, b.Abs(x)))


@_window_rule("kaiser")
def _kaiser(b: Builder, x: Value, beta: float = 12.0) -> Value:
    arguments = b.Mul(b.Sqrt(b.Sub(1, b.Mul(x, x))), beta), b.const(beta, DataType.DOUBLE)
    return b.Div(*(rule.apply("aten.i0", b, [argument], {}) for argument in arguments))
