"""Reductions, running totals, and searching by order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_ir import DataType

from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ops.arithmetic import is_finite, is_float, log_add_exp
from converter.ops.layout import move_axis
from converter.ops.promotion import working_type
from converter.ops.tensors import TO_THE_END, arange, filled, flipped

from .table import rule
from .tensor_utils import axis_of, constants, int64, product, trailing

Reducer = Callable[[Builder, Value, list[int], bool], Value]


def _reduction(reducer: Reducer) -> Callable[..., Value]:
    def reduce(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        chosen = sorted({axis_of(b, x, axis) for axis in constants(b, axes, "axis")})
        # In ONNX an empty list means all axes. To reduce over none, add an axis of size 1 and reduce over that.
        return reducer(b, x, chosen, keep_dims) if chosen else reducer(b, b.Unsqueeze(x, [0]), [0], False)

    return reduce


def _widened(b: Builder, x: Value) -> Value:
    """ONNX cannot sum integers below 32 bits. Casting the total back wraps it around, as in TensorFlow."""
    return b.cast(x, DataType.INT32) if b.dtype(x).is_integer() and b.dtype(x).bitwidth < 32 else x


def _onnx(op_type: str) -> Reducer:
    def reduce(b: Builder, x: Value, axes: list[int], keep: bool) -> Value:
        # Do not widen a product: it can overflow int32 too, and onnxruntime does not wrap it around.
        wide = x if op_type == "ReduceProd" else _widened(b, x)
        return b.cast(b.node(op_type, [wide, axes], {"keepdims": keep})[0], b.dtype(x))

    return reduce


def _mean(b: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    # onnxruntime's mean of no elements is 0, not NaN. A size that depends on the data, as after a mask, may be 0.
    reduced = [b.dims(x)[axis] for axis in axes]
    if is_float(b, x) and not any(size == 0 or symbols.UNKNOWN.fullmatch(str(size)) for size in reduced):
        return b.ReduceMean(x, axes, keepdims=keep)
    wide = b.cast(x, working_type(b.dtype(x))) if is_float(b, x) else int64(b, x)
    count = b.const(product(b.dim(x, axis) for axis in axes), b.dtype(wide))
    return b.cast(b.Div(b.ReduceSum(wide, axes, keepdims=keep), count), b.dtype(x))


def _count(b: Builder, mask: Value, axes: list[int], keep: bool = False) -> Value:
    return b.ReduceSum(b.cast(mask, DataType.INT32), axes, keepdims=keep)


for _name in ("Sum", "Prod", "Max", "Min"):
    rule(_name)(_reduction(_onnx(f"Reduce{_name}")))
rule("EuclideanNorm")(_reduction(_onnx("ReduceL2")))
rule("Mean")(_reduction(_mean))
rule("Any")(_reduction(lambda b, x, axes, keep: b.Greater(_count(b, x, axes, keep), 0)))
rule("All")(_reduction(lambda b, x, axes, keep: b.Equal(_count(b, b.Not(x), axes, keep), 0)))


@rule("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return b.Mul(b.ReduceSumSquare(x, keepdims=0), 0.5)


def _position(op_type: str) -> Callable[..., Value]:
    def position(b: Builder, x: Value, axis: Value, *, output_type: DataType = DataType.INT64) -> Value:
        x = b.cast(x, DataType.INT32) if b.dtype(x) == DataType.BOOL else x
        return b.cast(b.node(op_type, [x], {"axis": axis_of(b, x, axis), "keepdims": 0})[0], output_type)

    return position


rule("ArgMax")(_position("ArgMax"))
rule("ArgMin")(_position("ArgMin"))


@rule("Cumsum")
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return b.cast(b.CumSum(_widened(b, x), axis, exclusive=exclusive, reverse=reverse), b.dtype(x))


def _running(combine: Callable[[Builder, Value, Value], Value], start: float) -> Callable[..., Value]:
    def running(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        along, backwards = axis_of(b, x, axis), [0] if reverse else []
        rows = flipped(b, move_axis(b, x, along, 0), backwards)
        neutral = filled(b, b.shape(rows)[1:], start, b.dtype(x))
        # A leading neutral row also yields the exclusive totals, and gives Scan the one step that it needs at least.
        rows = b.Concat(b.Unsqueeze(neutral, [0]), rows, axis=0)
        _, totals = b.scan([neutral], [rows], lambda total, row: [combine(b, total, row)] * 2)
        totals = b.Slice(totals, [0], [-1]) if exclusive else b.Slice(totals, [1], [TO_THE_END])
        return b.assume_shape(move_axis(b, flipped(b, totals, backwards), 0, along), b.dims(x))

    return running


rule("Cumprod")(_running(lambda b, x, y: b.Mul(x, y), 1))
rule("CumulativeLogsumexp")(_running(log_add_exp, float("-inf")))


@rule("TopKV2")
def top_k(
    b: Builder, x: Value, k: Value, *, sorted: bool = True, index_type: DataType = DataType.INT32
) -> tuple[Value, Value]:
    """Always sorted, which is one of the orders that `sorted=False` allows."""
    dims = [*b.dims(x)[:-1], b.size(k)]
    values, indices = (b.assume_shape(result, dims) for result in b.node("TopK", [x, [b.size(k)]], outputs=2))
    return values, b.cast(indices, index_type)


@rule("TopK")
def fixed_top_k(b: Builder, x: Value, *, k: int, sorted: bool = True) -> tuple[Value, Value]:
    return top_k(b, x, b.const(k))


@rule("NthElement")
def nth_element(b: Builder, x: Value, n: Value, *, reverse: bool = False) -> Value:
    return b.Gather(b.node("TopK", [x, [b.size(n) + 1]], {"largest": reverse}, 2)[0], -1, axis=-1)


@rule("InTopKV2")
def in_top_k(b: Builder, scores: Value, targets: Value, k: Value) -> Value:
    targets = trailing(b, int64(b, targets), 1)
    is_target = b.Equal(targets, arange(b, b.dim(scores, 1)))
    own = b.ReduceSum(b.Where(is_target, scores, 0), [1])
    ranked = b.And(b.Equal(_count(b, is_target, [1]), 1), b.Equal(_count(b, b.Not(is_finite(b, scores)), [1]), 0))
    return b.And(ranked, b.Less(_count(b, b.Greater(scores, own), [1]), b.cast(k, DataType.INT32)))


@rule("InTopK")
def in_fixed_top_k(b: Builder, scores: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(b, scores, targets, b.const(k))


@rule("LowerBound")
def lower_bound(b: Builder, ordered: Value, values: Value, *, out_type: DataType = DataType.INT32) -> Value:
    return b.cast(_count(b, b.Less(b.Unsqueeze(ordered, [1]), trailing(b, values, 1)), [2]), out_type)


@rule("UpperBound")
def upper_bound(b: Builder, ordered: Value, values: Value, *, out_type: DataType = DataType.INT32) -> Value:
    return b.cast(_count(b, b.Not(b.Less(trailing(b, values, 1), b.Unsqueeze(ordered, [1]))), [2]), out_type)


@rule("Bucketize")
def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    x = x if b.dtype(x) == DataType.DOUBLE else b.cast(x, DataType.FLOAT)
    return _count(b, b.Not(b.Less(trailing(b, x, 1), b.const(list(boundaries), b.dtype(x)))), [b.rank(x)])


@rule("UniqueWithCounts", "UniqueWithCountsV2", "Unique", "UniqueV2")
def unique(
    b: Builder, x: Value, axis: Value | None = None, *, out_idx: DataType = DataType.INT32
) -> tuple[Value, Value, Value]:
    along = axis_of(b, x, axis) if axis is not None and b.rank(x) > 1 else None
    values, _, positions, counts = b.node("Unique", [x], {"sorted": 0, "axis": along}, 4)
    return values, b.cast(b.assume_shape(positions, [b.dims(x)[along or 0]]), out_idx), b.cast(counts, out_idx)


@rule("ListDiff")
def list_difference(b: Builder, x: Value, y: Value, *, out_idx: DataType = DataType.INT32) -> tuple[Value, Value]:
    kept = b.Equal(_count(b, b.Equal(trailing(b, x, 1), y), [1]), 0)
    return b.Compress(x, kept, axis=0), b.Compress(arange(b, b.dim(x, 0), out_idx), kept, axis=0)
