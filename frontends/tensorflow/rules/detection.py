"""Non-max suppression."""

from __future__ import annotations

import math

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import TO_THE_END, filled, transposed

from .table import rule
from .tensor_utils import int64, reshape, trailing

FLOAT, INT32 = DataType.FLOAT, DataType.INT32


def _survivors(b: Builder, boxes: Value, scores: Value, most: Int, overlap: Value, lowest: Value | None) -> Value:
    """The boxes that are kept, as rows of three indices: batch, class and box."""
    thresholds = [x and b.Reshape(b.cast(x, FLOAT), [1]) for x in (overlap, lowest)]
    return b.NonMaxSuppression(b.cast(boxes, FLOAT), b.cast(scores, FLOAT), [most], *thresholds)


@rule("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(
    b: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, lowest: Value | None = None
) -> Value:
    rows = _survivors(b, b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1]), b.size(most), overlap, lowest)
    return b.cast(b.Gather(rows, 2, axis=1), INT32)


@rule("NonMaxSuppression")
def suppress_v1(b: Builder, boxes: Value, scores: Value, most: Value, *, iou_threshold: float = 0.5) -> Value:
    return suppress(b, boxes, scores, most, b.const(iou_threshold))


def _padded(b: Builder, x: Value, length: Value, pad: bool) -> Value:
    return b.assume_shape(b.Pad(x, [0, b.size(length) - b.dim(x, 0)]), [b.size(length)]) if pad else x


@rule("NonMaxSuppressionV4")
def suppress_v4(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    lowest: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value]:
    kept = suppress(b, boxes, scores, most, overlap, lowest)
    return _padded(b, kept, most, pad_to_max_output_size), b.const(b.dim(kept, 0), INT32)


@rule("NonMaxSuppressionV5")
def suppress_v5(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    lowest: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value, Value]:
    def hard() -> list[Value]:
        kept = suppress(b, boxes, scores, most, overlap, lowest)
        return [kept, b.Gather(scores, kept, axis=0)]

    found = b.if_(b.Greater(sigma, 0), lambda: suppress_softly(b, boxes, scores, most, lowest, sigma), hard)
    indices, chosen = (_padded(b, x, most, pad_to_max_output_size) for x in found)
    return indices, chosen, b.const(b.dim(found[0], 0), INT32)


def _overlaps(b: Builder, first: Value, second: Value) -> Value:
    """Intersection over union of [n, 4] boxes, whose corners come in either order."""

    def ends(boxes: Value) -> tuple[Value, Value]:
        one, other = b.Slice(boxes, [0], [2], [1]), b.Slice(boxes, [2], [4], [1])
        return b.Min(one, other), b.Max(one, other)

    def area(low: Value, high: Value) -> Value:
        return b.ReduceProd(b.Relu(b.Sub(high, low)), [1], keepdims=0)

    (low, high), (other_low, other_high) = ends(first), ends(second)
    shared = area(b.Max(low, other_low), b.Min(high, other_high))
    union = b.Sub(b.Add(area(low, high), area(other_low, other_high)), shared)
    return b.Where(b.Greater(shared, 0), b.Div(shared, union), 0)


def suppress_softly(
    b: Builder, boxes: Value, scores: Value, most: Value, lowest: Value, sigma: Value, limit: Value | None = None
) -> list[Value]:
    """Soft NMS. The best box's score decays by its overlap with newly kept boxes. If it stays equal, it is kept.

    A box whose overlap reaches `limit` is dropped, as in TensorFlow Lite.
    """

    def keep_going(left: Value, kept: Value) -> Value:
        best = b.ReduceMax(b.Concat(left, [-math.inf], axis=0), keepdims=0)
        return b.And(b.Greater(best, lowest), b.Less(b.Size(kept), int64(b, most)))

    def turn(_: Value, left: Value, compared: Value, kept: Value, kept_scores: Value) -> list[Value]:
        best = b.ArgMax(left)
        rivals = b.Gather(boxes, b.Slice(kept, b.Gather(compared, best), [TO_THE_END]))
        overlaps, before = _overlaps(b, b.Gather(boxes, best), rivals), b.Gather(left, best)
        after = b.Mul(before, b.Exp(b.Div(b.ReduceSumSquare(overlaps), b.Mul(sigma, -2))))
        if limit is not None:
            after = b.Where(b.Less(b.ReduceMax(b.Concat(overlaps, [-1], axis=0)), limit), after, -math.inf)
        keep = b.Equal(after, before)
        left = b.ScatterElements(left, best, b.Where(keep, -math.inf, after))
        compared = b.ScatterElements(compared, best, b.Shape(kept))
        kept, kept_scores = (
            b.Concat(xs, b.Compress(x, keep), axis=0) for xs, x in ((kept, best), (kept_scores, after))
        )
        return [keep_going(left, kept), left, compared, kept, kept_scores]

    none = filled(b, [0], 0, DataType.INT64)
    start = [scores, filled(b, b.Shape(scores), 0, DataType.INT64), none, b.cast(none, b.dtype(scores))]
    *_, kept, kept_scores = b.loop(None, keep_going(scores, none), start, turn)
    return [b.cast(kept, INT32), kept_scores]


@rule("CombinedNonMaxSuppression")
def suppress_by_class(
    b: Builder,
    boxes: Value,
    scores: Value,
    most_per_class: Value,
    most: Value,
    overlap: Value,
    lowest: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Value, Value, Value, Value]:
    batch, count, classes = b.shape(scores)
    kinds = b.dim(boxes, 2)  # 1 if all classes share their boxes
    total = b.min(b.size(most), b.size(most_per_class) * classes) if pad_per_class else b.size(most)
    boxes = transposed(b, boxes, [0, 2, 1, 3])
    scores = reshape(b, transposed(b, scores, [0, 2, 1]), [batch * kinds, classes // kinds, count])
    rows = _survivors(b, reshape(b, boxes, [batch * kinds, count, 4]), scores, b.size(most_per_class), overlap, lowest)

    # The best of each image's survivors, over all classes.
    left = b.ScatterND(filled(b, b.Shape(scores), -math.inf, FLOAT), rows, b.GatherND(scores, rows))
    left = b.Pad(reshape(b, left, [batch, classes * count]), [0, 0, 0, total], -math.inf)
    best, places = (b.assume_shape(x, [batch, total]) for x in b.node("TopK", [left, [total]], outputs=2))
    valid = b.Greater(best, -math.inf)
    places = b.Where(valid, places, 0)
    box_places = trailing(b, b.Mod(places, b.const(kinds * count)), 1)
    chosen = b.GatherND(reshape(b, boxes, [batch, kinds * count, 4]), box_places, batch_dims=1)
    return (
        b.Where(trailing(b, valid, 1), b.Clip(chosen, 0, 1) if clip_boxes else chosen, 0),
        b.Where(valid, best, 0),
        b.cast(b.Div(places, b.const(count)), FLOAT),
        b.ReduceSum(b.cast(valid, INT32), [1], keepdims=0),
    )
