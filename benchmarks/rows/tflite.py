"""Keras's EfficientNetB0 as a TensorFlow Lite file, with seeded weights, against tf2onnx."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Peer, Row, Unavailable, copying

_EXPORT = """
import keras, pathlib, tensorflow as tf
keras.utils.set_random_seed(0)
model = keras.applications.EfficientNetB0(weights=None)
for weight in model.weights:  # TensorFlow's converter would drop biases of zero
    if weight.name in ("beta", "bias"):
        weight.assign(keras.random.normal(weight.shape, stddev=0.1))
pathlib.Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


def _prepare(folder: Path) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise Unavailable("TensorFlow is not installed")
    subprocess.run([sys.executable, "-c", _EXPORT], cwd=folder, check=True, capture_output=True)


_TF2ONNX = Peer(
    "tf2onnx",
    ["python", "-m", "tf2onnx.convert", "--tflite", "model.tflite", "--output", "out/model.onnx"],
    ["tf2onnx==1.17.0"],
    ["--no-deps"],
)

ROWS = [
    Row("TFLite EfficientNetB0", _prepare, ["model.tflite"], [_TF2ONNX, copying("model.tflite")], runs_outputs=True)
]
