"""The corpus as TensorFlow Lite files, and MobileNetV2 in full int8."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from converter import ConversionError, convert
from converter.system.ort import onnxruntime, plain_session
from tests.frontends.tflite.models import converted, from_function, interpreted, interpreter_for, run_calls
from tests.support import ROOT, assert_close, operators

pytestmark = pytest.mark.conformance
CORPUS = ROOT / ".." / "shared" / "corpus" / "tensorflow"
MADE = Path(tempfile.gettempdir(), f"convert-tflite-corpus-{tf.__version__}")  # kept, since making them takes minutes


def outcome(case, folder):
    runs = [dict(np.load(file)) for file in sorted(case.glob("run*.npz"))]
    feeds = [{key[3:]: x for key, x in run.items() if key.startswith("in:")} for run in runs]
    # The interpreter was given inputs of these shapes, whatever the file declares.
    shapes = {
        name: [
            sizes[0] if len(set(sizes)) == 1 else f"{name}_{axis}" for axis, sizes in enumerate(zip(*each, strict=True))
        ]
        for name in feeds[0]
        for each in [[run[name].shape for run in feeds]]
    }
    try:
        convert(case / "model.tflite", folder / "model.onnx", input_shapes=shapes, verify=False)
    except ConversionError as error:
        return "refused", str(error)
    try:
        for run, inputs in zip(runs, feeds, strict=True):
            (outputs,) = run_calls(folder / "model.onnx", [inputs])
            for name, got in outputs.items():
                want = run[f"out:{name}"]
                assert_close(got.astype(want.dtype) if want.dtype.kind == "U" else got, want, 1e-3)
    except Exception as error:
        return "wrong", str(error)
    return "right", ""


@pytest.mark.timeout(3600)
def test_the_corpus_agrees_with_the_interpreter(tmp_path):
    if not CORPUS.exists():
        pytest.skip("the corpus is not here")
    make = [sys.executable, "-m", "tests.frontends.tflite.make_corpus", CORPUS, MADE]
    assert any(subprocess.run(make, cwd=ROOT, capture_output=True).returncode == 0 for _ in range(10))
    cases = sorted(file.parent for file in MADE.glob("*/model.tflite"))
    outcomes = {case.name: outcome(case, tmp_path / case.name) for case in cases}
    failures = {name: each for name, each in outcomes.items() if each[0] != "right"}
    print(f"{len(cases) - len(failures)} of {len(cases)} are right", *failures.items(), sep="\n")
    assert len(cases) >= 40 and len(failures) <= 0.03 * len(cases), failures
    assert all(kind == "refused" for kind, _ in failures.values()), failures


def pictures(generator, labels):
    """Noisy stripes, whose direction and colour depend on the class."""
    rows, columns = np.mgrid[:96, :96]
    angles, phases = labels[:, None, None] * np.pi / 5, generator.uniform(0, 7, (len(labels), 1, 1))
    stripes = np.sin((rows * np.cos(angles) + columns * np.sin(angles)) / 2 + phases)
    colours = np.sin(labels[:, None] * [1, 2, 3] + 1)[:, None, None]
    return np.float32(0.5 * stripes[..., None] + 0.4 * colours + generator.normal(0, 0.1, (len(labels), 96, 96, 3)))


def test_mobilenet_in_full_int8_picks_the_interpreters_class(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    model = keras.applications.MobileNetV2((96, 96, 3), weights=None, classes=10)
    # With random weights the signal dies out, and every input gets the same scores. So fit the normalization layers
    # and the last layer to some pictures.
    known = pictures(generator, labels := np.arange(60) % 10)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(known, training=True)
    features = keras.Model(model.input, model.layers[-2].output)(known).numpy()
    means = np.stack([features[labels == label].mean(0) for label in range(10)]) - features.mean(0)
    means *= 5 / np.square(means).sum(1, keepdims=True)
    model.layers[-1].set_weights([means.T, -means @ features.mean(0)])

    content = from_function(
        lambda x: model(x),
        tf.TensorSpec([1, 96, 96, 3], name="x"),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([picture[None]] for picture in known[:20]),
        supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS_INT8],
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )
    path = converted(content, tmp_path, verify=True)
    assert operators(path).count("Transpose") == 1
    scale, zero_point = interpreter_for(content).get_input_details()[0]["quantization"]
    inputs = np.int8(np.clip(np.round(pictures(generator, np.arange(100) % 10) / scale) + zero_point, -128, 127))
    calls = [{"x": x[None]} for x in inputs]
    want = np.array([scores.argmax() for (scores,) in interpreted(content, calls)])
    assert len(set(want)) == 10
    sessions = plain_session(path), onnxruntime().InferenceSession(path)
    counts = [np.sum([session.run(None, feeds)[0].argmax() for feeds in calls] == want) for session in sessions]
    print("the same class as the interpreter, as written and with fused kernels:", *counts)
    assert min(counts) >= 99
