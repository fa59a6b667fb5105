"""Running sums, products and extremes along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType, Value

from converter.ir.builder import Builder
from converter.ops import arithmetic
from converter.ops.promotion import working_type
from converter.ops.tensors import along, arange

from .numeric import by_parts, countable, in_floats, positions, type_before_cast
from .table import rule

Join = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]

_SHORT = 1024  # a float32 sum of up to this many terms keeps about six digits


def accumulated(b: Builder, x: Value, dtype: DataType | None) -> tuple[Value, DataType]:
    """`x` cast to the type in which it is accumulated, and the type of the result."""
    dtype = dtype or (b.dtype(x) if arithmetic.is_float(b, x) else DataType.INT64)
    return b.cast(b.cast(x, dtype), dtype if dtype.is_floating_point() else DataType.INT64), dtype


def running(b: Builder, tensors: Sequence[Value], dim: int, join: Join) -> list[Value]:
    """A prefix scan: `join(earlier, later)` combines elements at a distance that doubles in each step."""
    rank = b.rank(tensors[0])
    if rank == 0:
        return list(tensors)
    length = b.dim(tensors[0], dim)
    index = arange(b, length)

    def step(_: Value | None, reach: Value, *current: Value) -> list[Any]:
        source = b.Sub(index, reach)
        joined = join([b.Gather(x, b.Max(source, 0), axis=dim) for x in current], current)
        reached = along(b, b.GreaterOrEqual(source, 0), dim, rank)
        kept = [
            b.assume_shape(b.Where(reached, new, old), b.dims(old)) for new, old in zip(joined, current, strict=True)
        ]
        return [b.Less(b.Mul(reach, 2), length), b.Mul(reach, 2), *kept]

    state = [b.const(1), *tensors]
    if not isinstance(length, int):
        return b.loop(None, True, state, step)[1:]
    for _ in range(max(length - 1, 0).bit_length()):
        state = step(None, *state)[1:]
    return state[1:]


@rule("aten.cumsum")
@by_parts
def cumsum(b: Builder, x: Value, dim: int, dtype: DataType | None = None) -> Value:
    fractional = type_before_cast(b, x).is_floating_point()
    x, dtype = accumulated(b, x, dtype)
    if b.rank(x) == 0:
        return b.cast(x, dtype)
    # PyTorch adds in float64. A long float32 sum drifts, enough to ruin the phase that a vocoder accumulates.
    long = not isinstance(length := b.dims(x)[dim], int) or length > _SHORT
    inner = DataType.DOUBLE if long and fractional and dtype.is_floating_point() else working_type(b.dtype(x))
    return b.cast(b.CumSum(b.cast(x, inner), dim), dtype)


@rule("aten.cumprod")
def cumprod(b: Builder, x: Value, dim: int, dtype: DataType | None = None) -> Value:
    x, dtype = accumulated(b, x, dtype)
    wide = b.cast(x, working_type(b.dtype(x)))
    return b.cast(running(b, [wide], dim, lambda earlier, later: [b.Mul(*earlier, *later)])[0], dtype)


@rule("aten.logcumsumexp")
@in_floats()
def logcumsumexp(b: Builder, x: Value, dim: int) -> Value:
    return running(b, [x], dim, lambda earlier, later: [arithmetic.log_add_exp(b, *earlier, *later)])[0]


def _running_extreme(b: Builder, beats: str, x: Value, dim: int) -> tuple[Value, Value]:
    def join(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        wins = b.node(beats, [later[0], earlier[0]])[0]
        wins = b.Or(wins, b.IsNaN(later[0])) if arithmetic.is_float(b, x) else wins
        return [b.Where(wins, new, old) for new, old in zip(later, earlier, strict=True)]

    index = b.Expand(positions(b, x, dim), b.shape(x)) if b.rank(x) else b.const(0)
    values, indices = running(b, [countable(b, x), index], dim, join)
    return b.cast(values, b.dtype(x)), indices


@rule("aten.cummax")
def cummax(b: Builder, x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(b, "GreaterOrEqual", x, dim)


@rule("aten.cummin")
def cummin(b: Builder, x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(b, "LessOrEqual", x, dim)
