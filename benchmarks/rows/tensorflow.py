"""Keras's EfficientNetB0 as a SavedModel, with seeded weights, against tf2onnx."""

from __future__ import annotations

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


def _prepare(folder: Path) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise Unavailable("TensorFlow is not installed")
    subprocess.run([sys.executable, "-c", _EXPORT], cwd=folder, check=True, capture_output=True)


_TF2ONNX = Peer(
    "tf2onnx",
    ["python", "-m", "tf2onnx.convert", "--saved-model", "saved_model", "--output", "out/model.onnx"],
    ["tf2onnx==1.17.0"],
    ["--no-deps"],
)

ROWS = [
    Row("TensorFlow EfficientNetB0", _prepare, ["saved_model"], [_TF2ONNX, copying("saved_model")], runs_outputs=True)
]
