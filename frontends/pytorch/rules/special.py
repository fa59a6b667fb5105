"""The error function's relatives, and other special functions with a short formula."""

from __future__ import annotations

import math
from typing import Any

from onnx_ir import Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import floating

from .numeric import choose, in_floats
from .table import rule

_ROOT_HALF = math.sqrt(0.5)
_SLOPE = math.sqrt(math.pi) / 2  # of erfinv, at zero

rule("aten.erfc", "aten.special_erfc", "prims.erfc")(in_floats()(arithmetic.erfc))


@rule("aten.erf", "aten.special_erf", "prims.erf")
def erf(b: Builder, x: Value) -> Value:
    return b.Erf(floating(b, x))


@rule("aten.special_erfcx", "prims.erfcx")
@in_floats()
def erfcx(b: Builder, x: Value) -> Value:
    positive = arithmetic.erfcx_of_magnitude(b, x)
    return b.Where(b.Less(x, 0), b.Sub(b.Mul(b.Exp(b.Mul(x, x)), 2), positive), positive)


@rule("aten.special_ndtr")
@in_floats()
def ndtr(b: Builder, x: Value) -> Value:
    return b.Mul(b.Add(erf(b, b.Mul(x, _ROOT_HALF)), 1), 0.5)


@rule("aten.special_log_ndtr")
@in_floats()
def log_ndtr(b: Builder, x: Value) -> Value:
    t = b.Mul(x, _ROOT_HALF)
    scaled_tail, square = b.Mul(arithmetic.erfcx_of_magnitude(b, t), 0.5), b.Mul(t, t)
    above = arithmetic.log1p(b, b.Neg(b.Mul(scaled_tail, b.Exp(b.Neg(square)))))
    return b.Where(b.Less(x, 0), b.Sub(b.Log(scaled_tail), square), above)


def _inverse_erfc(b: Builder, tail: Value) -> Value:
    """The inverse of erfc on [0, 1], by Newton's method on `log(erfc)`, which is concave."""
    target = b.Log(tail)

    def improve(_: Value, z: Value) -> list[Any]:
        scaled = arithmetic.erfcx_of_magnitude(b, z)
        miss = b.Sub(b.Sub(b.Log(scaled), b.Mul(z, z)), target)
        return [True, b.Add(z, b.Mul(b.Mul(miss, scaled), _SLOPE))]

    root = b.loop(5, None, [b.Sqrt(b.Neg(target))], improve)[0]
    return b.Where(b.Equal(tail, 0), math.inf, root)


@rule("aten.erfinv", "aten.special_erfinv", "prims.erf_inv")
@in_floats(precise=True)
def erfinv(b: Builder, x: Value) -> Value:
    root = b.Mul(b.Sign(x), _inverse_erfc(b, b.Sub(1, b.Abs(x))))
    return b.Where(b.Less(b.Abs(x), 1e-5), b.Mul(x, _SLOPE), root)


@rule("aten.special_ndtri", "prims.ndtri")
@in_floats(precise=True)
def ndtri(b: Builder, x: Value) -> Value:
    root = _inverse_erfc(b, b.Mul(b.Min(x, b.Sub(1, x)), 2))
    return b.Mul(b.Mul(b.Sign(b.Sub(x, 0.5)), root), math.sqrt(2))


def _times_logarithm(b: Builder, x: Value, other: Value, logarithm: Value) -> Value:
    return b.Where(b.And(b.Equal(x, 0), b.Not(b.IsNaN(other))), 0, b.Mul(x, logarithm))


@rule("aten.xlogy", "aten.special_xlogy")
@in_floats(2)
def xlogy(b: Builder, x: Value, other: Value) -> Value:
    return _times_logarithm(b, x, other, b.Log(other))


@rule("aten.special_xlog1py")
@in_floats(2)
def xlog1py(b: Builder, x: Value, other: Value) -> Value:
    return _times_logarithm(b, x, other, arithmetic.log1p(b, other))


@rule("aten.special_entr")
@in_floats()
def entropy(b: Builder, x: Value) -> Value:
    return b.Where(b.Less(x, 0), -math.inf, b.Neg(xlogy(b, x, x)))


@rule("aten.special_spherical_bessel_j0", "prims.spherical_bessel_j0")
@in_floats()
def sine_over_angle(b: Builder, x: Value) -> Value:
    return choose(b, (b.Equal(x, 0), 1), (b.Equal(b.Abs(x), math.inf), 0), otherwise=b.Div(b.Sin(x), x))


@rule("aten.sinc", "aten.special_sinc")
@in_floats()
def sinc(b: Builder, x: Value) -> Value:
    angle = b.Mul(x, math.pi)
    return b.Where(b.Equal(x, 0), 1, b.Div(b.Sin(angle), angle))
