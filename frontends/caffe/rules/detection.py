"""SSD's PriorBox and DetectionOutput. Boxes are x1, y1, x2, y2, as fractions of the image."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int

from ..layer import Layer
from ..net import one_or_each
from ..settings import Positive
from ..text import Message
from .table import height_and_width, require_images, require_same, rule

_FLOAT = ir.DataType.FLOAT
_MOST_CLASSES = 1 << 20


class Coding(enum.Enum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


@dataclass(frozen=True)
class Suppression:
    nms_threshold: float = 0.3
    top_k: int = -1
    eta: float = 1.0


@rule("PriorBox")
def prior_boxes(
    b: Builder, _: Layer, features: Value, image: Value, *, min_size: Sequence[float], max_size: Sequence[float] = (),
    aspect_ratio: Sequence[float] = (), flip: bool = True, clip: bool = False, variance: Sequence[float] = (0.1,),
    img_size: Positive | None = None, img_h: Positive | None = None, img_w: Positive | None = None,
    step: float | None = None, step_h: float | None = None, step_w: float | None = None, offset: float = 0.5,
) -> Value:  # fmt: skip
    require_images(b, features, image)
    stated = height_and_width("img", img_size, img_h, img_w, 0)
    height, width = stated if all(stated) else b.shape(image)[2:]
    steps = height_and_width("step", step, step_h, step_w, 0.0)

    def centres(axis: int, extent: Int, pitch: float) -> Value:
        cells = b.dim(features, axis)
        spacing = pitch or b.Div(b.const(extent, _FLOAT), b.const(cells, _FLOAT))
        return b.Mul(b.Add(b.cast(b.Range(b.const(0), cells, 1), _FLOAT), offset), spacing)

    # The corners have the shape [rows, columns, boxes, 4].
    across = b.Mul(b.Reshape(centres(3, width, steps[1]), [-1, 1, 1]), [1.0, 0.0, 1.0, 0.0])
    down = b.Mul(b.Reshape(centres(2, height, steps[0]), [-1, 1, 1, 1]), [0.0, 1.0, 0.0, 1.0])
    corners = b.Add(down, b.Add(across, _corners_around_zero(min_size, max_size, aspect_ratio, flip)))
    corners = b.Div(corners, b.const([width, height] * 2, _FLOAT))
    corners = b.Clip(corners, 0.0, 1.0) if clip else corners
    variances = b.Expand(b.const(one_or_each(variance, 4, "variance")), b.shape(corners))
    return b.Reshape(b.Concat(corners, variances, axis=0), [1, 2, -1])


def _corners_around_zero(
    min_sizes: Sequence[float], max_sizes: Sequence[float], aspect_ratios: Sequence[float], flip: bool
) -> list[list[float]]:
    if len(max_sizes) not in (0, len(min_sizes)) or not all(x > 0 for x in [*min_sizes, *max_sizes, *aspect_ratios]):
        raise Refusal("sizes and ratios must be positive, with a 'max_size' for each 'min_size' or for none")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for index, side in enumerate(map(int, min_sizes)):  # SSD truncates sizes to whole pixels
        sizes.append((side, side))
        if max_sizes:
            between = math.sqrt(side * int(max_sizes[index]))
            sizes.append((between, between))
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return [[-width / 2, -height / 2, width / 2, height / 2] for width, height in sizes]


@rule("DetectionOutput")
def detections(
    b: Builder, _: Layer, locations: Value, confidences: Value, priors: Value, *, num_classes: Positive,
    share_location: bool = True, background_label_id: int = 0, nms_param: Suppression | None = None,
    code_type: Coding = Coding.CORNER, variance_encoded_in_target: bool = False, keep_top_k: int = -1,
    confidence_threshold: float | None = None, clip: bool = False, save_output_param: Message | None = None,
) -> Value:  # fmt: skip
    """`save_output_param` is ignored: it only writes the result to files. `clip` comes from OpenCV's face detector."""
    suppression, sets = nms_param or Suppression(), 1 if share_location else num_classes
    if suppression.eta < 1 and suppression.nms_threshold > 0.5:
        raise Refusal(
            "'eta' below 1 changes the threshold from box to box, which NonMaxSuppression cannot do", "remove it"
        )
    if (
        num_classes > _MOST_CLASSES
        or (num_classes, background_label_id) == (1, 0)
        or 0 in (suppression.top_k, keep_top_k)
    ):
        raise Refusal("'num_classes', 'top_k' or 'keep_top_k' leaves nothing to detect, or is out of range")
    images, count = b.dim(locations, 0), b.dim(priors, 2) // 4
    require_same([b.dims(locations)[0], 2], [b.dims(confidences)[0], b.dims(priors)[1]])
    labels = np.array([label for label in range(num_classes) if label != background_label_id], np.int64)

    offsets = b.Transpose(b.Reshape(locations, [images, count, sets, 4]), perm=[0, 2, 1, 3])
    prior_rows = b.Reshape(b.Gather(priors, 0, axis=0), [2, count, 4])
    if not variance_encoded_in_target:
        offsets = b.Mul(offsets, b.Gather(prior_rows, 1, axis=0))
    boxes = _decoded(b, offsets, b.Gather(prior_rows, 0, axis=0), code_type)
    boxes = b.Clip(boxes, 0.0, 1.0) if clip else boxes

    # The candidates have the shape [images, classes, best], sorted by descending score, as the result must be.
    by_class = b.Transpose(b.Reshape(confidences, [images, count, num_classes]), perm=[0, 2, 1])
    best = count if suppression.top_k < 0 else b.min(suppression.top_k, count)
    scores, chosen = b.node("TopK", [b.Gather(by_class, labels, axis=1), [best]], {"axis": 2}, 2)
    rows = chosen if share_location else b.Add(chosen, b.Mul(b.const(labels[:, None]), count))
    boxes = b.GatherND(b.Reshape(boxes, [images, count * sets, 4]), b.Unsqueeze(rows, [3]), batch_dims=1)
    boxes = b.Reshape(boxes, [images * len(labels), best, 4])

    survivors = _survivors(
        b, boxes, b.Reshape(scores, [images * len(labels), 1, best]), suppression, confidence_threshold
    )
    survivors = b.Reshape(survivors, [images, best * len(labels)])
    if keep_top_k > 0:
        top, places = b.node("TopK", [survivors, [b.min(keep_top_k, best * len(labels))]], {"axis": 1}, 2)
        survivors = b.ScatterElements(_minus_infinity_like(b, survivors), places, top, axis=1)
    kept = b.Transpose(b.NonZero(b.Greater(b.Reshape(survivors, [-1]), -math.inf)), perm=[1, 0])
    columns = [
        b.cast(b.Div(kept, best * len(labels)), _FLOAT),
        b.Gather(labels.astype(np.float32), b.Mod(b.Div(kept, best), len(labels)), axis=0),
        b.Gather(b.Reshape(scores, [-1]), kept, axis=0),
        b.GatherND(b.Reshape(boxes, [-1, 4]), kept),
    ]
    return b.Unsqueeze(_or_placeholders(b, b.Concat(*columns, axis=1), images), [0, 1])


def _halves(b: Builder, boxes: Value) -> list[Value]:
    return b.node("Split", [boxes, [2, 2]], {"axis": -1}, 2)


def _decoded(b: Builder, offsets: Value, priors: Value, coding: Coding) -> Value:
    if coding is Coding.CORNER:
        return b.Add(priors, offsets)
    low, high = _halves(b, priors)
    size = b.Sub(high, low)
    if coding is Coding.CORNER_SIZE:
        return b.Add(priors, b.Mul(offsets, b.Concat(size, size, axis=-1)))
    shift, growth = _halves(b, offsets)
    centre = b.Add(b.Mul(shift, size), b.Mul(b.Add(low, high), 0.5))
    reach = b.Mul(b.Exp(growth), b.Mul(size, 0.5))
    return b.Concat(b.Sub(centre, reach), b.Add(centre, reach), axis=-1)


def _survivors(b: Builder, boxes: Value, scores: Value, suppression: Suppression, threshold: float | None) -> Value:
    """The scores, with minus infinity for those too low or suppressed."""
    low, high = _halves(b, boxes)
    # In Caffe, a box with its corners swapped overlaps nothing. ONNX would swap them back, so give it zero area.
    upright = b.Concat(low, b.Max(low, high), axis=-1)
    overlap = b.const([min(suppression.nms_threshold, 1.0)])
    floor = None if threshold is None else b.const([threshold])
    selected = b.NonMaxSuppression(upright, scores, [b.dim(scores, 2)], overlap, floor)
    return b.ScatterND(_minus_infinity_like(b, scores), selected, b.GatherND(scores, selected))


def _minus_infinity_like(b: Builder, scores: Value) -> Value:
    return b.Expand(b.const(-math.inf), b.shape(scores))


def _or_placeholders(b: Builder, rows: Value, images: Int) -> Value:
    """If nothing is detected, Caffe returns one row for each image: its index, then -1s."""
    indices = b.Unsqueeze(b.cast(b.Range(b.const(0), images, 1), _FLOAT), [1])
    placeholders = b.Pad(indices, [0, 0, 0, 6], -1.0)
    wanted = b.Where(b.Equal(b.const([b.dim(rows, 0)]), 0), b.const([images]), 0)
    return b.Concat(rows, b.Slice(placeholders, [0], wanted, [0]), axis=0)
