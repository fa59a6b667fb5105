"""Convolution, pooling and resizing, against both versions of Keras."""

import inspect

import pytest

from converter_frontends.keras.rules import images, rule
from tests.frontends.keras.models import assert_cases, is_keras_3, normal

FIXED_AND_DYNAMIC = pytest.mark.parametrize("dynamic", [(0,), (0, 1, 2)])


@FIXED_AND_DYNAMIC
def test_convolution_and_pooling(either, dynamic):
    layers = either.layers
    cases = {
        "valid": layers.Conv2D(3, (3, 2), activation="relu"),
        "strided": layers.Conv2D(3, 4, 3, "same", use_bias=False),
        "pointwise": layers.Conv2D(3, 1, 4, "same"),
        "dilated": layers.Conv2D(2, 2, padding="same", dilation_rate=(3, 2)),
        "depthwise": layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
        "separable": layers.SeparableConv2D(3, 2, depth_multiplier=2, dilation_rate=2, activation="tanh"),
        "transposed": layers.Conv2DTranspose(3, 3, 2, "same"),
        "transposed_even": layers.Conv2DTranspose(3, (4, 1), 2, "same"),
        "transposed_sparse": layers.Conv2DTranspose(2, (2, 3), (3, 2)),
        "transposed_extra": layers.Conv2DTranspose(2, 3, 2, "same", output_padding=(0, 1)),
        "transposed_valid_extra": layers.Conv2DTranspose(2, 3, 3, output_padding=(2, 1)),
        "max": layers.MaxPooling2D(),
        "max_same": layers.MaxPooling2D(3, 2, "same"),
        "average_same": layers.AveragePooling2D((3, 2), (2, 3), "same"),
        "global_average": layers.GlobalAveragePooling2D(),
        "global_max": layers.GlobalMaxPooling2D(keepdims=True),
        "global_first": layers.GlobalAveragePooling2D("channels_first"),
        "pad": layers.ZeroPadding2D(((1, 0), (2, 3))),
        "crop": layers.Cropping2D(((1, 0), (2, 3))),
        "crop_first": layers.Cropping2D(1, "channels_first"),
    }
    if not is_keras_3(either):  # which cannot run it on a CPU
        cases["transposed_dilated"] = layers.Conv2DTranspose(2, 2, padding="same", dilation_rate=2)
    assert_cases(either, cases, normal(2, 8, 7, 4), dynamic=dynamic)


def test_other_ranks(either):
    layers = either.layers

    def volume(layer):
        return lambda x: layer(layers.Reshape((3, 2, 2, 4))(x))

    cases = {
        "causal": layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        "causal_strided": layers.Conv1D(3, 3, 2, "causal"),
        "grouped": layers.Conv1D(4, 2, groups=2),
        "depthwise": layers.DepthwiseConv1D(3, 2, "same", 2),
        "separable": layers.SeparableConv1D(3, 2),
        "transposed": layers.Conv1DTranspose(2, 3, 2),
        "max": layers.MaxPooling1D(3, 2, "same"),
        "average_first": layers.AveragePooling1D(2, data_format="channels_first"),
        "global_max": layers.GlobalMaxPooling1D(),
        "volume": volume(layers.Conv3D(2, 2, (2, 1, 1), "same")),
        "volume_transposed": volume(layers.Conv3DTranspose(2, 2, 2)),
        "volume_average": volume(layers.AveragePooling3D(2, padding="same")),
        "volume_global": volume(layers.GlobalAveragePooling3D(keepdims=True)),
        "volume_upsampled": volume(layers.UpSampling3D((1, 2, 3))),
    }
    if is_keras_3(either):
        cases["first"] = layers.Conv1D(2, 2, padding="same", data_format="channels_first")
        cases["adaptive_average"] = layers.AdaptiveAveragePooling1D(4)
        cases["adaptive_max"] = layers.AdaptiveMaxPooling1D(5)
        cases["adaptive_volume"] = volume(layers.AdaptiveAveragePooling3D((2, 1, 2)))
    else:
        cases["local"] = layers.LocallyConnected1D(2, 3, 2)
        cases["local_2d"] = lambda x: layers.LocallyConnected2D(2, (2, 3))(layers.Reshape((3, 4, 4))(x))
    assert_cases(either, cases, normal(2, 12, 4), suffix=".h5")


@FIXED_AND_DYNAMIC
def test_resizing(either, dynamic):
    layers = either.layers
    cases = {
        "repeated": layers.UpSampling2D((2, 3)),
        "bilinear": layers.UpSampling2D(interpolation="bilinear"),
        "smaller": layers.Resizing(5, 4),
        "nearest": layers.Resizing(11, 3, "nearest"),
        "bicubic": layers.Resizing(12, 9, "bicubic"),
        "lanczos": layers.Resizing(5, 9, "lanczos3"),
        "cropped": layers.Resizing(3, 6, crop_to_aspect_ratio=True),
        "centre": layers.CenterCrop(5, 4),
        "augmented": lambda x: layers.RandomRotation(0.2)(layers.RandomZoom(0.2)(layers.RandomFlip()(x))),
    }
    if len(dynamic) == 1:
        cases["centre_enlarged"] = layers.CenterCrop(10, 4)
    if is_keras_3(either):
        cases["antialiased"] = layers.Resizing(3, 4, antialias=True)
        cases["padded"] = layers.Resizing(4, 8, pad_to_aspect_ratio=True, fill_value=0.5)
        cases["first"] = layers.Resizing(3, 4, data_format="channels_first")
        cases["tiles"] = layers.ContrastLimitedAdaptiveHistogramEqualization((-2, 2), 30.0, (3, 2))
        cases["contrast"] = layers.AutoContrast((-4, 4))
    else:
        cases["area"] = layers.Resizing(3, 5, "area")
        cases["random_crop"] = layers.RandomCrop(4, 4)
    assert_cases(either, cases, normal(2, 8, 7, 3), dynamic=dynamic)


def test_image_operations(keras):
    ops = keras.ops
    kernel = normal(2, 2, 3, 3)
    cases = {
        "conv": lambda x: ops.conv(x, kernel, 2, "same"),
        "depthwise": lambda x: ops.depthwise_conv(x, kernel),
        "separable": lambda x: ops.separable_conv(x, kernel, normal(1, 1, 9, 2)),
        "transposed": lambda x: ops.conv_transpose(x, kernel, 2),
        "max": lambda x: ops.max_pool(x, 2),
        "average": lambda x: ops.average_pool(x, 3, 2, "same"),
        "resize": lambda x: ops.image.resize(x, (3, 9)),
        "gray": ops.image.rgb_to_grayscale,
        "patches": lambda x: ops.image.extract_patches(x, (2, 3)),
        "blocks": lambda x: ops.nn.space_to_depth(x, 2),
        "unblocked": lambda x: ops.nn.depth_to_space(ops.concatenate([x, -x, 2 * x, 3 * x], -1), 2),
    }
    assert_cases(keras, cases, normal(2, 4, 6, 3))


def test_augmentation_does_nothing(keras):
    def built(name):
        parameters = inspect.signature(getattr(keras.layers, name)).parameters.values()
        needed = [each.name for each in parameters if each.default is each.empty and each.name != "kwargs"]
        whole = name in ("RandomCrop", "RandomPosterization", "MaxNumBoundingBoxes")
        return getattr(keras.layers, name)(**dict.fromkeys(needed, 2 if whole else 0.5))

    names = {name for name, function in rule.rules.items() if function is images.augmentation} | {"RandomCrop"}
    # Keras cannot put Equalization in a functional model.
    cases = {name: built(name) for name in sorted(names & vars(keras.layers).keys() - {"Equalization"})}
    assert_cases(keras, cases, 100 + 30 * normal(4, 4, 4, 3))
