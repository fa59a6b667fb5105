"""Orthogonal polynomials by their recurrences, with a degree for each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ops.arithmetic import is_finite, polynomial, truncate
from converter.ops.tensors import filled

from .numeric import in_floats
from .table import rule

# Takes the builder, x, k and the polynomials of degrees k and k - 1. Returns that of degree k + 1.
Recurrence = Callable[[Builder, Value, Value, Value, Value], Value]


def _chebyshev(b: Builder, x: Value, k: Value, current: Value, previous: Value) -> Value:
    return b.Sub(b.Mul(b.Mul(x, 2), current), previous)


def _hermite(b: Builder, x: Value, k: Value, current: Value, previous: Value) -> Value:
    return b.Sub(b.Mul(x, current), b.Mul(k, previous))


def _laguerre(b: Builder, x: Value, k: Value, current: Value, previous: Value) -> Value:
    return b.Div(b.Sub(b.Mul(b.Sub(polynomial(b, k, [1, 2]), x), current), b.Mul(k, previous)), b.Add(k, 1))


def _legendre(b: Builder, x: Value, k: Value, current: Value, previous: Value) -> Value:
    return b.Div(_hermite(b, b.Mul(polynomial(b, k, [1, 2]), x), k, current, previous), b.Add(k, 1))


def _register(name: str, first: list[float], recurrence: Recurrence, *, shifted: bool = False) -> None:
    """`first` holds the coefficients of the polynomial of degree 1."""

    @rule(f"aten.special_{name}")
    @in_floats(2)
    def evaluate(b: Builder, x: Value, n: Value) -> Value:
        x = polynomial(b, x, [-1, 2]) if shifted else x
        degree, shape = b.Where(is_finite(b, n), truncate(b, n), -1), b.shape(b.Add(x, n))

        def step(done: Value, previous: Value, current: Value) -> list[Any]:
            k = b.Add(b.cast(done, b.dtype(x)), 1)
            return [True, b.Where(b.LessOrEqual(k, degree), current, previous), recurrence(b, x, k, current, previous)]

        start = [filled(b, shape, 1, b.dtype(x)), b.Expand(polynomial(b, x, first), shape)]
        return b.Where(b.Less(degree, 0), 0, b.loop(b.ReduceMax(degree, keepdims=0), None, start, step)[0])


for _kind, _first in {"t": [0.0, 1.0], "u": [0.0, 2.0], "v": [-1.0, 2.0], "w": [1.0, 2.0]}.items():
    _register(f"chebyshev_polynomial_{_kind}", _first, _chebyshev)
    _register(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev, shifted=True)
_register("hermite_polynomial_he", [0, 1], _hermite)
_register("hermite_polynomial_h", [0, 2], lambda b, *terms: b.Mul(_hermite(b, *terms), 2))
_register("laguerre_polynomial_l", [1, -1], _laguerre)
_register("legendre_polynomial_p", [0, 1], _legendre)
