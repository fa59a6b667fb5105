"""Verification against Caffe itself. CAFFE_PYTHON names the Python of its environment; docs/caffe.md makes one."""

import itertools
import json
import os
import subprocess

import numpy as np
import pytest

from benchmarks.rows.caffe import ROWS
from converter import convert
from converter.options import SourceOptions
from converter.system.source import Source
from converter_frontends.caffe import frontend
from tests.frontends.caffe.nets import FIXTURES, OF_BVLC, converted, declared, layer, recorded, saved_layer, seeded
from tests.support import assert_close, command_json, operators


@pytest.fixture
def caffe_python():
    return os.environ.get("CAFFE_PYTHON") or pytest.skip("CAFFE_PYTHON is not set")


def test_without_caffe_verification_is_skipped(tmp_path):
    report = convert(FIXTURES / "layers.prototxt", tmp_path / "m.onnx")
    assert report.verification.status == "skipped"
    assert "--reference-python" in report.verification.reason


def test_caffe_is_not_asked_to_write_files(tmp_path):
    block = "detection_output_param { num_classes: 2 save_output_param { output_directory: 'results' } }"
    text = declared(loc=[1, 4], conf=[1, 2], priors=[1, 2, 4]) + layer("DetectionOutput", "loc conf priors", rest=block)
    assert "--trust-code" in converted(tmp_path, text, verify=None).verification.reason


@pytest.mark.conformance
@pytest.mark.parametrize("name", OF_BVLC)
def test_fixtures(name, caffe_python, tmp_path):
    sample = recorded(name, "in")
    report = convert(FIXTURES / f"{name}.prototxt", tmp_path / "m.onnx", reference_python=caffe_python, sample=sample)
    assert report.verification.status == "passed"


@pytest.mark.conformance
@pytest.mark.conformance_sample
def test_inner_values_come_by_write(caffe_python, tmp_path):
    want, reference = (
        recorded("layers", "inner"),
        frontend.load(Source(FIXTURES / "layers.prototxt"), SourceOptions()).reference,
    )
    np.savez(tmp_path / "in.npz", **recorded("layers", "in"))
    runs = [{"inputs": str(tmp_path / "in.npz"), "answers": str(tmp_path / "out.npz")}]
    (tmp_path / "job.json").write_text(json.dumps({**reference.request, "inner": list(want), "runs": runs}))
    subprocess.run([caffe_python, reference.script, tmp_path / "job.json"], check=True)
    with np.load(tmp_path / "out.npz") as got:
        for key, array in want.items():
            assert_close(got[f"inner:{key}"], array)


@pytest.mark.conformance
def test_pooling_at_dynamic_sizes(caffe_python, tmp_path):
    text = declared(x=[1, 2, 9, 9])
    for method, kernel, stride, pad in itertools.product(["MAX", "AVE"], range(1, 5), range(1, 5), range(4)):
        if pad < kernel and (method == "MAX" or pad or stride <= kernel):
            settings = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
            name = f"{method}_{kernel}_{stride}_{pad}"
            text += layer("Pooling", "x", f"{name} {name}_mask" if method == "MAX" else name, settings)
    (tmp_path / "samples").mkdir()
    for size in range(4, 12, 2):
        np.savez(tmp_path / "samples" / f"{size}.npz", x=seeded(2, 2, size, size + 1))
    options = {"input_shapes": {"x": "batch,2,height,width"}, "sample": tmp_path / "samples", "opset": 13}
    assert (
        converted(tmp_path, text, verify=True, reference_python=caffe_python, **options).verification.status == "passed"
    )


@pytest.mark.conformance
def test_a_training_net_cut_before_a_layer_that_caffe_lacks(caffe_python, tmp_path):
    text = layer("Data", "", "x label", "data_param { source: 'absent' }") + layer("Scale")
    text += layer("Swirl", "y label", "z", "swirl_param { turns: 2 }")
    options = {"input_shapes": {"x": "batch,2"}, "output_tensors": ["y"], "reference_python": caffe_python}
    assert converted(tmp_path, text, saved_layer("y", [3, 4]), verify=True, **options).verification.status == "passed"


@pytest.mark.conformance
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_full_size(row, caffe_python, tmp_path):
    row.prepare(tmp_path)
    report = command_json(*row.arguments, "-o", "m.onnx", "--reference-python", caffe_python, cwd=tmp_path)
    assert report["verification"]["status"] == "passed"
    found = operators(tmp_path / "m.onnx")
    assert not {"BatchNormalization", "Mul"} & set(found)
    assert found.count("Add") == (tmp_path / "model.prototxt").read_text().count("Eltwise")
