"""Keras's image classifiers at full size, as SavedModels."""

import numpy as np
import pytest

from converter import convert
from tests.support import assert_close, operators, run_onnx

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize(
    "name", ["ResNet50", "MobileNetV2", "EfficientNetB0", "InceptionV3", "DenseNet121", "ConvNeXtTiny"]
)
def test_application(tmp_path, name):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    generator = np.random.default_rng(0)
    images = generator.uniform(0, 255, (2, *model.input_shape[1:])).astype(np.float32)
    # Fresh scales and statistics would hide most layers, so draw the first and measure the second.
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign(weight + generator.uniform(0, 0.2, weight.shape).astype(np.float32))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
    model(images, training=True)
    want = np.asarray(model(images))
    assert np.abs(want[0] - want[1]).max() > 1e-2 * np.abs(want).max()

    model.export(tmp_path / "saved", verbose=False)
    convert(tmp_path / "saved", tmp_path / "m.onnx", verify=False)
    assert_close(run_onnx(tmp_path / "m.onnx", images)[0], want)
    if name != "ConvNeXtTiny":  # whose blocks normalise over the last axis
        assert operators(tmp_path / "m.onnx").count("Transpose") <= 2
