"""The gamma function and its relatives. Each shifts its argument up until a short asymptotic series is precise."""

from __future__ import annotations

import functools
import math
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops.arithmetic import is_finite, polynomial
from converter.ops.promotion import float_type, working_type

from .numeric import choose, in_floats
from .table import rule

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 9


def _is_pole(b: Builder, x: Value) -> Value:
    return b.And(b.LessOrEqual(x, 0), b.Equal(x, b.Floor(x)))


def _reflected(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """For the reflection formula: whether `x` is negative, `1 - x` if so and otherwise `x`, and the angle."""
    negative = b.Less(x, 0)
    return negative, b.Where(negative, b.Sub(1, x), x), b.Mul(b.Sub(x, b.Round(x)), math.pi)


@rule("aten.lgamma", "aten.special_gammaln", "prims.lgamma")
@in_floats(precise=True)
def lgamma(b: Builder, x: Value) -> Value:
    negative, z, angle = _reflected(b, x)
    far = b.Add(z, _SHIFT)
    series = polynomial(b, b.Pow(far, -2), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()])
    skipped = functools.reduce(b.Mul, (b.Div(b.Add(z, k), far) for k in range(_SHIFT)))
    stirling = b.Add(b.Sub(b.Mul(b.Sub(z, 0.5), b.Log(far)), far), b.Add(b.Div(series, far), math.log(math.tau) / 2))
    positive = b.Sub(stirling, b.Log(skipped))
    mirrored = b.Sub(b.Log(b.Div(math.pi, b.Abs(b.Sin(angle)))), positive)
    return choose(b, (b.Equal(b.Abs(x), math.inf), math.inf), (negative, mirrored), otherwise=positive)


@rule("aten.mvlgamma", "aten.special_multigammaln")
@in_floats(precise=True)
def multivariate_lgamma(b: Builder, x: Value, p: int) -> Value:
    terms = lgamma(b, b.Sub(b.Unsqueeze(x, [-1]), [k / 2 for k in range(p)]))
    return b.Add(b.ReduceSum(terms, [b.rank(x)], keepdims=0), p * (p - 1) / 4 * math.log(math.pi))


@rule("aten.digamma", "aten.special_digamma", "aten.special_psi", "prims.digamma")
@in_floats(precise=True)
def digamma(b: Builder, x: Value) -> Value:
    negative, z, angle = _reflected(b, x)
    far = b.Add(z, _SHIFT)
    series = polynomial(b, b.Pow(far, -2), [0, *(number / n for n, number in _BERNOULLI.items())])
    skipped = functools.reduce(b.Add, (b.Reciprocal(b.Add(z, k)) for k in range(_SHIFT)))
    positive = b.Sub(b.Sub(b.Log(far), b.Div(0.5, far)), b.Add(series, skipped))
    mirrored = b.Sub(positive, b.Div(b.Mul(b.Cos(angle), math.pi), b.Sin(angle)))
    return choose(b, (b.And(negative, _is_pole(b, x)), math.nan), (negative, mirrored), otherwise=positive)


def _largest_finite(b: Builder, x: Value) -> Value:
    return b.Max(b.ReduceMax(b.Where(is_finite(b, x), x, 0), keepdims=0), 0)


@rule("aten.special_zeta", "prims.zeta")
@in_floats(2, precise=True)
def zeta(b: Builder, s: Value, q: Value) -> Value:
    """The Hurwitz zeta function, by the Euler-Maclaurin formula."""

    def add_term(k: Value, total: Value) -> list[Any]:
        return [True, b.Add(total, b.Pow(b.Add(q, b.cast(k, DataType.DOUBLE)), b.Neg(s)))]

    terms = b.Add(b.Ceil(_largest_finite(b, b.Where(_is_pole(b, q), 0, b.Neg(q)))), _SHIFT)
    total = b.loop(terms, None, [b.Expand(b.const(0, DataType.DOUBLE), b.shape(b.Add(s, q)))], add_term)[0]
    far = b.Add(q, terms)
    tail, rising = b.Add(b.Div(far, b.Sub(s, 1)), 0.5), b.Div(s, far)
    for n, number in _BERNOULLI.items():
        tail = b.Add(tail, b.Mul(rising, number / math.factorial(n)))
        rising = b.Div(b.Mul(rising, b.Mul(b.Add(s, n - 1), b.Add(s, n))), b.Mul(far, far))
    cases = (b.Less(s, 1), math.nan), (b.Or(b.Equal(s, 1), _is_pole(b, q)), math.inf)
    return choose(b, *cases, otherwise=b.Add(total, b.Mul(tail, b.Pow(far, b.Neg(s)))))


@rule("aten.polygamma", "aten.special_polygamma")
def polygamma(b: Builder, n: int, x: Value) -> Value:
    if n == 0:
        return digamma(b, x)
    dtype = float_type(b, x)
    x = b.cast(x, working_type(dtype))
    if n > 1:
        return b.cast(b.Mul(zeta(b, n + 1, x), (-1.0) ** (n + 1) * math.factorial(n)), dtype)
    # Near a pole the result depends on how the angle is rounded, so round it as PyTorch does.
    low = b.Less(x, 0.5)
    positive = zeta(b, 2, b.Where(low, b.Sub(1, x), x))
    mirrored = b.Sub(b.Pow(b.Div(math.pi, b.Sin(b.Mul(x, math.pi))), 2), positive)
    return b.cast(b.Where(low, mirrored, positive), dtype)


def _incomplete(b: Builder, a: Value, x: Value, *, upper: bool) -> Value:
    """The incomplete gamma function: by a series for `x < a + 1`, and by a continued fraction above that."""
    terms = b.Ceil(b.Add(b.Mul(b.Sqrt(_largest_finite(b, a)), 10), 100))
    gap = b.Add(b.Sub(x, a), 1)

    def unwind(done: Value, series: Value, fraction: Value) -> list[Any]:
        k = b.Sub(terms, b.cast(done, DataType.DOUBLE))
        fraction = b.Div(b.Mul(k, b.Sub(k, a)), b.Sub(b.Add(gap, b.Mul(k, 2)), fraction))
        return [True, b.Add(b.Div(b.Mul(series, x), b.Add(a, k)), 1), fraction]

    zeros = b.Expand(b.const(0, DataType.DOUBLE), b.shape(gap))
    series, fraction = b.loop(terms, None, [zeros, zeros], unwind)
    density = b.Exp(b.Sub(b.Sub(b.Mul(a, b.Log(x)), x), lgamma(b, a)))
    below, above = b.Div(b.Mul(density, series), a), b.Div(density, b.Sub(gap, fraction))
    return choose(
        b,
        (b.Or(b.Or(b.Less(b.Min(a, x), 0), b.Equal(b.Max(a, x), 0)), b.IsNaN(gap)), math.nan),
        (b.Or(b.Equal(a, 0), b.Equal(x, math.inf)), int(not upper)),
        (b.Equal(a, math.inf), int(upper)),
        (b.Less(gap, 2), b.Sub(1, below) if upper else below),
        otherwise=above if upper else b.Sub(1, above),
    )


@rule("aten.igamma", "aten.special_gammainc", "prims.igamma")
@in_floats(2, precise=True)
def lower_incomplete(b: Builder, a: Value, x: Value) -> Value:
    return _incomplete(b, a, x, upper=False)


@rule("aten.igammac", "aten.special_gammaincc", "prims.igammac")
@in_floats(2, precise=True)
def upper_incomplete(b: Builder, a: Value, x: Value) -> Value:
    return _incomplete(b, a, x, upper=True)
