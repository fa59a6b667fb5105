"""Non-max suppression, and the post-processing operator of SSD-style detectors."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.tensors import TO_THE_END

from ...tensorflow.rules.detection import suppress, suppress_softly
from ...tensorflow.rules.tensor_utils import trailing
from .table import rule

POSTPROCESSING = "TFLite_Detection_PostProcess"
_JUST_BELOW_ONE = 1 - 2**-24


def _padded(b: Builder, x: Value, length: Int) -> Value:
    """Append rows of zeros."""
    pads = [0] * b.rank(x) + [length - b.dim(x, 0)] + [0] * (b.rank(x) - 1)
    return b.assume_shape(b.Pad(x, pads), [length, *b.dims(x)[1:]])


@rule("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    b: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, lowest: Value, sigma: Value | None = None
) -> list[Value]:
    def hard() -> list[Value]:
        # An overlap equal to the limit suppresses a box here, and not in ONNX. So a limit of 0 leaves one box.
        count = b.Where(b.Greater(overlap, 0), most, b.Min(most, 1))
        kept = suppress(b, boxes, scores, count, b.Mul(overlap, _JUST_BELOW_ONE), lowest)
        return [kept, b.Gather(scores, kept, axis=0)]

    def soft() -> list[Value]:
        assert sigma is not None
        return suppress_softly(b, boxes, scores, most, lowest, sigma, overlap)

    found = hard()[:1] if sigma is None else b.if_(b.Greater(sigma, 0), soft, hard)
    return [*(_padded(b, x, b.size(most)) for x in found), b.const(b.dim(found[0], 0), DataType.INT32)]


def _corners(b: Builder, encoded: Value, anchors: Value, scales: list[float]) -> Value:
    """Decode boxes that are given as offsets from their anchors' centres, and logarithms of size ratios."""
    offsets = b.Div(b.Slice(encoded, [0], [4], [1]), scales)
    (shift, ratio), (centre, size) = (b.node("Split", [x, [2, 2]], {"axis": 1}, 2) for x in (offsets, anchors))
    centre, half = b.Add(b.Mul(shift, size), centre), b.Mul(b.Mul(b.Exp(ratio), size), 0.5)
    return b.Concat(b.Sub(centre, half), b.Add(centre, half), axis=1)


@rule(POSTPROCESSING)
def postprocess(
    b: Builder,
    encoded: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """The boxes, their classes, their scores and their number, for one image."""
    boxes = _corners(b, b.Squeeze(encoded, [0]), anchors, [y_scale, x_scale, h_scale, w_scale])
    scores = b.Slice(b.Squeeze(scores, [0]), [-num_classes], [TO_THE_END], [1])  # a first class may be the background
    # A score equal to the threshold passes here, and not in ONNX.
    lowest = np.nextafter(np.array([nms_score_threshold], np.float32), np.float32(-math.inf))

    def survivors(by_class: Value, most: int) -> Value:
        """Rows of a class and a box."""
        batch = (b.Unsqueeze(x, [0]) for x in (boxes, by_class))
        return b.Slice(b.NonMaxSuppression(*batch, [most], [float(nms_iou_threshold)], lowest), [1], [3], [1])

    if use_regular_nms:  # each class is suppressed on its own, and the best of all survivors are kept
        by_class = b.Transpose(scores, perm=[1, 0])
        rows = survivors(by_class, min(detections_per_class, max_detections))
        count = b.min(b.dim(rows, 0), max_detections)
        best, order = b.node("TopK", [b.GatherND(by_class, rows), [count]], outputs=2)
        classes, kept = (b.Gather(b.Gather(rows, column, axis=1), order) for column in (0, 1))
        found = [b.Gather(boxes, kept, axis=0), classes, best]
    else:  # boxes are suppressed by their best score, and each survivor has a row for each of its best classes
        kept = b.Gather(survivors(b.Unsqueeze(b.ReduceMax(scores, [1], keepdims=0), [0]), max_detections), 1, axis=1)
        count, filled_rows = b.dim(kept, 0), min(max_classes_per_detection, num_classes)
        best, classes = b.node("TopK", [b.Gather(scores, kept, axis=0), [filled_rows]], outputs=2)
        repeated = b.Tile(b.Gather(boxes, trailing(b, kept, 1), axis=0), [1, filled_rows, 1])
        found = [_one_row_each(b, x, max_classes_per_detection - filled_rows) for x in (repeated, classes, best)]
    results = (b.Unsqueeze(_padded(b, x, max_detections * max_classes_per_detection), [0]) for x in found)
    return [*results, b.const([count])]


def _one_row_each(b: Builder, x: Value, missing: int) -> Value:
    """Merge the axes of boxes and of their classes, after adding zeros for the classes that the model lacks."""
    if missing:
        x = b.Pad(x, [0, missing], axes=[1])
    return b.Reshape(x, [-1, *b.shape(x)[2:]])
