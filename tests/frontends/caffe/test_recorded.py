"""Against answers recorded from Caffe 1.0 (see fixtures/record.py), and for the forks' layers from OpenCV 4.14."""

import numpy as np
import onnx
import pytest

from converter import convert
from tests.frontends.caffe.nets import FIXTURES, OF_BVLC, OF_OPENCV, recorded
from tests.support import assert_close, command_json, operators, run_onnx


def assert_as_recorded(name, path):
    want = recorded(name, "out")
    assert [value.name for value in onnx.load(path).graph.output] == list(want)
    for got, expected in zip(run_onnx(path, recorded(name, "in")), want.values(), strict=True):
        # Caffe fills a window outside the image with the lowest float, which would swamp the tolerance.
        outside = expected == np.finfo(np.float32).min
        assert got.shape == expected.shape
        np.testing.assert_array_equal(got[outside], expected[outside])
        assert_close(got[~outside], expected[~outside])


@pytest.mark.parametrize("options", [{}, {"opset": 13, "optimize": False}], ids=["default", "plain at opset 13"])
@pytest.mark.parametrize("name", OF_BVLC + OF_OPENCV)
def test_answers(name, options, tmp_path):
    convert(FIXTURES / f"{name}.prototxt", tmp_path / "m.onnx", verify=False, **options)
    assert_as_recorded(name, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("layers", {"data": "batch,3,height,width"}),
        ("windows", {"line": "2,2,length", "volume": "a,2,4,c,d"}),
        ("shapes", {"data": "n,c,h,w", "small": "n,2,a,b", "index": "m", "marker": "n,1", "shared": "p,q,r"}),
        (
            "recurrent",
            {"steps": "t,n,2,2", "marker": "t,n", "starts": "t,n", "static": "n,3", "h0": "1,n,3", "c0": "1,n,3"},
        ),
        ("fork_ssd_detections", {"data": "batch,3,height,width"}),
        ("fork_interp", {"data": "batch,3,height,width"}),
    ],
)
def test_dynamic_sizes(name, shapes, tmp_path):
    convert(FIXTURES / f"{name}.prototxt", tmp_path / "m.onnx", verify=False, input_shapes=shapes)
    assert_as_recorded(name, tmp_path / "m.onnx")


def test_regions_are_pooled_where_onnxruntime_has_no_kernel_for_it(tmp_path):
    convert(FIXTURES / "fork_roi_pooling.prototxt", tmp_path / "m.onnx", verify=False, opset=23)
    assert_as_recorded("fork_roi_pooling", tmp_path / "m.onnx")


def test_a_pyramid_over_dynamic_sizes(tmp_path):
    names = ["pyramid", "mean_pyramid", "one_level"]
    options = {"input_shapes": {"data": "batch,4,height,width"}, "output_tensors": names}
    convert(FIXTURES / "windows.prototxt", tmp_path / "m.onnx", verify=False, **options)
    for name, got in zip(names, run_onnx(tmp_path / "m.onnx", recorded("windows", "in")["data"]), strict=True):
        assert_close(got, recorded("windows", "out")[name])


def test_the_command_verifies_and_folds_batch_norm_and_scale(tmp_path):
    out = tmp_path / "m.onnx"
    report = command_json(FIXTURES / "layers.caffemodel", "-o", out, "--expect", FIXTURES / "layers.npz")
    assert (report["source"]["framework"], report["verification"]["status"]) == ("caffe", "passed")
    assert operators(out)[:3] == ["Conv", "Relu", "MaxPool"]


def test_both_ends_can_be_cut_and_mean_the_last_write(tmp_path):
    inner = recorded("layers", "inner")
    cuts = {"input_tensors": ["conv1"], "input_shapes": {"conv1": "2,8,8,8"}, "output_tensors": ["fc", "conv2"]}
    convert(FIXTURES / "layers.prototxt", tmp_path / "m.onnx", verify=False, **cuts)
    fc, conv2 = run_onnx(tmp_path / "m.onnx", conv1=inner["conv1#3"])
    assert_close(fc, inner["fc"])
    assert_close(conv2, inner["conv2#1"])
