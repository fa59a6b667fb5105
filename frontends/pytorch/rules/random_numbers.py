"""Random numbers. They have PyTorch's distributions, but come from the runtime's own generator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_finite
from converter.ops.promotion import Operand, float_type
from converter.ops.tensors import filled

from .assertions import located
from .searching import searchsorted
from .sorting import topk
from .table import rule

Like = Value | Sequence[Int]  # a shape, or a tensor that has it


def _standard(op_type: str) -> Callable[..., Value]:
    def draw(b: Builder, like: Like, *, dtype: DataType | None = None, generator: None = None) -> Value:
        if not isinstance(like, Value):
            like = filled(b, like, 0, DataType.FLOAT)
        return b.cast(b.node(op_type, [b.cast(like, DataType.FLOAT)])[0], dtype or like.dtype)

    return draw


rand = rule("aten.rand", "aten.rand_like")(_standard("RandomUniformLike"))
randn = rule("aten.randn", "aten.randn_like")(_standard("RandomNormalLike"))


@rule("aten.uniform")
def uniform(b: Builder, like: Value, low: float = 0, high: float = 1, *, generator: None = None) -> Value:
    return b.Add(b.Mul(rand(b, like), high - low), low)


@rule("aten.normal.default", "aten.normal_functional")
def normal_like(b: Builder, like: Value, mean: Operand = 0, std: Operand = 1, *, generator: None = None) -> Value:
    b.require(b.GreaterOrEqual(b.const(std, like.dtype), 0), located(b, "std >= 0"))
    return b.Add(b.Mul(randn(b, like), b.const(std, like.dtype)), b.const(mean, like.dtype))


@rule("aten.normal")
def normal(
    b: Builder,
    mean: Operand,
    std: Operand = 1,
    size: Sequence[Int] = (),
    *,
    generator: None = None,
    dtype: DataType | None = None,
) -> Value:
    mean, std = (b.const(x, dtype or float_type(b, mean, std)) for x in (mean, std))
    return normal_like(b, filled(b, size or b.shape(b.Add(mean, std)), 0, b.dtype(mean)), mean, std)


@rule("aten.randint.low")
def randint_between(b: Builder, low: Int, high: Int, size: Sequence[Int], *, dtype: DataType | None = None) -> Value:
    # One random float32 has too few bits for a wide range, so a second one supplies the low bits.
    coarse, fine = (rand(b, size, dtype=DataType.DOUBLE) for _ in range(2))
    fraction = b.Div(b.Add(b.Floor(b.Mul(coarse, 2**24)), fine), 2**24)
    offset = b.cast(b.Mul(fraction, b.const(high - low, DataType.DOUBLE)), DataType.INT64)
    return b.cast(b.Add(b.Min(offset, high - low - 1), low), dtype)


@rule("aten.randint.default")
def randint(b: Builder, high: Int, size: Sequence[Int], *, dtype: DataType | None = None) -> Value:
    return randint_between(b, 0, high, size, dtype=dtype)


@rule("aten.randperm.default")
def randperm(b: Builder, n: Int, *, dtype: DataType | None = None) -> Value:
    return b.cast(topk(b, rand(b, [n]), n)[1], dtype)


@rule("aten.multinomial")
def multinomial(
    b: Builder, weights: Value, num_samples: Int, replacement: bool = False, *, generator: None = None
) -> Value:
    weights = b.cast(weights, DataType.DOUBLE)
    valid = b.And(b.And(b.GreaterOrEqual(weights, 0), is_finite(b, weights)), b.Greater(b.ReduceSum(weights, [-1]), 0))
    b.require(valid, located(b, "finite probabilities >= 0 that are not all 0"))
    if not replacement:  # draw exponential waiting times with the weights as rates; the shortest win
        waits = b.Neg(b.Log(b.Clip(rand(b, weights), 1e-30, 1 - 1e-15)))
        return topk(b, b.Div(weights, waits), num_samples)[1]
    totals = b.CumSum(weights, -1)
    draws = b.Clip(rand(b, [*b.shape(weights)[:-1], num_samples], dtype=DataType.DOUBLE), 1e-30, 1.0)
    return searchsorted(b, totals, b.Mul(draws, b.Gather(totals, [-1], axis=-1)))
