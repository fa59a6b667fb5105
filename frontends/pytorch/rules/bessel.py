"""Bessel and Airy functions, from their integrals (chapters 9 and 10 of NIST's DLMF) by Gauss-Legendre quadrature."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.arithmetic import cosh, polynomial, sinh
from converter.ops.tensors import filled

from .numeric import choose, in_floats
from .table import rule

_POINTS = 96
_NEGLIGIBLE = 45  # an integrand is cut off where it has fallen to exp(-this)
_FAR = 25  # above this, Hankel's expansion is precise and the integrands oscillate too fast


def _integral(b: Builder, x: Value, end: Value | float, integrand: Callable[[Value], Value]) -> Value:
    """The integral from zero to `end`, for each element of `x`."""
    points, weights = np.polynomial.legendre.leggauss(_POINTS)

    def add_point(index: Value, total: Value) -> list[Any]:
        sample = integrand(b.Mul(b.Gather((points + 1) / 2, index), end))
        return [True, b.Add(total, b.Mul(sample, b.Gather(weights / 2, index)))]

    return b.Mul(b.loop(_POINTS, None, [filled(b, b.shape(x), 0, DataType.DOUBLE)], add_point)[0], end)


def _asinh(b: Builder, t: Value) -> Value:
    return b.Log(b.Add(t, b.Sqrt(b.Add(b.Mul(t, t), 1))))


def _scaled_i(b: Builder, x: Value, order: int) -> Value:
    """`I(x) * exp(-|x|)`, of order 0 or 1."""

    def integrand(t: Value) -> Value:
        decay = b.Exp(b.Mul(b.Mul(b.Abs(x), -2), b.Pow(b.Sin(b.Mul(t, 0.5)), 2)))
        return b.Mul(decay, b.Mul(x, b.Pow(b.Sin(t), 2))) if order else decay

    end = b.Min(b.Sqrt(b.Div(5 * _NEGLIGIBLE, b.Abs(x))), math.pi)
    return b.Where(b.Equal(end, 0), 0, b.Div(_integral(b, x, end, integrand), math.pi))


def _scaled_k(b: Builder, x: Value, order: float) -> Value:
    """`K(x) * exp(x)`."""

    def integrand(t: Value) -> Value:
        return b.Mul(b.Exp(b.Mul(b.Mul(x, -2), b.Pow(sinh(b, b.Mul(t, 0.5)), 2))), cosh(b, b.Mul(t, order)))

    end = b.Mul(_asinh(b, b.Sqrt(b.Div(_NEGLIGIBLE / 2, x))), 2)
    cases = (b.Equal(x, 0), math.inf), (b.Greater(x, 1e15), b.Sqrt(b.Div(math.pi / 2, x)))
    return choose(b, *cases, otherwise=_integral(b, x, end, integrand))


def _hankel(b: Builder, x: Value, order: float, phase: float) -> Value:
    ratios = ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 14))
    terms = list(itertools.accumulate(ratios, lambda term, ratio: term * ratio, initial=1.0))
    even, odd = (polynomial(b, b.Neg(b.Pow(x, -2)), terms[first::2]) for first in (0, 1))
    angle = b.Sub(x, order * math.pi / 2 + math.pi / 4 + phase)
    wave = b.Sub(b.Mul(even, b.Cos(angle)), b.Mul(b.Div(odd, x), b.Sin(angle)))
    return b.Mul(wave, b.Sqrt(b.Div(2 / math.pi, x)))


def _cylinder(b: Builder, x: Value, order: float, phase: float) -> Value:
    """`J(x) * cos(phase) + Y(x) * sin(phase)`, for positive x."""

    def oscillating(t: Value) -> Value:
        return b.Cos(b.Sub(b.Mul(x, b.Sin(t)), b.Add(b.Mul(t, order), phase)))

    def decaying(t: Value) -> Value:
        fall, rise = b.Mul(x, sinh(b, t)), b.Mul(t, order)
        growing, shrinking = b.Exp(b.Sub(rise, fall)), b.Exp(b.Neg(b.Add(rise, fall)))
        return b.Add(b.Mul(growing, math.sin(phase)), b.Mul(shrinking, math.sin(order * math.pi + phase)))

    near = _integral(b, x, math.pi, oscillating)
    if phase:
        near = b.Sub(near, _integral(b, x, _asinh(b, b.Div(_NEGLIGIBLE, x)), decaying))
    return b.Where(b.Greater(x, _FAR), _hankel(b, x, order, phase), b.Div(near, math.pi))


def _register(order: int) -> None:
    @rule(f"aten.special_i{order}e", f"prims.bessel_i{order}e")
    @in_floats(precise=True)
    def scaled_i(b: Builder, x: Value) -> Value:
        return _scaled_i(b, x, order)

    @rule(f"aten.special_i{order}", f"aten.special_modified_bessel_i{order}", f"prims.bessel_i{order}")
    @in_floats(precise=True)
    def modified_i(b: Builder, x: Value) -> Value:
        return b.Mul(_scaled_i(b, x, order), b.Exp(b.Abs(x)))

    @rule(f"aten.special_scaled_modified_bessel_k{order}")
    @in_floats(precise=True)
    def scaled_k(b: Builder, x: Value) -> Value:
        return _scaled_k(b, x, order)

    @rule(f"aten.special_modified_bessel_k{order}")
    @in_floats(precise=True)
    def modified_k(b: Builder, x: Value) -> Value:
        return b.Mul(_scaled_k(b, x, order), b.Exp(b.Neg(x)))

    @rule(f"aten.special_bessel_j{order}", f"prims.bessel_j{order}")
    @in_floats(precise=True)
    def first_kind(b: Builder, x: Value) -> Value:
        positive = _cylinder(b, b.Abs(x), order, 0)
        return b.Mul(positive, b.Sign(x)) if order else positive

    @rule(f"aten.special_bessel_y{order}")
    @in_floats(precise=True)
    def second_kind(b: Builder, x: Value) -> Value:
        cases = (b.Equal(x, 0), -math.inf), (b.Less(x, 0), math.nan)
        return choose(b, *cases, otherwise=_cylinder(b, x, order, math.pi / 2))

    if order == 0:
        rule("aten.i0")(modified_i)


_register(0)
_register(1)


@rule("aten.special_airy_ai")
@in_floats(precise=True)
def airy(b: Builder, x: Value) -> Value:
    root, argument = b.Sqrt(b.Div(b.Abs(x), 3)), b.Mul(b.Pow(b.Abs(x), 1.5), 2 / 3)
    decaying = b.Div(b.Mul(_scaled_k(b, argument, 1 / 3), b.Exp(b.Neg(argument))), math.pi)
    away = b.Mul(root, b.Where(b.Less(x, 0), _cylinder(b, argument, 1 / 3, -math.pi / 6), decaying))
    tangent = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3)]
    return b.Where(b.Less(b.Abs(x), 1e-4), polynomial(b, x, tangent), away)
