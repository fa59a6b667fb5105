"""Histograms with weights or uneven bins, in any number of dimensions, and reductions over segments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType, Value

from converter.errors import Refusal
from converter.ir.builder import Builder
from converter.ops.arithmetic import is_finite
from converter.ops.tensors import along, arange, filled

from .assertions import located
from .numeric import flat, part, reduce
from .scatter import reduce_at
from .searching import searchsorted
from .table import rule
from .views import reshape

_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


@rule("aten.histogram")
def histogram(
    b: Builder,
    x: Value,
    bins: int | Value = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Value | None = None,
    density: bool = False,
) -> list[Value]:
    return histogramdd(b, b.Reshape(x, [-1, 1]), [bins], range, weight, density)


@rule("aten.histogramdd")
def histogramdd(
    b: Builder,
    x: Value,
    bins: int | Sequence[int | Value],
    range: Sequence[float] | None = None,
    weight: Value | None = None,
    density: bool = False,
) -> list[Value]:
    """The histogram, then the edges of each axis."""
    each = [bins] * int(b.dim(x, -1)) if isinstance(bins, int) else bins
    cells, inside, volumes, all_edges = b.const(0), b.const(True), b.const(1, b.dtype(x)), []
    for axis, given in enumerate(each):
        values = flat(b, b.Gather(x, axis, axis=-1))
        edges = given if isinstance(given, Value) else _even_edges(b, values, given, range and range[2 * axis :][:2])
        count = b.dim(edges, 0) - 1
        # The last bin includes its right edge.
        place = b.Clip(b.Sub(searchsorted(b, edges, values, right=True), 1), 0, count - 1)
        within = b.And(b.GreaterOrEqual(values, b.Gather(edges, 0)), b.LessOrEqual(values, b.Gather(edges, -1)))
        cells, inside = b.Add(b.Mul(cells, count), place), b.And(inside, within)
        volumes = b.Mul(b.Unsqueeze(volumes, [-1]), b.Sub(part(b, edges, 0, 1), part(b, edges, 0, 0, -1)))
        all_edges.append(edges)
    shape = [b.dim(edges, 0) - 1 for edges in all_edges]
    amounts = b.cast(inside, b.dtype(x)) if weight is None else b.Where(inside, flat(b, weight), 0)
    totals = reshape(b, reduce_at(b, filled(b, [math.prod(shape)], 0, b.dtype(x)), 0, cells, amounts, "sum"), shape)
    return [b.Div(b.Div(totals, reduce(b, "ReduceSum", totals)), volumes) if density else totals, *all_edges]


def _even_edges(b: Builder, values: Value, count: int, ends: Sequence[float] | None) -> Value:
    dtype = b.dtype(values)
    if ends:
        low, high = (b.const(end, dtype) for end in ends)
    else:
        b.require(is_finite(b, values), located(b, "finite values"))
        is_empty = b.Equal(b.const(b.dim(values, 0)), 0)
        low = b.Where(is_empty, 0, reduce(b, "ReduceMin", values))
        high = b.Where(is_empty, 1, reduce(b, "ReduceMax", values))
    margin = b.Mul(b.cast(b.Equal(low, high), dtype), 0.5)
    low, high = b.Sub(low, margin), b.Add(high, margin)
    # As `linspace` does, count the second half down from the end, so that the last edge is exact.
    steps, width = arange(b, count + 1, dtype), b.Div(b.Sub(high, low), count)
    rising, falling = b.Add(low, b.Mul(steps, width)), b.Sub(high, b.Mul(b.Sub(count, steps), width))
    return b.Where(b.Less(steps, (count + 1) // 2), rising, falling)


@rule("aten.segment_reduce")
def segment_reduce(
    b: Builder,
    data: Value,
    reduce: str,
    *,
    lengths: Value | None = None,
    indices: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Value:
    axis, size, dtype = axis % b.rank(data), b.dim(data, axis), b.dtype(data)
    if offsets is not None:
        bounds = b.cast(offsets, DataType.INT64)
    elif lengths is not None:
        bounds = b.Pad(b.CumSum(b.cast(lengths, DataType.INT64), axis), [1, 0], None, [axis])
        if not unsafe:
            fits = b.And(b.GreaterOrEqual(lengths, 0), b.Equal(part(b, bounds, axis, -1), size))
            b.require(fits, located(b, "lengths >= 0 that add up to the size of the axis"))
    else:
        raise Refusal("it needs lengths or offsets")
    shape = b.shape(data)
    shape[axis] = count = b.dim(bounds, axis) - 1
    # Elements before the first segment or after the last go to one more segment at each end.
    segments = searchsorted(b, bounds, b.Expand(arange(b, size), [*shape[:axis], size]), right=True)
    joining = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    start = filled(
        b, [*shape[:axis], count + 2, *shape[axis + 1 :]], _NEUTRAL[joining] if initial is None else initial, dtype
    )
    places = b.Expand(along(b, segments, 0, b.rank(data)), b.shape(data))
    joined = reduce_at(b, start, axis, places, data, "sum" if joining == "mean" else joining)
    joined = b.assume_shape(part(b, joined, axis, 1, -1), shape)
    if joining != "mean":
        return joined
    counts = b.cast(along(b, b.Sub(part(b, bounds, axis, 1), part(b, bounds, axis, 0, -1)), 0, b.rank(data)), dtype)
    return b.Div(joined, counts if initial is None else b.Max(counts, 1))
