"""The corpus as TensorFlow Lite files, and MobileNetV2 in full int8."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from converter import ConversionError, convert
from converter.system.ort import onnxruntime, plain_session
from tests.frontends.tflite.models import converted, from_function, interpreted, run_calls
from tests.support import ROOT, assert_close, operators
from tests.test_pretrained import CALIBRATION, HELD_OUT, photograph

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


def mobilenet(x):
    """MobileNetV2 in TensorFlow's operators, with the weights that timm trained on ImageNet."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors"))

    def layer(x, convolution, norm, stride=1, activation=tf.nn.relu6):
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        filters = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0) * gain
        if len(filters) == 3:
            x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        if convolution.endswith("dw"):
            x = tf.nn.depthwise_conv2d(x, filters.swapaxes(2, 3), [1, stride, stride, 1], "VALID")
        else:
            x = tf.nn.conv2d(x, filters, stride, "VALID")
        return activation(x + (weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain))

    x = layer(layer(x, "conv_stem", "bn1", 2), "blocks.0.0.conv_dw", "blocks.0.0.bn1")
    x = layer(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", activation=tf.identity)
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], start=1):
        for index in range(count):
            block = f"blocks.{stage}.{index}"
            y = layer(x, f"{block}.conv_pw", f"{block}.bn1")
            y = layer(y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride)
            y = layer(y, f"{block}.conv_pwl", f"{block}.bn3", activation=tf.identity)
            x = x + y if index else y
    features = tf.reduce_mean(layer(x, "conv_head", "bn2"), [1, 2])
    return features @ weights["classifier.weight"].T + weights["classifier.bias"]


def crops(names, count):
    """Random parts of these photographs, each with 70% to 100% of its width and height."""
    generator, images = (
        np.random.default_rng(0),
        [Image.open(photograph(name)).convert("RGB") for name in names.split()],
    )
    for image in itertools.islice(itertools.cycle(images), count):
        size = generator.uniform(0.7, 1) * np.array(image.size)
        corner = generator.uniform(0, image.size - size)
        pixels = np.array(image.resize((224, 224), box=(*corner, *(corner + size)))) / 255
        yield np.float32((pixels[None] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


def test_mobilenet_in_full_int8_picks_the_interpreters_class(tmp_path):
    known = list(crops(CALIBRATION, 24))
    content = from_function(
        mobilenet,
        tf.TensorSpec([1, 224, 224, 3], name="x"),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x] for x in known),
        supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS_INT8],
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )
    path = converted(content, tmp_path, verify=True)
    assert operators(path).count("Transpose") == 1
    runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
    scale, zero_point = runner.get_input_details()["x"]["quantization"]
    photographs = crops(f"{HELD_OUT} motorcycle_right.png clock_motion.png", 100)
    calls = [{"x": np.int8(np.clip(np.round(x / scale) + zero_point, -128, 127))} for x in photographs]
    want = np.array([scores.argmax() for feeds in calls for scores in runner(**feeds).values()])
    assert len(set(want)) >= 5
    sessions = plain_session(path), onnxruntime().InferenceSession(path)
    counts = [np.sum([session.run(None, feeds)[0].argmax() for feeds in calls] == want) for session in sessions]
    own = np.sum([scores.argmax() for (scores,) in interpreted(content, calls)] == want)
    print(f"the same class as the interpreter: {counts[0]} as written, {counts[1]} fused; {own} without XNNPACK")
    assert min(counts) >= 99
