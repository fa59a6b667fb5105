"""Files of earlier releases of Keras 3, made by giving the installed one their behaviour and their version number."""

import json
import zipfile

import pytest

from converter import convert
from tests.frontends.keras.models import TOKENS, normal, saved, seeded
from tests.support import assert_close, run_onnx


def saved_by(model, version):
    with zipfile.ZipFile(saved(model)) as new, zipfile.ZipFile("old.keras", "w") as old:
        for name in ("config.json", "model.weights.h5"):
            old.writestr(name, new.read(name))
        old.writestr("metadata.json", json.dumps({"keras_version": version}))
    return "old.keras"


def test_layers_along_time_hand_their_mask_on(keras):
    layers = keras.layers
    along_time = [
        layers.SimpleRNN(2, return_sequences=True),
        layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(2)),
    ]
    for layer in along_time:
        layer.supports_masking = True
    ends = layers.Embedding(8, 3, mask_zero=True), layers.GlobalAveragePooling1D()
    model = seeded(keras.Sequential([keras.Input([5], dtype="int32"), ends[0], *along_time, ends[1]]))
    convert(saved_by(model, "3.15.1"), "model.onnx", verify=False)
    assert_close(run_onnx("model.onnx", TOKENS[:3])[0], model(TOKENS[:3]))


def test_merging_hands_no_mask_on_before_3_4(keras):
    layers, ids = keras.layers, keras.Input([5], dtype="int32")
    x, merge = layers.Embedding(8, 3, mask_zero=True)(ids), layers.Concatenate()
    merge.supports_masking = False
    model = seeded(keras.Model(ids, layers.GlobalAveragePooling1D()(merge([x, x]))))
    convert(saved_by(model, "3.3.3"), "model.onnx", verify=False)
    assert_close(run_onnx("model.onnx", TOKENS)[0], model(TOKENS))


def augmented(keras):
    x = keras.Input([4, 4, 1])
    return keras.Model(x, keras.layers.RandomRotation(0.5)(x, training=True))


def test_augmentation_that_was_saved_as_training_does_nothing(keras):
    convert(saved_by(augmented(keras), "3.6.0"), "model.onnx", verify=False)
    assert_close(run_onnx("model.onnx", normal(2, 4, 4, 1))[0], normal(2, 4, 4, 1))


@pytest.mark.conformance
def test_a_keras_that_gives_other_answers_is_no_reference(keras):
    verification = convert(saved_by(augmented(keras), "3.6.0"), "model.onnx").verification
    assert verification.status == "skipped" and "unlike Keras 3.6" in verification.reason
