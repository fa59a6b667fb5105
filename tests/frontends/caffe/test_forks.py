"""Layers that Caffe 1.0 cannot run, against their formulas."""

import itertools

import numpy as np
import pytest

from converter.errors import UnsupportedModelError
from tests.frontends.caffe.nets import answers, converted, declared, layer, saved_layer, seeded
from tests.support import assert_close, run_onnx

X = 8 * seeded(2, 6, 5, 4)
GAINS = seeded(6)
BLOCKS = X[:, :, :4].reshape(2, 6, 2, 2, 2, 2)


@pytest.mark.parametrize(
    ("kind", "settings", "want"),
    [
        ("ReLU6", "", X.clip(0, 6)),
        ("Clip", "clip_param { min: -1 max: 2 }", X.clip(-1, 2)),
        ("Swish", "swish_param { beta: 0.5 }", X / (1 + np.exp(-X / 2))),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", X * 0.75),
        ("Permute", "permute_param { order: [0, 3] }", X.transpose(0, 3, 1, 2)),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", X[:, [0, 3, 1, 4, 2, 5]]),
        ("Upsample", "upsample_param { scale: 3 }", X.repeat(3, 2).repeat(3, 3)),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }", BLOCKS.max((3, 5))),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 round_mode: FLOOR }", BLOCKS.mean((3, 5))),
        ("Interp", "interp_param { shrink_factor: 3 pad_beg: 0 pad_end: 0 }", X[:, :, ::4, ::3]),
        ("Interp", "interp_param { zoom_factor: 1 pad_beg: -1 pad_end: -1 }", X[:, :, 1:-1, 1:-1]),
    ],
)
def test_plain_layers(kind, settings, want, tmp_path):
    assert_close(*answers(tmp_path, layer(kind, rest=settings), {"x": X}), want)


@pytest.mark.parametrize(
    ("kind", "settings", "learned", "want"),
    [
        ("Normalize", "", 3, 3 * X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True))),
        (
            "Normalize",
            "norm_param { across_spatial: false channel_shared: false eps: 9 scale_filler { value: 20 } }",
            GAINS,
            GAINS[:, None, None] * X / np.sqrt((X * X).sum(1, keepdims=True) + 9),
        ),
        (
            "ConvolutionDepthwise",
            "convolution_param { num_output: 6 kernel_size: 1 bias_term: false }",
            GAINS.reshape(6, 1, 1, 1),
            GAINS[:, None, None] * X,
        ),
    ],
)
def test_learned_layers(kind, settings, learned, want, tmp_path):
    assert_close(*answers(tmp_path, layer(kind, rest=settings), {"x": X}, saved_layer("y", learned)), want)


def test_axpy(tmp_path):
    gate, skip = seeded(2, 6, 1, 1), seeded(*X.shape, seed=1)
    assert_close(
        *answers(tmp_path, layer("Axpy", "gate x skip"), {"gate": gate, "x": X, "skip": skip}), gate * X + skip
    )


def test_interp_to_a_second_bottom(tmp_path):
    inputs = {"x": np.array([[[[0, 3]]]], np.float32), "like": seeded(1, 2, 1, 4)}
    assert_close(*answers(tmp_path, layer("Interp", "x like"), inputs), np.arange(4, dtype="f").reshape(1, 1, 1, 4))


def test_stochastic_pooling_weighs_numbers_by_themselves(tmp_path):
    x = np.array([[[[1, 3, 0, 0]]]], np.float32)
    settings = "pooling_param { pool: STOCHASTIC kernel_h: 1 kernel_w: 2 stride: 2 }"
    assert answers(tmp_path, layer("Pooling", rest=settings), {"x": x})[0].ravel().tolist() == [2.5, 0]


@pytest.mark.parametrize("settings", ["scale: 2 pad_out_h: true", "upsample_h: 5 upsample_w: 4"])
def test_unpooling_puts_maxima_back(settings, tmp_path):
    layers = layer("Pooling", "x", "pooled mask", "pooling_param { kernel_size: 2 stride: 2 }")
    layers += layer("Upsample", "pooled mask", rest=f"upsample_param {{ {settings} }}")
    maxima = np.concatenate([X, X[:, :, -1:]], 2).reshape(2, 6, 3, 2, 2, 2).max((3, 5))
    assert_close(*answers(tmp_path, layers, {"x": X}), X * (maxima.repeat(2, 2).repeat(2, 3)[:, :, :5] == X))


@pytest.mark.parametrize(
    ("settings", "image", "steps"),
    [("", (30, 20), (10, 10)), ("img_h: 60 img_w: 40 step_h: 7 step_w: 9 clip: true", (60, 40), (7, 9))],
)
def test_prior_boxes(settings, image, steps, tmp_path):
    block = f"prior_box_param {{ min_size: 4.9 max_size: 9 aspect_ratio: [1, 4, 0.25] offset: 0.25 {settings} }}"
    inputs = {"x": seeded(1, 1, 3, 2), "image": seeded(1, 1, 30, 20)}
    dynamic = {"x": "1,1,rows,columns", "image": "1,1,height,width"}
    (got,) = answers(tmp_path, layer("PriorBox", "x image", rest=block), inputs, input_shapes=dynamic)
    corners = []
    for row, column, (width, height) in itertools.product(range(3), range(2), [(4, 4), (6, 6), (8, 2), (2, 8)]):
        x, y = (column + 0.25) * steps[1], (row + 0.25) * steps[0]
        corners.append(np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) / (image[::-1] * 2))
    flat = np.clip(corners, 0, 1).ravel() if settings else np.ravel(corners)
    assert_close(got, np.array([[flat, np.full_like(flat, 0.1)]], np.float32))


def decoded(offset, prior, coding):
    size = prior[2:] - prior[:2]
    if coding == "CENTER_SIZE":
        centre, reach = prior[:2] + size * (0.5 + offset[:2]), np.exp(offset[2:]) * size / 2
        return np.concatenate([centre - reach, centre + reach])
    return prior + offset * (np.tile(size, 2) if coding == "CORNER_SIZE" else 1)


def overlap(first, second):
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    areas = sum((box[2:] - box[:2]).prod() for box in (first, second))
    return sides.prod() / (areas - sides.prod()) if sides.min() > 0 else 0


def detected(offsets, scores, priors, coding, background, top_k, keep_top_k, threshold):
    rows = []
    for image, classes in enumerate(scores.transpose(0, 2, 1)):
        found = []
        for label in sorted(set(range(len(classes))) - {background}):
            kept = []
            for index in np.argsort(-classes[label])[: top_k if top_k > 0 else None]:
                box = decoded(offsets[image, index, label % offsets.shape[2]], priors[index], coding)
                if classes[label, index] > threshold and all(overlap(box, other) <= 0.25 for other in kept):
                    kept.append(box)
                    found.append([image, label, classes[label, index], *box])
        best = sorted(found, key=lambda row: -row[2])[: keep_top_k if keep_top_k > 0 else None]
        rows += [row for row in found if row in best]
    return np.array([[rows or [[image] + [-1] * 6 for image in range(len(scores))]]], np.float32)


@pytest.mark.parametrize(
    ("coding", "shared", "encoded", "background", "top_k", "keep_top_k", "threshold"),
    [
        ("CENTER_SIZE", True, False, 0, 8, 5, 0.2),
        ("CENTER_SIZE", False, True, 1, 100, 100, 0.5),
        ("CORNER", True, True, -1, -1, -1, -2),
        ("CORNER_SIZE", False, False, 2, 10, -1, 0),
        ("CENTER_SIZE", True, False, 0, 8, 5, 2),
    ],
)
def test_detections(coding, shared, encoded, background, top_k, keep_top_k, threshold, tmp_path):
    offsets, scores = seeded(2, 20, 1 if shared else 3, 4, seed=1) / 2, seeded(2, 20, 3, seed=2)
    low, variances = seeded(20, 2, seed=3) / 4 + 0.25, np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), 20)
    priors = np.concatenate([low, low + 0.4], 1)
    inputs = {
        "loc": offsets.reshape(2, -1),
        "conf": scores.reshape(2, -1),
        "priors": np.array([[priors.ravel(), variances]]),
    }
    block = f"""detection_output_param {{
        num_classes: 3 share_location: {shared} background_label_id: {background} code_type: {coding}
        variance_encoded_in_target: {encoded} keep_top_k: {keep_top_k} confidence_threshold: {threshold}
        nms_param {{ nms_threshold: 0.25 top_k: {top_k} }}
    }}"""
    dynamic = {"loc": "batch,a", "conf": "batch,b", "priors": "1,2,c"} if shared else {}
    (got,) = answers(tmp_path, layer("DetectionOutput", "loc conf priors", rest=block), inputs, input_shapes=dynamic)
    scaled = offsets if encoded else offsets * variances[:4]
    assert_close(got, detected(scaled, scores, priors, coding, background, top_k, keep_top_k, threshold))


def test_adaptive_suppression_is_refused(tmp_path):
    block = "detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.7 eta: 0.9 } }"
    text = declared(loc=[1, 4], conf=[1, 2], priors=[1, 2, 4]) + layer("DetectionOutput", "loc conf priors", rest=block)
    with pytest.raises(UnsupportedModelError, match="'eta'"):
        converted(tmp_path, text)


def test_a_window_outside_the_image_at_dynamic_sizes(tmp_path):
    text = declared(x=[1, 1, 1, 1]) + layer("Pooling", rest="pooling_param { kernel_size: 1 stride: 2 }")
    converted(tmp_path, text, input_shapes={"x": "1,1,1,width"})
    for row, want in [([1, 2, 3], [1, 3]), ([1, 2, 3, 4], [1, 3, np.finfo(np.float32).min])]:
        assert run_onnx(tmp_path / "net.onnx", np.float32([[[row]]]))[0].ravel().tolist() == want
