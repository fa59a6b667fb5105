"""Convolution, pooling, normalization and images, against TensorFlow."""

import itertools

import numpy as np
import pytest

from converter.errors import UnsupportedModelError
from tests.support import operators

tf = pytest.importorskip("tensorflow")
ops = tf.raw_ops
PADDINGS = ("SAME", "VALID")


def test_convolutions(agrees, normal):
    filters = {size: normal(size, size + 1, 4, 6) for size in (1, 2, 3)}
    grouped, depthwise = normal(3, 3, 2, 6), normal(3, 2, 4, 2)

    def model(x):
        results = {}
        for size, stride, padding in itertools.product(filters, (1, 2, 4), PADDINGS):
            results[f"{size} {stride} {padding}"] = tf.nn.conv2d(x, filters[size], stride, padding)
        for padding in PADDINGS:
            results[f"dilated {padding}"] = tf.nn.conv2d(x, filters[2], 1, padding, dilations=[2, 3])
            results[f"dilated strided {padding}"] = tf.nn.conv2d(x, filters[2], 2, padding, dilations=2)
            results[f"depthwise {padding}"] = tf.nn.depthwise_conv2d(x, depthwise, [1, 2, 2, 1], padding)
            results[f"atrous {padding}"] = tf.nn.atrous_conv2d(x, filters[2], 2, padding)
            results[f"atrous depthwise {padding}"] = tf.nn.depthwise_conv2d(
                x, depthwise, [1] * 4, padding, dilations=[3, 2]
            )
            results[f"atrous 1-D {padding}"] = tf.nn.convolution(x[:, 0], filters[2][0], padding=padding, dilations=2)
            results[f"3-D {padding}"] = tf.nn.conv3d(x[:, None], filters[3][None], [1, 1, 2, 3, 1], padding)
            results[f"morphology {padding}"] = tf.nn.dilation2d(
                x, depthwise[..., 0], [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1]
            )
        results["explicit"] = tf.nn.conv2d(x, filters[3], 2, [[0, 0], [2, 0], [1, 3], [0, 0]])
        results["grouped"] = tf.nn.conv2d(x, grouped, 1, "SAME")
        results["generic"] = ops.Conv(
            input=x, filter=filters[3], strides=[1, 2, 1, 1], padding="SAME", dilations=[1] * 4
        )
        results["bias first"] = tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), depthwise[0, 0, :, 0], "NCHW")
        return results

    agrees(model, normal(1, 9, 8, 4), normal(2, 12, 11, 4))


def test_atrous_convolutions_become_dilated_ones(agrees, normal):
    filters = normal(3, 3, 2, 2)

    def model(x):
        return {"y": tf.nn.atrous_conv2d(tf.nn.atrous_conv2d(x, filters, 2, "SAME"), filters, 3, "SAME")}

    for runs in ([normal(1, 9, 8, 2)], [normal(1, 9, 8, 2), normal(2, 12, 7, 2)]):
        assert operators(agrees(model, *runs)) == ["Transpose", "Conv", "Conv", "Transpose"]


def test_computed_paddings_leave_the_other_sizes_known(agrees, normal):
    grouped = normal(3, 3, 1, 2)

    def model(x):
        odd = tf.shape(x)[1:3] % 2
        cancelling = tf.stack([[0, 0], odd + 1, odd, [0, 0]]) - tf.stack([[0, 0], odd, [0, odd[1]], [0, 0]])
        paddings = {"plain": [[0, 0], [0, odd[0]], [odd[1], 1], [0, 0]], "cancelling": cancelling}
        return {name: tf.nn.conv2d(tf.pad(x, amounts), grouped, 1, "SAME") for name, amounts in paddings.items()}

    agrees(model, normal(1, 5, 4, 2), normal(2, 4, 7, 2))


def test_fused_convolutions_take_one_image(agrees, normal):
    common = {"paddings": [[0, 0], [1, 2], [2, 1], [0, 0]], "filter": normal(3, 3, 2, 2), "strides": [1, 2, 2, 1]}

    def model(x):
        return {
            "padded": ops.FusedPadConv2D(input=x, mode="SYMMETRIC", padding="SAME", **common),
            "resized": ops.FusedResizeAndPadConv2D(
                input=x, size=[13, 7], mode="REFLECT", padding="VALID", resize_align_corners=True, **common
            ),
        }

    agrees(model, normal(1, 5, 6, 2))
    with pytest.raises(UnsupportedModelError, match="fix the batch at 1"):
        agrees(model, normal(2, 5, 6, 2))


def test_a_map_of_labels_is_resized(agrees, normal):
    agrees(lambda x: {"y": tf.image.resize(tf.argmax(x, -1)[..., None], [4, 6], "nearest")}, normal(1, 2, 3, 4))


def test_transposed_convolutions(agrees, normal):
    filters, depthwise = {size: normal(size, size, 3, 4) for size in (1, 2, 3)}, normal(3, 3, 2, 2)

    def model(x):
        batch, height, width = tf.unstack(tf.shape(x))[:3]
        results = {}
        for size, stride, short in itertools.product(filters, (2, 3), (0, 1)):
            same = [batch, height * stride - short, width * stride, 3]
            valid = [batch, (height - 1) * stride + size + short, (width - 1) * stride + size, 3]
            for padding, shape in zip(PADDINGS, (same, valid), strict=True):
                results[f"{size} {stride} {short} {padding}"] = tf.nn.conv2d_transpose(
                    x, filters[size], shape, stride, padding
                )
        pads = [[0, 0], [1, 0], [2, 1], [0, 0]]
        results["explicit"] = tf.nn.conv2d_transpose(x, filters[3], [batch, height + 1, width - 1, 3], 1, pads)
        results["depthwise"] = tf.nn.depthwise_conv2d_backprop_input(
            [batch, 2 * height, 2 * width, 2], depthwise, x, [1, 2, 2, 1], "SAME"
        )
        return results

    agrees(model, normal(1, 4, 5, 4), normal(2, 3, 6, 4))


def test_pooling_and_patches(agrees, normal):
    def model(x):
        results = {}
        for (size, stride), padding in itertools.product([(2, 2), (3, 2), (2, 3), (3, 1), (1, 2)], PADDINGS):
            name, window, steps = f"{size} {stride} {padding}", [1, size, size, 1], [1, stride, stride, 1]
            results[f"max {name}"] = tf.nn.max_pool2d(x - 9, size, stride, padding)
            results[f"average {name}"] = tf.nn.avg_pool2d(x, size, stride, padding)
            results[f"patches {name}"] = tf.image.extract_patches(x, window, steps, [1, 2, 1, 1], padding)
        for batched in (False, True):
            results[f"argmax {batched}"] = tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=batched)[
                1
            ]
        results["v2"] = ops.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="SAME")
        results["explicit"] = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        results["integers"] = tf.nn.max_pool2d(tf.cast(x * 99, tf.int32), 2, 2, "SAME")
        results["volume"] = tf.extract_volume_patches(x[..., None], [1, 2, 2, 2, 1], [1, 1, 2, 1, 1], "SAME")
        return results

    agrees(model, normal(1, 7, 8, 3), normal(2, 9, 6, 3))


def test_normalization(agrees, normal):
    scale, offset, mean, variance = normal(3), normal(3), normal(3), normal(3) ** 2

    def model(x):
        logits = tf.reshape(x, [-1, 3])
        results = {"lrn": tf.nn.lrn(x, 1, 2.0, 0.3, 0.7), "softmax": tf.nn.softmax(x, 1), "log": tf.nn.log_softmax(x)}
        for training, factor in ((False, 1.0), (True, 1.0), (True, 0.25)):
            outputs = ops.FusedBatchNormV3(
                x=x,
                scale=scale,
                offset=offset,
                mean=mean,
                variance=variance,
                is_training=training,
                exponential_avg_factor=factor,
            )
            results |= {
                f"norm {training} {factor} {index}": y for index, y in enumerate(outputs[: 3 if training else 1])
            }
        dense = ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=tf.nn.softmax(logits**2))
        sparse = ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=tf.argmax(logits**2, 1))
        return results | {f"loss {index}": y for index, y in enumerate([*dense, *sparse])}

    agrees(model, normal(1, 4, 5, 3), normal(2, 3, 2, 3))


@pytest.mark.parametrize("operator", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"])
def test_resizing(agrees, normal, operator):
    modes = [{}, {"align_corners": True}] + [{"half_pixel_centers": True}] * (operator != "ResizeArea")

    def model(x):
        sizes = {"mixed": [4, 15], "one": [1, 3], "whole": tf.shape(x)[1:3] * [2, 3]}
        return {
            f"{name} {mode}": getattr(ops, operator)(images=x, size=size, **mode)
            for name, size in sizes.items()
            for mode in modes
        }

    agrees(model, normal(1, 6, 9, 2), normal(2, 14, 5, 2))


def test_resizing_with_kernels(agrees, normal):
    def model(x):
        kernels = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
        return {
            kernel: ops.ScaleAndTranslate(
                images=x,
                size=[5, 12],
                scale=[0.45, 1.7],
                translation=[0.3, -1.2],
                kernel_type=kernel,
                antialias=index % 3 > 0,
            )
            for index, kernel in enumerate(kernels)
        } | {"antialias": tf.image.resize(x, [4, 3], antialias=True)}

    agrees(model, normal(1, 11, 7, 2), normal(2, 8, 9, 2))


def test_crops_and_colours(agrees, normal):
    boxes = np.float32([[0.1, 0.2, 0.8, 0.9], [0.9, -0.2, 0.1, 1.3], [0, 0, 1, 1]])

    def model(x):
        x = tf.concat([tf.sigmoid(x), tf.ones_like(x[:, :1]) / 2], 1)
        crops = {
            f"{method} {size}": tf.image.crop_and_resize(x, boxes, [0, 1, 1], size, method, 0.5)
            for method in ("bilinear", "nearest")
            for size in ([3, 4], [1, 2])
        }
        return crops | {
            "hsv": tf.image.rgb_to_hsv(x),
            "rgb": tf.image.hsv_to_rgb(x),
            "hue": tf.image.adjust_hue(x, -0.3),
            "saturation": tf.image.adjust_saturation(x, 1.6),
            "contrast": tf.image.adjust_contrast(x, 1.5),
        }

    agrees(model, normal(2, 6, 7, 3), normal(3, 4, 9, 3))


def test_suppression(agrees, normal):
    def model(boxes, scores):
        one = {"boxes": boxes[0, :, 0], "scores": scores[0, :, 0], "max_output_size": 9}
        results = {"v1": ops.NonMaxSuppression(**one), "v2": ops.NonMaxSuppressionV2(**one, iou_threshold=0.1)}
        for pad in (False, True):
            limits = {"iou_threshold": 0.2, "score_threshold": 0.1}
            found = [
                *ops.NonMaxSuppressionV4(**one, **limits, pad_to_max_output_size=pad),
                *ops.NonMaxSuppressionV5(
                    **one, iou_threshold=0.2, score_threshold=-0.5, soft_nms_sigma=0.1, pad_to_max_output_size=pad
                ),
                *ops.NonMaxSuppressionV5(**one, **limits, soft_nms_sigma=0.0, pad_to_max_output_size=pad),
                *tf.image.combined_non_max_suppression(
                    boxes, scores, 2, 40, **limits, pad_per_class=pad, clip_boxes=pad
                ),
                *tf.image.combined_non_max_suppression(boxes[:, :, :1], scores, 3, 4, **limits, pad_per_class=pad),
            ]
            results |= {f"{pad} {index}": y for index, y in enumerate(found)}
        return results

    agrees(model, (normal(1, 12, 3, 4), normal(1, 12, 3)), (normal(2, 5, 3, 4), normal(2, 5, 3)))
