"""Keras's EfficientNetB0 as a SavedModel and as a TensorFlow Lite file, with seeded weights, against tf2onnx."""

from __future__ import annotations

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Peer, Row, Unavailable, copying

_EXPORT = """
import keras
keras.utils.set_random_seed(0)
keras.applications.EfficientNetB0(weights=None).export("saved_model", verbose=False)
"""
_EXPORT_LITE = """
import keras, pathlib, tensorflow as tf
keras.utils.set_random_seed(0)
model = keras.applications.EfficientNetB0(weights=None)
for weight in model.weights:  # trained biases are not all zero, and so are not shared
    if weight.name in ("beta", "bias"):
        weight.assign(keras.random.normal(weight.shape, stddev=0.1))
pathlib.Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


def _prepare(script: str, folder: Path) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise Unavailable("TensorFlow is not installed")
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True)


def _row(name: str, script: str, model: str, flag: str) -> Row:
    command = ["python", "-m", "tf2onnx.convert", flag, model, "--output", "out/model.onnx"]
    peers = [Peer("tf2onnx", command, ["tf2onnx==1.17.0"], ["--no-deps"]), copying(model)]
    return Row(name, functools.partial(_prepare, script), [model], peers, runs_outputs=True)


ROWS = [
    _row("TensorFlow EfficientNetB0", _EXPORT, "saved_model", "--saved-model"),
    _row("TFLite EfficientNetB0", _EXPORT_LITE, "model.tflite", "--tflite"),
]
