"""Live Keras models on the PyTorch and JAX backends. Keras chooses its backend once, so each gets a process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from tests.support import ROOT, assert_close, run_onnx


def check_models(folder):
    import keras
    from keras import layers

    class Gate(layers.Layer):
        def build(self, shape):
            self.slope = self.add_weight((shape[-1],), initializer="ones")

        def call(self, x):
            return x * keras.ops.sigmoid(x * self.slope)

    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = layers.Dense(3), layers.Dropout(0.5)

        def call(self, features, training=True):
            return self.dropout(self.dense(features), training=training)

    def check(model, names, runs, path=folder / "model.onnx", **options):
        report = convert(model, path, **options)
        assert report.verification.status == "passed" and [x.name for x in report.inputs] == names
        for run in runs:
            want = model(list(run) if len(run) > 1 else run[0], training=False)
            assert_close(run_onnx(path, *run)[0], keras.ops.convert_to_numpy(want))
        return report

    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    image, words = keras.Input((8, 8, 3), name="image"), keras.Input((5,), dtype="int32", name="words")
    seen = layers.MaxPool2D()(Gate()(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, "same")(image))))
    read = layers.Embedding(10, 4)(words)
    read = layers.LSTM(4)(layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(read, read)))
    joined = layers.Dropout(0.5)(layers.Concatenate()([layers.Flatten()(seen), read]))
    model = keras.Model([image, words], layers.Dense(3, "softmax", name="scores")(joined))
    runs = [
        (generator.random((n, 8, 8, 3), np.float32), generator.integers(10, size=(n, 5), dtype="i4")) for n in (1, 3)
    ]
    report = check(model, ["image", "words"], runs)
    assert [(y.name, y.shape[1]) for y in report.outputs] == [("scores", 3)]

    features = [(generator.random((n, 4), np.float32),) for n in (1, 3)]
    (subclassed := Subclassed())(*features[0])
    check(subclassed, ["features"], features, input_shapes={"features": ("batch", 4)})
    check(keras.Sequential([keras.Input((4,), name="x"), layers.Dense(2)]), ["x"], features)


@pytest.mark.conformance
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_live_models_convert_under_their_own_names(backend, tmp_path):
    pytest.importorskip(backend)
    script = [sys.executable, "-m", "tests.frontends.keras.test_backends", tmp_path]
    done = subprocess.run(script, cwd=ROOT, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    check_models(Path(sys.argv[1]))
